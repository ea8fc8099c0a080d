import json

import pytest
import torch
from typer.testing import CliRunner

from warpsmith import cli
from warpsmith.backend import parts

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(64, 160), torch.nn.Linear(160, 40)

    def forward(self, x):
        return self.second(self.first(x).relu()).softmax(-1)

def get_inputs():
    return [torch.randn(1, 64)]

def get_init_inputs():
    return []
"""


def run(*arguments):
    return CliRunner().invoke(cli.application(), [*map(str, arguments), "--device", "sim"])


@pytest.fixture(scope="module")
def lowered(tmp_path_factory):
    problem = tmp_path_factory.mktemp("megakernel") / "problem.py"
    problem.write_text(PROBLEM)
    return problem, run("explain", problem, "--show", "megakernel").stdout


def test_the_judge_accepts_a_problems_megakernel(lowered, tmp_path):
    problem, text = lowered
    assert "prefetches(" in text
    (tmp_path / "one.txt").write_text(text)
    result = run("judge", problem, tmp_path / "one.txt", "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["outcome"] == "accepted"


def test_a_megakernel_that_lacks_a_wait_is_refused_at_its_line(lowered, tmp_path):
    problem, text = lowered
    start = text.index(" waits(")
    (tmp_path / "one.txt").write_text(text[:start] + text[text.index(")", start) + 1 :])
    result = run("judge", problem, tmp_path / "one.txt")
    assert result.exit_code == 2
    assert f"one.txt:{len(text[:start].splitlines())}:5: task" in result.stderr


def test_the_backend_makes_one_task_of_a_norm_a_projection_and_a_rotation_into_a_cache(monkeypatch):
    def step(x, weight, out, angles, cache, length):
        keys = (torch.nn.functional.rms_norm(x, [64]) @ weight.T).view(4, 16)
        turned = keys * angles.cos() + torch.cat([-keys[:, 8:], keys[:, :8]], -1) * angles.sin()
        cache.index_copy_(0, length, turned.view(1, 64))
        length += 1
        return cache.sum(0).tanh() @ out

    torch.manual_seed(0)
    given = [torch.randn(shape) for shape in [(1, 64), (64, 64), (64, 24), (16,), (40, 64)]] + [torch.tensor([3])]
    copies = [x.clone() for x in given]
    compiled = torch.compile(
        step, backend="warpsmith", options={"device": "sim", "schedule": "megakernel", "fallback": False}
    )
    made, tune = [], parts.tune
    monkeypatch.setattr(parts, "tune", lambda *arguments: made.append(tune(*arguments)) or made[-1])
    for _ in range(2):
        torch.testing.assert_close(compiled(*given), step(*copies), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(given, copies, rtol=1e-4, atol=1e-4)
    (tuned,) = made
    assert tuned.schedule.count("\nmegakernel threads") == 1
    regions = [region.summary for region in tuned.regions if " rows of " in region.summary]
    assert regions == ["sum of 32 rows of 64", "sum of 64 rows of 40", "sum of 24 rows of 64"]
