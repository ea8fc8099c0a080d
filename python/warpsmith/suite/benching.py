"""Runs the jobs of a suite that its results file lacks, and saves each result as it comes."""

import concurrent.futures
import contextlib
import datetime
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpsmith._engine import InputError, Record, Results
from warpsmith.suite.listing import Entry
from warpsmith.suite.reading import Solution
from warpsmith.workers.jobs import Findings, Job, Options
from warpsmith.workers.pool import Pool

_VERSION = 1
COMPILER = "warpsmith"


@dataclass(frozen=True)
class Task:
    entry: Entry
    candidate: str  # empty if there is nothing to judge
    key: str
    options: Options
    job: Job | None = None
    findings: Findings | None = None  # if it needs no job
    tokens: int | None = None

    def line(self, findings: Findings) -> str:
        fields = {
            "version": _VERSION,
            "problem": self.entry.name,
            "candidate": self.candidate,
            "key": self.key,
            "group": self.entry.group,
            "weight": self.entry.weight,
            "baselines": self.options.baselines,
            "tokens": self.tokens,
        }
        return json.dumps(fields | findings, ensure_ascii=False).encode(errors="replace").decode()

    def sources(self) -> dict[str, Any]:
        """So that a results file is all that a report or a data set needs."""
        fields: dict[str, Any] = {"finished": datetime.datetime.now(datetime.timezone.utc).isoformat("T", "seconds")}
        with contextlib.suppress(InputError):
            if self.job is not None:
                fields |= {"problem_text": self.job.problem.text(), "form": self.job.form}
                fields |= {"text": self.job.candidate.text()} if self.job.candidate else {}
        return fields


def tasks_for(entry: Entry, solutions: Sequence[Solution] | None, options: Options) -> Iterator[Task]:
    """Without `solutions`, the compiler's."""
    options = replace(options, shapes="fixed") if entry.fixed_shapes else options
    entry = replace(entry, name=_as_text(entry.name))
    if entry.file is None:
        yield Task(entry, "", "", options, findings={"outcome": "invalid", "reason": entry.error})
        return
    if solutions is not None and not solutions:
        yield Task(entry, "", "", options, findings={"outcome": "missing", "reason": "it has no solution"})
    samples: Sequence[Solution | None] = [None] if solutions is None else solutions
    for solution in samples:
        name, tokens = (_as_text(solution.name), solution.tokens) if solution else (COMPILER, None)
        try:
            job = Job(entry.file, entry.adapt(solution.path) if solution else None, options)
            yield Task(entry, name, job.key(), options, job, tokens=tokens)
        except InputError as error:
            yield Task(entry, name, "", options, None, {"outcome": "invalid", "reason": str(error)}, tokens)


def _as_text(name: str) -> str:
    return name.encode(errors="replace").decode()


def _stands(record: Record | None, task: Task) -> bool:
    if record is None or record.key != task.key or record.outcome == "pending":
        return False
    if task.job is not None and not task.job.stands(json.loads(record.json)):
        return False
    return record.outcome != "accepted" or set(task.options.baselines) <= set(record.baselines)


def _relabelled(record: Record, task: Task) -> list[str]:
    """A weight, a count of tokens or a wish for a baseline may have changed, and no run is needed for that."""
    old = json.loads(record.json)
    labels = json.loads(task.line({})) | {"baselines": sorted({*record.baselines, *task.options.baselines})}
    return [] if old | {"baselines": sorted(record.baselines)} == old | labels else [json.dumps(old | labels)]


def run_tasks(
    tasks: Sequence[Task],
    results: Results,
    pool: Pool,
    redo: Callable[[Record], bool],
    deadline: float | None,
    progress: Callable[[str, Record | None], None],
) -> int:
    """Gives how many are left at the `deadline`, which is on time.monotonic's clock. `progress` gets a count, with
    each new record."""
    notes, due = [], []
    for task in tasks:
        record = results.find(task.entry.name, task.candidate)
        if task.findings is not None:
            line = task.line(task.findings)
            notes += [] if record and json.loads(record.json) == json.loads(line) else [line]
        elif record and _stands(record, task) and not redo(record):
            notes += _relabelled(record, task)
        else:
            due.append(task)
            is_current = record and record.key == task.key and task.job and task.job.stands(json.loads(record.json))
            notes += [] if is_current else [task.line({"outcome": "pending"})]
    results.add(notes)
    if kept := sum(task.job is not None for task in tasks) - len(due):
        progress(f"{kept} results stand from earlier runs; --redo measures them again", None)

    # Identical candidates for one problem are judged once.
    twins: dict[tuple[str, Options, str | None], list[Task]] = {}
    for task in due:
        twins.setdefault((task.key, task.options, task.job.folder() if task.job else None), []).append(task)
    waiting = {pool.submit(group[0].job): group for group in twins.values() if group[0].job}
    count = 0
    with contextlib.suppress(concurrent.futures.TimeoutError):
        for future in concurrent.futures.as_completed(waiting, deadline and max(deadline - time.monotonic(), 0)):
            for record in results.add([task.line(task.sources() | future.result()) for task in waiting.pop(future)]):
                count += 1
                progress(f"{count}/{len(due)}", record)
    return len(due) - count
