"""Bundle adjustment in float32 beside Caspar: the time to come within 1% of the best cost that either reaches.

A problem is a BAL file, or a number of observations to generate. Neither side's time has its compiling or its
sorting of the indices. Building Caspar's solver needs the package symforce, and nvcc.
"""

import argparse
import ctypes
import itertools
import json
import math
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy
import torch

from warpsmith.solving import SE3, SO3, Factors, Solver, Variables
from warpsmith.solving.files import FileProblem, reprojection

ITERATIONS = 100
REPEATS = 5
# Its own example's first damping and linear steps, and then others, of which the best counts too.
CASPAR_SETTINGS = list(itertools.product([1.0, 1e-2, 1e-4], [20, 10, 50]))


def generated(count: int) -> Factors:
    """Cameras on a ring look at a town. Each point is seen from two or more of one neighbourhood, with a noise of half
    a pixel. The start is off by some ten pixels."""
    torch.manual_seed(0)
    cameras = round(0.8 * math.sqrt(count))
    lengths = 2 + torch.empty(count // 3).exponential_(1 / 3.5).long()
    point = torch.repeat_interleave(lengths)[:count]
    points = int(point[-1]) + 1
    place = torch.arange(count) - (lengths.cumsum(0) - lengths)[point]
    first, stride = torch.randint(cameras, (points,)), torch.randint(cameras // 100, cameras // 30, (points,))
    camera = (first[point] + place * stride[point]) % cameras

    turns = torch.arange(cameras).double()[:, None] * math.tau / cameras * torch.tensor([0, 1, 0])
    rotations = SO3.compose(SO3.exp(0.05 * torch.randn(cameras, 3).double()), SO3.exp(turns))
    offsets = torch.randn(cameras, 3).double() + torch.tensor([0, 0, -30])
    lenses = torch.tensor([800, 0, 0]) + torch.tensor([50, 0.02, 0.002]) * torch.randn(cameras, 3).double()
    true_cameras = torch.cat([offsets, rotations, lenses], 1)
    true_points = 20 * torch.rand(points, 3).double() - 10
    pixels = torch.vmap(reprojection)(true_cameras[camera], true_points[point], torch.zeros(count, 2))

    errors = SE3.exp(torch.randn(cameras, 6).double() * torch.tensor([0.1] * 3 + [0.005] * 3))
    lenses = lenses * torch.tensor([1, 0, 0]) * (1 + 0.02 * torch.randn(cameras, 1))
    start = Variables(torch.cat([SE3.compose(errors, true_cameras[:, :7]), lenses], 1), (SE3, 3))
    town = Variables(true_points + 0.2 * torch.randn(points, 3))
    return Factors(reprojection, start[camera], town[point], pixels + 0.5 * torch.randn(count, 2))


def build_caspar(folder: Path) -> None:
    import symforce

    symforce.set_epsilon_to_number(1e-6)
    import symforce.symbolic as sf
    from symforce.caspar import CasparLibrary, memory

    @dataclass
    class Cam:
        pose: sf.Pose3
        lens: sf.V3

    class Point(sf.V3): ...

    class Pixel(sf.V2): ...

    def reprojection(
        cam: Annotated[Cam, memory.TunableShared],
        point: Annotated[Point, memory.TunableShared],
        pixel: Annotated[Pixel, memory.ConstantSequential],
    ) -> sf.V2:
        seen = cam.pose * point
        direction = -sf.V2(seen[:2]) / seen[2]
        square = direction.squared_norm()
        return cam.lens[0] * (1 + square * (cam.lens[1] + cam.lens[2] * square)) * direction - pixel

    library = CasparLibrary(dtype=memory.DType.FLOAT)
    library.add_factor(reprojection)
    library.generate(folder, python_bindings=False)
    sources = [*folder.glob("*.cu"), *folder.glob("*.cc"), Path(__file__).with_name("caspar_bundle.cu")]
    flags = ["-O3", "--use_fast_math", "-arch=sm_90", "-shared", "-Xcompiler=-fPIC", f"-I{folder}"]
    subprocess.run(["nvcc", *flags, *sources, "-o", folder / "caspar.so"], check=True)


def run_caspar(library: Any, factors: Factors, damping: float, steps: int) -> tuple[Any, int]:
    """The seconds and the cost after each iteration, and its bytes."""
    cameras, points, pixels = factors.arguments
    translation, rotation, lens = cameras.variables.values.split([3, 4, 3], 1)
    floats = torch.cat([rotation, translation, lens], 1).float(), points.variables.values.float(), pixels.float()
    arrays = [x.contiguous() for x in (*floats[:2], cameras.indices.int(), points.indices.int(), floats[2])]
    trace, size = torch.zeros(ITERATIONS, 2, dtype=torch.float64), ctypes.c_size_t()
    counts = len(cameras.variables), len(points.variables), len(factors)
    *inputs, output = (ctypes.c_void_p(x.data_ptr()) for x in (*arrays, trace))
    count = library.solve_bundle(
        *counts, *inputs, ctypes.c_double(damping), steps, ITERATIONS, output, ctypes.byref(size)
    )
    return trace[:count].numpy(), size.value


def race(factors: Factors, library: Any, jacobians: Any) -> dict[str, Any]:
    began = time.perf_counter()
    solver = Solver(factors, dtype=torch.float32, device="cuda", max_iterations=ITERATIONS, jacobians=jacobians)
    set_up, ours = time.perf_counter() - began, solver.solve()
    theirs = {setting: run_caspar(library, factors, *setting) for setting in CASPAR_SETTINGS}
    costs = [trace[:, 1].min(initial=math.inf) for trace, _ in theirs.values()]
    goal = 1.01 * min(ours.cost, *costs)

    def caspar_seconds(trace: Any) -> float:
        return float(trace[trace[:, 1] <= goal, 0].min(initial=math.inf))

    def caspar_median(setting: tuple[float, int]) -> float:
        return statistics.median(caspar_seconds(run_caspar(library, factors, *setting)[0]) for _ in range(REPEATS))

    best = min(theirs, key=lambda setting: caspar_seconds(theirs[setting][0]))
    iterations = int(numpy.argmax(numpy.array(ours.costs) <= goal))
    runs = [solver.solve(iterations) for _ in range(REPEATS)]
    return {
        "observations": len(factors),
        "method": solver.method,
        "cost": {"initial": ours.initial_cost, "warpsmith": ours.cost, "caspar": min(costs)},
        "milliseconds": {
            "warpsmith": 1e3 * statistics.median(x.seconds if x.cost <= goal else math.inf for x in runs),
            "caspar": 1e3 * caspar_median(CASPAR_SETTINGS[0]),
            "caspar_tuned": 1e3 * caspar_median(best),
        },
        "caspar_tuned": best,
        "iterations": iterations,
        "linear_steps": runs[0].linear_steps,
        "mib": {"warpsmith": solver.device_bytes / 2**20, "caspar": theirs[best][1] / 2**20},
        "set_up_seconds": set_up,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--caspar", type=Path, default=Path("build/caspar"), help="where Caspar's solver is built")
    parser.add_argument("--jacobians", choices=["auto", "stored", "recomputed"], default="auto")
    given = parser.parse_args()
    if not (given.caspar / "caspar.so").exists():
        build_caspar(given.caspar.resolve())
    for name in given.problems:
        factors = generated(int(name)) if name.isdigit() else FileProblem(name).factors[0]
        result = race(factors, ctypes.CDLL(str(given.caspar.resolve() / "caspar.so")), given.jacobians)
        print(json.dumps({"problem": name, "card": torch.cuda.get_device_name(), **result}), flush=True)


if __name__ == "__main__":
    main()
