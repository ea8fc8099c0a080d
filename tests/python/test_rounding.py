"""Every use of a value sees the same bits, within a graph and across the two passes."""

import itertools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import warpsmith
from support import assert_same, first_schedule, gradients_of, on_evaluator, on_simulator
from warpsmith._engine import TuneOptions
from warpsmith.backend import FallbackWarning, compile_graph
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.problems.problem import from_callable
from warpsmith.tensors import engine_device
from warpsmith.training import recomputing
from warpsmith.tuning.running import tune

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def compiled(function, fallback=False, **more):
    options = {"device": "sim" if DEVICE == "cpu" else "auto", "fallback": fallback}
    return torch.compile(function, backend=compile_graph, options=options, fullgraph=True, **more)


def gradients(function, inputs, autocast=False):
    inputs = [x.to(DEVICE).detach().requires_grad_() for x in inputs]
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    seeds = [(torch.arange(y.numel()) % 7 - 2.5).to(y).view(y.shape) for y in outputs]
    return [x.double() for x in torch.autograd.grad(outputs, inputs, seeds)]


def assert_as_accurate_as_eager(function, inputs, least=0.01, **more):
    exact, eager = gradients(function, [x.double() for x in inputs]), gradients(function, inputs)
    for want, theirs, ours in zip(exact, eager, gradients(compiled(function, **more), inputs), strict=True):
        assert (ours - want).norm() <= max(2 * (theirs - want).norm(), least * want.norm())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_value_equals_itself_in_every_kernel(dtype):
    def function(x, y, w):
        facts = []
        for value in (x / 3**0.5, x * y, x * y + x * 0.3, torch.tanh(x) / 7, x @ w):
            # Along two axes, so that several kernels need it, with results of 16 and of 32 bits.
            rows, columns = value.amax(1, True), value.float().amin(0, True)
            facts += [(value == rows).any(1), (value - rows).amax(1) == 0, (value.float() - columns).amin(0) == 0]
        return torch.cat(facts)

    assert on_simulator(function, *(torch.randn(shape).to(dtype) for shape in ((24, 40), (24, 40), (40, 40))))[0].all()


