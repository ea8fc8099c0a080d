"""Attention with dropout. PyTorch has fused operators for it on a GPU alone, so the tests call those by name."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import CPU, assert_same, compiled, needs_gpu
from warpsmith._engine import explain
from warpsmith.backend import parts
from warpsmith.devices import open_device
from warpsmith.frontend import attention_dropout, counters
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Partition
from warpsmith.frontend.tracing import aten, fake_like, new_fake_mode, trace

P = 0.25


def flash(q, k, v, bias=None):
    return aten._scaled_dot_product_flash_attention(q, k, v, P, True)[0]


def efficient(q, k, v, bias=None):
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, P, bias is None)[0]


def cudnn(q, k, v, bias=None):
    return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, P, bias is None)[0]


def checkpointed(q, k, v):
    return checkpoint(flash, q, k, v, use_reentrant=False)


def heads(count, length, dtype=torch.bfloat16, features=64):
    return torch.randn(1, length, count, features, dtype=dtype).transpose(1, 2).requires_grad_()


def plain(q, k, v, bias=None, stream=1):
    """In float64, with the mask that a compiled call would draw now."""
    key = torch.randint(*counters._KEY_RANGE, counters._KEY_SHAPE, dtype=torch.int32)
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT / math.sqrt(q.shape[3])
    scores = scores + (torch.full(scores.shape[2:], -math.inf).triu(1) if bias is None else bias)
    return scores.softmax(-1) * counters.kept_weights(scores.shape, slice(None), P, key, stream) / (1 - P) @ v


def step(function, tensors, seed):
    torch.manual_seed(seed)
    out = function(*tensors)
    gradient = torch.arange(out.numel()).view(out.shape).cos().to(out.dtype)
    return out, *torch.autograd.grad(out, [x for x in tensors if x.requires_grad], gradient)


def assert_step(ours, tensors, seed=1, tolerance=0.01):
    for mine, exact in zip(step(ours, tensors, seed), step(plain, tensors, seed), strict=True):
        assert (mine.double() - exact).norm() < tolerance * exact.double().norm()


@pytest.fixture
def plans(monkeypatch):
    logged = []
    monkeypatch.setattr(parts._log, "info", lambda *arguments: logged.append(str(arguments[-1])))
    return logged


@pytest.mark.parametrize(("function", "sharers"), [(flash, 2), (efficient, 1), (cudnn, 1), (checkpointed, 1)])
def test_both_passes_are_fused_and_drop_the_same_weights(device, plans, function, sharers):
    ours, tensors = compiled(function, fallback=True), [heads(sharers, 200), heads(1, 200), heads(1, 200)]
    for seed in (1, 2):
        assert_step(ours, tensors, seed)
    if device.type == "cpu":
        assert any("online softmax on wgmma" in plan for plan in plans)
        assert any("crossed GEMM" in plan for plan in plans)
        assert not any(f"map of {sharers * 200 * 200} " in plan for plan in plans)


def test_a_mask_of_your_own_after_the_softmax(device, plans):
    def function(q, k, v, kept):
        return ((q @ k.mT / 8).softmax(-1) * kept) @ v

    tensors = [*(heads(2, 200).detach() for _ in range(3)), torch.rand(200, 200) > P]
    assert_same(compiled(function)(*tensors), function(*tensors), 0.1)
    assert device.type != "cpu" or any("online softmax" in plan for plan in plans)


@pytest.mark.parametrize("learned", [False, True])
def test_a_bias(device, learned):
    bias = torch.randn(1, 2, 136, 136, dtype=torch.bfloat16)
    bias[..., 100:] = -math.inf
    assert_step(compiled(efficient), [*(heads(2, 136) for _ in range(3)), bias.requires_grad_(learned)])


@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 72), (torch.float16, 8)])
def test_with_fallback_off_any_call_is_compiled(device, dtype, length):
    assert_step(compiled(efficient), [heads(2, length, dtype) for _ in range(3)], tolerance=2e-3)


def test_lengths_may_vary(device):
    ours = compiled(flash, dynamic=True)
    for length in (200, 231):
        assert_step(ours, [heads(2, length) for _ in range(3)])


def test_each_call_and_each_layer_has_its_own_mask_with_or_without_gradients(device):
    def twice(q, k, v):
        return flash(q, k, v), F.dropout(q, P), flash(q, k, v)

    ours, tensors = compiled(twice), [heads(1, 130) for _ in range(3)]
    torch.manual_seed(1)
    first, second = ours(*tensors), ours(*tensors)
    assert not torch.equal(first[0], first[2])
    assert not torch.equal(first[0], second[0])
    torch.manual_seed(1)
    with torch.no_grad():
        assert_same(ours(*tensors), first)


def test_the_mask_has_no_pattern():
    key, p = torch.tensor([12345, -678], dtype=torch.int32), 0.1
    masks = [counters.kept_weights((1, 2, 512, 1024), slice(None), p, key, n).view(1024, 1024) for n in (1, 2)]
    x, other = ((mask.double() - (1 - p)) / math.sqrt(p * (1 - p)) for mask in masks)
    # Each of these is a standard normal variable, or a set of them, if the elements are independent.
    corners = x[::2, ::2] * x[::2, 1::2] * x[1::2, ::2] * x[1::2, 1::2]
    assert max(abs(x.sum() / 1024), abs((x * other).sum() / 1024), abs(corners.sum() / 512)) < 4
    for lines in (x, x.T):
        pairs = (lines @ lines.T / 32)[~torch.eye(1024, dtype=torch.bool)]
        assert 0.9 < (lines.sum(1) / 32).std() < 1.1
        assert 0.98 < pairs.std() < 1.02
        assert pairs.abs().max() < 7


def substituted(function, *tensors, device=CPU):
    """Fake tensors need no GPU, but asking what one can do would."""
    mode = new_fake_mode()
    with torch.no_grad():
        module = trace(function, [fake_like(x, mode, device) for x in tensors], mode).module
    attention_dropout.substitute(module, always=device != CPU)
    return module


def both_passes(q, k, v):
    out, total, *state = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, P, True)
    gradient = torch.arange(out.numel(), device=q.device).view(out.shape).cos().to(out.dtype)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return out, *backward(gradient, q, k, v, None, out, total, *state, P, [True] * 3 + [False], True)[:3]


def test_neither_the_scores_nor_the_mask_reach_a_gpus_memory():
    gpu = torch.device("cuda", 0)
    partition = Partition(substituted(both_passes, *(heads(16, 1024) for _ in range(3)), device=gpu), gpu)
    assert not partition.fallbacks
    (part,) = partition.parts
    schedule = explain(part.traced_graph(Tf32()), open_device("sim"))["schedule"]
    assert "1024, 64]" in schedule
    assert "1024, 1024]" not in schedule


def test_a_part_that_stays_with_pytorch_draws_the_same_mask():
    tensors = [heads(2, 40) for _ in range(3)]
    module = substituted(both_passes, *tensors)
    torch.manual_seed(1)
    got = module(*(x.detach() for x in tensors))
    assert_same(got, [x.bfloat16() for x in step(plain, tensors, 1)], 0.1, strides=False)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, True, P)[:3], torch.bfloat16),
        (efficient, torch.float32),
    ],
    ids=["its seed is returned", "its backward pass would store the scores"],
)
def test_what_stays_with_pytorch(function, dtype):
    module = substituted(function, *(heads(1, 16, dtype) for _ in range(3)))
    assert [x.reason for x in Partition(module, CPU).fallbacks] == ["its dropout is PyTorch's own"]


@needs_gpu
def test_each_replay_of_a_cuda_graph_draws_again():
    ours = torch.compile(F.scaled_dot_product_attention, backend="warpsmith", options={"fallback": False})
    q, k, v = (heads(2, 256).detach().cuda().requires_grad_() for _ in range(3))

    def train():
        out = ours(q, k, v, dropout_p=P)
        return out.detach(), *torch.autograd.grad(out, v, out.detach())

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        train()
    graph, seen = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph, stream=stream):
        out, of_values = train()
    for _ in range(2):
        graph.replay()
        seen.append(out.clone())
        # The result is linear in the values.
        assert_same((of_values.float() * v).sum(), out.float().square().sum(), 0.02)
    assert not torch.equal(*seen)
