"""Decides whether the backend gets a program right. It uses only torch.compile, its warnings and its log."""

import contextlib
import logging
import random
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .programs import Call, Program
from .running import InFloat64, Outcome, function_of, run

# It reads messages, so that it can test any release. The last is the verdict on a member of a family.
_REFUSAL = re.compile(r"did not accept|rejected|at the sizes \([\d, ]+\): ")
_NOISY_RUNS = 200
_GAIN = 3
UNTRACEABLE = "untraceable"


@dataclass(frozen=True)
class Failure:
    kind: str  # "wrong", "crash" or "refusal"; or UNTRACEABLE, which no backend can fix
    detail: str


def check(program: Program, device: str) -> Failure | None:
    """`device` is "sim" or "cuda"."""
    torch.compiler.reset()
    place = "cpu" if device == "sim" else device
    eager = function_of(program)
    options: dict[str, Any] = {"device": device, "budget": 0}
    fast = torch.compile(function_of(program), backend="warpsmith", dynamic=program.dynamic, options=options)
    for number, call in enumerate(program.calls, 1):
        try:
            expected = run(program, call, eager, place)
        except (RuntimeError, IndexError):
            # Eager mode refuses it: an index is past this call's sizes, or only the CPU's kernels take an operand.
            return None
        with _messages() as messages:
            try:
                got = run(program, call, fast, place)
            except Exception as error:
                if _fails_in_dynamo(program, place):
                    return Failure(UNTRACEABLE, "")
                return Failure("crash", f"call {number} raises {type(error).__name__}: {str(error).strip()[:400]}")
        if difference := _difference(program, call, got, expected):
            return Failure("wrong", f"in call {number}, {difference}")
        if refusal := next(filter(_REFUSAL.search, messages), None):
            return Failure("refusal", f"in call {number}, {refusal}")
    return None


def _fails_in_dynamo(program: Program, place: str) -> bool:
    """Whether torch.compile raises with a backend that only runs the graph."""
    torch.compiler.reset()
    traced = torch.compile(function_of(program), backend="eager", dynamic=program.dynamic)
    try:
        for call in program.calls:
            run(program, call, traced, place)
    except torch._dynamo.exc.TorchDynamoException:
        return True
    return False


@contextlib.contextmanager
def _messages() -> Iterator[list[str]]:
    messages: list[str] = []

    class Keeping(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    log, handler = logging.getLogger("warpsmith"), Keeping()
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield messages
        messages += [str(each.message) for each in caught]
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _difference(program: Program, call: Call, got: Outcome, expected: Outcome) -> str | None:
    for name, theirs in expected.tensors.items():
        ours = got.tensors[name]
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{name} is {ours.dtype}{list(ours.shape)}, and eager's is {theirs.dtype}{list(theirs.shape)}"
    if got.sharing != expected.sharing:
        return f"the memories and results share storages as {got.sharing}, and eager's as {expected.sharing}"
    return _beyond_rounding(program, call, got.tensors, expected.tensors)


def _bits_of(program: Program) -> int:
    """The precision of the narrowest float type that the program uses."""
    names = {*program.inputs.values(), *re.findall(r"\w+", program.function())}
    if program.autocast or "bf16" in names:
        return 8
    # Integers that meet a Python float become float32.
    return (
        11
        if "f16" in names
        else 24
        if names & {"f32", "int32", "argmax", "argsort", "bucketize", "any", "one_hot"}
        else 50
    )


def _beyond_rounding(
    program: Program, call: Call, got: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]
) -> str | None:
    """An element is right if it is near eager's, or if rounding can move the float64 result about as far. That also
    excuses the other side of a jump, as in an argmax over a near tie."""
    bits = _bits_of(program)
    suspects = {}
    for name, theirs in expected.items():
        near = (got[name].double() - theirs.double()).abs() <= _slack(theirs, bits)
        if (suspect := ~near & theirs.isfinite()).any():
            suspects[name] = suspect
    if not suspects:
        return None
    wide, rng = function_of(program, wide=True), random.Random(call.seed)
    exact = run(program, call, wide, "cpu", InFloat64()).tensors
    rounded = expected
    for number in range(_NOISY_RUNS):
        for name in suspects:
            moved = (rounded[name].double() - exact[name].double()).abs().nan_to_num(torch.inf)
            allowed = _GAIN * moved + _slack(expected[name], bits)
            if expected[name].is_floating_point():
                # A sum that cancels is as uncertain as its neighbours are, whatever it happened to lose here.
                allowed += _GAIN * moved.median()
            error = (got[name].double() - exact[name].double()).abs()
            suspects[name] &= ~((error <= allowed) | (moved > 1e300))
        if not (suspects := {name: suspect for name, suspect in suspects.items() if suspect.any()}):
            return None
        # Only on the type's own grid does a result that saturates tie with an exact one.
        stretch = 1 + rng.random() if number else 1
        # A finer grid ties fewer values, and so lets another of them win.
        rounded = run(program, call, wide, "cpu", InFloat64(bits + number % 3, stretch)).tensors
    name, suspect = next(iter(suspects.items()))
    at = tuple(suspect.nonzero()[0].tolist())
    return (
        f"{int(suspect.sum())} of the {suspect.numel()} elements of {name} are wrong. At {list(at)} it has"
        f" {got[name][at].item():.9g}, eager's has {expected[name][at].item():.9g}, and float64's {exact[name][at]:.9g}"
    )


def _slack(tensor: torch.Tensor, bits: int) -> torch.Tensor:
    """A few roundings at each element's size and the tensor's, as the steps inside one operator may cost."""
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return torch.zeros(tensor.shape, dtype=torch.float64)
    sizes = tensor.double().abs().nan_to_num(0, 0)
    return (sizes + sizes.mean()) * 2.0 ** ((2 if bits < 24 else 6) - bits) + torch.finfo(tensor.dtype).tiny
