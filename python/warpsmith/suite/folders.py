"""Suites of problem files: a KernelBench checkout, or any folder, with or without a suite.json."""

import re
from pathlib import Path

from warpsmith._engine import InputError
from warpsmith.files import start_of
from warpsmith.suite.listing import Entry, Listing, files_under, member, read_json, weight_of
from warpsmith.workers.jobs import File

MANIFEST = "suite.json"
MANIFEST_VERSION = 1
_LEVEL = re.compile(r"level\d+")


def kernelbench_levels(root: Path) -> list[Path]:
    if _LEVEL.fullmatch(root.resolve().name):
        return [root]
    folder = root / "KernelBench" if (root / "KernelBench").is_dir() else root
    return sorted(path for path in folder.iterdir() if path.is_dir() and _LEVEL.fullmatch(path.name))


def list_kernelbench(levels: list[Path]) -> Listing:
    listing = Listing()
    for folder in levels:
        level = folder.resolve().name
        numbered = [(re.match(r"\d+", path.name), path) for path in files_under(folder, "*.py")]
        for number, path in sorted((int(match[0]) if match else 0, path) for match, path in numbered):
            aliases = (path.stem, f"level_{level.removeprefix('level')}_problem_{number}")
            listing.entries.append(Entry(f"{level}/{path.stem}", level, File(str(path)), aliases=aliases))
    return listing


def _entry(path: Path, relative: Path, weight: float = 1.0) -> Entry:
    """A file named `problem` takes the name of its folder."""
    name = relative.parent if relative.stem == "problem" and relative.parent.name else relative.with_suffix("")
    group = name.parent.as_posix() if name.parent.name else ""
    return Entry(name.as_posix(), group, File(str(path)), weight=weight, aliases=(name.name,))


def list_file(path: Path) -> Listing:
    return Listing([_entry(path, Path(path.name))])


def list_manifest(path: Path) -> Listing:
    manifest, listing = read_json(path), Listing()
    if (version := member(manifest, "version", int, path, MANIFEST_VERSION)) > MANIFEST_VERSION:
        raise InputError(f"{path} has version {version}, and this warpsmith reads up to {MANIFEST_VERSION}")
    for n, item in enumerate(member(manifest, "problems", list, path), 1):
        where = f"{path}: problem {n}"
        try:
            relative = Path(member(item, "file", str, where).strip().replace("\\", "/"))
            if not relative.name:
                raise InputError(f"{where}: 'file' is empty")
            listing.entries.append(_entry(path.parent / relative, relative, weight_of(item.get("weight", 1), where)))
        except InputError as error:
            listing.add_broken(f"problem {n}", "", error)
    return listing


def list_folder(root: Path, solutions: Path | None) -> Listing:
    """Every Python file is a problem, broken or not, unless it is a solution or another imports it."""
    paths = files_under(root)
    if solutions is not None and root.resolve() in solutions.resolve().parents:
        paths = [path for path in paths if solutions.resolve() not in path.resolve().parents]
    starts = {path: start_of(path, 1 << 20 if path.suffix.lower() == ".py" else 64) for path in paths}
    texts = {path: start.decode(errors="replace") for path, start in starts.items()}
    imported = {
        (path.parent, name)
        for path, text in texts.items()
        for name in re.findall(r"^\s*(?:from|import)\s+(\w+)", text, re.MULTILINE)
    }

    def is_problem(path: Path, text: str) -> bool:
        if path.suffix.lower() != ".py":
            return path.suffix.lower() == ".pt2" or text.lstrip("\ufeff \r\n").startswith("warpsmith graph")
        if "ModelNew" in text:
            return "get_inputs" in text and re.search(r"^class Model\b", text, re.MULTILINE) is not None
        return "get_inputs" in text or (path.parent, path.stem) not in imported

    return Listing([_entry(path, path.relative_to(root)) for path, text in texts.items() if is_problem(path, text)])
