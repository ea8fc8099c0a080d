"""Refuses `retain_grad` on a result that the graph also uses: autograd sees only its gradient from outside."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from warpsmith.frontend.assumptions import storage_of
from warpsmith.frontend.tracing import placeholders, results

# A node of autograd's graph, and the number of one of its results.
Edge = tuple[Any, int]


def without_partial_gradients(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` is Dynamo's graph `module`, whose fake results have eager mode's autograd graph behind them."""
    given = {None, *map(storage_of, placeholders(module))}
    fakes = {n: node.meta["example_value"] for n, node in enumerate(results(module)) if storage_of(node) not in given}
    fakes = {n: fake for n, fake in fakes.items() if fake.grad_fn}
    places = {(fake.grad_fn, fake.output_nr): n for n, fake in fakes.items()}
    sources = {}
    for n, fake in fakes.items():
        # A view of a result is made after the call, and autograd sees that.
        behind = [places[x] for x in _edges_behind(fake.grad_fn) if x in places and fakes[places[x]] is not fake._base]
        if behind:
            sources[n] = behind
    if not (used := {n for behind in sources.values() for n in behind}):
        return run

    def watched(*arguments: Any) -> Any:
        returned = run(*arguments)
        held = {n: weakref.ref(returned[n]) for n in used}
        for place, behind in sources.items():
            if node := returned[place].grad_fn:
                node.register_prehook(functools.partial(_refuse, returned[place].output_nr, behind, held))
        return returned

    return watched


def _edges_behind(last: Any) -> Iterator[Edge]:
    seen, pending = set[Edge](), [last]
    while pending:
        for edge in pending.pop().next_functions:
            if edge[0] is not None and edge not in seen:
                seen.add(edge)
                pending.append(edge[0])
                yield edge


def _refuse(
    number: int, behind: list[int], held: dict[int, weakref.ref[torch.Tensor]], gradients: Sequence[Any]
) -> None:
    if gradients[number] is not None and any(getattr(held[n](), "retains_grad", False) for n in behind):
        raise RuntimeError(
            "a result of a compiled function retains its gradient, but the function also uses that result, and this "
            "part of the gradient is not kept: call retain_grad inside the function, before that use"
        )
