"""Jobs on a Ray cluster. A job runs where there is a GPU for it, and its kernels are compiled on any node's cores."""

import contextlib
import os
import socket
import tempfile
import urllib.parse
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any

from warpsmith import _engine
from warpsmith._engine import Error, InputError, Undecided
from warpsmith.devices import open_device
from warpsmith.workers.jobs import Findings, Job
from warpsmith.workers.pool import WORKERS_PER_GPU, Platform, Worker, at_lowest_priority

try:
    import ray
except ImportError as missing:
    raise Undecided("a cluster needs Ray: pip install 'warpsmith[ray]'") from missing

_RETRIES = 5
_CONNECTING_SECONDS = 10
# Ray keeps its processes between tasks, and each keeps a worker for each GPU that it has been given.
_workers: dict[str | None, Worker] = {}


def build(builds: bytes) -> dict[str, bytes]:
    """Compiles into an empty cache, and gives its files."""
    open_device("sim")
    before = os.environ.get("WARPSMITH_CACHE_DIR")
    with tempfile.TemporaryDirectory(prefix="warpsmith-") as folder:
        os.environ["WARPSMITH_CACHE_DIR"] = folder
        try:
            at_lowest_priority(lambda: _engine.run_builds(builds))
        finally:
            os.environ.pop("WARPSMITH_CACHE_DIR")
            os.environ.update({} if before is None else {"WARPSMITH_CACHE_DIR": before})
        return {path.name: path.read_bytes() for path in Path(folder).glob("binaries/*")}


_build_task = ray.remote(num_cpus=1, max_retries=_RETRIES)(build)


def _build_anywhere(builds: bytes) -> dict[str, bytes]:
    try:
        binaries: dict[str, bytes] = ray.get(_build_task.remote(builds))
    except ray.exceptions.RayError:
        return {}  # the job then compiles for itself
    return binaries


def _run(job: Job, device: str) -> Findings | str:
    """A string is the reason why this node can run no job."""
    # Ray sends this function by value, so its own globals last for one task.
    from warpsmith.workers import cluster

    gpu = os.environ.get("CUDA_VISIBLE_DEVICES") if device == "cuda" else None
    if gpu not in cluster._workers:
        cluster._workers[gpu] = Worker(device, gpu, cluster._build_anywhere)
    try:
        return cluster._workers[gpu].run(job) | {"node": ray.get_runtime_context().get_node_id()[:12]}
    except Error as error:
        return str(error)


class ClusterPool:
    """Ray runs a job again if its node dies, and gives one result for it."""

    def __init__(self, address: str, device: str, workers_per_gpu: int | None) -> None:
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _connect(address)
        resources = ray.cluster_resources()
        simulated = device == "sim" or (device == "auto" and not resources.get("GPU"))
        self.platform: Platform = "sim" if simulated else "cuda"
        share = workers_per_gpu or WORKERS_PER_GPU
        self.size = int(resources.get("CPU", 0) if simulated else resources.get("GPU", 0) * share)
        if not self.size:
            self.close()
            raise Undecided(f"the Ray cluster at {address} has no {'CPU' if simulated else 'GPU'}")
        needs: dict[str, Any] = {"num_cpus": 1} if simulated else {"num_cpus": 0, "num_gpus": 1 / share}
        self._task = ray.remote(max_calls=0, max_retries=_RETRIES, **needs)(_run)

    def submit(self, job: Job) -> Future[Findings]:
        result: Future[Findings] = Future()

        def deliver(task: Future[Findings | str]) -> None:
            with contextlib.suppress(InvalidStateError):
                if isinstance(error := task.exception(), ray.exceptions.RayTaskError):
                    result.set_exception(Undecided(f"a node can't run warpsmith: {error.cause!r}"))
                elif error is not None:
                    result.set_result({"outcome": "undecided", "reason": f"Ray gave up on it: {type(error).__name__}"})
                elif isinstance(findings := task.result(), str):
                    result.set_exception(Undecided(findings))
                else:
                    result.set_result(findings)

        self._task.remote(job.portable(), self.platform).future().add_done_callback(deliver)
        return result

    def close(self) -> None:
        if self._owns_connection:
            ray.shutdown()


def _connect(address: str) -> None:
    try:
        # Ray itself would try for many minutes.
        if address != "auto":
            place = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it must be HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((place.hostname, place.port), _CONNECTING_SECONDS).close()
        ray.init(address, logging_level="error")
    except ValueError as error:
        raise InputError(f"{address!r} is no address of a Ray cluster: {error}") from error
    except (OSError, RuntimeError) as error:
        raise Undecided(f"can't reach a Ray cluster at {address}: {error}") from error
