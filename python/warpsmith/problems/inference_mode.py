"""Finds whether a problem's code depends on inference mode. It is traced outside that, on ordinary tensors."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.overrides import TorchFunctionMode

from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.tracing import new_fake_mode, trace
from warpsmith.problems.autograd_state import MOST_TRACES, is_called_by_pytorch, other_answers
from warpsmith.problems.outlines import computes_as
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model
from warpsmith.user_code import quiet

BRANCHES_ON_INFERENCE = "branches on torch.is_inference_mode_enabled() or Tensor.is_inference()"


class _Outside(TorchFunctionMode):
    """Leaves inference mode for each operator, so that only the code between them sees it, by whatever name it asks.
    The n-th tensor that the code asks about is an inference tensor if `answers[n]`."""

    def __init__(self, answers: Sequence[bool]) -> None:
        super().__init__()
        self._answers = answers
        self.asked: dict[int, torch.Tensor] = {}  # it holds them, so that their ids stay their own

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.is_inference, torch.is_inference) and not is_called_by_pytorch():
            x = args[0] if args else kwargs["input"]
            self.asked.setdefault(id(x), x)
            place = list(self.asked).index(id(x))
            return place < len(self._answers) and self._answers[place]
        if func is torch._C._set_grad_enabled:  # leaving would undo it
            return func(*args, **(kwargs or {}))
        grad_mode = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(grad_mode):
            return func(*args, **(kwargs or {}))


def _traced(problem: Problem, model: Model, inside: bool, answers: Sequence[bool]) -> tuple[fx.GraphModule | None, int]:
    """No module if the code raised, and the number of tensors that it asked about."""
    function, mode, outside = problem.as_function(model), new_fake_mode(), _Outside(answers)

    def answered(*tensors: torch.Tensor) -> list[torch.Tensor]:
        with torch.inference_mode(inside), torch.no_grad(), outside, Substituting():
            return function(*tensors)

    with quiet(), contextlib.suppress(Exception), torch.no_grad():
        return trace(answered, problem.fake_inputs(mode, None), mode).module, len(outside.asked)
    return None, len(outside.asked)


def branches_on_inference_mode(problem: Problem, model: Model) -> bool:
    first, asked = _traced(problem, model, False, [])
    pending = [(False, answers) for answers in other_answers([], asked)] + [(True, list[bool]())]
    for _ in range(MOST_TRACES):
        inside, answers = pending.pop()
        module, asked = _traced(problem, model, inside, answers)
        pending += [(inside, others) for others in other_answers(answers, asked)]
        if not computes_as(module, first):
            return True
        if not pending:
            return False
    return True
