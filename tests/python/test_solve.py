"""`warpsmith.solve`, against SciPy and known answers."""

import ctypes
import math
import re
import shutil
import subprocess

import pytest
import scipy.optimize
import torch

import warpsmith
from support import needs_gpu
from warpsmith import InputError, _engine
from warpsmith.solving import SE2, SE3, SO2, SO3, Cauchy, Factors, Huber, Sim3, Solver, Variables
from warpsmith.solving.files import reprojection
from warpsmith.solving.solver import ConvergenceWarning


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def least_cost(residuals, start, **options):
    def flat(x):
        return residuals(torch.from_numpy(x).reshape(start.shape)).flatten().numpy()

    return scipy.optimize.least_squares(flat, start.flatten().numpy(), ftol=1e-12, xtol=1e-12, **options).cost


def decay(parameters, time, measured):
    return parameters[0] * torch.exp(-parameters[1] * time) + parameters[2].sqrt() - measured


def decay_fit(count=700, start=(1.0, 1.0, 1.0), **options):
    times = torch.linspace(0, 4, count, dtype=torch.float64)
    measured = 3 * torch.exp(-1.5 * times) + 2 + 0.05 * normal(count) + 5 * (torch.arange(count) % 17 == 3)
    parameters = Variables([start])
    return parameters, Factors(decay, parameters[0], times, measured, **options)


@pytest.mark.parametrize("loss", [None, Huber(0.2), Cauchy(0.2)], ids=repr)
def test_a_curve_with_outliers(loss):
    parameters, factors = decay_fit(loss=loss)
    solution = warpsmith.solve(factors, tolerance=1e-10)
    options = {"loss": type(loss).__name__.lower(), "f_scale": 0.2} if loss else {}
    expected = least_cost(lambda x: decay(x[0], *factors.arguments[1:]), parameters.values, **options)
    assert solution.converged
    assert solution.cost == pytest.approx(expected, rel=1e-8)
    assert solution.costs == sorted(solution.costs, reverse=True)
    assert (solution[parameters][0] - torch.tensor([3, 1.5, 4])).abs().max() < (0.1 if loss else 2)


def test_a_solve_that_is_cut_short_says_so():
    with pytest.warns(ConvergenceWarning, match="limit of 2 iterations"):
        solution = warpsmith.solve(decay_fit()[1], max_iterations=2)
    assert (solution.converged, solution.iterations) == (False, 2)


def test_what_is_not_finite_names_its_factor():
    factors = decay_fit()[1]
    factors.arguments[2][[431, 600]] = math.nan
    with pytest.raises(InputError, match="factor 431 of decay has a residual that is not finite"):
        warpsmith.solve(factors)
    with pytest.raises(InputError, match="factor 0 of decay has a derivative that is not finite"):
        warpsmith.solve(decay_fit(start=(1.0, 1.0, 0.0))[1])


def test_a_direction_that_damping_hides_is_followed():
    times = 1.7e9 + 60 * torch.arange(100.0).double()
    line = Variables([[0.0, 0.0]])
    solution = warpsmith.solve(
        Factors(lambda p, t, y: p[0] * t + p[1] - y, line[0], times, (times - 1.7e9) / 2000 + 20)
    )
    assert solution.converged
    assert solution[line][0, 0].item() == pytest.approx(5e-4)


def test_a_large_value_hides_no_small_one():
    times = torch.linspace(0, 5e-6, 50)
    x = Variables(torch.tensor([[1e-6, 1e6]]))
    solution = warpsmith.solve(
        Factors(lambda p, t, y: p[0] * (-p[1] * t).exp() - y, x[0], times, 2e-6 * (-5e5 * times).exp())
    )
    assert solution.converged
    assert solution[x][0].tolist() == pytest.approx([2e-6, 5e5], rel=1e-5)


def test_neither_a_fixed_variable_nor_a_norm_of_zero_has_a_fault():
    a, b = Variables([0.0, 4.0], fixed=torch.tensor([1, 0], dtype=torch.uint8)), Variables([[0.0, 0.0]])
    solution = warpsmith.solve(Factors(lambda a, b: torch.stack([a.sqrt() + b[0] - 1, b.norm()]), a[:], b[0]))
    assert solution.cost == pytest.approx(1 / 3, rel=1e-5)
    assert solution[a].tolist() == pytest.approx([0, 4 / 9], rel=1e-2)


