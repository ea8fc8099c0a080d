"""Kernels for an export's gradients: a forward pass that saves tensors and a backward pass, judged as the backend's."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import Family, Graph, Tuned, TuneOptions, Unsupported
from warpsmith.frontend.control_flow import has_control_flow
from warpsmith.frontend.formulas import Formulas
from warpsmith.frontend.lowering import lower
from warpsmith.frontend.partition import Part
from warpsmith.frontend.symbols import formula_of
from warpsmith.judging.loops import plain_loops
from warpsmith.judging.reference import in_own_precision
from warpsmith.problems.examples import examples_of, roles_of
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model
from warpsmith.tensors import empty, fits, prepare_gpu, spec_of
from warpsmith.training.cheaper_saves import holds_narrowed_places
from warpsmith.training.pairs import Pair, PairVerdict
from warpsmith.training.splitting import Split, Step, split
from warpsmith.tuning.families import Examples, Source
from warpsmith.tuning.running import gradients_of, rules_from, runner_of, tune

Kernels = tuple[Tuned, Family | None]


@dataclass(frozen=True)
class TrainingKernels:
    passes: list[Kernels]  # forward and backward
    description: dict[str, Any]  # for model_new.py
    not_judged: str | None  # why the two were not judged together


class _Pass:
    """One of the two graphs, with names for its inputs and outputs."""

    def __init__(self, problem: Problem, halves: Split, part: Part, inputs: list[str], outputs: list[str]) -> None:
        self._problem, self._sizes, self._part = problem, halves.sizes, part
        specs = [spec_of(name, node.meta["val"]) for name, node in zip(inputs, part.inputs, strict=True)]
        self._example = [*problem.varying.example.values()] if problem.varying else []
        self.module = part.at(self._example).module
        self.graph = lower(self.module, specs, outputs, problem.tf32)
        self._lower: Callable[[Formulas], Graph] = functools.partial(lower, part.module, specs, outputs, problem.tf32)

    def tune(
        self, examples: Sequence[torch.Tensor | None], kept: list[bool], weights: list[bool], options: TuneOptions
    ) -> Kernels:
        device, varying, sizes = self._problem.device, self._problem.varying, self._sizes
        kept = [keep or holds_narrowed_places(node) for keep, node in zip(kept, self._part.inputs, strict=True)]
        if varying is None or sizes is None:
            options.rules = rules_from(self.graph, examples, kept, weights, lend=True)
            return tune(self.graph, self.module, self._problem.engine, options), None
        source = Source(
            sizes,
            {sizes.name_of(symbol): symbol for symbol in sizes.symbols},
            self._lower,
            lambda values: self._part.at([values[formula_of(x)] for x in sizes.numbers]).module,
            Examples(examples, self._example, kept, weights, device, lend=True),
        )
        source.require_launchable("it")
        prepare_gpu(device)
        family = Family([(x, x in varying.dense, True) for x in varying.example], self._problem.engine, options)
        ranges = [varying.limits[name] for name in varying.example]
        # Another trace might save other tensors, so the sizes that this one does not stand for are left out.
        return family.cover(lambda at: source if sizes.hold_at(at) else "other code", ranges, self._example), family


def training_kernels(
    problem: Problem,
    model: Model,
    differentiable: Sequence[str],
    new_options: Callable[[], TuneOptions],
    only_first: bool = False,
) -> TrainingKernels | None:
    """None if no output that counts has a gradient. An error says why there can be no kernels."""
    names, outputs = ([spec.name for spec in specs] for specs in (problem.graph.inputs, problem.graph.outputs))
    if not problem.describes(model):
        raise Unsupported("the model, or one of PyTorch's switches, has changed since it was optimized")
    if problem.varying and min(problem.varying.example.values()) < 2:
        raise Unsupported("a size that varies is 1 in the example")
    needed = [name in differentiable for name in names]
    if (halves := split(problem, model, needed, only_first)) is None:
        return None
    made = [*outputs, *(f"saved.{n}" for n in range(len(halves.forward.outputs) - len(outputs)))]
    taken = [*([*names, *made][place] for place in halves.saved), *(f"{outputs[n]}.grad" for n in halves.tangents)]
    forward = _Pass(problem, halves, halves.forward, names, made)
    backward = _Pass(problem, halves, halves.backward, taken, [f"{names[n]}.grad" for n in halves.gradients])

    runs = [_engine.can_run_whole(each.graph, problem.engine) for each in (forward, backward)]
    primals, given = _examples(problem, model, halves, forward, backward) if any(runs) else ([], [])
    roles = roles_of(problem, model)
    saved_roles = (
        [n < len(names) and role[n] for n in halves.saved] + [False] * len(halves.tangents) for role in roles
    )
    passes = []
    for title, each, examples, (kept, weights) in (
        ("forward", forward, primals, roles),
        ("backward", backward, given, saved_roles),
    ):
        options = new_options()
        options.report(f"making the {title} pass for training")
        options.problem, options.level = f"{options.problem} ({title} pass)", _engine.Level.QUICK
        passes.append(kernels := each.tune(examples or [None] * len(kept), kept, weights, options))
        if not kernels[0].verdict.accepted:
            raise Unsupported(f"the judge did not accept its {title} pass: {kernels[0].verdict.reason}")

    verdict = PairVerdict(not_judged="they are too large to simulate")
    if all(runs):
        step = Step(problem, model, only_first)
        ways = _compiled(halves, passes, problem.engine), _reference(halves, step, needed, len(outputs))
        pair = Pair(forward.module, backward.module, *ways, [n for n, weight in enumerate(roles[1]) if weight])
        with torch.no_grad(), plain_loops() if has_control_flow(forward.module) else contextlib.nullcontext():
            verdict = pair.judge(primals, given[len(halves.saved) :])
    if verdict.fault:
        raise Unsupported(f"the judge did not accept its two passes: {verdict.fault}")
    description = {
        "differentiable": needed,
        "saved": halves.saved,
        "tangents": halves.tangents,
        "gradients": halves.gradients,
        "atomics": any(_has_atomics(*each) for each in passes) and not torch.are_deterministic_algorithms_enabled(),
    }
    return TrainingKernels(passes, description, verdict.not_judged)


def _has_atomics(tuned: Tuned, family: Family | None) -> bool:
    return any(each.stores_atomically for each in (family.members if family else [tuned]))


def _examples(
    problem: Problem, model: Model, halves: Split, forward: _Pass, backward: _Pass
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The inputs of each pass. What is saved may hold indices, so PyTorch computes it."""

    def laid_out(spec: _engine.TensorSpec, x: torch.Tensor | None) -> torch.Tensor:
        if x is not None and fits(spec, x):
            return x.detach()
        blank = empty(spec, problem.device).zero_()
        return blank if x is None else blank.copy_(x)

    with torch.no_grad():
        primals = list(map(laid_out, forward.graph.inputs, examples_of(problem, model)))
        values = [*primals, *in_own_precision(forward.module, primals)]
        saved = [*(values[place] for place in halves.saved), *[None] * len(halves.tangents)]
        given = list(map(laid_out, backward.graph.inputs, saved))
        for tangent in given[len(halves.saved) :]:
            tangent.fill_(1)
    return primals, given


def _compiled(halves: Split, passes: list[Kernels], device: _engine.Device) -> Callable[..., list[torch.Tensor]]:
    forward, backward = (runner_of(*each, device) for each in passes)

    def gradients(primals: list[torch.Tensor], tangents: list[torch.Tensor]) -> list[torch.Tensor]:
        values = [*primals, *forward(*primals)]
        found = dict(zip(halves.gradients, backward(*(values[n] for n in halves.saved), *tangents), strict=True))
        return [found[n] if n in found else x.new_zeros(()) for n, x in enumerate(primals)]

    return gradients


def _reference(halves: Split, step: Step, needed: list[bool], output_count: int) -> Callable[..., Any]:
    """The user's own code, through eager mode's autograd."""

    def function(*tensors: torch.Tensor) -> Any:
        tangents = dict(zip(halves.tangents, tensors[len(needed) :], strict=True))
        return gradients_of(step, tensors[: len(needed)], needed, [tangents.get(n) for n in range(output_count)])

    return lambda way, primals, tangents: way(function, [*primals, *tangents])
