#!/usr/bin/env python3
"""Times the problems of benchmarks/physics, and prints a JSON line for each, with microseconds.

`warpsmith bench` compiles and judges them side by side, and times eager PyTorch, torch.compile and warpsmith. This
script adds the CUDA baselines, which it builds with nvcc and checks against eager PyTorch, and for each stencil a copy
of as many bytes as it must read and write.
"""

import argparse
import ctypes
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from stopwatch import Inputs, captured, input_sets, microseconds
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpsmith.judging.loops import plain_loops
from warpsmith.problems.loading import run_file
from warpsmith.problems.reads import modules_beside

PHYSICS = Path(__file__).resolve().parent.parent / "physics"
STENCILS = ("advection", "lattice_boltzmann", "multigrid")
# Of a baseline, as a 2-norm or a share of rows, where its problem states no tolerance.
LARGEST_ERROR = 1e-4


def load(path: Path) -> types.ModuleType:
    with modules_beside(str(path)):
        return run_file(str(path))


def eager_outputs(problem: types.ModuleType, inputs: Inputs) -> list[Tensor]:
    with plain_loops():
        return tree_leaves(problem.Model()(*inputs))


def drawn_sets(problem: types.ModuleType) -> list[Inputs]:
    seeds = itertools.count()
    with torch.device("cuda"):
        return input_sets(lambda: [x.contiguous() for x in problem.draw_inputs(next(seeds))])


