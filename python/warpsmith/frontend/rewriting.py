"""Puts the stand-ins into Dynamo's graph, or finds why it has to stay with PyTorch."""

import itertools
import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from warpsmith.frontend import attention, substitutes
from warpsmith.frontend.assumptions import graphs_in, name_of, written_storages
from warpsmith.frontend.obstacles import hands_out_lossy_view, makes_lossy_view, obstacle_at
from warpsmith.frontend.sharing import example, may_write_through, repeats_elements, views_from, written_by
from warpsmith.frontend.tracing import aten, bracket_numbers
from warpsmith.tensors import is_permuted, storage_of

_PYTORCHS_MODULES = ("torch", "torch.functional", "torch._ops.aten")


class Substituted:
    """Rewrites Dynamo's graph, which still does in eager mode what it did."""

    def __init__(self, module: fx.GraphModule) -> None:
        # Why no trace of the graph does what eager mode does, if that is so.
        self.obstacle: str | None = None
        # Whether it writes what Dynamo took for a copy, and is its operand.
        self.writes_unseen = False
        for graph in graphs_in(module):
            bracket_numbers(graph)
            self._written = written_storages(graph)
            if graph is not module and hands_out_lossy_view(graph, self._written):
                self.obstacle = "it may write a view from a subgraph that is expanded or leaves elements out"
            calls = [node for node in graph.graph.nodes if node.op in ("call_function", "call_method")]
            if [node for node in calls if self._rewrite(node)]:
                graph.recompile()

    def _rewrite(self, node: fx.Node) -> bool:
        name, operand = name_of(node), example(next(iter(node.all_input_nodes), None))
        if _only_adds_axes(node) and may_write_through(node, self._written):
            index = (*[None] * (example(node).ndim - operand.ndim), ...)
            _call(node, operator.getitem, node.all_input_nodes[0], index)
            node.kwargs = {}
            return True
        if reason := obstacle_at(node, self._written):
            self.obstacle = reason
        if reason or not (isinstance(operand, torch.Tensor) or node.target in substitutes.SUBSTITUTES):
            return False
        if node.target in substitutes.DROPOUTS and substitutes.drops_nothing(*node.args, **node.kwargs):
            self.writes_unseen |= storage_of(node) in self._written
            shared = {storage_of(node), storage_of(node.all_input_nodes[0])}
            viewed = (storage_of(each.all_input_nodes[0]) for each in node.graph.nodes if makes_lossy_view(each))
            if storage_of(node) in self._written and not shared.isdisjoint(viewed):
                self.obstacle = "it writes through a dropout, and a view that is expanded or leaves elements out"
            node.replace_all_uses_with(node.all_input_nodes[0])
            node.graph.erase_node(node)
        elif node.target in (operator.getitem, operator.setitem) or name in ("__getitem__", "__setitem__"):
            return self._rewrite_indexing(node, reads="getitem" in name)
        elif node.op == "call_function" and node.target in substitutes.SUBSTITUTES:
            node.target = substitutes.SUBSTITUTES[node.target]
        elif (own := _pytorchs_function(node)) and isinstance(example(node.kwargs.get("out")), torch.Tensor):
            _call(node, substitutes.keeping_strides_of_out(own), *node.args)
        elif own and node.args and example(node.args[0]) is operand and _writes_elements(name) and is_permuted(operand):
            _call(node, substitutes.keeping_strides(own), *node.args)
        else:
            return attention.substitute(node)
        return True

    def _rewrite_indexing(self, node: fx.Node, reads: bool) -> bool:
        if not any(substitutes.is_position(example(item)) for item in substitutes.items_of(node.args[1])):
            return False
        if reads and not self._may_copy(node):
            self.obstacle = "it returns or writes a view that a tensor with no axes selects"
            return False
        if not reads and repeats_elements(example(node.args[0])):
            self.obstacle = "it writes an expanded tensor at an index that is a tensor with no axes"
            return False
        _call(node, substitutes.get_item if reads else substitutes.set_item, *node.args)
        return True

    def _may_copy(self, node: fx.Node) -> bool:
        """Whether nothing can tell a copy from the view that `node` makes."""
        storage = storage_of(node)
        if storage != storage_of(node.args[0]) or _is_augmented_assignment(node):
            return True
        views = views_from(node)
        last_use = max((user for view in views for user in view.users), default=node)
        if last_use.op == "output":
            outside = (*node.graph.find_nodes(op="placeholder"), *node.graph.find_nodes(op="get_attr"))
            if any(storage_of(each) == storage and each not in views for each in (*outside, *last_use.all_input_nodes)):
                return False
        between = (each for each in node.graph.nodes if node < each <= last_use)
        touching = (each for each in between if storage in map(storage_of, each.all_input_nodes))
        return storage not in self._written or not any(map(written_by, touching))


def _call(node: fx.Node, target: Any, *args: Any) -> None:
    node.op, node.target, node.args = "call_function", target, args


def _only_adds_axes(node: fx.Node) -> bool:
    if name_of(node) not in ("expand", "expand_as", "broadcast_to"):
        return False
    sizes = itertools.zip_longest(example(node).shape[::-1], example(node.all_input_nodes[0]).shape[::-1], fillvalue=1)
    return all(statically_known_true(new == old) for new, old in sizes)


def _writes_elements(method: str) -> bool:
    """The functional form of `copy_` is the one that keeps its operand's strides."""
    if not method.endswith("_") or method.startswith("_") or method in ("copy_", "requires_grad_"):
        return False
    op = getattr(aten, method, None)
    return op is not None and not any(torch.Tag.inplace_view in getattr(op, name).tags for name in op.overloads())


def _pytorchs_function(node: fx.Node) -> Any:
    if isinstance(node.target, str):
        return getattr(torch.Tensor, node.target, None)
    module = getattr(node.target, "__module__", None) or ""
    return node.target if module in _PYTORCHS_MODULES or module.startswith("torch._C") else None


def _is_augmented_assignment(node: fx.Node) -> bool:
    """Whether `node` reads x[i] for `x[i] += ...`, which stores the result again."""
    step, store = node.next, node.next.next
    while step.op != "output" and node not in step.all_input_nodes:
        if storage_of(node) in map(storage_of, step.all_input_nodes) and written_by(step):
            return False
        step, store = store, store.next
    chained = list(node.users) == [step] and list(step.users) == [store]
    return chained and store.target is operator.setitem and store.args == (*node.args, step)
