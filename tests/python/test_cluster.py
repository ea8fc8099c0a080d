import json
import subprocess
import sys
from pathlib import Path

import pytest

from suite_support import PROBLEM, run, write
from warpsmith import _engine
from warpsmith.devices import open_device
from warpsmith.problems.loading import load_problem
from warpsmith.workers.host import save_binaries

pytest.importorskip("ray")


def test_a_killed_node_loses_nothing():
    benchmark = Path(__file__).parents[2] / "benchmarks/cluster.py"
    printed = subprocess.run([sys.executable, benchmark, "--count", "60"], stdout=subprocess.PIPE, check=True).stdout
    found = json.loads(printed.splitlines()[-1])
    assert (found["results"], found["lost"], found["misjudged"]) == (60, 0, 0)


def test_what_another_node_compiled_is_not_compiled_again(tmp_path, monkeypatch):
    from warpsmith.workers.cluster import build

    monkeypatch.setenv("WARPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    graph = load_problem(write(tmp_path, {"p.py": PROBLEM}) / "p.py").graph
    device, options = open_device("sim"), _engine.TuneOptions()
    binaries = build(_engine.Rehearsal(graph, device, options).winners())
    assert binaries
    assert not (tmp_path / "cache").exists()

    def files():
        return {path.name: path.stat().st_ino for path in (tmp_path / "cache/binaries").iterdir()}

    save_binaries(binaries)
    saved = files()
    assert _engine.tune(graph, device, options).verdict.accepted
    assert files() == saved


def test_a_bad_address_is_named(tmp_path):
    result = run("bench", write(tmp_path, {"p.py": PROBLEM}), "--ray", "nowhere")
    assert (result.exit_code, "HOST:PORT" in result.stderr) == (2, True)
