"""The main job: a problem in, and kernels out that are verified, timed, and ready to call or export."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith._engine import Candidate, Family, InputError, Level, Tuned, TuneOptions, Undecided, Unsupported
from warpsmith.devices import check_device_name, open_device
from warpsmith.files import read_source
from warpsmith.frontend.control_flow import has_control_flow
from warpsmith.frontend.recurrent import has_recurrent_layers
from warpsmith.frontend.symbols import Sizes, formula_of
from warpsmith.frontend.tracing import new_fake_mode
from warpsmith.judging.calling import Convention, InputName
from warpsmith.judging.declared import declarations_of
from warpsmith.judging.indices import CheckedIndices
from warpsmith.judging.loops import plain_loops
from warpsmith.judging.reference import Reference
from warpsmith.judging.runner import function_candidate
from warpsmith.problems.dropout import without_dropout
from warpsmith.problems.examples import examples_of, roles_of
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import SETS_GENERATOR, Problem, from_callable, trace_problem
from warpsmith.problems.state import Model, preserved
from warpsmith.problems.varying import from_dynamic_shapes
from warpsmith.tensors import TORCH_DTYPES, prepare_gpu, torch_device
from warpsmith.tuning.families import Examples, Source
from warpsmith.tuning.result import Result
from warpsmith.tuning.running import rules_from, tune
from warpsmith.user_code import first_line, quiet

# With no GPU, larger inputs are never made: the engine verifies their kernels on smaller shapes.
_MOST_HOST_BYTES = 256 << 20
_TORCH_COMPILE = functools.partial(torch.compile, dynamic=False)


@dataclass(frozen=True)
class Settings:
    budget: float = 60.0
    fallback: bool = True
    schedule: str | os.PathLike[str] | None = None
    baselines: bool = True
    progress: Callable[[str], None] | None = None


def optimize(
    model: Model | str | os.PathLike[str],
    example_inputs: Sequence[Any] | torch.Tensor | None = None,
    *,
    dynamic_shapes: Sequence[Any] | None = None,
    device: str = "auto",
    budget: float = 60.0,
    fallback: bool = True,
    schedule: str | os.PathLike[str] | None = None,
    baselines: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Generates, verifies and tunes kernels for `model` at the shapes and types of `example_inputs`.

    `model` is a module, a function, or the path of a problem file, which has its own inputs. Tensors on a GPU are
    compiled for that GPU, and tensors on the CPU for the simulator, or for the `device` "vulkan". `budget` is the
    seconds spent on timing plans. Without `fallback`, an operator that warpsmith can't compile is an error. `schedule`
    is the path of a schedule to use in place of the compiler's. `baselines` times eager PyTorch and torch.compile too.
    `progress` gets a line as each step starts. `dynamic_shapes` names the dimensions that may vary, as it does for
    torch.export.
    """
    check_device_name(device)
    if not isinstance(budget, int | float) or not budget >= 0:
        raise InputError(f"the budget is a number of seconds, not {budget!r}")
    if isinstance(model, str | os.PathLike):
        if example_inputs is not None:
            raise InputError("a problem file has its own inputs, so it takes no example inputs")
        problem = load_problem(model, torch_device(open_device(device)), keyed=not fallback).at_sizes({})
    elif example_inputs is None:
        raise InputError("a module or a function needs example inputs")
    else:
        problem = from_callable(model, example_inputs, keyed=not fallback, recording=True)
        if problem.device.type not in {"auto": ("cpu", "cuda"), "cuda": ("cuda",)}.get(device, ("cpu",)):
            raise InputError(
                f"the device is {device!r}, and the tensors are on {problem.device};"
                " the simulator and Vulkan take tensors on the CPU, and CUDA its own"
            )
    if dynamic_shapes is not None:
        if problem.source and problem.source.declared:
            raise InputError(
                f"{problem.name} has declarations, which are judged at one shape, so it takes no dynamic_shapes"
            )
        if problem.source is None:
            raise InputError("a graph in text form declares its own sizes, so it takes no dynamic_shapes")
        problem = replace(problem, varying=from_dynamic_shapes(problem.example_inputs, dynamic_shapes))
    return optimize_problem(
        replace(problem, asked_device=device), Settings(budget, fallback, schedule, baselines, progress)
    )


