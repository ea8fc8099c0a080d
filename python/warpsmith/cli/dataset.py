"""`warpsmith dataset`: verified kernels, repairs and faster and slower pairs, to train on."""

import json
import os
from collections import defaultdict
from typing import Annotated, Any

import typer

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.cli import shared
from warpsmith.cli.shared import JsonOption, ResultsArgument, Status
from warpsmith.files import start_of, write_whole
from warpsmith.suite.records import read_records

_KINDS = ("kernels", "repairs", "preferences")
_SPLITS = ("train", "test")
_CARD_TEXT = """
Exported by `warpsmith dataset`. `kernels` passed every gate of warpsmith's judge, `repairs` pair a rejected kernel with
a right one, and `preferences` a slower with a faster. Each row's provenance says who wrote it and where it was judged.
The problems and kernels keep the licences of their sources.
"""


@shared.command
def dataset(
    results: ResultsArgument = None,
    output: Annotated[str, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")] = "dataset",
    test_share: Annotated[float, typer.Option(help="The share of problems in the test split.")] = 0.1,
    seed: Annotated[int, typer.Option(min=0, max=2**63, help="Of the split.")] = 0,
    as_json: JsonOption = False,
) -> Status:
    """Exports verified kernels, failure-to-repair pairs and faster/slower pairs as JSON Lines."""
    card = os.path.join(output, "README.md")
    is_empty = not os.path.exists(output) or (os.path.isdir(output) and not os.listdir(output))
    if not is_empty and b"`warpsmith dataset`" not in start_of(card, -1):
        raise InputError(f"{output} is neither empty nor an earlier data set")
    lines: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, is_test, line in _engine.dataset_rows(read_records(results or (), 10**9), test_share, seed):
        lines[kind][_SPLITS[is_test]].append(line)
    if not lines:
        raise InputError(
            "the results hold no kernel that passed every gate, did its own work and has its problem's text"
        )

    write_whole(card, _card(lines).encode())
    counts = {kind: {split: len(lines.get(kind, {}).get(split, ())) for split in _SPLITS} for kind in _KINDS}
    for kind in _KINDS:
        for split in _SPLITS:
            path = os.path.join(output, kind, f"{split}.jsonl")
            # `datasets` refuses a file with no rows.
            if counts[kind][split]:
                write_whole(path, "".join(f"{line}\n" for line in lines[kind][split]).encode())
            elif os.path.exists(path):
                os.remove(path)
    rows = [(kind, *(f"{count} {split}" for split, count in splits.items())) for kind, splits in counts.items()]
    text = shared.table([*rows, ("folder", output)])
    shared.show_result(as_json, {"folder": output, **counts}, text)
    return Status.DONE


def _feature(name: str, value: Any) -> dict[str, Any]:
    """Declared, since a time that is null in every row of one split has no type to infer."""
    if isinstance(value, list | dict):
        members = value[0] if isinstance(value, list) else value
        return {"name": name, "list" if isinstance(value, list) else "struct": [_feature(*m) for m in members.items()]}
    return {"name": name, "dtype": {str: "string", bool: "bool", int: "int64"}.get(type(value), "float64")}


def _card(lines: dict[str, dict[str, list[str]]]) -> str:
    """JSON is YAML too."""
    header: dict[str, list[Any]] = {"configs": [], "dataset_info": []}
    for kind, splits in lines.items():
        files = [{"split": split, "path": f"{kind}/{split}.jsonl"} for split in _SPLITS if split in splits]
        header["configs"].append({"config_name": kind, "data_files": files, "default": kind == _KINDS[0]})
        row = json.loads(next(iter(splits.values()))[0])
        header["dataset_info"].append({"config_name": kind, "features": [_feature(*field) for field in row.items()]})
    return f"---\n{json.dumps(header, indent=1)}\n---\n{_CARD_TEXT}"
