"""`bincount` as a scatter, where the trace shows that its length is `minlength`, whatever the data are."""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from warpsmith.frontend.lossy_writes import written_by
from warpsmith.tensors import storage_of

aten = torch.ops.aten

_VIEWS = (aten.view, aten._unsafe_view, aten.slice, aten.select, aten.squeeze, aten.unsqueeze, aten.t, aten.transpose)
_PASSING = (*_VIEWS, aten.permute, aten.expand, aten.clone, aten.index, aten.gather, aten.detach, aten._to_copy)
_RANKING = (aten.topk, aten.sort, aten.kthvalue, aten.median, aten.max, aten.min)


def _length(operand: Any, dim: int | None) -> Any:
    fake = operand.meta["val"]
    return fake.numel() if dim is None or fake.ndim == 0 else fake.shape[dim]


def _is_overwritten(node: fx.Node, reader: fx.Node | None) -> bool:
    """Through any alias, before `reader` or else the end of the trace so far."""
    between = (each for each in node.graph.nodes if node < each and (reader is None or each < reader))
    memory = storage_of(node, "val")
    return any(storage_of(target, "val") == memory for each in between for target in written_by(each))


def _holds(dtype: torch.dtype, most: Any) -> bool:
    """Whether no integer up to `most` is rounded in the type."""
    return not dtype.is_floating_point or bool(most <= 2 / torch.finfo(dtype).eps)


def _bound(node: Any, reader: fx.Node | None = None, wraps: bool = False) -> Any:
    """A number above every element that `reader` finds in an integer tensor, or None. With `wraps`, a later cast may
    make a negative element large."""
    if not isinstance(node, fx.Node) or _is_overwritten(node, reader) or node.target is aten.view.dtype:
        return None
    field = None
    if node.target is operator.getitem:
        node, field = node.args
    op, args = getattr(node.target, "overloadpacket", None), node.args
    if op is None or not args:
        return None
    given = dict(zip((formal.name for formal in node.target._schema.arguments), args, strict=False)) | node.kwargs
    if op in _PASSING or (op in _RANKING and field == 0):
        cast = node.meta["val"].dtype if op is aten._to_copy else torch.int64
        bound = _bound(args[0], node, wraps or cast != torch.int64)
        return bound if bound is not None and _holds(cast, bound - 1) else None
    if op in _RANKING and field == 1:
        return _length(args[0], given.get("dim", -1))
    if op in (aten.argmax, aten.argmin):
        return _length(args[0], given.get("dim"))
    if op in (aten.bucketize, aten.searchsorted):
        return _length(given.get("boundaries", args[0]), -1) + 1
    if op not in (aten.clamp, aten.clamp_max, aten.remainder):
        return None
    dtype = node.meta["val"].dtype
    if op is aten.remainder:  # That of a float may round up to the divisor.
        return args[1] if isinstance(args[1], int) and args[1] > 0 and not dtype.is_floating_point else None
    if isinstance(given.get("max"), int) and _holds(dtype, given["max"]):
        has_no_negatives = isinstance(given.get("min"), int) and min(given["min"], given["max"]) >= 0
        return given["max"] + 1 if has_no_negatives or not wraps else None
    return None


def bincount(x: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> Any:
    mode = get_proxy_mode()
    slot = mode and get_proxy_slot(x, mode.tracer, None)
    bound = _bound(slot.proxy.node) if slot else None
    if bound is None or x.ndim != 1 or x.is_floating_point() or x.dtype == torch.bool or bound > minlength:
        return NotImplemented
    if weights is None or x.numel() == 0:
        ones = torch.ones_like(x, dtype=torch.int32 if x.numel() < 1 << 31 else torch.int64)
        return ones.new_zeros(minlength).index_add(0, x.long(), ones).long()
    weights = weights if weights.dtype == torch.float32 else weights.double()
    return weights.new_zeros(minlength).index_add(0, x.long(), weights)
