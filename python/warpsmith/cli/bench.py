"""`warpsmith bench`: a whole suite, through the compiler or with someone's solutions."""

import contextlib
import fnmatch
import functools
import json
import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from warpsmith import _engine
from warpsmith._engine import InputError, Record, Results
from warpsmith.cli import shared
from warpsmith.cli.shared import (
    AnyDeviceName,
    AnyDeviceOption,
    JsonOption,
    RayOption,
    ShapesOption,
    Status,
    StepOption,
    WorkersOption,
    time_option,
)
from warpsmith.display import printable
from warpsmith.files import in_cache

if TYPE_CHECKING:
    from warpsmith.suite.listing import Entry

Redo = Literal["none", "failed", "slower", "all"]
# These go into the names of results files, by which a run is resumed.
_KEYS = {"sim": True, "cuda": False, "vulkan": "vulkan"}


@shared.command
def bench(
    suite: Annotated[str, typer.Argument(help="KernelBench, FlashInfer-Bench, Atrex-Bench, or a folder of problems.")],
    solutions: Annotated[str | None, typer.Option(metavar="DIR", help="Judge these, not the compiler.")] = None,
    output: Annotated[str | None, typer.Option("-o", "--output", metavar="FILE", help="Results, to resume.")] = None,
    level: Annotated[list[int] | None, typer.Option(help="A level of KernelBench; all by default.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only problems of such names.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only a seeded sample of N.")] = None,
    with_compile: Annotated[bool, typer.Option("--compile", help="Time torch.compile too.")] = False,
    compile_sample: Annotated[int, typer.Option(min=0, metavar="N", help="Time it on a seeded sample of N.")] = 0,
    seed: Annotated[int, typer.Option(min=0, max=2**63, help="Of the samples and the order.")] = 0,
    time_limit: Annotated[float | None, time_option("Stop after this long; the same command goes on.")] = None,
    redo: Annotated[Redo, typer.Option(help="Which finished results to measure again.")] = "none",
    budget: Annotated[float, time_option("How long plans are timed, for each problem.")] = 60,
    timeout: StepOption = 300,
    quick: Annotated[bool, typer.Option("--quick", help="Check values once, memory and resources.")] = False,
    shapes: ShapesOption = "any",
    require: Annotated[str, typer.Option(metavar="LIST", help="Instructions that solutions must run: wgmma,...")] = "",
    min_own_share: Annotated[float, typer.Option(min=0, max=1, help="Of a solution's GPU time.")] = 0.0,
    fallback: Annotated[bool, typer.Option(help="Leave operators that warpsmith can't compile to PyTorch.")] = False,
    traces: Annotated[str | None, typer.Option(metavar="FILE", help="Write FlashInfer-Bench traces here.")] = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Runs a suite of problems, and reports correctness and speed."""
    from warpsmith.suite.benching import Task, run_tasks, tasks_for
    from warpsmith.suite.reading import find_solutions, read_suite
    from warpsmith.suite.records import check_not_among
    from warpsmith.suite.traces import write_traces
    from warpsmith.workers.jobs import Options
    from warpsmith.workers.pool import open_pool

    deadline = None if time_limit is None else time.monotonic() + time_limit
    if not timeout > 0:
        raise InputError("the timeout must be above zero")
    required = tuple(sorted({name.strip() for name in require.split(",")} - {""}))
    _engine.check_instruction_names(required)
    if (required or min_own_share) and (solutions is None or quick):
        raise InputError("--require and --min-own-share need --solutions, and the full level")
    options = Options("quick" if quick else "full", shapes, fallback, required, min_own_share, budget, timeout)
    listing = read_suite(Path(suite), None if solutions is None else Path(solutions))
    found = None if solutions is None else find_solutions(Path(solutions), listing)
    entries = _in_seeded_order(listing.entries, level or (), seed)
    compiled = {entry.name for entry in (entries if with_compile else entries[:compile_sample])}
    entries = _named(entries[:sample], only or ())

    with contextlib.closing(open_pool(device.value, workers, ray)) as pool:
        identity = os.path.realpath(suite), solutions and os.path.realpath(solutions), _KEYS[pool.platform]
        path = output or in_cache("suites", ascii(identity), ".jsonl")
        check_not_among(traces or "", [path])
        results = _open_results(path, pool.platform)
        for warning in (*listing.warnings, *results.warnings):
            warnings.warn(printable(warning), stacklevel=1)
        tasks: list[Task] = []
        for entry in entries:
            baselines = (
                () if pool.platform != "cuda" else ("eager", "compile") if entry.name in compiled else ("eager",)
            )
            samples = None if found is None else found.get(entry.name, [])
            tasks += tasks_for(entry, samples, replace(options, baselines=baselines))
        shared.progress(f"{len(entries)} problems, with results in {path}")
        left = run_tasks(tasks, results, pool, functools.partial(_is_redone, redo), deadline, _tell_progress)

    place = {entry.name: n for n, entry in enumerate(listing.entries)}
    tasks.sort(key=lambda task: place.get(task.entry.name, 0))
    records = [record for task in tasks if (record := results.find(task.entry.name, task.candidate))]
    if traces is not None:
        write_traces(traces, records, {task.entry.name: task.entry for task in tasks})
    show_results(records, as_json, results_file=path, **({} if traces is None else {"traces": traces}))
    if left:
        warnings.warn(f"the time limit left {left} to run; run it again to go on", stacklevel=1)
    return Status.UNDECIDED if left else Status.DONE


def _is_redone(redo: Redo, record: Record) -> bool:
    failed, lost = record.outcome != "accepted", any(standing == "slower" for _, _, standing in record.speedups)
    return {"none": False, "failed": failed, "slower": failed or lost, "all": True}[redo]


def _in_seeded_order(entries: list["Entry"], levels: Sequence[int], seed: int) -> list["Entry"]:
    """So that a run that is cut short is a fair sample too."""
    if missing := sorted({f"level{n}" for n in levels} - {entry.group for entry in entries}):
        raise InputError(f"the suite has no {missing[0]}")
    wanted = [entry for entry in entries if not levels or entry.group in {f"level{n}" for n in levels}]
    by_name = {entry.name.encode(errors="backslashreplace").decode(): entry for entry in wanted}
    return [by_name[name] for name in _engine.seeded_order(list(by_name), seed)]


def _named(entries: list["Entry"], patterns: Sequence[str]) -> list["Entry"]:
    def fits(entry: "Entry", pattern: str) -> bool:
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in (entry.name, *entry.aliases))

    for pattern in patterns:
        if not any(fits(entry, pattern) for entry in entries):
            raise InputError(f"no problem is named like {pattern!r}; one is named {entries[0].name!r}")
    return [entry for entry in entries if not patterns or any(fits(entry, pattern) for pattern in patterns)]


def _open_results(path: str, platform: str) -> Results:
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    results = Results(path, append=True)
    for record in results.records():
        own = "sim" if record.device == "sim" else "vulkan" if record.device.endswith(" through Vulkan") else "cuda"
        if record.device and own != platform:
            raise InputError(
                f"{path} holds results from {'the simulator' if own == 'sim' else record.device}, which this run's"
                " would replace; give -o another file, or read this one with `warpsmith report`"
            )
    return results


def _finding(record: Record) -> str:
    if record.outcome != "accepted":
        return record.reason.partition("\n")[0][:200]
    time_text = [shared.time_text(record.microseconds)] if record.microseconds else []
    return ", ".join([*time_text, *(f"{ratio:.2f}x {name}" for name, ratio, _ in record.speedups)])


def _tell_progress(count: str, record: Record | None) -> None:
    what = f" {record.problem} {record.candidate}: {record.outcome} {_finding(record)}" if record else ""
    shared.progress(printable(count + what).rstrip())


def show_results(records: list[Record], as_json: bool, **files: str) -> None:
    """One row a result, then the summary and the files that were written."""
    if as_json:
        results = [
            {
                "problem": record.problem,
                "candidate": record.candidate,
                "outcome": record.outcome,
                "reason": record.reason,
                "microseconds": record.microseconds,
                "speedups": {name: ratio for name, ratio, _ in record.speedups},
            }
            for record in records
        ]
        shared.show_json({**json.loads(_engine.summary_json(records)), "results": results, **files})
        return
    rows = [(r.problem, r.candidate, r.outcome, _finding(r)) for r in records if r.outcome != "pending"]
    summary = [*_engine.summary_rows(records), *((name.replace("_", " "), path) for name, path in files.items())]
    shared.show(printable("\n\n".join(shared.table(table) for table in (rows, summary) if table)))
