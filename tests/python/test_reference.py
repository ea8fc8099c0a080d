"""The float64 reference."""

import ctypes
import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import warpsmith
from support import SIM, assert_same, compiled, gradients_of
from warpsmith import Undecided
from warpsmith._engine import DType, TuneOptions, axes_to_slice
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.judging import reference
from warpsmith.judging.norms import DefinedNorms
from warpsmith.judging.perturbing import StepPerturbation
from warpsmith.judging.reference import Reference, in_float64
from warpsmith.judging.ties import Following
from warpsmith.problems.problem import from_callable
from warpsmith.tensors import engine_device, spec_of
from warpsmith.tuning.running import tune


def traced(function, *inputs):
    mode = new_fake_mode()
    return trace(function, [fake_like(tensor, mode) for tensor in inputs], mode).module


def test_every_float_is_widened():
    def function(x, n):
        return [x.float() / 3 + torch.full((), 0.1) + torch.ones(2, dtype=torch.float16) / 3 + n / 3]

    x, n = torch.tensor([1.0, 2.0], dtype=torch.bfloat16), torch.tensor(1)
    for form in (function, traced(function, x, n)):
        assert_same(in_float64(form, [x, n]), x.double() / 3 + 0.1 + 2 / 3, tolerance=1e-15)
    assert torch.get_default_dtype() == torch.float32


def test_a_cast_to_16_bits_still_rounds():
    x = torch.randn(9)
    assert_same(in_float64(lambda x: [x.bfloat16()], [x]), x.bfloat16().double(), tolerance=0)


def test_the_bits_of_a_float_are_those_of_its_own_type():
    x = torch.randn(8).half()
    assert_same(in_float64(traced(lambda x: x.view(torch.int16), x), [x]), x.view(torch.int16))


def test_attention_and_its_gradients():
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    inputs = [torch.randn(2, 4, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8)]
    for function in (attention, gradients_of(attention, [True] * 3)):
        exact = function(*(tensor.double() for tensor in inputs))
        assert_same(in_float64(traced(function, *inputs), inputs), exact, strides=False)


def test_a_broken_reference_decides_nothing():
    x = torch.randn(3)
    reference = Reference.of(lambda x: [x[7]], from_callable(torch.sin, x).graph, x.device)
    with pytest.raises(Undecided, match="the float64 reference failed with IndexError"):
        list(reference([x.view(torch.uint8)], False))


@pytest.mark.parametrize(
    ("function", "axes"),
    [
        (lambda x, w: F.linear(x, w).softmax(-1).cumsum(1), [0, -1]),
        (lambda x, w: F.instance_norm(x) * w[0], [0, -1]),
        (lambda x, w: (x[:, 0] @ w).mT, [-1, 1]),
        (lambda x, w: x[:, :, 0].softmax(0), None),
        (lambda x, w: x.cumsum(0), None),
        (lambda x, w: x.flip(0), None),
        (lambda x, w: x[:, 0] @ x[:, 1].mT, None),
        (lambda x, w: x + torch.arange(7)[:, None, None], None),
        (lambda x, w: x.sum(), None),
    ],
)
def test_rows_are_cut_only_where_they_are_independent(function, axes):
    assert axes_to_slice(from_callable(function, (torch.randn(7, 3, 4), torch.randn(4, 4))).graph) == axes


def test_a_reference_too_large_for_memory_runs_in_pieces():
    def function(x, w):
        if len(x) > 2:
            raise torch.OutOfMemoryError
        return [x @ w]

    x, w = torch.randn(7, 3, 4), torch.randn(4, 5)
    reference = Reference.of(function, from_callable(torch.matmul, (x, w)).graph, x.device)
    whole = torch.zeros(7 * 3 * 5, dtype=torch.float64)
    for _, first, count, exact, _ in reference([t.flatten().view(torch.uint8) for t in (x, w)], False):
        whole[first : first + count] += torch.frombuffer(
            (ctypes.c_double * count).from_address(exact), dtype=whole.dtype
        )
    assert_same(whole.view(7, 3, 5), x.double() @ w.double())


def test_the_default_type_is_never_changed():
    def function(n):
        assert torch.get_default_dtype() == torch.float32
        return [n / 3, n.sin(), n * 0.1, torch.arange(3) * torch.linspace(0, 0.1, 3), torch.ones(3) / 3, n.logsumexp(0)]

    n = torch.arange(3)
    x = n.double()
    exact = [x / 3, x.sin(), x * 0.1, x * x / 20, torch.ones_like(x) / 3, x.logsumexp(0)]
    assert_same(in_float64(function, [n]), exact, tolerance=1e-15)


