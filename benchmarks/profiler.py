"""Does the profiler name the cause that was planted in each model-written kernel of benchmarks/slowed?

    python benchmarks/profiler.py [FOLDER]

FOLDER keeps each profile and Nsight Compute's pages, and a second run goes on from them.
"""

import json
import re
import sys
from pathlib import Path

from warpsmith.tuning.profiling import profile


def main(folder: str | None = None) -> None:
    kernels, first, named = sorted(Path(__file__).with_name("slowed").glob("*.cu")), 0, 0
    for kernel in kernels:
        planted, problem = re.findall(r"Slowed by (\S+), for (\S+):", kernel.read_text())[0]
        kept = Path(folder, kernel.stem, "profile.json") if folder else None
        if kept and kept.exists():
            text = kept.read_text()
        else:
            text = profile(str(kernel.with_name(problem)), str(kernel), keep=kept and str(kept.parent)).to_json()
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(text)
        found = json.loads(text)
        causes = [finding["analysis"] for finding in found["findings"]]
        first, named = first + (causes[:1] == [planted]), named + (planted in causes)
        time = f"{found['microseconds']:.0f}" if found["microseconds"] else "-"
        shares = ", ".join(f"{finding['analysis']} {finding['share']:.0%}" for finding in found["findings"])
        print(
            f"{kernel.stem:17} {planted:15} {time:>5} of {found['roofline_microseconds']:4.0f} us  {shares}",
            *found["notes"],
            flush=True,
        )
    print(f"{found['device']}, {', '.join(found['instruments'])}: of {len(kernels)}, {first} first and {named} named")


if __name__ == "__main__":
    main(*sys.argv[1:])
