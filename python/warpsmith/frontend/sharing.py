"""Which nodes of Dynamo's graph are views of one another, and which write them."""

import operator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from warpsmith.frontend.assumptions import name_of
from warpsmith.tensors import storage_of


def example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def repeats_elements(tensor: torch.Tensor) -> bool:
    return bool(torch._debug_has_internal_overlap(tensor) == 1)


def views_from(node: fx.Node) -> set[fx.Node]:
    """With the node itself, and the tuples through which they pass."""
    views, waiting = {node}, [node]
    while waiting:
        for user in waiting.pop().users:
            pieces = user.users if isinstance(example(user), list | tuple) else [user]
            if user not in views and storage_of(node) in map(storage_of, pieces):
                views.add(user)
                waiting.append(user)
    return views


def written_by(node: fx.Node) -> list[fx.Node]:
    """The operands that it may write. An operator that gives nothing back, or some of its operands, is there for that,
    unless it is one of PyTorch's whose name says otherwise."""
    name, result = name_of(node), example(node)
    if "setitem" in name:
        return node.all_input_nodes[:1]
    renormalizes = name == "embedding" and node.kwargs.get("max_norm", (*node.args, None, None, None)[3])
    if renormalizes or "batch_norm" in name or "instance_norm" in name:
        return node.all_input_nodes[1:]
    says_if_in_place = node.op == "call_method" or getattr(node.target, "__module__", "") in (
        "torch",
        "torch.functional",
    )
    is_pure = says_if_in_place and not name.endswith("_") and "out" not in node.kwargs
    if is_pure or node.op == "output" or node.target is operator.getitem:
        return []
    returned = pytree.tree_leaves(result)
    return [x for x in node.all_input_nodes if result is None or any(each is example(x) for each in returned)]


def may_write_through(view: fx.Node, written: set[int | None]) -> bool:
    """`written` has the storages that the graph writes. Under vmap a tensor shows none."""
    if not isinstance(example(view), torch.Tensor) or storage_of(view) not in {*written, None}:
        return False
    return any(each in written_by(user) for each in views_from(view) for user in each.users)
