"""The torch.compile backend. Each graph is compiled when it is called, for the layouts that it is called with, or for
a range of sizes around them if Dynamo made those symbolic."""

import dataclasses
import functools
import itertools
import logging
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import (
    Dispatcher,
    Error,
    InputError,
    Launcher,
    Tuned,
    TuneOptions,
    Undecided,
    Unsupported,
    may_overwrite,
)
from warpsmith.backend.aliases import with_eager_views
from warpsmith.backend.dynamic import Dynamic, Unknowns
from warpsmith.backend.library import LibraryRaces
from warpsmith.backend.part_families import PartFamilies
from warpsmith.backend.switches import BySwitches, nondeterministic
from warpsmith.frontend import assumptions, counters
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Fallback, FallbackWarning, Part, Partition
from warpsmith.frontend.substitutes import Substituted
from warpsmith.frontend.symbols import Sizes
from warpsmith.frontend.tracing import Trace, at_sizes, fake_like, new_fake_mode, placeholders, results, trace
from warpsmith.tensors import hint, spec_of
from warpsmith.tuning.running import as_function, launcher, rules_from, tune
from warpsmith.user_code import first_line

_log = logging.getLogger("warpsmith")


@dataclasses.dataclass(frozen=True)
class Options:
    device: str = "auto"
    fallback: bool = True
    budget: float = 60.0
    plans: int = 24
    cuda_graphs: bool = False

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(Options)]
        if unknown := [key for key in given if key not in known]:
            raise InputError(f"warpsmith has no option {unknown[0]!r}; its options are {', '.join(known)}")
        options = Options(**given)
        if options.device not in ("auto", "cuda", "sim"):
            raise InputError(f"the option device is 'auto', 'cuda' or 'sim', not {options.device!r}")
        for name in ("fallback", "cuda_graphs"):
            if not isinstance(getattr(options, name), bool):
                raise InputError(f"the option {name} is True or False, not {getattr(options, name)!r}")
        if type(options.plans) is not int or not 0 < options.plans < 1 << 20:
            raise InputError(f"the option plans is a positive number of plans, not {options.plans!r}")
        if not isinstance(options.budget, int | float) or not options.budget >= 0:
            raise InputError(f"the option budget is a number of seconds, not {options.budget!r}")
        return options


