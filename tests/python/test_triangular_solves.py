"""Triangular solves: every form, what they must not read, and their error beside eager mode's."""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F

import warpsmith
from support import assert_same, compiled, first_schedule, gradients_of, on_evaluator, on_simulator
from warpsmith._engine import Unsupported

solve = torch.linalg.solve_triangular
solve_lower = functools.partial(solve, upper=False)
BOTH = (False, True)


def triangle(*shape: int, upper: bool = False, unitriangular: bool = False) -> torch.Tensor:
    """Well conditioned, with NaN in all that a solve must not read."""
    order = shape[-1]
    read = torch.ones(order, order, dtype=torch.bool).tril(-unitriangular)
    a = torch.randn(*shape, order) / order + torch.eye(order) * 2
    return a.where(read.mT if upper else read, torch.nan)


@pytest.mark.parametrize(("upper", "left", "unitriangular"), list(itertools.product(BOTH, repeat=3)))
def test_every_form(upper: bool, left: bool, unitriangular: bool) -> None:
    function = functools.partial(solve, upper=upper, left=left, unitriangular=unitriangular)
    for order, of_a, of_b in [(0, (), ()), (1, (), ()), (2, (3,), (3,)), (5, (2, 1), (3,)), (19, (), (2,))]:
        a = triangle(*of_a, order, upper=upper, unitriangular=unitriangular)
        b = torch.randn(*of_b, *((order, 3) if left else (3, order)))
        assert_same(on_evaluator(function, a, b), function(a, b))


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
@pytest.mark.parametrize(("upper", "transpose"), list(itertools.product(BOTH, repeat=2)))
def test_the_older_operator(upper: bool, transpose: bool) -> None:
    function = functools.partial(torch.triangular_solve, upper=upper, transpose=transpose)
    for columns in (4, 0):
        b, a = torch.randn(2, 6, columns), triangle(6, upper=upper)
        assert_same(on_evaluator(function, b, a), list(function(b, a)))


def test_gradients() -> None:
    function = gradients_of(solve_lower, [True, True])
    a, b = triangle(2, 11), torch.randn(11, 4)
    assert_same(on_evaluator(function, a, b), function(a, b), strides=False)


def test_nan_reaches_only_later_rows() -> None:
    a, b = triangle(2, 12), torch.randn(2, 12, 3)
    a[0, 6, 2] = b[1, 5, 1] = torch.nan
    assert_same(on_simulator(solve_lower, a, b), solve_lower(a, b))


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, 0.0, -0.0])
def test_an_infinite_coefficient_or_a_zero_pivot_spreads_as_in_substitution(value: float) -> None:
    a, b = torch.randn(200, 6, 6), torch.randn(200, 6, 2)
    a[:, 2, 0 if value else 2] = value
    expected = torch.zeros_like(b)
    for row in range(6):
        expected[:, row] = (b[:, row] - (a[:, row, :row, None] * expected[:, :row]).sum(1)) / a[:, row, row, None]
    assert expected[:, 5].isinf().any() and expected[:, 5].isnan().any()
    assert_same(on_evaluator(solve_lower, a, b), expected, strides=False)


@pytest.mark.parametrize(("order", "upper", "unitriangular"), [(64, False, True), (21, True, False)])
def test_the_judge_accepts_the_kernels_with_infinities_too(
    device: torch.device, order: int, upper: bool, unitriangular: bool
) -> None:
    def function(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return solve(a, b, upper=upper, unitriangular=unitriangular)

    a, b = triangle(2, order, upper=upper, unitriangular=unitriangular), torch.randn(2, order, 32)
    result = warpsmith.optimize(function, (a, b), device="sim" if device.type == "cpu" else "auto")
    assert_same(result(a, b), function(a, b))


@pytest.mark.parametrize(("order", "sides"), [(150, 3), (7, 1), (10, 200)])
def test_long_triangles_go_in_blocks_and_any_number_of_sides_in_one_kernel(order: int, sides: int) -> None:
    a, b = triangle(3, order), torch.randn(3, order, sides)
    assert "\nloop" not in first_schedule(solve_lower, a, b)
    assert_same(on_simulator(solve_lower, a, b), solve_lower(a, b))


def test_a_batch_that_varies() -> None:
    fast = torch.compile(solve_lower, backend="warpsmith", dynamic=True, options={"device": "sim", "fallback": False})
    for batch in (2, 3):
        a, b = triangle(batch, 5), torch.randn(batch, 5, 4)
        assert_same(fast(a, b), solve_lower(a, b))


def test_transformers_chunked_gated_delta_rule() -> None:
    model = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")

    def function(*tensors: torch.Tensor) -> torch.Tensor:
        return model.torch_chunk_gated_delta_rule(*tensors, use_qk_l2norm_in_kernel=True)[0]

    inputs = *torch.randn(3, 1, 60, 1, 8), -torch.rand(1, 60, 1), torch.rand(1, 60, 1)
    assert_same(compiled(function)(*inputs), function(*inputs), strides=False)


def test_ill_conditioned_systems_lose_no_more_than_in_eager_mode() -> None:
    eye, ones, places = torch.eye(64).double(), torch.ones(64, 64), torch.linspace(0, 1, 64).double()
    keys = F.normalize(torch.randn(128) + 0.05 * torch.randn(64, 128), dim=1)
    gaussian_process = torch.linalg.cholesky((-20 * (places[:, None] - places) ** 2).exp() + 1e-8 * eye)
    systems = [eye + 2 * (keys @ keys.mT).tril(-1), eye - 0.3 * ones.tril(-1), torch.randn(64, 64), gaussian_process]
    a = torch.stack(systems).float().tril()
    # The inverse cancels most on a right side whose solution is small.
    b = torch.cat([torch.randn(4, 64, 4), a @ torch.randn(4, 64, 4)], dim=2)
    exact = solve_lower(a.double(), b.double())
    ours, eager = ((x - exact).norm(dim=1) for x in (on_simulator(solve_lower, a, b)[0], solve_lower(a, b)))
    assert (ours <= eager.maximum(2**-24 * exact.norm(dim=1))).all() and (eager > 1000 * ours).any()


@pytest.mark.parametrize(
    ("order", "dtype", "reason"), [(257, torch.float32, "the limit is 256"), (4, torch.float64, "only float32")]
)
def test_what_stays_with_pytorch(order: int, dtype: torch.dtype, reason: str) -> None:
    with pytest.raises(Unsupported, match=f"linalg_solve_triangular.*{reason}"):
        on_evaluator(solve_lower, torch.eye(order, dtype=dtype), torch.ones(order, 2, dtype=dtype))
