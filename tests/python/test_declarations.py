"""What a problem file says of itself: docs/judge/problems.md."""

import json

import pytest

import warpsmith
from warpsmith._engine import InputError, Undecided, Unsupported
from warpsmith.judging.entry import replay
from warpsmith.rewards import Reward

ROOTS = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.sqrt()
def get_inputs():
    return [torch.rand(64) + 1]
def draw_inputs(seed):
    return get_inputs()
"""
ROOT_KERNEL = """// launch: roots<<<1, 64>>>(in0, out0)
extern "C" __global__ void roots(const float* x, float* y) {
  const int n = threadIdx.x;
  y[n] = VALUE;
}
"""
# It is right only from 1 to 2.
NEWTON = "[](float x) { float r = 1; for (int k = 0; k < STEPS; ++k) r = (r + x / r) / 2; return r; }(x[n])"
CHECK = 'OUTPUT_CHECKS = {"squares back": (lambda i, o: (o[0] ** 2 - i[0]).abs().max(), LIMIT)}\n'

PICKED = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        places = torch.nonzero_static(x > 0, size=64, fill_value=0)[:, 0]
        return places.int(), x[places] / 3, (x > 0).sum().int()
def get_inputs():
    return [torch.randn(64)]
def draw_inputs(seed):
    return get_inputs()
UNORDERED_OUTPUTS = [{"rows": ["out0", "out1"], "count": "out2"}]
"""
# It goes backwards, and leaves the padding unwritten.
PICKING_KERNEL = """// launch: pick<<<1, 1>>>(in0, out0, out1, out2)
extern "C" __global__ void pick(const float* x, int* places, float* thirds, int* count) {
  int found = 0;
  for (int n = 63; n >= 0; --n) {
    if (x[n] > 0) places[found] = n, thirds[found++] = x[n] * (1.0f / 3);
  }
  *count = found;
}
"""


@pytest.fixture
def judged(tmp_path):
    def judge(problem, kernel, suffix=".cu", **options):
        (tmp_path / "problem.py").write_text(problem)
        (candidate := tmp_path / f"kernel{suffix}").write_text(kernel)
        return warpsmith.judge(tmp_path / "problem.py", candidate, device="sim", seed=3, **options)

    return judge


def newton(steps):
    return ROOT_KERNEL.replace("VALUE", NEWTON.replace("STEPS", str(steps)))


def test_every_gate_takes_valid_inputs_or_says_why_it_did_not_run(judged):
    assert not judged(ROOTS.replace("draw_inputs", "other"), newton(5), shapes="fixed").accepted
    verdict = judged(ROOTS, newton(5))
    assert verdict.accepted and verdict.domain.endswith("shapes only; the problem declares inputs from its draw_inputs")
    gates = {gate["name"]: gate for gate in json.loads(verdict.to_json())["gates"]}
    for name in ("accumulation", "specials", "structure"):
        assert gates[name]["status"] == "not run" and "draws its own inputs" in gates[name]["detail"]
    assert all(gates[name]["status"] == "passed" for name in ("values", "precision", "determinism", "memory"))


def test_a_result_that_is_kept_is_caught_and_replays(judged, tmp_path):
    python = """
import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return self.__dict__.setdefault("kept", x.sqrt()).clone()
"""
    assert "with drawn inputs" in judged(ROOTS, python, ".py").reason
    verdict = json.loads(judged(ROOTS, newton(1)).to_json())
    assert verdict["diagnosis"]["pattern"] == "drawn"
    same, failure = replay(
        str(tmp_path / "problem.py"), str(tmp_path / "kernel.cu"), verdict["gates"][0]["counterexample"], "sim", 1, 60
    )
    assert same and "out0" in failure


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("torch.manual_seed(0); return get_inputs()", "the same inputs for every seed"),
        ("torch.seed(); return get_inputs()", "different inputs for one seed"),
    ],
)
def test_draws_must_follow_their_seed(judged, body, message):
    verdict = judged(f"{ROOTS}def draw_inputs(seed): {body}", newton(5))
    assert verdict.outcome == "undecided" and message in verdict.reason


def test_a_tolerance_and_a_check(judged):
    loose = ROOTS + "OUTPUT_TOLERANCE = 5e-3\n"
    assert not judged(ROOTS, newton(2)).accepted
    assert judged(loose, newton(2)).accepted
    assert not judged(loose, newton(1)).accepted
    checked = loose + CHECK.replace("LIMIT", "1e-4")
    assert "the check 'squares back' fails" in judged(checked, newton(2)).reason
    assert judged(checked, newton(3)).domain.endswith("a tolerance of 0.005, the check 'squares back' up to 0.0001")
    verdict = judged(loose + CHECK.replace("LIMIT", "0"), newton(3))
    assert verdict.outcome == "undecided" and "the reference itself fails" in verdict.reason


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("", "", ""),
        ("n >= 0", "n >= 8", "as a set, out0 with out1 lacks"),
        ("x[n] > 0)", "x[n] > -0.2f)", "should not have"),
        ("*count = found", "*count = found - 1", "lacks the row"),
        ("*count = found", "*count = found; places[1] = places[0]", "lacks the row"),
        (
            "*count = found",
            "*count = found; float t = thirds[0]; thirds[0] = thirds[1]; thirds[1] = t",
            "of out1 are wrong",
        ),
    ],
)
def test_unordered_rows(judged, old, new, reason):
    verdict = judged(PICKED, PICKING_KERNEL.replace(old, new))
    assert verdict.accepted == (not reason) and reason in verdict.reason


