"""A quick run of the differential fuzzer, and a fault that it must find and shrink."""

import functools
import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fuzz.differential.checking import check
from fuzz.differential.generating import generate
from fuzz.differential.programs import Argument, Call, Program, Step
from fuzz.differential.shrinking import shrink
from torch.overrides import TorchFunctionMode

from warpsmith.judging.reference import Reference


def test_a_quick_run_finds_nothing():
    command = [sys.executable, "-m", "fuzz.differential", "--seeds", "0:12"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "12 right" in done.stdout


class WithBadSigmoid(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 1.001 if func is torch.Tensor.sigmoid else result


def test_a_small_error_is_found_and_shrunk(monkeypatch):
    def faulty(function, **_):
        def run(*arguments):
            with WithBadSigmoid():
                return function(*arguments)

        return run

    monkeypatch.setattr(torch, "compile", faulty)
    checked = functools.partial(check, device="sim")
    programs = (each for each in map(generate, range(400)) if len(each.steps) > 2 and "sigmoid" in each.function())
    program = next(itertools.dropwhile(lambda each: checked(each) is None, programs))
    small, failure = shrink(program, checked(program), checked, 60)
    assert failure.kind == "wrong"
    assert [step.text for step in small.steps] == ["{0}.sigmoid()"] and len(small.calls) == 1
    exec(small.script("sim"), {})


@pytest.mark.parametrize(("lost_bits", "kind"), [(0, None), (9, "wrong")])
def test_a_matmul_may_be_summed_in_any_order_but_not_from_shorter_operands(monkeypatch, lost_bits, kind):
    def reordered(function, **_):
        def run(x, k):
            x = (x.view(torch.int32) >> lost_bits << lost_bits).view(torch.float32)
            return [(sum(row[:, None] * row for row in x.flip(0)).abs() + 1).rsqrt()]

        return run

    monkeypatch.setattr(torch, "compile", reordered)
    # The result comes mostly from sums that cancel.
    steps = Step("v0", "{0}.mT @ {0}", ("x0",)), Step("v1", "({0}.abs() + 1).rsqrt()", ("v0",))
    call = Call(0, {"x0": Argument("x0", (40, 64), (64, 1), 0)}, 0, 8.0, 0.0)
    failure = check(Program({"x0": "f32"}, steps, ("v1",), (call,)), "sim")
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize("dynamic, sign", [(False, "did not accept"), (True, "each shape is compiled by itself")])
def test_a_rejection_that_a_fallback_hides_is_found(monkeypatch, dynamic, sign):
    right = Reference.of

    def wrong(function, *rest):
        return right(lambda *inputs: [-y for y in function(*inputs)], *rest)

    monkeypatch.setattr(Reference, "of", wrong)
    call = Call(0, {"x0": Argument("x0", (5, 3), (3, 1), 0)}, 0, 1.0, 0.0)
    program = Program({"x0": "f32"}, (Step("v0", "{0}.cosh() * 1.375", ("x0",)),), ("v0",), (call,), dynamic)
    failure = check(program, "sim")
    assert failure.kind == "refusal" and sign in failure.detail


def test_only_an_error_that_every_backend_gets_is_untraceable(monkeypatch):
    call = Call(0, {"x0": Argument("x0", (5, 3), (3, 1), 0)}, 0, 1.0, 0.0)
    # Eager mode lets an integer tensor take a value that needs gradients, and Dynamo's fake tensors don't.
    steps = Step("v0", "{0}.argsort()", ("x0",)), Step(None, "{0}[1] = {1}.sum()", ("v0", "x0"))
    assert check(Program({"x0": "f32"}, steps, (), (call,), gradients=True), "sim").kind == "untraceable"
    monkeypatch.setattr("warpsmith.backend.Substituted", None)
    assert check(Program({"x0": "f32"}, steps[:1], ("v0",), (call,)), "sim").kind == "crash"


@pytest.mark.parametrize(("lost_bits", "kind"), [(0, None), (9, "wrong")])
def test_a_sum_that_cancels_may_be_taken_in_order_but_not_of_shorter_terms(monkeypatch, lost_bits, kind):
    def in_order(function, **_):
        return lambda x, k: [sum((x.view(torch.int32) >> lost_bits << lost_bits).view(torch.float32).diagonal())]

    monkeypatch.setattr(torch, "compile", in_order)
    calls = tuple(Call(seed, {"x0": Argument("x0", (32, 33), (33, 1), 0)}, 0, 1.0, 0.0) for seed in range(300))
    failure = check(Program({"x0": "f32"}, (Step("v0", "{0}.trace()", ("x0",)),), ("v0",), calls), "sim")
    assert (failure and failure.kind) == kind


def test_a_saved_value_that_no_kernel_reads_limits_the_sizes_that_are_judged():
    # The gradient is zero, and the saved weights grow with the cube of the size.
    steps = (
        Step("v0", "{0}.floor()[:, None] * {0}.floor()", ("x0",)),
        Step("v1", "F.scaled_dot_product_attention(*[{0}[None, None]] * 3)", ("v0",)),
    )
    calls = tuple(Call(0, {"x0": Argument("x0", (rows, 33), (33, 1), 0)}, 0, 1.0, 0.0) for rows in (9, 6))
    assert check(Program({"x0": "f32"}, steps, ("v1",), calls, dynamic=None, gradients=True), "sim") is None
