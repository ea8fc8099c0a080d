"""The derivatives of loops, and training through them, against PyTorch's autograd over the steps written out."""

import os
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree

import warpsmith
from support import SIM, assert_same, compiled, evaluate, export_for_simulator, gradients_of
from test_derivatives import assert_agree, drawn_like, graph_of, torch_jvp, torch_vjp
from test_export import imported
from test_loops import LAYERS
from warpsmith import _engine
from warpsmith._engine import Graph
from warpsmith.devices import open_device
from warpsmith.frontend.own_derivatives import UNARY
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.tuning.running import runner_of

Function = Callable[..., Any]
Tensors = Sequence[torch.Tensor]
SEEDS = range(*map(int, os.environ.get("DERIVATIVE_SEEDS", "0:25").split(":")))


def by_steps(step: Function, state: Tensors, sliced: Tensors, captured: Tensors = (), reverse: bool = False) -> Any:
    steps, order = [], -1 if reverse else 1
    for slices in [*zip(*sliced, strict=True)][::order]:
        made = step(*state, *slices, *captured)
        state = made[: len(state)]
        steps.append(made[len(state) :])
    return [*state, *map(torch.stack, zip(*steps[::order], strict=True))]


def as_loop(step: Function, state: Tensors, sliced: Tensors, captured: Tensors = ()) -> Any:
    """The operator that `scan` calls, without the cost of Dynamo."""
    return list(torch.ops.higher_order.scan(step, list(state), list(sliced), tuple(captured)))


def check(graph: Graph, reference: Function, *inputs: torch.Tensor, limits: Sequence[int | None] = (None, 0)) -> None:
    """Forward mode, and reverse mode with every state kept and with checkpoints."""
    tangents, cotangents = drawn_like(inputs), drawn_like(reference(*inputs))
    assert_agree(evaluate(graph.jvp(), *inputs, *tangents), torch_jvp(reference, inputs, tangents))
    expected = [*reference(*inputs), *torch_vjp(reference, inputs, cotangents)]
    for most in limits:
        assert_agree(evaluate(graph.vjp(keep_outputs=True, most_state_bytes=most), *inputs, *cotangents), expected)


