"""What a candidate can reach, and what a kept verdict depends on. tests/runtime/confine tries each mechanism."""

import json
import os
import platform
import subprocess
import sys

import pytest

from suite_support import PROBLEM, RIGHT, bench, outcomes, write
from warpsmith import _engine, judge
from warpsmith.problems.reads import reads_hold, watching_reads
from warpsmith.workers.jobs import File, Job, _judge_versions
from warpsmith.workers.judges import Judges
from warpsmith.workers.pool import open_pool

SCALED = "from _helper import FACTOR\n" + PROBLEM.replace("x * 2", "x * FACTOR")
REACHING = """
import os, pathlib, torch
from parts.factor import FACTOR

def attempt(action):
    try:
        return action()
    except OSError:
        return "refused"

here = pathlib.Path(__file__).parent
assert (here / "csrc" / "k.cu").read_text() and (here / "csrc" / ("k" + ".h")).exists()
assert sorted(os.listdir(here)) == ["csrc", "new.py", "parts"], os.listdir(here)
assert attempt(lambda: open({secret!r}).read()) == "refused"
assert attempt(lambda: os.listdir({cache!r})) == "refused"
assert "SOME_API_KEY" not in os.environ
attempt(lambda: open({problem!r}, "w").write("changed"))
attempt(lambda: open(os.path.join({cache!r}, "planted"), "w"))
class ModelNew(torch.nn.Module):
    def forward(self, x): return x * FACTOR
"""
# Runs a command as a strict container does: a seccomp filter refuses unshare (272) and Landlock (444).
WITH_NEITHER = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 2, 0, 272), (0x15, 1, 0, 444), (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@pytest.mark.parametrize("mechanism", ["auto", "landlock"])
def test_a_candidate_gets_the_files_that_it_names_and_no_others(tmp_path, monkeypatch, mechanism):
    monkeypatch.setenv("SOME_API_KEY", "made up")
    monkeypatch.setenv("WARPSMITH_CONFINEMENT", mechanism)
    try:
        _engine.confinement_mechanisms()
    except _engine.Undecided as error:
        pytest.skip(str(error))
    cache, problem = os.environ["WARPSMITH_CACHE_DIR"], tmp_path / "suite" / "problem.py"
    text = REACHING.format(secret=str(tmp_path / "own" / "notes.txt"), cache=cache, problem=str(problem))
    own = {"new.py": text, "notes.txt": "made up", "other.py": "", "csrc/k.cu": '#include "k.h"', "csrc/k.h": ""}
    write(tmp_path / "own", own | {"parts/factor.py": "from .two import FACTOR", "parts/two.py": "FACTOR = 2"})
    write(tmp_path, {"suite/problem.py": PROBLEM})
    verdict = judge(problem, tmp_path / "own" / "new.py", device="sim", level="quick", keep_warm=False)
    assert verdict.reason == ""
    assert problem.read_text() == PROBLEM
    assert "planted" not in os.listdir(cache)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has x86-64's numbers")
def test_a_machine_that_cannot_confine_refuses_python(tmp_path, monkeypatch):
    monkeypatch.delenv("WARPSMITH_CONFINEMENT", raising=False)
    write(tmp_path, {"problem.py": PROBLEM, "new.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    command = ["-m", "warpsmith", "judge", "problem.py", "new.py", "--device", "sim", "--json"]
    done = subprocess.run([sys.executable, "-c", WITH_NEITHER, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert "WARPSMITH_CONFINEMENT=none" in json.loads(done.stdout)["error"]
    assert not (tmp_path / "ran").exists()


def test_an_unconfined_verdict_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPSMITH_CONFINEMENT", "none")
    write(tmp_path, {"problem.py": PROBLEM, "k.cu": RIGHT})
    verdict = judge(tmp_path / "problem.py", tmp_path / "k.cu", device="sim", level="quick", keep_warm=False)
    assert "was not confined" in verdict.to_json()


def test_a_problem_gets_its_own_modules_as_they_are_now(tmp_path):
    write(tmp_path, {"k.cu": RIGHT, "a/problem.py": SCALED, "b/problem.py": SCALED, "b/_helper.py": "FACTOR = 5"})

    def is_accepted(folder):
        return judge(tmp_path / folder / "problem.py", tmp_path / "k.cu", device="sim", level="quick").accepted

    for factor, folder, expected in [(2, "a", True), (2, "b", False), (2, "a", True), (3, "a", False)]:
        write(tmp_path, {"a/_helper.py": f"FACTOR = {factor}"})
        assert is_accepted(folder) == expected


def test_bench_runs_again_what_read_a_file_that_has_changed(tmp_path):
    reading = "import pathlib\nFACTOR = int((pathlib.Path(__file__).parent / 'factor.txt').read_text())"
    kernel = '#include "factor.h"\n' + RIGHT.replace("* 2", "* FACTOR")
    names = ("header", "module", "data", "same")
    for name in names:
        write(tmp_path / "suite" / name, {"problem.py": SCALED, "_helper.py": reading, "factor.txt": "2"})
        write(tmp_path / "solutions" / name, {"0.cu": kernel, "factor.h": "#define FACTOR 2"})
    arguments = tmp_path / "suite", "--solutions", tmp_path / "solutions", "--quick"
    assert list(outcomes(bench(*arguments)).values()) == ["accepted"] * 4
    changes = {"suite/module/_helper.py": "FACTOR = 3", "suite/data/factor.txt": "3"}
    write(tmp_path, changes | {"solutions/header/factor.h": "#define FACTOR 3"})
    again = bench(*arguments)
    assert [problem for (problem, _), outcome in outcomes(again).items() if outcome == "accepted"] == ["same"]
    assert "1 results stand" in again["stderr"]


def test_a_remembered_reward_follows_the_problems_files(tmp_path):
    write(tmp_path, {"problem.py": SCALED, "_helper.py": "FACTOR = 2"})
    job, judges = Job(File(str(tmp_path / "problem.py")), File("k.cu", RIGHT.encode())), Judges(open_pool("sim", 1))
    try:
        assert [judges.submit(job).result()["outcome"] for _ in range(2)] == ["accepted"] * 2
        write(tmp_path, {"_helper.py": "FACTOR = 3"})
        assert (judges.submit(job).result()["outcome"], judges.submitted) == ("rejected", 2)
    finally:
        judges.pool.close()


def test_a_key_holds_the_modules_on_pythons_path(tmp_path, monkeypatch):
    write(tmp_path, {"a/tools/__init__.py": "from . import scale", "a/tools/scale.py": "from sizes import FACTOR"})
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/b:{tmp_path}/a")
    job, keys = Job(File("problem.py", PROBLEM.encode()), File("new.py", b"import tools")), []
    for factor in (2, 3, 2):
        write(tmp_path, {"b/sizes.py": f"FACTOR = {factor}"})
        keys.append(job.key())
    assert keys[0] == keys[2] != keys[1]


def test_a_key_holds_what_the_user_grants_a_candidate(tmp_path, monkeypatch):
    monkeypatch.delenv("WARPSMITH_CONFINEMENT", raising=False)
    job = Job(File("problem.py", PROBLEM.encode()), File("new.py", b"pass"))
    keys = [job.key()]
    monkeypatch.setenv("WARPSMITH_TOOLCHAIN", str(tmp_path))
    for text in ("#define N 1", "#define N 16"):
        write(tmp_path, {"include/tile.h": text})
        keys.append(job.key())
    assert job.key() == keys[-1]
    monkeypatch.setenv("WARPSMITH_CONFINEMENT", "none")
    assert len({*keys, job.key()}) == 4


@pytest.mark.parametrize("change", ["variable", "listing", "updated file"])
def test_a_result_follows_all_that_its_problem_read(tmp_path, monkeypatch, change):
    problem, reads = write(tmp_path, {"shards/0": "", "state": "1"}) / "problem.py", {}
    text = "import os; os.getenv('SOME_SIZE'); list((here / 'shards').glob('*')); open(here / 'state', 'r+').close()"
    with watching_reads(str(problem), reads):
        exec(text, {"__file__": str(problem), "here": tmp_path})
    assert reads_hold(str(problem), reads)
    if change == "variable":
        monkeypatch.setenv("SOME_SIZE", "8")
    else:
        write(tmp_path, {"shards/1" if change == "listing" else "state": "2"})
    assert not reads_hold(str(problem), reads)


def test_a_key_holds_the_judges_version(monkeypatch):
    job = Job(File("problem.py", PROBLEM.encode()))
    before = job.key()
    assert _engine.judge_version() in _judge_versions()
    monkeypatch.setattr("warpsmith.workers.jobs._judge_versions", lambda: ["another"])
    assert job.key() != before
