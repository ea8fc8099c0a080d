"""The steps of Dynamo's graph that PyTorch traces wrongly, and that have no stand-in."""

import itertools
import operator
from collections.abc import Callable, Sequence

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from warpsmith.frontend import recurrent
from warpsmith.frontend.assumptions import name_of
from warpsmith.frontend.interpolation import may_ignore_scale
from warpsmith.frontend.sharing import example, may_write_through, repeats_elements, views_from
from warpsmith.frontend.tracing import aten, placeholders
from warpsmith.tensors import hint, is_dense, span_of, storage_of

Written = set[int | None]

_EXPANSIONS = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")
_UNSAFE_SPLITS = ("unsafe_split", "unsafe_chunk")
_DIVISIONS_IN_PLACE = ("itruediv", "div_", "divide_", "true_divide_")
_MULTIPLICATIONS_IN_PLACE = ("imul", "mul_", "multiply_")


def obstacle_at(node: fx.Node, written: Written) -> str | None:
    """Why no trace does what eager mode does, if `node` is the cause. The graph writes the storages `written`."""
    if node.op not in ("call_function", "call_method") or not node.all_input_nodes:
        return None
    name, operand = name_of(node), example(node.all_input_nodes[0])
    if _expands(node) and may_write_through(node, written):
        # The trace would add the change to the old value, which may be far larger, or NaN.
        return "it writes an expanded tensor"
    if name == "autograd_function_apply" and any(map(_is_replayed_as_a_view, node.users)):
        return "it returns a view of what an autograd.Function or a hook passes on, whose gradient would be skipped"
    if not isinstance(operand, torch.Tensor):
        return None
    return next(filter(None, (check(node, name, operand, written) for check in _CHECKS)), None)


def makes_lossy_view(node: fx.Node) -> bool:
    """Whether a trace may get a write to its result wrong."""
    return bool(node.all_input_nodes) and (_expands(node) or name_of(node).startswith(("unfold", *_UNSAFE_SPLITS)))


def hands_out_lossy_view(body: fx.GraphModule, written: Written) -> bool:
    """Whether a subgraph, such as a checkpoint's, returns one that the graph round it may write."""
    views = (node for node in body.graph.nodes if makes_lossy_view(node) and storage_of(node) in written)
    return any(user.op == "output" for view in views for each in views_from(view) for user in each.users)


def _of_writes(node: fx.Node, name: str, operand: torch.Tensor, written: Written) -> str | None:
    if name in ("set_", "shallow_copy_data_"):
        return "it gives a tensor other memory, as an assignment to .data does"
    if name.startswith("as_strided") and written and not _stays_inside(example(node), operand):
        return "it writes tensors, and as_strided reaches outside of its operand"
    if name == "unfold" and _leaves_elements_out(node) and may_write_through(node, written):
        # The trace would put zeros in the others.
        return "it writes windows of unfold that leave elements out"
    if name.startswith("_foreach_") and name.endswith("_") and _has_a_written_item_elsewhere(node):
        return f"{name} writes a tensor that its lists hold at another place too"
    if name.startswith(_UNSAFE_SPLITS) and storage_of(node.all_input_nodes[0]) in written:
        return f"it writes memory that the pieces of {name} share, and a trace takes them for copies"
    return None


def _of_types(node: fx.Node, name: str, operand: torch.Tensor, _: Written) -> str | None:
    if not (operand.is_floating_point() or operand.is_complex()):
        if name in _DIVISIONS_IN_PLACE and not node.kwargs.get("rounding_mode"):
            return "it divides integers in place"
        if name in _MULTIPLICATIONS_IN_PLACE and any(map(_is_float, _values_of(node))):
            return "it multiplies integers by a float in place"
    out = example(node.kwargs.get("out"))
    own_types = (operand.dtype, operand.dtype if operand.is_floating_point() else torch.int64)
    if isinstance(out, torch.Tensor) and out.dtype not in own_types and not node.kwargs.get("dtype"):
        schemas = getattr(aten, name)._schemas.values() if hasattr(aten, name) else ()
        if any(formal.name == "dtype" for schema in schemas for formal in schema.arguments):
            return f"{name} computes in the type of its out argument, and a trace only converts the result"
    return None