# Of two values [3, 4], weights [4, 4], a vector [4], a number and a counter.
STEPS: list[Function] = [
    lambda a, b, w, v, s, i: (a @ w).tanh() + b,
    lambda a, b, w, v, s, i: torch.addmm(v, a, w.T).sigmoid() * b,
    lambda a, b, w, v, s, i: (a @ (w * v).cos() / s.exp() - b @ w).sin(),
    lambda a, b, w, v, s, i: (a[0] @ w).tanh() * b,
    lambda a, b, w, v, s, i: torch.cat([a[:, :1], b[:, 1:]], 1) @ torch.cat([w[2:], -w[:2]]) * 0.3,
    lambda a, b, w, v, s, i: a * v.sigmoid() + b * s.tanh(),
    lambda a, b, w, v, s, i: (a @ b.T).softmax(-1) @ a,
    lambda a, b, w, v, s, i: w[(i + torch.arange(3) // 2) % 4] * a.tanh(),
    lambda a, b, w, v, s, i: a.index_add(0, (i % 3).view(1), b[:1] * v).cos(),
    lambda a, b, w, v, s, i: torch.where(i % 2 == 0, a, b.cumsum(1) * 0.25),
    lambda a, b, w, v, s, i: (a > 0) * w[1:] + v,
    lambda a, b, w, v, s, i: v.exp().expand(3, 4) * 0.1,
    lambda a, b, w, v, s, i: a * 1,
]


def fuzzed_step(draw: random.Random, loop: Function, carried: int, stacked: int, nests: bool) -> Function:
    """Of a counter, the states, two slices, and three captured values."""
    known = carried + 2
    steps = [(draw.choice(STEPS), draw.randrange(known + n), draw.randrange(known + n)) for n in range(4)]
    chosen = [known + n for n in draw.choices(range(4), k=carried + stacked)]
    inner = fuzzed_step(draw, loop, 1, 1, False) if nests else None

    def step(i: torch.Tensor, *tensors: torch.Tensor) -> list[torch.Tensor]:
        values, captured = list(tensors[:known]), tensors[known:]
        if inner:
            sliced = [torch.stack([x * (0.2 * n) for n in range(5)]) for x in (values[0], values[-1])]
            _, last, every = loop(inner, [i, values[-2]], sliced, captured)
            values[0] = last + every.mean(0)
        for function, a, b in steps:
            values.append(function(values[a], values[b], *captured, i))
        return [i + 1, *(values[n].clone(memory_format=torch.contiguous_format) for n in chosen)]

    return step


@pytest.mark.parametrize("seed", SEEDS)
def test_fuzzed_loops(seed: int) -> None:
    draw = random.Random(seed)
    count, carried, stacked = draw.choice([1, 2, 5, 6, 7, 11]), draw.randint(1, 3), draw.randint(0, 2)
    nests, reverse = seed % 5 == 0, seed % 5 in (1, 2)

    def program(loop: Function, inner: Function) -> Function:
        step = fuzzed_step(random.Random(seed), inner, carried, stacked, nests)
        # The first state is the only one with a tangent at first, and only the last result has a gradient.
        used = slice(-1, None) if seed % 2 else slice(None)

        def function(i: torch.Tensor, h: torch.Tensor, x: torch.Tensor, *captured: torch.Tensor) -> Any:
            state = [i, h, *(torch.full_like(h, n) for n in range(1, carried))]
            return loop(step, state, [x, (x > 0).double()], captured)[used]

        return function

    torch.manual_seed(seed)
    inputs = [torch.tensor(0), *(torch.randn(shape).double() for shape in ((3, 4), (count, 3, 4), (4, 4), (4,), ()))]
    graph = graph_of(program(as_loop, as_loop), *inputs)
    if reverse:
        graph = _engine.parse_graph(re.sub(r"= loop \d+", r"\g<0> reversed", str(graph)).encode())
    check(graph, program(lambda *given: by_steps(*given, reverse=reverse), by_steps), *inputs)


def cheap_or_costly(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> Any:
    branches = (lambda x, w, b: ((x @ w).tanh(),), lambda x, w, b: ((x * b.sqrt()).softmax(-1),))
    if isinstance(x, FakeTensor):
        return torch.ops.higher_order.cond(x.sum() > 0, *branches, (x, w, b))
    return branches[0 if x.sum() > 0 else 1](x, w, b)


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_branch_that_is_taken_has_a_derivative(sign: int) -> None:
    # The other's is NaN.
    inputs = torch.rand(3, 4).double() * sign, torch.randn(4, 4).double(), torch.rand(4).double() * -sign
    check(graph_of(cheap_or_costly, *inputs), cheap_or_costly, *inputs)


def until_small(x: torch.Tensor, w: torch.Tensor) -> Any:
    def step(n: torch.Tensor, x: torch.Tensor, total: torch.Tensor, w: torch.Tensor) -> Any:
        return n + 1, x * 0.4 + (x @ w).sin() * 0.02, total + x.sum() * n

    def goes_on(n: torch.Tensor, x: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        return x.abs().amax() > 0.01

    state = x.new_zeros((), dtype=torch.int64), x.clone(), x.new_zeros(())
    if isinstance(x, FakeTensor):
        return torch.ops.higher_order.while_loop(goes_on, step, state, (w,))
    while goes_on(*state):
        state = step(*state, w)
    return state


@pytest.mark.parametrize("scale", [1e-3, 1, 3])
def test_while_loops(scale: float) -> None:
    inputs = torch.linspace(-1, 1, 4).double() * scale, torch.rand(4, 4).double()
    # The evaluator would copy the states of all 100,000 steps at each. 200 bytes hold four.
    graph = _engine.parse_graph(str(graph_of(until_small, *inputs)).replace("loop 100000", "loop 20").encode())
    check(graph, until_small, *inputs, limits=(None, 0, 200))


@pytest.mark.parametrize("name", ["counted", "while"])
def test_checkpoints_run_on_the_simulator(name: str) -> None:
    function, reference, inputs = until_small, until_small, [torch.linspace(-1, 1, 4), torch.rand(4, 4)]
    if name == "counted":
        function, reference = delta_rule(as_loop), delta_rule(by_steps)
        inputs = [torch.rand(7, 2, *rest) for rest in ([4], [4], [4], [])]
    derived, cotangents = graph_of(function, *inputs).vjp(most_state_bytes=120), drawn_like(reference(*inputs))
    tuned = _engine.tune(derived, open_device("sim"), _engine.TuneOptions())
    assert tuned.verdict.accepted
    assert_same(runner_of(tuned, None, SIM)(*inputs, *cotangents), torch_vjp(reference, inputs, cotangents))


def delta_rule(loop: Function) -> Function:
    def step(state: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, decay: torch.Tensor) -> Any:
        state = state * decay[..., None, None]
        state = state + k[..., None] * (v - (state * k[..., None]).sum(-2))[..., None, :]
        return state, (state * q[..., None]).sum(-2)

    return lambda q, k, v, decay: loop(step, [q.new_zeros(*q.shape[1:], q.shape[-1])], [q, k, v, decay])[1]


@pytest.mark.parametrize("count", [8192, 8191])
def test_checkpoints_bound_the_memory_of_a_long_loop(count: int) -> None:

    with FakeTensorMode():
        inputs = [torch.empty(count, 32, *rest) for rest in ([128], [128], [128], [])]
    schedule = _engine.explain(graph_of(delta_rule(as_loop), *inputs).vjp(), open_device("sim"))["schedule"]
    shapes = re.findall(r"^scratch \S+ \w+\[([\d, ]+)\]", schedule, re.MULTILINE)
    largest = max(torch.Size(map(int, shape.split(","))).numel() for shape in shapes)
    assert largest <= 130 * 32 * 128 * 128


@torch.no_grad()
def test_a_weights_gradient_is_one_gemm_after_the_loop() -> None:
    lstm = nn.LSTM(32, 64).bfloat16()

    def function(x: torch.Tensor, *weights: torch.Tensor) -> Any:
        return torch.func.functional_call(lstm, dict(zip(lstm.state_dict(), weights, strict=True)), x)

    derived = graph_of(function, torch.empty(50, 16, 32).bfloat16(), *lstm.parameters()).vjp(keep_outputs=True)
    loops = re.findall(r"= loop 50 (reversed )?carries\((.*?)\)", str(derived))
    assert [(bool(reverse), len(carried.split(","))) for reverse, carried in loops] == [(False, 2), (True, 2)]
    regions = _engine.explain(derived, open_device("sim"))["regions"]
    whole = [x["plan"] for x in regions if x["roofline"]["product_flops"] == 2 * 50 * 16 * 64 * 256]
    assert whole and all("mma" in plan.lower() for plan in whole)


def assert_trains_alike(
    fast: Function, reference: Function, inputs: Tensors, weights: Tensors = (), **more: Any
) -> None:
    """In values, and in the gradients of all that need one."""
    found = []
    for function in (fast, reference):
        outputs = pytree.tree_leaves(function(*inputs))
        total = sum((y * (torch.arange(y.numel()) % 5 - 1.5).view(y.shape)).sum() for y in outputs)
        found.append((outputs, torch.autograd.grad(total, [x for x in (*inputs, *weights) if x.requires_grad])))
    assert_same(*found, strides=False, **more)


@pytest.mark.parametrize("name", LAYERS)
def test_the_gradients_of_recurrent_layers_are_imported(name: str) -> None:
    model, x = LAYERS[name]().double(), torch.randn(4, 3, 6).double()
    states, weights = pytree.tree_leaves(model(x)[1]), dict(model.named_parameters())

    def forward(x: torch.Tensor, *rest: torch.Tensor) -> Any:
        state = rest[:2] if len(states) == 2 else rest[0]
        return torch.func.functional_call(model, dict(zip(weights, rest[len(states) :], strict=True)), (x, state))

    inputs = [each.detach() for each in (x, *states, *weights.values())]
    gradients = gradients_of(forward, [True] * len(inputs))
    graph = graph_of(gradients, *inputs)
    assert " reversed " in str(graph)
    assert_agree(evaluate(graph, *inputs), gradients(*inputs))


@torch._dynamo.config.patch(allow_rnn=True)
def test_the_backend_trains_an_lstm_at_each_shape() -> None:
    model = nn.LSTM(4, 8, batch_first=True, bidirectional=True)
    fast = compiled(model)
    for batch, length in ((2, 3), (3, 3), (2, 5)):
        assert_trains_alike(fast, model, [torch.randn(batch, length, 4, requires_grad=True)], [*model.parameters()])


def as_scan(step: Function, state: Tensors, sliced: Tensors) -> Any:
    def combine(state: Tensors, slices: Tensors) -> Any:
        made = step(*state, *slices)
        return [*made[: len(state)]], [x.clone() for x in made[len(state) :]]

    return pytree.tree_leaves(scan(combine, [*state], [*sliced]))


def test_the_backend_trains_a_scan() -> None:
    inputs = [torch.rand(5, 2, *rest).requires_grad_() for rest in ([4], [4], [4], [])]
    with mock.patch.object(_engine, "lower_scan_backward", wraps=_engine.lower_scan_backward) as lowering:
        assert_trains_alike(compiled(delta_rule(as_scan)), delta_rule(by_steps), inputs)
    assert lowering.called


def recurrence(loop: Function, activation: Function = torch.tanh) -> Function:
    def function(h: torch.Tensor, x: torch.Tensor, w: torch.Tensor) -> Any:
        def step(i: torch.Tensor, h: torch.Tensor, x: torch.Tensor) -> Any:
            return i + 1, activation(h @ w + x), h * x * i

        return loop(step, [h.new_zeros(()), h], [x])

    return function


def recurrence_inputs(count: int = 4) -> list[torch.Tensor]:
    return [torch.randn(shape, requires_grad=True) for shape in ((2, 6), (count, 2, 6), (6, 6))]


def test_operators_on_the_list_have_autograds_gradients_at_kinks() -> None:
    def function(x: torch.Tensor) -> Any:
        return [getattr(torch.ops.aten, name)(row) for name, row in zip(UNARY.split(), x, strict=True)]

    x = torch.tensor([-1000, -3, -1, -0.5, 0, 0.5, 1, 3, 1000]).double().repeat(len(UNARY.split()), 1)
    cotangents = drawn_like(function(x))
    assert_same(evaluate(graph_of(function, x).vjp(), x, *cotangents), torch_vjp(function, [x], cotangents))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.tanh()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return -gradient


def scaled_without_gradient(x: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        scale = x.cos()
    return x * scale


@pytest.mark.parametrize(
    "activation",
    [lambda x: x * x.detach().cos(), scaled_without_gradient, Reversal.apply, lambda x: (x - x.round()).clamp(max=0)],
    ids=["detach", "no_grad", "custom", "clamp"],
)
def test_a_step_whose_gradient_the_engine_would_get_wrong_keeps_pytorchs(activation: Function) -> None:
    inputs = [x.detach().round().requires_grad_() for x in recurrence_inputs(2)]
    assert_trains_alike(compiled(recurrence(as_scan, activation)), recurrence(by_steps, activation), inputs)


class BareReversal(Reversal):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
@pytest.mark.parametrize("custom", [Reversal, BareReversal])
def test_a_custom_function_of_a_state_that_starts_with_no_gradient(custom: Any) -> None:
    def function(x: torch.Tensor, w: torch.Tensor) -> Any:
        return as_scan(lambda h, x: (custom.apply(h) @ w + x,), [torch.ones(2, 6)], [x])

    assert_trains_alike(compiled(function, fallback=True), function, recurrence_inputs(2)[1:])


@pytest.mark.parametrize("name", ["scan", "gru"])
def test_an_export_trains_with_loops(name: str, tmp_path: Path) -> None:
    model, reference, inputs = recurrence(as_scan), recurrence(by_steps), recurrence_inputs()
    if name == "gru":
        model = reference = nn.GRU(6, 4)
        inputs = inputs[1:2]
    launch = export_for_simulator(warpsmith.optimize(model, inputs, fallback=False), tmp_path)
    module = imported(tmp_path)
    module._launch = launch
    assert module.MODEL["backward"] == "kernels; the two passes were judged together"
    assert len(module.PASSES["saved"]) <= len(module.INPUTS) + 1  # and the first state, which is zeros
    assert_trains_alike(module.ModelNew(), reference, inputs)
    module.PASSES.clear()
    if name == "gru":
        assert_trains_alike(module.ModelNew(), reference, inputs)
        assert "sigmoid" not in (tmp_path / "gradients.py").read_text()
    else:
        with pytest.raises(NotImplementedError, match="it has a scan"):
            module.ModelNew()(*inputs)[1].sum().backward()


@pytest.mark.parametrize("name", ["scan", "gru"])
def test_optimize_has_pytorchs_gradients(name: str) -> None:
    model, inputs = recurrence(as_scan), recurrence_inputs(2)
    if name == "gru":
        model, inputs = nn.GRU(6, 4), inputs[1:2]
    assert_trains_alike(warpsmith.optimize(model, inputs, fallback=False), model, inputs)


def test_dropout_comes_between_the_layers() -> None:
    model, x = (
        nn.LSTM(4, 5, 3, dropout=0.5, bidirectional=True, batch_first=True).double(),
        torch.randn(2, 3, 4).double(),
    )
    weights = dict(model.named_parameters())

    def function(x: torch.Tensor, *given: torch.Tensor) -> Any:
        with Substituting():
            return torch.func.functional_call(model, dict(zip(weights, given, strict=True)), x)

    inputs, mode = [each.detach() for each in (x, *weights.values())], new_fake_mode()
    gradients = gradients_of(function, [True] * len(inputs))
    module = trace(gradients, [fake_like(each, mode) for each in inputs], mode).module
    assert module.code.count("warpsmith.recurrent_backward") == 3
    found = []
    for each in (module, gradients):
        torch.manual_seed(0)
        found.append(each(*inputs))
    assert_agree(*found)


@torch._dynamo.config.patch(allow_rnn=True)
def test_under_autocast_the_steps_have_eagers_types() -> None:
    gru, inputs = nn.GRU(6, 4), recurrence_inputs(2)
    with torch.autocast("cpu", torch.bfloat16):
        assert_trains_alike(compiled(recurrence(as_scan)), recurrence(by_steps), inputs, tolerance=3e-2)
        assert_trains_alike(compiled(gru, fallback=True), gru, inputs[1:2], tolerance=3e-2)
