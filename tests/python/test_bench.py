import json
import time
from pathlib import Path

import pytest
import torch

from suite_support import PROBLEM, RIGHT, WRONG, bench, outcomes, run, start, write
from warpsmith import InputError
from warpsmith.problems.loading import load_problem
from warpsmith.suite.reading import find_solutions, read_suite
from warpsmith.workers.compiling import compile_ahead


def test_the_compiler_goes_on_past_broken_problems_and_a_second_run_repeats_nothing(tmp_path):
    dies_once = f"import os\nif not os.path.exists({str(tmp_path / 'died')!r}):\n"
    dies_once += f"    os.mkdir({str(tmp_path / 'died')!r})\n    os.kill(os.getpid(), 9)\n"
    uses_helper = "from helper import factor\nassert factor == {}\n" + PROBLEM
    leaves_tf32_on = "assert not torch.backends.cuda.matmul.allow_tf32\ntorch.backends.cuda.matmul.allow_tf32 = True\n"
    files = {
        "a/good.py": uses_helper.format(1) + leaves_tf32_on,
        "a/helper.py": "factor = 1",
        "b/good.py": uses_helper.format(2) + leaves_tf32_on,
        "b/helper.py": "factor = 2",
        "dies_once.py": dies_once + PROBLEM,
        "prose.py": "this is no Python",
        "sorts.py": PROBLEM.replace("x * 2", "torch.linalg.svdvals(x.view(8, 8))"),
    }
    suite, results = write(tmp_path / "suite", files), tmp_path / "results.jsonl"
    first = bench(suite, "-o", results)
    assert {problem: outcome for (problem, _), outcome in outcomes(first).items()} == {
        "a/good": "accepted",
        "b/good": "accepted",
        "dies_once": "accepted",
        "prose": "invalid",
        "sorts": "invalid",
    }
    assert "prose.py:1" in first["results"][3]["reason"]
    assert "fallback is off" in first["results"][4]["reason"]
    assert (first["correct"], first["loosely_correct"], first["pass_at_k"]) == (3, 3, {"1": 0.6})
    assert (first["baselines"], first["roofline_share"], first["own_share"]) == ({}, None, 1)

    saved = results.read_bytes()
    assert outcomes(bench(suite, "-o", results)) == outcomes(first)
    assert results.read_bytes() == saved

    write(suite, {"prose.py": "import time\ntime.sleep(60)"})
    assert outcomes(bench(suite, "-o", results, "--time-limit", 0, status=3))["prose", "warpsmith"] == "pending"
    hung = bench(suite, "-o", results, "--only", "pro*", "--timeout", "0.2s")
    assert [row["reason"] for row in hung["results"]] == ["loading did not finish within 0.2 s"]


def test_a_killed_run_keeps_what_it_finished_and_counts_nothing_twice(tmp_path):
    suite = write(tmp_path / "KernelBench", {"level1/1_Twice.py": PROBLEM, "level1/10_Unsolved.py": PROBLEM})
    solutions = {f"level_1_problem_1_sample_{n}_kernel.cu": WRONG.replace("* 3", f"* {n + 3}") for n in range(6)}
    solutions |= {"1_Twice/right.cu": RIGHT, "1_Twice/same.cu": RIGHT, "1_Twice/no_launch.cu": RIGHT[3:], "2_x.cu": ""}
    solutions |= {"1_Twice/right.json": {"usage": {"input_tokens": 30, "output_tokens": 12}}}
    results = tmp_path / "results.jsonl"
    arguments = suite, "--solutions", write(tmp_path / "solutions", solutions), "-o", results

    def finished():
        lines = results.read_text().split("\n")[:-1] if results.exists() else []
        return [line for line in lines if "finished" in json.loads(line)]

    with start("bench", *arguments, "--device", "sim", "--workers", 1) as process:
        while not finished() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
        # Its worker holds the pipes until it has followed.
        process.communicate(timeout=60)
    before = finished()
    assert 0 < len(before) < 9

    summary = bench(*arguments)
    assert finished()[: len(before)] == before
    assert len(finished()) == 9
    assert summary["outcomes"] == {"accepted": 2, "invalid": 1, "missing": 1, "rejected": 6}
    assert (summary["problems"], summary["correct"], summary["tokens_per_success"]) == (2, 1, 42)
    assert summary["pass_at_k"]["1"] == pytest.approx(2 / 9 / 2)
    assert "such as 2_x.cu" in summary["stderr"]
    twins = [json.loads(line)["verdict"] for line in finished() if json.loads(line)["outcome"] == "accepted"]
    assert twins[0]["seed"] == twins[1]["seed"]