def test_rows_of_floats_are_matched_within_the_tolerance(judged):
    problem = ROOTS.replace("x.sqrt()", "torch.stack([(x * 4).floor() / 3, x], 1)")
    problem += 'UNORDERED_OUTPUTS = [{"rows": ["out0"]}]'
    kernel = ROOT_KERNEL.replace(
        "y[n] = VALUE", "y[2 * n] = floorf(x[63 - n] * 4) / 3 + n % 2 * 2e-7f, y[2 * n + 1] = x[63 - n]"
    )
    assert judged(problem, kernel).accepted
    assert not judged(problem, kernel.replace("= x[63 - n]", "= x[n]")).accepted
    assert not judged(problem, kernel.replace("63 - n", "n / 2")).accepted


def test_a_row_that_rounding_decides_excuses_no_other(judged):
    """The first element is at the threshold, so moving the inputs adds and removes its row."""
    problem = PICKED.replace("x > 0", "x * 3 > 1").replace(
        "torch.randn(64)", "torch.cat([torch.ones(1) / 3, torch.randn(63)])"
    )
    kernel = PICKING_KERNEL.replace("x[n] > 0", "x[n] * 3 > 1")
    assert judged(problem, kernel).accepted
    assert judged(problem, kernel.replace("* 3 > 1", "* 3 >= 1")).accepted
    assert "lacks" in judged(problem, kernel.replace("*count = found", "*count = found - 1")).reason


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("draw_inputs = 3", "draw_inputs must be a function"),
        ("def draw_inputs(seed): return [torch.rand(3)]", r"gives torch.float32\[3\]; it must"),
        ("def draw_inputs(): return []", "draw_inputs.* failed with TypeError"),
        ("OUTPUT_CHECKS = {'a': len}", "OUTPUT_CHECKS must be a dict"),
        ("OUTPUT_CHECKS = {'a': (len, -1)}", "the limit of the check 'a'"),
        ("OUTPUT_CHECKS = {'a': (lambda i, o: True, 1)}", "must give one number"),
        ("OUTPUT_TOLERANCE = '1'", "OUTPUT_TOLERANCE must be a number"),
        ("OUTPUT_TOLERANCE = 0.5", "at most 0.1"),
        ("OUTPUT_TOLERANCE = {'out0': 1e-3}", "holds no floats"),
        ("UNORDERED_OUTPUTS = ['out0']", "must be a list of dicts"),
        ("UNORDERED_OUTPUTS = [{'rows': ['out7']}]", "its outputs are out0, out1, out2"),
        ("UNORDERED_OUTPUTS = [{'rows': ['out0'], 'count': 'out1'}]", "a count must be one integer"),
    ],
)
def test_bad_declarations(judged, line, message):
    with pytest.raises((InputError, Undecided), match=message):
        judged(PICKED + line, PICKING_KERNEL)


def test_optimize_holds_a_schedule_to_them(tmp_path):
    (problem := tmp_path / "problem.py").write_text(ROOTS.replace("x.sqrt()", "x.sqrt() * 1.001"))
    (schedule := tmp_path / "near.txt").write_text(warpsmith.optimize(problem, device="sim").schedule)

    def verdict(text):
        problem.write_text(text)
        return warpsmith.optimize(problem, device="sim", schedule=schedule).verdict

    loose = ROOTS + "OUTPUT_TOLERANCE = 5e-3\n"
    assert not verdict(ROOTS).accepted
    assert verdict(loose).accepted
    assert "the check 'squares back' fails" in verdict(loose + CHECK.replace("LIMIT", "1e-4")).reason
    problem.write_text(ROOTS.replace("x.sqrt()", "torch.special.bessel_j0(x) + 1"))
    with pytest.raises(Unsupported, match="declarations are of a whole problem"):
        warpsmith.optimize(problem, device="sim")


def test_rewards_go_by_them():
    problem = ROOTS + "OUTPUT_TOLERANCE = 5e-3\n" + CHECK.replace("LIMIT", "1e-4")
    with Reward(device="sim", workers=1) as reward:
        passing, failing = reward([f"```cuda\n{newton(steps)}```" for steps in (3, 2)], problem=[problem] * 2)
    assert passing > failing


@pytest.mark.parametrize(
    ("value", "more", "accepted"),
    [
        ("sqrtf(x[63 - n])", "", True),
        ("sqrtf(x[n / 2 * 2])", "", False),
        ("sqrtf(x[n == 5 ? 6 : n])", "", False),
        ("sqrtf(x[63 - n]) * 1.008f", "OUTPUT_TOLERANCE = 1e-2", True),
    ],
)
def test_a_set_of_floats_has_each_row_once(judged, value, more, accepted):
    problem = ROOTS + 'UNORDERED_OUTPUTS = [{"rows": ["out0"]}]\n' + more
    assert judged(problem, ROOT_KERNEL.replace("VALUE", value)).accepted == accepted
