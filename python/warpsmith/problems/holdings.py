"""Notices when a module holds something else than it did, other than new values for its state."""

import contextlib
import itertools
import operator
import sys
import threading
from collections.abc import Collection, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

from warpsmith.problems.state import (
    CONTAINERS,
    NOT_STATE,
    REGISTRIES,
    Model,
    Path,
    contents_of,
    is_holder,
    is_within,
    items_of,
    paths_of,
    roots_of,
)

HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_UNWATCHED = NOT_STATE - {*REGISTRIES, *HOOKS}
_NUMBERS = (bool, int, float, complex, str, bytes)


class _Same:
    """Equal to another that has the same object."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value


def _version_of(value: Any) -> int | None:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None


class Holdings:
    """It leaves out the `skipped` places, and the attributes with `unread` names. In the places that are `fixed`,
    even a new value of a tensor is a change."""

    def __init__(
        self, model: Model, skipped: Collection[Path], unread: Collection[str], fixed: Collection[Path]
    ) -> None:
        self._model, self._skipped, self._unread, self._fixed = model, set(skipped), unread, fixed
        self._state = {path: paths[0] for paths in paths_of(model).values() for path in paths}
        self._outline: dict[Path, Any] = {}
        self._seen: set[int] = set()
        # Each call looks, so the holders' own views are kept, with masks over all that they show.
        self._views: list[Any] = []
        self._is_state: list[bool] = []
        self._is_kept: list[bool] = []
        self._counted: list[torch.Tensor] = []
        for path, module in roots_of(model).items():
            self._enter(module, path)
        values = list(itertools.chain.from_iterable(self._views))
        self._kept, self._summary = list(itertools.compress(values, self._is_kept)), self._summary_of(values)

    def _enter(self, holder: Any, path: Path) -> None:
        if not isinstance(holder, tuple) and id(holder) in self._seen:
            return
        self._seen.add(id(holder))
        contents, items = contents_of(holder), items_of(holder)
        left_out = (*_UNWATCHED, *self._unread) if isinstance(holder, nn.Module) else ()
        watched = {key for key, _ in items if key not in left_out and (*path, key) not in self._skipped}
        states = {key for key in watched if (*path, key) in self._state and not is_within((*path, key), self._fixed)}
        if isinstance(contents, CONTAINERS):  # a script module's registries can't change
            self._views.append(contents.values() if isinstance(contents, dict) else contents)
            self._is_state += [key in states for key, _ in items]
            self._is_kept += [key in watched and key not in states for key, _ in items]
        if isinstance(contents, dict):
            self._views.append(contents)
            self._is_state += [False] * len(items)
            self._is_kept += [True] * len(items)
        if isinstance(holder, CONTAINERS):
            self._outline[path] = type(holder), [key for key, _ in items if key in watched]
        for key, value in items:
            place = (*path, key)
            if key in states:
                self._outline[place] = value.shape, value.dtype, self._state[place]  # a tied weight has another's
            elif key in watched:
                self._note(value, place)

    def _note(self, value: Any, path: Path) -> None:
        self._outline[path] = (type(value), repr(value)) if type(value) in _NUMBERS else _Same(value)
        if is_holder(value):
            self._enter(value, path)
        elif isinstance(value, set):
            self._outline[path] = set(value)
            self._views.append(value)
            self._is_state += [False] * len(value)
            self._is_kept += [True] * len(value)
        elif isinstance(value, torch.Tensor) and is_within(path, self._fixed):
            self._outline[path] = _Same(value), _version_of(value)
            self._counted.append(value)

    def _summary_of(self, values: list[Any]) -> tuple[Any, ...]:
        """It holds no tensor of the state, which would outlive its replacement."""
        state = list(itertools.compress(values, self._is_state))
        kinds = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else None for x in state]
        return list(map(len, self._views)), kinds, len(set(map(id, state))), list(map(_version_of, self._counted))

    def is_current(self) -> bool:
        """Quick. It is false after an item is replaced with an equal one too."""
        values = list(itertools.chain.from_iterable(self._views))
        kept = itertools.compress(values, self._is_kept)
        return all(map(operator.is_, kept, self._kept)) and self._summary_of(values) == self._summary

    def changes(self, later: "Holdings") -> list[Path]:
        """The outermost places that differ, among those that `later` watches."""
        found: list[Path] = []
        for path in self._outline | later._outline:
            differs = self._outline.get(path) != later._outline.get(path)
            if differs and attribute_of(self._model, path) not in later._unread and not is_within(path, found):
                found.append(path)
        return found


def attribute_of(model: Model, path: Path) -> str | None:
    """The plain attribute of a module that the path goes through."""
    path = path if isinstance(model, nn.Module) else path[1:]
    while path[:1] == ("_modules",):
        path = path[2:]
    return path[0] if path and path[0] not in NOT_STATE else None


@contextlib.contextmanager
def noting_reads() -> Iterator[set[str]]:
    """The names that are looked up on any module meanwhile. "__dict__" is one only if the user's code takes it."""
    names, thread = set[str](), threading.get_ident()

    def look_up(module: nn.Module, name: str) -> Any:
        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if threading.get_ident() == thread and (name != "__dict__" or package not in ("torch", "warpsmith")):
            names.add(name)
        return object.__getattribute__(module, name)

    with mock.patch.object(nn.Module, "__getattribute__", look_up):
        yield names