def _of_decompositions(node: fx.Node, name: str, operand: torch.Tensor, _: Written) -> str | None:
    if "upsample" in name and "backward" not in name and _is_scale_in_doubt(node, operand):
        return f"PyTorch's kernel for {name} may ignore the scale factor"
    if name == "multi_margin_loss" and example(node).requires_grad:
        return f"PyTorch traces {name} with another gradient where a margin is just met"
    if recurrent.has_stand_in(node.target, node.args, node.kwargs):
        return None
    return wrongly_decomposed(name, _values_of(node))


def wrongly_decomposed(name: str, arguments: Sequence[object]) -> str | None:
    if name.startswith("multilabel_margin_loss"):
        return f"PyTorch traces {name} as if its lists of labels never ended early"
    # The probability is the only float, and whether it trains comes next.
    if name in recurrent.KINDS and any(
        type(x) is float and x > 0 and y is True for x, y in itertools.pairwise(arguments)
    ):
        return f"PyTorch traces {name} without the dropout between its layers"
    return None


_CHECKS: tuple[Callable[[fx.Node, str, torch.Tensor, Written], str | None], ...] = (
    _of_writes,
    _of_types,
    _of_decompositions,
)


def _values_of(node: fx.Node) -> list[object]:
    return [example(x) if isinstance(x, fx.Node) else x for x in pytree.tree_leaves((node.args, node.kwargs))]


def _is_float(value: object) -> bool:
    return value.is_floating_point() if isinstance(value, torch.Tensor) else isinstance(value, float | torch.SymFloat)


def _expands(node: fx.Node) -> bool:
    if name_of(node) in ("as_strided", "_remove_batch_dim") and storage_of(node) is not None:
        return repeats_elements(example(node))
    return name_of(node.all_input_nodes[0] if node.target is operator.getitem else node) in _EXPANSIONS


def _is_replayed_as_a_view(item: fx.Node) -> bool:
    """AOTAutograd makes a result that shares memory with an argument or another result from their common base, and so
    loses any gradient of the user's between them. It sees one only if that gave the very result."""
    storage = storage_of(item)
    if storage is None or storage not in map(storage_of, item.all_input_nodes[0].all_input_nodes):
        return False
    sharers = [x for x in item.graph.output_node().all_input_nodes if storage_of(x) == storage]
    if not example(item).requires_grad or views_from(item).isdisjoint(sharers):
        return False
    is_given = storage in map(storage_of, placeholders(item.graph.owning_module))
    return len(sharers) > 1 or (is_given and sharers != [item])


def _has_a_written_item_elsewhere(node: fx.Node) -> bool:
    """Views of one flat buffer lie apart, and are no obstacle."""
    lists = [each for each in (*node.args, *node.kwargs.values()) if isinstance(each, list | tuple)]
    written = {storage_of(x) for x in node.kwargs.get("self", lists[0] if lists else ())} - {None}  # type: ignore[union-attr]
    spans = set()
    for place, x in ((place, x) for each in lists for place, x in enumerate(each) if storage_of(x) in written):
        fake = example(x)
        first = (hint(fake.storage_offset()) or 0) * fake.itemsize
        spans.add(
            (storage_of(x), first, first + (hint(span_of(fake.shape, fake.stride())) or 0) * fake.itemsize, place)
        )
    return any(a[0] == b[0] and b[1] < a[2] and a[3] != b[3] for a, b in itertools.pairwise(sorted(spans)))


def _leaves_elements_out(node: fx.Node) -> bool:
    base = node.all_input_nodes[0]
    is_view = storage_of(node) == storage_of(base)
    return is_view and not statically_known_true(example(node).numel() == example(base).numel())


def _is_scale_in_doubt(node: fx.Node, operand: torch.Tensor) -> bool:
    """For the other ways to call the kernels of `interpolate`, each of which takes its scale factors elsewhere."""
    scales = [x for x in _values_of(node) if isinstance(x, float | torch.SymFloat)]
    lengths = list(zip(operand.shape[2:], example(node).shape[2:], strict=True))
    return any(may_ignore_scale(scale, *each) for scale in scales for each in lengths)


def _stays_inside(view: torch.Tensor, operand: torch.Tensor) -> bool:
    numbers = (*view.shape, *view.stride(), view.storage_offset(), *operand.shape, operand.storage_offset())
    if any(type(number) is not int for number in (*numbers, *operand.stride())) or not is_dense(operand):
        return False
    first = view.storage_offset() - operand.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    return bool(first >= 0 and last < operand.numel())
