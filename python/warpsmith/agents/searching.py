"""Sets the engine's search up for a problem file, and turns its winner into a result."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from warpsmith import _engine
from warpsmith._engine import Error, InputError, Search, SearchSettings
from warpsmith.files import FORMS, SUFFIXES, in_cache, read_text, write_whole
from warpsmith.judging.confining import python_command
from warpsmith.judging.entry import judge
from warpsmith.judging.runner import ModelRunner
from warpsmith.judging.server import setup_text
from warpsmith.judging.triton_lowering import candidate_ptx
from warpsmith.tensors import torch_device
from warpsmith.tuning.optimizing import Settings, optimize_problem
from warpsmith.tuning.result import Result
from warpsmith.tuning.start import Progress, Start


def _ptx_of_python(start: Start, text: str) -> str:
    try:
        return candidate_ptx(start.subject, text, {}, start.device)
    except Error:
        return ""


def _verified_elsewhere(start: Start, path: str, progress: Progress) -> str:
    """The text of a kernel that the judge accepts on its own platform."""
    device = "vulkan" if FORMS.get(Path(path).suffix) == "glsl" else "auto"
    progress(f"judging {path}")
    _engine.require_accepted(judge(start.path, path, device=device, timed=False, keep_warm=False), "ported")
    return read_text(path)


@contextlib.contextmanager
def open_search(
    start: Start, run: str | None, given: dict[str, Any], proposer: str, progress: Progress, port: str | None = None
) -> Iterator[tuple[Search, str]]:
    """Gives a run with its root in place, and its file. `given` holds the settings that the user chose. Without a file
    of its own, the run is one in the cache that the same command finds again."""
    graph = "" if start.is_triton else str(start.whole_problem().graph)
    ported = "" if port is None else _verified_elsewhere(start, port, progress)
    brief = _engine.Brief(start.subject.problem, Path(start.path).stem, start.source, graph, ported)
    settings = SearchSettings()
    for name, value in given.items():
        setattr(settings, name, value)
    if run is None:
        # A graph would show what the problem's other files have changed.
        versions = _engine.judge_version(), {} if graph else start.reads
        identity = repr(
            [brief.key, versions, start.device.name.partition(":")[0], ported, proposer, sorted(given.items())]
        )
        run = in_cache("runs", identity, ".jsonl")
    rival = None
    if start.is_triton and start.subject.model is not None and start.device.is_cuda:
        runner = ModelRunner("triton", start.subject.model, start.subject.convention, torch_device(start.device))
        rival = _engine.python_candidate(start.device, runner)
    server, setup = python_command("judging.server", start.device.name), setup_text(start.subject.convention, {})
    ptx_of = functools.partial(_ptx_of_python, start)
    bench = _engine.Bench(start.device, start.subject.problem, server, setup, rival, ptx_of)
    search = Search(run, brief, settings, bench, progress)
    try:
        for name, value in given.items():
            if (own := getattr(search.settings, name)) != value:
                raise InputError(f"the run {run} was begun with {name} {own}, and can't go on with {value}")
        progress(f"the run's file is {run}")
        search.plant(start.root(progress))
        try:
            yield search, run
        finally:
            search.record()
    finally:
        search.release()


def result_of(start: Start, node: dict[str, Any], settings: Settings) -> Result | None:
    """A node's code, verified and timed as the compiler's own is. None for code that only the judge can run."""
    if start.compiled is None or start.problem is None or node["form"] in ("ptx", "glsl", "python"):
        return None
    if node["node"] == 0:
        return optimize_problem(start.problem, settings) if settings.baselines else start.compiled
    if node["form"] == "cuda" and start.problem.mutated:
        return None
    path = in_cache("runs", node["text"], SUFFIXES[node["form"]])
    write_whole(path, node["text"].encode())
    try:
        return optimize_problem(start.problem, replace(settings, schedule=path))
    except InputError:
        # It was judged on contiguous tensors, and the model's own lie otherwise.
        return None


def export_candidate(folder: str, node: dict[str, Any]) -> str:
    """Code that has no launcher of warpsmith's is written as the candidate that it is, with its verdict."""
    path = Path(folder, "candidate" + SUFFIXES[node["form"]])
    write_whole(path, node["text"].encode())
    write_whole(Path(folder, "candidate.verdict.json"), f"{json.dumps(node['verdict'], indent=2)}\n".encode())
    return str(path)
