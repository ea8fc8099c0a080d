"""Attention's backward pass, through torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled, gradients_of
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


def test_dropout_drops_the_same_weights_in_both_passes(device):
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