def optimize_problem(problem: Problem, settings: Settings) -> Result:
    if problem.device.type == "cuda" and not torch.cuda.is_available():
        raise Undecided("this PyTorch can't use the GPU; `warpsmith doctor` says why")
    if problem.fault:
        raise Unsupported(f"{problem.name} can't be traced rightly: {problem.fault}; the torch.compile backend runs it")
    if problem.sets_generator and not settings.fallback:
        raise Unsupported(f"{problem.name} can't draw inside its kernels: {SETS_GENERATOR}, and fallback is off")
    model = functools.cache(problem.source.make_model) if problem.source else None
    options = functools.partial(tune_options, problem, settings)
    if not problem.fallbacks:
        tuned, family = _optimize_whole(problem, model, settings)
        return Result(problem, model, [tuned], options, family)

    operators = ", ".join(map(str, problem.fallbacks))
    if not settings.fallback:
        raise Unsupported(f"{problem.name}: warpsmith can't compile {operators}, and fallback is off")
    if problem.source and problem.source.declared:
        problem.require_whole("its declarations are of a whole problem")
    if settings.schedule is not None:
        problem.require_whole("a schedule covers a whole problem")
    if problem.varying is not None:
        raise Unsupported(f"{problem.name}: with sizes that vary, only the torch.compile backend can leave {operators}")
    if not problem.graphs:
        raise Unsupported(f"{problem.name}: warpsmith can't compile {operators}, and the problem has nothing else")
    assert problem.partition is not None
    parts = zip(problem.graphs, problem.partition.parts, strict=True)
    every_part = options()
    return Result(problem, model, [tune(graph, x.module, problem.engine, every_part) for graph, x in parts], options)


def _optimize_whole(
    problem: Problem, model: Callable[[], Model] | None, settings: Settings
) -> tuple[Tuned, Family | None]:
    graph = problem.graph
    options = tune_options(problem, settings)
    reference, examples = prepare_judging(problem, model, options)
    family = None

    device = problem.engine
    prepare_gpu(problem.device)
    if settings.schedule is None and problem.varying is not None:
        tuned, family = _cover(problem, model() if model else None, examples, options)
    elif settings.schedule is None:
        tuned = _engine.tune(graph, device, options, reference)
    else:
        origin = os.fspath(settings.schedule)
        tuned = _engine.adopt_schedule(graph, device, options, reference, read_source(origin), origin)
    if device.is_timed:
        baselines = baselines_for(problem, model()) if model and settings.baselines and device.is_cuda else []
        with preserved(model()) if model and baselines else contextlib.nullcontext():
            _engine.add_timing(tuned, graph, device, options, reference, baselines)
    return tuned, family


def _cover(
    problem: Problem, model: Model | None, tensors: Sequence[torch.Tensor | None], options: TuneOptions
) -> tuple[Tuned, Family]:
    varying, device = problem.varying, problem.engine
    assert varying is not None
    ranges, example = [varying.limits[name] for name in varying.example], list(varying.example.values())
    if (graph := varying.graph) is not None:
        family = _engine.family_of(graph, device, options)
        return family.cover(lambda _: graph, ranges, example), family
    assert model is not None
    examples = Examples(
        tensors or [None] * len(problem.graph.inputs), example, *roles_of(problem, model), problem.device
    )

    def trace_at(values: list[int]) -> Source | str:
        try:
            with quiet():
                return _source_at(problem, model, dict(zip(varying.example, values, strict=True)), examples)
        except InputError as error:
            return str(error)
        except RuntimeError as error:
            return f"{problem.name} can't be traced with sizes that vary: {first_line(error)}"

    family = Family([(name, name in varying.dense, True) for name in varying.example], device, options)
    return family.cover(trace_at, ranges, example), family


