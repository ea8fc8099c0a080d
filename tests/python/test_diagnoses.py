"""Failures' codes: those of stored records that have none, and those that a candidate might try to choose.

tests/stored holds files that the first release wrote. Its failures.jsonl has that release's sentences, each with the
class and the reward that it got in the accepted verdict there, from the engine as it was before failures had codes.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import warpsmith
from suite_support import PROBLEM
from warpsmith import _engine
from warpsmith.judging.runner import candidate_step

STORED = Path(__file__).parent.parent / "stored"


def rows_of(name):
    return [json.loads(line) for line in (STORED / name).read_text().splitlines()]


def paid(verdict, form="cuda"):
    fields = {"version": 1, "problem": "p", "candidate": "c", "key": "", "outcome": "pending", "form": form}
    record = _engine.parse_record(json.dumps(fields | {"verdict": verdict}))
    return record.failure, _engine.reward_of(record, [], 0, False)


def migrated(verdict):
    return json.loads(_engine.parse_verdict(json.dumps(verdict)).to_json())


def test_released_verdicts_keep_every_field_and_their_rewards():
    right, wrong = (row["verdict"] for row in rows_of("results.jsonl")[2:])
    for old in (right, wrong, json.loads((STORED / "verdict.json").read_text())):
        new = migrated(old)
        assert migrated(new) == new
        gates = [{name: gate[name] for name in old["gates"][0]} for gate in new["gates"]]
        assert {name: new[name] for name in old} | {"gates": gates} == old
    assert paid(right) == paid(right, "python") == ("none", 1)
    assert (paid(wrong), paid(wrong, "python")) == (("values", pytest.approx(0.35 + 0.1 / 11)), ("values", 0.15))
    assert migrated(wrong)["diagnosis"] == {"code": "values", "symptoms": ["zeros"], "pattern": "signed", "excerpt": ""}


@pytest.mark.parametrize("row", rows_of("failures.jsonl"), ids=lambda row: row["failure"])
def test_a_released_sentence_is_paid_as_it_was_and_is_read_only_once(row):
    verdict = rows_of("results.jsonl")[2]["verdict"]
    next(gate for gate in verdict["gates"] if gate["name"] == row["gate"]["name"]).update(row["gate"])
    reworded = migrated(verdict)
    for gate in reworded["gates"]:
        gate["detail"] = "k.cu does not compile"
    assert paid(verdict) == paid(reworded) == (row["failure"], pytest.approx(row["reward"]))


def test_released_sentences_give_the_share_of_own_work_and_degeneracy():
    verdict = rows_of("results.jsonl")[2]["verdict"]
    assert (migrated(verdict)["own_share"], migrated(verdict)["degenerate"]) == (1, False)
    verdict["warnings"] = ["the problem is degenerate: on inputs like its own, the output hardly depends on the input"]
    own_work = next(gate for gate in verdict["gates"] if gate["name"] == "own_work")
    for detail, share in [("62.5% of its GPU time is in its own kernels", 0.625), ("it needs a GPU", None)]:
        own_work["detail"] = detail
        assert (migrated(verdict)["own_share"], migrated(verdict)["degenerate"]) == (share, True)


def test_a_released_store_and_results_keep_their_classes(tmp_path):
    records = _engine.Results(str(STORED / "results.jsonl")).records()
    assert [record.failure for record in records] == ["values", "none"]
    stored = _engine.stored_records(shutil.copy(STORED / "store.sqlite", str(tmp_path)), 100)
    assert {(record.outcome, record.failure) for record in stored} >= {("rejected", "values"), ("accepted", "none")}


@pytest.mark.parametrize(
    "statement",
    [
        "raise ValueError('k.py does not compile')",
        "if True: raise RuntimeError('CUDA needs a GPU, and is out of memory')",
        "raise Undecided('why')",
        "raise KernelFault('race: why')",
        "error = InputError('why'); error.failure, error.symptoms = 'values', ['tail']; raise error",
    ],
)
def test_whatever_a_candidate_raises_is_a_runtime_failure(statement):
    with pytest.raises(_engine.InputError) as caught, candidate_step("k.py", "the call", torch.device("cpu")):
        exec(compile(statement, "k.py", "exec"), dict(vars(_engine)))
    assert (caught.value.failure, caught.value.symptoms) == ("runtime", ())


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("from warpsmith._engine import KernelFault\nraise KernelFault('race')", "compile"),
        ("import os\nprint('k.py does not compile', flush=True)\nos._exit(1)", "runtime"),
    ],
)
def test_a_code_comes_from_a_candidates_process_and_not_from_its_words(tmp_path, text, code):
    (tmp_path / "p.py").write_text(PROBLEM)
    (tmp_path / "k.py").write_text(text)
    verdict = warpsmith.judge(str(tmp_path / "p.py"), str(tmp_path / "k.py"), device="sim", level="quick")
    assert json.loads(verdict.to_json())["diagnosis"]["code"] == code
