"""What a module holds: its tensors by name, and what a call changes in it."""

import contextlib
import copy
import functools
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.jit._script import OrderedDictWrapper, OrderedModuleDict

Model = Callable[..., Any]
# The keys that lead from a model to a value, such as ("_modules", "cell", "hidden", 0).
Path = tuple[Any, ...]

_MISSING: Any = object()
_SEQUENCES = (tuple, list, deque)
CONTAINERS = (dict, *_SEQUENCES)
REGISTRIES = ("_modules", "_parameters", "_buffers")
# A recurrent layer rebuilds these by itself when its weights are other tensors.
_RNN_CACHES = ("_flat_weights", "_flat_weight_refs")
NOT_STATE = frozenset((*vars(nn.Module()), *_RNN_CACHES))
_LIBRARIES = sys.stdlib_module_names | {"torch", "warpsmith"}


def roots_of(model: Model) -> dict[Path, nn.Module]:
    """The model, or the modules that a function names. Their tensors are then constants, and no state."""
    if isinstance(model, nn.Module):
        return {(): model}
    return {(name,): module for name, module in _named_by(model).items()}


def _named_by(function: Any) -> dict[str, nn.Module]:
    named: dict[str, Any] = {}
    if isinstance(function, functools.partial):
        arguments = {f"argument{n}": x for n, x in enumerate(function.args)}
        named = _named_by(function.func) | {"func": function.func} | arguments | function.keywords
    elif isinstance(function, MethodType):
        named = _named_by(function.__func__) | {"self": function.__self__}
    elif isinstance(function, FunctionType):
        named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                named[name] = cell.cell_contents
    return {name: value for name, value in named.items() if isinstance(value, nn.Module)}


def modes_of(model: Model) -> tuple[bool, ...]:
    """Whether each of its modules is in training mode."""
    return tuple(module.training for root in roots_of(model).values() for module in root.modules())


def state_of(model: Model) -> dict[str, torch.Tensor]:
    """Parameters, buffers, and the tensors in attributes and in their tuples, lists and dicts, by dotted names."""
    if not isinstance(model, nn.Module):
        return {}
    plain = {name: tensor for name, (_, tensor) in _plain_tensors(model).items()}
    return {**dict(model.named_parameters()), **dict(model.named_buffers()), **plain}


def paths_of(model: Model) -> dict[str, list[Path]]:
    """Where each tensor of `state_of` lies. A tied weight has more paths after its own."""
    if not isinstance(model, nn.Module):
        return {}
    paths: dict[str, list[Path]] = {}
    for registry, named in (("_parameters", model.named_parameters), ("_buffers", model.named_buffers)):
        first: dict[int, str] = {}
        for name, tensor in named(remove_duplicate=False):
            prefix, _, key = name.rpartition(".")
            paths.setdefault(first.setdefault(id(tensor), name), []).append((*_module_path(prefix), registry, key))
    return paths | {name: [path] for name, (path, _) in _plain_tensors(model).items()}


def name_of(path: Path) -> str:
    return ".".join(re.sub(r"\W+", "_", str(key)) for key in path if key not in REGISTRIES)


def is_within(path: Path, others: Iterable[Path]) -> bool:
    return any(path[: len(other)] == other for other in others)


def value_at(model: Model, path: Path) -> Any:
    """None if nothing is there."""
    value: Any = model
    try:
        for key in path:
            if isinstance(value, dict) and key not in value:  # a defaultdict would grow
                return None
            value = contents_of(value)[key]
    except (LookupError, TypeError):
        return None
    return value


def put(holder: Any, path: Path, value: Any) -> Any:
    """Gives the holder, which is a new one if it is a tuple."""
    key, contents = path[0], contents_of(holder)
    if path[1:] and (value := put(contents[key], path[1:], value)) is contents[key]:
        return holder
    if isinstance(holder, tuple):
        return getattr(holder, "_make", type(holder))([value if n == key else x for n, x in enumerate(holder)])
    contents[key] = value
    return holder


def rebind(model: Model, paths: Iterable[Path]) -> None:
    """Puts copies in place of these containers, so that whoever holds the old ones sees no later change."""
    for path in paths:
        put(model, path, copy.copy(value_at(model, path)))


def install(model: Model, paths: dict[str, list[Path]], state: dict[str, torch.Tensor]) -> None:
    for name, tensor in state.items():
        for path in paths[name]:
            put(model, path, tensor)


def call_with_state(model: Model, inputs: Sequence[Any], state: dict[str, torch.Tensor]) -> Any:
    """What the model assigns in place of one of its tensors replaces that in `state`. Its other changes stay."""
    paths = paths_of(model) if state else {}
    own = {path: value_at(model, path) for name in state for path in paths[name]}
    try:
        install(model, paths, state)
        result = model(*inputs)
        state.update({name: value_at(model, paths[name][0]) for name in state})
        return result
    finally:
        for path, tensor in own.items():
            with contextlib.suppress(LookupError, TypeError):  # the model dropped the container
                put(model, path, tensor)


