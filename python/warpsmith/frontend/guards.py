"""Guards for what eager mode checks and fake tensors don't. Without them, a trace would stand for sizes at which the
function raises. Comparing a symbolic number is what adds a guard."""

from typing import Any

import torch
from torch import fx

from warpsmith.frontend.symbols import Sizes, formula_of, is_symbolic, value_at
from warpsmith.tensors import hint

aten = torch.ops.aten

_SELECTS = (aten.select, aten.select_copy, aten.select_scatter, aten.select_backward)
_REFLECTIONS = (aten.reflection_pad1d_backward, aten.reflection_pad2d_backward, aten.reflection_pad3d_backward)
# Where Python's divisions, powers and logarithms usually fail.
_SINGULAR = (0, 1, -1)


def guard_positions(graph: fx.Graph) -> None:
    """Raises IndexError if a position is out of range at the traced sizes."""
    for node in graph.nodes:
        packet = getattr(node.target, "overloadpacket", None)
        if packet not in (*_SELECTS, *_REFLECTIONS):
            continue
        operands: Any = fx.map_arg(node.args, lambda each: each.meta.get("val"))
        if packet in _SELECTS:
            shape = operands[1] if packet is aten.select_backward else operands[0].shape
            _guard_within(operands[-1], shape[operands[-2]])
        else:
            # PyTorch's kernel writes outside its result otherwise.
            for place, width in enumerate(operands[2]):
                _guard_within(torch.sym_max(width, 0), operands[1].shape[-1 - place // 2])


def _guard_within(position: Any, length: Any) -> None:
    is_known = all(isinstance(x, int) or is_symbolic(x) for x in (position, length))
    if is_known and not -length <= position < length:
        raise IndexError(f"index {hint(position)} is out of range for a length of {hint(length)}")


def guard_arithmetic(graph: fx.Graph, sizes: Sizes) -> None:
    """Keeps each size on its side of a value at which a number, such as `1 / step`, can't be computed."""
    traced = dict(zip(sizes.symbols, map(hint, sizes.numbers), strict=True))
    formulas = {formula_of(node.meta["val"]) for node in graph.nodes if is_symbolic(node.meta.get("val"))}
    for symbol, number in zip(sizes.symbols, sizes.numbers, strict=True):
        users = [x for x in formulas if symbol in x.free_symbols and x.free_symbols <= traced.keys()]
        for value in _SINGULAR:
            if any(_fails(formula, traced | {symbol: value}) for formula in users) and not number > value:
                bool(number < value)


def _fails(formula: Any, values: dict[Any, int]) -> bool:
    try:
        return isinstance(value_at(formula, values), complex)
    except (ArithmeticError, ValueError):
        return True