class LargestFloat64(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
            self.elements = max(self.elements, result.untyped_storage().nbytes() // 8)
        return result


def language_model(tokens, table, gate, up, bias):
    x = F.embedding(tokens, table)
    x = x + (F.silu(F.linear(x, gate, bias)) * F.linear(x, up)) @ up
    x = F.scaled_dot_product_attention(*[x[None]] * 3, is_causal=True)[0]
    logits = F.linear(x, table).float()
    return logits, (logits - logits.amax(-1, keepdim=True)).softmax(-1), logits.logsumexp(-1)


def loss_gradients(tokens, table, gate, up, bias):
    def loss(x, table):
        x = x + F.embedding(tokens.flatten(), table, padding_idx=3, scale_grad_by_freq=True)
        return F.cross_entropy(F.linear(x, table).float(), tokens.flatten())

    return gradients_of(loss, [True, True])(gate[:24], table)


def losses(tokens, table, gate, up, bias):
    logits, labels = F.linear(gate[:24], table), tokens.flatten()
    return [F.cross_entropy(logits, labels, table[:, 0].abs(), reduction=way) for way in ("none", "sum", "mean")]


@pytest.mark.parametrize("function", [language_model, loss_gradients, losses])
def test_large_tensors_are_never_whole_in_float64(function, monkeypatch):
    inputs = [torch.randint(150, (2, 12)), *(torch.randn(shape) / 4 for shape in ((150, 4), (70, 4), (70, 4), (70,)))]
    inputs[0][0, :4] = torch.tensor([3, 7, 7, 3])
    module, largest = traced(function, *inputs), LargestFloat64()
    expected = in_float64(module, inputs)
    specs = [[spec_of("", x) for x in tensors] for tensors in (inputs, module(*inputs))]
    monkeypatch.setattr(reference, "MOST_ELEMENTS", 160)
    spans = [x.flatten().view(torch.uint8) for x in inputs]
    with largest:
        pieces = [
            (
                n,
                first,
                (ctypes.c_double * count).from_address(exact)[:],
                (ctypes.c_float * count).from_address(eager)[:],
            )
            for n, first, count, exact, eager in Reference(module, *specs, torch.device("cpu"))(spans, True)
        ]
    assert largest.elements <= 164
    for n, whole in enumerate(expected):
        own = sorted(piece[1:] for piece in pieces if piece[0] == n)
        for field, tolerance in ((1, 1e-12), (2, 1e-4)):
            found = torch.tensor([x for piece in own for x in piece[field]], dtype=torch.float64)
            assert_same(found, whole.flatten(), tolerance, strides=False)


def test_attention_gradients_by_runs_of_queries(monkeypatch):
    mask = torch.randn(5, 7)
    function = gradients_of(lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, m), [True] * 3 + [False])
    inputs = [torch.randn(2, 2, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8), mask]
    monkeypatch.setattr(reference, "MOST_ELEMENTS", 60)
    exact = function(*(tensor.double() for tensor in inputs))
    assert_same(in_float64(traced(function, *inputs), inputs), exact, strides=False)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float32, DType.f32), (torch.float64, DType.f64)])
def test_only_steps_that_round_are_perturbed(monkeypatch, dtype, name):
    monkeypatch.setattr("warpsmith.judging.perturbing._SHARE_LEFT_EXACT", 0)

    def function(x):
        y = x.sin()
        return y, y.amax(1, True) == y, x.floor() * 2, y.sum(1)

    x, size = torch.randn(1, 50, dtype=dtype).repeat(20, 1), 2.0**-12
    module = traced(function, x)
    steps = StepPerturbation(7, {name: size})
    most = reference.MOST_ELEMENTS
    moved = dict(reference._by_blocks(module, [x], True, most, functools.partial(steps.moved, most=most)))
    exact = in_float64(module, [x])
    assert size / 2 < (moved[0] / exact[0] - 1).abs().max() < size * 1.01
    assert torch.equal(moved[0], moved[0][:1].expand(20, 50).to(dtype).double())
    assert moved[1].any(1).all() and torch.equal(moved[2], exact[2])
    assert len(moved[3].unique()) > 10


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
        lambda x, weight, bias: F.group_norm(x, 4, weight, bias),
        lambda x, weight, bias: F.instance_norm(x, None, None, weight, bias),
    ],
)
def test_a_norm_with_infinite_weights_is_held_to_its_definition(norm):
    function = gradients_of(lambda *tensors: norm(*tensors).relu(), [True] * 3)
    inputs = [torch.randn(8, 16, 16), torch.randn(16), torch.randn(16)]
    assert warpsmith.optimize(function, inputs).verdict.accepted
    inputs[1][3] = torch.inf
    with DefinedNorms():
        defined = norm(*inputs)
    assert torch.equal(defined[:, 3], norm(inputs[0], None, None)[:, 3].sign() * torch.inf)
    assert torch.equal(defined[:, 4:], norm(*inputs)[:, 4:])
    ((_, exact),) = reference._by_blocks(traced(norm, *inputs), inputs, True, reference.MOST_ELEMENTS, as_judged=True)
    assert_same(exact.float(), defined, strides=False)


