"""The parts of an export for Vulkan that come from PyTorch: its weights, and the programs of a training step."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import nn

from warpsmith import _engine
from warpsmith._engine import Device, Error, Roles, TensorSpec, Tuned, TuneOptions, Unsupported
from warpsmith.problems.problem import Problem, from_callable
from warpsmith.problems.state import Model
from warpsmith.tensors import TORCH_DTYPES, obstacle, same_strides, spec_of
from warpsmith.tuning.gradients import training_kernels
from warpsmith.tuning.running import rules_from, tune
from warpsmith.user_code import first_line, quiet

# Its name, its kernels, and the names by which its ports share tensors with other programs.
Program = tuple[str, Tuned, dict[str, str]]


def _sgd(settings: torch.Tensor, weight: torch.Tensor, gradient: torch.Tensor, momentum: torch.Tensor) -> None:
    rate, kept, decay = settings
    step = kept * momentum + (gradient + decay * weight)
    momentum.copy_(momentum.where(kept == 0, step))
    weight.sub_(rate * step)


def _adamw(
    settings: torch.Tensor, weight: torch.Tensor, gradient: torch.Tensor, mean: torch.Tensor, square: torch.Tensor
) -> None:
    kept, mean_share, square_share, step, correction, epsilon = settings
    mean.add_(mean_share * (gradient - mean))
    square.add_(square_share * (gradient * gradient - square))
    weight.copy_(kept * weight - step * mean / (square.sqrt() * correction + epsilon))


# A step for one weight, the count of the settings that src/runtime/deploy/model.cpp computes, and torch.optim's names
# for the state.
_OPTIMIZERS: dict[str, tuple[Callable[..., None], int, tuple[str, ...]]] = {
    "sgd": (_sgd, 3, ("momentum_buffer",)),
    "adamw": (_adamw, 6, ("exp_avg", "exp_avg_sq")),
}


def export(
    folder: str, problem: Problem, model: Model | None, tuned: Tuned, training: Callable[[], TuneOptions] | None
) -> list[str]:
    """Gives notes on what the export lacks."""
    if problem.varying is not None:
        raise Unsupported(f"{problem.name} has sizes that vary, and an export for Vulkan is for fixed ones")
    roles = Roles()
    tensors = {} if model is None else _stored_tensors(problem, model, roles)
    roles.inputs = [spec.name for spec in problem.graph.inputs if spec.name not in tensors]
    for spec in problem.graph.inputs:
        if spec.name in roles.inputs and _overlaps_itself(spec):
            raise Unsupported(f"{problem.name}: the example's {spec.name} repeats elements; pass it contiguous")
    roles.outputs = [spec.name for spec in problem.graph.outputs if not spec.name.endswith(".new")]
    programs: list[Program] = [("run", tuned, {})]
    routines, notes = {"run": ["run"]}, list[str]()
    try:
        with quiet():
            programs += _training_programs(problem, model, tuned, tensors, training, notes)
        routines |= {name: ["forward", "backward", name] for name in _OPTIMIZERS}
    except Exception as error:
        roles.no_training = str(error) if isinstance(error, Error) else f"tracing it failed with {first_line(error)}"
        notes = [f"the export can't train: {roles.no_training}"] if training else []
    roles.routines = routines
    stored = [(spec_of(name, x), _elements(x)) for name, x in tensors.items()]
    _engine.deploy(folder, programs, roles, stored, problem.engine)
    return notes


def _overlaps_itself(spec: TensorSpec) -> bool:
    reach = 0
    for step, size in sorted(zip(spec.strides, spec.shape, strict=True)):
        if size > 1 and step <= reach and spec.span > 0:
            return True
        reach += step * (size - 1)
    return False


def _require_apart(tensors: dict[str, torch.Tensor], trained: list[str]) -> None:
    """Each has memory of its own on the device."""
    spans = {
        name: range(x.data_ptr(), x.data_ptr() + spec_of(name, x).span * x.itemsize) for name, x in tensors.items()
    }
    for name, other in itertools.product(trained, spans):
        if name != other and max(spans[name].start, spans[other].start) < min(spans[name].stop, spans[other].stop):
            raise Unsupported(f"{name} shares its memory with {other}, and is not the same parameter")


def _elements(tensor: torch.Tensor) -> bytes:
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).view(tensor.shape).copy_(tensor.detach())
    return dense.flatten().view(torch.uint8).numpy().tobytes()


def _stored_tensors(problem: Problem, model: Model, roles: Roles) -> dict[str, torch.Tensor]:
    used = problem.parameters(model)
    saved = model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else {}
    for name, value in saved.items():
        if name.startswith("optimizer."):
            raise Unsupported(f"{problem.name}: {name} has a name that checkpoints keep for the optimizer")
        if lack := obstacle(value) if isinstance(value, torch.Tensor) else "no tensor":
            raise Unsupported(f"{problem.name}: {name} of its state_dict is {lack}, which a checkpoint can't hold")
    firsts: dict[int, str] = {}
    for name in sorted(saved, key=lambda name: name not in used):
        firsts.setdefault(id(saved[name]), name)
    roles.weights = list(firsts.values())
    roles.tied = {name: firsts[id(x)] for name, x in saved.items() if firsts[id(x)] != name}
    roles.constants = [name for name in used if name not in saved]
    return {name: saved[name] for name in roles.weights} | used


def _training_programs(
    problem: Problem,
    model: Model | None,
    tuned: Tuned,
    stored: dict[str, torch.Tensor],
    options: Callable[[], TuneOptions] | None,
    notes: list[str],
) -> list[Program]:
    if options is None:
        raise Unsupported("no kernels for it were asked for")
    parameters = dict(model.named_parameters(remove_duplicate=False)) if isinstance(model, nn.Module) else {}
    trained = [name for name in problem.parameter_names if name in parameters and parameters[name].requires_grad]
    loss = problem.graph.outputs[0]
    if model is None or not trained:
        raise Unsupported("it has no parameter that needs a gradient")
    if loss.name != "out0" or loss.shape or not TORCH_DTYPES[loss.dtype].is_floating_point:
        raise Unsupported("its first output is not one number, the loss")
    if problem.has_dropout:
        raise Unsupported("it has dropout, and an export has no generator")
    _require_apart(stored, trained)
    for name in trained:
        if parameters[name]._backward_hooks or parameters[name]._post_accumulate_grad_hooks:
            raise Unsupported(f"{name} has a hook on its gradient")
    kernels = training_kernels(problem, model, trained, options, only_first=True)
    if kernels is None:
        raise Unsupported("its loss has no gradient")
    forward, backward = (each for each, _ in kernels.passes)
    specs: dict[str, TensorSpec] = {}
    for spec in (x for each in (tuned, forward, backward) for x in (*each.inputs, *each.outputs)):
        first = specs.setdefault(spec.name, spec)
        is_alike = (first.dtype, first.shape) == (spec.dtype, spec.shape)
        if not is_alike or not same_strides(spec.shape, first.strides, spec.strides):
            raise Unsupported(f"its passes lay {spec.name} out differently")
    notes += [f"the export's two passes were each judged alone: {kernels.not_judged}"] if kernels.not_judged else []
    pairs = [(specs[name], specs[f"{name}.grad"]) for name in trained if f"{name}.grad" in specs]
    updates = [_update(name, pairs, problem.engine, options()) for name in _OPTIMIZERS]
    return [("forward", forward, {}), ("backward", backward, {}), *updates]


def _update(
    optimizer: str, pairs: Sequence[tuple[TensorSpec, TensorSpec]], device: Device, options: TuneOptions
) -> Program:
    """One program steps all the weights, each from its gradient."""
    step, count, states = _OPTIMIZERS[optimizer]
    widest = torch.float64 if any(TORCH_DTYPES[weight.dtype] == torch.float64 for weight, _ in pairs) else torch.float32
    examples = {f"{optimizer} settings": torch.full([count], 0.25, dtype=widest)}
    generator = torch.Generator().manual_seed(0)
    for weight, gradient in pairs:
        ports = {weight.name: weight, gradient.name: gradient}
        for name, spec in (ports | {f"optimizer.{state}.{weight.name}": weight for state in states}).items():
            dtype = TORCH_DTYPES[spec.dtype]
            # A mean of squares underflows in float16.
            dtype = dtype if name in ports else torch.promote_types(dtype, torch.float32)
            examples[name] = example = torch.empty_strided(spec.shape, spec.strides, dtype=dtype)
            example.as_strided([spec.span], [1]).uniform_(0.5, 1, generator=generator)

    def update(settings: torch.Tensor, *tensors: torch.Tensor) -> None:
        for first in range(0, len(tensors), 2 + len(states)):
            weight, _, *state = own = tensors[first : first + 2 + len(states)]
            wide = [x.to(widest, copy=True) for x in own]
            step(settings, *wide)
            for old, new in zip((weight, *state), (wide[0], *wide[2:]), strict=True):
                old.copy_(new)

    options.report(f"making the step of {optimizer}")
    options.problem, options.level = f"{options.problem} ({optimizer})", _engine.Level.QUICK
    traced = from_callable(update, list(examples.values()), optimizer)
    traced.require_whole("an export holds only warpsmith's kernels")
    # A mean of squares is never negative, so the judge takes the examples as they are.
    options.rules = rules_from(traced.graph, list(examples.values()), [True] * len(examples))
    tuned = tune(traced.graph, traced.as_function(update), device, options)
    _engine.require_accepted(tuned.verdict, "exported")
    return optimizer, tuned, {f"in{n}": name for n, name in enumerate(examples)}
