"""Sizes that vary: one schedule serves a range of them."""

import contextlib
import functools
import logging
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import warpsmith
from support import assert_same
from warpsmith.backend import FallbackWarning

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def dynamic(request, monkeypatch):
    """Compiles with symbolic sizes. `.log` has a line for each schedule that was made."""

    def compiled(function, **options):
        options |= {"device": "sim"} if request.param == "cpu" else {}
        return torch.compile(function, backend="warpsmith", dynamic=True, options={"fallback": False} | options)

    compiled.log = []
    monkeypatch.setattr(logging.getLogger("warpsmith"), "info", lambda text, *parts: compiled.log.append(text % parts))
    torch.set_default_device(request.param if request.param == "cuda" else None)
    yield compiled
    torch.set_default_device(None)


def test_a_float_and_its_wider_index_pass_between_warps(dynamic):
    x = torch.randn(65, 65).bfloat16()
    assert_same(dynamic(lambda x: x.argmax(0))(x), x.argmax(0))
    assert dynamic.log[0].startswith("one schedule serves"), dynamic.log


def test_a_batch_compiles_once(dynamic):
    def function(x, gain):
        return F.rms_norm(x, (24,), gain), x.mean(0)

    fast = dynamic(function)
    for rows in (5, 2, 17, 64, 97):
        inputs = torch.randn(rows, 24), torch.randn(24)
        assert_same(fast(*inputs), function(*inputs))
    assert len(dynamic.log) == 1, dynamic.log


def test_a_size_joins_once_it_has_varied(dynamic):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    fast = dynamic(function)
    for length in (20, 33, 21, 57, 40):
        inputs = [torch.randn(1, 2, length, 16).bfloat16() for _ in range(3)]
        assert_same(fast(*inputs), function(*inputs), strides=False)
    assert [line.startswith("one schedule") for line in dynamic.log] == [True, True], dynamic.log


def test_training_with_two_sizes(dynamic):
    model = nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 12))

    def loss(tokens):
        return F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())

    fast = dynamic(loss)
    for count, shape in enumerate([(2, 5), (3, 7), (4, 6), (2, 9), (5, 3)]):
        tokens = torch.randint(9, shape)
        assert_same(*(torch.autograd.grad(f(tokens), list(model.parameters())) for f in (fast, loss)))
        if count == 1:
            dynamic.log.clear()
    assert dynamic.log == []


def test_the_gradient_of_a_max_pool_has_a_family(dynamic):
    def loss(x):
        return F.max_pool2d(x, (3, 2), 2, (1, 0), (1, 2)).sin().sum() + F.adaptive_max_pool2d(x, (2, 3)).sin().sum()

    fast = dynamic(loss)
    for batch in (3, 9):
        x = torch.randn(batch, 1, 5, 7, requires_grad=True)
        assert_same(*(torch.autograd.grad(f(x), x) for f in (fast, loss)))
    assert [line for line in dynamic.log if "one schedule serves" not in line] == []


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
def test_parts_between_fallbacks_have_families_too(dynamic):
    def function(x):
        x.mul_(2)
        return torch.special.legendre_polynomial_p(x.sin(), 2).cumsum(0)

    fast = dynamic(function, fallback=True)
    for length in (12, 30, 19):
        x = torch.randn(length)
        assert_same(fast(x.clone()), function(x))
    assert len(dynamic.log) == 2, dynamic.log


def assert_settles(dynamic, function, calls, settled_after=1):
    """Every call gives eager's result, from a member that the first calls made."""
    fast = dynamic(function)
    for count, arguments in enumerate(calls, 1):
        assert_same(fast(*arguments), function(*arguments), strides=False)
        if count == settled_after:
            assert all(line.startswith("one schedule") for line in dynamic.log), dynamic.log
            dynamic.log.clear()
    assert dynamic.log == []