def test_what_follows_a_near_tie_is_held_to_the_candidates_choice():
    def routed(scores, table):
        weights, chosen = scores.topk(1)
        return chosen, table[chosen[:, 0]] * weights

    inputs = [torch.tensor([[1.0, 1.0 + 2**-20], [3.0, 0.0]]), torch.tensor([[10.0], [20.0]])]
    module = traced(routed, *inputs)
    specs = [[spec_of("", x) for x in tensors] for tensors in (inputs, module(*inputs))]
    spans = [x.flatten().view(torch.uint8) for x in (*inputs, torch.tensor([0, 1]), torch.zeros(2))]
    pieces = Reference(module, *specs, torch.device("cpu"))(spans[:2], False, None, (spans[2:], 2**-18))
    types = ctypes.c_int64, ctypes.c_double
    found = {n: (types[n] * count).from_address(exact)[:] for n, _, count, exact, _ in pieces}
    assert found == {0: [1, 0], 1: [10, 30]}  # the second row has no tie


@pytest.mark.parametrize(
    ("row", "is_followed"),
    [
        ([1e-3, -1e-3, -0.8, -1.1, -2.0, -1e9], True),
        ([1000.0, 999.0, 3.0, 0.0], True),
        ([1.0, 0.5, 0.2, -1e4], False),
        ([1.0, 0.5, -1e9, -2e9, -3e9, -4e9], False),
        ([0.004, 0.001, -1.0, -1.0, -1.0, -1.0], False),
        ([torch.inf, 0.5, 0.2, torch.inf], False),
    ],
)
def test_a_mask_does_not_widen_a_near_tie(row, is_followed):
    x = torch.tensor([row], dtype=torch.float64)
    module = traced(lambda x: list(x.topk(1)), x)
    following = Following(module, [x[:, 1:2], torch.tensor([[1]])], 2**-6)
    _, chosen = following(*following.shown, (x,), x.topk(1))
    assert chosen.item() == (1 if is_followed else x.topk(1).indices.item())


def test_a_choice_that_is_no_near_tie_is_not_followed():
    def right(scores):
        return list((scores * 1.5).topk(2))

    def worst_at_a_near_tie(scores):
        scores = scores.float() * 1.5
        best, places = scores.topk(2)
        gap = best[:, :1] - best[:, 1:]
        places = torch.where((gap > 0) & (gap < best[:, :1].abs() * 2**-7), scores.argmin(1, keepdim=True), places)
        return [scores.gather(1, places).bfloat16(), places]

    scores = torch.randn(8192, 8).bfloat16()
    graph = from_callable(worst_at_a_near_tie, (scores,)).graph
    assert not tune(graph, traced(right, scores), engine_device(scores.device), TuneOptions()).verdict.accepted


def test_logsigmoids_gradient_is_judged_without_its_buffer():
    x = torch.randn(5, 7, requires_grad=True)
    assert_same(*(torch.autograd.grad(f(x).sum(), x) for f in (compiled(F.logsigmoid), F.logsigmoid)))


@pytest.mark.parametrize("as_trace", [True, False])
def test_a_top_k_that_repeats_an_index_at_near_ties_is_rejected(as_trace):
    def right(s, t):
        return [(s + t).topk(2).indices]

    def repeating(s, t):
        values, indices = (s.float() + t.float()).topk(2)
        best, next_best = values[:, :1], values[:, 1:]
        return [torch.where((best - next_best < best.abs() * 2**-10) & (best > next_best), indices[:, :1], indices)]

    tensors = torch.randn(2, 4096, 8).bfloat16().unbind()
    reference = traced(right, *tensors) if as_trace else right
    assert tune(from_callable(right, tensors).graph, reference, SIM, TuneOptions()).verdict.accepted
    assert not tune(from_callable(repeating, tensors).graph, reference, SIM, TuneOptions()).verdict.accepted
