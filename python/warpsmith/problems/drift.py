"""Finds whether a model still computes what was traced, after a change to it or to PyTorch's switches."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith._engine import InputError
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.tracing import new_fake_mode
from warpsmith.problems.holdings import HOOKS, Holdings, attribute_of, noting_reads
from warpsmith.problems.outlines import are_equal
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model, Path, contents_of, is_within, modes_of, name_of, preserved, put, value_at
from warpsmith.problems.switches import changed_switches, switches
from warpsmith.user_code import quiet


class Drift:
    """A model is traced again once for each change, and for each state of its modes and the switches."""

    def __init__(self, problem: Problem) -> None:
        assert problem.source is not None
        self._problem, self._source = problem, problem.source
        self._recorded = self._source.recorded
        self._caches = [path for path in problem.changed if not is_within(path, self._recorded)]
        self._unread: set[str] = set()
        self._key = self._traced_key = problem.modes, switches()
        # Nobody can change a problem file's model.
        self._shared = model = self._source.make_model() if self._source.is_shared else lambda: None
        self._first = self._last = self._holdings()
        self._empty = {path: copy.copy(value_at(model, path)) for path in self._caches if _is_set(model, path)}
        self._reasons: dict[Any, str | None] = {self._key: None}
        self._findings: dict[Any, dict[Any, Any]] = {}
        self._changed_before: set[str | None] = set()

    @property
    def findings(self) -> dict[Any, Any]:
        """For whatever else is found by tracing the model as `reason` last saw it."""
        return self._findings.setdefault(self._key, {})

    def reason(self, model: Model) -> str | None:
        """Why the kernels no longer stand for the model. InputError if that is its training mode alone."""
        key, changes = (modes_of(model), switches()), list[Path]()
        if key != self._key and self._unread:  # the code may now read them
            self._unread = set()
            self._last = self._holdings()
            self._forget()
        self._key = key
        if not self._last.is_current():
            earlier, self._last = self._last, self._holdings()
            if changes := earlier.changes(self._last):
                self._forget()
        if key not in self._reasons:
            self._reasons[key] = self._examine(model)
            self._skip_unread(model, changes)
        return self._reasons[key]

    def _holdings(self) -> Holdings:
        return Holdings(self._shared, self._recorded, self._unread, self._caches)

    def _forget(self) -> None:
        self._reasons.clear()
        self._findings.clear()

    def _examine(self, model: Model) -> str | None:
        changes = self._first.changes(self._last)
        if not changes and self._key == self._traced_key:
            return None
        # A hook may be there for what it does outside the model, which no trace shows.
        if hooks := [path for path in changes if any(key in HOOKS for key in path)]:
            return f"{name_of(hooks[0])} has changed since it was optimized"
        if self._problem.computes_as_now(model):
            return None
        if any(is_within(path, self._caches) for path in changes) and self._has_own_caches(model):
            with self._emptied(model):
                if self._problem.computes_as_now(model):
                    return None
            changes = [path for path in changes if not is_within(path, self._caches)]
        names = [*map(name_of, changes), *changed_switches(self._traced_key[1], self._key[1])]
        if not names:
            raise InputError(f"{self._problem.name} computes something else in its present training mode")
        names += ["its training mode"] if self._key[0] != self._traced_key[0] else []
        return f"it computes something else than when it was optimized, after a change to {', '.join(names[:4])}"

    @contextlib.contextmanager
    def _emptied(self, model: Model) -> Iterator[None]:
        """With its caches as they were traced."""
        with preserved(model):
            for path in self._caches:
                if path in self._empty:
                    put(model, path, copy.copy(self._empty[path]))
                elif _is_set(model, path):
                    del contents_of(value_at(model, path[:-1]))[path[-1]]
            yield

    def _has_own_caches(self, model: Model) -> bool:
        """Whether a call in PyTorch has filled them with just what the kernels compute."""
        device = self._problem.device

        def cached() -> tuple[list[Any], Any]:
            leaves, structure = pytree.tree_flatten([value_at(model, path) for path in self._caches])
            return leaves, (structure, [repr(x) for x in leaves if not torch.is_tensor(x)])

        held, others = cached()
        with contextlib.suppress(Exception), self._emptied(model), torch.no_grad():
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                given = self._problem.parameters(model) | self._problem.new_key()
                given |= {f"in{n}": x for n, x in enumerate(pytree.tree_leaves(tuple(self._source.make_inputs())))}
                self._problem.as_call(model)(*(given[name] for name in self._problem.traced_inputs))
            own, own_others = cached()
            return others == own_others and are_equal(held, own)
        return False

    def _skip_unread(self, model: Model, changes: list[Path]) -> None:
        """Else a log or a counter that is kept on the model would cost a trace at every call."""
        attributes = {attribute_of(model, path) for path in changes}
        again, self._changed_before = attributes & self._changed_before, attributes | self._changed_before
        if not (names := {name for name in again if name}):
            return
        with contextlib.suppress(Exception), quiet(), noting_reads() as read:
            for grad_mode in (False, True):
                fakes = self._problem.fake_inputs(mode := new_fake_mode(), None)
                with torch.inference_mode(False), torch.set_grad_enabled(grad_mode), mode, Substituting():
                    fakes = [x.requires_grad_(grad_mode and x.is_floating_point()) for x in fakes]
                    self._problem.as_function(model)(*fakes)
            if "__dict__" not in read:
                self._unread = self._unread | (names - read)
                self._last = self._holdings()


def _is_set(model: Model, path: Path) -> bool:
    holder = value_at(model, path[:-1])
    return holder is not None and (not isinstance(contents := contents_of(holder), dict) or path[-1] in contents)
