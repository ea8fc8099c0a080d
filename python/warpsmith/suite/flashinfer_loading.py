"""What the problems and candidates that flashinfer.py writes call when they are loaded."""

import hashlib
import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from warpsmith.problems.reads import note_read


def recorded_tensor(path: str, key: str, shape: list[int]) -> torch.Tensor:
    from safetensors import safe_open

    note_read(path)
    with unset_fake_temporarily(), safe_open(path, "pt") as file:
        tensor: torch.Tensor = file.get_tensor(key)
    if list(tensor.shape) != shape:
        raise ValueError(f"{key} in {path} has the shape {list(tensor.shape)}, and its axes say {shape}")
    return tensor


def entry_point(solution: dict[str, Any]) -> Callable[..., Any]:
    """The same solution always gets the same folder, so that what was built ahead is found again."""
    name = "solution_" + hashlib.sha256(repr(solution).encode()).hexdigest()[:16]
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or Path(tempfile.gettempdir(), f"warpsmith-{os.getuid()}"))
    paths = [root / name / relative for relative in solution["sources"]]
    for path, content in zip(paths, solution["sources"].values(), strict=True):
        if not path.exists() or path.read_bytes() != content.encode():
            path.parent.mkdir(parents=True, exist_ok=True)
            (partial := path.with_name(f"{path.name}.{os.getpid()}")).write_bytes(content.encode())
            partial.replace(path)
    function: Callable[..., Any] = getattr(_module(solution, name, root / name, paths), solution["function"])
    return function


def _module(solution: dict[str, Any], name: str, folder: Path, paths: list[Path]) -> Any:
    if solution["binding"] == "python":
        # Its files may import each other either way.
        sys.path[:0] = [str(folder), str(folder.parent)]
        return importlib.import_module(".".join([name, *Path(solution["file"]).with_suffix("").parts]))
    cuda = [str(path) for path in paths if path.suffix == ".cu"]
    host = [str(path) for path in paths if path.suffix in (".c", ".cc", ".cpp", ".cxx")]
    common: dict[str, Any] = {"extra_include_paths": [str(folder)], "extra_ldflags": ["-lcublas"] if cuda else []}
    if solution["binding"] == "torch":
        from torch.utils import cpp_extension

        return cpp_extension.load(name, host + cuda, build_directory=str(folder), **common)
    build = importlib.import_module("tvm_ffi.cpp").load
    return build(name, cpp_files=host, cuda_files=cuda, build_directory=str(folder), **common)
