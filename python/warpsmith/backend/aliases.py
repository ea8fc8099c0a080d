"""Fixes what AOTAutograd does to the views and versions of tensors that share memory."""

from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch._ops import OpOverload

from warpsmith.backend.dynamic import Unknowns
from warpsmith.frontend.assumptions import name_of, written_storages
from warpsmith.frontend.symbols import formula_of, numbers_of, value_at
from warpsmith.frontend.tracing import aten, placeholders, results
from warpsmith.frontend.updates import lie_alike
from warpsmith.tensors import storage_of


def return_views_of_arguments(traced: fx.GraphModule, places: Iterable[int]) -> None:
    """AOTAutograd's graph makes the results at `places` from a second tensor with the argument's new value. Made from
    the argument itself, they cost no copy of it."""
    graph, returned = traced.graph, results(traced)
    writes = {node.args[1]: node for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}

    def remade(node: fx.Node) -> fx.Node | None:
        if node in writes:
            return writes[node] if lie_alike(node, writes[node]) else None
        is_view = isinstance(node.target, OpOverload) and node.target.is_view
        if not is_view or (source := remade(node.all_input_nodes[0])) is None:
            return None
        with graph.inserting_before(graph.output_node()):
            return graph.node_copy(node, lambda operand: source if operand is node.args[0] else operand)

    views = {place: view for place in places if (view := remade(returned[place]))}
    if views:
        graph.output_node().args = (tuple(views.get(place, node) for place, node in enumerate(returned)),)
        traced.recompile()


def with_eager_views(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` is Dynamo's graph `module`, as AOTAutograd compiled it. That makes a result which is a view of a written
    argument again after the call. With symbolic sizes it takes the layout from the argument's new value, a fresh
    tensor, and so loses the argument's own offset and strides."""
    written = written_storages(module)
    owners = {storage_of(node): (place, node) for place, node in enumerate(placeholders(module))}
    views = {}
    for number, node in enumerate(results(module)):
        if (storage := storage_of(node)) in written and storage in owners:
            place, owner = owners[storage]
            view, argument = node.meta["example_value"], owner.meta["example_value"]
            shift = view.storage_offset() * view.itemsize - argument.storage_offset() * argument.itemsize
            views[number] = place, [sympy.sympify(formula_of(x)) for x in (shift, *view.stride())]
    if not views or not (places := Unknowns(module).places):
        return run

    def corrected(*arguments: Any) -> Any:
        returned = list(run(*arguments))
        sizes = {symbol: numbers_of(arguments[place])[n] for symbol, (place, n) in places.items()}
        for number, (place, formulas) in views.items():
            view, argument = returned[number], arguments[place]
            shift, *strides = (int(value_at(formula, sizes)) for formula in formulas)
            offset = (argument.storage_offset() * argument.itemsize + shift) // view.itemsize
            if (offset, *strides) != (view.storage_offset(), *view.stride()):
                source = argument if view.dtype == argument.dtype else view
                with torch.set_grad_enabled(view.requires_grad):
                    returned[number] = source.as_strided(view.shape, strides, offset)
        return tuple(returned)

    return corrected


def with_eager_versions(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """A write through `.data` leaves a tensor's version alone, so an earlier step that saved the tensor still has a
    backward pass. AOTAutograd counts that write like any other."""
    hidden = {storage_of(node) for node in module.graph.nodes if name_of(node) == "_get_data_attr"}
    # A view made at the raised version would rebuild its gradient from its base, which need not be the argument.
    hidden &= written_storages(module) - set(map(storage_of, results(module)))
    places = [
        place
        for place, node in enumerate(placeholders(module))
        if storage_of(node) in hidden and node.meta["example_value"]._version == 0
    ]
    if not places:
        return run

    def unversioned(*arguments: Any) -> Any:
        tensors = tuple(arguments[place] for place in places if not arguments[place].is_inference())
        with torch.autograd._unsafe_preserve_version_counter(tensors):
            return run(*arguments)

    return unversioned


def with_eager_detaching(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """The compiled graph has a plain view for a `detach`, and a view of a result that needs a gradient claims to need
    one too."""
    tensors = {place: node for place, node in enumerate(results(module)) if storage_of(node) is not None}
    tracked = {place: storage_of(node) for place, node in tensors.items() if node.meta["example_value"].requires_grad}
    places = [place for place, node in tensors.items() if place not in tracked and storage_of(node) in tracked.values()]
    if not places:
        return run

    def detached(*arguments: Any) -> Any:
        return tuple(y.detach() if n in places and y.requires_grad else y for n, y in enumerate(run(*arguments)))

    return detached