def copy_time(path: Path) -> dict[str, float]:
    problem = load(path)
    inputs = drawn_sets(problem)[0]
    moved = sum(x.nbytes for x in (*inputs, *eager_outputs(problem, inputs)))
    sets = input_sets(lambda: [inputs[0].new_zeros(moved // 2, dtype=torch.uint8)])
    return {"copy": round(microseconds([captured(torch.clone, sets)], len(sets))[0], 1)}


def build(path: Path, problem: types.ModuleType, folder: str) -> str:
    source, library = path.parent / "baselines" / f"{path.stem}.cu", os.path.join(folder, f"{path.stem}.so")
    nvcc = shutil.which("nvcc") or os.path.join(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin", "nvcc")
    constants = [f"-DPROBLEM_{name}={x}" for name, x in vars(problem).items() if type(x) in (int, float)]
    # PyTorch may have the only cuSPARSE, so it is linked by the name that is loaded already.
    folders = [f"{x}/nvidia/cu13/lib" for x in sys.path if os.path.isdir(f"{x}/nvidia/cu13/lib")]
    sparse = [f"{flag}{x}" for x in folders for flag in ("-L", "-Xlinker=-rpath=")] + ["-l:libcusparse.so.12"]
    options = ["-O3", "-std=c++20", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    command = [nvcc, *options, *constants, str(source), "-o", library, *sparse * ("cusparse" in source.read_text())]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode:
        raise RuntimeError(f"nvcc failed: {built.stderr}")
    return library


def rows_of(outputs: Sequence[Tensor], group: dict[str, Any]) -> set[tuple[Any, ...]]:
    (rows,), count = ([outputs[int(name.removeprefix("out"))] for name in x] for x in (group["rows"], [group["count"]]))
    return set(map(tuple, rows[: int(count[0])].tolist()))


def error_of(problem: types.ModuleType, got: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = []
    for group in getattr(problem, "UNORDERED_OUTPUTS", []):
        ours, theirs = rows_of(got, group), rows_of(expected, group)
        errors.append(len(ours ^ theirs) / len(theirs))
    for ours, theirs in zip(got, expected, strict=True):
        if theirs.is_floating_point() or theirs.numel() == 1:
            errors.append(float((ours - theirs).double().norm() / theirs.double().norm()))
    return float(torch.tensor(errors).max())


@dataclass
class Calls:
    """In place of a graph, for a function that waits for the GPU."""

    function: Callable[..., Any]
    sets: Sequence[Inputs]

    def replay(self) -> None:
        for inputs in self.sets:
            self.function(*inputs)


def baseline_time(path: Path, library_path: str) -> dict[str, float]:
    problem, library = load(path), ctypes.CDLL(library_path)
    library.run.restype, library.waits_for_the_gpu.restype = ctypes.c_char_p, ctypes.c_bool
    sets = drawn_sets(problem)
    expected = eager_outputs(problem, sets[0])

    def baseline(*inputs: Tensor) -> list[Tensor]:
        outputs = [x.new_empty(x.shape) for x in expected]
        tensors = [*inputs, *outputs]
        data = (ctypes.c_void_p * len(tensors))(*(x.data_ptr() for x in tensors))
        lengths = (ctypes.c_int64 * len(tensors))(*(len(x) if x.ndim else 1 for x in tensors))
        if message := library.run(data, lengths, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)):
            raise RuntimeError(message.decode())
        return outputs

    error = error_of(problem, baseline(*sets[0]), expected)
    if not error <= getattr(problem, "OUTPUT_TOLERANCE", LARGEST_ERROR):
        raise RuntimeError(f"it differs from eager PyTorch by {error:.3g}")
    timed: Any = Calls(baseline, sets) if library.waits_for_the_gpu() else captured(baseline, sets)
    return {"cuda": round(microseconds([timed], len(sets))[0], 1), "cuda_error": float(f"{error:.3g}")}


def benched(folder: Path, names: list[str], results: str, options: list[str]) -> dict[str, dict[str, Any]]:
    only = [word for name in names for word in ("--only", name)]
    command = [sys.executable, "-m", "warpsmith", "bench", str(folder), "--compile", "-o", results, *only, *options]
    subprocess.run(command, stdout=sys.stderr, check=False)
    lines = Path(results).read_text().splitlines() if os.path.exists(results) else []
    return {record["problem"]: record for record in map(json.loads, lines) if "problem" in record}


def figures_in(record: dict[str, Any]) -> dict[str, Any]:
    verdict = record.get("verdict") or {}
    figures = {"gpu": record.get("device"), "verdict": record.get("outcome", "pending")}
    figures["reason"] = record.get("reason") or verdict.get("reason")
    if timing := verdict.get("timing"):
        times = {"warpsmith": timing, **{baseline["name"]: baseline for baseline in timing["baselines"]}}
        figures |= {name: round(each["microseconds"]["median"], 1) for name, each in times.items()}
        figures["method"] = timing["method"]
    return figures | {"warnings": verdict.get("warnings", [])}


def apart(function: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    """In a process of its own, since a kernel that faults spoils the CUDA context."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option is passed to `warpsmith bench`.")
    parser.add_argument("names", nargs="*", help="of problems (default: all)")
    parser.add_argument("--folder", type=Path, default=PHYSICS, help="with the problems at other sizes")
    parser.add_argument("-o", "--output", help="the results of `warpsmith bench`, from which a second run goes on")
    args, options = parser.parse_known_args()
    paths = {path.stem: path for path in sorted(args.folder.glob("*.py")) if "def get_inputs" in path.read_text()}
    if unknown := set(args.names) - paths.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(paths)}; give bench's options as --budget=10s")
    paths = {name: paths[name] for name in args.names or paths}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ThreadPoolExecutor() as builders:
        with_baselines = [name for name in paths if (args.folder / "baselines" / f"{name}.cu").exists()]
        builds = {name: builders.submit(build, paths[name], load(paths[name]), scratch) for name in with_baselines}
        records = benched(args.folder, list(paths), args.output or os.path.join(scratch, "results.jsonl"), options)
        for name, path in paths.items():
            line = {"name": name, **figures_in(records.get(name, {}))}
            try:
                if name in STENCILS:
                    line |= copy_time(path)
                if name in builds:
                    line |= apart(baseline_time, path, builds[name].result())
            except Exception as error:
                line["failed"] = str(error)[:1000]
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