def test_formulas_of_a_size(dynamic):
    def function(x):
        n = x.shape[0]
        counted = torch.arange(90.0, device=x.device)[(x[:, 0] < 9).cumsum(0), None]
        return (
            x * n**-0.5 * (n % 3),
            x[x.argmax(0)] + x[n // 2 :].var(0),
            x.roll(n // 3, 0) + counted,
            x[1::2] * max(n, 30),
        )

    assert_settles(dynamic, function, [(torch.randn(rows, 4),) for rows in (20, 39, 15, 24, 64)])


def test_integer_arguments_are_symbols(dynamic):
    def function(x, step):
        mask = torch.arange(9, device=x.device) <= step
        return x * (step % 2), x[step % 7] + step // 3, mask * x.half() * (step > 4)

    calls = [(torch.randn(9, 9), step) for step in (3, 4, 5, 6, 17, 4000)]
    assert_settles(dynamic, function, calls, settled_after=2)


def test_an_integer_that_python_divides_by(dynamic):
    def function(x, step):
        return x * (1 / (1 - 0.9**step)) + 7 // step

    assert_settles(dynamic, function, [(torch.randn(5), step) for step in (3, 4, 1, 90)], settled_after=2)


def test_a_number_that_overflows_at_the_end_of_a_range(dynamic):
    x = torch.randn(3)
    assert_same(dynamic(lambda x, step: x * 0.5**step)(x, -3), x * 8)


def test_an_integer_position_is_kept_in_range(dynamic):
    def function(x, position):
        return x[position] * 2

    fast, x = dynamic(function, fallback=True), torch.arange(6.0)
    for position in (2, 3, 5, 1):
        assert_same(fast(x, position), function(x, position))
    assert [line.startswith("one schedule") for line in dynamic.log] == [True, True], dynamic.log
    # Newer releases of PyTorch raise before the backend is called.
    falls_back = pytest.warns(FallbackWarning, match="out of range")
    with (
        falls_back if torch.__version__ < "2.16" else contextlib.nullcontext(),
        pytest.raises(IndexError, match="out of"),
    ):
        fast(x, 6)


def test_the_gradient_of_a_reflection_is_not_judged_under_its_padding(dynamic):
    def function(x):
        return F.pad(x, (3, 2), "reflect")

    x = torch.randn(1, 5, requires_grad=True)
    assert_same(*(torch.autograd.grad(run(x), x, torch.arange(10.0)[None]) for run in (dynamic(function), function)))
    assert [" from 4 to " in line for line in dynamic.log] == [True, True], dynamic.log


def test_a_tiny_program_has_one_member_for_all_row_lengths(dynamic):
    assert_settles(dynamic, lambda x: x.softmax(1), [(torch.randn(1, n),) for n in (16, 17, 24, 9)])


def test_the_diagonal_of_two_sizes(dynamic):
    fast = dynamic(lambda a: a.trace())
    for shape in [(5, 9), (6, 10), (9, 5), (7, 7), (30, 2)]:
        a = torch.randn(shape)
        assert_same(fast(a), a.trace())


def test_strided_convolutions_and_pooling(dynamic):
    def function(x, w):
        y = F.conv2d(x, w, stride=2, padding=1)
        return F.max_pool2d(y, 2), F.adaptive_avg_pool2d(y, (3, 2))

    w = torch.randn(4, 2, 3, 3)
    # PyTorch's own rule for a pooling's shape guards the parity of its input's sides, so those stay odd.
    calls = [(torch.randn(1, 2, *plane), w) for plane in [(13, 17), (17, 21), (14, 22), (21, 18), (18, 29)]]
    assert_settles(dynamic, function, calls, settled_after=2)


def test_five_sizes_and_labels_among_one_of_them(dynamic):
    def function(x, labels):
        return F.cross_entropy(x.sum((2, 3, 4)), labels)

    shapes = [(2, 5, 3, 4, 6), (3, 6, 4, 5, 7), (4, 3, 2, 5, 6), (2, 9, 3, 3, 3)]
    calls = [(torch.randn(shape), torch.full(shape[:1], shape[1] - 1)) for shape in shapes]
    assert_settles(dynamic, function, calls, settled_after=2)


def test_a_growing_cache_compiles_nothing(dynamic):
    def step(x, keys, values):
        keys, values = torch.cat([keys, x], 2), torch.cat([values, x], 2)
        return F.scaled_dot_product_attention(x, keys, values), keys, values

    calls = [[torch.randn(1, 2, length, 16) for length in (1, n, n)] for n in range(4, 40, 3)]
    assert_settles(dynamic, step, calls, settled_after=2)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_view_of_a_written_argument_starts_where_it_does(dynamic, with_gradients):
    def function(x):
        x[1:] += 1
        return x.view(-1, x.shape[-1])[2:]

    def outcome(run, rows, skipped):
        whole = torch.arange(rows * 21.0).view(rows, 3, 7).requires_grad_(with_gradients)
        view = run(x := whole.clone()[skipped:])
        return view, view.storage_offset(), x, with_gradients and torch.autograd.grad(view.square().sum(), whole)

    fast = dynamic(function)
    for layout in [(5, 1), (7, 2)]:
        torch.testing.assert_close(outcome(fast, *layout), outcome(function, *layout))


def test_positions_that_index_a_growing_mask_compile_nothing(dynamic):
    def step(mask, cache):
        positions = torch.arange(cache.shape[0] + 1, device=mask.device)
        return mask[torch.zeros_like(positions), positions][1:] * cache

    assert_settles(dynamic, step, [(torch.randn(1, n + 1), torch.randn(n)) for n in (5, 6, 9, 17, 40, 200)], 2)


def test_a_size_that_must_be_a_number_is_pinned(dynamic):
    def function(x):
        return x * int(x.shape[1] * 0.3)

    assert_settles(dynamic, function, [(torch.randn(shape),) for shape in [(4, 10), (5, 21), (9, 21), (12, 21)]], 2)


def test_optimize_takes_each_side_of_a_guard(tmp_path):
    def function(x):
        return x.exp() * (-x.shape[0] % 4) if x.shape[0] in (1, 13) or x.shape[0] % 5 == 0 else x.sin()

    result = warpsmith.optimize(function, (torch.randn(7),), dynamic_shapes=({0: Dim("n", max=24)},), device="sim")
    assert "n = 13" in result.verdict.domain
    for n in range(1, 25):
        x = torch.randn(n)
        assert_same(result(x), function(x))
    result.export(tmp_path, training=False)
    module = runpy.run_path(str(tmp_path / "model_new.py"))
    plan_for = functools.partial(module["_plan_for"], module["_INFERENCE"])
    kernels = {n: plan_for([[n]], ["launches"])["launches"][0]["kernel"] for n in (4, 6, 10, 13)}
    assert kernels[4] == kernels[6] and len(set(kernels.values())) == 3


def test_optimize_leaves_out_sizes_at_which_there_is_no_problem():
    result = warpsmith.optimize(
        lambda x: x.view(-1, 4).sum(1), (torch.randn(12),), dynamic_shapes=({0: Dim("n", min=8, max=40)},)
    )
    assert result.verdict.domain == "n from 8 to 40 in steps of 4"


def test_optimize_covers_declared_ranges():
    def function(x, shifted):
        return (x * shifted[1:]).softmax(0)

    n = Dim("n", min=2, max=50)
    result = warpsmith.optimize(function, (torch.randn(6), torch.randn(7)), dynamic_shapes=({0: n}, {0: n + 1}))
    assert (result.verdict.outcome, result.verdict.domain) == ("accepted", "n from 2 to 50")
    inputs = torch.randn(50), torch.randn(102)[::2]
    assert_same(result(*inputs), function(*inputs))
    for lengths in [(51, 52), (9, 9)]:
        with pytest.raises(warpsmith.InputError, match="verified for n from 2 to 50"):
            result(*map(torch.randn, lengths))


def test_a_saved_program_brings_its_own_ranges(tmp_path):
    model = nn.LayerNorm(4)
    program = torch.export.export(model, (torch.randn(3, 4),), dynamic_shapes=({0: Dim("n", max=100)},))
    torch.export.save(program, tmp_path / "norm.pt2")
    result = warpsmith.optimize(tmp_path / "norm.pt2", device="sim")
    x = torch.randn(100, 4)
    assert_same(result(x), model(x))


def test_sizes_too_large_to_simulate_are_judged_on_the_same_code():
    result = warpsmith.optimize(torch.relu, torch.randn(4, 300), dynamic_shapes=[{0: Dim("n", min=4, max=1 << 16)}])
    assert result.verdict.accepted
    assert "the same code ran at" in str(result)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (({0: Dim("n")},), "arranged as the inputs are"),
        (({2: Dim("n")}, None), "axis 2 of in0"),
        (({0: Dim.AUTO}, None), "a named torch.export.Dim"),
        (({0: Dim("n"), 1: Dim("n")}, None), "both 2 and 3"),
        (({0: 2 * Dim("n")}, None), "the size n itself"),
        (({0: Dim("n", min=5)}, None), "outside"),
        (({1: Dim("n", max=40)}, None), "holds only where n == 3"),
        (({1: Dim("n", max=40)}, {0: Dim("m", max=40)}), "declare those dimensions with one Dim"),
    ],
)
def test_bad_dynamic_shapes(shapes, cause):
    with pytest.raises(warpsmith.InputError, match=cause):
        warpsmith.optimize(torch.add, (torch.randn(2, 3), torch.randn(3)), dynamic_shapes=shapes)
