"""Scans whose steps all run inside one kernel, against a Python loop."""

import pytest
import torch
import torch.nn.functional as F

import warpsmith
from support import assert_same, first_schedule, on_simulator
from test_loop_gradients import as_loop, by_steps


def gated(h, a, x):
    a = a.sigmoid()
    h = a * h + (1 - a * a).sqrt() * x
    return h, h * 1


def swapping(older, newer, x):
    return newer * 1, older * 0.5 + x, older * 1


def counting(flag, count, byte, x):
    return flag ^ (x > 0), count + flag, byte * 3 + 77, count * byte


def selective(h, x, dt, b, c, a):
    dt = F.softplus(dt)[..., None]
    h = (dt * -a.abs()).exp() * h + dt * x[..., None] * b[:, None]
    return h, (h * c[:, None]).sum(-1) + x


def normalizing(p, x):
    scores = p.log() + x
    return scores.softmax(-1), scores.logsumexp(-1), scores.argmax(-1)


def looking_up(h, at, table):
    return ((h + table[at]).tanh(),)


def cases(steps):
    """Each step with its states, its sliced operands and those that it captures."""
    r = torch.randn
    integers = [torch.zeros(70, dtype=dtype) for dtype in (torch.bool, torch.int64, torch.uint8)]
    return {
        gated: ([r(3, 37)], [r(steps, 3, 37), r(37, 3, steps).permute(2, 1, 0)], []),
        swapping: ([r(5), r(5)], [r(steps, 5)], []),
        counting: (integers, [r(steps, 70)], []),
        selective: ([r(2, 19, 12)], [r(steps, 2, size) for size in (19, 19, 12, 12)], [r(19, 12)]),
        normalizing: ([torch.rand(9, 12)], [r(steps, 9, 12)], []),
        looking_up: ([r(4, 9)], [torch.randint(7, (steps, 4))], [r(7, 9)]),
    }


def functions_of(step, groups):
    def with_loop(loop):
        def function(*tensors):
            supply = iter(tensors)
            return loop(step, *([next(supply) for _ in group] for group in groups))

        return function

    return with_loop(as_loop), with_loop(by_steps), [x for group in groups for x in group]


@pytest.mark.parametrize("steps", [2, 37])
@pytest.mark.parametrize("step", cases(2))
def test_a_thread_takes_its_row_through_all_the_steps(step, steps):
    function, reference, inputs = functions_of(step, cases(steps)[step])
    schedule = first_schedule(function, *inputs)
    assert "kernel loop" in schedule and "\nloop " not in schedule
    assert_same(on_simulator(function, *inputs), reference(*inputs), strides=False)


def test_a_16_bit_state_is_rounded_at_every_step():
    groups = [torch.full([8], 256.0).bfloat16()], [torch.full([20, 8], 0.5).bfloat16()], []
    function, _, inputs = functions_of(lambda total, x: (total + x,), groups)
    assert "kernel loop" in first_schedule(function, *inputs)
    assert on_simulator(function, *inputs)[0].tolist() == [256] * 8


def test_a_state_that_moves_between_rows_needs_launches():
    groups = [torch.randn(40)], [torch.randn(5, 40)], []
    function, reference, inputs = functions_of(lambda h, x: (h.roll(1) + x,), groups)
    assert "\nloop 5" in first_schedule(function, *inputs)
    assert_same(on_simulator(function, *inputs), reference(*inputs))


def test_the_judge_accepts_a_selective_scan():
    function, _, inputs = functions_of(selective, cases(21)[selective])
    result = warpsmith.optimize(function, inputs, fallback=False)
    assert result.verdict.accepted and not result.to_dict()["verdict"]["warnings"] and "kernel loop" in result.schedule
