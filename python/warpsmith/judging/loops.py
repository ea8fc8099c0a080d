"""PyTorch's control flow and recurrent layers in the judge's reference. PyTorch would run the first through
torch.compile, which under a dispatch mode gives up for the rest of the process, and would show each step of the second
to every mode."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._higher_order_ops.associative_scan import associative_scan_op, generic_associative_scan
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from warpsmith.frontend import recurrent
from warpsmith.frontend.control_flow import while_by_steps
from warpsmith.frontend.scan_backward import by_steps
from warpsmith.judging.operators import Watch

Function = Callable[..., Any]
Tensors = Sequence[torch.Tensor]

# The second shows what a step does with the results of another.
_STEPS_WATCHED = 2


class _Flat:
    """A function of the user's, with its results in a list."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._structure: pytree.TreeSpec | None = None

    def __call__(self, *arguments: Any) -> list[Any]:
        leaves, self._structure = pytree.tree_flatten(self._function(*arguments))
        return leaves

    def arranged(self, leaves: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(leaves, self._structure) if self._structure is not None else tuple(leaves)


class _Running(TorchFunctionMode):
    """Control flow is Python's, over the user's own functions, and a recurrent layer is one operator."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if recurrent.has_stand_in(func, args, kwargs):
            return recurrent.by_layers(self._layers, func.__name__, *args)
        if (run := self._runner_of(func)) is None:
            return func(*args, **kwargs)
        with self:
            return run(*args, *kwargs.values())

    def _runner_of(self, func: Any) -> Function | None:
        runners: dict[Any, Function] = {
            scan_op: self._scan,
            associative_scan_op: self._associative_scan,
            while_loop_op: self._while_loop,
            cond_op: self._cond,
        }
        return runners.get(func) if isinstance(func, torch._ops.HigherOrderOperator) else None

    def _layers(self, kind: str, x: torch.Tensor, *rest: Any) -> list[torch.Tensor]:
        return recurrent.whole(kind, x, *rest)

    def _scan(self, combine: Function, state: Tensors, sliced: Tensors, captured: Sequence[Any]) -> Any:
        step = _Flat(combine)
        return step.arranged(self._steps(step, state, sliced, captured))

    def _steps(self, step: Function, state: Tensors, sliced: Tensors, captured: Sequence[Any]) -> list[torch.Tensor]:
        return by_steps(step, state, sliced, captured)

    def _associative_scan(self, combine: Function, sliced: Tensors, captured: Sequence[Any]) -> Any:
        return generic_associative_scan(torch.vmap(lambda *slices: combine(*slices, *captured)), list(sliced))

    def _while_loop(self, condition: Function, body: Function, state: Tensors, captured: Sequence[Any]) -> Any:
        step = _Flat(body)
        return step.arranged(while_by_steps(condition, step, state, captured))

    def _cond(self, holds: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
        return (if_true if holds else if_false)(*operands)


class _Watched(_Running):
    """For tensors with no data: both branches run, and a few steps stand for all."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def _layers(self, kind: str, x: torch.Tensor, *rest: Any) -> list[torch.Tensor]:
        if not _may_shorten(len(x)):
            return recurrent.written_out(kind, x, *rest)
        with self._watch.repeating(len(x) / _STEPS_WATCHED):
            output, *last = recurrent.written_out(kind, x[:_STEPS_WATCHED], *rest)
        return [_lengthened(len(x), output), *last]

    def _steps(self, step: Function, state: Tensors, sliced: Tensors, captured: Sequence[Any]) -> list[torch.Tensor]:
        if not _may_shorten(count := len(sliced[0])):
            return by_steps(step, state, sliced, captured)
        with self._watch.repeating(count / _STEPS_WATCHED):
            made = by_steps(step, state, [x[:_STEPS_WATCHED] for x in sliced], captured)
        return [*made[: len(state)], *map(functools.partial(_lengthened, count), made[len(state) :])]

    def _while_loop(self, condition: Function, body: Function, state: Tensors, captured: Sequence[Any]) -> Any:
        step = _Flat(body)
        for _ in range(_STEPS_WATCHED):
            condition(*state, *captured)
            state = step(*state, *captured)
        return step.arranged(state)

    def _cond(self, holds: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
        if not isinstance(holds, torch.Tensor):
            return super()._cond(holds, if_true, if_false, operands)

        def chosen(a: Any, b: Any) -> Any:
            return torch.where(holds.bool().reshape(()), a, b) if isinstance(a, torch.Tensor) else a

        return pytree.tree_map(chosen, if_true(*operands), if_false(*operands))


def _may_shorten(count: int) -> bool:
    """Nothing tells which calls of a backward pass are a loop's."""
    return count > _STEPS_WATCHED and not torch.is_grad_enabled()


def _lengthened(count: int, stacked: torch.Tensor) -> torch.Tensor:
    return stacked[-1].expand(count, *stacked.shape[1:]).contiguous()


@contextlib.contextmanager
def plain_loops(watch: Watch | None = None) -> Iterator[None]:
    """With a `watch`, only the operators and their shapes are right, and no value is read."""
    with torch.compiler.set_stance("force_eager"), _Watched(watch) if watch else _Running():
        yield
