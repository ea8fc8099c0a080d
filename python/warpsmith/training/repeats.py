"""Merges the equal operators of a joint graph, where nothing can tell one call from two."""

from torch import fx
from torch._functorch.compile_utils import fx_graph_cse
from torch.utils import _pytree as pytree

from warpsmith.tensors import storage_of
from warpsmith.training.draws import may_draw

_MARK = "kept_apart"


def merge_repeats(joint: fx.GraphModule) -> None:
    """PyTorch's pass knows only some random operators, takes -0.0 for 0.0, and merges operators of several results even
    if each call's are returned. An argument that differs keeps it from such calls."""
    returned = {storage_of(node, "val") for node in joint.graph.output_node().all_input_nodes} - {None}
    for node in joint.graph.nodes:
        items = node.users if isinstance(node.meta.get("val"), tuple | list) else ()
        is_late = node.meta.get("partitioner_tag") == "must_be_in_backward"
        if (
            is_late
            or may_draw(node)
            or _has_negative_zero(node)
            or any(storage_of(item, "val") in returned for item in items)
        ):
            node.update_kwarg(_MARK, node.name)
    joint.graph = fx_graph_cse(joint.graph)
    for node in joint.graph.nodes:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != _MARK}
    joint.recompile()


def _has_negative_zero(node: fx.Node) -> bool:
    return any(repr(x) == "-0.0" for x in pytree.tree_leaves((node.args, node.kwargs)) if isinstance(x, float))
