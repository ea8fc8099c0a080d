#!/usr/bin/env python3
"""Atrex-Bench's weighted share of the roofline, for warpsmith, eager PyTorch and Inductor.

Each result is a line of the output file, and the same command goes on where it stopped.
docs/agents/atrex.md has the method.
"""

import argparse
import fnmatch
import json
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measuring import serve
from operators import Case, cases_in
from rewritten import REWRITTEN

from warpsmith.display import table

CONTENDERS = ("warpsmith", "eager", "Inductor")
Cases = dict[str, list[Case]]
Results = dict[tuple[str, str], dict[str, Any]]


def in_turn(cases: Cases, most: int | None) -> list[Case]:
    """A random shape of each operator, and then more in proportion to their weights, so that any start is a sample."""
    turns = []
    for name, shapes in cases.items():
        drawn = random.Random(name).sample(shapes, len(shapes))[:most]
        turns += [(n / max(case.weight, 1e-9), case) for n, case in enumerate(drawn)]
    return [case for _, case in sorted(turns, key=lambda turn: turn[0])]


def read_results(path: Path) -> Results:
    """The last line for a shape and a contender counts, unless a kill cut it short."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {(row["case"], row["contender"]): row for row in (json.loads(x) for x in lines if x.endswith("}"))}


def measured(tasks: list[tuple[Case, str]], args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A task that ends its process or outlasts the timeout fails, and the next gets a new process."""
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + args.time_limit
    while tasks and time.monotonic() < deadline:
        channel, other_end = context.Pipe()
        worker = context.Process(target=serve, args=(other_end, args.device, args.budget))
        worker.start()
        other_end.close()
        try:
            card, alive = channel.recv(), True
            while tasks and alive:
                (case, contender), began = tasks.pop(0), time.monotonic()
                try:
                    channel.send((case, contender))
                    if channel.poll(max(min(args.timeout, deadline - began), 0)):
                        result, alive = channel.recv()
                    elif time.monotonic() >= deadline:
                        return
                    else:
                        result, alive = {"failed": f"it took more than {args.timeout:g} s"}, False
                except (EOFError, ConnectionError):
                    result, alive = {"failed": "it ended its process"}, False
                seconds = round(time.monotonic() - began, 1)
                yield {"case": case.name, "contender": contender, "card": card, "seconds": seconds, **result}
        finally:
            worker.kill()
            worker.join()


def share_of(row: dict[str, Any]) -> float:
    return min(row["roofline"] / row["microseconds"], 1) if "microseconds" in row else 0


def report(cases: Cases, results: Results, contenders: list[str]) -> str:
    """An operator's share is the mean over the shapes that every contender has finished, and 0 if there is none."""
    done = {name: [c for c in cases[name] if all((c.name, who) in results for who in contenders)] for name in cases}
    found = {(name, who): [results[c.name, who] for c in done[name]] for name in cases for who in contenders}
    shares = {key: statistics.fmean(map(share_of, rows)) if rows else 0 for key, rows in found.items()}
    weights = {name: shapes[0].weight for name, shapes in cases.items()}
    cards = sorted({row["card"] for rows in found.values() for row in rows})
    timed = cards != ["sim"]

    def cell(name: str, who: str) -> str:
        failures = sum("failed" in row for row in found[name, who])
        if not timed:
            return "failed" if failures else "right" if done[name] else ""
        return f"{shares[name, who]:.1%}" + (f" ({failures} failed)" if failures else "")

    def total(title: str, scoring: list[str], among: list[str]) -> tuple[str, ...]:
        whole = sum(weights[name] for name in among) or 1
        scores = (sum(weights[name] * shares[name, who] for name in scoring) / whole for who in contenders)
        counts = f"{sum(len(done[name]) for name in scoring)} of {sum(len(cases[name]) for name in scoring)}"
        return title, "", counts, *(f"{score:.1%}" for score in scores)

    rows = [("operator", "weight", "shapes", *contenders)]
    for name in cases:
        title, weight = name + " (rewritten)" * (name in REWRITTEN), weights[name] / (sum(weights.values()) or 1)
        counts = f"{len(done[name])} of {len(cases[name])}"
        rows.append((title, f"{weight:.1%}", counts, *(cell(name, who) for who in contenders)))
    own = [name for name in cases if name not in REWRITTEN]
    if timed:
        rows += [("",), total("all operators", [*cases], [*cases])]
        rows += [total("the rewritten as zero", own, [*cases]), total("without the rewritten", own, own)]
    failures = [row for rows in found.values() for row in rows if "failed" in row]
    lines = [f"{row['case']}, {row['contender']}: {row['failed']}" for row in failures]
    return "\n".join([table(rows), f"on {' and '.join(cards) or 'nothing yet'}", *lines])


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of Atrex-Bench")
    parser.add_argument("-o", "--output", type=Path, default=Path("atrex.jsonl"))
    parser.add_argument("--device", choices=("cuda", "sim"), default="cuda", help="sim checks one small shape of each")
    parser.add_argument("--without", choices=CONTENDERS, action="append", default=[], help="a contender to leave out")
    parser.add_argument("--redo", choices=(*CONTENDERS, "failed"), action="append", default=[], help="measure again")
    parser.add_argument("--only", action="append", metavar="GLOB", help="run only such shapes, as in 'fused_moe/*'")
    parser.add_argument("--shapes", type=int, metavar="N", help="run at most N shapes of each operator")
    parser.add_argument("--time-limit", type=float, default=1e6, metavar="SECONDS", help="0 only reports")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for one contender at one shape")
    parser.add_argument("--budget", type=float, default=60, metavar="SECONDS", help="for warpsmith's races")
    args = parser.parse_args(arguments)
    if not args.suite.is_dir() or not (cases := cases_in(args.suite)):
        parser.error(f"{args.suite} holds no operator of Atrex-Bench")
    if args.device == "sim":
        cases = {name: [shapes[0].small()] for name, shapes in cases.items()}
    contenders, results = [who for who in CONTENDERS if who not in args.without], read_results(args.output)

    def is_due(case: Case, who: str) -> bool:
        row = results.get((case.name, who))
        due = row is None or who in args.redo or ("failed" in args.redo and "failed" in row)
        return due and any(fnmatch.fnmatch(case.name, glob) for glob in args.only or ["*"])

    tasks = [(case, who) for case in in_turn(cases, args.shapes) for who in contenders if is_due(case, who)]
    left, cards = len(tasks), {row["card"] for row in results.values()}
    with args.output.open("a") as file:
        for row in measured(tasks, args):
            if cards - {row["card"]}:
                parser.error(f"{args.output} has results from {min(cards)}, and this is {row['card']}")
            results[row["case"], row["contender"]], left = row, left - 1
            print(f"\n{json.dumps(row)}", end="", file=file, flush=True)
            print(json.dumps(row), file=sys.stderr, flush=True)
    print(report(cases, results, contenders))
    return 3 if left else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
