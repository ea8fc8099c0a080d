"""Code that PyTorch traces as something else than it is in eager mode, or can't trace."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import warpsmith
from support import assert_same, compiled, gradients_of, on_evaluator
from warpsmith.backend import FallbackWarning


@torch.library.custom_op("warpsmith_tests::accumulate", mutates_args=("out",))
def accumulate(x: torch.Tensor, out: torch.Tensor) -> None:
    out.add_(x)


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result = function(*inputs)
    seed = (torch.arange(result.numel()) % 5 - 1.5).view(result.shape)
    return result, torch.autograd.grad(result, [x for x in inputs if x.requires_grad], seed)


def test_a_dropout_that_drops_nothing_is_its_operand(device):
    def function(x, y):
        F.dropout(x, 0.3, training=False).mul_(3)
        kept = torch.dropout(y, 0.0, True)
        y.add_(1)
        return kept * x

    ours = torch.randn(6), torch.randn(6)
    theirs = [x.clone() for x in ours]
    assert_same((compiled(function)(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.unfold(1, 2, 2),
        lambda x: x.unfold(0, 2, 3).unbind(1)[2],
        lambda x: x.unsafe_split(4, 1)[1],
        lambda x: torch.unsafe_chunk(x, 2)[1],
        lambda x: x.expand(2, 6, 7),
        lambda x: x.as_strided((3, 3), (0, 1)),
        lambda x: x[:1].broadcast_to(3, 7)[1],
        lambda x: torch.broadcast_tensors(x[0], x)[0][1],
        lambda x: F.dropout(x, 0.1, False).unfold(1, 2, 3),
        lambda x: torch.vmap(lambda _: x)(torch.ones(2))[0],
        lambda x: checkpoint(lambda x: x.unfold(1, 2, 3), x, use_reentrant=False),
    ],
)
def test_a_write_through_a_view_that_is_traced_wrongly(device, view, dynamic):
    def function(x):
        view(x).fill_(1e-9)
        return x * 2

    ours, theirs = torch.arange(42.0).view(6, 7), torch.arange(42.0).view(6, 7)
    with pytest.warns(FallbackWarning, match="unfold|unsafe_|expanded|as_strided"):
        assert torch.equal(compiled(function, dynamic=dynamic, fallback=True)(ours), function(theirs))
    assert torch.equal(ours, theirs)


def test_such_views_are_compiled_if_they_are_only_read_or_keep_every_element(device):
    def function(x):
        x.unfold(0, 3, 3).mul_(x.unfold(1, 2, 2).sum())
        y = x.expand(1, 6, 7).contiguous().float() * 2
        y[0, :, 0] = x[:1, 0].expand(6)
        y.expand(1, 1, 6, 7).contiguous()[..., 1] = 0
        return y.add_(torch.atleast_2d(x[0].expand(1, 6, 7)))

    ours, theirs = torch.arange(42.0).view(6, 7), torch.arange(42.0).view(6, 7)
    assert_same((compiled(function)(ours), ours), (function(theirs), theirs))


@pytest.mark.parametrize(
    ("mode", "shape", "scales"),
    [("nearest", (4, 6), (1.2, 1.5)), ("nearest-exact", (4,), (2.2,)), ("bilinear", (4, 3), (1.2, 1.3))],
)
def test_a_scale_factor_that_eager_mode_may_ignore(device, mode, shape, scales):
    def function(x):
        return F.interpolate(x, scale_factor=scales, mode=mode)

    x = torch.randn(1, 2, *shape)
    with pytest.warns(FallbackWarning, match="interpolate|upsample"):
        assert_same(with_gradients(compiled(function, fallback=True), x), with_gradients(function, x))


def test_a_scale_factor_that_reaches_the_kernel_another_way(device):
    def function(x):
        return torch.ops.aten.upsample_nearest2d.vec(x, None, (1.2, 1.5))

    x = torch.randn(1, 1, 4, 6)
    with pytest.warns(FallbackWarning, match="scale factor"):
        assert_same(compiled(function, fallback=True)(x), function(x))


@pytest.mark.parametrize("writes_argument", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.masked_fill_(y > 9, 0),
        lambda y: y.tril_(),
        lambda y: y.cumsum_(0),
        lambda y: torch.zero_(y),
        lambda y: torch.ops.aten.cumsum_.default(y, 0),
    ],
)
@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_a_write_keeps_its_operands_strides(device, write, writes_argument):
    def function(x, count):
        if writes_argument:
            count.add_(1)
        y = x.t() * 2
        write(y)
        y.t().contiguous().add_(1)
        return y, y.t().view(-1) * 1, y.as_strided((8,), (1,)) * 1

    x = torch.arange(24.0).view(4, 6)
    assert_same(compiled(function, fallback=True)(x, torch.zeros(1)), function(x, torch.zeros(1)))


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, v: x * abs(v), (-1.5, -2.5, 0.5)),
        (lambda x, v: (-2) ** x * v, (1,)),
        (lambda x, n: x * (-1) ** n, (2, 3, 4)),
        (lambda x, v: torch.sub(x, v, alpha=2), (1.5, 2.5, 3.5)),
        (lambda x, v: torch.sub(v, x, alpha=2), (1.5, 2.5, 3.5)),
        (lambda x, n: torch.div(n % 3 * 0.5, x), (2, 3, 4)),
        (lambda x, v: x * ((x[0] * 0.1) > v), (1.5, 2.5, 0.1)),
        (lambda x, n: x * ((n - 1700000000) * 0.5), (1700000002, 1700000003)),
        (lambda x, n: x * (n % 2 * 0.5) + (n & 1) * 0.5, (2, 3, 4)),
        (lambda x, n: x > (n - 1700000000) * 0.5, (1700000002, 1700000003)),
    ],
)
@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_arithmetic_on_numbers_that_change(device, function, values, gradients):
    fast, x = compiled(function, fallback=True), torch.arange(1.0, 5, requires_grad=gradients)
    for value in values:
        assert_same(fast(x, value), function(x, value))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_a_number_that_changes_does_not_wrap_an_integer_tensor(device, dtype):
    def function(x, n, v, w):
        return torch.sub(n / 3, x), torch.add(n / 3, x, alpha=2), torch.add(v, x, alpha=2), w * 2

    fast, x, w = compiled(function), torch.tensor([0, 1, 128, 250]).to(dtype), torch.ones(1, requires_grad=True)
    for n in (4, 5, 7):
        assert_same(fast(x, n, n + 0.3, w), function(x, n, n + 0.3, w))


@pytest.mark.parametrize("gradients", [False, True])
def test_nested_tensors_stay_with_pytorch(device, gradients):
    x = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(3, 3)], layout=torch.jagged, requires_grad=gradients)
    with pytest.warns(FallbackWarning, match="nested"):
        assert_same(compiled(lambda x: x.sin(), fallback=True)(x).values(), x.values().sin())


def test_a_large_integer_keeps_its_digits_beside_a_float_that_changes(device):
    def function(x, n, v):
        return x * ((n - 1700000000) * v)

    fast, x = compiled(function), torch.arange(1.0, 5)
    for n, v in ((2, 0.5), (3, 1.5), (1700000003, 2.5)):
        assert_same(fast(x, n, v), function(x, n, v))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.sum(x / 3, 0, out=x.new_empty(4, dtype=torch.int64)),
        lambda x: torch.add(x.t(), 1, out=x.new_empty(4, 3)).view(-1),
        lambda x: F.multilabel_margin_loss(x / 8, torch.tensor([[3, 0, -1, 1]] * 3, device=x.device)),
        lambda x: torch._foreach_add_([x[0], x[0]][: 1 + x.is_cpu], 1) and x * 1,
        lambda x: (x[:1, :0] * 2).expand(3, 0).add_(1).sum(1),
        lambda x: torch.ops.warpsmith_tests.accumulate(x, out=(y := x * 2)) or y,
    ],
)
@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_an_operator_that_is_traced_as_another(device, function):
    assert_same(*(run(torch.arange(12.0).view(3, 4)) for run in (compiled(function, fallback=True), function)))


@pytest.mark.parametrize("function", [lambda x, v: x * v, lambda x, v: x / (1 / v), lambda x, v: (x * v).square()])
@pytest.mark.parametrize(("dtype", "last"), [(torch.float16, 1e5), (torch.bfloat16, 1.003)])
def test_a_float_that_changes_is_not_rounded_to_16_bits(device, function, dtype, last):
    fast, x = compiled(function), torch.linspace(1e-4, 1e-3, 64).to(dtype)
    for value in (1.5, 2.5, last):
        got, expected = fast(x, value), function(x, value)
    assert (got != expected).sum() < 4 if dtype == torch.float16 else not torch.equal(got, function(x, 1.0))


def through_windows(x):
    y = x * 2
    y.unfold(1, 2, 3).add_(1)
    return y


@pytest.mark.parametrize(
    "function",
    [
        through_windows,
        lambda x: torch.sum(x / 3, 0, out=x.new_empty(4, dtype=torch.int64)),
        lambda x: (x.t() * 2).tril_().as_strided((8,), (1,)) * 1,
        lambda x: F.multilabel_margin_loss(x, torch.tensor([[3, 0, -1, 1]] * 4)),
    ],
)
def test_optimize_refuses_a_wrong_trace_that_a_fallback_would_hide_from_the_judge(function):
    with pytest.raises(warpsmith.Unsupported, match="can't be traced rightly"):
        warpsmith.optimize(lambda x: (function(x), torch.linalg.matrix_exp(x)), torch.randn(4, 4), device="sim")


def test_integers_are_not_multiplied_by_a_float_in_place(device):
    with pytest.warns(FallbackWarning), pytest.raises(RuntimeError, match="can't be cast"):
        compiled(lambda x: (x * 1).mul_(0.5), fallback=True)(torch.arange(4))


def test_a_recurrent_operator_keeps_the_dropout_between_its_layers():
    weights, x, state = list(torch.nn.GRU(4, 4, 2).parameters()), torch.randn(3, 2, 4), torch.zeros(2, 2, 4)
    fast = compiled(lambda: torch.gru(x, state, weights, True, 2, 0.5, True, False, False)[0])
    assert not torch.equal(fast(), fast())
    fast = compiled(lambda: torch.ops.aten.gru(x, state, weights, True, 2, 0.5, True, False, False)[0], fallback=True)
    with pytest.warns(FallbackWarning, match="dropout"):
        assert not torch.equal(fast(), fast())


def test_one_hot_checks_its_labels():
    fast = compiled(lambda labels: F.one_hot(labels, 3) * 2)
    assert_same(fast(torch.tensor([2, 0])), torch.tensor([[0, 0, 2], [2, 0, 0]]))
    for label in (3, -1):
        with pytest.raises(warpsmith.Error):
            fast(torch.tensor([0, label]))


def test_an_index_that_is_a_tensor_of_no_axes(device):
    def function(table, cache, t, rows):
        cache[t, 1:] = table[..., t][:2]
        cache[:, t] += 1
        return table[t] * cache[t, t] + table[None, rows, t].sum()

    fast = compiled(function)
    for t in (1, -1):
        ours = torch.randn(4, 5), torch.randn(3, 3), torch.tensor(t, device="cpu"), torch.tensor([3, 0])
        theirs = [x.clone() for x in ours]
        assert_same((fast(*ours), ours), (function(*theirs), theirs))


def test_a_view_that_such_an_index_selects_stays_a_view(device):
    def function(x, t):
        row = x[t]
        x.mul_(2)
        return row + 1

    x = torch.ones(3, 2)
    with pytest.warns(FallbackWarning, match="no axes"):
        assert compiled(function, fallback=True)(x, torch.tensor(1, device="cpu")).tolist() == [3, 3]


def test_a_gradient_that_cannot_be_traced_with_symbols_falls_back(device):
    x = torch.randn(3, 5, requires_grad=True)
    is_traceable = torch.__version__ >= "2.16"
    with contextlib.nullcontext() if is_traceable else pytest.warns(FallbackWarning, match="AOTAutograd"):
        total = compiled(lambda x: x.trace(), dynamic=True, fallback=True)(x)
    assert_same(torch.autograd.grad(total, x)[0], torch.eye(3, 5))


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_interpolation_follows_autocast(device):
    def function(x):
        ways = [(1.2, "nearest"), (2.0, "nearest"), (2.0, "linear"), (2.0, "area")]
        return [F.interpolate(x @ x.mT, scale_factor=scale, mode=mode) for scale, mode in ways]

    x = torch.eye(4)[None]
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_same(compiled(function, fallback=True)(x), function(x))


@pytest.mark.parametrize("last_axis", [0, 1])
def test_a_result_may_be_written_before_the_backward_pass(device, last_axis):
    def function(w):
        scores = (w @ w.mT).flatten(0, last_axis)
        return scores, (scores * 2).sin()

    def gradient(run):
        scores, waves = run(w)
        scores[1] = 1.5
        return torch.autograd.grad(waves.sum(), w)

    w = torch.randn(3, 4, requires_grad=True)
    torch.testing.assert_close(gradient(compiled(function)), gradient(function), rtol=1e-4, atol=1e-4)


def test_such_an_index_may_write_an_expanded_tensor(device):
    def function(x, t):
        rows = (x * 2).expand(2, 3)
        rows[t] = 1.5
        return rows

    with pytest.warns(FallbackWarning, match="expanded"):
        assert (compiled(function, fallback=True)(torch.ones(3), torch.tensor(0, device="cpu")) == 1.5).all()


def test_such_a_view_sees_a_write_to_an_argument_that_overlaps_it_in_a_later_call(device):
    def function(x, y, t):
        row = x[t]
        y.mul_(2)
        return row + 1

    fast, x, t = compiled(function, fallback=True), torch.ones(3, 2), torch.tensor(1, device="cpu")
    assert fast(x, x.clone(), t).tolist() == [2, 2]
    with pytest.warns(FallbackWarning, match="overlaps"):
        assert fast(x, x[:], t).tolist() == [3, 3]


def test_such_a_view_is_copied_if_nothing_else_sees_its_storage(device):
    x = torch.randn(3, 2)
    assert_same(compiled(lambda x, t: (x * 2)[t])(x, torch.tensor(1, device="cpu")), x[1] * 2)


def test_dynamo_ends_a_graph_at_such_an_index_that_is_computed(device):
    def function(x):
        return x[x.sum(1).argmax()] * 2

    x = torch.randn(3, 2)
    assert_same(compiled(function, fullgraph=False)(x), function(x))


def test_a_checkpoint_recomputes_attention_and_dropout_in_kernels(device):
    def block(x):
        return F.dropout(x, 0.5) + 0.001 * F.scaled_dot_product_attention(x, x, x)

    x = torch.ones(1, 1, 16, 16, requires_grad=True)
    y = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    assert {saved.dtype for saved in y.grad_fn.saved_tensors if saved.data_ptr() != x.data_ptr()} == {torch.int32}
    assert 0.3 < (y > 1).float().mean() < 0.7
    assert_same(torch.autograd.grad(y.sum(), x)[0], y.detach())


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
@pytest.mark.parametrize("budget", [0.0, 0.3])
def test_a_memory_budget_draws_nothing_again(device, budget):
    x = torch.ones(8, 16, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(lambda x: F.dropout(x, 0.5) * torch.rand(8, 16, device=x.device), fallback=True)(x)
        assert_same(torch.autograd.grad(y.sum(), x)[0], y.detach())


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("pads", [(3, 2), (2, -1, 0, 3), (-1, 1, 2, 0, 1, 1)])
def test_gradients_of_padding(mode, pads):
    function = gradients_of(lambda x: F.pad(x, pads, mode), [True])
    x = torch.randn(2, *(2, 4, 5)[-len(pads) // 2 :])
    assert_same(on_evaluator(function, x), function(x))


def test_ldexp_over_its_whole_range(device):
    def function(x, y, n):
        return torch.ldexp(x, n), torch.ldexp(y, n * 14)

    x = torch.tensor([1e-30, 0, 1e38, 3, 1e-44, -1, torch.inf])
    y = torch.tensor([1e-300, 0, 1e300, 3, 5e-324, -1, torch.inf], dtype=torch.float64)
    n = torch.tensor([140, 140, -149, -77, 149, 5000, -5000])
    with np.errstate(over="ignore"):
        exact = [torch.from_numpy(np.ldexp(a.cpu().numpy(), b.cpu().numpy())) for a, b in ((x, n), (y, n * 14))]
    torch.testing.assert_close([each.cpu() for each in compiled(function)(x, y, n)], exact, rtol=0, atol=0)


def test_casts_to_integers_are_accepted():
    def function(x, wide):
        copied = torch.zeros(4, dtype=torch.int16).copy_(x)
        return x.cumsum(0, dtype=torch.int32), x.long(), x.to(torch.uint8), copied, wide.int()

    inputs = torch.tensor([3.0, 5, 2.5, 6]), torch.tensor([-3.5, 5, 2, 6], dtype=torch.float64)
    result = warpsmith.optimize(function, inputs, device="sim")
    assert result.verdict.accepted, result.verdict.reason
    assert_same(result(*inputs), function(*inputs))
    with pytest.raises(warpsmith.InputError, match="negated view"):
        result(torch._neg_view(inputs[0]), inputs[1])


def test_casts_of_floats_that_do_not_fit_are_those_of_pytorch_on_a_gpu(device):
    def function(x):
        return [x.to(dtype) for dtype in (torch.int8, torch.uint8, torch.int16, torch.int32)]

    x, most = torch.tensor([torch.nan, torch.inf, 3e9, -3e9, 300.5]), 2**31 - 1
    expected = [[0, -1, -1, 0, 44], [0, 255, 0, 0, 44], [0, -1, -1, 0, 300], [0, most, most, -most - 1, 300]]
    for results in (compiled(function)(x), *([function(x)] if x.is_cuda else [])):
        assert [each.tolist() for each in results] == expected
