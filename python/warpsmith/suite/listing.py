"""A suite as its format's reader lists it. Reading runs none of its code."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warpsmith._engine import InputError
from warpsmith.files import UTF16_MARKS, read_bytes
from warpsmith.workers.jobs import File


@dataclass(frozen=True)
class Entry:
    name: str
    group: str
    file: File | None  # None if `error` says why it can't be read
    error: str = ""
    weight: float = 1.0
    fixed_shapes: bool = False
    # What a solution's path may start with, beside the name.
    aliases: tuple[str, ...] = ()
    # Makes a candidate of a solution in the suite's own convention.
    adapt: Callable[[Path], File] = lambda path: File(str(path))
    workload: dict[str, Any] | None = None  # FlashInfer-Bench's


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_broken(self, name: str, group: str, error: Exception, weight: float = 1.0) -> None:
        self.entries.append(Entry(name, group, None, str(error), weight, aliases=(group,)))


def decoded(path: Path) -> str:
    """As editors save text: UTF-8 with or without a mark, UTF-16 with one, and any line ends."""
    data = read_bytes(path)
    try:
        text = data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{first_line + error.lineno - 1}: this is not JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}:{first_line}: this JSON nests too deep, or has too long a number") from error


def read_json(path: Path) -> Any:
    return parse_json(decoded(path), path)


_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}


def member(value: Any, name: str, kind: type, where: object, default: Any = None) -> Any:
    """The field `name` of a JSON object. One that is absent or null is an error, unless there is a default."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected an object with {name!r}, not {json.dumps(value)[:40]}")
    found = default if value.get(name) is None else value[name]
    if found is None:
        raise InputError(f"{where}: {name!r} is missing")
    if kind is int and isinstance(found, float) and found.is_integer():
        return int(found)
    if type(found) is not kind:
        raise InputError(f"{where}: {name!r} must be {_KINDS[kind]}, not {json.dumps(found)[:40]}")
    return found


def weight_of(value: Any, where: object) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise InputError(f"{where}: a weight must be a number, 0 or more, not {json.dumps(value)[:40]}")
    return float(value)


def files_under(folder: Path, pattern: str = "*") -> list[Path]:
    """Without what editors, archivers and Python leave behind."""
    found = sorted(path for path in folder.rglob(pattern) if not path.is_dir())
    return [path for path in found if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)]
