import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.agents.language_models import connect
from warpsmith.cli import runs, shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, SizeOption, Status
from warpsmith.devices import open_device
from warpsmith.display import printable

if TYPE_CHECKING:
    from warpsmith.tuning.optimizing import Settings
    from warpsmith.tuning.result import Result
    from warpsmith.tuning.start import Start

Objective = Literal["time", "energy"]
Policy = Literal["tree", "greedy", "random"]
_SEARCH_SECONDS = 600.0


@shared.command
def optimize(
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help="A KernelBench, .pt2 or graph file.")],
    output: shared.ExportOption = None,
    budget: Annotated[
        float | None, shared.time_option("How long plans are timed (60s), or a search runs (10m).")
    ] = None,
    schedule: Annotated[
        str | None, typer.Option(metavar="FILE", help="Use this schedule, from `explain --show schedule`.")
    ] = None,
    fallback: Annotated[bool, typer.Option(help="Leave operators that warpsmith can't compile to PyTorch.")] = True,
    baselines: Annotated[bool, typer.Option(help="Time eager PyTorch and torch.compile too.")] = True,
    training: Annotated[bool, typer.Option(help="Give an export kernels for its gradients too.")] = True,
    llm: runs.ModelOption = None,
    llm_url: runs.UrlOption = None,
    llm_timeout: runs.CallTimeOption = runs.DEFAULT_CALL_TIME,
    reply_tokens: runs.ReplyTokensOption = 16000,
    search: Annotated[bool, typer.Option("--search", help="Search on with the built-in proposer.")] = False,
    run: Annotated[
        str | None, typer.Option(metavar="FILE", help="Keep the search in this file, and judge what it was told.")
    ] = None,
    port: Annotated[
        str | None, typer.Option(metavar="FILE", help="Start a search from this kernel for another platform.")
    ] = None,
    evaluations: Annotated[int | None, typer.Option(min=0, max=1 << 30, help="The most answers in a search.")] = None,
    tokens: runs.TokensOption = None,
    objective: Annotated[Objective | None, typer.Option(help="What a search lowers; time by default.")] = None,
    policy: Annotated[Policy | None, typer.Option(help="How a search picks the node to go on from.")] = None,
    skills: Annotated[bool | None, typer.Option("--skills/--no-skills", help="Whether a search uses skills.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=(1 << 63) - 1, help="For a search's own choices.")] = None,
    size: SizeOption = None,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Generate kernels for a problem, verify, tune and export them.

    With --llm, --search or --run, a search goes on from the compiler's best, and never ends worse than that.
    """
    chosen = {"objective": objective, "policy": policy, "skills": skills, "seed": seed}
    given = {name: value for name, value in chosen.items() if value is not None}
    searches = llm is not None or search or run is not None or bool(given) or evaluations is not None
    if llm is None and (llm_url is not None or tokens is not None):
        raise InputError("--llm-url and --tokens need --llm MODEL")
    if (searches and schedule is not None) or (search and llm is not None):
        raise InputError("--llm, --search and --schedule each choose where kernels come from; give one of them")
    if port is not None and llm is None and run is None:
        raise InputError("--port shows a kernel to a model or an agent, so it needs --llm or --run")
    if output is not None:
        _engine.check_export_folder(output)
    sizes, opened = shared.sizes(size), open_device(device.value)
    model = None if llm is None else connect(llm, llm_url, llm_timeout, reply_tokens)
    shared.progress(f"loading {problem}")
    from warpsmith.problems.loading import load_problem
    from warpsmith.tensors import torch_device
    from warpsmith.tuning.exporting import require_whole
    from warpsmith.tuning.optimizing import Settings, optimize_problem

    if not searches:
        loaded = load_problem(problem, torch_device(opened), keyed=not fallback).at_sizes(sizes)
        loaded = dataclasses.replace(loaded, asked_device=device.value)
        if output is not None:
            require_whole(loaded)
        settings = Settings(60 if budget is None else budget, fallback, schedule, baselines, shared.progress)
        return _finish(problem, optimize_problem(loaded, settings), output, training, as_json, {}, [])

    from warpsmith.agents.searching import open_search
    from warpsmith.tuning.start import Start

    start = Start(problem, opened, sizes)
    seconds = _SEARCH_SECONDS if budget is None else budget
    with open_search(start, run, given, llm or "", shared.progress, port) as (found, file):
        loop = found.loop
        if model is not None or search or evaluations is not None or run is None:
            stopped = loop.search(_engine.Budget(seconds, evaluations, tokens), model)
        else:
            stopped = "all that was told is judged" if loop.judge_pending(seconds) else "the budget of time is spent"
        winner = json.loads(found.to_json(loop.conclude()))
        summary = {**json.loads(found.to_json()), "run": file, "stopped": stopped}
        root = json.loads(found.to_json(0))
    settings = Settings(baselines=baselines, progress=shared.progress)
    return _finish_search(start, winner, root, summary, settings, output, training, as_json)


def _finish(
    problem: str,
    result: "Result",
    output: str | None,
    training: bool,
    as_json: bool,
    fields: dict[str, Any],
    rows: list[tuple[str, str]],
) -> Status:
    exported = output if result.verdict.accepted else None
    if exported is not None:
        shared.progress(f"exporting to {exported}")
        result.export(exported, training=training)
    text = shared.table([*result.rows(), *rows, _export_row(exported, output)])
    shared.show_result(as_json, {**result.to_dict(), "problem": problem, "export": exported, **fields}, text)
    return Status.of_outcome(result.verdict.outcome)


def _export_row(exported: str | None, output: str | None) -> tuple[str, str]:
    return "export", exported or ("nothing was written" + ("; -o DIR exports" if output is None else ""))


def _finish_search(
    start: "Start",
    winner: dict[str, Any],
    root: dict[str, Any],
    summary: dict[str, Any],
    settings: "Settings",
    output: str | None,
    training: bool,
    as_json: bool,
) -> Status:
    from warpsmith.agents.searching import export_candidate, result_of

    result = result_of(start, winner, settings)
    if result is not None and not result.verdict.accepted:
        shared.progress(
            f"node {winner['node']} failed at last, so the compiler's kernels stand: {result.verdict.reason}"
        )
        winner, result = root, result_of(start, root, settings)
    fields = {"search": {**summary, "winner": winner["node"]}}
    rows = _search_rows(summary, winner, not start.device.is_timed)
    if result is not None:
        return _finish(start.path, result, output, training, as_json, fields, rows)

    exported = export_candidate(output, winner) if output is not None and winner["outcome"] == "accepted" else None
    figures = {name: winner[name] for name in ("outcome", "microseconds", "verdict")}
    whole = {"problem": start.path, **figures, "speedup": None, "fallbacks": [], "export": exported, **fields}
    head = [("problem", start.path), ("verdict", printable(winner["standing"]))]
    shared.show_result(as_json, whole, shared.table([*head, *rows, _export_row(exported, output)]))
    return Status.of_outcome(winner["outcome"])


def _search_rows(summary: dict[str, Any], winner: dict[str, Any], simulated: bool) -> list[tuple[str, str]]:
    working = sum(node["outcome"] in ("accepted", "unverified") for node in summary["nodes"][1:])
    effort = "{evaluations} answers, {working} working, in {tokens} tokens and {seconds:.0f} s; {stopped}".format(
        **summary["spent"], working=working, stopped=summary["stopped"]
    )
    if simulated and (waiting := sum(node["outcome"] == "undecided" for node in summary["nodes"][1:])):
        effort += f"; {waiting} wait for a GPU"
    if winner["node"] > 0:
        chosen = "node {node}, {form} by {proposer}: {speedup:.2f}x the root".format(**winner)
    else:
        reason = "only a GPU can show a gain" if simulated else "nothing beat it"
        chosen = f"the root, by {winner['proposer']}: {reason}"
    return [("search", printable(effort)), ("winner", printable(chosen)), ("run", summary["run"])]
