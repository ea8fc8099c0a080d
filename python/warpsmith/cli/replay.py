"""`warpsmith replay`: runs a verdict's counterexample again."""

import json
from typing import Annotated

import typer

from warpsmith._engine import InputError, Undecided, parse_verdict
from warpsmith.cli import shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, Status, TimeoutOption
from warpsmith.display import printable
from warpsmith.files import read_text
from warpsmith.judging import entry


@shared.command
def replay(
    verdict: Annotated[str, typer.Argument(help="A file from `warpsmith judge -o` or `--json`.")],
    candidate: Annotated[str | None, typer.Argument(help="Another candidate to try, such as a fixed one.")] = None,
    problem: Annotated[str | None, typer.Option(help="The problem's file, if it has moved.")] = None,
    timeout: TimeoutOption = 60,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Makes a failure's inputs again, byte for byte, and runs the candidate on them."""
    text = read_text(verdict)
    try:
        found = json.loads(parse_verdict(text).to_json())
    except InputError as error:
        raise InputError(f"{verdict}: {error}") from error
    failed = [gate for gate in found["gates"] if gate["counterexample"] is not None]
    if not failed:
        raise InputError(f"{verdict} holds no counterexample: {found['reason'] or 'the candidate was accepted'}")

    problem, candidate = problem or found["problem"], candidate or found["candidate"]
    shared.progress(f"running {candidate}")
    same_inputs, failure = entry.replay(
        problem, candidate, failed[0]["counterexample"], device.value, found["tolerance_scale"], timeout
    )
    if not same_inputs:
        raise Undecided(f"the inputs are not the bytes that {verdict} was made with; has {problem} changed?")
    passes = (
        f"{candidate} passes on these inputs. A failure that depends on earlier calls shows again with"
        f" `warpsmith judge --seed {found['seed']}`."
    )
    fields = {"reproduced": bool(failure), "gate": failed[0]["name"], "detail": failure}
    shared.show_result(as_json, fields, printable(f"reproduced, {failure}") if failure else passes)
    return Status.REJECTED if failure else Status.DONE