class Snapshot:
    """All that a module holds, in its containers and in the user's own objects too."""

    def __init__(self, model: Model) -> None:
        self._values: dict[Path, Any] = {}
        seen: set[int] = set()
        for path, module in roots_of(model).items():
            self._values.update(_walk(module, path, seen, is_holder))
        self._items = {path: items_of(value) for path, value in self._values.items() if is_holder(value)}
        self._sets = {path: set(value) for path, value in self._values.items() if isinstance(value, set)}

    def restore(self) -> None:
        for path, members in self._sets.items():
            self._values[path].symmetric_difference_update(self._values[path] ^ members)
        for path, items in self._items.items():
            now = items_of(contents := contents_of(self._values[path]))
            if len(now) == len(items) and all(a[0] == b[0] and a[1] is b[1] for a, b in zip(now, items, strict=True)):
                continue
            if not _is_script_registry(contents):
                contents.clear()
            for key, value in items:
                if isinstance(contents, list | deque):
                    contents.append(value)
                else:
                    contents[key] = value

    def changes(self, later: "Snapshot") -> list[Path]:
        """The outermost places that hold something else. Containers of one type and length are compared by item."""
        found: list[Path] = []
        for path in self._values | later._values:
            old, new = self._values.get(path, _MISSING), later._values.get(path, _MISSING)
            if isinstance(old, CONTAINERS) and type(old) is type(new):
                same = _keeps_places(path, old, self._items[path], later._items[path])
            elif path in self._sets:
                same = self._sets[path] == later._sets.get(path)
            else:
                same = old is new or (type(old) is type(new) and isinstance(old, int | float | str) and old == new)
            if not same and not is_within(path, found) and not any(key in _RNN_CACHES for key in path):
                found.append(path)
        return found

    def rebound(self, later: "Snapshot") -> list[Path]:
        """The places that hold another list or dict."""
        mutable = (path for path in self._items if isinstance(self._values[path], list | dict | deque))
        return [path for path in mutable if later._values.get(path) is not self._values[path]]


def _keeps_places(path: Path, container: Any, before: list[tuple[Any, Any]], after: list[tuple[Any, Any]]) -> bool:
    """A dict may gain or lose keys, but code can go by the order of the others."""
    if not isinstance(container, dict):
        return len(before) == len(after)
    old, new = dict(before), dict(after)
    return path[-1] in REGISTRIES or [key for key in old if key in new] == [key for key in new if key in old]


@contextlib.contextmanager
def preserved(model: Model) -> Iterator[None]:
    """Undoes whatever is assigned to the model meanwhile."""
    before = Snapshot(model)
    try:
        yield
    finally:
        before.restore()


def tensors_at(model: Model, path: Path) -> list[torch.Tensor]:
    return [x for _, x in _walk(value_at(model, path), path, {id(model)}, is_holder) if isinstance(x, torch.Tensor)]


def _plain_tensors(model: nn.Module) -> dict[str, tuple[Path, torch.Tensor]]:
    found: dict[str, tuple[Path, torch.Tensor]] = {}
    seen: set[int] = set()
    for prefix, module in model.named_modules():
        for attribute, value in vars(module).items():
            if attribute in NOT_STATE or not isinstance(value, (torch.Tensor, *CONTAINERS)):
                continue
            for keys, x in _walk(value, (), seen, lambda x: isinstance(x, CONTAINERS)):
                if isinstance(x, torch.Tensor):
                    name = ".".join(filter(None, (prefix, attribute, (name_of(keys) or "_") if keys else "")))
                    while name in found:  # keys such as 1 and "1"
                        name += "_"
                    found[name] = (*_module_path(prefix), attribute, *keys), x
    return found


def _module_path(prefix: str) -> Path:
    return tuple(key for name in prefix.split(".") if name for key in ("_modules", name))


def _walk(value: Any, path: Path, seen: set[int], enters: Callable[[Any], bool]) -> Iterator[tuple[Path, Any]]:
    """What is shared and can change is entered once."""
    yield path, value
    if enters(value) and (isinstance(value, tuple) or id(value) not in seen):
        seen.add(id(value))
        for key, item in items_of(value):
            yield from _walk(item, (*path, key), seen, enters)


def is_holder(value: Any) -> bool:
    if isinstance(value, (*CONTAINERS, nn.Module, SimpleNamespace)) or _is_script_registry(value):
        return True
    is_users = type(value).__module__.partition(".")[0] not in _LIBRARIES
    return is_users and hasattr(value, "__dict__") and not isinstance(value, torch.Tensor | type)


def contents_of(holder: Any) -> Any:
    if isinstance(holder, FunctionType | MethodType | functools.partial):
        return _named_by(holder)
    return holder if isinstance(holder, CONTAINERS) or _is_script_registry(holder) else vars(holder)


def _is_script_registry(value: Any) -> bool:
    """They are neither dicts nor plain objects, and their keys are fixed."""
    return isinstance(value, OrderedDictWrapper | OrderedModuleDict)


def items_of(holder: Any) -> list[tuple[Any, Any]]:
    return list(enumerate(holder) if isinstance(holder, _SEQUENCES) else contents_of(holder).items())
