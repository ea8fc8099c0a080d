"""Keeps weights on a Vulkan device between calls, for as long as nothing has written them.

A version counter misses writes through `.data`. So a weight's storage is marked copy-on-write with no other holder,
which costs no copy, and PyTorch takes the mark off when anything asks for a pointer to write through.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from warpsmith._engine import Dispatcher, Kept
from warpsmith.devices import open_device

# For each storage, where it lay and its copy. All graphs share them, since one's mark would hide a write from another.
_copies = WeakIdKeyDictionary()
_torch: Any = torch._C


class KeepingWeights:
    """A Dispatcher whose arguments at the places `weights` stay on the device. `written` gives the places that any
    call so far may have written, or None for all."""

    def __init__(
        self, run: Dispatcher, device: str, weights: Iterable[int], written: Callable[[], set[int] | None]
    ) -> None:
        self._run, self._device, self._weights, self._written = run, device, list(weights), written

    def __call__(self, *arguments: Any) -> Any:
        with self._keeping(arguments):
            return self._run(*arguments)

    def take(self, arguments: list[Any]) -> Any:
        with self._keeping(arguments):
            return self._run.take(arguments)

    @contextlib.contextmanager
    def _keeping(self, arguments: Sequence[Any]) -> Iterator[None]:
        storages = [x.untyped_storage() if _is_plain(x) else None for x in arguments]
        weights = {id(storages[n]): arguments[n] for n in self._weights if _can_be_marked(storages[n])}
        promises = [self._copy_of(weight).promise() for weight in weights.values()]
        try:
            yield
        finally:
            promises.clear()
        if (written := self._written()) is None:
            return
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for key in weights.keys() - {id(storages[n]) for n in written}:
                with contextlib.suppress(RuntimeError):  # another allocator's memory takes no mark
                    torch._lazy_clone(weights[key].detach())

    def _copy_of(self, weight: torch.Tensor) -> Kept:
        storage = weight.untyped_storage()
        place = self._device, _torch._data_address(weight), storage.nbytes()
        known: tuple[object, Kept] | None = _copies.get(storage)
        if known is None or known[0] != place or not _torch._is_cow_tensor(weight):
            known = _copies[storage] = place, open_device(self._device).keep(*place[1:])
        return known[1]


def _is_plain(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cpu and value.layout == torch.strided


def _can_be_marked(storage: torch.UntypedStorage | None) -> bool:
    """NumPy, a file or another process may write the others."""
    return storage is not None and storage.nbytes() > 0 and storage.resizable() and not storage.is_shared()
