"""Times the sparse operators beside cuSPARSE, on generated matrices and on files.

    python benchmarks/sparse_operators.py results.jsonl --generated all --files DIR/*.mtx DIR/*.csv

Each result is a line of the file as soon as it is known, and a second run goes on where the first one stopped.
"""

import argparse
import json
import statistics
import time
import warnings
from collections import defaultdict
from pathlib import Path

import torch
from sparse_matrices import generate, generators

from warpsmith import Error, sparse
from warpsmith._engine import KernelFault
from warpsmith.sparse.baseline import Trial

JOBS = ["spmv", *(f"spmm{width}" for width in (8, 16, 32, 64, 128, 256)), "spgemm", "sddmm64"]
# A square with more terms is left for a product with an interpolation, as multigrid makes.
MOST_SQUARED_TERMS = 200e6


def right_factor(matrix: sparse.Matrix) -> sparse.Matrix | None:
    rows, columns = matrix.shape
    source = matrix.to_torch()
    if rows != columns or source.crow_indices().diff()[source.col_indices()].sum() <= MOST_SQUARED_TERMS:
        return None
    fine = torch.arange(columns + 1, device=matrix.device)
    coarse = torch.stack([fine[:-1] // 4, fine[:-1] // 4 + 1], 1).flatten()
    values = torch.rand(2 * columns, device=matrix.device, dtype=matrix.values.dtype)
    return sparse.Matrix(torch.sparse_csr_tensor(2 * fine, coarse, values, (columns, columns // 4 + 2)))


def measure(matrix: sparse.Matrix, job: str) -> dict:
    op = job.rstrip("0123456789")
    right = right_factor(matrix) if op == "spgemm" else None
    trial = Trial(matrix, op, int(job[len(op) :] or 1), right=right)
    return {
        "plan": trial.kernel.tuned.regions[-1].plan.partition("; ")[2] if trial.kernel.tuned.regions else "",
        "interpolation": right is not None,
        "planning_seconds": trial.planning_seconds,
        **(trial.race() or {}),
        "trials": trial.kernel.fitted.trials(),
    }


def line_for(result: dict) -> str:
    if not result.get("speedup"):
        return result.get("error") or f"{result.get('cusparse_algorithm', '')} {result['plan']}"
    difference = result["relative_difference"] or 0
    return f"{result['microseconds']:9.1f} us {result['speedup']:5.2f}x, {difference:.0e} apart; {result['plan']}"


def summarize(results: list[dict]) -> None:
    groups = defaultdict(list)
    for result in results:
        if result.get("speedup"):
            groups[result["group"], result["job"].rstrip("0123456789"), result["dtype"]].append(result["speedup"])
    for (group, op, dtype), speedups in sorted(groups.items()):
        mean, least = statistics.geometric_mean(speedups), min(speedups)
        print(f"{group:10} {op:7} {dtype}: {mean:.2f}x over {len(speedups)} cases, the least {least:.2f}x")
    print(f"{sum('error' in result for result in results)} errors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--generated", nargs="*", default=[], choices=["all", *generators(1)])
    parser.add_argument("--files", nargs="*", default=[], type=Path, help="an edge list is read as undirected")
    parser.add_argument("--jobs", nargs="+", default=JOBS)
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--explore", type=int, default=0, help="more plans to time, as measurements for the prior")
    parser.add_argument("--seconds", type=float, default=1e9, help="start nothing after this long")
    parser.add_argument("--scale", type=float, default=1, help="of the generated matrices' rows")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    start, dtype = time.monotonic(), getattr(torch, arguments.dtype)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    card = torch.cuda.get_device_name() if device.type == "cuda" else "sim"
    lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
    results = [json.loads(line) for line in lines]
    done = {(result["matrix"], result["job"], result["dtype"]) for result in results}

    def load(source: str | Path) -> sparse.Matrix:
        if isinstance(source, Path):
            return sparse.read(source, undirected=".mtx" not in source.name, device=device, dtype=dtype)
        return sparse.Matrix(generate(source, arguments.scale, device), dtype=dtype)

    for source in [*(generators(1) if "all" in arguments.generated else arguments.generated), *arguments.files]:
        name, matrix = Path(source).stem, None
        for job in arguments.jobs:
            if (name, job, arguments.dtype) in done or time.monotonic() - start > arguments.seconds:
                continue
            group = "real" if isinstance(source, Path) else "generated"
            result = {"version": 1, "card": card, "group": group, "matrix": name, "job": job, "dtype": arguments.dtype}
            try:
                matrix = matrix or load(source)
                matrix._pattern.options.explored = arguments.explore
                result |= {"entries": len(matrix.values), **measure(matrix, job)}
                # Frees the kernels and their tables.
                matrix._pattern._kernels.clear()
                matrix._pattern._spgemms.clear()
                matrix = matrix.with_values(matrix.values)
            except KernelFault:
                raise
            except (Error, torch.OutOfMemoryError) as error:
                result["error"] = str(error)
            results.append(result)
            with arguments.results.open("a") as file:
                print(json.dumps(result), file=file)
            print(f"{time.monotonic() - start:5.0f} s {name:20} {job:8} {line_for(result)}", flush=True)
    summarize(results)


if __name__ == "__main__":
    main()
