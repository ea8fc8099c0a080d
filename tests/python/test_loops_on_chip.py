"""Loops that keep their state or their weights in registers, against float64."""

import re

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan

import warpsmith
from recurrences import STEPS, by_python, gated_delta, gla, inputs_for, kimi_delta, linear_attention
from support import assert_same, compiled, first_schedule, on_simulator


def in_16_bits(step, dtype=torch.bfloat16, **options):
    """With a float32 state, whose results are rounded after the scan."""

    def function(state, *tokens):
        wide = [x.float() for x in tokens]
        return scan(lambda state, token: step(state, *token), state.float(), wide, **options)[1].to(dtype)

    return function


def launches_of(schedule):
    return re.findall(r"\nlaunch (?!rare)(\w+)", schedule)


def assert_only_rounded(got, exact):
    """Its error is that of rounding the exact result to its type."""
    assert (got.double() - exact).norm() <= 1.05 * (exact.to(got.dtype).double() - exact).norm()


def check_on_chip(step, inputs, dtype=torch.bfloat16):
    schedule = first_schedule(in_16_bits(step, dtype), *inputs)
    assert "the state in wgmma accumulators" in schedule and "\nloop" not in schedule
    (got,) = on_simulator(in_16_bits(step, dtype), *inputs)
    assert_only_rounded(got, by_python(step)(*(x.double() for x in inputs))[1])
    return schedule


@pytest.mark.parametrize("step", STEPS)
def test_a_recurrence_keeps_its_state_in_accumulators(step):
    check_on_chip(step, [x.bfloat16() for x in inputs_for(70, keys=32, values=16)])


@pytest.mark.parametrize(
    ("step", "tokens", "keys", "values", "dtype", "stages"),
    [
        (gated_delta, 96, 128, 72, torch.bfloat16, "3 TMA stages"),
        (gated_delta, 16, 16, 13, torch.float16, "3 TMA stages"),
        (kimi_delta, 70, 128, 128, torch.float32, "TMA stage"),
    ],
)
def test_any_rows_and_types(step, tokens, keys, values, dtype, stages):
    inputs = [x.to(dtype) for x in inputs_for(tokens, heads=1, keys=keys, values=values)]
    assert stages in check_on_chip(step, inputs, dtype if dtype.itemsize == 2 else torch.bfloat16)


def test_16_bit_operands_are_read_where_they_lie_and_the_result_is_written_there():
    inputs = [x.new_empty(x.shape, dtype=torch.bfloat16) for x in inputs_for(1024, 2, 4, 128, 128)]
    schedule = first_schedule(in_16_bits(gated_delta), *inputs)
    large = re.findall(r"\nscratch \w+ (\w+)\[1024, 2, 4, 128\]|\nscratch \w+ (\w+)\[32, 2, 4, 32, 128\]", schedule)
    assert len(launches_of(schedule)) <= 16 and all(f32 == "f32" and not other for f32, other in large)
    assert len(re.findall(r"\n  map \w+ of in[123]\[0\]", schedule[schedule.index("the state in wgmma") :])) == 3


@pytest.mark.parametrize("step", [gla, gated_delta])
def test_logarithms_of_strong_decays_and_resets_are_summed_safely(step):
    inputs = inputs_for(70, keys=32, values=16)
    inputs[4] = -torch.rand_like(inputs[4]) * 60 * (torch.rand_like(inputs[4]) < 0.3)
    inputs[4][[0, 31, 32, 40]] = -torch.inf
    check_on_chip(step, inputs)


@pytest.mark.parametrize(("place", "value"), [(0, torch.inf), (1, torch.inf), (2, torch.nan), (3, -torch.inf)])
def test_special_values_take_the_steps_again(place, value):
    inputs = [x.bfloat16() for x in inputs_for(32, keys=16, values=16)]
    inputs[place][(0, 1, 2, 3) if place == 0 else (9, 0, 1, 3)] = value
    expected = by_python(linear_attention)(*(x.float() for x in inputs))[1].bfloat16()
    assert_same(on_simulator(in_16_bits(linear_attention), *inputs), expected)