def test_solutions_can_be_required_to_run_an_instruction(tmp_path):
    suite = write(tmp_path / "suite", {"a.py": PROBLEM, "a.cu": RIGHT})
    (row,) = bench(suite, "--solutions", suite, "--require", "mma", "-o", tmp_path / "r")["results"]
    assert row["reason"] == "own_work: mma is required, and no such instruction ran"


DEFINITION = {
    "name": "scale",
    "op_type": "scale",
    "axes": {"M": {"type": "var"}, "N": {"type": "const", "value": 8}},
    "inputs": {
        "x": {"shape": ["M", "N"], "dtype": "float32"},
        "order": {"shape": ["M"], "dtype": "int32"},
        "factor": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["M", "N"], "dtype": "float32"}},
    "reference": "def run(x, order, factor):\n    return x[order] * factor",
}
WORKLOAD = {
    "uuid": "u1",
    "axes": {"M": 3},
    "inputs": {
        "x": {"type": "random"},
        "order": {"type": "safetensors", "path": "blob/order.safetensors", "tensor_key": "order"},
        "factor": {"type": "scalar", "value": 1.5},
    },
}
LINE = json.dumps({"definition": "scale", "solution": None, "workload": WORKLOAD, "evaluation": None})


def test_flashinfer_bench_solutions_are_judged_and_traced(tmp_path):
    from safetensors.torch import save

    def solution(name, code, **spec):
        sources = [{"path": "main.py", "content": code}, {"path": "parts.py", "content": "one = 1"}]
        spec = {"language": "python", "entry_point": "main.py::run", **spec}
        return {"name": name, "definition": "scale", "author": "a", "spec": spec, "sources": sources}

    in_place = "from parts import one\ndef run(x, order, factor, y):\n    y.copy_(x[order] * factor * one)"
    files = {
        "definitions/scale/scale.json": DEFINITION,
        "workloads/scale.jsonl": f"{LINE}\n{{broken\n{LINE.replace('scale', 'absent')}\n",
        "blob/order.safetensors": save({"order": torch.tensor([2, 0, 1], dtype=torch.int32)}),
        "solutions/a.json": solution("in_place", in_place),
        "solutions/b.json": solution(
            "unordered", "def run(x, o, f):\n    return x * f", destination_passing_style=False
        ),
        "solutions/c.json": solution("escapes", "") | {"sources": [{"path": "../x.py", "content": ""}]},
    }
    suite, traces = write(tmp_path / "set", files), tmp_path / "traces.jsonl"
    summary = bench(suite, "--solutions", suite / "solutions", "--quick", "--traces", traces, "-o", tmp_path / "r")
    assert outcomes(summary) == {
        ("scale/u1", "in_place"): "accepted",
        ("scale/u1", "unordered"): "rejected",
        ("scale/u1", "escapes"): "invalid",
        ("workloads/scale.jsonl:2", ""): "invalid",
        ("workloads/scale.jsonl:3", ""): "invalid",
    }
    written = [json.loads(line) for line in traces.read_text().splitlines()]
    assert [(trace["definition"], trace["workload"]) for trace in written] == [("scale", WORKLOAD)] * 3
    assert [trace["evaluation"]["status"] for trace in written] == ["PASSED", "INCORRECT_NUMERICAL", "COMPILE_ERROR"]


ATREX = {
    "data/operator_importance.json": {"operators": {"pick": {"importance_score": 0.6}}},
    "data/pick/reference.py": "import torch\nclass Model(torch.nn.Module):\n"
    "    def __init__(self, limit):\n        super(Model, self).__init__()\n        self.limit = limit\n"
    "    def forward(self, x, rows):\n        return {'out': x[rows].clamp(max=self.limit), 'all': x + 1}\n",
    "data/pick/input.py": "import torch\ndef _make_inputs(n):\n"
    "    return {'rows': torch.arange(n, device='cuda').flip(0), 'x': torch.randn(n, 4, device='cuda')}\n",
    "data/pick/shapes.json": {
        "0": {"init_kwargs": {"limit": float("inf")}, "input_kwargs": {"n": 5}},
        "1": {"init_kwargs": "none"},
    },
}


