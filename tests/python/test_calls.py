"""What the backend checks at each call: overlap, offsets, tensors that are not plain memory, and PyTorch's switches."""

import contextlib
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import warpsmith
from support import assert_same, compiled, needs_gpu
from warpsmith.backend import FallbackWarning, compile_graph, parts


@pytest.fixture(autouse=True)
def tuned(monkeypatch):
    """The graph and the options of everything that the test has tuned."""
    calls, tune = [], parts.tune
    monkeypatch.setattr(parts, "tune", lambda *given: calls.append((given[0], given[3])) or tune(*given))
    return calls


def reasons_at_each_call(function, *calls, **more):
    """Each call cuts its arguments from one tensor. That tensor and the results must end as in eager mode."""
    fast, reasons = compiled(function, fallback=True, **more), []
    for cut in calls:
        ours = torch.randn(400)
        theirs = ours.clone()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_same((fast(*cut(ours)), ours), (function(*cut(theirs)), theirs))
        reasons.append(" ".join(str(each.message) for each in caught if each.category is FallbackWarning))
    return reasons


def test_a_later_call_may_overlap_what_it_writes(device):
    def function(x, y):
        x.copy_(x - y)
        return y + 1

    apart, row, between = reasons_at_each_call(
        function,
        lambda m: (m[:320].view(20, 16)[:, :8], m[320:328]),
        lambda m: (m[:320].view(20, 16)[:, :8], m[16:24]),
        lambda m: (m[:320].view(20, 16)[:, :8], m[8:16]),
    )
    assert (apart, between) == ("", "")
    assert "overlaps another" in row


def test_a_write_through_data_is_seen_through_another_argument(device):
    def function(x, y):
        x.data.mul_(2)
        return x + y

    reasons_at_each_call(function, lambda m: (m[8:108], m[:100]), lambda m: (m[:100], m[200:300]))


def doubled_without_gradients(x):
    with torch.no_grad():
        x.mul_(2)


@pytest.mark.parametrize("write", [doubled_without_gradients, lambda x: x.detach().mul_(2), lambda x: x.data.mul_(2)])
@pytest.mark.parametrize("needs_gradient", [True, False])
def test_a_backward_pass_recomputes_from_an_argument_as_it_was_before_a_write(write, needs_gradient):
    def function(x, w):
        y = (x * 3).sin() * w
        write(x)
        return y

    def step(run, x, w):
        x, w = x.clone().requires_grad_(needs_gradient), w.clone().requires_grad_()
        run(x, w).sum().backward()
        return x.detach(), x.grad, w.grad

    inputs = torch.randn(2, 5, 5)
    assert_same(step(compiled(function), *inputs), step(function, *inputs), strides=False)


def test_a_write_through_data_spares_an_earlier_step_that_saved_the_tensor():
    def clipped(w):
        w.data.clamp_(-1, 1)
        return w.sin()

    def step(run, w):
        w = w.clone().requires_grad_()
        (w.cos() + run(w) + run(w)).sum().backward()
        return w.detach(), w.grad, w._version

    w = torch.randn(9) * 2
    assert_same(step(compiled(clipped), w), step(clipped, w))


def test_a_view_of_an_argument_that_was_written_through_data_keeps_its_gradient():
    def function(x):
        x.data.mul_(2)
        return x[1:]

    x = torch.ones(8)[2:5].requires_grad_()
    compiled(function)(x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([2, 2, 2], [0, 1, 1])


def test_an_assignment_to_data_leaves_the_old_memory_alone():
    def function(x):
        x.data = x.data * 2
        return x + 1

    (reason,) = reasons_at_each_call(function, lambda m: (m[:8],))
    assert "other memory" in reason


def test_a_detached_view_of_another_result_needs_no_gradient():
    def function(x):
        y = x * 2
        return y, y.detach()[:2], y[1:].detach()

    y, *views = compiled(function)(torch.randn(3, 3, requires_grad=True))
    assert y.requires_grad and not any(view.requires_grad for view in views)
    assert [view.data_ptr() for view in views] == [y.data_ptr(), y[1:].data_ptr()]


def test_a_write_to_a_list_of_tensors_is_seen_through_another_argument(device):
    def function(x, y):
        torch._foreach_mul_([x], 2.0)
        return y + 1

    apart, together = reasons_at_each_call(function, lambda m: (m[:8], m[8:16]), lambda m: (m[:8], m[4:12]))
    assert not apart and "overlaps another" in together


def test_a_written_argument_may_overlap_itself():
    (reason,) = reasons_at_each_call(lambda x: x.add_(1) * 2, lambda m: (m.as_strided((4, 4), (2, 1)),))
    assert "elements may overlap" in reason


def test_an_overlap_that_was_compiled_holds_for_no_other(device):
    def function(a, b):
        a.add_(1)
        return b * 2

    fast, x = compiled(function), torch.zeros(12)
    assert fast(x[:6], x[4:10]).tolist() == [2, 2, 0, 0, 0, 0]
    with pytest.raises(warpsmith.Unsupported, match="share memory otherwise"):
        fast(x[:6], x[2:8])


def test_an_overlap_that_eager_mode_refuses_is_refused(device):
    x = torch.zeros(8)
    with pytest.warns(FallbackWarning), pytest.raises(RuntimeError, match="single memory location"):
        compiled(lambda a, b: a.add_(b), fallback=True)(x[:6], x[2:])


def test_as_strided_counts_from_the_start_of_the_storage(device):
    def reads(x):
        return x.as_strided((4,), (2,), 6) + 1

    def writes(x):
        x.as_strided((4,), (2,), 6).add_(1)

    calls = lambda m: (m[:16],), lambda m: (m[4:20],), lambda m: (m[8:24],)
    assert reasons_at_each_call(reads, *calls)[:2] == ["", ""]
    assert "starts elsewhere" in reasons_at_each_call(writes, *calls)[1]
    torch.compiler.reset()
    assert "outside of its operand" in reasons_at_each_call(writes, calls[2])[0]


def test_gradients_that_are_not_plain_memory(device):
    def function(x):
        return (x * 2).exp()

    fast, x = compiled(function, fallback=True), torch.randn(3, requires_grad=True)
    negated = torch.randn(3, dtype=torch.complex64).conj().imag
    for seed in (torch.randn(3), negated, torch._neg_view(torch.randn(3))):
        assert_same(*(torch.autograd.grad(f(x), x, seed) for f in (fast, function)))
    assert not torch.autograd.grad(fast(x).sgn().sum(), x)[0].any()
    with pytest.warns(FallbackWarning, match="wrapped"):
        assert_same(*(torch.autograd.grad(f(x), x, torch.eye(3), is_grads_batched=True) for f in (fast, function)))


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
@pytest.mark.parametrize("dynamic", [False, True])
def test_zeros_with_no_memory_inside_a_backward_pass(device, dynamic):
    def function(x, k):
        return (x * min(k, 3)).sgn().sum() + x[0]

    x = torch.randn(4, 3, requires_grad=True)
    options = {"device": "sim" if x.device.type == "cpu" else "cuda"}
    # Such zeros stay zeros when they are divided by 0, as in the gradient of this root.
    for run in (function, lambda x, k: (x * 0).sqrt().sgn()):
        fast = torch.compile(run, backend="warpsmith", dynamic=dynamic, options=options)
        assert_same(*(torch.autograd.grad(f(x, 7).sum() + x.sum(), x) for f in (fast, run)), strides=False)


def test_arguments_that_are_not_plain_memory(device):
    def function(x):
        return x.sin() * 2 + 1

    fast, x = compiled(function, fallback=True), torch.randn(4)
    assert_same(fast(x), function(x))
    with forward_ad.dual_level(), pytest.warns(FallbackWarning, match="dual"):
        assert_same(forward_ad.unpack_dual(fast(forward_ad.make_dual(x, torch.ones(4)))).tangent, x.cos() * 2)
    with pytest.warns(FallbackWarning, match="zeros"):
        assert_same(fast(torch._efficientzerotensor(4, device=device)), torch.ones(4))


@pytest.mark.parametrize(
    ("function", "dtypes", "message"),
    [
        (lambda a, b: a @ b, (torch.float16, torch.float32), "same dtype"),
        (lambda a, b: F.layer_norm(a, (20,), b[0]), (torch.float32, torch.float64), "type"),
        (lambda a, b: a.index_add(0, torch.arange(20, device=a.device), b), (torch.float32, torch.int64), "type"),
        (lambda a, b: a - b, (torch.float32, torch.bool), "bool"),
        (lambda a, b: a.clone().div_(b), (torch.int64, torch.int64), "can't be cast"),
    ],
)
@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_types_that_eager_mode_refuses_are_refused(device, function, dtypes, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(function, fallback=True)(*(torch.ones(20, 20, dtype=dtype) for dtype in dtypes))


@pytest.mark.parametrize(
    ("function", "dtype", "fitting", "too_large"),
    [
        (lambda x, value: x.clamp(min=value), torch.float32, -1e30, -1e300),
        (lambda x, value: x.masked_fill(x > 0, value), torch.float16, -1e4, -1e9),
        (lambda x, value: x + torch.full((20,), value, dtype=x.dtype), torch.float32, 1e30, 1e300),
        (lambda x, value: F.pad(x, (1, 1), value=value), torch.int8, 100, 300),
    ],
)
@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_a_number_that_eager_mode_finds_too_large_is_refused(device, function, dtype, fitting, too_large):
    x = torch.ones(20, dtype=dtype)
    for _ in range(2):
        assert_same(compiled(function, dynamic=False)(x, fitting), function(x, fitting))
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match="without overflow"):
            compiled(function, fallback=True, dynamic=False)(x, too_large)
        torch.compiler.reset()


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_a_lone_element_that_takes_a_large_number_excuses_no_longer_tensor():
    def function(x):
        return x + torch.full(x.shape, -1e8, dtype=x.dtype)

    fast, x = compiled(function, fallback=True, dynamic=False), torch.ones(4, dtype=torch.float16)
    assert_same(fast(x[:1]), function(x[:1]))
    with pytest.raises(RuntimeError, match="without overflow"):
        fast(x)


def test_a_large_number_that_eager_mode_takes_is_compiled(device):
    def function(x):
        return x * 1e9, x < 1e9

    x = torch.linspace(-1, 1, 20, dtype=torch.float16)
    assert_same(compiled(function)(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[:1][i],
        lambda x, i: x[0].expand(3, 3)[i],
        lambda x, i: x[:1].index_add(0, i, x[1:]),
        lambda x, i: torch.ops.aten.one_hot(i, 1),
    ],
)
def test_an_index_is_checked_where_it_moves_no_address(function):
    fast, x = compiled(function), torch.randn(3, 3)
    assert_same(fast(x, torch.tensor([0, 0])), function(x, torch.tensor([0, 0])))
    with pytest.raises(warpsmith.Error):
        fast(x, torch.tensor([0, 3]))


def test_an_optimized_function_runs_itself_where_its_kernels_do_not_apply():
    def function(x, y, z):
        x.mul_(2)
        return x + y + z.as_strided((4,), (2,), 0)

    result = warpsmith.optimize(function, (torch.randn(4), torch.randn(4), torch.randn(8)), device="sim")
    for cut, reason in (
        (lambda m: (m[8:12], m[12:16], m[:8]), None),
        (lambda m: (m[8:12], m[10:14], m[:8]), "overlaps another"),
        (lambda m: (m[16:20], m[20:24], m[4:12]), "as_strided"),
    ):
        ours = torch.randn(24)
        theirs = ours.clone()
        with pytest.warns(FallbackWarning, match=reason) if reason else warnings.catch_warnings():
            warnings.simplefilter("always" if reason else "error")
            assert_same((result(*cut(ours)), ours), (function(*cut(theirs)), theirs))


def test_an_optimized_function_heeds_a_later_switch():
    def function(x, w, places):
        return x[0].index_add(0, places, F.conv1d(x, w)[0])

    inputs = torch.randn(1, 2, 4), torch.randn(2, 2, 1), torch.tensor([1, 1])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        result = warpsmith.optimize(function, inputs, device="sim")
    for switch, reason in (
        (deterministic(), "atomics"),
        (torch.backends.cudnn.flags(enabled=True, allow_tf32=False), "TF32"),
    ):
        with switch, pytest.warns(FallbackWarning, match=reason):
            assert torch.equal(result(*inputs), function(*inputs))


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_deterministic_scatter_does_not_depend_on_the_order_of_its_updates(device, tuned, dtype):
    def function(base, rows, updates):
        return base.index_add(0, rows, updates)

    base, rows = torch.randn(6, 4, dtype=dtype), torch.randint(5, (200,))
    updates = torch.randn(200, 4, dtype=dtype) * torch.tensor([1, 1e-30, 1e30, 1], dtype=dtype)
    rows[:5] = torch.tensor([0, 1, 2, 2, 3])
    updates[:5, 3] = torch.tensor([torch.inf, -torch.inf, torch.inf, -torch.inf, torch.nan])
    base[:, 1], order = 0, torch.randperm(200)
    expected = function(base.double(), rows, updates.double()).to(dtype)
    with deterministic():
        fast = compiled(function)
        first, second = fast(base, rows, updates), fast(base, rows[order], updates[order])
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(first, expected, rtol=1e-12 if dtype == torch.float64 else 2e-7, atol=0, equal_nan=True)
    assert [options.deterministic for _, options in tuned] == [True]


def test_a_deterministic_prod_of_floats_stays_with_pytorch():
    x, places = torch.rand(4), torch.tensor([0, 0, 1, 1])
    with deterministic(), pytest.warns(FallbackWarning, match="deterministic"):
        got = compiled(lambda x: x.scatter_reduce(0, places, x, "prod"), fallback=True)(x)
    assert_same(got, x.scatter_reduce(0, places, x, "prod"))


def test_a_switch_takes_effect_in_either_pass_after_the_first_call(device, tuned):
    fast = compiled(lambda x, w: F.conv1d(x, w))
    x, w = torch.randn(1, 2, 5), torch.randn(2, 2, 1, requires_grad=True)
    for forward, backward in ((True, True), (False, True), (True, False), (False, False)):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=forward):
            y = fast(x, w)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=backward):
            y.backward(torch.ones_like(y))
    assert ["tf32" in str(graph) for graph, _ in tuned] == [True, True, False, False]


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_every_mode_is_taken():
    for mode in torch._inductor.list_mode_options():
        assert torch.compile(lambda x: x + 1, backend=compile_graph, mode=mode)(torch.ones(1)) == 2


@needs_gpu
@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_cuda_graphs_keep_eager_modes_rules(mode):
    def function(x):
        return (x - x.mean(0)).softmax(1).sum(0).cumsum(0)

    fast = torch.compile(function, backend=compile_graph, mode=mode)
    inputs = [torch.randn(512, 300, device="cuda") for _ in range(3)]
    kept = fast(inputs[0])
    for x in inputs[1:] * 6:
        assert_same(fast(x.normal_()), function(x))
    assert_same(kept, function(inputs[0]))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = fast(inputs[1])
    inputs[1].normal_()
    graph.replay()
    assert_same(captured, function(inputs[1]))
