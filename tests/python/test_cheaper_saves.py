"""What a training step keeps for its backward pass."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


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
