"""Random operators inside the kernels, which is where they run with fallback off."""

import math

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled, on_simulator
from warpsmith import Unsupported

COUNT = 4096

DRAWS = {
    "rand": lambda x: torch.rand(x.shape, device=x.device),
    "uniform_": lambda x: x.clone().uniform_(-3, 5),
    "randn_like": torch.randn_like,
    "normal_": lambda x: x.clone().normal_(2, 0.5),
    "normal of tensors": lambda x: torch.normal(x, x[:1] + 1),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.25),
    "exponential_": lambda x: x.clone().exponential_(3),
    "geometric_": lambda x: x.clone().geometric_(0.2),
    "bernoulli_": lambda x: torch.empty_like(x, dtype=torch.bool).bernoulli_(0.8),
    "bernoulli of a tensor": lambda x: torch.bernoulli(x * x),
    "randint": lambda x: torch.randint(-3, 1 << 35, x.shape, device=x.device),
    "random_": lambda x: x.clone().random_(2, 7),
    "float64": lambda x: torch.randn_like(x, dtype=torch.float64),
    "bfloat16": lambda x: x.bfloat16().exponential_(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_eager_modes_distribution_type_and_strides(name):
    draw, x = DRAWS[name], torch.rand(64, COUNT // 64).mT
    (first, second), expected = on_simulator(lambda x: (draw(x), draw(x)), x), draw(x)
    assert (first.dtype, first.shape, first.stride()) == (expected.dtype, expected.shape, expected.stride())
    samples = [y.double().flatten().cpu() for y in (first, second, expected)]
    assert stats.ks_2samp(samples[0], samples[2]).pvalue > 1e-3
    # Neither a neighbour nor the other draw tells more than it does in eager mode.
    usual = stats.spearmanr(samples[2], draw(x).double().flatten().cpu()).statistic
    assert abs(stats.spearmanr(*samples[:2]).statistic - usual) < 5 / math.sqrt(COUNT)
    assert abs(stats.spearmanr(samples[0][1:], samples[0][:-1]).statistic) < 5 / math.sqrt(COUNT)


def test_draws_stay_inside_their_ranges_in_few_bits():
    def draws(x):
        certain = torch.bernoulli(x), torch.bernoulli(1 - x)
        return torch.rand_like(x), x.clone().uniform_(100, 101), x.half().exponential_(1e7), *certain

    unit, narrow, small, never, always = on_simulator(draws, torch.zeros(COUNT, dtype=torch.bfloat16))
    assert unit.min() >= 0 and 0.99 < unit.max() < 1
    assert narrow.unique().tolist() == [100, 100.5]
    assert small.min() > 0 and always.all() and not never.any()


def test_a_permutation():
    (order,) = on_simulator(lambda x: torch.randperm(200, device=x.device), torch.ones(1))
    assert torch.equal(order.sort().values, torch.arange(200))
    assert abs(stats.spearmanr(order.cpu(), range(200)).statistic) < 0.3


def test_noise_follows_the_seed_at_any_size_and_may_fill_an_argument(device):
    fast = compiled(lambda x: x.normal_() + torch.rand(x.shape[0], 1, device=x.device), dynamic=True)
    for rows in (5, 9):
        x, y = torch.zeros(2, rows, 4).unbind()
        torch.manual_seed(1)
        first, second = fast(x), fast(y)
        assert 0 <= (first - x).min() <= (first - x).max() < 1 and x.all() and not torch.equal(first, second)
        torch.manual_seed(1)
        assert torch.equal(fast(y), first)


@pytest.mark.parametrize("wrap", [lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=False)])
def test_both_passes_and_a_call_without_gradients_see_the_same_noise(device, wrap):
    def branch(x):
        depth = x.new_empty(x.shape[0], 1).bernoulli_(0.7).div_(0.7)
        return F.dropout(x * torch.randn_like(x), 0.25) * depth

    x = torch.ones(16, 8, requires_grad=True)
    y = checkpoint(compiled(lambda x: wrap(branch, x) * torch.rand_like(x)), x, use_reentrant=True)
    y.sum().backward()
    assert_same(x.grad, y.detach())
    assert 0 < y.any(1).sum() < 16


@pytest.mark.parametrize("draw", [torch.poisson, lambda x: x.clone().uniform_(2, 1), lambda x: x.byte().random_(300)])
def test_other_draws_and_bad_parameters_stay_with_pytorch(draw):
    with pytest.raises(Unsupported):
        on_simulator(draw, torch.ones(4))
