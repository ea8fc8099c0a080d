"""Finds a suite's format, and the solutions for each of its problems."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpsmith._engine import InputError
from warpsmith.files import FORMS, start_of
from warpsmith.suite import atrex, flashinfer, folders
from warpsmith.suite.listing import Entry, Listing, files_under, member, read_json

# As OpenAI's and Anthropic's interfaces and Atrex-Bench's bundles report them.
_TOKEN_COUNTS = (
    ("tokens",),
    ("total_tokens",),
    ("prompt_tokens", "completion_tokens"),
    ("input_tokens", "output_tokens"),
)


@dataclass(frozen=True)
class Solution:
    name: str
    path: Path
    tokens: int | None


def read_suite(root: Path, solutions: Path | None = None) -> Listing:
    try:
        listing = _listed(root, solutions)
    except OSError as error:
        raise InputError(f"can't read {error.filename or root}: {error.strerror}") from error
    unique: dict[str, Entry] = {}
    for entry in listing.entries:
        if unique.setdefault(entry.name, entry) is not entry:
            listing.warnings.append(f"two problems are named {entry.name}; only the first is run")
    if not unique:
        raise InputError("; ".join([f"{root} holds no problems", *listing.warnings]))
    return Listing(list(unique.values()), listing.warnings)


def _listed(root: Path, solutions: Path | None) -> Listing:
    if root.is_file():
        return folders.list_manifest(root) if root.suffix.lower() == ".json" else folders.list_file(root)
    if (root / folders.MANIFEST).exists():
        return folders.list_manifest(root / folders.MANIFEST)
    if (root / "definitions").is_dir():
        return flashinfer.list_flashinfer(root)
    if levels := folders.kernelbench_levels(root):
        return folders.list_kernelbench(levels)
    if operators := atrex.atrex_operators(root):
        return atrex.list_atrex(operators)
    return folders.list_folder(root, solutions)


def find_solutions(folder: Path, listing: Listing) -> dict[str, list[Solution]]:
    """By the problem's name. What fits no problem goes to the listing's warnings."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of solutions")
    named = defaultdict(list)
    for entry in listing.entries:
        for alias in {entry.name, *entry.aliases} - {""}:
            named[alias].append(entry)
    problems = {Path(entry.file.path).resolve() for entry in listing.entries if entry.file and not entry.file.content}
    takes_json = any(entry.workload for entry in listing.entries)
    found, unmatched = defaultdict(list), []
    for path in files_under(folder):
        name = path.relative_to(folder).as_posix()
        if takes_json and path.suffix.lower() == ".json":
            entries, name = _by_definition(path, name, named, listing)
        elif path.resolve() not in problems and _is_candidate(path):
            entries = _by_path(name, named)
        else:
            continue
        unmatched += [] if entries else [name]
        solution = Solution(name, path, _tokens(path, listing))
        for entry in entries:
            found[entry.name].append(solution)
    if unmatched:
        listing.warnings.append(f"{len(unmatched)} of the solutions are for no problem here, such as {unmatched[0]}")
    return found


def _is_candidate(path: Path) -> bool:
    return path.suffix.lower() in FORMS or b"warpsmith schedule" in start_of(path, 32)


def _by_path(name: str, named: dict[str, list[Entry]]) -> list[Entry]:
    """The longest name that the path starts with, after any folders, and that ends where a word does."""
    starts = [0, *(match.end() for match in re.finditer("/", name))]
    ends = [match.start() for match in re.finditer(r"[/_.-]", name)] + [len(name)]
    fitting = [name[start:end] for start in starts for end in ends if name[start:end] in named]
    return named[max(fitting, key=len)] if fitting else []


def _by_definition(path: Path, name: str, named: dict[str, list[Entry]], listing: Listing) -> tuple[list[Entry], str]:
    try:
        solution = read_json(path)
        return named.get(member(solution, "definition", str, path), []), member(solution, "name", str, path, name)
    except InputError as error:
        listing.warnings.append(str(error))
        return _by_path(name, named), name


def _tokens(solution: Path, listing: Listing) -> int | None:
    for path in filter(Path.is_file, (solution.with_suffix(".json"), solution.with_name("generation.json"))):
        try:
            fields: Any = read_json(path)
            fields = fields | member(fields, "usage", dict, path, {}) if isinstance(fields, dict) else {}
            for names in _TOKEN_COUNTS:
                if any(name in fields for name in names):
                    counts = [member(fields, name, int, path, 0) for name in names]
                    if not all(0 <= count < 1 << 48 for count in counts):
                        raise InputError(f"{path}: {counts} is no count of tokens")
                    return int(sum(counts))
        except InputError as error:
            if str(error) not in listing.warnings:
                listing.warnings.append(str(error))
    return None
