"""Runs a traced module in bounded memory: an operator at a time, and a block of a large tensor at a time.

A tensor counts as a matrix whose columns are its last axis. A large result of a matmul, or of work on single elements
or rows, is not held: each block of it is computed when it is asked for.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from warpsmith.frontend.tracing import aten, constant_of, placeholders, results

# Runs a node's operator on these arguments and keyword arguments.
Apply = Callable[[fx.Node, Any, Any], Any]
# Gives these rows and columns of a value.
Compute = Callable[[range, range], torch.Tensor]

# Each reader of a value that is not held computes it again, so chains of them are kept short.
_MOST_STEPS = 32
_SUM = 2  # as a loss's `reduction`

_CONVERSIONS = (aten._to_copy, aten.clone, torch.ops.prims.convert_element_type)
_RESHAPES = (aten.view, aten._unsafe_view, aten.unsqueeze, aten.squeeze, aten.alias, aten.detach, aten.slice)
_LOOKUPS = (aten.embedding, aten.index, aten.index_select, aten.gather)
_SOFTMAXES = (aten._softmax, aten._log_softmax, aten._softmax_backward_data, aten._log_softmax_backward_data)
_REDUCTIONS = (aten.sum, aten.mean, aten.amax, aten.amin, aten.logsumexp)


@dataclass
class Deferred:
    shape: torch.Size
    compute: Compute
    steps: int
    depth: int
    held: torch.Tensor | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


Value = torch.Tensor | Deferred


def runs(whole: range, step: int) -> list[range]:
    return [whole[first : first + max(step, 1)] for first in range(0, len(whole), max(step, 1))]


def blocks_of(shape: Sequence[int], most: int) -> Iterator[tuple[range, range]]:
    """Rows and columns that cover a tensor in row-major order, with at most `most` elements each."""
    columns = shape[-1] if shape else 1
    for rows in runs(range(math.prod(shape[:-1])), most // max(columns, 1)):
        yield from ((rows, some) for some in runs(range(columns), most))


def block(value: Value, shape: Sequence[int], rows: range, columns: range) -> torch.Tensor:
    """Of `value` broadcast to `shape`."""
    if isinstance(value, Deferred):
        return value.compute(rows, columns)
    value = value.expand(shape)
    if value.ndim <= 2 or value.is_contiguous():
        return value.reshape(math.prod(shape[:-1]), -1)[rows.start : rows.stop, columns.start : columns.stop]
    places = torch.arange(rows.start, rows.stop, device=value.device)
    return value[..., columns.start : columns.stop][torch.unravel_index(places, shape[:-1])]


class Blockwise:
    """A tensor of more than `most` elements is large. With `exact`, `apply` works in a type so wide that a sum may be
    taken in parts, and it widens what it is given."""

    def __init__(self, module: fx.GraphModule, apply: Apply, most: int, exact: bool) -> None:
        self._module, self._apply, self._most, self._exact = module, apply, most, exact

    def results(self, inputs: Sequence[torch.Tensor]) -> Iterator[tuple[int, Value]]:
        """Each with its place, as soon as it is known."""
        values: dict[fx.Node, Any] = dict(zip(placeholders(self._module), inputs, strict=True))
        places: dict[fx.Node, list[int]] = {}
        for place, node in enumerate(results(self._module)):
            places.setdefault(node, []).append(place)
        nodes = [node for node in self._module.graph.nodes if node.op != "output"]
        last_use = {value: node for node in nodes for value in (node, *node.all_input_nodes)}
        for node in nodes:
            if node.op == "get_attr":
                values[node] = constant_of(self._module, node)
            elif node.op != "placeholder":
                values[node] = self._run(node, *fx.map_arg((node.args, node.kwargs), values.__getitem__))
            yield from ((place, values[node]) for place in places.get(node, ()))
            for value in (node, *node.all_input_nodes):
                if last_use[value] is node:
                    del values[value]

    def _is_large(self, value: Any) -> bool:
        return isinstance(value, Value) and math.prod(value.shape) > self._most

    def _run(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        op, operands = node.target, list[Value]()
        fx.node.map_aggregate((args, kwargs), lambda x: operands.append(x) if isinstance(x, Value) else None)
        if not isinstance(op, OpOverload) or not operands or any(0 in x.shape for x in operands):
            return self._apply(node, *self._whole((args, kwargs)))
        packet, first = op.overloadpacket, args[0]
        made: Value | None = None
        if packet in (aten.mm, aten.addmm) and op._overloadname == "default":
            made = self._matmul(node, args, kwargs)
        elif packet in _CONVERSIONS or (torch.Tag.pointwise in op.tags and len(op._schema.returns) == 1):
            made = self._pointwise(node, args, kwargs, operands)
        elif isinstance(first, Deferred) and (packet in _RESHAPES or packet is aten.t):
            made = _rearranged(op, first, args[1:])
        elif isinstance(first, torch.Tensor) and self._is_large(first) and _only_moves(op):
            # A weight stays in its own type until a block of it is used.
            return (aten.reshape if packet in (aten.view, aten._unsafe_view) else op)(*self._whole(args), **kwargs)
        elif op is aten.embedding_dense_backward.default:
            made = self._embedding_gradient(node, *args)
        elif op is aten.nll_loss_forward.default and self._exact and self._is_large(first) and first.ndim == 2:
            return self._loss(node, *args)
        elif op is aten.nll_loss_backward.default and self._is_large(args[1]) and args[1].ndim == 2:
            made = self._loss_gradient(node, *args)
        elif any(map(self._is_large, operands)):
            made = self._by_rows(node, op, args, kwargs)
        if made is None:
            return self._apply(node, *self._whole((args, kwargs)))
        if not isinstance(made, Deferred) or not self._is_large(made):
            return self._whole(made)
        return made if (made.steps if len(node.users) > 1 else made.depth) <= _MOST_STEPS else self._held(made)

    def _whole(self, tree: Any) -> Any:
        return fx.node.map_aggregate(tree, lambda x: self._held(x) if isinstance(x, Deferred) else x)

    def _held(self, value: Deferred) -> torch.Tensor:
        if value.held is None:
            matrix = None
            for rows, columns in blocks_of(value.shape, self._most):
                part = value.compute(rows, columns)
                matrix = part.new_empty(math.prod(value.shape[:-1]), value.shape[-1]) if matrix is None else matrix
                matrix[rows.start : rows.stop, columns.start : columns.stop] = part
            assert matrix is not None
            held = value.held = matrix.view(value.shape)
            value.compute = lambda rows, columns: block(held, held.shape, rows, columns)
            value.steps = value.depth = 0
        return value.held

    def _pointwise(self, node: fx.Node, args: Any, kwargs: Any, operands: list[Value]) -> Deferred | None:
        shapes = {x.shape for x in operands}
        shape = torch.broadcast_shapes(*shapes) if len(shapes) > 1 else operands[0].shape
        if math.prod(shape) <= self._most:
            return None
        args, kwargs = pytree.tree_map_only(
            Deferred, lambda x: x if x.shape == shape else self._held(x), (args, kwargs)
        )
        kwargs = {name: value for name, value in kwargs.items() if name != "memory_format"}

        def compute(rows: range, columns: range) -> Any:
            # A tensor with no axes takes its type from the others.
            def cut(x: Any) -> Any:
                return block(x, shape, rows, columns) if isinstance(x, Value) and x.ndim else x

            return self._apply(node, *pytree.tree_map(cut, (args, kwargs)))

        return _deferred(shape, compute, operands)

    def _matmul(self, node: fx.Node, args: Any, kwargs: Any) -> Deferred | None:
        *added, left, right = args
        shape = torch.Size((left.shape[0], right.shape[1]))
        if math.prod(shape) <= self._most and not self._is_large(left) and not self._is_large(right):
            return None
        added = self._whole(added)
        # It reads its operands several times over.
        left, right = (self._held(x) if isinstance(x, Deferred) and x.steps > _MOST_STEPS else x for x in (left, right))

        def compute(rows: range, columns: range) -> Any:
            step = self._most // max(len(rows), len(columns)) if self._exact else left.shape[1]
            total = None
            for depth in runs(range(left.shape[1]), step):
                pair = block(left, left.shape, rows, depth), block(right, right.shape, depth, columns)
                if total is None:
                    total = self._apply(node, (*(block(x, shape, rows, columns) for x in added), *pair), kwargs)
                else:
                    total.addmm_(*(x.to(total.dtype) for x in pair), alpha=kwargs.get("alpha", 1))
            return total

        return _deferred(shape, compute, [left, right], reads=4)

    def _embedding_gradient(
        self, node: fx.Node, gradient: Value, indices: Value, count: int, padding: int, by_frequency: bool
    ) -> Deferred | None:
        shape = torch.Size((count, gradient.shape[-1]))
        if shape.numel() <= self._most:
            return None
        whole, places = self._whole((gradient, indices))

        def compute(rows: range, columns: range) -> Any:
            # Other rows' tokens go to a spare one.
            counts = (places >= rows.start) & (places < rows.stop) & (places != padding)
            near, spare = (places - rows.start).where(counts, len(rows)), len(rows)
            some = whole[..., columns.start : columns.stop]
            return self._apply(node, (some, near, spare + 1, spare, by_frequency), {})[:spare]

        return _deferred(shape, compute, [])

    def _loss(self, node: fx.Node, x: Value, labels: Value, weight: Any, reduction: int, ignored: int) -> Any:
        """nll_loss, with its total weight."""
        targets, weight = self._whole((labels, weight))

        def at_targets(rows: range, columns: range) -> torch.Tensor:
            return block(x, x.shape, rows, columns).where(_one_hot(targets, rows, columns), 0).sum(-1)

        chosen = self._by_tiles(x.shape, at_targets, torch.sum)

        def of(rows: range) -> Any:
            some = chosen[rows.start : rows.stop, None].expand(-1, x.shape[1]), targets[rows.start : rows.stop]
            return self._apply(node, (*some, weight, reduction and _SUM, ignored), {})

        losses, weights = zip(*map(of, runs(range(x.shape[0]), self._most // x.shape[1])), strict=True)
        total = torch.stack(weights).sum()
        if not reduction:
            return torch.cat(losses), total
        return torch.stack(losses).sum() / (1 if reduction == _SUM else total), total

    def _loss_gradient(self, node: fx.Node, gradient: Value, x: Value, *rest: Any) -> Deferred:
        """Each row has one element that is not zero, and takes only its length from `x`."""
        gradient, (targets, *rest) = self._whole((gradient, rest))

        def of(rows: range) -> Any:
            some = gradient[rows.start : rows.stop] if gradient.ndim else gradient
            blank = gradient.new_zeros(()).expand(len(rows), x.shape[1])
            return self._apply(node, (some, blank, targets[rows.start : rows.stop], *rest), {}).sum(-1, True)

        values = torch.cat([*map(of, runs(range(x.shape[0]), self._most // x.shape[1]))])

        def compute(rows: range, columns: range) -> torch.Tensor:
            return values[rows.start : rows.stop].where(_one_hot(targets, rows, columns), 0)

        return _deferred(x.shape, compute, [])

    def _by_tiles(self, shape: Sequence[int], of_tile: Compute, merge: Callable[..., torch.Tensor]) -> torch.Tensor:
        """A number for each row. A few long rows at a time would read all of a matmul's weights again and again."""
        height = max(math.isqrt(self._most), self._most // shape[-1])
        return torch.cat(
            [
                merge(torch.stack([of_tile(rows, some) for some in runs(range(shape[-1]), self._most // len(rows))]), 0)
                for rows in runs(range(math.prod(shape[:-1])), height)
            ]
        )

    def _by_rows(self, node: fx.Node, op: OpOverload, args: Any, kwargs: Any) -> Value | None:
        """An operator that takes each row by itself."""
        named = dict(zip((formal.name for formal in op._schema.arguments), args, strict=False)) | dict(kwargs)
        if op.overloadpacket not in (*_SOFTMAXES, *_REDUCTIONS):
            return None
        shape, axes = args[0].shape, pytree.tree_leaves(named.get("dim"))
        if len(shape) < 2 or axes not in ([-1], [len(shape) - 1]):
            return None
        every = range(shape[-1])

        def on_rows(rows: range, columns: range = every) -> Any:
            def cut(name: str, x: Any) -> Any:
                if name == "dim":
                    return -1 if isinstance(x, int) else [-1]
                return block(x, shape, rows, columns) if isinstance(x, Value) else x

            given = [cut(name, x) for name, x in named.items()]
            return self._apply(node, given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True)))

        def compute(rows: range, columns: range) -> torch.Tensor:
            parts = runs(rows, self._most // shape[-1])
            return torch.cat([on_rows(part)[:, columns.start : columns.stop].clone() for part in parts])

        if op.overloadpacket not in _REDUCTIONS:
            return _deferred(shape, compute, list(named.values()))
        if self._exact and op.overloadpacket is not aten.mean and node.meta["val"].is_floating_point():
            merge = getattr(torch, op.overloadpacket.__name__)
            return self._by_tiles(shape, lambda *tile: on_rows(*tile).flatten(), merge).view(
                *shape[:-1], *[1] * named.get("keepdim", False)
            )
        reduced = torch.cat([on_rows(part) for part in runs(range(math.prod(shape[:-1])), self._most // shape[-1])])
        return reduced.view(*shape[:-1], *reduced.shape[1:])


def _deferred(shape: torch.Size, compute: Compute, operands: Sequence[Any], reads: int = 1) -> Deferred:
    lazy = [x for x in operands if isinstance(x, Deferred)]
    return Deferred(
        shape, compute, reads * (1 + sum(x.steps for x in lazy)), 1 + max((x.depth for x in lazy), default=0)
    )


def _one_hot(targets: torch.Tensor, rows: range, columns: range) -> torch.Tensor:
    return targets[rows.start : rows.stop, None] == torch.arange(columns.start, columns.stop, device=targets.device)


def _only_moves(op: OpOverload) -> bool:
    """A broadcast is widened first, while it is small. The others here depend on the layout or the type."""
    others = (aten.expand.default, aten.as_strided.default, aten.view.dtype)
    return op.overloadpacket in (*_LOOKUPS, aten._unsafe_view) or (op.is_view and op not in others)


def _rearranged(op: OpOverload, source: Deferred, rest: Any) -> Deferred | None:
    if op is aten.view.dtype:
        return None
    if op.overloadpacket is aten.t and source.ndim == 2:
        return _deferred(source.shape[::-1], lambda rows, columns: source.compute(columns, rows).T, [source])
    shape = op(torch.empty(source.shape, device="meta"), *rest).shape
    if (shape.numel(), shape[-1:]) != (source.shape.numel(), source.shape[-1:]):
        return None
    return _deferred(shape, lambda rows, columns: source.compute(rows, columns), [source])
