"""What a training step keeps for its backward pass."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled


def stem(x, gain, bias, activation=F.relu):
    return F.max_pool2d(activation(F.batch_norm(x, None, None, gain, bias, training=True)), 3, 2, 1)


def step(function, side, memory_format=torch.channels_last):
    """The result, the gradients, and the images that were saved."""
    torch.manual_seed(0)
    x = torch.randn(2, 8, side, side).contiguous(memory_format=memory_format)
    leaves, saved = [each.requires_grad_() for each in (x, torch.randn(8), torch.randn(8))], []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda x: x):
        y = function(*leaves)
    images = [(each.dtype, each.shape[-1]) for each in saved if each.ndim == 4]
    return (y, torch.autograd.grad(y, leaves, torch.randn(y.shape))), images


@pytest.mark.parametrize(("side", "places"), [(12, torch.uint8), (18, torch.int16)])
@pytest.mark.parametrize("activation", [F.relu, F.silu])
def test_a_stem_saves_only_its_input_and_narrow_places(side, places, activation):
    def function(*leaves):
        return stem(*leaves, activation)

    got, saved = step(compiled(function), side)
    assert_same(got, step(function, side)[0])
    assert saved == [(torch.float32, side), (places, side // 2)]


@pytest.mark.parametrize(
    "function",
    [
        lambda *leaves: checkpoint(stem, *leaves, use_reentrant=False),
        lambda x, gain, bias: F.avg_pool2d(F.batch_norm(x, None, None, training=True).relu(), 3, 2) * (gain @ bias),
        lambda x, gain, bias: F.adaptive_max_pool2d(F.batch_norm(x, None, None, gain, bias, training=True).relu(), 5),
    ],
)
def test_other_stems_give_eagers_gradients(function):
    assert_same(*(step(each, 11, torch.contiguous_format)[0] for each in (compiled(function), function)))


def test_tf32_before_a_relu_and_a_pooling_does_not_set_the_passes_apart():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    x, seed = torch.randn(8, 16, 18, 18), torch.randn(8, 32, 8, 8)
    ours, theirs = (torch.autograd.grad(each(x), model[0].weight, seed)[0] for each in (compiled(model), model))
    assert (ours - theirs).norm() < 0.1 * theirs.norm()


def residual_blocks(x, *weights):
    with torch.autocast("cpu", torch.bfloat16):
        for weight in weights:
            x = x + F.dropout(F.layer_norm(x, x.shape[-1:]) @ weight, 0.0)
        return F.layer_norm(x, x.shape[-1:])[:, :8].sum()


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_other_value_of_a_residual_stream_is_saved_as_its_16_bit_branch(dynamic):
    def gradients(function):
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda x: x):
            loss = function(*leaves)
        return torch.autograd.grad(loss, leaves)

    torch.manual_seed(0)
    leaves = [torch.randn(20, 32).requires_grad_(), *((torch.randn(32, 32) / 8).requires_grad_() for _ in range(5))]
    saved = []
    got = gradients(compiled(residual_blocks, dynamic=dynamic))
    streams = [x for x in saved if x.shape == (20, 32) and x.dtype == torch.float32 and x is not leaves[0]]
    assert len(streams) == 3  # of five
    for ours, theirs in zip(got, gradients(residual_blocks), strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()
