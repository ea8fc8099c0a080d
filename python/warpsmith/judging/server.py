"""The process of a Python candidate. Only the judge starts it."""

import base64
import contextlib
import importlib.util
import os
import pickle

import torch

from warpsmith import _engine
from warpsmith._engine import CandidateFile, InputError
from warpsmith.devices import open_device
from warpsmith.judging.calling import Convention
from warpsmith.judging.runner import ModelRunner, candidate_step
from warpsmith.judging.sources import run_candidate
from warpsmith.simulating.pretending import pretend_gpu
from warpsmith.simulating.triton_launches import note_loaded_kernels, simulate_triton
from warpsmith.tensors import torch_device
from warpsmith.user_code import diagnosed


def setup_text(convention: Convention, files: dict[str, bytes]) -> str:
    """Pickles go only from the judge to the candidate."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    try:
        return base64.b64encode(pickle.dumps((convention, [b.fp32_precision for b in backends], files))).decode()
    except Exception as error:
        raise InputError(f"the problem's arguments can't be sent to the candidate's process: {error}") from error


def _prepare_for(sources: bytes, device: torch.device) -> None:
    """Plain PyTorch code is left alone."""
    uses_triton = b"triton" in sources and importlib.util.find_spec("triton") is not None
    if uses_triton:
        note_loaded_kernels()
    if device.type == "cuda":
        return
    card = _engine.CheckOptions("sm_90a")
    if uses_triton:
        simulate_triton(card)
    if uses_triton or b"cuda" in sources.lower():
        pretend_gpu(card)


def load_runner(file: CandidateFile, device: torch.device) -> ModelRunner:
    convention, precisions, files = pickle.loads(base64.b64decode(file.setup))
    torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision = precisions  # type: ignore[attr-defined]
    _prepare_for(b"".join([file.text.encode(), *files.values()]), device)
    with candidate_step(file.name, "loading the file", device, "compile"):
        build = getattr(run_candidate(file.name, file.text, files), "ModelNew", None)
    if not callable(build):
        raise diagnosed(InputError(f"{file.name} defines no ModelNew"), "model-class", failure="compile")
    with candidate_step(file.name, "ModelNew(*get_init_inputs())", device), torch.random.fork_rng([]), device:
        torch.manual_seed(0)
        model = build(*convention.init_arguments)
        model = model.to(device) if isinstance(model, torch.nn.Module) else model
    with candidate_step(file.name, "reading its weights", device):
        return ModelRunner(file.name, model, convention, device, file.text)


def main(name: str) -> None:
    # Its interpreter has other numerics and no races.
    os.environ.pop("TRITON_INTERPRET", None)
    device = torch_device(open_device(name))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # The first profile takes a second, which a spare process can spend while it waits.
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            torch.zeros(1, device=device)
        # So does building Triton's helper, since no cache is shared.
        with contextlib.suppress(Exception):
            importlib.import_module("triton").runtime.driver.active.get_current_target()
    _engine.serve_candidate(name, lambda file: load_runner(file, device))
    os._exit(0)
