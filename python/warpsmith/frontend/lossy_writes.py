"""Finds the writes in a trace that functionalization would get wrong. `obstacles.py` does so for Dynamo's graphs."""

from collections.abc import Iterator

from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from warpsmith.tensors import is_permuted


def lossy_write(graph: fx.Graph) -> str | None:
    """The reason, for the first."""
    reads_strides = any(_name_of(node) == "as_strided" for node in graph.nodes)
    for node in graph.nodes:
        for target in written_by(node):
            if reads_strides and _name_of(node) != "copy_" and is_permuted(target.meta["val"]):
                return f"it calls as_strided, and {_name_of(node)} would change a tensor's strides"
            if _computes_in_another_type(node, target):
                return f"{_name_of(node)} computes in the type of its out argument"
            if view := next(filter(_is_lossy, _views_behind(target)), None):
                return f"it writes through {_name_of(view)}"
    return None


def _name_of(node: fx.Node) -> str:
    return str(node.target.overloadpacket.__name__) if isinstance(node.target, OpOverload) else ""


def written_by(node: fx.Node) -> list[fx.Node]:
    if not isinstance(node.target, OpOverload):
        return []
    formals = node.target._schema.arguments
    given = dict(zip((formal.name for formal in formals), node.args, strict=False)) | dict(node.kwargs)
    written = [given.get(formal.name) for formal in formals if formal.alias_info and formal.alias_info.is_write]
    return [x for x in pytree.tree_leaves(written) if isinstance(x, fx.Node)]


def _computes_in_another_type(node: fx.Node, target: fx.Node) -> bool:
    assert isinstance(node.target, OpOverload)
    takes_type = any(formal.name == "dtype" for formal in node.target._schema.arguments)
    if not takes_type or node.kwargs.get("dtype") or node.kwargs.get("out") is not target:
        return False
    given = getattr(node.all_input_nodes[0].meta["val"], "dtype", None)
    return given is not None and given.is_floating_point and given != target.meta["val"].dtype


def _views_behind(node: fx.Node) -> Iterator[fx.Node]:
    """From `node` back to the operator that made its memory. One that writes returns its operand."""
    while node.op == "call_function" and node.all_input_nodes:
        yield node
        returns = node.target._schema.returns if isinstance(node.target, OpOverload) else None
        if returns is not None and not (returns and returns[0].alias_info):
            return
        node = next(iter(written_by(node)), node.all_input_nodes[0])


def _is_lossy(view: fx.Node) -> bool:
    if _name_of(view) == "unfold":
        return not statically_known_true(view.meta["val"].numel() == view.all_input_nodes[0].meta["val"].numel())
    if _name_of(view).startswith("unsafe_split"):
        # ATen's recurrent cells write such pieces too, and never read the whole again.
        return len(view.all_input_nodes[0].users) > 1 or view.all_input_nodes[0].op == "placeholder"
    return _name_of(view) == "expand"
