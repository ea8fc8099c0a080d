"""What the engine's shape families need from PyTorch: a trace's guards, its graph, and its reference at some sizes."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from warpsmith import _engine
from warpsmith._engine import Graph, Index, InputError, InputRule, Unsupported
from warpsmith.frontend.formulas import Formulas
from warpsmith.frontend.symbols import Sizes, value_at
from warpsmith.frontend.tracing import placeholders
from warpsmith.judging.reference import Function, Reference
from warpsmith.tensors import empty, same_strides
from warpsmith.training.cheaper_saves import MAX_POOL_GRADIENTS
from warpsmith.tuning.running import rules_from

Values = dict[sympy.Symbol, int]


@dataclass(frozen=True)
class Examples:
    """Real inputs, for the judge to take magnitudes and indices from. It draws all but the `kept` afresh."""

    tensors: Sequence[torch.Tensor | None]
    values: Sequence[int]  # of the sizes in them
    kept: Sequence[bool]
    weights: Sequence[bool]
    device: torch.device
    lend: bool = False


class Source:
    """One trace. `roles` has the symbol that stands for each of the family's sizes, or the number that it must be."""

    def __init__(
        self,
        sizes: Sizes,
        roles: Mapping[str, sympy.Symbol | int],
        lower: Callable[[Formulas], Graph],
        function_at: Callable[[Values], Function],
        examples: Examples,
    ) -> None:
        self._roles, self._lower, self._function_at, self._examples = list(roles.values()), lower, function_at, examples
        self._sizes, self.names = sizes, list(roles)
        self.ranges = [(role, role) if isinstance(role, int) else sizes.range_of(role) for role in self._roles]
        variables = self._by_symbol([Index.variable(x, *ends) for x, ends in zip(self.names, self.ranges, strict=True)])
        formulas = Formulas(variables)
        self.conditions: list[tuple[Index, str]] = []
        self.other_guards = []  # that the engine can't check
        for guard in sizes.guards_on(variables):
            try:
                self.conditions.append((formulas.of(guard), sizes.text_of(guard)))
            except Unsupported:
                self.other_guards.append(guard)

    def require_launchable(self, name: str) -> None:
        """An export's launcher chooses a member by the lengths of its inputs alone."""
        if ties := [tie for symbol in self._sizes.symbols if (tie := self._sizes.tie_of(symbol))]:
            raise Unsupported(f"{name} holds only where {ties[0]}; declare those dimensions with one Dim")
        if self.other_guards:
            guard = self._sizes.text_of(self.other_guards[0])
            raise Unsupported(f"{name} holds only where {guard}, which a launcher can't check")

    def graph_for(self, sizes: Sequence[Index]) -> Graph | str:
        try:
            return self._lower(Formulas(self._by_symbol(sizes)))
        except InputError as error:
            return str(error)

    def case_at(self, values: list[int], graph: Graph) -> tuple[Reference, list[InputRule], object] | None:
        given, named = self._examples, self._by_symbol(values)
        if not all(value_at(guard, named) for guard in self.other_guards):
            return None
        tensors, function = list(given.tensors), self._function_at(named)
        if values != list(given.values):
            faults = _engine.inputs_that_can_fault(graph)
            tensors = [_stand_in(*each) for each in zip(tensors, graph.inputs, faults, given.kept, strict=True)]
            # The example's indices may be out of range here, so the judge draws others.
            for n, rule in enumerate(_engine.rules_of(graph) if any(faults) else ()):
                tensors[n] = tensors[n] if rule.highest == self._example_rules[n].highest else None
            for n, places in _pooled_places(function, given.device):
                tensors[n] = empty(graph.inputs[n], given.device).copy_(places)
        rules = rules_from(graph, tensors, given.kept, given.weights, lend=given.lend and values == list(given.values))
        if given.device.type == "cuda":
            torch.cuda.synchronize(given.device)
        return Reference.of(function, graph, given.device), rules, tensors

    @functools.cached_property
    def _example_rules(self) -> list[InputRule]:
        graph = self.graph_for([Index(value) for value in self._examples.values])
        return [InputRule() for _ in self._examples.tensors] if isinstance(graph, str) else _engine.rules_of(graph)

    def _by_symbol(self, items: Sequence[object]) -> dict[sympy.Symbol, Any]:
        return {role: item for role, item in zip(self._roles, items, strict=True) if not isinstance(role, int)}


def _stand_in(example: torch.Tensor | None, spec: _engine.TensorSpec, faults: bool, kept: bool) -> torch.Tensor | None:
    """The example's values, repeated to fill another span."""
    if example is None or example.numel() == 0:
        return None
    # PyTorch may use such an integer as a place along a size, which has just changed.
    if example.dtype == torch.int64 and not faults and not kept:
        return example.new_zeros(spec.span)
    if list(example.shape) == spec.shape and same_strides(spec.shape, spec.strides, example.stride()):
        return example
    count = spec.span if faults or kept else min(spec.span, 4096)
    return example.detach().flatten()[:count].repeat(math.ceil(count / example.numel()))


def _pooled_places(function: Function, device: torch.device) -> Iterator[tuple[int, torch.Tensor]]:
    """Stand-ins for the inputs that hold max pooling's indices. Its gradient needs each to lie in its own window."""
    if not isinstance(function, fx.GraphModule):
        return
    inputs = placeholders(function)
    for node in function.graph.nodes:
        if (pool := MAX_POOL_GRADIENTS.get(node.target)) and node.args[-1] in inputs:
            _, operand, *window, places = node.args
            shape = operand.meta["val"].shape
            forward, axes = pool
            values = torch.arange(math.prod(shape), dtype=torch.float32, device=device).sin_().view(shape)
            yield inputs.index(places), forward(values, *(window or [places.meta["val"].shape[-axes:]]))[1]
