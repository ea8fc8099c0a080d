"""The physics suite: the compiler's kernels pass, and a seeded fault in each problem does not."""

import json
import subprocess
import sys
from itertools import product

import pytest
import torch
import torch.nn.functional as F

import warpsmith
from physics_support import PHYSICS, SIZES, tiny_problems
from support import SIM, assert_same, on_simulator
from warpsmith import _engine
from warpsmith._engine import KernelFault
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import from_callable

# Model-written. Each edit makes a problem's code wrong, and the wrong kernel is compiled from that.
FAULTS = {
    # The upwind side is wrong in a slow flow, which still conserves mass.
    "advection": ("velocity[axis] > 0,", "velocity[axis] > 0.05,", "out0"),
    # A box never meets the next one in its own column.
    "broad_phase": ("is_later = other >", "is_later = other - 1 >", "as a set, out0 lacks"),
    # Plain PBD, whose stiffness depends on the sweeps.
    "cloth": (" - softness * multiplier)", ")", "out0"),
    # The rotation is not yet orthogonal.
    "fem_forces": ("range(POLAR_STEPS)", "range(POLAR_STEPS - 1)", "out0"),
    # Buoyancy acts at the centres, and not on the faces.
    "fluid": ("(smoke + smoke.roll(1, 1)) / 2", "smoke", "out0"),
    # Coulomb's limit leaves the dashpot out.
    "granular_contacts": ("FRICTION * push", "FRICTION * STIFFNESS * overlap.clamp(min=0)", "out0"),
    # A taut spring does not resist a move across it.
    "implicit_elastic": ("(along + taut * (self.eye - along))", "along", "out0"),
    # The equilibrium is not isotropic.
    "lattice_boltzmann": ("(u * u + v * v)", "(2 * u * u)", "out0"),
    # The coarse grid scales by h, and not by its square.
    "multigrid": ("coarse = 4 *", "coarse = 2 *", "out0"),
    # The affine velocity is transposed, which still conserves momentum.
    "particle_grid": ("affine[:, None]", "affine.mT[:, None]", "out0"),
    # It stops early, with a pressure that is within the tolerance.
    "pressure_cg": ("goal = RESIDUAL**2", "goal = (4 * RESIDUAL) ** 2", "the check 'the residual is small'"),
    # One corner of the neighbouring cells is missed.
    "sph": ("CELLS, LONGEST_RUN)", "CELLS, LONGEST_RUN, first_column=1)", "out0"),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_problems(tmp_path_factory.mktemp("physics"))


def explained(problem):
    return _engine.explain(load_problem(problem).graph, SIM)


def kernels_for(problem, path):
    path.write_text(_engine.source_of(explained(problem)["schedule"], SIM))
    return path


def edited(problem, old, new):
    text = problem.read_text()
    assert text.count(old) == 1
    (path := problem.with_name(f"edited_{problem.name}.py")).write_text(text.replace(old, new))
    return path


def test_every_problem_has_a_fault_and_a_size():
    assert FAULTS.keys() == SIZES.keys() == {path.stem for path in PHYSICS.glob("*.py")} - {"geometry"}


@pytest.mark.parametrize("name", FAULTS)
def test_the_right_kernel_passes_and_the_seeded_one_fails(name, tiny, tmp_path):
    problem, (old, new, symptom) = tiny / f"{name}.py", FAULTS[name]
    right = warpsmith.judge(problem, kernels_for(problem, tmp_path / "right.cu"), device="sim", seed=1)
    assert right.accepted, right.reason
    wrong = kernels_for(edited(problem, old, new), tmp_path / "wrong.cu")
    verdict = warpsmith.judge(problem, wrong, device="sim", seed=1)
    assert json.loads(verdict.to_json())["diagnosis"]["code"] == "values"
    assert symptom in verdict.reason


def test_bench_runs_the_folder(tmp_path):
    folder, results = tiny_problems(tmp_path / "physics"), tmp_path / "results.jsonl"
    options = ["--device", "sim", "--workers", "1", "-o", results, "--only", "broad_phase", "--only", "*_cg"]
    subprocess.run([sys.executable, "-m", "warpsmith", "bench", folder, *options], check=True, capture_output=True)
    records = {x["problem"]: x for x in map(json.loads, results.read_text().splitlines())}
    assert {name: x["outcome"] for name, x in records.items()} == dict.fromkeys(
        ("broad_phase", "pressure_cg"), "accepted"
    )
    assert "the first out1 rows of out0 in any order" in records["broad_phase"]["verdict"]["domain"]
    assert "a tolerance of 0.01, the check 'the residual" in records["pressure_cg"]["verdict"]["domain"]


@pytest.mark.parametrize("name", ["sph", "broad_phase"])
def test_a_full_neighbour_list_is_an_error(name, tiny):
    fast = warpsmith.optimize(tiny / f"{name}.py", device="sim", fallback=False)
    with pytest.raises(KernelFault, match="a neighbour list is full"):
        fast(torch.rand(64, 3), torch.full((64, 3), 0.01))


def test_a_full_buffer_of_pairs_is_an_error(tiny):
    fast = warpsmith.optimize(tiny / "broad_phase.py", device="sim", fallback=False)
    centre = 0.5 + torch.cartesian_prod(*[torch.arange(4.0)] * 3)
    assert fast(centre, torch.full((64, 3), 0.49))[1] == 0
    with pytest.raises(KernelFault, match="the buffer of pairs is full"):
        fast(centre, torch.full((64, 3), 0.5))


@pytest.mark.parametrize(("name", "side"), [("fluid", 128), ("multigrid", 256), ("particle_grid", 10), ("sph", 9)])
def test_sizes_at_which_tensors_are_inlined(name, side, tmp_path):
    problem = tiny_problems(tmp_path, **{name: side}) / f"{name}.py"
    verdict = warpsmith.judge(problem, kernels_for(problem, tmp_path / "k.cu"), device="sim", level="quick")
    assert verdict.accepted, verdict.reason


@pytest.mark.parametrize(
    ("name", "most"),
    [("advection", 1), ("lattice_boltzmann", 1), ("fem_forces", 3), ("particle_grid", 4), ("granular_contacts", 5)],
)
def test_no_needless_passes_at_full_size(name, most):
    assert len(explained(PHYSICS / f"{name}.py")["regions"]) <= most


@pytest.mark.parametrize("shifted", [torch.roll, lambda x, by, axis: F.pad(x, (1,) * 4).roll(by, axis)[1:-1, 1:-1]])
def test_a_stencil_takes_two_steps_in_one_pass_in_strips(shifted):
    def two_steps(x):
        for _ in range(2):
            x = sum(weight * shifted(x, by, axis) for weight, (by, axis) in enumerate(product((1, -1), (0, 1)), 2)) - x
        return x

    x = torch.randn(512, 1024)
    (region,) = _engine.explain(from_callable(two_steps, x).graph, SIM)["regions"]
    assert "strips" in region["plan"]
    assert_same(on_simulator(two_steps, x), [two_steps(x)])
