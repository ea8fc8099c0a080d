"""What a worker is asked to do. A job can cross to another machine, and making one does not import PyTorch."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
from dataclasses import dataclass, field, replace
from typing import Any

from warpsmith import _engine
from warpsmith.files import FORMS, read_bytes
from warpsmith.judging.confining import granted_files, imported_from_path, named_files
from warpsmith.judging.entry import LevelName, Shapes
from warpsmith.problems.reads import reads_hold

# What a worker found: the fields of a result, as docs/agents/bench.md lists them.
Findings = dict[str, Any]


@functools.cache
def _judge_versions() -> list[str]:
    versions = [_engine.judge_version()]
    for package in ("warpsmith", "torch", "triton"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(importlib.metadata.version(package))
    return versions


@dataclass(frozen=True)
class File:
    """A file on disk, or, with `content`, one that the worker writes for itself unless it has the same."""

    path: str
    content: bytes | None = None

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    def read(self) -> bytes:
        return read_bytes(self.path) if self.content is None else self.content

    def text(self) -> str:
        return "" if self.suffix == ".pt2" else self.read().decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def digest(self) -> str:
        return hashlib.sha256(self.read() if self.suffix == ".pt2" else self.text().encode()).hexdigest()

    def reach(self) -> list[object]:
        """What stands for the other files that it can read as a candidate."""
        files = list(named_files(self.path, self.text()).items()) if os.path.exists(self.path) else []
        rights: list[object] = []
        if self.suffix == ".py":
            files += imported_from_path([self.text(), *(data.decode("utf-8-sig", "replace") for _, data in files)])
            rights = [os.environ.get("WARPSMITH_CONFINEMENT") == "none", *granted_files()]
        return [*((name, hashlib.sha256(data).hexdigest()) for name, data in files), *rights]

    def portable(self) -> "File":
        return File(self.path, self.read())


@dataclass(frozen=True)
class Options:
    level: LevelName = "full"
    shapes: Shapes = "any"
    fallback: bool = False
    require: tuple[str, ...] = ()
    min_own_share: float = 0.0
    # These leave a result standing when they change.
    budget: float = 60.0
    timeout: float = 300.0
    baselines: tuple[str, ...] = ("eager",)
    profile: bool = False


@dataclass(frozen=True)
class Job:
    problem: File
    candidate: File | None = None  # by default, the compiler's
    options: Options = field(default_factory=Options)

    @property
    def form(self) -> str:
        return "schedule" if self.candidate is None else FORMS.get(self.candidate.suffix, "schedule")

    def key(self) -> str:
        """What else the problem reads is known only once it has run: see `stands`."""
        candidate = self.candidate and (self.candidate.digest(), self.candidate.reach())
        options = self.options
        parts = (self.problem.digest(), candidate, self.form)
        demands = options.level, options.shapes, options.fallback, options.require, options.min_own_share
        return hashlib.sha256(repr((parts, demands, _judge_versions())).encode()).hexdigest()[:32]

    def folder(self) -> str:
        """Problems of one text in two folders may read different files."""
        return os.path.dirname(os.path.abspath(self.problem.path))

    def stands(self, findings: Findings) -> bool:
        """Whether the files that its problem read for `findings` are still as they were."""
        reads = findings.get("reads", {})
        return isinstance(reads, dict) and reads_hold(self.problem.path, reads)

    def portable(self) -> "Job":
        return replace(self, problem=self.problem.portable(), candidate=self.candidate and self.candidate.portable())