def test_weights_captured_tensors_and_integer_data():
    table, order = normal(3, 2, 2), torch.tensor([1, 0])
    kinds, targets, roots, scales = torch.randint(3, (9,)), normal(9, 2), normal(9, 2, 2), torch.rand(9, 2).double()

    def residual(x, kind, target):
        mixed = torch.zeros_like(x)
        mixed[:] = table.index_select(0, kind[None])[0] @ x[order]
        return mixed.cumsum(0) - target

    x = Variables(normal(3, 2))
    chosen = torch.arange(9) % 2  # so no factor joins the last
    weighted = [Factors(residual, x[chosen], kinds, targets, weights=w) for w in (roots.mT @ roots, scales, 2.0)]
    solution = warpsmith.solve([*weighted, Factors(residual, x[[]], kinds[:0], targets[:0])], tolerance=1e-14)

    def residuals(values):
        plain = torch.stack([residual(*each) for each in zip(values[chosen], kinds, targets, strict=True)])
        return torch.cat([(roots @ plain[..., None])[..., 0], scales.sqrt() * plain, math.sqrt(2) * plain])

    assert solution.initial_cost == pytest.approx(residuals(x.values).square().sum() / 2)
    assert solution.cost == pytest.approx(least_cost(residuals, x.values))
    assert torch.equal(solution[x][2], x.values[2])


@pytest.mark.parametrize("group", [SO2, SO3, Sim3], ids=repr)
def test_steps_are_right_at_the_identity_and_near_a_half_turn(group):
    tangents = normal(4, group.tangent_size)
    rotations = tangents[:, 3:6] if group is Sim3 else tangents
    rotations *= torch.tensor([[0], [1e-7], [2], [math.pi - 1e-6]], dtype=torch.float64) / rotations.norm(
        dim=1, keepdim=True
    )
    x = Variables(group.exp(0 * tangents), group)
    solution = warpsmith.solve(Factors(lambda x, goal: group.log(group.between(goal, x)), x[:], group.exp(tangents)))
    assert solution.converged
    assert solution.iterations < 40
    torch.testing.assert_close(group.log(solution[x]), tangents, rtol=1e-10, atol=1e-10)


def bundle(cameras, points):
    camera, point = torch.cartesian_prod(torch.arange(cameras), torch.arange(points))[
        torch.randperm(cameras * points)
    ].T
    poses = SE3.exp(normal(cameras, 6) * torch.tensor([1] * 3 + [0.3] * 3))
    poses[:, 2] -= 8
    true = torch.cat([poses, poses.new_tensor([500, 0, 0]).expand(cameras, 3)], 1), normal(points, 3)
    pixels = torch.vmap(reprojection)(true[0][camera], true[1][point], 0.5 * normal(len(camera), 2))
    held = torch.arange(points) < 3
    sets = (
        Variables(true[0], (SE3, 3), fixed=[0]),
        Variables(true[1] + 0.05 * normal(points, 3) * ~held[:, None], fixed=held),
    )
    return *sets, Factors(reprojection, sets[0][camera], sets[1][point], pixels)


def cost_of(factors, solution):
    given = [each if torch.is_tensor(each) else solution[each.variables][each.indices] for each in factors.arguments]
    return torch.vmap(factors.residual)(*given).square().sum().item() / 2


@pytest.mark.parametrize("jacobians", ["stored", "recomputed"])
def test_a_bundle_by_its_schur_complement(jacobians):
    cameras, points, factors = bundle(3, 14)
    solver = Solver(factors, jacobians=jacobians, tolerance=1e-9)
    solution = solver.solve()
    camera, point, pixels = factors.arguments

    def residuals(step):
        moves = torch.cat([step.new_zeros(9), step[:18]]).view(3, 9)
        moved = torch.cat(
            [SE3.compose(cameras.values[:, :7], SE3.exp(moves[:, :6])), cameras.values[:, 7:] + moves[:, 6:]], 1
        )
        shifted = points.values + torch.cat([step.new_zeros(9), step[18:]]).view(-1, 3)
        return torch.vmap(reprojection)(moved[camera.indices], shifted[point.indices], pixels)

    assert f"Schur complement, with block Jacobi; Jacobians {jacobians}" in solver.method
    assert solution.cost == pytest.approx(least_cost(residuals, torch.zeros(51).double(), x_scale="jac"), rel=1e-5)
    assert solution.cost == pytest.approx(cost_of(factors, solution))
    assert torch.equal(solution[cameras][0], cameras.values[0])
    assert torch.equal(solution[points][:3], points.values[:3])

    lines = []
    larger = bundle(5, 300)[2]
    solution = Solver(larger, jacobians=jacobians, progress=lines.append).solve(2)
    assert solution.cost == pytest.approx(cost_of(larger, solution))
    assert solution.cost < solution.initial_cost / 10
    assert not [line for line in lines if "compiling" in line]


def odometry(a, b, measured):
    return SE2.log(SE2.between(measured, SE2.between(a, b)))


def sighting(pose, landmark, measured):
    return SE2.act(SE2.inverse(pose), landmark) - measured


