"""`warpsmith.judge` and the replay of a verdict."""

import contextlib
import json
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from warpsmith import _engine
from warpsmith._engine import CandidateFile, Device, InputError, Level, Limits, Submission, Undecided, Verdict
from warpsmith.devices import is_vulkan, open_device
from warpsmith.files import FORMS, FilePath, read_text
from warpsmith.judging.confining import named_files, python_command

if TYPE_CHECKING:
    from warpsmith.judging.subject import Subject

LevelName = Literal["quick", "full"]
Shapes = Literal["any", "fixed", "reduced"]


@dataclass
class _Case:
    """A problem and a candidate, loaded side by side: the candidate's process starts before PyTorch is imported."""

    device: Device
    subject: "Subject"
    submission: Submission
    form: str
    text: str
    start_spare: Callable[[], None]


def _open(problem: str, candidate: str, device_name: str, limits: Limits) -> _Case:
    text, form = read_text(candidate), FORMS.get(Path(candidate).suffix, "schedule")
    device = open_device(device_name)
    if form == "python" and device.simulated and ("__global__" in text or "cuda_sources" in text):
        raise Undecided(f"{candidate} builds CUDA code for PyTorch, which needs a GPU; a .cu file can be simulated")
    if form == "python" and is_vulkan(device.name):
        raise InputError(f"{candidate} is Python, and a Vulkan device runs only GLSL and schedules")
    server = python_command("judging.server", device.name) if form == "python" else []
    _engine.prepare_process(device.name, server, limits)

    from warpsmith.judging.server import setup_text
    from warpsmith.judging.subject import load_subject

    subject = load_subject(problem, device)
    if form == "python":
        files = named_files(candidate, text)
        uses_triton = any(_engine.imports_triton(source.decode(errors="replace")) for source in files.values())
        file = CandidateFile(candidate, text, setup_text(subject.convention, files), uses_triton)
        submission = _engine.isolated_python(device, file, server, limits)
    elif form == "schedule":
        submission = _engine.isolated_schedule(device, subject.problem, CandidateFile(candidate, text), limits)
    else:
        submission = _engine.isolated_kernels(device, CandidateFile(candidate, text), limits)
    return _Case(device, subject, submission, form, text, lambda: _engine.prepare_process(device.name, server, limits))


def _limits(timeout: float, memory_limit: int | None, build_folder: FilePath | None = None) -> Limits:
    if not timeout > 0 or (memory_limit is not None and not 0 < memory_limit < 1 << 62):
        raise InputError("the limits on a candidate's time and memory must be above zero")
    limits = Limits()
    limits.seconds_per_call, limits.seconds_to_load, limits.memory_bytes = timeout, 10 * timeout, memory_limit or 0
    if build_folder is not None:
        if not os.path.isdir(build_folder):
            raise InputError(f"the build folder {os.fspath(build_folder)} is no folder")
        limits.build_folder = os.fspath(build_folder)
    return limits


def _add_baselines(options: _engine.JudgeOptions, case: _Case, names: Sequence[str]) -> None:
    import torch

    from warpsmith.judging.runner import ModelRunner
    from warpsmith.tensors import torch_device

    if (model := case.subject.model) is None or not case.device.is_cuda or not options.timed:
        return
    for name in names:
        code = model if name == "eager" else torch.compile(model, dynamic=False)
        runner = ModelRunner(name, code, case.subject.convention, torch_device(case.device))
        options.add_baseline(name, _engine.python_candidate(case.device, runner))


def _record(verdict: Verdict, case: _Case, problem: str) -> None:
    source = ""
    with contextlib.suppress(InputError):
        source = "" if problem.lower().endswith(".pt2") else read_text(problem)
    timing = json.loads(verdict.to_json())["timing"]
    try:
        _engine.record_verdict(
            verdict, case.subject.key, case.form, case.text, timing and timing["microseconds"]["median"], source
        )
    except Undecided as error:
        warnings.warn(f"the verdict was not stored: {error}", stacklevel=3)


def judge(
    problem: FilePath,
    candidate: FilePath,
    *,
    device: str = "auto",
    level: LevelName = "full",
    shapes: Shapes = "any",
    require: Sequence[str] = (),
    min_own_share: float = 0.0,
    baselines: Sequence[Literal["eager", "compile"]] = ("eager",),
    timed: bool = True,
    seed: int | None = None,
    tolerance_scale: float = 1.0,
    timeout: float = 60.0,
    memory_limit: int | None = None,
    keep_warm: bool = True,
    build_folder: FilePath | None = None,
    progress: Callable[[str], None] | None = None,
) -> Verdict:
    """Judges the file `candidate` (.cu, .ptx, .comp, .py with ModelNew, or a schedule) against the file `problem`.

    A wrong candidate is a verdict; bad input raises InputError, and a problem that can't be judged raises Undecided.
    `timeout` is for one call, in seconds, and `memory_limit` is in bytes. With `keep_warm`, a process for the next
    candidate is started meanwhile. A Python candidate may write to `build_folder`, where its extensions are then kept.
    docs/judge/verdicts.md has the rest.
    """
    _check_choice("level", level, get_args(LevelName))
    _check_choice("shapes", shapes, get_args(Shapes))
    for baseline in baselines:
        _check_choice("a baseline", baseline, ("eager", "compile"))
    if seed is not None and not 0 <= seed < 1 << 63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, not {seed}")
    options = _engine.JudgeOptions()
    options.level, options.fixed_shapes = Level.QUICK if level == "quick" else Level.FULL, shapes == "fixed"
    options.required_instructions = [require] if isinstance(require, str) else list(require)
    options.least_own_share, options.timed, options.seed = min_own_share, timed, seed
    options.tolerance_scale, options.reduced_shapes = tolerance_scale, shapes == "reduced"
    if progress is not None:
        options.progress = progress

    case = _open(os.fspath(problem), os.fspath(candidate), device, _limits(timeout, memory_limit, build_folder))
    _add_baselines(options, case, baselines)
    if keep_warm and case.device.simulated:
        case.start_spare()
    verdict = _engine.judge(case.device, case.subject.problem, case.submission, options)
    # On a GPU, a process that is starting would disturb the timing.
    if keep_warm and not case.device.simulated:
        case.start_spare()
    _record(verdict, case, os.fspath(problem))
    return verdict


def _check_choice(what: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{what} must be {' or '.join(choices)}, not {value!r}")


def replay(
    problem: str, candidate: str, counterexample: dict[str, Any], device: str, tolerance_scale: float, timeout: float
) -> tuple[bool, str]:
    """Whether the inputs are the same bytes as before, and how the candidate fails on them, if it does."""
    case = _open(problem, candidate, device, _limits(timeout, None))
    return _engine.replay(
        case.device, case.subject.problem, case.submission, json.dumps(counterexample), tolerance_scale
    )
