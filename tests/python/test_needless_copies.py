"""Programs from serving, and the launches and traffic that the fuser spares them."""

import re
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F

import warpsmith
from support import assert_same, first_schedule, on_simulator
from warpsmith import _engine
from warpsmith.devices import open_device
from warpsmith.problems.problem import from_callable


def regions(function: Callable[..., Any], *inputs: torch.Tensor) -> list[dict[str, Any]]:
    return _engine.explain(from_callable(function, inputs).graph, open_device("sim"))["regions"]


def assert_as_eager(function: Callable[..., Any], *inputs: torch.Tensor) -> None:
    ours, theirs = [x.clone() for x in inputs], [x.clone() for x in inputs]
    result = warpsmith.optimize(function, ours, fallback=False)
    assert result.verdict.accepted, result.verdict.reason
    assert_same((result(*ours), ours), (function(*theirs), theirs))


def in_runs(x, w):
    result = torch.empty(len(x), len(w), dtype=x.dtype)
    for first in range(0, len(x), 32):
        result[first : first + 32] = x[first : first + 32] @ w.T
    return result


def recurrence(x, w):
    states = [x[:, :8]]
    for _ in range(3):
        states.append((states[-1].repeat(1, 4) @ w[:8].T).tanh())
    return torch.stack(states, 1)


def beside_an_input(x, w):
    return torch.cat([x[:, :5], x @ w.T], 1).bfloat16().T


def with_an_update(x, w):
    joined = torch.cat([x.softmax(1), w.softmax(1)])
    x[3] = 0
    return joined, w.sum(0)


LAUNCHES = {in_runs: 3, recurrence: 4, beside_an_input: 2, with_an_update: 3}


@pytest.mark.parametrize("function", LAUNCHES)
def test_pieces_of_an_output_are_stored_by_what_makes_them(function):
    inputs = torch.randn(80, 32).half(), torch.randn(24, 32).half() / 6
    found = regions(function, *inputs)
    assert len(found) == LAUNCHES[function]
    assert sum("out0" in region["writes"] for region in found) > 1
    assert_as_eager(function, *inputs)


def test_two_pieces_may_come_from_one_kernel():
    def moments(x):
        return torch.cat([x.amax(1), x.sum(1)])

    x = torch.randn(9, 40)
    assert len(regions(moments, x)) == 1
    assert_as_eager(moments, x)
    assert warpsmith.optimize(moments, torch.empty(1, 1).expand(1 << 16, 1 << 12)).verdict.accepted


def test_pieces_along_a_fixed_axis_hold_for_any_size():
    def both(x):
        return torch.cat([x.softmax(1), x[:, :12].log_softmax(1)], 1)

    result = warpsmith.optimize(both, torch.randn(5, 20), dynamic_shapes=[{0: torch.export.Dim("n", min=2, max=40)}])
    for rows in (2, 33):
        x = torch.randn(rows, 20)
        assert_same(result(x), both(x))


def test_a_concatenation_stays_whole_if_it_is_read_or_mostly_copied():
    def read(x):
        joined = torch.cat([x.softmax(1), x.log_softmax(1)], 1)
        return joined, joined.sum(0)

    x = torch.randn(9, 40)
    for function in (read, lambda x: F.pad(x.softmax(1), (1, 1))):
        assert sum("out0" in region["writes"] for region in regions(function, x)) == 1


def test_a_small_graph_of_maps_stores_nothing_between_them():
    def rotate(x, position):
        angle = position * 1e4 ** -torch.linspace(0, 1, 16)
        return x * angle.cos() + x.flip(1) * angle.sin()

    assert len(regions(rotate, torch.randn(8, 16), torch.ones(1))) == 1
    assert len(regions(rotate, torch.randn(8192, 16), torch.ones(1))) == 2


def block_by_block(a, b, of_a, of_b):
    a, b = (x.float().unflatten(1, (-1, 128)).transpose(0, 1) for x in (a, b))
    return (torch.bmm(a, b.mT) * of_a.T[:, :, None] * of_b.T.repeat_interleave(128, 1)[:, None]).sum(0)


def blocks(rows, dtype=torch.float8_e4m3fn):
    return torch.randn(rows, 1152).to(dtype), torch.randn(128, 1152).to(dtype), torch.rand(rows, 9), torch.rand(1, 9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_scaled_sums_of_blocks_are_one_gemm_that_keeps_their_infinities(dtype):
    def function(*inputs):
        return block_by_block(*inputs).to(dtype)

    inputs = blocks(70)
    inputs[2][5, 3], inputs[2][6, 8] = torch.inf, torch.nan
    [region] = regions(function, *inputs)
    assert "wgmma" in region["plan"] and "TF32" not in region["plan"]
    assert_same(on_simulator(function, *inputs), [function(*inputs)])


def test_a_scale_for_each_result_keeps_the_blocks_apart():
    def scaled_again(a, b, scales):
        a, b = (x.float().unflatten(1, (-1, 128)).transpose(0, 1) for x in (a, b))
        return (torch.bmm(a, b.mT) * scales).sum(0)

    inputs = *blocks(20)[:2], torch.rand(9, 20, 128)
    assert len(regions(scaled_again, *inputs)) == 2
    assert_same(on_simulator(scaled_again, *inputs), [scaled_again(*inputs)])


@pytest.mark.parametrize("keeps_the_scatter", [False, True])
def test_a_tied_embeddings_gradient_is_added_into_the_heads(keeps_the_scatter):
    def function(logits, hidden, tokens, rows):
        scattered = torch.zeros(256, 32).index_add(0, tokens, rows)
        return (logits.T @ hidden).float() + scattered, scattered if keeps_the_scatter else rows * 2

    arguments = torch.randn(40, 256).half(), torch.randn(40, 32).half(), torch.randint(9, [40]), torch.randn(40, 32)
    assert_same(on_simulator(function, *arguments), function(*arguments), tolerance=4e-3)
    assert keeps_the_scatter or "[256, 32]" not in str(re.findall("scratch.*", first_schedule(function, *arguments)))


def test_small_updates_are_summed_before_they_meet_a_large_tensor():
    def function(x, rows, updates):
        return x + torch.zeros_like(x).index_add(0, rows, updates)

    arguments = torch.full([2048, 2], 1000.0), torch.zeros(500, dtype=torch.int64), torch.full([500, 2], 2e-5)
    assert_same(on_simulator(function, *arguments), [function(*arguments)], tolerance=1e-7)


def test_a_gemm_whose_batch_is_its_last_axis_is_stored_by_matrices():
    def function(c, b, x):
        scores = (c[:, None] * b[None]).sum(-1).exp()
        return (scores[..., None] * x[None]).sum(1)

    schedule = first_schedule(function, *(torch.empty(256, 8, width) for width in (128, 128, 512)))
    assert "f32[256, 256, 8] strides[256, 1, 65536]" in schedule
