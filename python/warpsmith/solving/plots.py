"""A figure of a solve: the cost, and the path or the points before and after."""

import io
import os

import torch

from warpsmith.files import write_whole
from warpsmith.solving.files import FileProblem
from warpsmith.solving.solver import Solution

_MOST_POINTS = 20_000


def plot(path: str, problem: FileProblem, solution: Solution) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.4), layout="constrained")
    costs = figure.add_subplot(
        1, 3, 1, title="Cost", xlabel="iteration", yscale="log" if solution.cost > 0 else "linear"
    )
    costs.plot(solution.costs, marker=".")
    costs.locator_params("x", integer=True)
    shown = {tag: each for tag, each in problem.variables.items() if tag != "camera"}
    is_flat = not {"point", "VERTEX_SE3:QUAT"} & shown.keys()
    for place, title in enumerate(("Before", "After"), 2):
        axes = figure.add_subplot(1, 3, place, title=title, projection=None if is_flat else "3d")
        for tag, variables in shown.items():
            values = variables.values if title == "Before" else solution[variables]
            points = values[:, : 2 if tag in ("VERTEX_SE2", "VERTEX_XY") else 3]
            if tag.startswith("VERTEX_SE"):
                axes.plot(*points.T, linewidth=0.5)
            else:
                axes.plot(*_bulk_of(points).T, ".", markersize=1, rasterized=True)
        axes.set_aspect("equal", adjustable="datalim")
    image = io.BytesIO()
    figure.savefig(image, format=os.path.splitext(path)[1][1:].lower(), dpi=150)
    write_whole(path, image.getvalue())


def _bulk_of(points: torch.Tensor) -> torch.Tensor:
    """A few points lie near infinity, and would leave the rest one dot."""
    points = points[:: 1 + len(points) // _MOST_POINTS]
    distances = (points - points.median(0).values).norm(dim=1)
    kept: torch.Tensor = points[distances <= 2 * distances.quantile(0.9)]
    return kept
