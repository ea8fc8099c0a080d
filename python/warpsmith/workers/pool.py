"""Worker processes on this machine. Each imports PyTorch once, and is replaced if a job hangs or ends it."""

import collections
import contextlib
import itertools
import os
import queue
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Literal, Protocol

from warpsmith import _engine
from warpsmith._engine import InputError, Undecided
from warpsmith.devices import check_device_name, is_vulkan, open_device
from warpsmith.judging.confining import python_command
from warpsmith.workers.jobs import Findings, Job

Platform = Literal["cuda", "vulkan", "sim"]
# Takes sources to compile, and gives the cache's files for them by name.
Builder = Callable[[bytes], dict[str, bytes]]
# Enough that some are always ready for the GPU, and few enough that their contexts leave it its memory.
WORKERS_PER_GPU = 8
_STARTING_SECONDS = 600
_ATTEMPTS = 2
_LOWEST_PRIORITY = 19


class Pool(Protocol):
    """Runs jobs in the order that they come. A future fails only if the pool itself can't go on."""

    platform: Platform
    size: int

    def submit(self, job: Job) -> Future[Findings]: ...

    def close(self) -> None: ...


def at_lowest_priority(work: Callable[[], object]) -> None:
    """Whoever has the GPU must never wait for a core. Threads and processes inherit their starter's priority."""

    def meekly() -> None:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _LOWEST_PRIORITY)
        work()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(meekly).result()


class Worker:
    """`device` is "sim", "cuda" or "vulkan"; `gpu` is the one entry of CUDA_VISIBLE_DEVICES that its process gets."""

    def __init__(self, device: str, gpu: str | None = None, builder: Builder | None = None) -> None:
        self._device, self._gpu, self._builder = device, gpu, builder
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, job: Job) -> Findings:
        """A job that ends its process gets a second one, since the first may have been killed from outside."""
        seconds: dict[str, float] = collections.defaultdict(float)
        for _ in range(_ATTEMPTS):
            try:
                findings = self._attempt(job, seconds)
                break
            except (EOFError, OSError):
                status = self._stop()
                cause = f"signal {-status}" if status < 0 else f"status {status}"
                findings = {"outcome": "undecided", "reason": f"its worker ended twice, the second time with {cause}"}
        return findings | {"seconds": {step: round(spent, 3) for step, spent in seconds.items()}}

    def _attempt(self, job: Job, seconds: dict[str, float]) -> Findings:
        self._start()
        self._channel.send((job, self._builder is not None))
        step, limit = "starting", _STARTING_SECONDS
        while True:
            began = time.monotonic()
            answered = self._channel.poll(limit)
            seconds[step] += time.monotonic() - began
            if not answered:
                self._stop()
                return {"outcome": "undecided", "reason": f"{step} did not finish within {limit:g} s"}
            match self._channel.recv():
                case ("step", step, limit):
                    pass
                case ("build", builds) if self._builder:
                    began = time.monotonic()
                    self._channel.send(self._builder(builds))
                    seconds[step] += time.monotonic() - began
                case ("done", findings, is_sound):
                    if not is_sound:
                        self._stop()
                    return dict(findings)
                case ("failed", cause):
                    self._stop()
                    raise Undecided(f"a worker could not start: {cause}")

    def _start(self) -> None:
        with self._lock:
            if self._closed:
                raise Undecided("the workers have been stopped")
            if self._process is not None:
                return
            variables = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1", **os.environ}
            if self._gpu is not None:
                variables["CUDA_VISIBLE_DEVICES"] = self._gpu
            ours, theirs = socket.socketpair()
            self._scratch = tempfile.TemporaryDirectory(prefix="warpsmith-", ignore_cleanup_errors=True)
            with theirs:
                self._channel = Connection(ours.detach())
                self._process = subprocess.Popen(
                    python_command("workers.process", self._device, str(theirs.fileno()), self._scratch.name),
                    stdin=subprocess.PIPE,
                    stdout=2,
                    env=variables,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )

    def _stop(self) -> int:
        with self._lock:
            process, self._process = self._process, None
            if process is None:
                return 0
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            self._scratch.cleanup()
            return process.returncode

    def close(self) -> None:
        """Safe from another thread, while a job runs."""
        self._closed = True
        self._stop()


class LocalPool:
    def __init__(self, workers: Sequence[Worker], platform: Platform) -> None:
        self.platform = platform
        self.size = len(workers)
        self._workers = workers
        # The worker that was used last is warm, so a few jobs start few processes.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in reversed(workers):
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(len(workers), "warpsmith")

    def submit(self, job: Job) -> Future[Findings]:
        return self._threads.submit(self._run, job)

    def _run(self, job: Job) -> Findings:
        worker = self._idle.get()
        try:
            return worker.run(job)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def _visible_gpus() -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = []
    with contextlib.suppress(Undecided):
        for n in itertools.count():
            _engine.open_device(f"cuda:{n}")
            gpus.append(listed.split(",")[n].strip() if listed else str(n))
    return gpus


def open_pool(device: str = "auto", workers: int | None = None, ray: str | None = None) -> Pool:
    check_device_name(device)
    if ray is not None and is_vulkan(device):
        raise InputError("Ray shares out only CUDA's GPUs, so it takes no Vulkan device")
    if workers is not None and workers < 1:
        raise InputError(f"there must be at least one worker, not {workers}")
    if ray is not None:
        from warpsmith.workers.cluster import ClusterPool

        return ClusterPool(ray, device, workers)
    cores = len(os.sched_getaffinity(0))
    if is_vulkan(device):
        # A second worker would disturb the first one's times.
        count = 1 if open_device(device).is_timed else workers or cores
        return LocalPool([Worker(device) for _ in range(count)], "vulkan")
    if open_device(device).simulated:
        return LocalPool([Worker("sim") for _ in range(workers or cores)], "sim")
    gpus = _visible_gpus()
    count = workers or max(2 * len(gpus), min(cores, WORKERS_PER_GPU * len(gpus)))
    return LocalPool([Worker("cuda", gpus[n % len(gpus)]) for n in range(count)], "cuda")