@pytest.mark.parametrize("step", [gla, gated_delta, kimi_delta])
def test_gradients(step):
    def gradients(function, inputs):
        leaves = [x.clone().requires_grad_() for x in inputs]
        result = function(*leaves)
        seed = torch.arange(result.numel()).view(result.shape).cos().bfloat16().to(result)
        return torch.autograd.grad(result, leaves[:5], seed)

    inputs = [x.bfloat16() for x in inputs_for(40, heads=1, keys=32, values=16)]
    exact = gradients(lambda *x: by_python(step)(*x)[1], [x.double() for x in inputs])
    for got, expected in zip(gradients(compiled(in_16_bits(step)), inputs), exact, strict=True):
        assert_only_rounded(got, expected)


def test_the_gradient_of_a_strong_decay_is_not_lost_in_cancellation():
    state, q, k, v, g, beta = (x.bfloat16() for x in inputs_for(32, heads=1, keys=16, values=16))
    g = (g.float() - 20).requires_grad_()
    (got,) = torch.autograd.grad(compiled(in_16_bits(gated_delta))(state, q, k, v, g, beta).sum(), g)
    (exact,) = torch.autograd.grad(by_python(gated_delta)(*(x.double() for x in (state, q, k, v, g, beta)))[1].sum(), g)
    assert (got - exact).norm() < 1e-3 * exact.norm()


def test_a_python_loop_over_tokens_keeps_its_state_in_accumulators():
    def function(*tensors):
        return by_python(gla)(*(x.float() for x in tensors))[1].bfloat16()

    inputs = [x.bfloat16() for x in inputs_for(66, heads=1, keys=16, values=16)]
    assert "wgmma accumulators" in first_schedule(function, *inputs)
    assert_only_rounded(on_simulator(function, *inputs)[0], by_python(gla)(*(x.double() for x in inputs))[1])


@pytest.mark.parametrize("special", [0, torch.inf])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_python_loop_over_chunks_does_so_if_its_results_are_rounded(dtype, special):
    def function(state, q, k, v):
        results = torch.zeros_like(v)
        for n in range(q.shape[1]):
            new = v[:, n] - k[:, n] @ state
            results[:, n] = q[:, n] @ state + new
            state = state * 0.5 + k[:, n].mT @ new
        return results

    def rounded(*tensors):
        return function(*tensors).to(dtype)

    inputs = torch.randn(2, 32, 24), *(torch.randn(2, 12, 16, 32) / 8 for _ in range(2)), torch.randn(2, 12, 16, 24)
    inputs[1][1, 5, 3, 3] = special
    assert ("wgmma accumulators" in first_schedule(rounded, *inputs)) == (dtype == torch.bfloat16)
    assert_same(on_simulator(rounded, *inputs), rounded(*inputs))


@pytest.mark.parametrize(
    ("kind", "hidden", "options", "cluster"),
    [(nn.LSTM, 256, {}, "8"), (nn.GRU, 100, {"bidirectional": True}, None), (nn.RNN, 300, {}, "4")],
)
def test_a_recurrent_layer_keeps_its_weights_in_registers(kind, hidden, options, cluster):
    layer, x = kind(8, hidden, **options), torch.randn(17, 2, 8)
    result = warpsmith.optimize(layer, x, fallback=False)
    assert result.verdict.accepted and "\nloop" not in result.schedule
    assert re.search(r"weights in registers\"[^}]*?(?:cluster (\d+)|run \{)", result.schedule)[1] == cluster
    with torch.no_grad():
        assert_same(result(x), layer(x))


@pytest.mark.parametrize("options", [{}, {"proj_size": 7}])
@torch._dynamo.config.patch(allow_rnn=True)
def test_a_step_of_several_regions_trains(options):
    layer, x = nn.LSTM(8, 24, **options), torch.randn(17, 3, 8)
    gradients = [
        torch.autograd.grad(f(x)[0].square().sum(), list(layer.parameters())) for f in (compiled(layer), layer)
    ]
    assert_same(*gradients, strides=False)


def test_weights_that_no_cluster_holds_leave_the_steps_to_launches():
    def function(h, x, w):
        return scan(lambda h, x: (y := (x + h @ w).tanh(), y.clone()), h, x)

    assert "\nloop 20 {" in first_schedule(
        function, torch.empty(2, 1024), torch.empty(20, 2, 1024), torch.empty(1024, 1024)
    )
