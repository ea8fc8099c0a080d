"""Refuses `retain_grad` on a result that the graph also uses: autograd sees only its gradient from outside."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from warpsmith.backend.unused import call_before
from warpsmith.frontend.sharing import example
from warpsmith.frontend.tracing import placeholders, results

# A node of autograd's graph, and the number of one of its results.
Edge = tuple[Any, int]


def without_partial_gradients(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` is Dynamo's graph `module`, whose fake tensors have eager mode's autograd graph behind them. An argument
    that it writes counts as a result."""
    unwritten = {id(fake) for fake in map(example, placeholders(module)) if getattr(fake, "_version", 0) == 0}
    made = enumerate(map(example, (*results(module), *placeholders(module))))
    fakes = {n: fake for n, fake in made if getattr(fake, "grad_fn", None) and id(fake) not in unwritten}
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
        tensors = (*returned, *arguments)
        held = {n: (weakref.ref(tensors[n]), _maker_of(tensors[n])) for n in used}
        for place, behind in sources.items():
            if node := tensors[place].grad_fn:
                call_before(node, functools.partial(_refuse, tensors[place].output_nr, behind, held))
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


def _maker_of(tensor: torch.Tensor) -> int | None:
    """A number, as a node that its own hook held would never be freed."""
    return None if tensor.grad_fn is None else tensor.grad_fn._sequence_nr()


def _retains(held: weakref.ref[torch.Tensor], maker: int | None) -> bool:
    """A tensor that has been written since retains the gradient of its new value."""
    return (tensor := held()) is not None and tensor.retains_grad and _maker_of(tensor) == maker


def _refuse(number: int, behind: list[int], held: dict[int, Any], gradients: Sequence[Any]) -> None:
    if gradients[number] is not None and any(_retains(*held[n]) for n in behind):
        raise RuntimeError(
            "a result of a compiled function retains its gradient, but the function also uses that result, and this "
            "part of the gradient is not kept: call retain_grad inside the function, before that use"
        )
