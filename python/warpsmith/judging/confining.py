"""Tells the engine where this Python is installed, and finds the files that a Python candidate names."""

import ast
import contextlib
import functools
import importlib.util
import os
import site
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from warpsmith import _engine
from warpsmith._engine import InputError

_PACKAGE = Path(__file__).parents[1]
_MOST_NAMED_BYTES = 256 << 20
_LONGEST_NAME = 1024


def _sites() -> list[str]:
    return [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]


@functools.cache
def _module_folders(python_path: str) -> list[str]:
    """Those on PYTHONPATH, and of editable installs."""
    folders = [os.path.abspath(folder) for folder in python_path.split(os.pathsep) if folder]
    for listing in (file for folder in _sites() for file in Path(folder).glob("*.pth")):
        lines = listing.read_text(errors="replace").splitlines()
        folders += [os.path.join(listing.parent, line) for line in lines if line in sys.path]
    return folders


@functools.cache
def _share_installation(python_path: str) -> None:
    for prefix in (sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix):
        _engine.add_installation(prefix)
    specs = filter(None, map(importlib.util.find_spec, ("torch", "triton", "numpy")))
    packages = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    for path in (sys.executable, _PACKAGE, Path(_engine.__file__).parent, *_sites(), *packages):
        _engine.add_to_toolchain(str(path))
    for folder in (str(_PACKAGE.parent), *_module_folders(python_path)):
        _engine.add_module_folder(folder)


def python_command(module: str, *arguments: str) -> list[str]:
    """Calls the `main` of one of warpsmith's modules, in a process that may be confined."""
    _share_installation(os.environ.get("PYTHONPATH", ""))
    # The working folder stays off the module path, and this copy of warpsmith goes on it.
    start = f"import sys; sys.path[0] = sys.argv[1]; from warpsmith.{module} import main; main(*sys.argv[2:])"
    return [sys.executable, "-c", start, str(_PACKAGE.parent), *arguments]


def _module_files(module: str) -> Iterator[str]:
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        yield from ("/".join(parts[:count]) + ending for ending in (".py", "/__init__.py"))


def _names_in_python(text: str) -> tuple[list[str], list[str]]:
    """The files that its imports and strings could mean, and its strings, which could be folders."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return [], []
    values = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    strings = [value for value in values if 0 < len(value) < _LONGEST_NAME and value.isprintable()]
    # As in importlib.import_module("helper") and f"{folder}/kernel.cu".
    names = [name for string in strings for name in (string, string.lstrip("/"), *_module_files(string))]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package, level = getattr(node, "module", None), getattr(node, "level", 0)
            modules = [f"{package}.{alias.name}" if package else alias.name for alias in node.names]
            names += ["../" * (level - 1) + name for module in modules for name in _module_files(module)]
    return names, strings


def named_files(path: str, text: str) -> dict[str, bytes]:
    """The sources under a candidate's folder that it imports, includes or names in a string, and so on from those."""
    folder = os.path.dirname(path).encode(errors="replace").decode()
    found: dict[str, bytes] = {}
    pending, places = [(os.path.basename(path), text)], {folder: None}
    for name, source in pending:
        names, strings = _names_in_python(source) if name.endswith(".py") else ([], [])
        names += _engine.included_names(source)
        beside = os.path.join(folder, os.path.dirname(name))
        inner = (os.path.join(beside, string.strip("/")) for string in strings if ".." not in string)
        places |= dict.fromkeys([beside, *filter(os.path.isdir, inner)])
        for own in {_engine.own_source(folder, place, wanted) for place in places for wanted in set(names)}:
            if own is None or own in found:
                continue
            with contextlib.suppress(OSError), open(os.path.join(folder, own), "rb") as file:
                found[own] = file.read(_MOST_NAMED_BYTES + 1)
                pending.append((own, found[own].decode("utf-8-sig", "replace")))
            if sum(map(len, found.values())) > _MOST_NAMED_BYTES:
                raise InputError(f"the files that {path} names are larger than {_MOST_NAMED_BYTES >> 20} MiB")
    return dict(sorted(found.items()))


def imported_from_path(texts: Iterable[str]) -> list[tuple[str, bytes]]:
    """The user's modules on Python's path that sources name, and so on. Installed packages are left out."""
    folders = [
        folder
        for folder in _module_folders(os.environ.get("PYTHONPATH", ""))
        if Path(folder) != _PACKAGE.parent and not any(Path(folder).glob("*.dist-info"))
    ]
    found: dict[tuple[str, bytes], None] = {}
    pending = list(texts)
    for text in pending:
        for folder in folders:
            for file in named_files(os.path.join(folder, "candidate.py"), text).items():
                # A module in one folder may import from another.
                if file not in found and len(folders) > 1:
                    pending.append(file[1].decode("utf-8-sig", "replace"))
                found[file] = None
    return list(found)


def granted_files() -> Iterator[tuple[str, int, int]]:
    """The path, size and time of each file under WARPSMITH_TOOLCHAIN, which may hold too much to read for each key."""
    for granted in filter(None, os.environ.get("WARPSMITH_TOOLCHAIN", "").split(os.pathsep)):
        paths = [] if os.path.isdir(granted) else [granted]
        for folder, inner, names in os.walk(granted):
            inner[:] = set(inner) - {".git", "__pycache__"}
            paths += [os.path.join(folder, name) for name in names]
        for path in sorted(paths):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns
