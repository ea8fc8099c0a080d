"""Linear recurrences in chunks, against their steps in float64."""

import re

import pytest
import torch
from torch._higher_order_ops.scan import scan

import warpsmith
from recurrences import STEPS, by_python, by_scan, gated_delta, gla, inputs_for, kimi_delta, outer, read
from support import assert_same, compiled, first_schedule, on_simulator


def steps_in(schedule):
    """The lengths of its loops, outside the rare branch. The host never waits for a condition."""
    assert " while " not in schedule
    return sorted({int(count) for count in re.findall(r"(?:\nloop|, for) (\d+) (?:\{|steps; a thread)", schedule)})


def in_float64(function, inputs):
    return [y.to(inputs[0].dtype) for y in function(*(x.double() for x in inputs))]


def check(function, reference, inputs, steps):
    assert steps_in(first_schedule(function, *inputs)) == steps
    assert_same(on_simulator(function, *inputs), in_float64(reference, inputs), strides=False)


@pytest.mark.parametrize("step", STEPS)
def test_a_recurrence_takes_a_chunk_at_a_time(step):
    check(by_scan(step), by_python(step), inputs_for(37, batch=2), [3])


def test_the_judge_accepts_the_chunks():
    result = warpsmith.optimize(by_scan(gated_delta), inputs_for(20), fallback=False)
    assert result.verdict.accepted and not result.to_dict()["verdict"]["warnings"] and steps_in(result.schedule) == [2]


def test_a_python_loop_is_rolled_and_then_chunked():
    inputs = inputs_for(66)
    assert max(steps_in(first_schedule(by_python(gla), *inputs))) <= 5
    assert_same(on_simulator(by_python(gla), *inputs), in_float64(by_python(gla), inputs))


def test_a_scan_from_the_last_token():
    def backwards(state, *tokens):
        state, outputs = by_python(gated_delta)(state, *(x.flip(0) for x in tokens))
        return state, outputs.flip(0)

    check(by_scan(gated_delta, reverse=True), backwards, inputs_for(21), [2])


def test_a_normalizer_is_chunked_beside_its_matrix():
    def step(carried, q, k, v):
        state, total = carried[0] + outer(k, v), carried[1] + k
        return (state, total), read(q, state) / (q * total).sum(-1, keepdim=True)

    def flattened(loop):
        def function(state, q, k, v):
            last, outputs = loop(step)((state, torch.ones_like(k[0])), q.abs(), k.abs(), v)
            return *last, outputs

        return function

    check(flattened(by_scan), flattened(by_python), inputs_for(32)[:4], [2])


@pytest.mark.parametrize("step", [gla, gated_delta, kimi_delta])
def test_strong_decays_and_resets_stay_finite(step):
    inputs = inputs_for(33)
    inputs[4] = -torch.rand_like(inputs[4]) * 60 * (torch.rand_like(inputs[4]) < 0.3)
    inputs[4][[0, 15, 16, 20]] = -torch.inf
    check(by_scan(step), by_python(step), inputs, [3])


@pytest.mark.parametrize(("place", "value"), [(1, torch.inf), (2, torch.nan), (3, -torch.inf), (4, torch.inf)])
def test_a_special_value_goes_where_the_steps_take_it(place, value):
    inputs = inputs_for(24, batch=2)
    inputs[place][9, 1, 0, 3] = value
    got = on_simulator(by_scan(gated_delta if place < 4 else gla), *inputs)
    assert got[1][:9].isfinite().all() and not got[1][9].isfinite().all()
    assert_same(got, by_python(gated_delta if place < 4 else gla)(*inputs))


def test_a_special_factor_that_leaves_a_sum_is_noticed():
    def step(state, q, k, v, bonus):
        return state * 0.9 + outer(k, v), read(q, state + outer(k, v * bonus))

    inputs = inputs_for(17)[:4]
    inputs.append(torch.randn_like(inputs[3]))
    inputs[4][5, 0, 0, 3] = torch.inf
    assert_same(on_simulator(by_scan(step), *inputs), by_python(step)(*inputs))


def test_the_rare_branch_shares_large_states_out_by_heads():
    schedule = first_schedule(by_scan(gated_delta), *(x.new_empty(x.shape) for x in inputs_for(1024, 2, 4, 128, 128)))
    assert steps_in(schedule) == [32]
    assert re.search(r"kernel rare_loop \{[^}]*grid\(block: (\d+)\)", schedule)[1] == "8"


def test_16_bit_results_allow_tf32_and_others_do_not():
    def function(state, *tokens):
        return by_scan(gated_delta)(state.float(), *(x.float() for x in tokens))[1].to(state.dtype)

    inputs = [x.bfloat16() for x in inputs_for(40, keys=32, values=32)]
    expected = by_python(gated_delta)(*(x.double() for x in inputs))[1]
    assert_same(on_simulator(function, *inputs), expected.bfloat16())
    assert_same(on_simulator(function, *(x.float() for x in inputs)), expected.float(), tolerance=1e-5)


@pytest.mark.parametrize(
    "step",
    [
        lambda state, q, k, v: ((state + outer(k, v)).tanh(), read(q, state)),
        lambda state, q, k, v: ((state + outer(k, v)).bfloat16().float(), read(q, state)),
        lambda state, q, k, v: (state * 0.5 + outer(k, read(k, state).sin()), read(q, state)),
        lambda state, q, k, v: (state + outer(k, v), state.amax(-2)),
    ],
)
def test_any_other_step_is_taken_as_it_is_written(step):
    inputs = inputs_for(16)[:4]
    assert steps_in(first_schedule(by_scan(step), *inputs)) == [16]


def gradients(function, inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    results = function(*leaves)
    seeds = [torch.arange(y.numel()).view(y.shape).to(y).cos() for y in results]
    return [*results, *torch.autograd.grad(results, leaves, seeds, materialize_grads=True)]


@pytest.mark.parametrize("step", [gla, gated_delta])
def test_gradients_go_through_the_chunks(step):
    def function(state, *tokens):
        return scan(lambda state, token: step(state, *token), state, tokens)

    inputs, fast = inputs_for(19), compiled(function)
    expected = gradients(by_python(step), [x.double() for x in inputs])
    assert_same(gradients(fast, inputs), [x.float() for x in expected], strides=False)
    inputs[3][7, 0, 1, 2] = torch.nan
    assert_same(gradients(fast, inputs), gradients(by_python(step), inputs), strides=False)