def _source_at(problem: Problem, model: Model, values: dict[str, int], examples: Examples) -> Source:
    """The problem, traced with symbols that have these values."""
    assert problem.varying is not None and problem.source is not None
    mode = new_fake_mode()
    sizes = Sizes(mode.shape_env)
    numbers = {name: sizes.add(name, value, True) for name, value in values.items()}
    roles = {name: formula_of(number) for name, number in numbers.items()}
    inputs = problem.varying.symbolic_inputs(problem.example_inputs, mode, numbers)
    traced = trace_problem(problem.name, problem.source, model, inputs, problem.device, mode)

    def outline(each: Problem) -> list[Any]:
        ports = [(spec.name, spec.dtype, len(spec.shape)) for spec in (*each.graph.inputs, *each.graph.outputs)]
        return [ports, each.result_structure, [repr(x) for x in each.result_leaves if not torch.is_tensor(x)]]

    if outline(traced) != outline(problem) or not all(
        map(torch.equal, traced.constants.values(), problem.constants.values())
    ):
        raise Unsupported(f"{problem.name}: its inputs, results or constant tensors change with the sizes")
    assert traced.sized_graph is not None
    source = Source(sizes, roles, traced.sized_graph, lambda _: traced.as_function(model), examples)
    source.require_launchable(problem.name)
    return source


def prepare_judging(
    problem: Problem, model: Callable[[], Model] | None, options: TuneOptions
) -> tuple[Reference | None, list[torch.Tensor | None]]:
    """Sets the options' rules and declarations. It gives the reference, and the examples that the rules point into."""
    if model is None:
        return None, []
    graph, examples = problem.graph, list[torch.Tensor | None]()
    input_bytes = sum(spec.span * TORCH_DTYPES[spec.dtype].itemsize for spec in graph.inputs)
    if problem.device.type == "cuda" or input_bytes <= _MOST_HOST_BYTES:
        examples = examples_of(problem, model())
        options.rules = rules = rules_from(graph, examples, *roles_of(problem, model()))
        examples = [x if rule.address or problem.varying else None for rule, x in zip(rules, examples, strict=True)]
    if declared := problem.source and problem.source.declared:
        leaves, structure = pytree.tree_flatten(problem.example_inputs)
        named = [InputName(f"in{n}") if f"in{n}" in problem.traced_inputs else x for n, x in enumerate(leaves)]
        options.declared = declarations_of(
            declared, Convention(pytree.tree_unflatten(named, structure)), problem.device
        )
    if problem.module is not None and _needs_its_trace(problem, problem.module):
        return Reference.of(problem.module, graph, problem.device), examples
    loops = problem.module is not None and has_control_flow(problem.module)

    def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
        checked = CheckedIndices() if declared else contextlib.nullcontext()
        with checked, plain_loops() if loops else contextlib.nullcontext():
            return problem.as_function(model())(*tensors)

    return Reference.of(function, graph, problem.device), examples


def _needs_its_trace(problem: Problem, module: torch.fx.GraphModule) -> bool:
    """As its reference. Draws in float64 would take more bits. A layer that a closure holds refuses inputs wider than
    its weights."""
    holds_weights = any(x.is_floating_point() for x in problem.constants.values())
    return bool(problem.draws) or (holds_weights and has_recurrent_layers(module))


def tune_options(problem: Problem, settings: Settings) -> TuneOptions:
    options = TuneOptions()
    options.problem = problem.name.encode(errors="replace").decode()
    options.budget_seconds = settings.budget
    options.level = Level.FULL
    options.will_run = False
    options.deterministic = torch.are_deterministic_algorithms_enabled()
    if settings.progress:
        options.progress = settings.progress
    return options


def baselines_for(
    problem: Problem, model: Model, compiler: Callable[[Model], Model] | None = _TORCH_COMPILE
) -> list[tuple[str, Candidate]]:
    """The model as its user calls it, with its own weights, so that nothing of warpsmith's hinders torch.compile."""
    if set(problem.mutated) & set(problem.parameter_names):
        model = copy.deepcopy(model)
    names, device = list(problem.traced_inputs), problem.engine

    def baseline(name: str, code: Model) -> tuple[str, Candidate]:
        def function(*tensors: torch.Tensor) -> Any:
            with without_dropout(problem.has_dropout):
                return code(*problem.arguments_from(dict(zip(names, tensors, strict=True))))

        return name, function_candidate(device, name, function, names)

    return [baseline("eager", model), *([baseline("torch.compile", compiler(model))] if compiler else [])]
