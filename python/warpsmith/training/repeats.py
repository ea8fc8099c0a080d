"""Merges the equal operators of a joint graph, where nothing can tell one call from two."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from warpsmith.frontend.tracing import aten
from warpsmith.tensors import storage_of
from warpsmith.training.draws import may_draw

_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


def merge_repeats(joint: fx.GraphModule) -> None:
    """PyTorch's pass knows only some random operators, takes -0.0 for 0.0, merges operators of several results even if
    each call's are returned, and takes a second to import Inductor."""
    returned = {storage_of(node, "val") for node in joint.graph.output_node().all_input_nodes} - {None}
    seen: dict[Hashable, fx.Node] = {}
    for node in [node for node in joint.graph.nodes if node.op == "call_function"]:
        items = node.users if isinstance(node.meta.get("val"), tuple | list) else [node]
        if _writes(node.target):
            seen.clear()
        elif not (
            node.meta.get("partitioner_tag") == "must_be_in_backward"
            or may_draw(node)
            or getattr(node.target, "overloadpacket", None) is aten.empty
            or any(storage_of(item, "val") in returned for item in items)
        ):
            first = seen.setdefault((node.target, _identity(node.args), _identity([*node.kwargs.items()])), node)
            if first is not node:
                node.replace_all_uses_with(first)
                joint.graph.erase_node(node)
    joint.recompile()


def _writes(target: Any) -> bool:
    """One that resizes a storage says so only by its name."""
    return isinstance(target, OpOverload) and (target._schema.is_mutable or target._schema.name.endswith("_"))


def _identity(argument: Any) -> Hashable:
    """A text tells apart what compares equal, such as 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(argument, list | tuple):
        return tuple(map(_identity, argument))
    return repr(argument) if isinstance(argument, _PLAIN) else id(argument)
