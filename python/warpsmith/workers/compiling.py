"""The compiler's job on one problem. Only racing, verifying and timing take a turn at the GPU."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import Level, Tuned, Undecided
from warpsmith.problems.dropout import without_dropout
from warpsmith.problems.examples import examples_of
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model
from warpsmith.tensors import prepare_gpu
from warpsmith.tuning import optimizing
from warpsmith.workers.host import Host
from warpsmith.workers.jobs import Findings, Options


def compile_problem(path: str, options: Options, host: Host, findings: Findings) -> None:
    problem = load_problem(path, host.torch_device, keyed=not options.fallback).at_sizes({})
    problem = dataclasses.replace(problem, asked_device=host.device.name)
    settings = optimizing.Settings(options.budget, options.fallback, baselines=False)
    if not problem.fallbacks:
        _Compilation(problem, settings, options, host, findings).run()
        return
    findings["fallbacks"] = [fallback.operator for fallback in problem.fallbacks]
    with host.turn("verifying") if options.fallback else contextlib.nullcontext():
        result = optimizing.optimize_problem(problem, settings)
    verdict = json.loads(result.verdict.to_json())
    # The gate speaks of the parts, and the share of the whole is not measured.
    verdict["gates"] = [gate for gate in verdict["gates"] if gate["name"] != "own_work"]
    verdict["own_share"] = None
    findings |= {"outcome": result.verdict.outcome, "verdict": verdict, "text": result.schedule}


class _Compilation:
    def __init__(
        self, problem: Problem, settings: optimizing.Settings, options: Options, host: Host, findings: Findings
    ) -> None:
        self._problem, self._graph, self._host, self._findings = problem, problem.graph, host, findings
        self._baselines = options.baselines
        self._model = functools.cache(problem.source.make_model) if problem.source else None
        self._options = optimizing.tune_options(problem, settings)
        self._options.level = Level.QUICK if options.level == "quick" else Level.FULL

    def run(self) -> None:
        host = self._host
        self._findings["roofline"] = _engine.roofline_of(self._graph, host.device)
        self._race()
        share, tuned = host.share_to_verify(self._graph), None
        if share < 1:
            with contextlib.suppress(Undecided, torch.OutOfMemoryError), host.turn("verifying", share):
                tuned = self._verify()
        # Its neighbours may have left it too little memory.
        if tuned is None or tuned.verdict.outcome == "undecided":
            with host.turn("verifying"):
                tuned = self._verify()
        if tuned.verdict.accepted and host.device.is_timed:
            self._time(tuned)
        regions = [
            {"summary": each.summary, "plan": each.plan, "estimate": each.estimate, "microseconds": each.microseconds}
            for each in tuned.regions
        ]
        verdict = json.loads(tuned.verdict.to_json())
        self._findings |= {"outcome": verdict["outcome"], "verdict": verdict, "text": tuned.schedule}
        self._findings["regions"] = regions

    def _race(self) -> None:
        host = self._host
        host.step("planning")
        rehearsal = _engine.Rehearsal(self._graph, host.device, self._options)
        contenders = rehearsal.contenders() if self._options.budget_seconds > 0 else b""
        host.build(contenders)
        with host.turn("racing") if contenders else contextlib.nullcontext():
            self._findings["raced"] = [plan.fields() for plan in rehearsal.race()]
        host.build(rehearsal.winners())
        # Overspent, so that nothing more is raced on a shared GPU, and yet its own key in the cache.
        self._options.budget_seconds *= -1
        # The plain kernels are slow, and a time-out should say that it came to them.
        self._options.on_retreat = lambda: host.step("verifying the plain kernels")

    def _verify(self) -> Tuned:
        problem, graph, device = self._problem, self._graph, self._host.device
        self._reference, self._kept = optimizing.prepare_judging(problem, self._model, self._options)
        prepare_gpu(problem.device)
        tuned = _engine.tune(graph, device, self._options, self._reference)
        runs_whole = _engine.can_run_whole(graph, device)
        if tuned.verdict.accepted and runs_whole and self._model and self._options.rules:
            with contextlib.suppress(Undecided, torch.OutOfMemoryError):
                examples = examples_of(problem, self._model())
                addresses = [0 if example is None else example.data_ptr() for example in examples]
                prepare_gpu(problem.device)
                self._findings["loose"] = _engine.passes_loose_test(
                    tuned, graph, device, self._options, self._reference, addresses
                )
        return tuned

    def _time(self, tuned: Tuned) -> None:
        host, baselines = self._host, []
        try:
            if self._model and self._baselines:
                host.step("compiling the baseline", 10)
                compiler = functools.partial(compile_ahead, self._problem) if "compile" in self._baselines else None
                baselines = optimizing.baselines_for(self._problem, self._model(), compiler)
                torch.cuda.empty_cache()
            with host.turn("timing"):
                try:
                    _engine.add_timing(tuned, self._graph, host.device, self._options, self._reference, baselines)
                finally:
                    baselines.clear()
        finally:
            if "compile" in self._baselines:
                torch.compiler.reset()


class _NotYet(Exception):
    pass


def compile_ahead(problem: Problem, model: Model) -> Model:
    """`torch.compile(model)` in its default mode, compiled for the problem's inputs and not yet run."""
    may_run = False

    def backend(graph: torch.fx.GraphModule, examples: list[torch.Tensor]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        code: Any = compile_fx(graph, examples)

        def run(*tensors: torch.Tensor) -> Any:
            if not may_run:
                raise _NotYet
            return code(*tensors)

        return run

    compiled: Model = torch.compile(model, backend=backend, dynamic=False)
    # Any other failure comes again when it is timed, and is reported there.
    with contextlib.suppress(Exception), torch.no_grad():
        blanks = {
            name: torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=problem.device)
            for name, like in problem.traced_inputs.items()
            if name not in problem.parameter_names
        }
        arguments = problem.arguments_from(blanks)
        with without_dropout(problem.has_dropout):
            compiled(*arguments)
    may_run = True
    return compiled
