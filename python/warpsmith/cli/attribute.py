"""`warpsmith attribute`: how much of a proposer's gain each part of the feedback is worth."""

import math
import os
from typing import Annotated, Any

import typer

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.agents.language_models import connect
from warpsmith.cli import runs, shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, SizeOption, Status
from warpsmith.devices import open_device

_PARTS = ("verdict", "profile", "skills")


@shared.command
def attribute(
    problem: Annotated[str, typer.Argument(help="The run's problem.")],
    run: runs.RunArgument,
    node: Annotated[int, typer.Option(min=0, max=runs.LAST_NODE, help="Where the run is frozen.")] = 0,
    samples: Annotated[int, typer.Option(min=1, max=100, help="Answers for each of the eight subsets.")] = 3,
    llm: runs.ModelOption = None,
    llm_url: runs.UrlOption = None,
    llm_timeout: runs.CallTimeOption = runs.DEFAULT_CALL_TIME,
    reply_tokens: runs.ReplyTokensOption = 16000,
    budget: Annotated[float | None, shared.time_option("For this call.")] = None,
    tokens: runs.TokensOption = None,
    size: SizeOption = None,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Asks again at one node with each subset of verdict, profile and skills, and gives each part's Shapley share.

    Without --llm the asks stay open for `warpsmith ask` and `tell`; run it again when they are answered.
    """
    if not os.path.isfile(run):
        raise InputError(f"there is no run {run}; `warpsmith optimize PROBLEM --run FILE` begins one")
    model = None if llm is None else connect(llm, llm_url, llm_timeout, reply_tokens)
    seconds = math.inf if budget is None else budget
    shared.progress(f"loading {problem}")
    from warpsmith.agents.searching import open_search
    from warpsmith.tuning.start import Start

    start = Start(problem, open_device(device.value), shared.sizes(size))
    with open_search(start, run, {}, "", shared.progress) as (search, _):
        search.loop.judge_pending(seconds)
        search.add_probes(node, samples)
        if model is not None and (stopped := search.loop.answer_probes(_engine.Budget(seconds, None, tokens), model)):
            shared.progress(stopped)
        found = search.attribute(node)
    measures = {"accepted": _fields(found.accepted), "gain": _fields(found.gain)}
    waiting = f"{found.waiting} asks wait for an answer or a verdict; run this again when they have one"
    text = waiting if found.waiting else _table(measures) + f"\n\nfrom {found.answers} answers at node {node}"
    shared.show_result(as_json, {"node": node, "answers": found.answers, "waiting": found.waiting, **measures}, text)
    return Status.UNDECIDED if found.waiting else Status.DONE


def _fields(shares: _engine.Shares | None) -> dict[str, Any] | None:
    if shares is None:
        return None
    names = ["+".join(part for bit, part in enumerate(_PARTS) if subset >> bit & 1) or "none" for subset in range(8)]
    return {
        "shapley": dict(zip(_PARTS, shares.values, strict=True)),
        "errors": {part: None if math.isnan(e) else e for part, e in zip(_PARTS, shares.errors, strict=True)},
        "means": dict(zip(names, shares.means, strict=True)),
    }


def _table(measures: dict[str, dict[str, Any] | None]) -> str:
    def share(measure: dict[str, Any] | None, part: str) -> str:
        if measure is None:
            return "not timed"
        error = measure["errors"][part]
        return f"{measure['shapley'][part]:+.3f}" + ("" if error is None else f" +- {error:.3f}")

    def mean(measure: dict[str, Any] | None, subset: str) -> str:
        return "not timed" if measure is None else f"{measure['means'][subset]:.3f}"

    rows = [("", "share accepted", "log speedup")]
    rows += [(part, share(measures["accepted"], part), share(measures["gain"], part)) for part in _PARTS]
    for label, subset in (("with none", "none"), ("with all", "+".join(_PARTS))):
        rows.append((label, mean(measures["accepted"], subset), mean(measures["gain"], subset)))
    return shared.table(rows)
