"""The process of a worker. Only pool.py starts it."""

import contextlib
import gc
import importlib
import json
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from warpsmith import _engine
from warpsmith._engine import Error, InputError
from warpsmith.devices import open_device
from warpsmith.problems.reads import watching_reads
from warpsmith.workers.jobs import File, Findings, Job

# A GPU never unloads code, and PyTorch's caches only grow.
_MOST_JOBS = 500


def _follow_parent(scratch: str) -> None:
    """Standard input closes when the parent dies, however it does."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


def _on_disk(file: File, folder: Path) -> str:
    with contextlib.suppress(InputError):
        if file.content is None or File(file.path).read() == file.content:
            return file.path
    folder.mkdir(exist_ok=True)
    path = folder / os.path.basename(file.path)
    path.write_bytes(file.read())
    return str(path)


@contextlib.contextmanager
def _undoing_changes() -> Iterator[None]:
    """A problem may set PyTorch's switches or import the modules beside it, and the next must meet neither."""
    import torch

    backends: Any = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    precisions = [switch.fp32_precision for switch in switches]
    path, modules, folder = list(sys.path), set(sys.modules), os.getcwd()
    try:
        yield
    finally:
        if [switch.fp32_precision for switch in switches] != precisions:
            torch.set_float32_matmul_precision("highest")
            torch.backends.cudnn.allow_tf32 = True
            for switch, precision in zip(switches, precisions, strict=True):
                switch.fp32_precision = precision
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.set_grad_enabled(True)
        added = tuple(os.path.join(entry, "") for entry in sys.path if entry not in path)
        for name in set(sys.modules) - modules:
            origin = vars(sys.modules[name]).get("__file__") or ""
            is_beside = origin.startswith(added) and not origin.startswith(tuple(filter(None, path)))
            if is_beside or name.startswith("_warpsmith_file_"):
                del sys.modules[name]
        sys.path[:] = path
        os.chdir(folder)


def _failure(error: Exception) -> Findings:
    from warpsmith.user_code import first_line

    if os.environ.get("WARPSMITH_TRACEBACK"):
        traceback.print_exception(error)
    reason = str(error) if isinstance(error, Error) else first_line(error)
    return {"outcome": "invalid" if isinstance(error, InputError) else "undecided", "reason": reason}


def _serve(channel: Connection, device: _engine.Device, scratch: Path) -> None:
    from warpsmith.workers.compiling import compile_problem
    from warpsmith.workers.host import Host, release_gpu
    from warpsmith.workers.judging import judge_solution

    gc.freeze()
    for count in range(1, _MOST_JOBS + 1):
        job: Job
        job, builds_elsewhere = channel.recv()
        host = Host(channel, device, job.options.timeout, builds_elsewhere)
        findings: Findings = {"device": _engine.card_of(device)[0], "reads": {}}
        host.step("loading")
        try:
            problem = _on_disk(job.problem, scratch / "problem")
            with _undoing_changes(), watching_reads(problem, findings["reads"]):
                if job.candidate is None:
                    compile_problem(problem, job.options, host, findings)
                else:
                    judge_solution(problem, _on_disk(job.candidate, scratch / "candidate"), job.options, host, findings)
        except Exception as error:
            findings |= _failure(error)
        text = json.dumps(findings)
        for folder in (scratch / "problem", scratch / "candidate"):
            text = text.replace(json.dumps(f"{folder}/")[1:-1], "")
            shutil.rmtree(folder, ignore_errors=True)
        channel.send(("done", json.loads(text), (not device.is_cuda or release_gpu()) and count < _MOST_JOBS))


def main(device_name: str, descriptor: str, scratch: str) -> None:
    _follow_parent(scratch)
    os.set_inheritable(int(descriptor), False)
    channel = Connection(int(descriptor))
    try:
        import torch

        # Here, so that a broken installation is not blamed on a job.
        importlib.import_module("warpsmith.workers.compiling")
        importlib.import_module("warpsmith.workers.judging")
        device = open_device(device_name)
        if device.is_cuda:
            torch.cuda.synchronize()
    except Exception as error:
        channel.send(("failed", str(error)))
    else:
        with contextlib.suppress(EOFError, ConnectionError):
            _serve(channel, device, Path(scratch))
    # The parent ends this process, once it has read all that was sent.
    threading.Event().wait()
