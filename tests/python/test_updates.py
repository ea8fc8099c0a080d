"""Writes to arguments: eager mode's values, in place, at the cost of what is written."""

import math
import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.nn import functional

import warpsmith
from support import assert_same, compiled
from warpsmith import _engine
from warpsmith.backend import FallbackWarning, parts
from warpsmith.backend.options import Options
from warpsmith.backend.versions import specializing
from warpsmith.frontend import tracing

ROWS, WIDTH = 40, 16


@pytest.fixture
def schedules(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """Those that the backend goes on to run."""
    found, launcher = [], parts.launcher

    def recording(tuned: _engine.Tuned, *more: Any) -> Any:
        assert "rejected" not in tuned.verdict.to_json()
        found.append(tuned.schedule)
        return launcher(tuned, *more)

    monkeypatch.setattr(parts, "launcher", recording)
    return found


def launches(schedule: str) -> int:
    return len(re.findall(r"^launch ", schedule, re.MULTILINE))


def copies(schedule: str, elements: int) -> list[str]:
    """The buffers of this size or more that are not inputs."""
    declared = re.findall(r"^(?:scratch|output) (\w+) .*?\w+\[([\d, ]+)\]", schedule, re.MULTILINE)
    large = [name for name, shape in declared if math.prod(map(int, shape.split(","))) >= elements]
    return [name for name in large if re.search(rf"^launch .*\b{name}\b", schedule, re.MULTILINE)]


def check(ours: Callable[..., Any], function: Callable[..., Any], *arguments: Any) -> None:
    theirs = [x.clone() if torch.is_tensor(x) else x for x in arguments]
    for _ in range(2):
        got, expected = ours(*arguments), function(*theirs)
        assert_same([got, arguments], [expected, theirs], strides=False)


def lean(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """The backend without the cost of Dynamo."""
    run = specializing(function, Options(device="sim" if device.type == "cpu" else "auto", fallback=False))
    return lambda *arguments: run(*arguments)[0]


def old_rows_too(a: Tensor, i: Tensor, x: Tensor) -> Tensor:
    old = a[i]
    a[i] = x
    return old + a.sum(0)


def two_halves(a: Tensor, i: Tensor, x: Tensor) -> Tensor:
    keys, values = a.view(2, ROWS // 2, WIDTH)[0], a.view(2, ROWS // 2, WIDTH)[1]
    keys.index_copy_(0, i, x)
    values[i] = x * 2
    return keys.sum(0) + values.sum(0)


def old_whole_too(a: Tensor, i: Tensor, x: Tensor) -> Tensor:
    old = a.clone()
    a[i] = x
    return (a - old).sum(0)


def assigning(index: Callable[[Tensor], Any], value: Callable[[Tensor, Tensor], Any]) -> Callable[..., None]:
    return lambda a, i, x: a.__setitem__(index(i), value(a, x))


# Each takes a cache, three distinct rows and their values. The number is the most launches that it may take.
PARTIAL: dict[str, tuple[Callable[..., Any], int]] = {
    "index_copy": (lambda a, i, x: a.index_copy_(0, i, x.sin()).sum(0), 2),
    "index_put": (assigning(lambda i: i - ROWS, lambda a, x: x), 1),
    "two indices": (assigning(lambda i: (i, i % WIDTH), lambda a, x: x[:, 0]), 1),
    "scatter": (lambda a, i, x: a.scatter_(0, i[:, None].expand(3, WIDTH), x).sum(1), 2),
    "index_add": (lambda a, i, x: a.index_add_(0, i, x).amax(0), 2),
    "index_fill": (lambda a, i, x: a.t().index_fill_(1, i, 2.0).sum(1), 2),
    "slice": (assigning(lambda i: (slice(3, 9, 2), slice(4, None)), lambda a, x: x[:, 4:]), 1),
    "select": (assigning(lambda i: 7, lambda a, x: x.sum(0)), 1),
    "slice that grows": (lambda a, i, x: a[2:5].add_(x).sum(1), 2),
    "shifted slice": (assigning(lambda i: slice(1, 6), lambda a, x: a[:5] * 2), 2),
    "diagonal": (lambda a, i, x: a.diagonal(-2).copy_(x[0]).sum(), 2),
    "moved rows": (assigning(lambda i: i, lambda a, x: a[3:6] + 1), 2),
    "softmax": (assigning(lambda i: i, lambda a, x: x.softmax(1)), 1),
    "old rows too": (old_rows_too, 4),
    "two halves": (two_halves, 3),
}


@pytest.mark.parametrize("name", PARTIAL)
def test_a_write_costs_what_it_writes(device: torch.device, schedules: list[str], name: str) -> None:
    function, most = PARTIAL[name]
    check(lean(function, device), function, torch.randn(ROWS, WIDTH), torch.tensor([5, 2, 4]), torch.randn(3, WIDTH))
    [schedule] = schedules
    assert not copies(schedule, ROWS * WIDTH // 4) and launches(schedule) <= most, schedule


def swap(a: Tensor, b: Tensor) -> None:
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def residual_norm(a: Tensor, b: Tensor) -> Tensor:
    return functional.rms_norm(a.add_(b), [WIDTH])


def rolled_and_set(a: Tensor, b: Tensor) -> None:
    rolled = a.roll(-1, 0)
    rolled[torch.full([1], -1, device=a.device)] = b[:1]
    a.copy_(rolled)


def decay(a: Tensor, b: Tensor) -> None:
    b.mul_(0.9).add_(a)
    a.sub_(b * 0.1)


WHOLE: dict[str, tuple[Callable[..., Any], int]] = {
    "swap": (swap, 3),
    "residual and norm": (residual_norm, 1),
    "decay": (decay, 1),
    "rolled and set": (rolled_and_set, 3),
    "its own matmul": (lambda a, b: a.add_(a @ b[:WIDTH] / 8).sum(), 4),
    "both from one": (lambda a, b: b.copy_(a.index_fill_(0, torch.arange(2, device=a.device), 1)).sum(), 3),
    "old value too": (lambda a, b: old_whole_too(a, torch.arange(3, device=a.device), b[:3]), 3),
}


@pytest.mark.parametrize("name", WHOLE)
def test_whole_tensors_are_written_in_place(device: torch.device, schedules: list[str], name: str) -> None:
    function, most = WHOLE[name]
    check(lean(function, device), function, torch.randn(ROWS, WIDTH), torch.randn(ROWS, WIDTH))
    assert launches(schedules[0]) <= most, schedules[0]


@pytest.mark.parametrize("count", [5, 30, 2100])
def test_the_last_of_repeated_indices_wins_and_sums_take_them_all(count: int) -> None:
    def function(a: Tensor, b: Tensor, i: Tensor, x: Tensor) -> None:
        a.index_copy_(0, i, x)
        b.index_add_(0, i, x.bfloat16())

    i, x = torch.randint(3, 3 + count // 2, [count]), torch.randint(-4, 5, [count, 2]).float()
    check(lean(function, x.device), function, torch.randn(count + 3, 2), torch.zeros(count + 3, 2).bfloat16(), i, x)


def test_an_index_out_of_range_traps() -> None:
    run = lean(lambda a, i, x: a.index_copy_(0, i, x).sum(), torch.device("cpu"))
    memory, x = torch.zeros(ROWS + 1, WIDTH), torch.ones(1, WIDTH)
    run(memory[:ROWS], torch.tensor([3]), x)
    with pytest.raises(warpsmith.Error, match="trap"):
        run(memory[:ROWS], torch.tensor([ROWS]), x)
    assert not memory[ROWS].any()


def step(keys: Tensor, values: Tensor, length: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Attention with a static cache, whose two heads each serve four of the queries' heads."""
    batch, tokens, _ = x.shape
    positions = torch.arange(tokens, device=x.device) + length
    length.add_(tokens)
    heads = x.view(batch, tokens, 8, 32).transpose(1, 2)
    keys.index_copy_(2, positions, heads[:, :2].cos())
    values.index_copy_(2, positions, (x @ weight).view(batch, tokens, 2, 32).transpose(1, 2))
    visible = torch.arange(keys.shape[2], device=x.device) <= positions[:, None]
    repeated = [each[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2) for each in (keys, values)]
    return functional.scaled_dot_product_attention(heads, *repeated, visible)


def step_inputs(tokens: int) -> list[Tensor]:
    caches = [torch.randn(2, 2, 128, 32).bfloat16() for _ in range(2)]
    return [
        *caches,
        torch.tensor(128 - 2 * tokens),
        torch.randn(2, tokens, 256).bfloat16(),
        torch.randn(256, 64).bfloat16() / 16,
    ]


@pytest.mark.parametrize("tokens", [1, 12])
def test_attention_reads_a_cache_where_the_projection_wrote_it(
    device: torch.device, schedules: list[str], tokens: int
) -> None:
    check(compiled(step), step, *step_inputs(tokens))
    [schedule] = schedules
    assert not copies(schedule, 2 * 2 * 128 * 32) and "attention" in schedule and launches(schedule) <= 6, schedule


def test_the_parts_round_a_fallback_share_the_cache_and_results_are_its_views(
    device: torch.device, schedules: list[str]
) -> None:
    def function(a: Tensor, b: Tensor, i: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        before = torch.linalg.pinv(x)
        b.mul_(2)
        written = a.index_copy_(0, i, x.cos())
        return (a * before[:, 0]).sum(0), written[:2]

    arguments = torch.randn(ROWS, WIDTH), torch.randn(4), torch.tensor([5, 1, 4]), torch.randn(3, WIDTH)
    with pytest.warns(FallbackWarning):
        check(ours := compiled(function, fallback=True), function, *arguments)
    assert ours(*arguments)[1].data_ptr() == arguments[0].data_ptr()
    assert not any(copies(schedule, ROWS * WIDTH) for schedule in schedules)


def test_an_old_value_that_a_later_part_reads_is_not_overwritten(device: torch.device) -> None:
    def function(a: Tensor, x: Tensor) -> Tensor:
        old = a.clone()
        a[:3] = x
        return old @ torch.linalg.pinv(a[:4])

    with pytest.warns(FallbackWarning):
        check(compiled(function, fallback=True), function, torch.randn(ROWS, WIDTH), torch.randn(3, WIDTH))


def test_one_schedule_serves_every_position_and_length(device: torch.device, schedules: list[str]) -> None:
    def function(a: Tensor, x: Tensor, start: int) -> Tensor:
        a[start : start + len(x)] = x
        return a.sum(0)

    ours = compiled(function, dynamic=True)
    a = torch.randn(ROWS, WIDTH)
    for start, length in (2, 3), (9, 4), (30, 7), (5, 2):
        check(ours, function, a, torch.randn(length, WIDTH), start)
    assert len(set(schedules)) <= 2 and "scratch" not in schedules[-1]


def test_gradients_flow_through_a_cache_that_is_written(device: torch.device) -> None:
    def function(a: Tensor, i: Tensor, x: Tensor) -> Tensor:
        a[i] = x.detach()
        return (a[:3] * x).sum() + a.clone().index_copy_(0, i, x).square().sum()

    found = []
    for each in compiled(function), function:
        torch.manual_seed(1)
        a, x = torch.randn(ROWS, WIDTH), torch.randn(3, WIDTH, requires_grad=True)
        found.append([a, torch.autograd.grad(each(a, torch.tensor([5, 1, 4]), x), x)])
    assert_same(*found)


def test_interleaved_caches_are_written_in_place(device: torch.device, schedules: list[str]) -> None:
    def function(keys: Tensor, values: Tensor, i: Tensor, x: Tensor) -> None:
        keys[i], values[i] = x, -x

    ours, theirs, i, x = *torch.randn(ROWS, 2, WIDTH).repeat(2, 1, 1, 1), torch.tensor([7]), torch.randn(1, WIDTH)
    compiled(function)(*ours.clone().unbind(1), i, x)
    compiled(function)(*ours.unbind(1), i, x)
    function(*theirs.unbind(1), i, x)
    assert torch.equal(ours, theirs) and not copies(schedules[0], ROWS * WIDTH)


def test_optimize_judges_the_state_and_leaves_the_examples_alone(device: torch.device) -> None:
    def function(a: Tensor, length: Tensor, x: Tensor) -> Tensor:
        a.index_copy_(0, length[None], x)
        length.add_(1)
        return a.sum(0)

    arguments = torch.randn(ROWS, WIDTH), torch.tensor(ROWS - 2), torch.randn(1, WIDTH)
    before = [x.clone() for x in arguments]
    result = warpsmith.optimize(function, arguments, baselines=False)
    assert all(map(torch.equal, arguments, before)) and "3 calls in a row" in result.verdict.to_json()
    assert not copies(result.schedule, ROWS * WIDTH)
    version = arguments[0]._version
    check(result, function, *arguments)
    assert arguments[0]._version > version
    check(result, function, torch.randn(WIDTH, ROWS).t(), torch.tensor(0), arguments[2])


GRAPH = """warpsmith graph 1
cache = input "cache" f32[8, 4]
row = input "row" f32[4]
update = scatter set row () into cache[5, i0]
total = reduce sum cache axes[0]
output "old total" total
update cache with update
"""


def test_a_graph_in_text_form_updates_its_input(tmp_path: Any) -> None:
    text = str(_engine.parse_graph(GRAPH.encode()))
    assert text.endswith("update t0 with t2\n") and str(_engine.parse_graph(text.encode())) == text
    (tmp_path / "cache.graph").write_text(GRAPH)
    cache, row = torch.randn(8, 4), torch.randn(4)
    expected = cache.sum(0), cache.select_scatter(row, 0, 5)
    result = warpsmith.optimize(tmp_path / "cache.graph", device="sim")
    assert_same([result(cache, row), cache], [expected, expected[1]])
    with pytest.raises(warpsmith.InputError, match="overlaps another"):
        result(cache, cache[0])
    for line, message in [
        ("update cache with row", r"cache is f32\[8, 4\], and can't be updated with f32\[4\]"),
        ("update total with row", "only an input"),
        ('output "late" row', "must come before every update"),
    ]:
        with pytest.raises(warpsmith.InputError, match=message):
            _engine.parse_graph((GRAPH + line).encode())


def copies_at_the_end(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    total = a + b
    a.copy_(b)
    b.copy_(c[0].double())
    return total


def reads_a_view_after_the_copy(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    row = a[1]
    a.copy_(c)
    return row + b


@pytest.mark.parametrize(("function", "traces"), [(copies_at_the_end, 1), (reads_a_view_after_the_copy, 2)])
def test_copies_that_nothing_reads_need_no_second_trace(function: Callable[..., Tensor], traces: int) -> None:
    ours = [torch.randn(4, 4).t(), torch.randn(4, 4), torch.randn(4, 4)]
    theirs, mode = [x.clone() for x in ours], tracing.new_fake_mode()
    with mock.patch.object(tracing, "_record", wraps=tracing._record) as record:
        traced = tracing.trace(function, [tracing.fake_like(x, mode) for x in ours], mode)
    assert record.call_count == traces
    assert_same(traced.module(*ours), [function(*theirs), *(theirs[n] for n in traced.mutated)])
