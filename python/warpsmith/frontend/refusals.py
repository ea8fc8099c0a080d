"""Finds the calls that eager PyTorch refuses for their operands' types, or for a number that those can't hold,
although its fake tensors take them."""

import contextlib
import math
import re
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith.tensors import hint

# A kernel that PyTorch merely lacks for a type is no reason to refuse it.
_ABOUT_TYPES = re.compile(r"^(?!.*not implemented for).*(type|bool|integer)", re.IGNORECASE)
_LONGEST_KEPT = 8

_answers: dict[str, str | None] = {}


def refusal(node: fx.Node) -> str | None:
    """Eager mode's error, found by calling the real operator on a few zeros. Asked once for each set of types."""
    op = node.target
    leaves, structure = pytree.tree_flatten(fx.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val")))
    fakes = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    dtypes = {fake.dtype for fake in fakes}
    # A gradient's operands have the types that the forward operator's fake results had, and not its real ones.
    if not isinstance(op, OpOverload) or op.namespace != "aten" or "backward" in op.name():
        return None
    # An operator that makes a tensor of a number has only its result to tell the type and the sizes.
    fakes = fakes or [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
    too_large = [leaf for leaf in leaves if any(_overflows(leaf, fake.dtype) for fake in fakes)]
    if len(dtypes) < 2 and all(dtype.is_floating_point for dtype in dtypes) and not too_large:
        return None
    if any(dtype.is_floating_point and dtype.itemsize == 1 for dtype in dtypes):
        return None
    sizes = {hint(size) for fake in fakes for size in fake.shape}
    # PyTorch fills a lone element by other code, with other checks.
    key = repr((op, structure, [_kind_of(leaf) for leaf in leaves], too_large, sizes <= {1}))
    if key not in _answers:
        # An index of zero would fail a GPU's assertion on an empty axis.
        if 0 in sizes or None in sizes or (any(fake.is_cuda for fake in fakes) and not torch.cuda.is_available()):
            return None
        _answers[key] = _error_of(op, leaves, structure, sizes)
    return _answers[key]


def _overflows(leaf: Any, dtype: torch.dtype) -> bool:
    if type(leaf) not in (int, float) or dtype == torch.bool:
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return bool(torch.finfo(dtype).max < abs(leaf) < math.inf)
    return not torch.iinfo(dtype).min <= leaf <= torch.iinfo(dtype).max


def _kind_of(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.device, leaf.ndim == 0
    return (type(leaf), leaf < 0) if type(leaf) in (int, float) else leaf


def _error_of(op: OpOverload, leaves: list[Any], structure: pytree.TreeSpec, sizes: set[int]) -> str | None:
    def shrunk(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return torch.zeros([shrunk(size) for size in leaf.shape], dtype=leaf.dtype, device=leaf.device)
        number = hint(leaf)
        return min(number, _LONGEST_KEPT) if type(number) is int and number in sizes else number

    with _disable_current_modes(), torch._C._DisableAutocast(), torch.no_grad(), contextlib.suppress(TypeError):
        try:
            args, kwargs = pytree.tree_unflatten([shrunk(leaf) for leaf in leaves], structure)
            op(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            message = str(error).partition("\n")[0]
            return f"eager mode refuses it: {message}" if _ABOUT_TYPES.match(message) else None
    return None
