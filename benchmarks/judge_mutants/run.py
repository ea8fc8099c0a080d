"""Mutates right kernels of the corpus and of the compiler, labels each mutant on small cases, and judges those that
differ from their originals, all on the simulator: python benchmarks/judge_mutants/run.py"""

import argparse
import functools
import itertools
import json
import multiprocessing
import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from labelling import Labeller
from mutating import Mutant, mutants_of

from warpsmith import _engine
from warpsmith.devices import open_device
from warpsmith.judging.subject import load_subject
from warpsmith.problems.loading import load_problem

CORPUS = Path(__file__).parents[2] / "tests/corpus"
DIFFERENT = ("wrong", "faults", "hangs")
# For the compiler, beside the corpus's: problems that need barriers, tails and tensor cores.
MORE_PROBLEMS = {
    "column_sum": ("x", "x.sum(0)", "torch.randn(300, 40)"),
    "long_softmax": ("x", "x.softmax(-1)", "torch.randn(2, 3001)"),
    "rms_norm_bf16": ("x, w", "torch.rms_norm(x, [2056], w, 1e-6)", "bf16(4, 2056), bf16(2056)"),
    "gemm_bf16": ("a, b, bias", "torch.addmm(bias, a, b).relu()", "bf16(96, 136), bf16(136, 72), bf16(72)"),
}
_PROBLEM = """import torch
def bf16(*shape): return torch.randn(shape).bfloat16()
class Model(torch.nn.Module):
    def forward(self, {}): return {}
def get_inputs(): return [{}]
def get_init_inputs(): return []
"""
_MOST_COMPILED_ELEMENTS = 1 << 15
Job = tuple[int, str, str, str, Mutant]


def all_mutants(folder: str) -> list[tuple[str, str, str, Mutant]]:
    """Each with its original's name, problem and text."""
    originals = [
        (f"{path.parent.name}/{path.name}", path.with_name("problem.py"), path.read_text(), 0)
        for path in sorted(CORPUS.glob("*/right_*.cu"))
    ]
    problems = {path.parent.name: path for path in sorted(CORPUS.glob("*/problem.py"))}
    for name, parts in MORE_PROBLEMS.items():
        problems[name] = Path(folder, f"{name}.py")
        problems[name].write_text(_PROBLEM.format(*parts))
    device = open_device("sim")
    for name, problem in problems.items():
        graph = load_problem(problem).graph
        if graph.inputs[0].span <= _MOST_COMPILED_ELEMENTS:
            text = _engine.source_of(_engine.first_pick(graph, device).schedule, device)
            originals.append((f"{name}/compiler", problem, text, text.index("__global__")))
    return [(name, str(path), text, each) for name, path, text, start in originals for each in mutants_of(text, start)]


def in_seeded_order(mutants: list[tuple[str, str, str, Mutant]], seed: int) -> list[tuple[str, str, str, Mutant]]:
    """One of each original in turn, so that long kernels don't crowd out short ones."""
    random.Random(seed).shuffle(mutants)
    turns: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(mutants, key=lambda mutant: next(turns[mutant[0]]))


labeller_of = functools.cache(Labeller)
subject_of = functools.cache(lambda problem: load_subject(problem, open_device("sim")))


def examine(job: Job, seed: int, judges_all: bool) -> dict[str, Any]:
    number, name, problem, original, mutant = job
    began = time.perf_counter()
    label, case = labeller_of(problem, original).label(mutant.text)
    row = {"number": number, "original": name, "line": mutant.line, "kind": mutant.kind, "changed": mutant.changed}
    row |= {"label": label, "case": case}
    if label in DIFFERENT or (judges_all and label != "invalid"):
        device, options, limits = open_device("sim"), _engine.JudgeOptions(), _engine.Limits()
        options.seed, options.timed = seed + number, False
        if label == "hangs":
            limits.seconds_per_call = 5
        submission = _engine.isolated_kernels(device, _engine.CandidateFile("k.cu", mutant.text), limits)
        verdict = _engine.judge(device, subject_of(problem).problem, submission, options)
        row |= {"outcome": verdict.outcome, "reason": verdict.reason[:200]}
    return row | {"seconds": round(time.perf_counter() - began, 2)}


def summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    different = [row for row in rows if row["label"] in DIFFERENT]
    return {
        "labels": Counter(row["label"] for row in rows),
        "different": len(different),
        "of the compiler's": sum(row["original"].endswith("compiler") for row in different),
        "kinds": Counter(row["kind"] for row in different),
        "outcomes": Counter(row["outcome"] for row in different),
        "gates": Counter(row["reason"].partition(":")[0] for row in different if row["outcome"] == "rejected"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="of mutants that differ")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of some mutants")
    parser.add_argument("--judge-all", action="store_true", help="also those that don't differ")
    parser.add_argument("-o", "--output", type=Path, help="JSON lines; the same command goes on where it stopped")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    rows = list(map(json.loads, args.output.read_text().splitlines())) if args.output and args.output.exists() else []
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(args.workers) as pool:
        mutants = in_seeded_order(all_mutants(folder), args.seed)
        jobs = [(n, *mutants[n]) for n in args.only or range(len(rows), len(mutants))]
        found = pool.imap(functools.partial(examine, seed=args.seed, judges_all=args.judge_all), jobs)
        while summary(rows)["different"] < args.count and time.monotonic() < deadline and (row := next(found, None)):
            rows.append(row)
            if args.output:
                with args.output.open("a") as file:
                    print(json.dumps(row), file=file)
            if args.only or (row["label"] in DIFFERENT and row["outcome"] == "accepted"):
                print(json.dumps(row), flush=True)
    print(json.dumps({"mutants": len(mutants), **summary(rows)}))
    return int("accepted" in summary(rows)["outcomes"])


if __name__ == "__main__":
    raise SystemExit(main())
