"""What `warpsmith.optimize` gives."""

import contextlib
import functools
import json
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith._engine import Family, InputError, Tuned, TuneOptions, Verdict
from warpsmith.display import table, time_text
from warpsmith.frontend.assertions import with_assertions_named
from warpsmith.frontend.assumptions import apart
from warpsmith.frontend.counters import RepeatableDraws
from warpsmith.frontend.generators import Generators
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Fallback, FallbackWarning
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.tracing import fake_like, new_fake_mode
from warpsmith.judging.reference import Function
from warpsmith.problems.autograd_state import Watched, gradient_sources, watched_by
from warpsmith.problems.drift import Drift
from warpsmith.problems.inference_mode import BRANCHES_ON_INFERENCE, branches_on_inference_mode
from warpsmith.problems.problem import KEY, SETS_GENERATOR, Problem
from warpsmith.problems.state import Model, put, rebind, state_of
from warpsmith.problems.switches import autocast_as_now
from warpsmith.tensors import TORCH_DTYPES, same_strides
from warpsmith.tuning import exporting
from warpsmith.tuning.running import Gradients, WithPyTorchBackward, check_tensor, gradients_of, runner_of
from warpsmith.user_code import quiet


class Result:
    """Kernels with the judge's verdict on them. It is called as the model is, and uses the model's own weights."""

    def __init__(
        self,
        problem: Problem,
        model: Callable[[], Model] | None,
        parts: list[Tuned],
        options: Callable[[], TuneOptions],
        family: Family | None = None,
    ) -> None:
        self._options = options
        self._family = family
        self._problem = problem
        self._model = model
        self._parts = parts
        if model:
            self._drift = Drift(problem)
        self._made_deterministic = torch.are_deterministic_algorithms_enabled()
        self._uses_tf32 = any(graph.allows_tf32 for graph in problem.graphs)
        self._updated = parts[0].updates.keys()
        # Someone else may hold a tensor that the model replaces, so the kernels get a copy.
        self._assigned = {name: path for name, path in problem.assigned.items() if "_parameters" not in path}
        in_place = {*problem.written, *(problem.assigned.keys() - self._assigned.keys())}
        written = [name in in_place for name in problem.traced_inputs]
        self._overlap_in = apart(written if model else [n in self._updated for n in range(len(parts[0].inputs))])
        verdicts = [part.verdict for part in parts]
        self.verdict: Verdict = _engine.joined_verdict(verdicts) if problem.fallbacks else verdicts[0]
        self.fallbacks: list[Fallback] = list(problem.fallbacks)
        self._findings = json.loads(self.verdict.to_json())
        self.notes: list[str] = [*problem.notes, *self._findings["warnings"]]

    @functools.cached_property
    def _is_deterministic(self) -> bool:
        return self._made_deterministic or not any(part.stores_atomically for part in self._parts)

    @property
    def schedule(self) -> str:
        """In text form; with fallbacks, those of the parts one after another."""
        return "\n".join(part.schedule for part in self._parts)

    @property
    def microseconds(self) -> float | None:
        """The median time of a call on the GPU, or None if nothing was timed."""
        return float(timing["microseconds"]["median"]) if (timing := self._findings["timing"]) else None

    @property
    def speedups(self) -> dict[str, float]:
        """How many times as fast as "eager" and as "torch.compile" the kernels are, for those that were timed."""
        baselines = (self._findings["timing"] or {}).get("baselines", [])
        return {baseline["name"]: baseline["speedup"]["median"] for baseline in baselines}

    @property
    def speedup(self) -> float | None:
        """Over the faster of the baselines, or None if none was timed."""
        return min(self.speedups.values(), default=None)

    def export(self, folder: str | os.PathLike[str], *, training: bool = True) -> None:
        """Writes the kernels, their launchers for C and PyTorch, and the verdict. Weights are saved as they are now.
        For `training`, it first makes and verifies kernels for the gradients. Without, those are PyTorch's work."""
        exporting.require_whole(self._problem)
        _engine.require_accepted(self.verdict, "exported")
        model, options = self._model() if self._model else None, self._options if training else None
        if model is not None and (reason := self._drift.reason(model)):
            raise InputError(f"{self._problem.name} can't be exported: {reason}")
        notes = exporting.export(folder, self._problem, model, self._parts[0], self._family, options)
        self.notes += [note for note in notes if note not in self.notes]

    def __call__(self, *arguments: Any) -> Any:
        problem = self._problem
        if self._model is None:
            if reason := self._broken_switch():
                raise InputError(f"{problem.name} can't run: {reason}")
            tensors = list(_checked_for_graph(problem, arguments))
            if self._updated and (reason := self._overlap_in(tuple(tensors))):
                raise InputError(f"{problem.name} can't run: {reason}")
            outputs = self._runner(*tensors)
            torch.autograd.graph.increment_version([tensors[place] for place in self._updated])
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        model = self._model()
        given = _checked_for_model(problem, arguments, {**state_of(model), **self._constants, **problem.new_key()})
        assert problem.source is not None
        if (
            reason := self._drift.reason(model)
            or self._broken_switch()
            or (SETS_GENERATOR if problem.sets_generator else None)
            or self._other_lengths(given)
            or self._broken_layout(given)
            or self._other_branch(model, given)
        ):
            warnings.warn(FallbackWarning([Fallback("the whole model", reason)]), stacklevel=2)
            return problem.source.call(model, arguments)
        assigned = self._assigned
        tensors = [given[name].clone() if name in assigned else given[name] for name in problem.traced_inputs]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            tensors = [
                given[name].clone() if name in problem.mutated else given[name] for name in problem.traced_inputs
            ]
            outputs = WithPyTorchBackward.apply(self._run_on_copies, self._gradients(model, given.get(KEY)), *tensors)
            if sources := self._gradient_sources(model, tensors):
                flows = (any(tensors[place].requires_grad for place in places) for places in sources)
                outputs = [y if flow else y.detach() for y, flow in zip(outputs, flows, strict=True)]
        else:
            outputs = self._runner(*tensors)
        rebind(model, problem.rebound)
        count = len(outputs) - len(problem.mutated)
        names = [*(f"out{n}" for n in range(count)), *(f"{name}.new" for name in problem.mutated)]
        named = given | dict(zip(names, outputs, strict=True)) if problem.aliases else {}
        for name, value in zip(problem.mutated, outputs[count:], strict=True):
            is_state = name in problem.parameter_names
            if name in assigned:
                put(model, assigned[name], named[problem.aliases[name]] if name in problem.aliases else value)
            elif value is given[name]:
                torch.autograd.graph.increment_version(value)
            else:
                (given[name].detach() if is_state else given[name]).copy_(value.detach() if is_state else value)
        result, records = problem.result_and_records(outputs)
        for path, record in zip(problem.source.recorded, records, strict=True):
            put(model, path, record)
        return result

    def _gradients(self, model: Model, key: torch.Tensor | None) -> Gradients:
        """For the call that is about to run, with the same random numbers."""
        problem, autocast = self._problem, autocast_as_now()

        def forward(*tensors: torch.Tensor, draws: RepeatableDraws | None = None) -> list[torch.Tensor]:
            with autocast():
                if reason := self._drift.reason(model):
                    raise InputError(f"{problem.name} can't run its code again for the backward pass: {reason}")
                return problem.as_function(model, draws)(*tensors)

        if key is not None:

            def with_key(tensors: Any, needed: Any, of_outputs: Any) -> list[torch.Tensor | None]:
                draws = RepeatableDraws(key)
                return gradients_of(functools.partial(forward, draws=draws), tensors, needed, of_outputs, draws)

            return with_key
        if not problem.fallbacks:
            return functools.partial(gradients_of, forward)
        states = (generators := Generators(problem.device)).states()

        def replayed(*tensors: torch.Tensor) -> list[torch.Tensor]:
            with generators.at(states):
                return forward(*tensors)

        return functools.partial(gradients_of, replayed)

    def _run_on_copies(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        """The backward pass needs the old value of what the kernels update."""
        return self._runner(*(x.clone() if place in self._updated else x for place, x in enumerate(tensors)))

    def _broken_switch(self) -> str | None:
        if torch.are_deterministic_algorithms_enabled() and not self._is_deterministic:
            return "its kernels use atomics, and deterministic algorithms are now on"
        if self._uses_tf32 and any(then > now for then, now in zip(self._problem.tf32, Tf32.current(), strict=True)):
            return "its kernels may use TF32, which is now off"
        return None

    def _other_lengths(self, given: dict[str, torch.Tensor]) -> str | None:
        if not (places := self._problem.lengths):
            return None
        examples = pytree.tree_leaves(self._problem.example_inputs)
        others = (n for n in places if torch.as_tensor(given[f"in{n}"]).tolist() != examples[n].tolist())
        return next((f"its kernels are for the example's lengths, and in{n} has others" for n in others), None)

    def _broken_layout(self, given: dict[str, torch.Tensor]) -> str | None:
        problem = self._problem
        for name in problem.read_as_storage:
            now, then = given[name], problem.traced_inputs[name]
            as_traced = same_strides(now.shape, now.stride(), then.stride()) if now.shape == then.shape else True
            if not as_traced or now.storage_offset() != then.storage_offset():
                return f"it uses as_strided, and {name} lies otherwise in its storage than the example did"
        return self._overlap_in(tuple(given[name] for name in problem.traced_inputs)) if problem.mutated else None

    def _other_branch(self, model: Model, given: dict[str, torch.Tensor]) -> str | None:
        if torch.is_inference_mode_enabled() or any(given[name].is_inference() for name in self._problem.traced_inputs):
            if "inference" not in (findings := self._drift.findings):
                findings["inference"] = branches_on_inference_mode(self._problem, model)
            if findings["inference"]:
                return f"it {BRANCHES_ON_INFERENCE}, and its kernels are for ordinary tensors under torch.no_grad()"
        grad_mode = torch.is_grad_enabled()
        if not grad_mode and not any(given[name].requires_grad for name in self._problem.traced_inputs):
            return None
        if (watched := self._watched(model, grad_mode)).grad_mode:
            return "it branches on torch.is_grad_enabled(), and its kernels are for torch.no_grad()"
        how = "it branches on requires_grad" + ("" if grad_mode else " or turns grad mode on")
        needing = (name for name in watched.inputs if given[name].requires_grad)
        return next((f"{how}, and {name} requires a gradient" for name in needing), None)

    def _watched(self, model: Model, grad_mode: bool) -> Watched:
        if (key := ("watched", grad_mode)) not in (findings := self._drift.findings):
            findings[key] = watched_by(self._problem, model, grad_mode)
        watched: Watched = findings[key]
        return watched

    def _gradient_sources(self, model: Model, tensors: Sequence[torch.Tensor]) -> list[list[int]] | None:
        """None if they can't be found, or if finding them may take another branch."""
        found: dict[Any, list[list[int]] | None] = self._drift.findings.setdefault("sources", {})
        if (key := tuple(x.shape for x in tensors)) not in found:
            found[key], mode = None, new_fake_mode()
            fakes = [fake_like(x, mode) for x in tensors]
            if not self._watched(model, True).inputs:
                with contextlib.suppress(Exception), quiet(), mode, Substituting():
                    found[key] = gradient_sources(self._problem.as_function(model), fakes)
        return found[key]

    @functools.cached_property
    def _constants(self) -> dict[str, torch.Tensor]:
        return {name: constant.to(self._problem.device) for name, constant in self._problem.constants.items()}

    @functools.cached_property
    def _runner(self) -> Function:
        _engine.require_accepted(self.verdict, "run")
        problem = self._problem
        runners = [runner_of(part, self._family, problem.engine) for part in self._parts]
        if problem.partition is None:
            return with_assertions_named(runners[0], problem.module) if problem.module else runners[0]
        of_part = dict(zip(map(id, problem.partition.parts), runners, strict=True))
        stitched: Function = problem.partition.stitch(lambda part: of_part[id(part)]).forward
        return stitched

    def to_dict(self) -> dict[str, Any]:
        regions = [
            {
                "summary": region.summary,
                "plan": region.plan,
                "plans_tried": region.plans_tried,
                "microseconds": region.microseconds,
            }
            for part in self._parts
            for region in part.regions
        ]
        return {
            "problem": self._problem.name,
            "outcome": self.verdict.outcome,
            "microseconds": self.microseconds,
            "speedup": self.speedup,
            "fallbacks": [fallback.operator for fallback in self.fallbacks],
            "notes": self.notes,
            "regions": regions,
            "from_cache": all(part.from_cache for part in self._parts),
            "verdict": self._findings,
        }

    def rows(self) -> list[tuple[str, str]]:
        """The result as a short table."""
        findings, timing = self._findings, self._findings["timing"]
        on_simulator = findings["device"] == "sim"
        passed = ", ".join(dict.fromkeys(gate["name"] for gate in findings["gates"] if gate["status"] == "passed"))
        where = "the simulator" if on_simulator else findings["device"]
        detail = f" ({passed})" if self.verdict.accepted else f": {self.verdict.reason}"
        rows = [("problem", findings["problem"]), ("verdict", f"{self.verdict.outcome} on {where}{detail}")]
        if self._family:
            rows.append(("sizes", self.verdict.domain))
        if findings["simulated"]:
            rows.append(("simulated", findings["simulated"]))
        if timing:
            low, median, high = (time_text(timing["microseconds"][key]) for key in ("low", "median", "high"))
            rows.append(("time", f"{median} (95% interval {low} to {high})"))
            rows += [(baseline["name"], _baseline_text(baseline)) for baseline in timing["baselines"]]
            if floor := timing["roofline_microseconds"]:
                share = f"{timing['roofline_share']:.0%} of it"
                rows.append(("roofline", f"{share} ({time_text(floor)} at the data sheet's rates)"))
        elif on_simulator:
            rows.append(
                ("time", "nothing was timed, as this ran on no GPU; the plans are the cost model's first picks")
            )
        else:
            rows.append(("time", "a model with fallbacks is not timed as a whole" if self.fallbacks else "not timed"))
        rows += [("fallback", str(fallback)) for fallback in self.fallbacks]
        return rows + [("note", note) for note in self.notes]

    def __repr__(self) -> str:
        return table(self.rows())


def _baseline_text(baseline: dict[str, Any]) -> str:
    standing = {"faster": "faster", "slower": "SLOWER", "tie": "a tie"}[baseline["result"]]
    speedup = baseline["speedup"]["median"]
    return f"{time_text(baseline['microseconds']['median'])}; warpsmith runs at {speedup:.2f}x its speed: {standing}"


def _checked_for_graph(problem: Problem, arguments: Sequence[Any]) -> Sequence[torch.Tensor]:
    specs = problem.graph.inputs
    if len(arguments) != len(specs):
        raise InputError(f"{problem.name} takes {len(specs)} tensors, not {len(arguments)}")
    for spec, argument in zip(specs, arguments, strict=True):
        check_tensor(spec.name, argument, TORCH_DTYPES[spec.dtype], None, problem.device)
    return arguments


def _checked_for_model(problem: Problem, arguments: Sequence[Any], state: dict[str, Any]) -> dict[str, torch.Tensor]:
    examples, structure = pytree.tree_flatten(problem.example_inputs)
    try:
        leaves = structure.flatten_up_to(tuple(arguments))
    except ValueError as error:
        raise InputError(f"{problem.name} takes arguments that are arranged as the example's are: {error}") from error
    given = state | {f"in{n}": leaf for n, leaf in enumerate(leaves)}
    for n, (example, leaf) in enumerate(zip(examples, leaves, strict=True)):
        if not isinstance(example, torch.Tensor) and leaf is not example and repr(leaf) != repr(example):
            raise InputError(f"in{n} is {leaf!r}, and the kernels were made for {example!r}")
    # Other lengths give other shapes, and such a call is PyTorch's.
    may_vary = problem.varying or problem.lengths
    for name, traced in problem.traced_inputs.items():
        if name not in given:
            raise InputError(f"{problem.name} no longer holds the tensor {name}, which its kernels take")
        check_tensor(name, given[name], traced.dtype, None if may_vary else traced.shape, problem.device)
    return given
