"""Leaves out of a backward pass what belongs to results that the loss does not use.

AOTAutograd gives those a gradient of zeros. That makes NaN of an infinite derivative, and zeros of a gradient that
eager mode leaves undefined, which an optimizer would skip."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import compiled_autograd
from torch._functorch._aot_autograd.descriptors import TangentAOTInput
from torch._ops import OpOverload, OpOverloadPacket
from torch.autograd.function import BackwardCFunction
from torch.utils import _pytree as pytree

from warpsmith.frontend.assumptions import graphs_in, name_of
from warpsmith.frontend.tracing import add_call, aten, placeholders, results


def call_before(node: Any, hook: Callable[[Sequence[Any]], None]) -> None:
    """Compiled autograd traces PyTorch's backward graph in place of ours, and fails on such a hook."""
    if not compiled_autograd.compiled_autograd_enabled:
        node.register_prehook(hook)


class UnusedResults(threading.local):
    """Each thread has its own state. Autograd calls a node's hooks just before the node."""

    undefined: Sequence[bool] = ()
    creates_graph = False  # which newer releases hide from the backward function

    def watching(self, compiled: Callable[..., Any], place: int) -> Callable[..., Any]:
        """The result at `place` comes from the function's own autograd node, or is a view of one that does."""

        def watched(*arguments: Any) -> Any:
            returned = compiled(*arguments)
            for result in (returned[place], returned[place]._base):
                if isinstance(node := getattr(result, "grad_fn", None), BackwardCFunction):
                    call_before(node, self._note)
                    break
            return returned

        return watched

    def _note(self, gradients: Sequence[Any]) -> None:
        self.undefined = [gradient is None for gradient in gradients]
        self.creates_graph = torch.is_grad_enabled()

    def take(self, tangents: dict[int, int]) -> frozenset[int]:
        """Those of `places_of_tangents` that are only zeros in this call."""
        undefined, self.undefined = self.undefined, ()
        return frozenset(place for place, result in tangents.items() if result < len(undefined) and undefined[result])


def places_of_tangents(forward: fx.GraphModule, backward: fx.GraphModule) -> dict[int, int]:
    """For each gradient among the backward graph's arguments, the result that it belongs to. Empty with tensor
    subclasses or effects, as the graphs then have other results than autograd's node."""
    made = forward.graph.output_node().meta.get("desc", [])
    if any("Subclass" in type(each).__name__ or "Token" in type(each).__name__ for each in made):
        return {}
    described = enumerate(node.meta.get("desc") for node in placeholders(backward))
    return {n: made.index(x.output) for n, x in described if isinstance(x, TangentAOTInput) and x.output in made}


def may_prune(module: fx.GraphModule) -> bool:
    """Whether Dynamo's graph has no backward function of the user's that takes several gradients. Eager mode would run
    that with zeros for some of them, and it need not be linear."""
    for node in (node for graph in graphs_in(module) for node in graph.graph.nodes):
        is_custom = isinstance(node.target, OpOverload | OpOverloadPacket) and not str(node.target).startswith("aten.")
        if is_custom or name_of(node) == "autograd_function_apply":
            made = pytree.tree_leaves(node.meta.get("example_value"))
            if sum(isinstance(x, torch.Tensor) and x.requires_grad for x in made) > 1:
                return False
    return True


def with_zeros_for_hooks(
    run: Callable[[list[Any]], Any], forward: fx.GraphModule, backward: fx.GraphModule, pruned: fx.GraphModule
) -> Callable[[list[Any]], Any]:
    """Autograd calls a leaf's hooks even if its gradient is undefined, and they expect a tensor. Those that come after
    the accumulation get none: they usually step an optimizer, which must skip the leaf."""
    tensors = [n for n, node in enumerate(placeholders(forward)) if isinstance(node.meta.get("val"), torch.Tensor)]
    before, after = results(backward), results(pruned)
    dropped = [(edge, n) for edge, n in enumerate(tensors) if before[n] is not None and after[n] is None]

    def filled(arguments: list[Any]) -> Any:
        gradients, edges = list(run(arguments)), torch._C._current_autograd_node().next_functions
        for edge, place in dropped:
            leaf = getattr(edges[edge][0], "variable", None)
            if leaf is not None and leaf._backward_hooks:
                gradients[place] = torch.zeros_like(leaf)
        return tuple(gradients)

    return filled if dropped else run


def without(backward: fx.GraphModule, unused: frozenset[int]) -> fx.GraphModule:
    """A gradient is linear in those that it comes from, so what comes only from the arguments `unused` is zero."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(backward.graph, {}))
    given = list(graph.find_nodes(op="placeholder"))
    dead = {given[place] for place in unused}
    live = {node for node in given if node.name.startswith("tangents")} - dead
    for node in list(graph.nodes):
        operands = [x for x in node.all_input_nodes if _holds_tensors(x)]
        if node.op == "output":
            node.args = fx.map_arg(node.args, lambda x: None if x in dead else x)
        elif not live.isdisjoint(operands):
            live.add(node)
            with graph.inserting_before(node):
                for x in dead.intersection(operands):
                    node.replace_input_with(x, add_call(graph, x.meta["val"], aten.zeros_like.default, x))
        elif not dead.isdisjoint(operands) and _holds_tensors(node):
            dead.add(node)
    graph.eliminate_dead_code(
        lambda node: node.op in ("placeholder", "output") or (node.is_impure() and node not in dead)
    )
    return fx.GraphModule(backward, graph)


def _holds_tensors(node: fx.Node) -> bool:
    return any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves(node.meta.get("val")))