@pytest.mark.parametrize("method", ["a sparse Cholesky factor", "sparse Cholesky factors of clusters", "block Jacobi"])
def test_a_pose_graph_with_landmarks(method, monkeypatch):
    if "clusters" in method:
        options = _engine.SolverOptions()
        options.most_products = 20
        monkeypatch.setattr(_engine, "SolverOptions", lambda: options)
    true, marks = 3 * normal(16, 3), normal(4, 2)
    a, b = (
        torch.cat([torch.arange(15), torch.tensor([9, 2, 2, 14])]),
        torch.cat([torch.arange(1, 16), torch.tensor([1, 12, 12, 3 if method.startswith("a ") else 14])]),
    )
    seer, seen = torch.randint(16, (12,)), torch.arange(12) % 4
    moves, views = (
        SE2.between(true[a], true[b]) + 0.05 * normal(19, 3),
        sighting(true[seer], marks[seen], 0.05 * normal(12, 2)),
    )
    poses, landmarks = Variables(true + 0.1 * normal(16, 3), SE2, fixed=[0]), Variables(marks)
    factors = [Factors(odometry, poses[a], poses[b], moves), Factors(sighting, poses[seer], landmarks[seen], views)]
    solver = Solver(factors, tolerance=1e-9, preconditioner="jacobi" if "Jacobi" in method else "auto")
    solution = solver.solve()

    def residuals(x):
        own, others = x[:48].view(16, 3), x[48:].view(4, 2)
        return torch.cat(
            [odometry(own[a], own[b], moves).flatten(), sighting(own[seer], others[seen], views).flatten()]
        )

    assert f"with {method};" in solver.method
    assert solution.converged
    assert solution.cost == pytest.approx(least_cost(residuals, torch.cat([true.flatten(), marks.flatten()])), rel=1e-6)
    assert solution.cost == pytest.approx(sum(cost_of(each, solution) for each in factors))
    assert (solution.linear_steps == solution.iterations) == method.startswith("a ")


X = Variables(torch.ones(3, 2))
REFUSED = {
    "factor 1 of <lambda> joins variable 3 of set 0, of which there are 3": lambda: Factors(lambda x: x, X[[0, 3]]),
    "joins variable -1": lambda: Factors(lambda x: x, X[[-1]]),
    r"a row for each factor, not \[3, 2\]": lambda: Factors(torch.sub, X[:], torch.ones(2, 2)),
    "say which variable": lambda: Factors(torch.neg, X),
    "factor 1 of neg has weights that are not positive or zero": lambda: Factors(torch.neg, X[:], weights=[1, -1, 1]),
    "has 2 elements, and its weights 3": lambda: Factors(torch.neg, X[:], weights=torch.ones(3, 3)),
    "positive scale": lambda: Factors(torch.neg, X[:], loss=Huber(0)),
    "control flow depends": lambda: Factors(lambda x: x if x[0] > 0 else -x, X[:]),
    "it sorts": lambda: Factors(lambda x: x.sort().values, X[:]),
    "one tensor of floats": lambda: Factors(lambda x: (x, x), X[:]),
    "has 40 elements, and may have 1 to 32": lambda: Factors(lambda x: x.repeat(20), X[:]),
    "19 degrees of freedom": lambda: Factors(torch.sum, Variables(torch.ones(1, 19))[:]),
    "variable 1 of set 0 is not finite": lambda: Factors(torch.neg, Variables([0.0, math.inf])[:]),
    "a quaternion of zeros": lambda: Factors(SO3.log, Variables(torch.zeros(1, 4), SO3)[:]),
    "on SE3 has 7 numbers, and these have 6": lambda: Variables(torch.ones(2, 6), SE3),
    "indices that differ": lambda: Variables(torch.ones(3), fixed=[1, 0, 0]),
    "there are no factors": list,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_problem_is_refused(message):
    with pytest.raises(InputError, match=message):
        warpsmith.solve(REFUSED[message]())


def built(solver, folder):
    solver.export(folder, "fit")
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return "nvcc -gencode arch=compute_90a,code=compute_90a -Werror all-warnings launcher.cu"


def test_an_export_compiles_and_holds_its_inputs(tmp_path):
    parameters, factors = decay_fit()
    command = built(Solver(factors, device="sim"), tmp_path)
    subprocess.run([*command.split(), "-c"], cwd=tmp_path, check=True)
    assert (tmp_path / "solver_inputs.bin").read_bytes().startswith(parameters.values.numpy().tobytes())


@needs_gpu
def test_an_export_solves_as_python_does(tmp_path):
    parameters, factors = decay_fit()
    solver = Solver(factors)
    subprocess.run(
        [*built(solver, tmp_path).split(), "-shared", "-Xcompiler=-fPIC", "-o", "fit.so"], cwd=tmp_path, check=True
    )
    header = (tmp_path / "launcher.h").read_text()
    inputs = torch.frombuffer(bytearray((tmp_path / "solver_inputs.bin").read_bytes()), dtype=torch.uint8).cuda()
    workspace = inputs.new_empty(int(re.search(r"WORKSPACE_BYTES (\d+)", header)[1]))
    given = [inputs.data_ptr() + int(offset) for offset in re.findall(r"_OFFSET (\d+)", header)]
    pointers = [*given, given[0], *given[-2:], workspace.data_ptr(), 0]
    assert not ctypes.CDLL(tmp_path / "fit.so").fit_launch(*map(ctypes.c_void_p, pointers))
    assert torch.equal(inputs[:24].view(torch.float64).cpu(), solver.solve()[parameters][0])
