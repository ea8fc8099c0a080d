"""Loads a problem and a candidate for the engine's profiler."""

from collections.abc import Callable
from pathlib import Path

from warpsmith import _engine
from warpsmith._engine import CandidateFile, Profile
from warpsmith.devices import open_device
from warpsmith.files import SUFFIXES, read_text
from warpsmith.judging.confining import named_files


def profile(
    problem: str,
    candidate: str | None = None,
    *,
    device: str = "auto",
    sizes: dict[str, int] | None = None,
    counters: bool = True,
    keep: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Profile:
    """With no candidate, it profiles what a search would start from: the compiler's best, or Triton's own PTX."""
    text = None if candidate is None else read_text(candidate)
    opened = open_device(device)
    from warpsmith.judging.triton_lowering import candidate_ptx
    from warpsmith.tuning.start import Start

    start = Start(problem, opened, sizes or {})
    if candidate is None or text is None:
        root = start.root(progress, verified=False)
        candidate, text = "root" + SUFFIXES[root.form], root.text
    if Path(candidate).suffix == ".py":
        progress("reading its Triton kernels")
        candidate, text = f"{candidate}.ptx", candidate_ptx(start.subject, text, named_files(candidate, text), opened)
    file = CandidateFile(candidate, text)
    return _engine.profile(opened, start.subject.problem, file, counters, keep or "", progress)
