#!/usr/bin/env python3
"""Judges eager PyTorch, or the compiler's kernels, on KernelBench problems. Every numerical gate should pass."""

import argparse
import functools
import json
import multiprocessing
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from warpsmith import Error, _engine
from warpsmith.devices import open_device
from warpsmith.judging.runner import ModelRunner
from warpsmith.judging.subject import load_subject
from warpsmith.problems.loading import load_problem, load_source
from warpsmith.tensors import prepare_gpu, torch_device
from warpsmith.tuning.optimizing import Settings, prepare_judging, tune_options

_SIZE = re.compile(r"(?<![\w.])\d+(?![\w.])")
_FLOPS_PER_ELEMENT = 256


def _cost(text: str) -> float | None:
    """About the elements that a call touches; None if it fails."""
    file: dict = {}
    try:
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            exec(text, file)
            model, inputs = file["Model"](*file["get_init_inputs"]()), file["get_inputs"]()
            tensors = [*inputs, *model.parameters(), model(*inputs)]
    except Exception:
        return None
    sizes = [x.numel() for x in tensors if torch.is_tensor(x)]
    return sum(sizes) + counter.get_total_flops() / _FLOPS_PER_ELEMENT if all(sizes) else None


def reduced(text: str, most: float) -> str:
    """Halves the largest sizes after the model's class, equal ones together, until the problem is small enough."""
    start = re.search(r"^class Model.*?\n(?=[^\s#])", text, re.MULTILINE | re.DOTALL).end()
    head, tail = text[:start], text[start:]
    cost = _cost(text) or 0
    while cost > most:
        for size in sorted({int(size) for size in _SIZE.findall(tail) if int(size) >= 8}, reverse=True):
            half = str(size // 2 | size % 2)
            smaller = _SIZE.sub(lambda found, size=size, half=half: half if int(found[0]) == size else found[0], tail)
            if (now := _cost(head + smaller) or cost) < cost:
                tail, cost = smaller, now
                break
        else:
            break
    return head + tail


def judge_eager(path: str, device: _engine.Device, args: argparse.Namespace) -> _engine.Verdict:
    """The candidate is a second instance of the model, in this process."""
    options = _engine.JudgeOptions()
    options.timed, options.reduced_shapes, options.seed = False, True, args.seed
    subject, place = load_subject(path, device), torch_device(device)
    runner = ModelRunner("eager", load_source(path, place).make_model(), subject.convention, place)
    eager = _engine.trusted_python(_engine.CandidateFile("eager", ""), _engine.python_candidate(device, runner))
    return _engine.judge(device, subject.problem, eager, options)


def judge_compiler(path: str, device: _engine.Device, args: argparse.Namespace) -> _engine.Verdict:
    """As `optimize` does, but with no timing. Plain kernels that stand in for rejected ones do not count."""
    problem = load_problem(path, torch_device(device)).at_sizes({})
    problem.require_whole("the compiler's kernels are judged")
    options = tune_options(problem, Settings(budget=args.budget))
    retreats: list[None] = []
    options.on_retreat = lambda: retreats.append(None)
    reference, _examples = prepare_judging(problem, functools.cache(problem.source.make_model), options)
    prepare_gpu(problem.device)
    verdict = _engine.tune(problem.graph, device, options, reference).verdict
    if retreats and verdict.accepted:
        raise Error(json.loads(verdict.to_json())["warnings"][-1])
    return verdict


def outcome_of(path: str, args: argparse.Namespace) -> tuple[str, str]:
    try:
        verdict = (judge_compiler if args.compiler else judge_eager)(path, open_device(args.device), args)
    except Error as error:
        return "undecided", str(error)
    # On a GPU the gate for own work, which comes after the numerical ones, rejects PyTorch as it should.
    if verdict.accepted or any(
        gate["name"] == "own_work" and gate["diagnosis"] for gate in json.loads(verdict.to_json())["gates"]
    ):
        return "accepted", ""
    return verdict.outcome, f"{verdict.reason} (seed {json.loads(verdict.to_json())['seed']})"


def examine(job: tuple[Path, argparse.Namespace]) -> tuple[str, str]:
    (problem, args), began = job, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, problem.name)
        copy.write_text(reduced(problem.read_text(), args.elements) if args.elements else problem.read_text())
        outcome, reason = outcome_of(str(copy), args)
    return outcome, f"{problem.parent.name}/{problem.stem}: {outcome} in {time.perf_counter() - began:.1f} s. {reason}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--elements", type=float, help="reduce each problem to about this many")
    parser.add_argument("--compiler", action="store_true", help="judge the compiler's kernels, not eager PyTorch")
    parser.add_argument("--budget", type=float, default=0, help="seconds of racing for the compiler")
    parser.add_argument("--seed", type=int, help="for eager PyTorch's verdicts")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    with multiprocessing.get_context("spawn").Pool(args.workers) as pool:
        for outcome, line in pool.imap_unordered(examine, [(problem, args) for problem in args.problems]):
            counts[outcome] += 1
            print(line, flush=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
