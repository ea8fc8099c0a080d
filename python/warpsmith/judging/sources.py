"""A Python candidate's files in its own process, where it has only copies of them."""

import linecache
import os
import sys
import types
from pathlib import Path


def sources_in(build_folder: str) -> str:
    """Beside its extensions, which are kept or dropped with the sources that they were built from."""
    return os.path.join(build_folder, "warpsmith-sources")


def source_folder() -> str:
    return sources_in(os.environ["TORCH_EXTENSIONS_DIR"])


def write_sources(folder: str, files: dict[str, bytes]) -> None:
    """One that is there already is left alone, or what was built from it would be built again."""
    for name, content in files.items():
        path = Path(folder, name)
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def run_candidate(name: str, text: str, files: dict[str, bytes]) -> types.ModuleType:
    folder, own_name = source_folder(), os.path.basename(name)
    write_sources(folder, files | {own_name: text.encode()})
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    module = types.ModuleType("warpsmith_candidate")
    module.__file__ = os.path.join(folder, own_name)
    sys.modules[module.__name__] = module
    # Triton reads a kernel's source back, by the name that messages show.
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec", dont_inherit=True), vars(module))
    return module


def main(name: str) -> None:
    """Loads a candidate that is in its folder already, so that its extensions are built."""
    with open(os.path.join(source_folder(), name), encoding="utf-8", newline="") as file:
        run_candidate(name, file.read(), {})
