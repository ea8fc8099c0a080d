"""Runs seeded random programs through torch.compile(backend="warpsmith"), against eager mode.

It prints each wrong result, crash, and refusal of the compiler's own kernels, with a small program that shows it. The
exit status is 1 if there was any.
"""

import argparse
import collections
import contextlib
import math
import os
import sys
import tempfile
import time

from .checking import UNTRACEABLE
from .pool import results_of


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        first, colon, end = part.partition(":")
        seeds += range(int(first), int(end) if colon else int(first) + 1)
    return seeds


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz.differential", description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="such as 7,12,100:200, which ends before 200")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--device", choices=["sim", "cuda"], default="sim")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no program after this long")
    parser.add_argument("--shrink-seconds", type=float, default=30, help="the time for shrinking one failure")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")

    start, counts, failed = time.monotonic(), collections.Counter[str](), []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, contextlib.suppress(KeyboardInterrupt):
        os.environ.setdefault("WARPSMITH_CACHE_DIR", cache)
        os.environ["OMP_NUM_THREADS"] = "1"
        for seed, kind, report in results_of(
            options.seeds, options.jobs, options.device, options.seconds, options.shrink_seconds
        ):
            counts[kind] += 1
            if report:
                failed.append(seed)
                print(f"# Seed {seed}, {kind}: {report}\n", flush=True)
    summary = ", ".join(f"{counts[kind]} {kind}" for kind in ("right", "wrong", "crash", "refusal", UNTRACEABLE))
    print(f"{counts.total()} of {len(options.seeds)} programs in {time.monotonic() - start:.0f} s: {summary}")
    if failed:
        print(f"Seeds that fail: {','.join(map(str, sorted(failed)))}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
