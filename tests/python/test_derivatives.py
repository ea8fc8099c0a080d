"""The engine's own derivatives of a graph, against PyTorch's autograd."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from fuzz.differential.generating import generate
from fuzz.differential.running import InFloat64, function_of
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from support import SIM, assert_same, evaluate
from warpsmith import _engine
from warpsmith._engine import Graph, InputError, Unsupported
from warpsmith.devices import open_device
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.tensors import spec_of
from warpsmith.tuning.running import runner_of, tune

Function = Callable[..., Any]
SEEDS = range(*map(int, os.environ.get("DERIVATIVE_SEEDS", "0:60").split(":")))


def graph_of(function: Function, *inputs: torch.Tensor) -> Graph:
    mode = new_fake_mode()

    def substituted(*tensors: torch.Tensor) -> Any:
        with Substituting():
            return function(*tensors)

    traced = trace(substituted, [fake_like(x, mode) for x in inputs], mode)
    names = [f"y{n}" for n in range(traced.result_structure.num_leaves)]
    return lower(traced.module, [spec_of(f"x{n}", x) for n, x in enumerate(inputs)], names, Tf32())


def floats(tensors: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tensors) if x.is_floating_point()]


def drawn_like(tensors: Any) -> list[torch.Tensor]:
    return [torch.randn(x.shape, dtype=x.dtype) for x in floats(tensors)]


def torch_vjp(function: Function, inputs: Any, cotangents: Any) -> list[torch.Tensor]:
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    total = sum((y * g).sum() for y, g in zip(floats(function(*leaves)), cotangents, strict=True))
    total = total + sum(x.flatten()[:0].sum() for x in floats(leaves))
    return [x.clone() for x in torch.autograd.grad(total, floats(leaves))]


def torch_jvp(function: Function, inputs: Any, tangents: Any) -> list[torch.Tensor]:
    supply = iter(tangents)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x.clone(), next(supply)) if x.is_floating_point() else x for x in inputs]
        pairs = map(forward_ad.unpack_dual, floats(function(*duals)))
        return [torch.zeros_like(y) if dy is None else torch.zeros_like(y).add_(dy) for y, dy in pairs]


def assert_agree(ours: Any, theirs: Any) -> None:
    """In float64, wherever PyTorch gives a number."""
    for got, expected in zip(ours, theirs, strict=True):
        known = expected.isfinite()
        scale = max([1.0, *expected[known].abs().tolist()])
        torch.testing.assert_close(got[known], expected[known], rtol=0, atol=1e-9 * scale)


def check(function: Function, *inputs: torch.Tensor, forward: bool = True, reverse: bool = True) -> None:
    """Each mode against PyTorch's, if that is to be trusted, and as the other's transpose."""
    graph = graph_of(function, *inputs)
    tangents, cotangents = drawn_like(inputs), drawn_like(function(*inputs))
    pushed, pulled = evaluate(graph.jvp(), *inputs, *tangents), evaluate(graph.vjp(), *inputs, *cotangents)
    if forward:
        assert_agree(pushed, torch_jvp(function, inputs, tangents))
    if reverse:
        assert_agree(pulled, torch_vjp(function, inputs, cotangents))
    terms = torch.cat(
        [(a * b).flatten() for a, b in zip(pushed + pulled, cotangents + [-t for t in tangents], strict=True)]
    )
    assert not terms.isfinite().all() or terms.sum().abs() <= 1e-9 * (1 + terms.abs().sum())


def test_fuzzed_programs() -> None:
    checked, failures = 0, []
    for seed in SEEDS:
        program = generate(seed)
        # A graph keeps no record of what autograd was told to leave out, or to compute again.
        texts = [step.text.replace(".detach()", "").replace(".data.", ".") for step in program.steps]
        texts = ["{0} @ {1}" if "checkpoint" in text else text for text in texts]
        # PyTorch's gradient of a tall matrix's trace runs past the diagonal.
        texts = [text.replace(".trace()", ".diagonal().sum()") for text in texts]
        steps = tuple(dataclasses.replace(step, text=text) for step, text in zip(program.steps, texts, strict=True))
        program = dataclasses.replace(program, steps=steps, outputs=(*program.outputs, *program.inputs))
        body, call = function_of(program, wide=True), program.calls[0]
        torch.manual_seed(seed)
        shapes = [(call.tensors[name].shape, kind) for name, kind in program.inputs.items()]
        inputs = [torch.randint(2, shape) if kind == "index" else torch.randn(shape).double() for shape, kind in shapes]

        def function(*tensors: torch.Tensor, body: Function = body, k: int = call.integer) -> list[torch.Tensor]:
            return [y * 1 for y in body(*(x.clone() for x in tensors), k)]

        with InFloat64().active():
            try:
                cotangents = drawn_like(function(*inputs))
                torch_vjp(function, inputs, cotangents), torch_jvp(function, inputs, drawn_like(inputs))
            except (RuntimeError, NotImplementedError):
                continue  # PyTorch has no derivative, as after a write to what it saved
            try:
                # PyTorch gives a gradient to updates that a later one overwrites.
                check(function, *inputs, reverse="accumulate=False" not in program.function())
                checked += 1
            except Unsupported:
                continue  # an operator stays with PyTorch
            except Exception as error:
                failures.append(f"seed {seed}: {error!r}\n{program.function()}")
    assert not failures, "\n".join(failures)
    assert checked >= 0.8 * len(SEEDS)


UNARY = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid sin cos tan asin acos atan sinh cosh tanh"
UNARY += " asinh atanh erf erfc lgamma abs neg ceil round trunc"
BINARY = "add sub mul div pow remainder fmod maximum minimum atan2 hypot copysign"


def test_every_elementwise_operator() -> None:
    x, y = torch.rand(2, 40, dtype=torch.float64) * 0.9 + 0.05
    check(lambda x: [*(getattr(torch, name)(x) for name in UNARY.split()), (x + 1).acosh(), (-9 * x).lgamma()], x)
    for a, b in [(x, y), (x[0], y - 0.5), (x, y[0])]:
        check(lambda a, b: [getattr(torch, name)(a, b) for name in BINARY.split()], a, b)


PLACES = torch.tensor([[0, 2, 2, 5, 0, 2]] * 4)
STRUCTURES: dict[str, Function] = {
    "prod": lambda x, _: (x.prod(1), x.relu().prod(0), (x * (x != x[1, 2])).prod()),
    "cumprod": lambda x, _: (x.cumprod(1), (x * (x != x[1, 2])).cumprod(1), x[:1].cumprod(0)),
    "scans": lambda x, _: (x.cummax(1).values, x.cummin(0).values, (x * 300).logcumsumexp(1), x[:1].logcumsumexp(0)),
    "scatters": lambda x, i: [x.cos().scatter_reduce(1, i, x, how) for how in ("sum", "prod", "amax", "amin", "mean")],
    "norms": lambda x, _: (F.group_norm(x, 2, x[0], x[1]), F.rms_norm(x, [6], x[2]), *torch.std_mean(x, 0)),
    "reshapes": lambda x, _: (x.view(6, 4).sin(), x.mT.reshape(2, 12), F.pixel_shuffle(x.view(1, 4, 2, 3), 2)),
    "copies": lambda x, _: (x.repeat(2, 3), x.repeat_interleave(3, 1), x.roll((1, -2), (0, 1)), x[1].diag_embed(1)),
    "windows": lambda x, _: (x.unfold(1, 3, 2), x.as_strided((3, 4, 2), (5, 2, 3), 1), F.unfold(x[None, None], 2)),
    "pools": lambda x, _: (F.adaptive_avg_pool2d(x[None], (3, 4)), F.max_pool2d(x[None], 3, 2, 1)),
    "nothing": lambda x, _: (x[:0].sum(0), torch.cat([x[:0], x]).exp(), x[:, :0] @ x.mT[:0]),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_what_the_fuzzer_does_not_draw(name: str) -> None:
    # In forward mode, PyTorch's logcumsumexp underflows, and its scatter of products gives zeros.
    check(STRUCTURES[name], torch.randn(4, 6).double(), PLACES, forward=name not in ("scans", "scatters"))


def test_ties_and_kinks_are_pytorchs() -> None:
    def function(x: torch.Tensor, y: torch.Tensor) -> Any:
        return x.relu(), x.abs(), x.maximum(y), x.amax(1), x.cummax(1).values, x.norm(dim=1), x.std(1), x.abs() ** y

    x = torch.tensor([[0, 0, 0], [1, 1, -1], [2, 0, 2]], dtype=torch.float64)
    y = torch.tensor([[0, 1, 2], [1, 0, 3], [2, 2, 1]], dtype=torch.float64)
    cotangents = drawn_like(function(x, y))
    assert_same(evaluate(graph_of(function, x, y).vjp(), x, y, *cotangents), torch_vjp(function, (x, y), cotangents))


def test_a_query_that_sees_no_key_has_no_gradient() -> None:
    inputs = [*torch.randn(3, 1, 2, 5, 4, dtype=torch.float64), torch.ones(5, 5, dtype=torch.bool).tril(-1)]
    cotangents = drawn_like(inputs[:1])
    ours = evaluate(graph_of(F.scaled_dot_product_attention, *inputs).vjp(), *inputs, *cotangents)
    assert_same(ours, torch_vjp(F.scaled_dot_product_attention, inputs, cotangents), strides=False)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "groups"),
    [(3, 1, 1, 1, 1), (3, 2, 1, 1, 2), (2, 3, 0, 1, 1), (3, 2, 2, 2, 4), (4, 2, 1, 3, 1), (1, 2, 0, 1, 1)],
)
def test_convolutions_need_no_scatter(
    transposed: bool, kernel: int, stride: int, padding: int, dilation: int, groups: int
) -> None:
    def function(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        convolve = F.conv_transpose2d if transposed else F.conv2d
        return convolve(x, w, stride=stride, padding=padding, dilation=dilation, groups=groups)

    x, w = torch.randn(2, 4, 9, 10).double(), torch.randn(4, 4 // groups, kernel, kernel).double()
    check(function, x, w)
    assert "scatter" not in str(graph_of(function, x, w).vjp())


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


GEMMS: dict[str, tuple[Function, list[tuple[int, ...]]]] = {
    "gated layer": (lambda x, a, b: F.silu(F.linear(x, a)) * F.linear(x, b), [(2, 128, 256), (256, 256), (256, 256)]),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), [(4, 64, 16, 16), (64, 64, 3, 3)]),
    "strided convolution": (lambda x, w: F.conv2d(x, w, stride=2, padding=1), [(4, 64, 32, 32), (64, 64, 3, 3)]),
    "attention": (causal_attention, [(1, 4, 256, 64)] * 3),
}


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
@pytest.mark.parametrize("name", GEMMS)
def test_derived_gemms_run_on_the_tensor_cores(name: str, mode: str) -> None:
    function, shapes = GEMMS[name]
    inputs = [(torch.randn(shape) / 4).bfloat16() for shape in shapes]
    seeds = drawn_like(inputs if mode == "jvp" else function(*inputs))
    derived = getattr(graph_of(function, *inputs), mode)()
    regions = _engine.explain(derived, open_device("sim"))["regions"]
    plans = [region["plan"] for region in regions if region["roofline"]["product_flops"]]
    assert len(plans) >= 2 and all("mma" in plan.lower() for plan in plans)
    assert "scatter" not in str(derived)

    def reference(*tensors: torch.Tensor) -> list[torch.Tensor]:
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            return (torch_jvp if mode == "jvp" else torch_vjp)(function, tensors[: len(inputs)], tensors[len(inputs) :])

    tuned = tune(derived, reference, SIM, _engine.TuneOptions())
    expected = reference(*(x.double() for x in inputs + seeds))
    for got, exact in zip(runner_of(tuned, None, SIM)(*inputs, *seeds), expected, strict=True):
        assert (got - exact).norm() < 2**-7 * exact.norm()


@pytest.mark.parametrize("reducer", ["sum", "max", "softmax.sum"])
def test_the_judge_accepts_the_gradients_of_ragged_rows(reducer: str) -> None:
    lines = [
        'ends = input "ends" i32[9]',
        'x = input "x" f32[40, 8]',
        f"y = ragged {reducer} x by ends",
        'output "y" y',
    ]
    derived = _engine.parse_graph("\n".join(["warpsmith graph 1", *lines]).encode()).vjp()
    run = runner_of(_engine.tune(derived, open_device("sim"), _engine.TuneOptions()), None, SIM)
    inputs = torch.tensor([0, 0, 3, 4, 9, 9, 20, 31, 37]).int(), torch.randn(40, 8), torch.randn(8, 8)
    (gradient,) = run(*inputs)
    assert_same([gradient], evaluate(derived, *inputs))
    assert gradient[:37].any() and not gradient[37:].any()


def test_ports_are_chosen_by_their_places() -> None:
    x, y = torch.randn(2, 3, dtype=torch.float64)
    graph = graph_of(lambda x, y: (x.argmax(), x * y, y.exp()), x, y)
    derived = graph.vjp(inputs=[1], outputs=[1], keep_outputs=True)
    assert [spec.name for spec in derived.inputs] == ["x0", "x1", "y1.grad"]
    assert_same(evaluate(derived, x, y, y), [x.argmax(), x * y, y.exp(), x * y])
    assert [spec.name for spec in graph.jvp().jvp([0]).inputs][-1] == "x0.tangent.tangent"
    with pytest.raises(InputError, match="the output y0 is i64"):
        graph.jvp(outputs=[0])
    with pytest.raises(InputError, match="no input 2"):
        graph.vjp(inputs=[2])
