"""Shows a problem's own functions to the judge, on tensors in the engine's memory."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith._engine import Declarations, InputError, TensorSpec, Undecided
from warpsmith.judging.calling import Convention, InputName, tensors_in
from warpsmith.judging.indices import CheckedIndices
from warpsmith.problems.declarations import Declared
from warpsmith.user_code import blamed_on

Spans = tuple[list[TensorSpec], list[torch.Tensor | None]]


def declarations_of(declared: Declared, convention: Convention, device: torch.device) -> Declarations:
    shown = Declarations()
    shown.tolerances = declared.tolerances
    for group in declared.unordered:
        shown.add_unordered(group["rows"], group.get("count", ""))
    if declared.draw:
        names = [leaf for leaf in pytree.tree_leaves(convention.arguments) if isinstance(leaf, InputName)]
        shown.set_draw(names, functools.partial(_draw, declared, convention, device))
    for name, (_, limit) in declared.checks.items():
        shown.add_check(name, limit, functools.partial(_error_by, name, declared, convention, device))
    return shown


def _described(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)


@contextlib.contextmanager
def _as_the_problems_fault() -> Iterator[None]:
    """Bad input in the middle of a verdict would be taken for the candidate's."""
    try:
        yield
    except InputError as error:
        raise Undecided(f"the problem is broken: {error}") from error


@_as_the_problems_fault()
def _draw(declared: Declared, convention: Convention, device: torch.device, inputs: Spans, seed: int) -> None:
    assert declared.draw is not None
    wanted, structure = pytree.tree_flatten(tuple(convention.arguments_from(tensors_in(inputs[1], inputs[0], device))))
    drawn, drawn_structure = pytree.tree_flatten(tuple(declared.draw(seed)))
    if drawn_structure != structure or list(map(_described, drawn)) != list(map(_described, wanted)):
        raise InputError(
            f"{declared.origin}: draw_inputs({seed}) gives {', '.join(map(_described, drawn))}; it must give"
            f" arguments like those of get_inputs(), which are {', '.join(map(_described, wanted))}"
        )
    for place, value in zip(wanted, drawn, strict=True):
        if isinstance(place, torch.Tensor):
            _without_repeats(place, place).copy_(_without_repeats(value.detach(), place))


def _without_repeats(tensor: torch.Tensor, layout: torch.Tensor) -> torch.Tensor:
    """An expanded input has one place for all its copies."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in layout.stride())]


@_as_the_problems_fault()
def _error_by(
    name: str, declared: Declared, convention: Convention, device: torch.device, inputs: Spans, outputs: Spans
) -> float:
    def widened(spans: Spans) -> dict[str, torch.Tensor]:
        tensors = tensors_in(spans[1], spans[0], device).items()
        return {key: x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True) for key, x in tensors}

    check: Callable[[Sequence[Any], Sequence[torch.Tensor]], Any] = declared.checks[name][0]
    arguments, results = list(convention.arguments_from(widened(inputs))), list(widened(outputs).values())
    with blamed_on(declared.origin, f"the check '{name}'"), device, torch.no_grad(), CheckedIndices():
        error = check(arguments, results)
    error = error.item() if isinstance(error, torch.Tensor) and error.numel() == 1 else error
    # True would read as an error of 1.
    if isinstance(error, bool) or not isinstance(error, int | float):
        raise InputError(
            f"{declared.origin}: the check '{name}' must give one number, its error, not {_described(error)}"
        )
    return float(error)
