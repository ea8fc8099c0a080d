"""Sets the engine's search up for a problem file, and turns its winner into a result."""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from warpsmith import _engine
from warpsmith._engine import Device, Error, InputError, Search, SearchSettings, Undecided, Unsupported
from warpsmith.agents.run_records import record
from warpsmith.judging.calling import Convention, InputName
from warpsmith.judging.confining import python_command
from warpsmith.judging.entry import read_text
from warpsmith.judging.runner import ModelRunner
from warpsmith.judging.server import setup_text
from warpsmith.judging.subject import Subject, load_subject
from warpsmith.judging.triton_lowering import Call, candidate_ptx, tuned_ptx
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import Problem
from warpsmith.problems.problem_files import watching_reads
from warpsmith.tuning.optimizing import Settings, optimize_problem
from warpsmith.tuning.result import Result
from warpsmith.tuning.running import torch_device
from warpsmith.user_code import blamed_on

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Root:
    proposer: str
    form: str
    text: str
    plans: list[str] = field(default_factory=list)


class Start:
    """A problem file as the judge and the compiler see it. The compiler can't see one that launches Triton kernels."""

    SUFFIXES: ClassVar = {"schedule": ".txt", "cuda": ".cu", "ptx": ".ptx", "python": ".py"}

    def __init__(self, path: str, device: Device, sizes: dict[str, int]) -> None:
        self.path, self.device = path, device
        self.source = read_text(path) if path.lower().endswith(".py") else ""
        self.compiled: Result | None = None
        self.problem: Problem | None = None
        self._reads: dict[str, str] = {}
        if path.lower().endswith((".py", ".pt2")):
            if sizes:
                raise InputError(f"{path} has no symbolic size {min(sizes)}: its shapes are those of its inputs")
            with watching_reads(path, self._reads):
                self.subject = load_subject(path, device)
        else:
            self.problem = load_problem(path, torch_device(device)).at_sizes(sizes)
            names = [InputName(name) for name in _engine.input_names(self.problem.graph)]
            judged = _engine.graph_problem(device, self.problem.graph, path)
            self.subject = Subject(judged, "", Convention((), names, {}, {}, False))

    @functools.cached_property
    def is_triton(self) -> bool:
        if not self.subject.has_triton or self.subject.model is None:
            return False
        with blamed_on(self.path, "running the model"):
            return bool(Call(self.subject, self.subject.model).launches)

    def whole_problem(self) -> Problem:
        self.problem = self.problem or load_problem(self.path, torch_device(self.device))
        if self.problem.fallbacks:
            operators = ", ".join(map(str, self.problem.fallbacks))
            raise Unsupported(f"{self.path}: this needs a whole problem, and warpsmith can't compile {operators}")
        if self.problem.varying is not None:
            notes = [*self.problem.notes, "a search is for the example's sizes alone"]
            self.problem = replace(self.problem, varying=None, notes=notes)
        return self.problem

    def root(self, progress: Progress, verified: bool = True) -> Root:
        if self.is_triton:
            assert self.subject.model is not None
            progress("compiling with Triton")
            try:
                return Root("triton", "ptx", tuned_ptx(self.subject, self.subject.model, self.device))
            except Unsupported:
                return Root("triton", "python", f"{self.source}\n\nModelNew = Model\n")
        if self.device.simulated and not verified:
            return Root("compiler", "schedule", _engine.explain(self.whole_problem().graph, self.device)["schedule"])
        self.compiled = optimize_problem(self.whole_problem(), Settings(baselines=False, progress=progress))
        _engine.require_accepted(self.compiled.verdict, "searched from")
        plans = [region["plan"] for region in self.compiled.to_dict()["regions"]]
        return Root("compiler", "schedule", self.compiled.schedule, plans)

    def _ptx_of_python(self, text: str) -> str:
        try:
            return candidate_ptx(self.subject, text, {}, self.device)
        except Error:
            return ""

    @contextlib.contextmanager
    def search(self, run: str | None, given: dict[str, Any], proposer: str, progress: Progress) -> Iterator[Search]:
        """Opens a run, with its root in place. `given` holds the settings that the user chose. Without a file of its
        own, the run is one in the cache that the same command finds again."""
        graph = "" if self.is_triton else str(self.whole_problem().graph)
        brief = _engine.Brief(self.subject.problem, Path(self.path).stem, self.source, graph)
        settings = SearchSettings()
        for name, value in given.items():
            setattr(settings, name, value)
        if run is None:
            # A graph would show what the problem's other files have changed.
            versions = _engine.judge_version(), {} if graph else self._reads
            identity = repr([brief.key, versions, self.device.simulated, proposer, sorted(given.items())])
            run = os.path.join(
                _engine.cache_directory(), "runs", f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.jsonl"
            )
        self.run_path, rival = run, None
        if self.is_triton and self.subject.model is not None and not self.device.simulated:
            runner = ModelRunner("triton", self.subject.model, self.subject.convention, torch_device(self.device))
            rival = _engine.python_candidate(self.device, runner)
        server, setup = python_command("judging.server", self.device.name), setup_text(self.subject.convention, {})
        bench = _engine.Bench(self.device, self.subject.problem, server, setup, rival, self._ptx_of_python)
        search = Search(run, brief, settings, bench, progress)
        try:
            for name, value in given.items():
                if (own := getattr(search.settings, name)) != value:
                    raise InputError(f"the run {run} was begun with {name} {own}, and can't go on with {value}")
            progress(f"the run's file is {run}")
            root = self.root(progress)
            search.plant(root.proposer, root.form, root.text, root.plans)
            try:
                yield search
            finally:
                record(search)
        finally:
            search.release()

    def result_of(self, node: dict[str, Any], settings: Settings) -> Result | None:
        """A node's code, verified and timed as the compiler's own is. None for code that only the judge can run."""
        if self.compiled is None or self.problem is None or node["form"] in ("ptx", "python"):
            return None
        if node["node"] == 0:
            return optimize_problem(self.problem, settings) if settings.baselines else self.compiled
        if node["form"] == "cuda" and self.problem.mutated:
            return None
        name = hashlib.sha256(node["text"].encode()).hexdigest()[:16] + self.SUFFIXES[node["form"]]
        path = write_whole(Path(_engine.cache_directory(), "runs", name), node["text"])
        try:
            return optimize_problem(self.problem, replace(settings, schedule=path))
        except InputError:
            # It was judged on contiguous tensors, and the model's own lie otherwise.
            return None


def write_whole(path: Path, text: str) -> Path:
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_text(text, encoding="utf-8")
        return unfinished.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise Undecided(f"can't write {path}: {error.strerror}") from error


def export_candidate(folder: str, node: dict[str, Any]) -> str:
    """Code that has no launcher of warpsmith's is written as the candidate that it is, with its verdict."""
    path = write_whole(Path(folder, "candidate" + Start.SUFFIXES[node["form"]]), node["text"])
    write_whole(Path(folder, "candidate.verdict.json"), json.dumps(node["verdict"], indent=2) + "\n")
    return str(path)
