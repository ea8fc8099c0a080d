"""Stand-ins for the functions that PyTorch traces as something other than what they do in eager mode."""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx
from torch._guards import active_fake_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from warpsmith.frontend import attention
from warpsmith.frontend.assumptions import graphs_in, name_of, storage_of, written_storages
from warpsmith.frontend.interpolation import interpolate, may_ignore_scale
from warpsmith.tensors import is_dense

_POSITION_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8)
_DROPOUTS = (F.dropout, torch.dropout, torch.ops.aten.dropout, torch.ops.aten.dropout.default)
_EXPANSIONS = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")
_DIVISIONS_IN_PLACE = ("itruediv", "div_", "divide_", "true_divide_")


def _drops_nothing(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False, *, train: Any = True) -> bool:
    return type(p) in (int, float) and 0 <= p <= 1 and (p == 0 or training is False or train is False)


def one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """It is traced as a comparison, which takes any label. A lookup checks the range."""
    if input.dtype != torch.int64 or num_classes <= 0:
        return F.one_hot(input, num_classes)
    classes = torch.arange(num_classes, device=input.device)
    return (classes.index_select(0, input.reshape(-1)).view(*input.shape, 1) == classes).long()


def _is_position(item: Any) -> bool:
    """Indexing by such a tensor reads its value on the host, which tracing can't."""
    return isinstance(item, torch.Tensor) and item.ndim == 0 and item.dtype in _POSITION_TYPES


def _items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _axes_taken_by(item: Any) -> int:
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return item.ndim
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1