def test_atrex_bench_shapes_share_their_operators_weight(tmp_path):
    listing = read_suite(write(tmp_path / "atrex", ATREX))
    assert [(entry.name, entry.weight) for entry in listing.entries] == [("pick/0", 0.3), ("pick/1", 0.3)]
    assert "'init_kwargs' must be an object" in listing.entries[1].error

    reordered = ATREX["data/pick/reference.py"].replace("{'out'", "{'all': x + 1, 'out'")
    solutions = write(tmp_path / "out", {"pick_triton/generated_kernel.py": reordered})
    summary = bench(tmp_path / "atrex", "--solutions", solutions, "--quick", "-o", tmp_path / "r")
    assert outcomes(summary) == {("pick/0", "pick_triton/generated_kernel.py"): "accepted", ("pick/1", ""): "invalid"}
    assert summary["quickly_checked"] == 1


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{text}\n\n".replace("\n", "\r\n").encode(),
        lambda text: text.replace('"M": 3', '"M": 3.0').encode(),
    ],
)
def test_suite_files_mean_the_same_however_they_are_saved(tmp_path, saved):
    files = {"definitions/scale.json": json.dumps(DEFINITION, indent=1), "workloads/scale.jsonl": LINE + "\n"}
    plain = read_suite(write(tmp_path, files)).entries
    again = read_suite(write(tmp_path, {name: saved(text) for name, text in files.items()})).entries
    assert [(entry.name, entry.file) for entry in again] == [("scale/u1", plain[0].file)]


def test_a_manifest_gives_weights_and_names_its_bad_entries(tmp_path):
    problems = [{"file": "ops\\a.py", "weight": 3}, {"file": "b.py", "weight": "0,5"}, "c.py"]
    entries = read_suite(write(tmp_path, {"suite.json": {"problems": problems}})).entries
    assert (entries[0].name, entries[0].weight) == ("ops/a", 3)
    assert 'problem 2: a weight must be a number, 0 or more, not "0,5"' in entries[1].error
    assert "problem 3: expected an object" in entries[2].error
    with pytest.raises(InputError, match="has version 2"):
        read_suite(write(tmp_path, {"suite.json": {"version": 2}}))


def test_a_solution_belongs_to_the_longest_name_in_its_path(tmp_path):
    listing = read_suite(write(tmp_path / "suite", dict.fromkeys(["norm.py", "norm_big/problem.py"], PROBLEM)))
    names = ["norm_v2.cu", "run/norm_big.cu", "norm_big/0.py", "normal.cu", "notes.txt"]
    found = find_solutions(write(tmp_path / "solutions", dict.fromkeys(names, "")), listing)
    assert {problem: [solution.name for solution in solutions] for problem, solutions in found.items()} == {
        "norm": ["norm_v2.cu"],
        "norm_big": ["norm_big/0.py", "run/norm_big.cu"],
    }
    assert listing.warnings == ["1 of the solutions are for no problem here, such as normal.cu"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "can't read absent"),
        (["empty"], "holds no problems"),
        (["suite", "--solutions", "absent"], "not a folder of solutions"),
        (["suite", "--level", "3"], "has no level3"),
        (["suite", "--only", "b*"], "no problem is named like 'b*'"),
        (["suite", "--solutions", "suite", "--require", "magic"], "'magic' can't be required"),
        (["suite", "--require", "mma"], "need --solutions"),
        (["suite", "--workers", "0"], "at least one worker"),
        (["suite", "-o", "suite/a.py"], "is no file of results"),
        (["suite", "-o", "gpu.jsonl"], "holds results from H100"),
    ],
)
def test_bad_usage_names_its_cause_and_changes_nothing(tmp_path, monkeypatch, arguments, cause):
    on_gpu = {"version": 1, "problem": "a", "candidate": "c", "key": "", "outcome": "undecided", "device": "H100"}
    monkeypatch.chdir(write(tmp_path, {"suite/a.py": PROBLEM, "empty/notes.txt": "", "gpu.jsonl": on_gpu}))
    result = run("bench", *arguments, "--device", "sim")
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    assert Path("suite/a.py").read_text() == PROBLEM


def test_the_baseline_is_compiled_before_it_first_runs(tmp_path, monkeypatch):
    events = []

    def compiler(graph, _):
        events.append("compiled")
        return lambda *tensors: events.append("ran") or graph(*tensors)

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compiler)
    problem = load_problem(write(tmp_path, {"p.py": PROBLEM}) / "p.py")
    compiled = compile_ahead(problem, problem.source.make_model())
    assert events == ["compiled"]
    with torch.no_grad():
        assert compiled(torch.ones(64)).tolist() == [2] * 64
    assert events == ["compiled", "ran"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_compiler_and_solutions_are_timed(tmp_path):
    suite = write(tmp_path / "suite", {"a.py": PROBLEM.replace("64", "1 << 24"), "a.cu": RIGHT})
    for more in (["--compile"], ["--solutions", suite]):
        result = run("bench", suite, *more, "--workers", 2, "-o", tmp_path / more[0], "--json")
        summary = json.loads(result.stdout)
        assert summary["correct"] == summary["loosely_correct"] == 1
        assert 0 < summary["roofline_share"] <= 1
        assert set(summary["results"][0]["speedups"]) == ({"eager", "compile"} if len(more) == 1 else {"eager"})
