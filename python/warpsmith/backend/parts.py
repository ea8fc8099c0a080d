"""Tunes the parts of a graph, and makes their kernels callable."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import Device, Dispatcher, Draft, Error, Launcher, Tuned, TuneOptions, Undecided
from warpsmith.backend.options import Options, report
from warpsmith.backend.part_families import PartFamilies
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Fallback, Part
from warpsmith.frontend.symbols import Sizes
from warpsmith.tensors import spec_of
from warpsmith.training.cheaper_saves import holds_narrowed_places
from warpsmith.tuning.running import as_function, launcher, rules_from, tune

_log = logging.getLogger("warpsmith")


def dispatcher(specialize: Callable[..., Launcher | Callable[..., Any]], options: Options) -> Dispatcher:
    def unobserved(*arguments: Any) -> Launcher | Callable[..., Any]:
        # A dispatch mode round the call, such as a FLOP counter, must not see tracing or the reference.
        with _disable_current_modes():
            version = specialize(*arguments)
        if options.cuda_graphs and isinstance(version, Launcher):
            version.use_cuda_graphs()
        return version

    return Dispatcher(torch.Tensor, unobserved)


def with_mutations(function: Callable[..., Any], mutated: Sequence[int]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        # The trace already holds autocast's casts.
        with torch._C._DisableAutocast():
            returned = function(*arguments)
        count = len(returned) - len(mutated)
        for place, value in zip(mutated, returned[count:], strict=True):
            if value is not arguments[place]:
                arguments[place].detach().copy_(value)
        return tuple(returned[:count])

    return run


class PartCompiler:
    """A part's `places` say where its inputs, and then its sizes, are among the arguments. With `expiring`,
    which are the values that only the graph holds, parts run in legs."""

    def __init__(
        self,
        device: Device,
        options: Options,
        weights: set[fx.Node],
        expiring: set[fx.Node] | None,
        sizes: Sizes | None,
    ) -> None:
        self._device = device
        self._options = options
        self._weights = weights
        self._expiring = expiring
        self._sizes = sizes
        self._tf32 = Tf32.current()
        self._families: dict[fx.GraphModule, PartFamilies] = {}
        self._exact: dict[tuple[Any, ...], Tuned | None] = {}
        self._waiting: dict[fx.GraphModule, Part] = {}
        self._draft: Draft | None = None

    def expect(self, parts: Sequence[Part]) -> None:
        """Each part is verified when its inputs are there, but all can be planned, raced and compiled before that."""
        fixed = {part.module: part for part in parts if not part.sizes}
        self._waiting = fixed if len(fixed) > 1 else {}

    def _draft_of_waiting(self) -> Draft:
        if self._draft is None:
            graphs = [part.traced_graph(self._tf32) for part in self._waiting.values()]
            self._draft = Draft(graphs, self._device, self._options.tuning())
        return self._draft

    def runner(self, part: Part) -> Dispatcher:
        return dispatcher(lambda *arguments: self.compile(part, range(len(arguments)), arguments), self._options)

    def compile(self, part: Part, places: Sequence[int], arguments: Sequence[Any]) -> Launcher | Callable[..., Any]:
        options = self._options.tuning()
        if self._expiring is not None:
            options.expiring = [x in self._expiring and x not in part.outliving for x in part.inputs]
        if (tuned := self._tune(part, [arguments[place] for place in places], options)) is None:
            return _in_pytorch(part, places, arguments)
        return launcher(tuned, places[: len(part.inputs)], self._device, options)

    def compile_mutating(
        self, part: Part, places: list[int], arguments: Sequence[Any], mutated: Sequence[int]
    ) -> Launcher | Callable[..., Any]:
        """The part's last outputs are the new values of the arguments `mutated`."""
        version = self.compile(part, places, arguments)
        if not isinstance(version, Launcher):
            return with_mutations(version, mutated)
        if len(part.updates) < len(mutated):
            return with_mutations(as_function(version), mutated)
        version.returns_updates = False
        return version

    def _tune(self, part: Part, given: Sequence[Any], options: TuneOptions) -> Tuned | None:
        """None if the part stays with PyTorch."""
        examples, values = given[: len(part.inputs)], given[len(part.inputs) :]
        kept = [node in self._weights or holds_narrowed_places(node) for node in part.inputs]
        if self._sizes and part.sizes:
            if part.module not in self._families:
                self._families[part.module] = PartFamilies(part, self._sizes, kept, self._device, self._tf32)
            if member := self._families[part.module].kernels_for(examples, values, options):
                return member
        key = (part.module, *values, *((*x.shape, *x.stride(), spec_of("", x).alignment) for x in examples))
        if key not in self._exact:
            self._exact[key] = self._tune_exactly(part.at(values), examples, kept, options)
        return self._exact[key]

    def _tune_exactly(
        self, part: Part, examples: Sequence[torch.Tensor], kept: list[bool], options: TuneOptions
    ) -> Tuned | None:
        graph = part.graph(examples, self._tf32)
        options.rules = rules_from(graph, examples, kept, lend=True)
        if part.module in self._waiting:
            options.whole = self._draft_of_waiting
        tuned = tune(graph, part.module, self._device, options)
        self._waiting.pop(part.module, None)
        if not self._waiting:
            self._draft = None
        if tuned.verdict.accepted:
            for region in tuned.regions:
                _log.info("%s: %s", region.summary, region.plan)
            return tuned
        reason = f"the judge did not accept its kernels: {tuned.verdict.reason}"
        if not self._options.fallback:
            raise (Undecided if tuned.verdict.outcome == "undecided" else Error)(f"a graph was compiled, but {reason}")
        report([Fallback("a part of the graph", reason)], self._options)
        return None


def _in_pytorch(part: Part, places: Sequence[int], arguments: Sequence[Any]) -> Callable[..., Any]:
    inputs, values = places[: len(part.inputs)], [arguments[place] for place in places[len(part.inputs) :]]
    return lambda *given: tuple(part.in_pytorch([*(given[place] for place in inputs), *values]))
