"""Finds what a problem's code makes of autograd's state. It is traced with none: no_grad, and no `requires_grad`."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.tracing import new_fake_mode, trace
from warpsmith.problems.outlines import computes_as
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model
from warpsmith.user_code import quiet

_REQUIRES_GRAD = torch._C.TensorBase.requires_grad.__get__  # type: ignore[attr-defined]
_HISTORY = [getattr(torch._C.TensorBase, name).__get__ for name in ("grad_fn", "is_leaf")]
_NEEDS_GRAD: Any = torch._C._FunctionBase.needs_input_grad
# Code with more ways through its branches is taken to depend on what it asks.
MOST_TRACES = 16


class Watched(NamedTuple):
    """What must be as it was traced, for the code to do the same in one grad mode."""

    grad_mode: bool
    inputs: list[str]  # whose `requires_grad` matters


class _Answering(TorchFunctionMode):
    """Tells the code that its n-th tensor of those it asks about requires a gradient, if `answers[n]`. None really
    does, so PyTorch chooses the same operators as ever."""

    def __init__(self, answers: Sequence[bool], inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._answers, self._inputs = answers, inputs
        self.asked: dict[tuple[int, int], Any] = {}  # it holds them, so that their ids stay their own
        self.sources: set[int] = set()  # the inputs on which the true answers depend
        self.reads_history = False
        self.tracked: list[Any] = []  # the calls that autograd would record

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func == _REQUIRES_GRAD or func in _HISTORY) and not is_called_by_pytorch():
            return self._answer(func, args[0])
        # A weight that the code finds for itself is real.
        args, kwargs = pytree.tree_map_only(torch.Tensor, _without_gradient, (args, kwargs or {}))
        result = func(*args, **kwargs)
        if torch.is_grad_enabled() and any(map(torch.is_tensor, pytree.tree_leaves(result))):
            self.tracked.append(func)
        return result

    def _answer(self, getter: Callable[..., Any], x: torch.Tensor) -> Any:
        if not isinstance(x, FakeTensor) or not x.is_floating_point() or x.requires_grad:
            return getter(x)
        own = {n for n, each in enumerate(self._inputs) if each is x or each is x._base}
        self.sources |= own or set(range(len(self._inputs)))
        if getter in _HISTORY:
            self.reads_history = True
            return getter(x)
        return self._answer_for(x)

    def _answer_for(self, subject: Any, number: int = 0) -> bool:
        self.asked.setdefault(key := (id(subject), number), subject)
        place = list(self.asked).index(key)
        return place < len(self._answers) and self._answers[place]

    @contextlib.contextmanager
    def with_other_questions(self) -> Iterator[None]:
        """Those that reach no mode. Other threads get the true answers."""
        thread = threading.get_ident()

        def needs_input_grad(ctx: Any) -> Any:
            needed = _NEEDS_GRAD.__get__(ctx)
            if threading.get_ident() != thread or any(needed):
                return needed
            self.sources |= set(range(len(self._inputs)))
            return tuple(self._answer_for(ctx, n) for n in range(len(needed)))

        asking = property(needs_input_grad, _NEEDS_GRAD.__set__)
        with mock.patch.object(BackwardCFunction, "needs_input_grad", asking):
            yield


def _without_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.detach() if not isinstance(x, FakeTensor) and x.requires_grad else x


def is_called_by_pytorch() -> bool:
    """Its own code computes the same whatever it is told."""
    frame = inspect.currentframe().f_back  # type: ignore[union-attr]
    while frame and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "torch"


class _Run:
    """One trace. It has no module if the code raised."""

    def __init__(self, problem: Problem, model: Model, grad_mode: bool, answers: Sequence[bool] = ()) -> None:
        function, mode = problem.as_function(model), new_fake_mode()
        self.answers, self.module = answers, None

        def answered(*tensors: torch.Tensor) -> list[torch.Tensor]:
            self.seen = _Answering(answers, tensors)
            with self.seen, self.seen.with_other_questions(), Substituting():
                return function(*tensors)

        with quiet(), contextlib.suppress(Exception), torch.set_grad_enabled(grad_mode):
            self.module = trace(answered, problem.fake_inputs(mode, None), mode).module

    def other_answers(self) -> Iterator[list[bool]]:
        return other_answers(self.answers, len(self.seen.asked))

    def computes_as(self, other: "_Run") -> bool:
        return computes_as(self.module, other.module)


def other_answers(answers: Sequence[bool], asked: int) -> Iterator[list[bool]]:
    """After a run in which all questions beyond `answers` got a no."""
    for count in range(len(answers), asked):
        yield [*answers, *[False] * (count - len(answers)), True]


def watched_by(problem: Problem, model: Model, grad_mode: bool) -> Watched:
    """Tries every answer to the code's questions."""
    first = _Run(problem, model, grad_mode)
    runs, pending = [first], list(first.other_answers())
    while pending and len(runs) < MOST_TRACES:
        runs.append(_Run(problem, model, grad_mode, pending.pop()))
        pending += runs[-1].other_answers()
    alike = all(
        x.computes_as(first) and x.seen.tracked == first.seen.tracked and not x.seen.reads_history for x in runs
    )
    sources = {n for run in runs for n in run.seen.sources} if pending or not alike else set()
    if not grad_mode and first.seen.tracked:
        sources |= _tracked_under_no_grad(problem, model)
    names = [name for n, name in enumerate(problem.traced_inputs) if n in sources]
    return Watched(grad_mode and not first.computes_as(_Run(problem, model, False)), names)


def _tracked_under_no_grad(problem: Problem, model: Model) -> set[int]:
    """The inputs that give a result a gradient all the same, as the code turns grad mode on for itself."""
    mode = new_fake_mode()
    with contextlib.suppress(Exception), quiet(), mode, Substituting():
        sources = gradient_sources(torch.no_grad()(problem.as_function(model)), problem.fake_inputs(mode, None))
        return {place for places in sources for place in places}
    return set(range(len(problem.traced_inputs)))


def gradient_sources(function: Model, fakes: Sequence[torch.Tensor]) -> list[list[int]]:
    """For each of the function's results, the places of the inputs whose `requires_grad` gives it one."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in fakes]
        places, found = {id(x): place for place, x in enumerate(inputs)}, []
        for y in function(*inputs):
            seen, pending = set[Any](), [y.grad_fn] if y.grad_fn else []
            while pending:
                if (step := pending.pop()) is not None and step not in seen:
                    seen.add(step)
                    pending += [earlier for earlier, _ in step.next_functions]
            leaves = [y, *(step.variable for step in seen if hasattr(step, "variable"))]
            found.append(sorted({places[id(x)] for x in leaves if id(x) in places and x.requires_grad}))
    return found
