"""Recurrent layers and PyTorch's control flow, against eager mode."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn
from torch._higher_order_ops.associative_scan import associative_scan_op
from torch._higher_order_ops.scan import scan

import warpsmith
from support import assert_same, compiled, evaluate, first_schedule, needs_gpu
from test_export import imported
from warpsmith._engine import InputError, explain
from warpsmith.devices import open_device
from warpsmith.problems.problem import from_callable

LAYERS: dict[str, Callable[[], nn.Module]] = {
    "lstm": lambda: nn.LSTM(6, 12, 2, bidirectional=True),
    "projected": lambda: nn.LSTM(6, 12, 2, proj_size=5, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(6, 12, 2, bidirectional=True, batch_first=True),
    "tanh": lambda: nn.RNN(6, 12, bias=False),
    "relu": lambda: nn.RNN(6, 12, 3, nonlinearity="relu", dropout=0.5).eval(),
}


def on_evaluator(model: Callable[..., Any], *inputs: Any) -> list[torch.Tensor]:
    problem = from_callable(model, inputs)
    return evaluate(problem.graph, *torch.utils._pytree.tree_leaves(inputs), *problem.parameters(model).values())


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_recurrent_layers_are_imported_with_their_states(name: str) -> None:
    model, x = LAYERS[name](), torch.randn(4, 3, 6)
    state = model(x)[1]
    for inputs in ((x,), (x, state), (x[:, 0],)):
        assert_same(on_evaluator(model, *inputs), model(*inputs), strides=False)


@pytest.mark.parametrize("name", ["lstm", "projected", "gru", "tanh"])
@torch.no_grad()
def test_optimize_runs_recurrent_layers(name: str) -> None:
    model, x = LAYERS[name](), torch.randn(4, 3, 6)
    result = warpsmith.optimize(model, (x,), fallback=False)
    assert result.verdict.accepted and not result.to_dict()["verdict"]["warnings"] and "\nloop " in result.schedule
    assert_same(result(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_the_backend_runs_an_lstm_at_each_length(dtype: torch.dtype) -> None:
    model = nn.LSTM(6, 12, batch_first=True).to(dtype)
    fast = compiled(model)
    with torch._dynamo.config.patch(allow_rnn=True):
        for length in (3, 5, 4):
            x = torch.randn(2, length, 6, dtype=dtype)
            assert_same(fast(x), model(x))


def test_a_long_lstm_plans_quickly_in_few_regions() -> None:
    model, started = nn.LSTM(128, 256, 2, bidirectional=True), time.process_time()
    regions = explain(from_callable(model, torch.randn(1000, 16, 128)).graph, open_device("sim"))["regions"]
    assert len(regions) <= 60 and time.process_time() - started < 10


def linear_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, w: torch.Tensor) -> Any:
    def step(state: torch.Tensor, slices: Any) -> Any:
        q, k, v = slices
        state = state * 0.5 + (k @ w)[:, None] * v
        return state, q @ state

    return scan(step, q.new_zeros(12, 12), (q, k, v), dim=1, reverse=True)


def linear_recurrence(a: torch.Tensor, b: torch.Tensor) -> Any:
    # The public function takes this mode only on a GPU.
    return associative_scan_op(lambda a1, b1, a2, b2: (a1 * a2, b1 * a2 + b2), [a, b], ())


def halving(x: torch.Tensor) -> Any:
    """With an infinity in it, it would never end."""
    start = x.new_zeros((), dtype=int)
    return torch.while_loop(lambda n, x: x.abs().amax() > 0.01, lambda n, x: (n + 1, x * 0.5), (start, x))


def branching(x: torch.Tensor, w: torch.Tensor) -> Any:
    return torch.cond(x.sum() > 0, lambda x: (x @ w).relu(), lambda x: x.softmax(-1), (x,))


def cheap_branching(x: torch.Tensor) -> Any:
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


CONTROL_FLOW = {
    linear_attention: [(12, 5), (12, 5), (12, 5), (12, 12)],
    halving: [(3, 7)],
    branching: [(3, 12), (12, 12)],
    cheap_branching: [(3, 12)],
}


@pytest.mark.parametrize("function", CONTROL_FLOW)
@pytest.mark.parametrize("way", ["optimize", "backend"])
def test_control_flow(function: Callable[..., Any], way: str) -> None:
    inputs = [torch.randn(shape) for shape in CONTROL_FLOW[function]]
    fast = warpsmith.optimize(function, inputs, fallback=False) if way == "optimize" else compiled(function)
    for scale in (1, -1, 1e-3):
        scaled = [x * scale for x in inputs]
        assert_same(fast(*scaled), function(*scaled))


@pytest.mark.parametrize("length", [1, 2, 11, 100])
def test_associative_scans(length: int) -> None:
    a, b = torch.rand(length, 3), torch.randn(length, 3)
    assert_same(warpsmith.optimize(linear_recurrence, (a, b), fallback=False)(a, b), linear_recurrence(a, b))


def test_a_branch_that_is_not_taken_reads_nothing() -> None:
    def guarded(table: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return torch.cond(at.max() < 5, lambda: table[at], lambda: table[:3] * 0)

    fast, table = compiled(guarded), torch.randn(5, 4)
    for at in (torch.tensor([4, 0, 2]), torch.tensor([1, 700, 2])):
        assert_same(fast(table, at), guarded(table, at))


def vanilla_rnn(x: torch.Tensor, h: torch.Tensor, w: torch.Tensor) -> Any:
    outputs = []
    for t in range(len(x)):
        h = (torch.cat((x[t], h), 1) @ w * 0.1).tanh()
        outputs.append(h * 2)
    return torch.stack(outputs, 1), h


def backwards_with_two_lags(x: torch.Tensor, h: torch.Tensor, w: torch.Tensor) -> Any:
    first, older, total = h, h + 1, []
    for each in x.unbind()[::-1]:
        h, older = (h @ w[:12] * 0.1 + each @ w[12:] * 0.1 + first).tanh() - older * 0.25, h.sin()
        total.append(h)
    return torch.cat(total[5:]), total[20]


def one_step_differs(x: torch.Tensor, h: torch.Tensor, w: torch.Tensor) -> Any:
    for t in range(len(x)):
        h = (h @ w[:12] * 0.1 + x[t if t != 37 else 0]).tanh() * (0.5 if t == 74 else 0.75)
    return h


def assigning_slices(x: torch.Tensor, h: torch.Tensor, w: torch.Tensor) -> Any:
    outputs, overlapping = x.new_zeros(2, len(x), 12), x.new_ones(len(x) + 5, 12)
    for t in range(len(x)):
        h = (h @ w[:12] * 0.1 + x[t]).tanh()
        outputs[:, -1 - t] = h
        overlapping[t + 1 : t + 3] = h
    return outputs, overlapping


@pytest.mark.parametrize(
    ("function", "loops"),
    [(vanilla_rnn, 1), (backwards_with_two_lags, 1), (one_step_differs, 2), (assigning_slices, 1)],
)
def test_a_traced_loop_is_rolled_up_again(function: Callable[..., Any], loops: int) -> None:
    inputs = torch.randn(78, 2, 12), torch.randn(2, 12), torch.randn(24, 12)
    result = warpsmith.optimize(function, inputs, fallback=False)
    assert result.schedule.count("weights in registers") == loops and result.schedule.count("launch ") < 40
    assert_same(result(*inputs), function(*inputs))


@pytest.mark.parametrize("name", ["lstm", "gru"])
@torch.no_grad()
def test_a_loop_runs_as_one_persistent_launch(name: str) -> None:
    model, x = getattr(nn, name.upper())(6, 40, bidirectional=True), torch.randn(3, 2, 6)
    options = {"device": "sim", "fallback": False, "schedule": "megakernel"}
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_same(torch.compile(model, backend="warpsmith", options=options, fullgraph=True)(x), model(x))


def test_a_while_loop_that_never_ends_stops_at_its_limit(monkeypatch: pytest.MonkeyPatch) -> None:
    def endless(x: torch.Tensor) -> Any:
        return torch.while_loop(lambda x: x.isfinite().all() | True, lambda x: (x * 0.5,), (x,))

    problem = from_callable(endless, torch.ones(1))
    with pytest.raises(InputError, match="has not ended after 100000 steps"):
        evaluate(problem.graph, torch.ones(1))
    monkeypatch.setattr(warpsmith._engine, "WHILE_LOOP_LIMIT", 5)
    with pytest.raises(InputError, match="has not ended after 5 steps"):
        problem.module(torch.ones(1))


@needs_gpu
def test_a_cuda_graph_holds_a_while_loop() -> None:
    def halved(x: torch.Tensor) -> Any:
        return torch.while_loop(lambda n, x: x.amax() > 1, lambda n, x: (n + 1, x / 2), (x.new_zeros(()), x.clone()))

    x, graph = torch.ones(5000, device="cuda"), torch.cuda.CUDAGraph()
    fast = torch.compile(halved, backend="warpsmith", options={"fallback": False})
    fast(x)
    with torch.cuda.graph(graph):
        results = fast(x)
    for largest in (1000, 1, 3):
        x[77] = largest
        graph.replay()
        assert_same(results, halved(x))
        assert_same(fast(x), halved(x))
    x[77] = torch.inf
    for _ in range(2):
        with pytest.raises(InputError, match="has not ended after 100000 steps"):
            fast(x)


@torch.no_grad()
def test_an_export_keeps_its_loops(tmp_path: Path) -> None:
    model, x = nn.GRU(6, 12, bidirectional=True), torch.randn(5, 2, 6)
    warpsmith.optimize(model, (x,)).export(tmp_path, training=False)
    plan, module = json.loads((tmp_path / "plan.json").read_text()), imported(tmp_path)
    (loop,) = (item for item in plan["launches"] if "count" in item)
    assert len([*module._in_order(plan["launches"])]) == len(plan["launches"]) - 1 + 5 * len(loop["launches"])
    moving = next(argument for argument in loop["launches"][0]["arguments"] if "steps" in argument)
    places = [module._parameter(moving, [1 << 20] * 99, (step,)).value for step in (0, 3)]
    assert places[1] - places[0] == 3 * moving["steps"][0] != 0
    assert re.search(
        r"for \(long long step0 = 0; step0 < 5;.*\n.*launch\(.*step0", (tmp_path / "launcher.cu").read_text()
    )
    if shutil.which("nvcc"):
        command = "nvcc -gencode arch=compute_90a,code=compute_90a -Werror all-warnings -c launcher.cu"
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    with pytest.raises(InputError, match="can't be exported"):
        warpsmith.optimize(halving, torch.randn(3, 7)).export(tmp_path / "other", training=False)


def test_a_recurrent_layer_may_have_a_batch_that_varies():
    gru = nn.GRU(4, 6).requires_grad_(False)
    fast = warpsmith.optimize(
        gru,
        torch.randn(3, 5, 4),
        dynamic_shapes=({1: torch.export.Dim("batch", min=2, max=9)},),
        device="sim",
        fallback=False,
    )
    x = torch.randn(3, 7, 4)
    assert_same(fast(x), gru(x), strides=False)


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
@pytest.mark.parametrize("branch", [lambda a: a.as_strided((2, 2), (1, 2)), lambda a: (a * 2).T.view(-1)])
def test_a_branch_that_needs_its_operands_strides(branch):
    def function(a, holds):
        return torch.cond(holds, lambda a: branch(a).flatten() * 2, lambda a: branch(a).flatten() * 3, (a,))

    a = torch.randn(5, 4).T
    assert_same(compiled(function, fallback=True)(a, torch.tensor(True)), branch(a).flatten() * 2)


def test_a_loop_over_chunks_never_holds_them_all():
    def function(x, w):
        return sum((chunk @ w).log_softmax(-1).square().sum() for chunk in x.chunk(40))

    schedule = first_schedule(function, torch.empty(40 * 1024, 16), torch.empty(16, 8192))
    shapes = re.findall(r"^scratch \S+ \w+\[([\d, ]*)\]", schedule, re.MULTILINE)
    assert "loop" in schedule
    assert max(torch.Size(json.loads(f"[{shape}]")).numel() for shape in shapes) <= 1024 * 8192


@torch.no_grad()
def test_optimize_takes_a_closure_over_a_recurrent_layer() -> None:
    layer, x = nn.LSTM(6, 12), torch.randn(4, 3, 6)
    result = warpsmith.optimize(lambda x: layer(x)[0] * 2, x, fallback=False)
    assert result.verdict.accepted
    assert_same(result(x), layer(x)[0] * 2)


def test_control_flow_that_stays_with_pytorch_says_why() -> None:
    def function(x: torch.Tensor) -> Any:
        return torch.cond(x.sum() > 0, lambda x: x.as_strided((2, 2), (2, 1)) * 2, lambda x: x * 3, (x,))

    assert list(map(str, from_callable(function, torch.randn(2, 2)).fallbacks)) == [
        "cond (its function uses as_strided)"
    ]


def two_states_from_one(first, x):
    def step(state, x):
        h, c = state
        c = c * 0.9 + x + h * 0.1
        return (c.tanh(), c), h.clone()

    return scan(step, (first, first), x)


def capturing_its_first_state(first, x):
    return scan(lambda h, x: (h * 0.5 + x + first, h.clone()), first, x)


def nested_capture(first, x):
    return scan(lambda h, y: (capturing_its_first_state(h, x * y)[0], h.clone()), first, x)


@pytest.mark.parametrize("function", [two_states_from_one, capturing_its_first_state, nested_capture])
def test_a_tensor_that_a_scan_is_given_twice_is_two_operands(function):
    inputs = torch.randn(5), torch.randn(4, 5)
    expected = function(*inputs)
    assert_same(warpsmith.optimize(function, inputs, fallback=False)(*inputs), expected)
    if function is not nested_capture:  # which AOTAutograd refuses
        assert_same(compiled(function)(*inputs), expected)


def test_the_judge_sees_a_step_that_was_traced_wrongly():
    def function(first, x):
        factor = 0.5 if type(first) is torch.Tensor else 0.25
        return scan(lambda h, x: (h * factor + x, h.clone()), first, x)

    assert not warpsmith.optimize(function, (torch.randn(5), torch.randn(4, 5))).verdict.accepted
