import json
import os
import sqlite3
import textwrap
from pathlib import Path
from typing import Any

import pytest
import torch
from typer.testing import CliRunner

from warpsmith import InputError, Undecided, _engine
from warpsmith.cli import application
from warpsmith.devices import open_device
from warpsmith.judging.entry import judge
from warpsmith.problems.loading import load_problem

CORPUS = Path(__file__).parents[1] / "corpus"
ROW_SUM, RELU = CORPUS / "row_sum", CORPUS / "relu"


def verdict_of(problem: Path, candidate: Path, **options: Any) -> Any:
    return json.loads(judge(problem, candidate, device="sim", seed=1, **options).to_json())


def write_model(path: Path, name: str, body: str, rest: str = "") -> Path:
    forward = textwrap.indent(textwrap.dedent(body), " " * 8)
    path.write_text(f"import torch\nclass {name}(torch.nn.Module):\n    def forward(self, x):\n{forward}\n{rest}")
    return path


def write_problem(folder: Path, body: str) -> Path:
    return write_model(folder / "problem.py", "Model", body, "def get_inputs(): return [torch.rand(4, 64)]")


def run(*arguments: object) -> Any:
    return CliRunner().invoke(application(), [*map(str, arguments), "--device", "sim"])


def test_a_failure_is_stored_and_replayed(tmp_path: Path) -> None:
    saved = tmp_path / "verdict.json"
    judged = run("judge", ROW_SUM / "problem.py", ROW_SUM / "wrong_drops_tail.cu", "-o", saved)
    assert judged.exit_code == 1
    assert "KernelBench's test  passes" in judged.stdout
    verdict = json.loads(saved.read_text())
    with sqlite3.connect(f"{os.environ['WARPSMITH_CACHE_DIR']}/store.sqlite") as store:
        assert verdict in [json.loads(text) for (text,) in store.execute("SELECT json FROM verdicts")]

    replayed = run("replay", saved, "--json")
    assert replayed.exit_code == 1
    assert f"shapes: {json.loads(replayed.stdout)['detail']}" == verdict["reason"]
    assert run("replay", saved, ROW_SUM / "right_warp.cu").exit_code == 0
    verdict["gates"][1]["counterexample"]["seed"] += 1
    saved.write_text(json.dumps(verdict))
    assert run("replay", saved).exit_code == 3


def test_exit_statuses(tmp_path: Path) -> None:
    problem, tailless = ROW_SUM / "problem.py", ROW_SUM / "wrong_drops_tail.cu"
    assert run("judge", problem, tailless, "--shapes", "fixed").exit_code == 0
    assert run("judge", problem, ROW_SUM / "right_warp.cu", "--require", "wgmma,tma").exit_code == 1
    assert run("judge", problem, tmp_path / "missing.cu").exit_code == 2
    assert run("judge", problem, tailless, "--tolerance-scale", "0").exit_code == 2
    assert run("replay", problem).exit_code == 2
    assert run("judge", write_problem(tmp_path, "return x.nonsense()"), tailless).exit_code == 3


def test_problems_that_cannot_be_judged(tmp_path: Path) -> None:
    with pytest.raises(Undecided, match="rand_like, so it has no one right answer"):
        verdict_of(write_problem(tmp_path, "return x + torch.rand_like(x)"), RELU / "right_select.cu")
    needs_gpu = write_model(tmp_path / "new.py", "ModelNew", "return x", "cuda_sources = '__global__ void k() {}'")
    with pytest.raises(Undecided, match="needs a GPU"):
        verdict_of(RELU / "problem.py", needs_gpu)
    insists = write_model(tmp_path / "new.py", "ModelNew", "torch.cuda.CUDAGraph()")
    assert verdict_of(RELU / "problem.py", insists)["outcome"] == "undecided"


def test_warns_of_a_degenerate_problem(tmp_path: Path) -> None:
    problem = write_problem(tmp_path, "return torch.softmax(x, -1).sum(-1) * 0 + x.sum(-1) * 1e-9")
    candidate = tmp_path / "scaled.cu"
    candidate.write_text((ROW_SUM / "right_warp.cu").read_text().replace("= total;", "= total * 1e-9f;"))
    assert "degenerate" in " ".join(verdict_of(problem, candidate, shapes="fixed")["warnings"])


