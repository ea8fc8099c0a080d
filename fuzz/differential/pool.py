"""Checks programs in worker processes, so that one which kills or hangs its process is a finding like any other."""

import functools
import gc
import multiprocessing
import signal
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait

import torch

from .checking import UNTRACEABLE, check
from .generating import generate
from .shrinking import shrink

_LONGEST_SECONDS = 240
_SECONDS_TO_EXIT = 5


def _work(pipe: Connection, device: str, shrink_seconds: float) -> None:
    torch.backends.cudnn.allow_tf32 = False
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()
    for seed in iter(pipe.recv, None):
        program = generate(seed)
        if (failure := check(program, device)) is None or failure.kind == UNTRACEABLE:
            pipe.send((failure.kind if failure else "right", ""))
            continue
        program, failure = shrink(program, failure, functools.partial(check, device=device), shrink_seconds)
        pipe.send((failure.kind, f"{' '.join(failure.detail.split())}\n{program.script(device)}"))


class _Worker:
    def __init__(self, device: str, shrink_seconds: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs, device, shrink_seconds))
        self._process.start()
        theirs.close()
        self._device, self._patience = device, _LONGEST_SECONDS + shrink_seconds

    def give(self, seed: int) -> None:
        self.seed, self.deadline = seed, time.monotonic() + self._patience
        self.pipe.send(seed)

    def answer(self) -> tuple[str, str]:
        try:
            if self.pipe.poll():
                kind, report = self.pipe.recv()
                return kind, report
            cause = f"it has not ended after {self._patience:.0f} s"
        except (EOFError, ConnectionError):
            self._process.join()
            cause = f"the process ended with status {self._process.exitcode}"
        return "crash", f"{cause}\n{generate(self.seed).script(self._device)}"

    def dismiss(self) -> None:
        self.pipe.send(None)
        self._process.join(_SECONDS_TO_EXIT)
        self.stop()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def results_of(
    seeds: Sequence[int], jobs: int, device: str, seconds: float, shrink_seconds: float
) -> Iterator[tuple[int, str, str]]:
    """Each seed that was tried, with the kind of its result and a report if that is a failure."""
    deadline, waiting = time.monotonic() + seconds, list(reversed(seeds))
    busy: list[_Worker] = []
    idle: list[_Worker] = []
    try:
        while True:
            while waiting and len(busy) < jobs and time.monotonic() < deadline:
                busy.append(idle.pop() if idle else _Worker(device, shrink_seconds))
                busy[-1].give(waiting.pop())
            if not busy:
                return
            ready = wait([worker.pipe for worker in busy], timeout=1)
            for worker in [each for each in busy if each.pipe in ready or time.monotonic() > each.deadline]:
                kind, report = worker.answer()
                busy.remove(worker)
                # A crash may have ended the CUDA context.
                if kind == "crash":
                    worker.stop()
                else:
                    idle.append(worker)
                yield worker.seed, kind, report
    finally:
        for worker in busy:
            worker.stop()
        with ThreadPoolExecutor(jobs) as waiting_for:
            waiting_for.map(_Worker.dismiss, idle)
