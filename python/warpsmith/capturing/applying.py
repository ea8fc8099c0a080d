"""Puts the winners of a captured suite back in the model."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import Error, Results
from warpsmith.capturing.cutting import Operator, cut
from warpsmith.problems.loading import load_problem, run_file
from warpsmith.problems.state import Model
from warpsmith.suite.folders import MANIFEST
from warpsmith.suite.listing import member, read_json
from warpsmith.tuning.optimizing import Settings, optimize_problem


class WithWinners:
    """Called as the model is. `replaced` counts, by problem, the places where a winner has been put so far."""

    def __init__(self, model: Model, depth: int | None, winners: dict[str, dict[str, Any]]) -> None:
        self.replaced: dict[str, int] = {}
        self._model, self._winners = model, winners
        self._loaded: dict[tuple[str, torch.device], Callable[..., Any] | None] = {}
        self._cut = cut(model, depth, self._stand_in)
        # Triton reads a kernel's source when it first runs.
        self._folder = tempfile.TemporaryDirectory(prefix="warpsmith-")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The winners were judged with no gradients and no autocast.
        is_as_judged = not (torch.is_grad_enabled() or torch._C._is_any_autocast_enabled())
        return (self._cut if is_as_judged else self._model)(*args, **kwargs)

    def _stand_in(self, operator: Operator) -> Callable[..., Any]:
        chosen: Callable[..., Any] | None = None

        def call(*arguments: Any) -> Any:
            nonlocal chosen
            # Dynamo traces anew for other shapes, so one choice serves every call.
            chosen = chosen or self._winner_for(operator, arguments) or operator.run
            return chosen(*arguments)

        return call

    def _winner_for(self, operator: Operator, arguments: Sequence[Any]) -> Callable[..., Any] | None:
        if (name := operator.name_for(arguments)) is None or name not in self._winners:
            return None
        key = name, arguments[0].device
        if key not in self._loaded:
            self._loaded[key] = None
            try:
                self._loaded[key] = self._load(self._winners[name], *key)
            except Error as error:
                warnings.warn(f"{name} stays with PyTorch: {error}", stacklevel=2)
        if self._loaded[key]:
            self.replaced[name] = self.replaced.get(name, 0) + 1
        return self._loaded[key]

    def _load(self, winner: dict[str, Any], name: str, device: torch.device) -> Callable[..., Any]:
        problem, code = Path(self._folder.name, f"{name}.py"), Path(self._folder.name, f"{name}_winner.py")
        problem.write_text(winner["problem_text"], "utf-8")
        code.write_text(winner["text"], "utf-8")
        if winner["form"] == "python":
            module: Callable[..., Any] = run_file(str(code)).ModelNew().to(device)
            return module
        loaded = load_problem(problem, device)
        result = optimize_problem(loaded, Settings(schedule=code, baselines=False))
        _engine.require_accepted(result.verdict, "used")
        if loaded.constants:
            return result
        # Without the checks of a Result, which take longer than a small kernel runs.
        kernels, is_one = (
            result._runner,
            loaded.result_structure is not None and loaded.result_structure.child(0).is_leaf(),
        )
        return (lambda *tensors: kernels(*tensors)[0]) if is_one else lambda *tensors: tuple(kernels(*tensors))


def with_winners(model: Model, suite: str | os.PathLike[str], results: str | os.PathLike[str]) -> WithWinners:
    """`model`, with each operator that `capture` wrote to `suite` replaced by its winner in the file `results`.

    A winner is the fastest accepted schedule or Python solution, if it beat eager PyTorch. A schedule is verified again
    when it is first called, and a Python solution runs in this process. With gradients on, the model runs as it is.
    """
    path = Path(suite, MANIFEST)
    depth = member(read_json(path), "depth", int, path, -1)
    winners = _engine.winners(Results(os.fspath(results)).records(), ["schedule", "python"])
    return WithWinners(model, None if depth < 0 else depth, {each.problem: json.loads(each.json) for each in winners})