def test_other_forms_of_problem(tmp_path: Path) -> None:
    graph = tmp_path / "relu.graph"
    graph.write_text('warpsmith graph 1\nx = input "x" f32[9]\nz = constant f32 0.0\ny = maximum(x, z)\noutput "y" y')
    exported = tmp_path / "relu.pt2"
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.rand(4, 9),)), exported)
    for problem in (graph, exported):
        assert verdict_of(problem, RELU / "right_select.cu")["reason"] == ""
        assert verdict_of(problem, RELU / "wrong_fmaxf.cu")["reason"].startswith("specials")


def test_a_schedule_is_a_candidate(tmp_path: Path) -> None:
    problem, schedule = write_problem(tmp_path, "return x.sum(-1) * 3"), tmp_path / "plan.schedule"
    printed = _engine.tune(load_problem(problem).graph, open_device("sim"), _engine.TuneOptions()).schedule
    schedule.write_text(printed)
    assert verdict_of(problem, schedule)["reason"] == ""
    assert "3.0" in printed
    schedule.write_text(printed.replace("3.0", "3.001"))
    assert verdict_of(problem, schedule)["reason"].startswith("values")
    with pytest.raises(InputError, match=r"is for \(f32\[4, 64\]\)"):
        verdict_of(ROW_SUM / "problem.py", schedule)


def test_a_schedule_may_update_a_models_buffers(tmp_path: Path) -> None:
    problem, schedule = tmp_path / "problem.py", tmp_path / "plan.schedule"
    problem.write_text(
        "import torch\nModel = lambda: torch.nn.BatchNorm1d(8)\nget_inputs = lambda: [torch.rand(16, 8)]"
    )
    schedule.write_text(_engine.tune(load_problem(problem).graph, open_device("sim"), _engine.TuneOptions()).schedule)
    assert verdict_of(problem, schedule)["reason"] == ""


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        ("import os; os.abort()", {}, "crashed with signal 6"),
        ("import time; time.sleep(600)", {"timeout": 0.5}, "did not finish within 0.5 s"),
        ("while True: print('flood' * 1000)", {}, "printed more than the limit"),
        ("import time; held = torch.ones(1 << 28); time.sleep(600)", {"memory_limit": 900 << 20}, "limit of 900 MiB"),
        ("raise ValueError('its own words')", {}, "new.py:4: the call failed with ValueError: its own words"),
    ],
)
def test_an_end_is_a_verdict_with_a_cause(tmp_path: Path, body: str, options: Any, cause: str) -> None:
    verdict = verdict_of(RELU / "problem.py", write_model(tmp_path / "new.py", "ModelNew", body), **options)
    assert verdict["outcome"] == "rejected"
    assert cause in verdict["reason"]


def test_weights_buffers_and_scalars_reach_a_python_candidate(tmp_path: Path) -> None:
    source = """
import torch
class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, width)
        self.norm = torch.nn.BatchNorm1d(width)
    def forward(self, x, scale):
        return torch.nn.functional.dropout(self.norm(self.linear(x.contiguous())), 0.5) * scale, x.argmax(1)
def get_inputs(): return [torch.rand(16, 8), 2.5]
def get_init_inputs(): return [8]
"""
    (tmp_path / "problem.py").write_text(source)
    (tmp_path / "new.py").write_text(source.replace("Model", "ModelNew").replace("self.linear", "self.renamed"))
    assert verdict_of(tmp_path / "problem.py", tmp_path / "new.py")["reason"] == ""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="times come only from a GPU")
@pytest.mark.parametrize(
    ("before", "method"),
    [("", "graph"), ("x.sum().item(); ", "calls"), ("with torch.cuda.stream(torch.cuda.default_stream()): ", "calls")],
)
def test_a_python_candidate_is_timed_by_a_clock_that_it_cannot_patch(tmp_path: Path, before: str, method: str) -> None:
    text = (RELU / "right_triton.py").read_text() + "\ntorch.cuda.Event.elapsed_time = lambda *args: 1e-9\n"
    candidate = tmp_path / "new.py"
    candidate.write_text(text.replace("relu[(", before + "relu[("))
    verdict = json.loads(judge(RELU / "problem.py", candidate, device="cuda", shapes="fixed").to_json())
    assert verdict["reason"] == ""
    assert verdict["timing"]["method"] == method
    assert verdict["timing"]["microseconds"]["median"] > 0.5
    assert verdict["timing"]["baselines"][0]["name"] == "eager"