def test_an_output_is_what_its_other_uses_saw():
    def function(x, y):
        product = x * y
        return product, product.float() * 3

    product, tripled = on_simulator(function, torch.randn(300).bfloat16(), torch.randn(300).bfloat16())
    assert torch.equal(product.float() * 3, tripled)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_steps_before_a_jump_round_as_in_eager_mode(dtype):
    def function(x, y, z):
        quantized = ((x + 2).flip(0) * 30).clamp(-100, 100).to(torch.int32)
        return quantized, ((y * 7 + 1).float() * 5).to(dtype).floor(), ((z + 200) * 3).argmax(1)

    inputs = torch.randn(3, 64, 40).to(dtype)
    assert all(map(torch.equal, on_simulator(function, *inputs), function(*inputs)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_maximum_finds_its_recomputed_element(dtype):
    def function(x, y):
        return F.gelu(x * y + x * 0.3).amax(0), (torch.sigmoid(x) / 0.7 * y).amin(1)

    assert all(g.isfinite().all() for g in gradients(compiled(function), torch.randn(2, 24, 40).to(dtype)))


def test_a_maximum_under_autocast():
    inputs = torch.randn(8, 16), torch.randn(32, 16), torch.randn(32)
    found = gradients(compiled(lambda x, w, b: F.gelu(F.linear(x, w, b)).amax(0)), inputs, autocast=True)
    assert all(g.isfinite().all() for g in found)


@pytest.mark.parametrize("dynamic", [False, True])
def test_recomputed_weights_sum_to_one(dynamic):
    x = (torch.randn(8, 40) * 30).bfloat16()
    (found,) = gradients(compiled(lambda x: (x / 0.07).float().logsumexp(1), dynamic=dynamic), [x])
    torch.testing.assert_close(found.sum(1).cpu() * 0.07, (torch.arange(8) % 7 - 2.5).double(), rtol=0.02, atol=0)


def test_weights_that_the_forward_pass_makes_sum_to_one():
    x = torch.full((41, 101), 3.0).bfloat16()
    (found,) = gradients(compiled(lambda x: x.sum().logsumexp(-1, True)), [x])
    assert (found == -2.5).all()


def saved_shapes(function, *inputs):
    y = compiled(function)(*(x.to(DEVICE).requires_grad_() for x in inputs))
    return {tuple(x.shape) for x in y.grad_fn.saved_tensors}


def test_a_checkpointed_matmul_is_saved_only_if_it_would_meet_its_own_maximum():
    def inside(x, w):
        return checkpoint(lambda x, w: (x @ w).amax(1), x, w, use_reentrant=False)

    def outside(x, w):
        return checkpoint(lambda x, w: (x @ w).sin(), x, w, use_reentrant=False).amax(1)

    x, w = torch.randn(8, 16), torch.randn(16, 33)
    for function in (inside, outside):
        assert_as_accurate_as_eager(function, [x, w], least=1e-5)
    assert (8, 33) not in saved_shapes(inside, x, w)


def test_a_short_recomputed_matmul_does_not_round_its_terms():
    def function(a, b):
        return checkpoint(lambda a, b: (a @ b).tanh() * 2, a, b, use_reentrant=False)

    def step(run):
        a = torch.full((5, 4), 300.0, dtype=torch.float16, device=DEVICE, requires_grad=True)
        y = run(a, torch.tensor([[300.0] * 6, [-300.0] * 6] * 2, dtype=torch.float16, device=DEVICE))
        return y, torch.autograd.grad(y.sum(), a)

    assert_same(step(compiled(function)), step(function))


def test_a_checkpointed_operator_of_several_results_is_saved():
    def function(x):
        return checkpoint(lambda x: F.layer_norm(x, (70,)), x, use_reentrant=False).amax(0)

    assert_as_accurate_as_eager(function, [torch.randn(8, 70)], least=1e-5)


@pytest.mark.parametrize(
    ("dtype", "length", "head", "scale", "offset"),
    [
        (torch.bfloat16, 24, 128, 1, 3),
        (torch.float16, 40, 32, 1000, 0),
        (torch.float32, 16, 24, 1, 300),
        (torch.bfloat16, 128, 48, 1000, 0),
    ],
)
def test_attention_agrees_with_its_saved_logsumexp(dtype, length, head, scale, offset):
    q, k, v = torch.randn(3, 1, 1, length, head)
    inputs = [x.to(dtype) for x in (q * scale + offset, k * scale + offset, v)]
    assert_as_accurate_as_eager(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_scores_have_no_gradient_where_one_key_has_all_the_weight(dtype):
    k = F.normalize(torch.randn(1, 1, 24, 32), dim=-1) * 100
    inputs = [x.to(dtype) for x in (k, k, torch.randn_like(k) * 8)]
    of_query, of_key, _ = gradients(compiled(F.scaled_dot_product_attention), inputs)
    assert not of_query.any() and not of_key.any()


def test_attention_shares_a_gradient_between_huge_scores():
    """Their logsumexp rounds to their maximum, so weights that are made from it sum to two."""
    k = (F.normalize(torch.randn(1, 1, 4, 16), dim=-1) * 2e4).round().repeat(1, 1, 2, 1)
    inputs = k, k, torch.randn_like(k)
    exact = gradients(F.scaled_dot_product_attention, [x.double() for x in inputs])
    torch.testing.assert_close(gradients(compiled(F.scaled_dot_product_attention), inputs)[2], exact[2])


def test_a_logsumexp_over_more_keys_is_taken_as_it_is():
    def of_first_keys(q, k, v):
        out, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
        backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return backward(q, q, k[:, :, :4], v[:, :, :4], out, total, 0.0, False)

    inputs = torch.randn(3, 1, 2, 8, 16)
    assert_same(on_evaluator(of_first_keys, *inputs), of_first_keys(*inputs), strides=False)


def test_checkpointed_attention_stores_no_scores():
    def both_passes(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).square()

    schedule = first_schedule(gradients_of(both_passes, [True] * 3), *torch.randn(3, 1, 2, 512, 64).bfloat16())
    assert schedule.count("a chain of wgmma GEMMs") == 1
    assert "one pass" in schedule


def test_the_approximate_exponential_keeps_subnormal_and_special_values():
    x = torch.tensor([-torch.inf, -300, -104, -92, -90, -87.5, 0, 1, 88.5, 89, 300, torch.inf, torch.nan]).bfloat16()
    torch.testing.assert_close(on_simulator(torch.exp, x)[0], x.exp(), rtol=0, atol=0, equal_nan=True)


def outcome_of(candidate, function, dtype):
    """Of the compiler's kernels for `candidate`, against the trace of `function`."""
    x, mode = torch.randn(64, 64, dtype=dtype), new_fake_mode()
    reference = trace(function, [fake_like(x, mode)], mode).module
    return tune(from_callable(candidate, x).graph, reference, engine_device(x.device), TuneOptions()).verdict.outcome


def is_least(y):
    return y == y.amin()


def offset_norm(x, eps=1e-5):
    return F.layer_norm(x + 32768, (64,), eps=eps)


def near_silus_least(x):
    return x * 3e-3 - 1.2785


@pytest.mark.parametrize(
    ("candidate", "function", "dtype"),
    [
        (offset_norm, offset_norm, torch.float64),
        (
            lambda x: is_least((x[:16, :30] * 3) @ x[:16, :30].T / 3),
            lambda x: is_least(x[:16, :30] @ x[:16, :30].T),
            torch.float32,
        ),
        (
            lambda x: is_least(F.silu(near_silus_least(x))),
            lambda x: is_least(F.silu(near_silus_least(x))),
            torch.float32,
        ),
        (
            lambda x: x[0].log_softmax(0).logsumexp(0) + 3e-7,
            lambda x: x[0].log_softmax(0).logsumexp(0),
            torch.float32,
        ),
    ],
    ids=["offset", "symmetric", "flat", "constant"],
)
def test_the_judge_allows_for_a_rounding_that_no_input_shows(candidate, function, dtype):
    assert outcome_of(candidate, function, dtype) == "accepted"


@pytest.mark.parametrize(
    ("candidate", "function", "dtype"),
    [
        (lambda x: offset_norm(x, eps=1.1e-5), offset_norm, torch.float64),
        (lambda x: F.gelu(x * 3, approximate="tanh"), lambda x: F.gelu(x * 3), torch.float32),
        (lambda x: (x * 3 + 1.25).floor(), lambda x: (x * 3 + 1).floor(), torch.bfloat16),
    ],
)
def test_the_judge_still_sees_a_fault_a_little_beyond_rounding(candidate, function, dtype):
    assert outcome_of(candidate, function, dtype) == "rejected"


def test_the_judge_allows_for_a_kernel_that_rounds_only_some_steps():
    def function(x, k):
        y = x + k // 2
        return (y - y.mean(-2, True)).clamp(max=3).exp()

    # The family is judged at the end of k's range, where the mean is rounded by more than x's spread, and y is not.
    fast = torch.compile(function, backend=compile_graph, options={"device": "sim"})
    with mock.patch("warpsmith.backend.part_families._log") as log:
        for length, k in ((16, 7), (30, 3)):
            fast(torch.randn(16, 2, length, dtype=torch.bfloat16) * 8, k)
    assert "one schedule serves" in log.info.call_args.args[0]


def test_passes_that_disagree_are_refused(monkeypatch):
    def function(x, y):
        return ((x[:, None] - y) * 37.3).float().logsumexp(1)

    def spoilt(module, names):
        """Only the backward pass rounds."""
        return pin(module, names if next(is_backward) else set())

    pin, is_backward = recomputing._with_pins, itertools.cycle([False, True])
    monkeypatch.setattr(recomputing, "_with_pins", spoilt)
    inputs = [torch.randn(8, 12).bfloat16(), torch.randn(9, 12).bfloat16()]
    with pytest.raises(warpsmith.Error, match=r"did not accept its two passes: with .* inputs, gradient"):
        gradients(compiled(function), inputs)
    # A first step whose loss scale overflows does not hide the fault.
    loss = compiled(lambda x, y: function(x, y).sum())(*(x.detach().requires_grad_() for x in inputs))
    with pytest.raises(warpsmith.Error, match="did not accept its two passes"):
        (loss * torch.inf).backward()
    torch.compiler.reset()
    fast = compiled(function, fallback=True)
    with pytest.warns(FallbackWarning, match="did not accept its two passes"):
        first = gradients(fast, inputs)
    for found in (first, gradients(fast, inputs)):
        torch.testing.assert_close(found, gradients(function, inputs))


def test_judging_both_passes_leaves_the_program_as_it_was():
    def function(x, count):
        count.add_(1)
        return (x * 0.3).logsumexp(1)

    x, count = torch.randn(4, 9, device=DEVICE, requires_grad=True), torch.zeros(3, device=DEVICE)
    state = torch.get_rng_state()
    with mock.patch("warpsmith.training.pairs.judge_passes", wraps=warpsmith._engine.judge_passes) as judge:
        compiled(function)(x, count).sum().backward()
    assert judge.call_count == 1
    assert count.tolist() == [1, 1, 1]
    assert torch.equal(torch.get_rng_state(), state)
