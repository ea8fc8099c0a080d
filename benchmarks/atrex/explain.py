#!/usr/bin/env python3
"""How the compiler cuts Atrex-Bench's operators into regions at their own shapes. It needs no GPU and times nothing."""

import argparse
import fnmatch
from pathlib import Path

from operators import Case, cases_in
from torch._subclasses.fake_tensor import FakeTensorMode

from warpsmith import InputError, _engine
from warpsmith.devices import open_device
from warpsmith.problems.problem import from_callable


def explained(case: Case, with_plans: bool) -> str:
    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = case.inputs("cpu")
    function = case.traceable()
    try:
        graph = from_callable(lambda named: function(**named), [inputs], case.name).graph
        regions = _engine.explain(graph, open_device("sim"))["regions"]
    except InputError as error:
        return str(error)
    estimate = sum(region["estimated_microseconds"] for region in regions)
    lines = [f"{case.name}: {len(regions)} regions, {estimate:.1f} us estimated"]
    for region in regions if with_plans else ():
        tensors = f"{', '.join(region['reads'])} -> {', '.join(region['writes'])}"
        lines.append(f"  {region['estimated_microseconds']:9.1f}  {tensors}: {region['plan']}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of Atrex-Bench")
    parser.add_argument("only", nargs="*", metavar="GLOB", help="shapes (default: each operator's middle one by bytes)")
    parser.add_argument("--plans", action="store_true", help="list the regions, each with its first plan")
    args = parser.parse_args()
    for shapes in cases_in(args.suite).values():
        chosen = [case for case in shapes if any(fnmatch.fnmatch(case.name, glob) for glob in args.only)]
        for case in chosen if args.only else [sorted(shapes, key=lambda case: case.work()[1])[len(shapes) // 2]]:
            print(explained(case, args.plans), flush=True)


if __name__ == "__main__":
    main()
