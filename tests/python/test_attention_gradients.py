"""Attention's backward pass, through torch.compile."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled, first_schedule, gradients_of
from warpsmith.backend import parts


@pytest.fixture
def plans(monkeypatch):
    """The descriptions of those that the backend chooses."""
    logged = []
    monkeypatch.setattr(parts._log, "info", lambda *arguments: logged.append(str(arguments[-1])))
    return logged


def heads(count, length, features=64):
    return torch.randn(1, count, length, features, dtype=torch.bfloat16)


def gradients(function, *tensors):
    return gradients_of(function, [tensor.is_floating_point() for tensor in tensors])(*tensors)


def assert_gradients(function, *tensors, ours=None):
    got = gradients(ours or compiled(function), *tensors)
    exact = gradients(function, *(x.double() if x.is_floating_point() else x for x in tensors))
    for mine, theirs in zip(got, exact, strict=True):
        assert (mine.double() - theirs).norm() < 0.01 * theirs.norm()
    return got


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def distances(q):
    places = torch.arange(q.shape[2], device=q.device)
    return places[:, None] - places


def window(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, (distances(q) >= 0) & (distances(q) < 70))


def added(number):
    def attend(q, k, v, present):
        seen = (distances(q) >= 0) & present[:, None, None]
        return F.scaled_dot_product_attention(q, k, v, torch.where(seen, 0.0, number).to(q.dtype))

    return attend


def checkpointed(q, k, v):
    return checkpoint(causal, q, k, v, use_reentrant=False)


@pytest.mark.parametrize(
    ("function", "sharers", "length"), [(causal, 2, 197), (window, 1, 300), (checkpointed, 1, 256)]
)
def test_the_gradients_take_one_pass(device, plans, function, sharers, length):
    ours = compiled(function)
    for _ in range(2):  # the second call must find the total cleared
        assert_gradients(function, heads(sharers, length), heads(1, length), heads(1, length), ours=ours)
    assert device.type != "cpu" or any("crossed GEMM" in plan for plan in plans)


def test_lengths_may_vary(device):
    ours = compiled(causal, dynamic=True)
    for length in (200, 231):
        assert_gradients(causal, *(heads(2, length) for _ in range(3)), ours=ours)


def test_a_bias_gets_its_gradient(device):
    bias = torch.randn(1, 1, 140, 140, dtype=torch.bfloat16)
    assert_gradients(F.scaled_dot_product_attention, *(heads(2, 140) for _ in range(3)), bias)


def test_dropout_drops_the_same_weights_in_both_passes():
    q, k, v = (heads(1, 160).requires_grad_() for _ in range(3))
    out = compiled(lambda *qkv: F.scaled_dot_product_attention(*qkv, dropout_p=0.3))(q, k, v)
    out.backward(out.detach())
    # The result is linear in the values.
    assert_same((v.grad.float() * v).sum(), out.float().square().sum(), 0.02)


def test_deterministic_algorithms_take_two_passes(device, plans):
    torch.use_deterministic_algorithms(True)
    try:
        assert_gradients(causal, *(heads(1, 200) for _ in range(3)))
    finally:
        torch.use_deterministic_algorithms(False)
    assert any("chain" in plan for plan in plans)
    assert not any("crossed" in plan for plan in plans)


@pytest.mark.parametrize("number", [-math.inf, -65536.0])
def test_tiles_that_an_added_mask_hides_are_skipped(number):
    q, k, v = (heads(1, 384) for _ in range(3))
    seed, present = heads(1, 384), torch.ones(1, 384, dtype=torch.bool)
    seed[:, :, 0] = math.nan  # which reaches the last keys only through a hidden tile
    out = compiled(added(number))(*(x.requires_grad_() for x in (q, k, v)), present)
    assert torch.autograd.grad(out, v, seed)[0][:, :, 256:].isfinite().all()


@pytest.mark.parametrize("number", [-math.inf, -65536.0])
def test_rows_that_left_padding_masks_whole_keep_their_gradients(device, number):
    present = torch.arange(260) >= torch.tensor([[0], [40]])
    tensors = [torch.cat([heads(1, 260), heads(1, 260)]) for _ in range(3)]
    assert_gradients(added(number), *tensors, present)


def test_a_mask_that_is_rounded_towards_zero_still_counts_in_a_row_that_it_covers():
    def function(q, k, v, present):
        mask = torch.where((distances(q) >= 0) & present, 0.0, -1e9).to(q.dtype)
        return F.scaled_dot_product_attention(q, k, v, mask)

    tensors = [*(heads(1, 260) for _ in range(3)), torch.arange(260) >= 140]
    with torch.no_grad():
        assert_same(compiled(function)(*tensors), function(*tensors), 0.1)


def test_a_bias_may_make_up_for_a_finite_mask():
    def function(q, k, v, bias):
        mask = torch.where(distances(q) >= 0, 0.0, -65536.0) + bias
        return F.scaled_dot_product_attention(q, k, v, mask.to(q.dtype))

    q, k, v, bias = heads(1, 260), heads(1, 260), heads(1, 260).requires_grad_(), 7e4 * (torch.arange(260) == 250)
    assert_same(*(torch.autograd.grad(f(q, k, v, bias).sum(), v) for f in (compiled(function), function)), 0.1)


def test_packed_sequences_stay_apart(device):
    def packed(q, k, v, documents):
        return F.scaled_dot_product_attention(q, k, v, (distances(q) >= 0) & (documents[:, None] == documents))

    assert_gradients(packed, *(heads(1, 270) for _ in range(3)), torch.arange(270) // 100)


def test_the_backward_pass_stores_no_mask():
    def both_passes(q, k, v):
        mask = torch.where(distances(q) >= 0, 0.0, -65536.0).to(q.dtype)
        return F.scaled_dot_product_attention(q, k, v, mask).square()

    schedule = first_schedule(gradients_of(both_passes, [True] * 3), *(heads(2, 512) for _ in range(3)))
    assert "masked_rows" in schedule
    assert "512, 512]" not in schedule


def padded(q, k, v, present):
    return F.scaled_dot_product_attention(q, k, v, (distances(q) >= 0) & present[:, None, None, :40])


def padded_by_numbers(q, k, v, present):
    return F.scaled_dot_product_attention(q, k, v, (distances(q) >= 0) & (present[:, None, None, :40] * 2 > 1))


def padded_after_broadcast(q, k, v, present):
    return F.scaled_dot_product_attention(q, k, v, (distances(q) >= 0) & present[:, None, :40].expand(1, 1, 40, 40))


def only_padded(q, k, v, present):
    return F.scaled_dot_product_attention(q, k, v, present[:, None, None, :40])


def split_padding(q, k, v, present):
    return padded(q, k, v, present.split(44, 1)[0])


@pytest.mark.parametrize("function", [padded, padded_by_numbers, padded_after_broadcast, only_padded, split_padding])
def test_a_padding_mask_may_be_written_between_the_passes(function):
    tensors, sizes = [heads(1, 40).requires_grad_() for _ in range(3)], []

    def step(attend):
        present = torch.arange(48)[None] < 30
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            attend(*tensors, present)
        out = attend(*tensors, present)
        present.fill_(True)
        return torch.autograd.grad(out.float().square().sum(), tensors)

    got = step(compiled(function))
    assert 40 * 40 not in sizes
    assert_same(got, step(function), 0.1, strides=False)


def test_attention_gradients_of_operands_that_a_batch_shares():
    def function(*shared):
        return F.scaled_dot_product_attention(*(x.expand(2, 1, -1, -1) for x in shared))

    inputs = [torch.randn(1, 1, 130, 64).bfloat16().requires_grad_() for _ in range(3)]
    got = torch.autograd.grad(compiled(function)(*inputs).sum(), inputs)
    wide = [x.detach().double().requires_grad_() for x in inputs]
    for each, exact in zip(got, torch.autograd.grad(function(*wide).sum(), wide), strict=True):
        assert (each - exact).norm() < 0.02 * exact.norm()
