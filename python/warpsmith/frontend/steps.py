"""What kind of step a node of a trace is."""

import operator

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from warpsmith.frontend.tracing import aten

# These only choose among their operands' elements, or convert them.
_EXACT = frozenset(
    getattr(aten, name)
    for names in (
        "_to_copy _unsafe_view clone copy detach lift_fresh_copy where masked_fill cat stack constant_pad_nd",
        "flip roll repeat tril triu index index_select gather embedding slice_scatter select_scatter",
        "amax amin max min max_pool2d_with_indices empty_like full_like ones_like zeros_like new_zeros",
    )
    for name in names.split()
)


def holds_floats(node: fx.Node) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_floating_point() for x in pytree.tree_leaves(node.meta.get("val")))


def is_pointwise(node: fx.Node) -> bool:
    is_tagged = isinstance(node.target, OpOverload) and torch.Tag.pointwise in node.target.tags
    return is_tagged and isinstance(node.meta.get("val"), torch.Tensor)


def is_alias(node: fx.Node) -> bool:
    return node.target is operator.getitem or (isinstance(node.target, OpOverload) and node.target.is_view)


def viewed(node: fx.Node) -> fx.Node:
    return viewed(node.all_input_nodes[0]) if is_alias(node) and node.target is not operator.getitem else node


def rounds(node: fx.Node) -> bool:
    return holds_floats(node) and not is_alias(node) and getattr(node.target, "overloadpacket", None) not in _EXACT
