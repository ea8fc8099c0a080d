"""What a job gets from the worker that it runs in: a clock on each step, spare cores, and turns at the GPU."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import Device, GpuTurn, Graph, Undecided
from warpsmith.files import write_whole
from warpsmith.tensors import torch_device
from warpsmith.workers.pool import at_lowest_priority

_WORTH_COLLECTING_BYTES = 1 << 30
# Compilers wait for cores that are idle.
_COMPILING_PATIENCE = 10


class Host:
    def __init__(self, channel: Connection, device: Device, timeout: float, builds_elsewhere: bool) -> None:
        self.device, self.torch_device = device, torch_device(device)
        self._channel, self._timeout, self._builds_elsewhere = channel, timeout, builds_elsewhere
        self._turn: GpuTurn | None = None

    def step(self, name: str, patience: float | None = 1) -> None:
        """The worker is killed if the step outlasts `patience` times the job's timeout."""
        self._channel.send(("step", name, patience and patience * self._timeout))

    def on_idle_cores(self, work: Callable[[], Any]) -> None:
        self.step("compiling", _COMPILING_PATIENCE)
        at_lowest_priority(work)

    def build(self, builds: bytes) -> None:
        if not builds:
            return
        if not self._builds_elsewhere:
            self.on_idle_cores(lambda: _engine.run_builds(builds))
            return
        self.step("compiling", _COMPILING_PATIENCE)
        self._channel.send(("build", builds))
        binaries = self._channel.recv()
        # What is not saved is compiled again here.
        with contextlib.suppress(Undecided):
            save_binaries(binaries)

    def share_to_verify(self, graph: Graph | None) -> float:
        if graph is None or not self.device.is_cuda:
            return 1.0
        return _engine.share_to_verify(graph, torch.cuda.get_device_properties(self.torch_device).total_memory)

    def take_turn(self, step: str, share: float = 1.0) -> None:
        """In place of the turn that it has."""
        self._end_turn()
        if self.device.is_cuda:
            release_gpu()
            self.step("waiting", None)
            self._turn = GpuTurn(self.device, share)
        self.step(step)

    @contextlib.contextmanager
    def turn(self, step: str, share: float = 1.0) -> Iterator[None]:
        self.take_turn(step, share)
        try:
            yield
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        if self._turn is not None:
            release_gpu()
            self._turn.end()
            self._turn = None


def release_gpu() -> bool:
    """Gives back the memory that nothing uses. False if a fault has spoilt this process's context."""
    try:
        if torch.cuda.memory_allocated() > _WORTH_COLLECTING_BYTES:
            gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def save_binaries(binaries: dict[str, bytes]) -> None:
    for name, content in binaries.items():
        write_whole(Path(_engine.cache_directory(), "binaries", name), content)
