"""Sorting and its kin through the backend, against eager mode."""

import math

import pytest
import torch

import warpsmith
from support import assert_same, compiled, first_schedule, gradients_of, on_simulator
from warpsmith.frontend.partition import FallbackWarning

BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def with_specials(*shape, dtype=torch.float32):
    pool = torch.tensor([0.0, -0.0, 1.0, -1.0, math.nan, -math.nan, math.inf, -math.inf, 1e-40])
    return torch.where(torch.rand(shape) < 0.5, pool[torch.randint(len(pool), shape)], torch.randn(shape)).to(dtype)


def bits_of(x):
    return x.nan_to_num(7, math.inf, -math.inf).view(BITS[x.element_size()])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nan_is_last_and_each_zero_keeps_its_sign_and_place(dtype):
    def sorts(x):
        return *x.sort(dim=1, stable=True), x.sort(dim=0, descending=True, stable=True).values

    x = with_specials(9, 21, dtype=dtype)
    got, expected = on_simulator(sorts, x), sorts(x)
    assert torch.equal(got[1], expected[1])
    assert all(torch.equal(bits_of(got[n]), bits_of(expected[n])) for n in (0, 2))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integers_sort_up_to_the_ends_of_their_type(dtype):
    def sorts(x):
        return *x.sort(descending=True, stable=True), *(x > 1).sort(stable=True)

    limits = torch.iinfo(dtype)
    x = torch.tensor([limits.max, 1, limits.min, 0, limits.max - 1, limits.min, 1, limits.max] * 3, dtype=dtype)
    assert_same(on_simulator(sorts, x), list(sorts(x)))


def test_medians_and_searches_treat_nan_as_eager_mode_does():
    def function(x, edges):
        searches = torch.searchsorted(edges, x), torch.bucketize(x, edges[0], right=True)
        return x.median(1).values, x.nanmedian(1).values, x.nanmedian(), *searches

    x, edges = with_specials(6, 5), with_specials(6, 19).sort().values
    assert_same(on_simulator(function, x, edges), list(function(x, edges)))


def test_the_first_extreme_is_found_among_ties_infinities_and_nan():
    def function(x):
        return x.argmax(1), x.argmin(1), x.nan_to_num(0, math.inf, -math.inf).argmin(1), (x * 0 - math.inf).argmax(1)

    x = with_specials(40, 1003)
    x[:20] = x[:20].nan_to_num(1).round()
    assert_same(on_simulator(function, x), list(function(x)))


def test_gradients_reach_the_elements_that_were_chosen():
    function = gradients_of(lambda x: (x.topk(3).values, x.sort(0).values, x.kthvalue(2).values), [True])
    x = torch.randn(5, 17)
    assert_same(on_simulator(function, x), list(function(x)))


def test_a_tensor_may_be_sorted_in_place(device):
    def function(x):
        x.copy_(x.sort(descending=True).values)
        return x[:, 0] * 2

    x = torch.randn(3, 200)
    expected = x.clone()
    assert_same((compiled(function)(x), x), (function(expected), expected))


def routing(logits):
    shares, chosen = logits.softmax(-1).topk(8)
    expert, order = chosen.flatten().sort(stable=True)
    ends = torch.bincount(expert, minlength=logits.shape[1]).cumsum(0)
    return (
        shares / shares.sum(-1, keepdim=True),
        ends,
        torch.empty_like(order).scatter(0, order, torch.arange(len(order))),
    )


def test_a_decode_steps_routing_takes_five_launches_and_no_atomics():
    logits = torch.randn(32, 128)
    assert_same(on_simulator(routing, logits), list(routing(logits)))
    schedule = first_schedule(routing, logits)
    assert schedule.count("\nlaunch ") <= 5
    assert "atomic" not in schedule


def test_bincount_is_compiled_only_where_its_length_is_known(device):
    def counts(x, weights):
        return torch.bincount(x.argmax(1), weights, minlength=7)

    x, weights = torch.randn(30, 6), torch.randn(30)
    assert_same(compiled(counts)(x, weights), counts(x, weights))
    with pytest.raises(warpsmith.Unsupported):
        compiled(counts)(torch.randn(30, 8), weights)


