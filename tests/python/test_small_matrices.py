"""Factorisations in registers, compaction and assertions, on the simulator."""

import pytest
import torch

import warpsmith
from support import SIM, assert_same, on_evaluator, on_simulator
from warpsmith import _engine
from warpsmith._engine import KernelFault, Unsupported
from warpsmith.problems.problem import from_callable


def regions(function, *inputs):
    return len(_engine.explain(from_callable(function, inputs).graph, SIM)["regions"])


def definite(count, order):
    a = torch.randn(count, order, order)
    return a @ a.mT + torch.eye(order)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_pivoting(order):
    a = torch.eye(order)[torch.rand(40, order).argsort(1)] + 1e-9 * torch.randn(40, order, order)
    b = torch.randn(40, order)

    def function(a, b):
        return torch.linalg.inv(a), torch.linalg.det(a), torch.linalg.solve(a, b)

    assert_same(on_simulator(function, a, b), list(function(a, b)))


def test_singular_and_special_matrices():
    a = torch.randn(36, 3, 3)
    for n in range(9):
        a[n, n // 3, n % 3], a[9 + n, n // 3, n % 3] = torch.nan, torch.inf
    for n in range(3):
        a[18 + n, :, n], a[21 + n, n] = 0, 0

    def function(a):
        inverse, info = torch.linalg.inv_ex(a)
        return torch.linalg.det(a), info, inverse.isfinite().flatten(1).all(1), torch.linalg.cholesky_ex(a[18:]).info

    assert_same(on_simulator(function, a), list(function(a)))


@pytest.mark.parametrize(
    "function", [torch.linalg.inv, torch.linalg.cholesky, lambda a: torch.linalg.solve(a, a[..., 0])]
)
def test_what_eager_mode_refuses_stops_the_kernel(function):
    a = definite(5, 3)
    fast = warpsmith.optimize(lambda a: function(a), a, fallback=False)
    assert_same(fast(a), function(a))
    a[3] = 0
    with pytest.raises(KernelFault):
        fast(a)


def test_what_is_not_written_out_stays_with_pytorch():
    with pytest.raises(Unsupported, match="7 by 7"):
        on_evaluator(torch.linalg.det, torch.randn(2, 7, 7))
    with pytest.raises(Unsupported, match="LU factors"):
        on_evaluator(torch.ops.aten._linalg_det, torch.randn(2, 3, 3))


def test_a_chain_of_small_matrices_is_one_kernel():
    def function(a, v):
        rotation = a
        for _ in range(2):
            rotation = (rotation + torch.linalg.inv(rotation).mT) / 2
        turned = (rotation @ a.mT @ v[..., None])[..., 0]
        return torch.cholesky_solve(torch.linalg.cross(turned, v)[..., None], torch.linalg.cholesky(a))

    inputs = definite(70, 3), torch.randn(70, 3)
    assert regions(function, *inputs) == 1
    assert_same(on_simulator(function, *inputs), [function(*inputs)])


def test_a_chain_of_scatters_copies_nothing_unless_its_middle_is_read():
    def chain(x, a, b, f):
        first = x.index_add(0, a, f)
        return first, first.index_add(0, b, -f)

    inputs = torch.randn(50, 3), torch.randint(50, (300,)), torch.randint(50, (300,)), torch.randn(300, 3)
    for function in (chain, lambda *x: chain(*x)[1:], lambda *x: (torch.mul(*chain(*x)),)):
        assert_same(on_simulator(function, *inputs), list(function(*inputs)))
    assert regions(lambda *x: chain(*x)[1], *inputs) == 2


@pytest.mark.parametrize("shape", [(1,), (32,), (7, 45), (3, 5, 70)])
@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_compaction(shape, share):
    def function(x):
        return torch.nonzero_static(x, size=100, fill_value=-7)

    x = torch.rand(shape) < share
    assert_same(on_simulator(function, x), [function(x)], 0)


def test_an_assertion_stops_the_kernels_whatever_they_return():
    def function(x, unrelated):
        torch._assert_async((x > 0).all(), "x must be positive")
        return unrelated + 1

    x, unrelated = torch.rand(9) + 1, torch.randn(4, 5)
    fast = warpsmith.optimize(function, (x, unrelated), fallback=False)
    assert_same(fast(x, unrelated), unrelated + 1)
    x[7] = -1
    with pytest.raises(KernelFault, match="x must be positive"):
        fast(x, unrelated)


def test_an_assertion_in_a_loop_is_not_dropped():
    def step(x):
        torch._assert_async(x.sum() > 0, "in a step")
        return (x * 2,)

    problem = from_callable(lambda x: torch.while_loop(lambda x: x.sum() < 9, step, (x,)), torch.ones(2))
    assert "has an assertion" in problem.fallbacks[0].reason
