#!/usr/bin/env python3
"""chart.py RESULTS.jsonl CHART.svg: draws compare.py's lines with matplotlib, and prints them as Markdown tables."""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

GENERAL = ("eager", "Inductor", "warpsmith")
Row = dict[str, Any]


def times(row: Row) -> dict[str, float]:
    return {name: result["microseconds"] for name, result in row["results"].items() if "microseconds" in result}


def speedup(row: Row) -> float:
    return min(times(row)[name] for name in GENERAL[:2] if name in times(row)) / times(row)["warpsmith"]


def specialists(row: Row) -> dict[str, float]:
    return {name: taken for name, taken in times(row).items() if name not in GENERAL}


def table(rows: list[Row]) -> str:
    lines = [
        "| Workload | Eager | Inductor | warpsmith | Speed-up | Specialist |",
        "| --- |" + " ---: |" * 4 + " --- |",
    ]
    for row in rows:
        cells = [f"{times(row)[name]:.1f}" if name in times(row) else "failed" for name in GENERAL]
        ratio = f"{speedup(row):.2f}x" + (" (slower)" if speedup(row) < 0.995 else "")
        others = ", ".join(f"{name} {taken:.1f}" for name, taken in specialists(row).items())
        lines.append(f"| {' | '.join([row['name'], *cells, ratio, others])} |")
    return "\n".join([*lines, f"| Geometric mean | | | | {statistics.geometric_mean(map(speedup, rows)):.2f}x | |", ""])


def draw(rows: list[Row], path: str) -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "warpsmith"}
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.24 * len(rows)), layout="constrained")
    ratios = [speedup(row) for row in rows]
    colours = ["#c0392b" if ratio < 0.995 else "#2471a3" for ratio in ratios]
    names = [row["name"] + " *" * row["further"] for row in rows]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios], padding=3, fontsize=8)
    for place, row in enumerate(rows):
        for taken in specialists(row).values():
            axes.plot(ratios[place] * times(row)["warpsmith"] / taken, place, "D", color="#f39c12", markersize=5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.3, max(ratios) * 1.3), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Speed over the faster of eager and Inductor. Diamonds: specialists. *: further workloads")
    axes.xaxis.set(major_locator=ticker.LogLocator(2), major_formatter="{x:g}x", minor_locator=ticker.NullLocator())
    axes.set_title(f"warpsmith on an {rows[0]['gpu']}")
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main(results: str, chart: str) -> None:
    lines = [json.loads(line) for line in Path(results).read_text().splitlines() if line.startswith("{")]
    rows = list({row["name"]: row for row in lines}.values())
    if failed := [row["name"] for row in rows if "warpsmith" not in times(row)]:
        sys.exit(f"warpsmith has no time for {', '.join(failed)}")
    for further in sorted({row["further"] for row in rows}):
        print(table([row for row in rows if row["further"] == further]))
    draw(rows, chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
