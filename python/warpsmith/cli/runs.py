"""`warpsmith ask`, `tell`, `tree` and `skills`, which need neither PyTorch nor a GPU, and the options of a search."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.cli import shared
from warpsmith.cli.shared import JsonOption, Status
from warpsmith.display import printable
from warpsmith.files import FORMS, read_text

LAST_NODE = 1 << 30
DEFAULT_CALL_TIME: Any = "10m"
ModelOption = Annotated[
    str | None, typer.Option("--llm", metavar="MODEL", help="A model's name, or anthropic:NAME or openai:NAME.")
]
UrlOption = Annotated[
    str | None, typer.Option(metavar="URL", help="The model's server, like http://127.0.0.1:8080/v1.")
]
CallTimeOption = Annotated[float, shared.time_option("The longest wait for one reply.")]
ReplyTokensOption = Annotated[int, typer.Option(min=256, max=1 << 30, help="The longest reply.")]
TokensOption = Annotated[int | None, typer.Option(min=0, max=1 << 60, help="The most tokens, of prompts and replies.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The file of `warpsmith optimize --run`.")]


@shared.command
def ask(
    run: RunArgument,
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=256, help="How many asks, for a batch.")] = 1,
    rules: Annotated[bool, typer.Option(help="Begin with the rules and the manuals, which never change.")] = True,
    as_json: JsonOption = False,
) -> Status:
    """Shows what a run wants next: the code to go on from, its verdict and profile, and the skills that fit.

    Asks that have no answer yet are shown again.
    """
    opened = _engine.Run(run)
    opened.record()
    asks, system = [], ""
    for node in opened.ask(count):
        system, prompt = opened.prompt(node)
        fields = json.loads(opened.to_json(node))
        asks.append({"ask": node, **{name: fields[name] for name in ("parent", "action", "stage")}, "prompt": prompt})
    parts = [f"===== ask {one['ask']} =====\n\n{one['prompt']}" for one in asks]
    text = printable("\n".join([system, *parts] if rules else parts).expandtabs(4).rstrip())
    shared.show_result(as_json, {"rules": system if rules else None, "asks": asks}, text)
    return Status.DONE


@shared.command
def tell(
    run: RunArgument,
    file: Annotated[str, typer.Argument(help="A .cu, .ptx or .py candidate, a schedule, or a reply that holds one.")],
    ask: Annotated[
        int | None, typer.Option(min=0, max=LAST_NODE, help="The ask; by default the oldest open one.")
    ] = None,
    parent: Annotated[
        int | None, typer.Option(min=0, max=LAST_NODE, help="The node that it came from, unasked.")
    ] = None,
    note: Annotated[str, typer.Option(help="What was changed.")] = "",
    skill: Annotated[str, typer.Option(help="The skill that was applied, or a short name for a new one.")] = "",
    by: Annotated[str, typer.Option(metavar="NAME", help="Who wrote it.")] = "agent",
    as_json: JsonOption = False,
) -> Status:
    """Adds a candidate to a run. `warpsmith optimize PROBLEM --run RUN` judges it, here or on another machine."""
    text, form = read_text(file), FORMS.get(Path(file).suffix.lower(), "")
    if not text.strip():
        raise InputError(f"{file} is empty")
    node = _engine.Run(run).tell(text, form, by, ask, parent, note, skill)
    shared.show_result(as_json, {"node": node}, f"node {node} waits to be judged")
    return Status.DONE


@shared.command
def tree(
    run: RunArgument,
    node: Annotated[int | None, typer.Option(min=0, max=LAST_NODE, help="Print this node's code instead.")] = None,
    as_json: JsonOption = False,
) -> Status:
    """Shows a run's nodes and how each fared. With --node and --json, all that is known of one."""
    opened = _engine.Run(run)
    opened.record()
    if as_json:
        shared.show(opened.to_json(node))
    elif node is None:
        shared.show(printable(str(opened)))
    else:
        fields = json.loads(opened.to_json(node))
        if not fields["text"]:
            raise InputError(f"node {node} has no code: {fields['standing']}")
        shared.show("\t".join(map(printable, fields["text"].replace("\r\n", "\n").rstrip("\n").split("\t"))))
    return Status.DONE


@shared.command
def skills(
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORD]...", help="What the trouble is.")] = None,
    most: Annotated[int, typer.Option(min=1, max=1000, help="How many are found.")] = 5,
    as_json: JsonOption = False,
) -> Status:
    """Lists the optimisations that have paid, or finds those that fit some words."""
    found, text = _engine.find_skills(" ".join(words or ()), most)
    shared.show(f'{{"skills": {found}}}' if as_json else printable(text.rstrip()) or "no skill was found")
    return Status.DONE
