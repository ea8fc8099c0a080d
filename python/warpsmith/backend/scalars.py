"""Steers round the faults of the pass in which AOTAutograd makes tensors of symbolic floats.

It drops `alpha`, computes with integers in float32, lacks their remainders, and compares a tensor with no axes in
float64."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from warpsmith.frontend.tracing import aten

_MOST_IN_FLOAT32 = 1 << 24


def decompositions() -> dict[Any, Callable[..., Any]]:
    arithmetic = {op.Tensor: functools.partial(_arithmetic, op) for op in (aten.add, aten.sub, aten.mul, aten.div)}
    comparisons = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
    return arithmetic | {op.Scalar: functools.partial(_comparison, op) for op in comparisons}


def _arithmetic(op: Any, x: Any, number: Any, *, alpha: Any = 1) -> Any:
    is_scaled = type(alpha) is not int or alpha != 1
    if isinstance(x, torch.SymFloat) and isinstance(number, torch.Tensor) and (is_scaled or _stays_a_number(x)):
        if op is aten.sub and number.dtype == torch.bool:
            return NotImplemented
        # The number goes second. Negated or scaled, an integer could wrap.
        number = number.to(torch.result_type(number, 0.5))
        other = number.reciprocal() if op is aten.div else number * (-alpha if op is aten.sub else alpha)
        swapped = aten.mul if op in (aten.mul, aten.div) else aten.add
        return (swapped.Scalar if _stays_a_number(x) else swapped.Tensor)(other, x)
    if not isinstance(number, torch.SymFloat):
        return NotImplemented
    if is_scaled:
        scaled = number * alpha
        return (op.Scalar if _stays_a_number(scaled) else op.Tensor)(x, scaled)
    return op.Scalar(x, number) if _stays_a_number(number) else NotImplemented


def _comparison(op: Any, x: torch.Tensor, number: Any) -> Any:
    if not isinstance(number, torch.SymFloat):
        return NotImplemented
    if _stays_a_number(number):
        return op.Tensor(x, aten.scalar_tensor.default(number, dtype=torch.result_type(x, 0.5), device=x.device))
    return op.Scalar(x.view(1), number).view(()) if x.ndim == 0 else NotImplemented


def _stays_a_number(number: torch.SymFloat) -> bool:
    """The engine computes a formula of integers itself. A float that changes would compile for each value."""
    symbols = number.node.expr.free_symbols
    integers = [symbol for symbol in symbols if symbol.is_integer]
    is_small = (
        number.node.shape_env.evaluate_expr(abs(symbol) <= _MOST_IN_FLOAT32, fallback_value=True) for symbol in integers
    )
    return len(integers) == len(symbols) or not all(is_small)
