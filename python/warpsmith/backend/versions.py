"""Traces and cuts a graph for the layouts that it is called with, or for a range of sizes around them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from warpsmith._engine import Dispatcher, Launcher
from warpsmith.backend.dynamic import Dynamic, Unknowns
from warpsmith.backend.kept_weights import KeepingWeights
from warpsmith.backend.library import LibraryRaces
from warpsmith.backend.options import Options, device_of, report, report_whole
from warpsmith.backend.parts import PartCompiler, dispatcher, with_mutations
from warpsmith.backend.switches import nondeterministic
from warpsmith.devices import is_vulkan
from warpsmith.frontend import attention_dropout, counters
from warpsmith.frontend.partition import Partition
from warpsmith.frontend.symbols import Sizes
from warpsmith.frontend.tracing import Trace, at_sizes, fake_like, new_fake_mode, placeholders, results, trace
from warpsmith.tensors import engine_device, hint
from warpsmith.user_code import first_line


def specializing(
    module: Callable[..., Any],
    options: Options,
    weights: Iterable[int] = (),
    expiring: Sequence[int] | None = None,
    unknowns: Unknowns | None = None,
    may_write: bool = True,
) -> Dispatcher | KeepingWeights:
    """`module` as a function that gives its flattened results, and is traced and compiled for each new signature.
    The arguments at the places `weights` are verified with their own values. With `expiring` it allocates and frees
    as it goes. Nothing else is likely to hold the arguments at those places, so `take` frees each after its last use.
    If it `may_write` its arguments, the caller sees to their aliasing."""
    places, dynamic, is_untraced = frozenset(weights), None, False
    written: set[int] = set()

    def compiled(traced: Trace, sizes: Sizes | None = None) -> _Compiled:
        nonlocal is_untraced
        written.update(traced.mutated)
        is_untraced |= bool(traced.fault)
        return _Compiled(options, places, expiring, may_write, traced, sizes)

    draws = functools.partial(counters.decompositions, options.compiles_noise)
    # A family's kernels for a size depend on the sizes that came before, and so would the last bits of its results.
    if unknowns and unknowns.places and not torch.are_deterministic_algorithms_enabled():
        dynamic = Dynamic(module, unknowns, compiled, draws)

    def specialize(*arguments: Any) -> Launcher | Callable[..., Any]:
        nonlocal is_untraced
        if found := dynamic.find(arguments) if dynamic else None:
            return found[0].version_for(arguments, found[1]) or module
        mode = new_fake_mode()
        try:
            traced = trace(module, [fake_like(x, mode) for x in arguments], mode, draws())
        except (RuntimeError, IndexError, ValueError) as error:
            # Eager mode then gives its result, or an error of its own.
            is_untraced = True
            report_whole(f"tracing it fails with {first_line(error)}", options)
            return module
        return compiled(traced).version_for(arguments, []) or module

    run = dispatcher(specialize, options)
    if is_vulkan(options.device) and places:
        return KeepingWeights(run, options.device, places, lambda: None if is_untraced else written)
    return run


def _places_in_only_part(module: fx.GraphModule, partition: Partition) -> list[int] | None:
    """Where a part's inputs and sizes are among the module's arguments, if that part is all there is to run."""
    if len(partition.parts) != 1 or partition.uses_pytorch():
        return None
    part, places = partition.parts[0], {node: place for place, node in enumerate(placeholders(module))}
    direct = all(node in places and node.meta["val"].device == partition.device for node in part.inputs)
    return (
        [places[node] for node in (*part.inputs, *part.sizes)] if direct and part.outputs == results(module) else None
    )


class _Taking:
    """A version for `Dispatcher.take`."""

    def __init__(self, boxed: Callable[[list[Any]], Any], sizes: list[int]) -> None:
        self._boxed, self._sizes = boxed, sizes

    def take(self, arguments: list[Any]) -> Any:
        arguments += self._sizes
        with torch._C._DisableAutocast():
            return tuple(self._boxed(arguments))

    def __call__(self, *arguments: Any) -> Any:
        return self.take(list(arguments))


class _Compiled:
    """One trace, cut into parts. With `sizes`, it serves every call that meets their guards."""

    def __init__(
        self,
        options: Options,
        weights: frozenset[int],
        expiring: Sequence[int] | None,
        may_write: bool,
        traced: Trace,
        sizes: Sizes | None = None,
    ) -> None:
        module, self._mutated = traced.module, traced.mutated
        self._compiler = None
        if (device := device_of(module, options)) is None:
            report_whole('its tensors are not on a GPU; "device": "sim" simulates one', options)
            return
        if traced.fault:
            report_whole(traced.fault, options)
            return
        if self._mutated and not may_write:
            report_whole("it writes an argument in a way that Dynamo does not show", options)
            return
        attention_dropout.substitute(module, always=options.compiles_noise)
        given = placeholders(module)
        made = [node for node in module.graph.nodes if node.op != "placeholder"]
        self._takes = expiring is not None and not self._mutated
        freed = None if expiring is None else {*made, *(given[place] for place in expiring)} if self._takes else set()
        self._compiler = compiler = PartCompiler(
            engine_device(device, options.device),
            options,
            {x for n, x in enumerate(given) if n in weights},
            freed,
            sizes,
        )
        prefer: Callable[[fx.Node], str | None] | None = None
        if torch.are_deterministic_algorithms_enabled():
            prefer = nondeterministic
        elif options.fallback and device.type == "cuda":
            # What the first sizes leave with PyTorch's library, the others do too.
            first = at_sizes(module, list(map(hint, sizes.numbers))) if sizes else module
            races, nodes = LibraryRaces(first, device, options.tuning), {node.name: node for node in first.graph.nodes}
            prefer = lambda node: races.reason_to_leave(nodes[node.name]) if node.name in nodes else None  # noqa: E731
        partition = Partition(module, device, prefer, self._mutated)
        report(partition.fallbacks, options)
        self._parts, self._places = partition.parts, _places_in_only_part(module, partition)
        compiler.expect(partition.parts)
        if self._places is None:
            runner = (lambda part: compiler.runner(part).take) if self._takes else compiler.runner
            self._stitched = partition.stitch(runner, boxed=self._takes)

    def version_for(self, arguments: Sequence[Any], values: list[int]) -> Launcher | Callable[..., Any] | None:
        """For calls with these layouts, whose sizes have these values. None if the graph stays with PyTorch."""
        if self._compiler is None:
            return None
        if self._places is None:
            stitched = self._stitched.forward
            if self._takes:
                return _Taking(stitched, values)
            return with_mutations((lambda *given: stitched(*given, *values)) if values else stitched, self._mutated)
        if self._mutated:
            return self._compiler.compile_mutating(self._parts[0], self._places, [*arguments, *values], self._mutated)
        return self._compiler.compile(self._parts[0], self._places, [*arguments, *values])