_THOROUGH = {"budget": 600.0, "plans": 96}
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "lite": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {**_THOROUGH, "cuda_graphs": True},
    "max-autotune-no-cudagraphs": _THOROUGH,
}


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What torch.compile(backend="warpsmith") calls with each graph that Dynamo captures."""
    if mode is not None and mode not in _MODES:
        raise InputError(f"torch.compile has no mode {mode!r}; its modes are {', '.join(_MODES)}")
    parsed = Options.parse({**_MODES[mode or "default"], **(options or {})})
    in_pytorch = _whole_in_pytorch(module, parsed)
    substituted = Substituted(module)
    if reason := substituted.obstacle or assumptions.any_not_plain(example_inputs):
        return lambda *arguments: in_pytorch(reason, arguments)

    if substituted.writes_unseen or _needs_aot_autograd(module, example_inputs):
        try:
            run, checks = _through_aot_autograd(module, example_inputs, parsed)
        except (Error, torch._dynamo.exc.TorchDynamoException):
            raise
        except (AssertionError, RuntimeError) as error:
            untraceable = f"AOTAutograd fails on it with {first_line(error)}"
            return lambda *arguments: in_pytorch(untraceable, arguments)
    else:
        weights, unknowns = _weights(example_inputs), Unknowns(module)
        versions = BySwitches(lambda: specializing(module, parsed, weights, unknowns=unknowns, may_write=False))
        by_offsets, checks = assumptions.reads_offsets(module), []

        def run(*arguments: Any) -> Any:
            return versions.current(by_offsets and assumptions.offsets_of(arguments))(*arguments)

    def checked(*arguments: Any) -> Any:
        # Dynamo guards against every other kind of tensor that is not plain.
        for check in (*checks, assumptions.any_not_plain) if forward_ad._current_level >= 0 else checks:
            if broken := check(arguments):
                return in_pytorch(broken, arguments)
        return run(*arguments)

    return checked


def _whole_in_pytorch(module: fx.GraphModule, options: Options) -> Callable[[str, Sequence[Any]], Any]:
    """Runs the graph in eager mode, and reports each reason once."""
    report = functools.cache(lambda reason: _report([Fallback("the whole graph", reason)], options))

    def run(reason: str, arguments: Sequence[Any]) -> Any:
        report(reason)
        return module(*arguments)

    return run


def _through_aot_autograd(
    module: fx.GraphModule, example_inputs: Sequence[Any], options: Options
) -> tuple[Callable[..., Any], list[assumptions.Check]]:
    """The compiled function, and what it assumes of a call because it was traced once, with the examples."""
    from torch._dynamo.backends.common import aot_autograd

    from warpsmith.backend import saving
    from warpsmith.backend.passes import Passes

    written: list[bool] = []
    forwards = [module]
    passes = Passes(lambda reason: _report([Fallback("the whole graph", reason)], options))

    def partition(joint: fx.GraphModule, inputs: Any, **more: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        halves = saving.partition(joint, inputs, **more)
        if _device_of(joint, options) is not None:
            passes.expect(*halves)
        return halves

    def compile_forward(traced: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        metadata = _aot_metadata()
        written.extend(each.mutates_data for each in (metadata.input_info if metadata else ()))
        forwards.append(traced)
        weights = metadata.static_input_indices if metadata else ()
        versions = BySwitches(functools.partial(specializing, traced, options, weights, unknowns=Unknowns(traced)))
        return _boxed(passes.forward(traced, lambda arguments: versions.current().take(arguments), weights))

    backend = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda traced, _: _boxed(passes.backward(traced, _compile_backward(options, traced))),
        partition_fn=partition,
        decompositions=saving.decompositions() if torch.is_grad_enabled() else None,
        keep_inference_input_mutations=True,
    )
    compiled = with_eager_views(module, backend(module, example_inputs))

    checks = [assumptions.same_offsets(example_inputs)] if any(map(assumptions.reads_offsets, forwards)) else []
    # AOTAutograd puts the module's own tensors first, and makes one argument of several that overlap.
    own = len([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    written = written[own:]
    merged = any(written) and len(written) != len(example_inputs)
    if merged:
        checks = [assumptions.same_aliasing(example_inputs)]
    # Its result for an overlap is right where eager mode has one, but eager mode may refuse the overlap.
    if any(written) and (options.fallback or not merged):
        checks.append(assumptions.apart([True] * len(example_inputs) if merged else written))
    return compiled, checks


def _compile_backward(options: Options, traced: fx.GraphModule) -> Callable[[list[Any]], Any]:
    _aot_metadata()
    names = [node.name for node in placeholders(traced)]
    expiring = [place for place, name in enumerate(names) if not name.startswith("primals")]
    tangents = [place for place, name in enumerate(names) if name.startswith("tangents")]
    versions = BySwitches(
        functools.partial(specializing, traced, options, expiring=expiring, unknowns=Unknowns(traced))
    )
    in_pytorch = _whole_in_pytorch(traced, options)

    def run(arguments: list[Any]) -> Any:
        # Nothing guards the gradients that autograd hands over.
        for place in tangents:
            arguments[place] = assumptions.materialized(arguments[place])
        if reason := assumptions.any_not_plain([arguments[place] for place in tangents]):
            return in_pytorch(reason, arguments)
        return versions.current().take(arguments)

    return run


def _aot_metadata() -> Any:
    context = torch._guards.TracingContext.try_get()
    metadata = context.fw_metadata if context else None
    if metadata:
        # No kernel writes over a saved tensor, so a retained graph may always be run again.
        metadata.bw_donated_idxs = []
    return metadata


def _boxed(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def _weights(example_inputs: Sequence[Any]) -> list[int]:
    """The places of parameters and buffers."""
    return [
        place
        for place, example in enumerate(example_inputs)
        if isinstance(example, torch.nn.Parameter) or getattr(example, "_dynamo_static_input_type", None)
    ]


def _needs_aot_autograd(module: fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    """AOTAutograd costs time at the start and at every call, so a graph that needs none of its services skips it."""
    tensors = [example for example in example_inputs if isinstance(example, torch.Tensor)]
    if any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors):
        return True
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    written = assumptions.written_storages(module)
    for node in module.graph.nodes:
        target = node.target
        if node.op == "placeholder":
            if assumptions.storage_of(node) in written or getattr(node.meta.get("example_value"), "_version", 0) > 0:
                return True
        elif node.op in ("get_attr", "call_module"):
            # Tensors that the graph holds itself, which may be mutated or need gradients.
            return True
        elif isinstance(target, OpOverload | OpOverloadPacket):
            if not str(target).startswith("aten."):
                return True
        elif isinstance(target, HigherOrderOperator) or target in ("item", torch._C._set_grad_enabled):
            return True
    return False


def specializing(
    module: Callable[..., Any],
    options: Options,
    weights: Iterable[int] = (),
    expiring: Sequence[int] = (),
    unknowns: Unknowns | None = None,
    may_write: bool = True,
) -> Dispatcher:
    """`module` as a function that gives its flattened results, and is traced and compiled for each new signature.
    The arguments at the places `weights` are verified with their own values. Nothing else is likely to hold those at
    the places `expiring`, so `take` frees each after its last use. If it `may_write` its arguments, the caller sees to
    their aliasing."""
    compiled, dynamic = functools.partial(_Compiled, options, frozenset(weights), expiring, may_write), None
    # A family's kernels for a size depend on the sizes that came before, and so would the last bits of its results.
    if unknowns and unknowns.places and not torch.are_deterministic_algorithms_enabled():
        dynamic = Dynamic(module, unknowns, compiled)

    def specialize(*arguments: Any) -> Launcher | Callable[..., Any]:
        if found := dynamic.find(arguments) if dynamic else None:
            return found[0].version_for(arguments, found[1]) or module
        mode = new_fake_mode()
        try:
            traced = trace(module, [fake_like(x, mode) for x in arguments], mode, counters.decompositions())
        except (RuntimeError, IndexError) as error:
            # Eager mode then gives its result, or an error of its own.
            _report([Fallback("the whole graph", f"tracing it fails with {first_line(error)}")], options)
            return module
        return compiled(traced).version_for(arguments, []) or module

    return _dispatcher(specialize, options)


def _dispatcher(specialize: Callable[..., Launcher | Callable[..., Any]], options: Options) -> Dispatcher:
    def unobserved(*arguments: Any) -> Launcher | Callable[..., Any]:
        # A dispatch mode round the call, such as a FLOP counter, must not see tracing or the reference.
        with _disable_current_modes():
            version = specialize(*arguments)
        if options.cuda_graphs and isinstance(version, Launcher):
            version.use_cuda_graphs()
        return version

    return Dispatcher(torch.Tensor, unobserved)


def _device_of(module: fx.GraphModule, options: Options) -> torch.device | None:
    fakes = pytree.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    gpu = next((fake.device for fake in fakes if isinstance(fake, torch.Tensor) and fake.is_cuda), None)
    if options.device == "sim" and gpu is not None:
        raise InputError(f"the simulator takes tensors on the CPU, and these are on {gpu}")
    if options.device == "cuda" and gpu is None:
        raise InputError("the option device is 'cuda', but the tensors are not on a GPU")
    return torch.device("cpu") if options.device == "sim" else gpu


def _report(fallbacks: Sequence[Fallback], options: Options) -> None:
    if fallbacks and not options.fallback:
        raise Unsupported(f"warpsmith can't compile {', '.join(map(str, fallbacks))}, and fallback is off")
    if fallbacks:
        warnings.warn(FallbackWarning(fallbacks), stacklevel=2)


def _places_in_only_part(module: fx.GraphModule, partition: Partition) -> list[int] | None:
    """Where a part's inputs and sizes are among the module's arguments, if that part is all there is to run."""
    if len(partition.parts) != 1 or partition.uses_pytorch():
        return None
    part, places = partition.parts[0], {node: place for place, node in enumerate(placeholders(module))}
    direct = all(node in places and node.meta["val"].device == partition.device for node in part.inputs)
    return (
        [places[node] for node in (*part.inputs, *part.sizes)] if direct and part.outputs == results(module) else None
    )


def _with_mutations(function: Callable[..., Any], mutated: Sequence[int]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        # The trace already holds autocast's casts.
        with torch._C._DisableAutocast():
            returned = function(*arguments)
        count = len(returned) - len(mutated)
        for place, value in zip(mutated, returned[count:], strict=True):
            arguments[place].detach().copy_(value)
        return tuple(returned[:count])

    return run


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
        expiring: Sequence[int],
        may_write: bool,
        traced: Trace,
        sizes: Sizes | None = None,
    ) -> None:
        module, self._mutated = traced.module, traced.mutated
        self._compiler = None
        if (device := _device_of(module, options)) is None:
            _report(
                [Fallback("the whole graph", 'its tensors are not on a GPU; "device": "sim" simulates one')], options
            )
            return
        if self._mutated and not may_write:
            _report([Fallback("the whole graph", "it writes an argument in a way that Dynamo does not show")], options)
            return
        given = placeholders(module)
        made = [node for node in module.graph.nodes if node.op != "placeholder"]
        freed = {*made, *(given[place] for place in expiring)} if expiring else set()
        self._compiler = compiler = _Compiler(
            device, options, {x for n, x in enumerate(given) if n in weights}, freed, sizes
        )
        prefer: Callable[[fx.Node], str | None] | None = None
        if torch.are_deterministic_algorithms_enabled():
            prefer = nondeterministic
        elif options.fallback and device.type == "cuda":
            # What the first sizes leave with PyTorch's library, the others do too.
            first = at_sizes(module, list(map(hint, sizes.numbers))) if sizes else module
            races, nodes = LibraryRaces(first, device, compiler.runner), {node.name: node for node in first.graph.nodes}
            prefer = lambda node: races.reason_to_leave(nodes[node.name]) if node.name in nodes else None  # noqa: E731
        partition = Partition(module, device, prefer)
        _report(partition.fallbacks, options)
        self._parts, self._places = partition.parts, _places_in_only_part(module, partition)
        self._takes = bool(expiring) and not self._mutated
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
            return _with_mutations((lambda *given: stitched(*given, *values)) if values else stitched, self._mutated)
        if self._mutated:
            return self._compiler.compile_mutating(self._parts[0], self._places, [*arguments, *values], self._mutated)
        return self._compiler.compile(self._parts[0], self._places, [*arguments, *values])


class _Compiler:
    """A part's `places` say where its inputs, and then its sizes, are among the arguments."""

    def __init__(
        self, device: torch.device, options: Options, weights: set[fx.Node], expiring: set[fx.Node], sizes: Sizes | None
    ) -> None:
        self._device = device
        self._options = options
        self._weights = weights
        self._expiring = expiring
        self._sizes = sizes
        self._tf32 = Tf32.current()
        self._families: dict[fx.GraphModule, PartFamilies] = {}
        self._exact: dict[tuple[Any, ...], Tuned | None] = {}

    def runner(self, part: Part) -> Dispatcher:
        return _dispatcher(lambda *arguments: self.compile(part, range(len(arguments)), arguments), self._options)

    def compile(self, part: Part, places: Sequence[int], arguments: Sequence[Any]) -> Launcher | Callable[..., Any]:
        if (tuned := self._tune(part, [arguments[place] for place in places])) is None:
            return _in_pytorch(part, places, arguments)
        return launcher(tuned, places[: len(part.inputs)], self._device, [x in self._expiring for x in part.inputs])

    def compile_mutating(
        self, part: Part, places: list[int], arguments: Sequence[Any], mutated: Sequence[int]
    ) -> Launcher | Callable[..., Any]:
        """The part's last outputs are the new values of the arguments `mutated`. Where it is safe, they go there."""
        if (tuned := self._tune(part, [arguments[place] for place in places])) is None:
            return _with_mutations(_in_pytorch(part, places, arguments), mutated)
        places = places[: len(part.inputs)]
        first = len(part.outputs) - len(mutated)
        pairs = [(first + n, places.index(place)) for n, place in enumerate(mutated) if place in places]
        launch = launcher(tuned, places, self._device)
        launch.overwrites = overwrites = dict(itertools.compress(pairs, may_overwrite(tuned, pairs)))
        copied = [place for n, place in enumerate(mutated) if first + n not in overwrites]
        return _with_mutations(as_function(launch), copied) if copied else launch

    def _tune(self, part: Part, given: Sequence[Any]) -> Tuned | None:
        """None if the part stays with PyTorch."""
        examples, values = given[: len(part.inputs)], given[len(part.inputs) :]
        kept = [node in self._weights for node in part.inputs]
        options = TuneOptions()
        options.problem = "torch.compile"
        options.budget_seconds = self._options.budget
        options.plans_per_region = self._options.plans
        options.deterministic = torch.are_deterministic_algorithms_enabled()
        options.progress = _log.debug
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
        tuned = tune(graph, part.module, self._device, options)
        if tuned.verdict.accepted:
            for region in tuned.regions:
                _log.info("%s: %s", region.summary, region.plan)
            return tuned
        reason = f"the judge did not accept its kernels: {tuned.verdict.reason}"
        if not self._options.fallback:
            raise (Undecided if tuned.verdict.outcome == "undecided" else Error)(f"a graph was compiled, but {reason}")
        _report([Fallback("a part of the graph", reason)], self._options)
        return None


def _in_pytorch(part: Part, places: Sequence[int], arguments: Sequence[Any]) -> Callable[..., Any]:
    inputs, values = places[: len(part.inputs)], [arguments[place] for place in places[len(part.inputs) :]]
    return lambda *given: tuple(part.in_pytorch([*(given[place] for place in inputs), *values]))