def _first_lookup(x: torch.Tensor, index: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    """Splits an index in two: one that narrows `x` to the first position, and one that does the rest to that."""
    items = _items_of(index)
    place = next((n for n, item in enumerate(items) if _is_position(item)), None)
    if place is None:
        return None
    before, after = items[:place], items[place + 1 :]
    from_end = any(item is Ellipsis for item in before)
    axis = x.ndim - 1 - sum(map(_axes_taken_by, after)) if from_end else sum(map(_axes_taken_by, before))
    return (*[slice(None)] * axis, items[place].to(x.device, torch.int64).view(1)), (*before, 0, *after)


def get_item(x: torch.Tensor, index: Any) -> torch.Tensor:
    """A trace gets a copy where eager mode gives a view. A call that falls back may see the difference."""
    if active_fake_mode() is None or (split := _first_lookup(x, index)) is None:
        return x[index]
    return get_item(x[split[0]], split[1])


def set_item(x: torch.Tensor, index: Any, value: Any) -> None:
    if active_fake_mode() is None or (split := _first_lookup(x, index)) is None:
        x[index] = value
        return
    slab = x[split[0]]
    set_item(slab, split[1], value)
    x[split[0]] = slab


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {F.interpolate: interpolate}
_SUBSTITUTES |= dict.fromkeys((F.one_hot, torch.ops.aten.one_hot, torch.ops.aten.one_hot.default), one_hot)
_SUBSTITUTES |= {torch.Tensor.__getitem__: get_item, torch.Tensor.__setitem__: set_item}


class Substituting(TorchFunctionMode):
    """For tracing code that the judge will then run itself, and so notice a copy that should have been a view."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS and _drops_nothing(*args, **kwargs):
            return args[0] if args else kwargs["input"]
        return _SUBSTITUTES.get(func, func)(*args, **kwargs)


class Substituted:
    """Rewrites Dynamo's graph, which still does in eager mode what it did."""

    def __init__(self, module: fx.GraphModule) -> None:
        # Why no trace of the graph does what eager mode does, if that is so.
        self.obstacle: str | None = None
        # Whether it writes what Dynamo took for a copy, and is its operand.
        self.writes_unseen = False
        for graph in graphs_in(module):
            self._written = written_storages(graph)
            if [node for node in list(graph.graph.nodes) if self._rewrite(node)]:
                graph.recompile()

    def _rewrite(self, node: fx.Node) -> bool:
        name = name_of(node)
        operand = _example(next(iter(node.all_input_nodes), None))
        if _expands(node) and self._may_write_through(node):
            # The trace would add the change to the old value, which may be far larger, or NaN.
            self.obstacle = "it writes an expanded tensor"
        if node.op not in ("call_function", "call_method") or not isinstance(operand, torch.Tensor):
            return False
        if name in _DIVISIONS_IN_PLACE and not node.kwargs.get("rounding_mode") and _is_integral(operand):
            self.obstacle = "it divides integers in place"
        elif name == "set_":
            self.obstacle = "it gives a tensor other memory, as an assignment to .data does"
        elif name.startswith("as_strided") and self._written and not _stays_inside(_example(node), operand):
            self.obstacle = "it writes tensors, and as_strided reaches outside of its operand"
        elif name == "unfold" and _leaves_elements_out(node) and self._may_write_through(node):
            # The trace would put zeros in the others.
            self.obstacle = "it writes windows of unfold that leave elements out"
        elif name.startswith(("unsafe_split", "unsafe_chunk")) and storage_of(node.all_input_nodes[0]) in self._written:
            self.obstacle = f"it writes memory that the pieces of {name} share, and a trace takes them for copies"
        elif "upsample" in name and "backward" not in name and _is_scale_in_doubt(node, operand):
            self.obstacle = f"PyTorch's kernel for {name} may ignore the scale factor"
        elif node.target in _DROPOUTS and _drops_nothing(*node.args, **node.kwargs):
            self.writes_unseen |= storage_of(node) in self._written
            node.replace_all_uses_with(node.all_input_nodes[0])
            node.graph.erase_node(node)
            return True
        elif node.target in (operator.getitem, operator.setitem) or name in ("__getitem__", "__setitem__"):
            return self._rewrite_indexing(node, reads="getitem" in name)
        elif node.op == "call_function" and node.target in _SUBSTITUTES:
            node.target = _SUBSTITUTES[node.target]
            return True
        return attention.substitute(node)

    def _rewrite_indexing(self, node: fx.Node, reads: bool) -> bool:
        if not any(_is_position(_example(item)) for item in _items_of(node.args[1])):
            return False
        if reads and not self._may_copy(node):
            self.obstacle = "it returns or writes a view that a tensor with no axes selects"
            return False
        if not reads and _repeats_elements(_example(node.args[0])):
            self.obstacle = "it writes an expanded tensor at an index that is a tensor with no axes"
            return False
        node.op, node.target = "call_function", get_item if reads else set_item
        return True

    def _may_write_through(self, view: fx.Node) -> bool:
        return storage_of(view) in self._written and any(
            each in _written_by(user) for each in _views_from(view) for user in each.users
        )

    def _may_copy(self, node: fx.Node) -> bool:
        """Whether nothing can tell a copy from the view that `node` makes."""
        storage = storage_of(node)
        if storage != storage_of(node.args[0]) or _is_augmented_assignment(node):
            return True
        views = _views_from(node)
        last_use = max((user for view in views for user in view.users), default=node)
        if last_use.op == "output":
            outside = (*node.graph.find_nodes(op="placeholder"), *node.graph.find_nodes(op="get_attr"))
            if any(storage_of(each) == storage and each not in views for each in (*outside, *last_use.all_input_nodes)):
                return False
        between = (each for each in node.graph.nodes if node < each <= last_use)
        touching = (each for each in between if storage in map(storage_of, each.all_input_nodes))
        return storage not in self._written or not any(map(_written_by, touching))


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def _views_from(node: fx.Node) -> set[fx.Node]:
    """With the node itself, and the tuples through which they pass."""
    views, waiting = {node}, [node]
    while waiting:
        for user in waiting.pop().users:
            pieces = user.users if isinstance(_example(user), list | tuple) else [user]
            if user not in views and storage_of(node) in map(storage_of, pieces):
                views.add(user)
                waiting.append(user)
    return views


def _leaves_elements_out(node: fx.Node) -> bool:
    base = node.all_input_nodes[0]
    is_view = storage_of(node) == storage_of(base)
    return is_view and not statically_known_true(_example(node).numel() == _example(base).numel())


def _repeats_elements(tensor: torch.Tensor) -> bool:
    return bool(torch._debug_has_internal_overlap(tensor) == 1)


def _expands(node: fx.Node) -> bool:
    if name_of(node) == "as_strided":
        return _repeats_elements(_example(node))
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    return name_of(source) in _EXPANSIONS


def _is_integral(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _is_scale_in_doubt(node: fx.Node, operand: torch.Tensor) -> bool:
    """For the other ways to call the kernels of `interpolate`, each of which takes its scale factors elsewhere."""
    numbers = [_example(x) if isinstance(x, fx.Node) else x for x in pytree.tree_leaves((node.args, node.kwargs))]
    scales = [x for x in numbers if isinstance(x, float | torch.SymFloat)]
    lengths = list(zip(operand.shape[2:], _example(node).shape[2:], strict=True))
    return any(may_ignore_scale(scale, *each) for scale in scales for each in lengths)


def _written_by(node: fx.Node) -> list[fx.Node]:
    """An operator that gives nothing back, or some of its operands, is there for what it writes."""
    name, result = name_of(node), _example(node)
    if node.op == "output" or (node.op == "call_method" and not name.endswith("_")) or node.target is operator.getitem:
        return []
    if "setitem" in name:
        return node.all_input_nodes[:1]
    returned = pytree.tree_leaves(result)
    return [x for x in node.all_input_nodes if result is None or any(each is _example(x) for each in returned)]


def _is_augmented_assignment(node: fx.Node) -> bool:
    """Whether `node` reads x[i] for `x[i] += ...`, which stores the result again."""
    step, store = node.next, node.next.next
    while step.op != "output" and node not in step.all_input_nodes:
        if storage_of(node) in map(storage_of, step.all_input_nodes) and _written_by(step):
            return False
        step, store = store, store.next
    chained = list(node.users) == [step] and list(step.users) == [store]
    return chained and store.target is operator.setitem and store.args == (*node.args, step)


def _stays_inside(view: Any, operand: torch.Tensor) -> bool:
    numbers = (*view.shape, *view.stride(), view.storage_offset(), *operand.shape, operand.storage_offset())
    if any(type(number) is not int for number in (*numbers, *operand.stride())) or not is_dense(operand):
        return False
    first = view.storage_offset() - operand.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    return bool(first >= 0 and last < operand.numel())
