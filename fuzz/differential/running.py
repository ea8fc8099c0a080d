"""Makes one call of a program, in eager mode, compiled, or in float64."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from .programs import DTYPE_NAMES, SEED_OF_GRADIENT, Call, Program

aten = torch.ops.aten

_MOST_ELEMENTS = 20_000
_FLOAT32_BITS = 24
# The places of the operands whose elements, or products, each sums.
_SUMMED = {
    **dict.fromkeys((aten.mm, aten.bmm, aten.mv, aten.dot, aten.convolution), (0, 1)),
    **dict.fromkeys((aten.addmm, aten.addmv), (1, 2)),
    aten.convolution_backward: (0, 1, 2),
    **dict.fromkeys((aten.sum, aten.mean, aten.trace, aten.cumsum), (0,)),
}
# PyTorch defines these by 1 + erf, in float32 or more. That cancels far below zero, so they are taken step by step.
_CANCELLING = (aten.gelu, aten.gelu_backward)
_DTYPES = {short: getattr(torch, name) for short, name in DTYPE_NAMES.items()}


@dataclass(frozen=True)
class Outcome:
    tensors: dict[str, torch.Tensor]  # results, gradients, and the arguments' memory afterwards
    sharing: list[int]  # for each memory and result, the first of them with the same storage


def function_of(program: Program, wide: bool = False) -> Callable[..., Any]:
    # Dynamo may import the module that a function names as its own.
    scope = vars(sys.modules.setdefault(name := f"fuzzed_{wide}", ModuleType(name)))
    scope |= {"torch": torch, "F": F, "checkpoint": checkpoint}
    scope |= dict.fromkeys(_DTYPES, torch.float64) if wide else _DTYPES
    exec(program.function(), scope)
    function: Callable[..., Any] = scope["function"]
    return function


def run(
    program: Program, call: Call, function: Callable[..., Any], device: str, wide: "InFloat64 | None" = None
) -> Outcome:
    memory: dict[str, Any] = {}
    exec(program.memory(call), {"torch": torch, **_DTYPES}, memory)
    memory = {name: x.double() if wide and x.is_floating_point() else x.to(device) for name, x in memory.items()}
    arguments = eval(program.arguments(call), {}, memory)
    with wide.active() if wide else contextlib.nullcontext():
        with torch.autocast(device, torch.bfloat16, enabled=program.autocast and not wide):
            results = function(*arguments)
        tensors = dict(zip(program.outputs, results, strict=True))
        if ends := [y for y in results if y.requires_grad]:
            torch.autograd.backward(ends, [eval(SEED_OF_GRADIENT, {"torch": torch, "y": y}) for y in ends])
    tensors = {f"the result {name}": y for name, y in tensors.items()}
    for name, x in zip(program.inputs, arguments, strict=False):
        if x.requires_grad:
            tensors[f"the gradient of {name}"] = torch.zeros_like(x) if x.grad is None else x.grad
    tensors |= {f"the memory of {name}": x for name, x in memory.items()}
    storages = [x.untyped_storage()._cdata for x in (*memory.values(), *results)]
    return Outcome({name: x.detach().cpu() for name, x in tensors.items()}, list(map(storages.index, storages)))


def is_valid(program: Program) -> list[torch.Tensor] | None:
    """The first call's results, if eager mode can make every call, and the results are small and finite."""
    function = function_of(program)
    try:
        outcomes = [run(program, call, function, "cpu").tensors for call in program.calls]
        run(program, program.calls[0], function_of(program, wide=True), "cpu", InFloat64())
    except (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, NameError):
        return None
    if not all(x.numel() <= _MOST_ELEMENTS and x.isfinite().all() for each in outcomes for x in each.values()):
        return None
    return list(outcomes[0].values())[: len(program.outputs)]


class InFloat64(TorchDispatchMode):
    """With `bits`, each result is rounded to that many, on a grid that `stretch` moves. Like real rounding this keeps
    equal values equal, makes ties, and leaves alone what is exact in the narrow type."""

    def __init__(self, bits: int = 0, stretch: float = 1.0) -> None:
        super().__init__()
        self._bits, self._stretch = bits, stretch

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        torch.set_default_dtype(torch.float64)
        try:
            # Attention is taken step by step, since most of its error comes from the rounding of its scores.
            with sdpa_kernel(SDPBackend.MATH), self if self._bits else contextlib.nullcontext():
                yield
        finally:
            torch.set_default_dtype(torch.float32)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if places := _SUMMED.get(func.overloadpacket):
            args = [self._as_summed(x) if place in places else x for place, x in enumerate(args)]
        if func.overloadpacket in _CANCELLING:
            with InFloat64(max(self._bits, _FLOAT32_BITS), self._stretch):
                result = decomposition_table[func](*args, **(kwargs or {}))
        else:
            result = func(*args, **(kwargs or {}))
        for x in result if isinstance(result, tuple | list) else [result]:
            if _holds_floats(x) and not func.is_view and 0 not in x.stride():
                # One bit fewer than the type has, so that the noise reaches further than a kernel's rounding.
                # That a float64 result is exact shows only if it has many bits to spare.
                x.data.copy_(self._noisy(x, min(self._bits, _FLOAT32_BITS), self._bits - 1))
        return result

    def _as_summed(self, x: torch.Tensor) -> torch.Tensor:
        """A matmul or a sum rounds each partial sum, so its error goes with its terms, and not with its result,
        which may be far smaller. A sum so rounded is the exact one of operands that were each moved by a rounding error
        (backward error analysis). It accumulates in float32 or more, which holds a product of half its bits exactly."""
        bits = max(self._bits, _FLOAT32_BITS)
        return self._noisy(x, bits // 2, bits - 1) if _holds_floats(x) else x

    def _noisy(self, x: torch.Tensor, exact_bits: int, bits: int) -> torch.Tensor:
        return torch.where(_rounded(x, exact_bits) == x, x, _rounded(x * self._stretch, bits) / self._stretch)


def _holds_floats(x: Any) -> bool:
    """The zeros that autograd makes for a step function's gradient have no memory."""
    return isinstance(x, torch.Tensor) and x.is_floating_point() and not x._is_zerotensor()


def _rounded(x: torch.Tensor, bits: int) -> torch.Tensor:
    fraction, exponent = torch.frexp(x)
    return torch.ldexp((fraction * 2.0**bits).round() / 2.0**bits, exponent)
