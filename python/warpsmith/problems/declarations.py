"""Reads what a problem file says of itself: valid inputs, checks, unordered outputs and a tolerance."""

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from warpsmith._engine import InputError

_CHECKS = "a dict from a name to a pair: a function of the inputs and the outputs that gives an error, and its limit"
_UNORDERED = 'a list of dicts like {"rows": ["out0"], "count": "out1"}, whose count is optional'
_TOLERANCE = 'a number, or a dict like {"out0": 1e-3}'


@dataclass(frozen=True)
class Declared:
    """Only their form has been checked. The engine says whether they fit the problem."""

    origin: str
    draw: Callable[[int], Sequence[Any]] | None
    checks: dict[str, tuple[Callable[..., Any], float]]
    unordered: list[dict[str, Any]]
    tolerances: dict[str, float]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_check(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and callable(value[0]) and _is_number(value[1])


def _is_group(value: Any) -> bool:
    if not isinstance(value, dict) or value.keys() - {"count"} != {"rows"}:
        return False
    rows = value["rows"]
    return isinstance(rows, list | tuple) and all(map(_is_name, (*rows, value.get("count", "none"))))


def _is_dict_of(value: Any, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, dict) and all(map(_is_name, value)) and all(map(is_item, value.values()))


def declared_in(file: types.ModuleType, origin: str, draw: Callable[[int], Sequence[Any]]) -> Declared | None:
    """`draw` calls the file's own function."""

    def read(name: str, absent: Any, form: str, has_form: Callable[[Any], bool]) -> Any:
        if name in vars(file) and not has_form(vars(file)[name]):
            raise InputError(f"{origin}: {name} must be {form}")
        return vars(file).get(name, absent)

    draws = read("draw_inputs", None, "a function of a seed", callable)
    checks = read("OUTPUT_CHECKS", {}, _CHECKS, lambda x: _is_dict_of(x, _is_check))
    unordered = read("UNORDERED_OUTPUTS", [], _UNORDERED, lambda x: isinstance(x, list) and all(map(_is_group, x)))
    tolerance = read("OUTPUT_TOLERANCE", {}, _TOLERANCE, lambda x: _is_number(x) or _is_dict_of(x, _is_number))
    tolerances = tolerance if isinstance(tolerance, dict) else {"": tolerance}
    if not (draws or checks or unordered or tolerances):
        return None
    return Declared(origin, draw if draws else None, checks, unordered, tolerances)
