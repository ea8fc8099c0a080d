"""benchmarks/atrex, on a suite of two operators in Atrex-Bench's form."""

import importlib
import json
from pathlib import Path
from typing import Any

import pytest
import torch

from suite_support import write

SLOTS = """
import torch

class Model(torch.nn.Module):
    def forward(self, key, value, key_cache, value_cache, slot_mapping):
        results = {"key_cache": key_cache.clone(), "value_cache": value_cache.clone()}
        for token, slot in enumerate(slot_mapping.tolist()):
            if slot >= 0:
                results["key_cache"].flatten(0, 1)[slot] = key[token]
                results["value_cache"].flatten(0, 1)[slot] = value[token] * FACTOR
        return results
"""
SLOTS_INPUTS = """
import torch

def _make_inputs(shape):
    rows = {name: torch.randn(shape, device="cuda") for name in ("key", "value")}
    caches = {name + "_cache": torch.zeros(5, 16, *shape[1:], device="cuda") for name in rows}
    return {**rows, **caches, "slot_mapping": torch.arange(shape[0], device="cuda")}
"""
ENDS = "import os, torch\nclass Model(torch.nn.Module):\n    def forward(self): os._exit(1)\n"


def suite_in(folder: Path, factor: int = 1) -> Path:
    weights = {"ends": {"importance_score": 0.2}, "reshape_and_cache": {"importance_score": 0.6}}
    shape = {"input_kwargs": {"shape": [9, 1, 8]}}
    files = {
        "data/operator_importance.json": json.dumps({"operators": weights}),
        "data/ends/reference.py": ENDS,
        "data/ends/input.py": "_make_inputs = dict",
        "data/ends/shapes.json": json.dumps({key: {"input_kwargs": {}} for key in "012"}),
        "data/reshape_and_cache/reference.py": SLOTS.replace("FACTOR", str(factor)),
        "data/reshape_and_cache/input.py": SLOTS_INPUTS,
        "data/reshape_and_cache/shapes.json": json.dumps(dict.fromkeys("012", shape)),
    }
    return write(folder, files)


@pytest.fixture
def run(monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/atrex")
    return importlib.import_module("run")


def test_a_run_outlives_a_crash_and_resumes(run: Any, tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    output = tmp_path / "results.jsonl"
    command = [str(suite_in(tmp_path)), "--device=sim", "--without=Inductor", "--without=eager", "-o", str(output)]
    assert run.main([*command, "--time-limit", "0"]) == 3
    assert run.main(command) == 0
    lines = output.read_text()
    assert run.main([*command, "--time-limit", "0"]) == 0
    assert output.read_text() == lines
    report = " ".join(capsys.readouterr().out.split())
    assert "reshape_and_cache (rewritten) 75.0% 1 of 1 right" in report
    assert "ends/small, warpsmith: it ended its process" in report


def test_a_rewritten_operator_is_held_to_the_original(run: Any, tmp_path: Path) -> None:
    case = run.cases_in(suite_in(tmp_path, factor=2))["reshape_and_cache"][0].small()
    result = importlib.import_module("measuring").measure(case, "eager", "sim", 0)
    assert result["failed"].startswith("result['value_cache'] is off by 0.5 in norm")


def test_results_too_small_for_the_suites_tolerance_still_count(run: Any) -> None:
    difference, x = importlib.import_module("measuring").difference, torch.tensor([1e-3, -torch.inf])
    assert difference(x * 1.01, x) is None
    assert "0 of 2 are out of tolerance" in difference(x * 2, x)
    assert difference(x * torch.nan, x) and difference(x.half(), x) and difference({"a": x}, {"b": x})
    assert difference(torch.tensor([1001]), torch.tensor([1000]))


def test_the_score_is_weighted_with_failures_as_zero(run: Any, tmp_path: Path) -> None:
    cases = run.cases_in(suite_in(tmp_path))
    rows = {
        "reshape_and_cache/0": {"microseconds": 10, "roofline": 8},
        "reshape_and_cache/1": {"failed": "no"},
        "ends/0": {"microseconds": 1, "roofline": 3},
    }
    results = {(name, "eager"): row | {"case": name, "contender": "eager", "card": ""} for name, row in rows.items()}
    report = " ".join(run.report(cases, results, ["eager"]).split())
    assert "all operators 3 of 6 55.0% the rewritten as zero 1 of 3 25.0% without the rewritten 1 of 3 100.0%" in report
    assert [case.operator[0] for case in run.in_turn(cases, None)] == list("rerree")


def test_the_roofline_has_the_cards_rates(run: Any) -> None:
    rates = importlib.import_module("measuring")._rates
    half = 4096 * 132 * 1980
    for dtype, flops in {"bf16": half, "fp8_e4m3": 2 * half, "fp32": half / 16}.items():
        assert rates("sim", dtype) == pytest.approx((3.35e6, flops))