@pytest.mark.parametrize(
    "write",
    [
        lambda base, view: base.add_(4),
        lambda base, view: view[3:].mul_(2),
        lambda base, view: torch.add(base, 4, out=base),
        lambda base, view: torch._foreach_add_([base], 4),
    ],
    ids=["base", "slice", "out", "foreach"],
)
def test_bincount_sees_a_write_through_an_alias(write):
    def counts(x):
        chosen = x.topk(2).indices
        flat = chosen.flatten()
        write(chosen, flat)
        return torch.bincount(flat, minlength=8)

    x = torch.arange(72.0).view(9, 8)
    with pytest.warns(FallbackWarning, match="bincount"):
        assert_same(compiled(counts, fallback=True)(x), counts(x))


@pytest.mark.parametrize(
    "binned", [lambda x: x % 512, lambda x: x.bfloat16().clamp(0, 511), lambda x: x.long().clamp(0, 511).bfloat16()]
)
def test_bincount_of_floats_that_round_up_to_their_bound(binned):
    def counts(x):
        return torch.bincount(binned(x).long(), minlength=512)

    x = torch.tensor([-1e-9, 2, 600])
    with pytest.warns(FallbackWarning, match="bincount"):
        assert_same(compiled(counts, fallback=True)(x), counts(x))


def test_bincount_of_a_copy_is_compiled_though_the_original_is_written():
    def counts(x):
        chosen = x.argmax(1)
        copy = chosen.clone()
        return chosen.add_(4), torch.bincount(copy, minlength=8)

    x = torch.randn(9, 8)
    assert_same(compiled(counts)(x), counts(x))


@pytest.mark.parametrize("cast", [lambda x: x.to(torch.uint8), lambda x: x.view(torch.uint8)], ids=["to", "view"])
def test_bincount_sees_a_cast_that_makes_a_negative_number_large(cast):
    def counts(x):
        return torch.bincount(cast(x.clamp(max=5)), minlength=8)

    x = torch.tensor([-1, 2, 9], dtype=torch.int8)
    with pytest.warns(FallbackWarning, match="bincount"):
        assert_same(compiled(counts, fallback=True)(x), counts(x))


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, False), (3, True)])
def test_multinomial_draws_by_the_weights(device, count, replacement):
    torch.manual_seed(0)
    shares = torch.tensor([0.5, 0.0, 0.3, 0.2])
    sample = compiled(lambda weights: weights.multinomial(count, replacement))
    weights = (shares * 3).expand(1000, 4).contiguous()
    drawn = sample(weights)
    assert drawn.shape == (1000, count)
    assert not torch.equal(drawn, sample(weights))
    assert 1 not in drawn
    torch.testing.assert_close(drawn[:, 0].bincount(minlength=4) / 1000, shares, atol=0.06, rtol=0)
    if count > 1:
        assert bool((drawn[:, 0] == drawn[:, 1]).any()) == replacement


def test_lengths_may_vary(device):
    def function(x):
        return *x.sort(stable=True), *x.topk(4), torch.searchsorted(x[0].sort().values, x)

    fast = compiled(function, dynamic=True)
    for shape in ((3, 40), (5, 33), (2, 301)):
        x = torch.randn(shape)
        assert_same(fast(x), function(x))


def test_none_of_a_scalar_is_left_to_pytorch():
    with pytest.raises(warpsmith.Unsupported, match="none of a scalar"):
        on_simulator(lambda x: x.topk(0), torch.tensor(1.0))


def test_a_top_k_of_computed_floats_that_is_too_large_to_simulate_is_accepted():
    def route(x, w):
        shares, chosen = (x @ w).softmax(-1).topk(4)
        return shares, chosen.flatten().sort().indices

    result = warpsmith.optimize(route, (torch.randn(4096, 1024), torch.randn(1024, 16)), fallback=False)
    assert result.verdict.accepted, result.verdict.reason
    assert "too large to simulate" in result.verdict.to_json()
