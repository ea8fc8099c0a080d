"""The commands as a user meets them: what they print, where, and with which exit status."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from typer.testing import CliRunner

from warpsmith.cli import application

ROOT = Path(__file__).parents[2]
GRAPH = 'warpsmith graph 1\nx = input "x" f32[4, 8]\ny = reduce sum x axes[1]\noutput "y" y\n'


def run(*arguments: object) -> Any:
    return CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)


def run_process(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **options.pop("env", {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(
        [sys.executable, "-m", "warpsmith", *map(str, arguments)], env=environment, text=True, **options
    )


def problem_in(folder: Path, body: str = "return (x * 2).sum(1)", shape: str = "4, 40", name: str = "p") -> Path:
    path = folder / f"{name}.py"
    path.write_text(
        f"import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        {body}\n"
        f"def get_inputs():\n    return [torch.randn({shape})]\ndef get_init_inputs():\n    return []\n"
    )
    return path


def errors_of(stderr: str) -> list[str]:
    return [line for line in stderr.splitlines() if not line.startswith("[")]


def test_optimize_verifies_exports_and_says_that_nothing_was_timed(tmp_path: Path) -> None:
    result = run("optimize", problem_in(tmp_path), "-o", tmp_path / "out", "--device", "sim", "--budget", "2m")
    assert result.exit_code == 0
    assert "accepted on the simulator" in result.stdout
    assert "nothing was timed" in result.stdout
    assert "verifying" in result.stderr
    assert json.loads((tmp_path / "out" / "verdict.json").read_text())["level"] == "full"


def test_a_problem_that_prints_does_not_spoil_the_json(tmp_path: Path) -> None:
    result = run("optimize", problem_in(tmp_path, "print('hello'); return x + 1"), "--json", "--device", "sim")
    found = json.loads(result.stdout)
    assert (found["outcome"], found["speedup"], found["fallbacks"], found["export"]) == ("accepted", None, [], None)
    assert "hello" in result.stderr


def test_no_huge_input_is_made_without_a_gpu(tmp_path: Path) -> None:
    terabyte = problem_in(tmp_path, "return x.softmax(-1)", "1 << 28, 1024")
    assert run("explain", terabyte, "--device", "sim").exit_code == 0
    result = run("optimize", terabyte, "-o", tmp_path / "out", "--device", "sim", "--json")
    assert result.exit_code == 0
    assert "smaller shape" in json.loads(result.stdout)["verdict"]["simulated"]


def test_explain_goes_on_after_a_bad_problem(tmp_path: Path) -> None:
    good, mixed = problem_in(tmp_path), problem_in(tmp_path, "return (x + 1).mode().values * 2", name="mixed")
    result = run("explain", good, tmp_path / "absent.py", mixed, "--json")
    first, second, third = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 2
    assert (first["problem"], first["fallbacks"]) == (str(good), [])
    assert first["parts"][0]["roofline"]["bytes"] == 4 * (4 * 40 + 4)
    assert "No such file" in second["error"]
    assert [operator.split(".")[1] for operator in third["fallbacks"]] == ["mode"]


def test_explain_gives_each_regions_share_of_the_time(tmp_path: Path) -> None:
    problem = problem_in(tmp_path, "return x.sum(0).mode().values * 2", "30000, 500")
    parts = json.loads(run("explain", problem, "--json").stdout)["parts"]
    summing, doubling = (region["estimated_share"] for part in parts for region in part["regions"])
    assert summing > 0.8
    assert summing + doubling == pytest.approx(1)
    assert f"{summing:.1%} of all regions" in run("explain", problem).stdout


def test_explain_says_why_regions_are_apart(tmp_path: Path) -> None:
    text = run("explain", problem_in(tmp_path, "return x - x.sum(0) - x.amax(1, True)", "300, 500")).stdout
    assert "region 2" in text
    assert "not fused" in text


@pytest.mark.parametrize(
    ("form", "expected"),
    [("graph", "warpsmith graph 1"), ("schedule", "warpsmith schedule 1"), ("cuda", "__global__"), ("ptx", ".entry")],
)
def test_explain_shows_each_form(tmp_path: Path, form: str, expected: str) -> None:
    assert expected in run("explain", problem_in(tmp_path), "--show", form).stdout


def test_generated_code_is_a_candidate_for_its_problem(tmp_path: Path) -> None:
    problem = tmp_path / "norm.py"
    problem.write_text(
        "import torch\nModel = torch.nn.BatchNorm1d\n"
        "def get_inputs():\n    return [torch.randn(9, 4)]\ndef get_init_inputs():\n    return [4]\n"
    )
    assert run("optimize", problem, "-o", tmp_path / "out", "--no-baselines").exit_code == 0
    (tmp_path / "shown.ptx").write_text(run("explain", problem, "--show", "ptx").stdout)
    for candidate in ("out/kernel.cu", "shown.ptx"):
        result = run("judge", problem, tmp_path / candidate)
        assert result.exit_code == 0, result.output


def test_the_example_candidate_is_judged_as_it_says(tmp_path: Path) -> None:
    problem, candidate = ROOT / "examples" / "row_max.py", ROOT / "examples" / "row_max.cu"
    assert run("judge", problem, candidate).exit_code == 0
    (tmp_path / "drops.cu").write_text(candidate.read_text().replace("= larger(", "= fmaxf("))
    rejected = run("judge", problem, tmp_path / "drops.cu")
    assert rejected.exit_code == 1
    assert "nan" in rejected.stdout.lower()


def test_a_schedule_is_printed_edited_and_run(tmp_path: Path) -> None:
    twice, thrice = problem_in(tmp_path), problem_in(tmp_path, "return (x * 3).sum(1)", name="thrice")
    printed = run("explain", twice, "--show", "schedule").stdout
    schedule = tmp_path / "edited.txt"
    schedule.write_bytes(b"\xef\xbb\xbf" + printed.replace("f32 2.0", "f32 3.0").replace("\n", "\r\n").encode())

    right = run("optimize", thrice, "--schedule", schedule, "-o", tmp_path / "right", "--no-baselines")
    assert right.exit_code == 0
    assert "f32 3.0" in (tmp_path / "right" / "schedule.txt").read_text()
    wrong = run("optimize", twice, "--schedule", schedule, "-o", tmp_path / "wrong")
    assert wrong.exit_code == 1
    assert "rejected" in wrong.stdout
    assert not (tmp_path / "wrong").exists()

    schedule.write_text(printed.replace("load in0", "load nowhere"))
    line = 1 + printed[: printed.index("load in0")].count("\n")
    illegal = run("optimize", twice, "--schedule", schedule)
    assert illegal.exit_code == 2
    assert f"edited.txt:{line}:" in illegal.stderr


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        ("return x +", [], "p.py:4:19: loading the file failed with SyntaxError"),
        ("raise KeyError('oops')", [], "p.py:4: running the model failed with KeyError: 'oops'"),
        ("return x if x.sum() > 0 else -x", [], "p.py:4: the control flow depends on a tensor's values"),
        ("return x.mode().values + 1", ["--no-fallback"], "aten.mode"),
        ("return x.mode().values + 1", ["-o", "never"], "an export holds only warpsmith's kernels"),
        ("return x + 1", ["--schedule", "absent.txt"], "can't read absent.txt: No such file"),
        ("return x + 1", ["-o", __file__], "is not a folder"),
        ("return x + 1", ["-o", "caf\udce9"], "is not UTF-8"),
    ],
)
def test_bad_input_gets_one_message(tmp_path: Path, body: str, options: list[str], cause: str) -> None:
    result = run("optimize", problem_in(tmp_path, body), *options)
    [message] = errors_of(result.stderr)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message.startswith("warpsmith: error: ")
    assert cause in message


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.py", "class Model: pass", "defines no get_inputs"),
        ("P.PY", "", "defines no Model"),
        ("p.graph", GRAPH.replace("sum", "some"), "p.graph:3:12:"),
        ("p.graph", "", "p.graph:1:1:"),
        ("p.pt2", "text", "p.pt2 can't be loaded"),
    ],
)
def test_a_bad_file_gets_one_message(tmp_path: Path, name: str, text: str, cause: str) -> None:
    (tmp_path / name).write_text(text)
    result = run("optimize", tmp_path / name, "--json")
    assert (result.exit_code, len(errors_of(result.stderr))) == (2, 1)
    assert cause in json.loads(result.stdout)["error"]


def test_a_symbolic_size_takes_its_value_from_an_option(tmp_path: Path) -> None:
    path = tmp_path / "p.graph"
    path.write_text(GRAPH.replace("x = ", "size n in [1, 64]\nx = ").replace("[4, 8]", "[n, 8]"))
    assert json.loads(run("explain", path, "--size", "n=10", "--json").stdout)["parts"][0]["roofline"]["bytes"] == 360
    assert "x: f32[5, 8]" in run("optimize", path, "--size", "n=5", "--json").stdout
    for size, cause in [("n=65", "outside its range"), ("m=1", "no symbolic size m"), ("n", "like n=256")]:
        assert cause in run("optimize", path, "--size", size).stderr


def test_a_problem_imports_the_modules_beside_it(tmp_path: Path) -> None:
    (tmp_path / "beside_the_problem.py").write_text("def shifted(x):\n    return x + 1\n")
    problem = problem_in(tmp_path, "import beside_the_problem; return beside_the_problem.shifted(x)")
    assert "add(" in run("explain", problem, "--show", "graph").stdout


@pytest.mark.parametrize("budget", ["soon", "-1s", "nan", "5x", ""])
def test_a_budget_is_a_length_of_time(budget: str) -> None:
    result = run("optimize", "p.py", f"--budget={budget}")
    assert result.exit_code == 2
    assert "is not a length of time" in result.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_gpu_is_undecided(tmp_path: Path) -> None:
    result = run("optimize", problem_in(tmp_path), "--device", "cuda")
    assert result.exit_code == 3
    assert "no GPU" in result.stderr


def test_a_missing_nvrtc_is_undecided_and_doctor_names_it(tmp_path: Path) -> None:
    (tmp_path / "p.graph").write_text(GRAPH)
    without = {"WARPSMITH_NVRTC": str(tmp_path / "libnvrtc.so")}
    result = run_process("optimize", tmp_path / "p.graph", env=without)
    [message] = errors_of(result.stderr)
    assert result.returncode == 3
    assert "NVRTC" in message

    doctor = run_process("doctor", "--json", env=without)
    [missing] = [part for part in json.loads(doctor.stdout)["components"] if part["required"] and not part["found"]]
    assert (doctor.returncode, missing["name"]) == (3, "nvrtc")
    assert "pip install" in missing["remedy"]
    assert run("doctor").exit_code == 0


def test_a_full_disk_for_the_result_is_one_message() -> None:
    with open("/dev/full", "w") as full:
        result = run_process("doctor", stdout=full)
    assert result.returncode == 3
    assert errors_of(result.stderr) == ["warpsmith: error: can't write to standard output: No space left on device"]


def test_a_damaged_cache_heals(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("WARPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "p.graph").write_text(GRAPH)

    def from_cache() -> bool:
        found = json.loads(run("optimize", tmp_path / "p.graph", "--json", "--device", "sim").stdout)
        assert found["outcome"] == "accepted"
        return bool(found["from_cache"])

    assert [from_cache(), from_cache()] == [False, True]
    for entry in (tmp_path / "cache").rglob("*"):
        if entry.is_file():
            entry.write_bytes(entry.read_bytes()[:-9] + b"damaged")
    assert [from_cache(), from_cache()] == [False, True]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_optimize_on_a_gpu_shows_the_times() -> None:
    result = run("optimize", ROOT / "examples" / "add_rmsnorm.py")
    print(result.stderr, result.stdout)
    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()[2:6]] == [
        "time",
        "eager",
        "torch.compile",
        "roofline",
    ]


@pytest.mark.parametrize(("mode", "result"), [("jvp", "out0.tangent"), ("vjp", "in0.grad")])
def test_explain_prints_a_derivative_that_is_a_problem_too(tmp_path: Path, mode: str, result: str) -> None:
    shown = run("explain", problem_in(tmp_path, "return x.softmax(1)"), "--derivative", mode, "--show", "graph")
    assert f'output "{result}"' in shown.stdout
    (tmp_path / "derived.txt").write_text(shown.stdout)
    assert run("optimize", tmp_path / "derived.txt", "-o", tmp_path / "out", "--device", "sim").exit_code == 0
    refused = run("explain", problem_in(tmp_path, "return x.mode(1).values"), "--derivative", mode)
    assert refused.exit_code != 0 and "aten.mode" in refused.stderr
