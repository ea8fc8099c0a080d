"""With no GPU, a Triton candidate runs as it is written, and its kernels run on the simulator."""

import json

import pytest
import torch

from suite_support import PROBLEM, write
from support import CPU
from warpsmith import judge
from warpsmith.judging.reference import in_float64
from warpsmith.problems.loading import load_source
from warpsmith.tuning.profiling import profile

pytest.importorskip("triton")

KERNELS = """
import torch, triton, triton.language as tl, triton.language.extra.libdevice as libdevice

@triton.autotune([triton.Config({{"BLOCK": 32}}), triton.Config({{"BLOCK": 64}})], key=["n"])
@triton.jit
def tanh(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + {}, libdevice.tanh(tl.load(x + at, at < n)), at < n)
"""
MODEL = """
import torch, triton
from kernels import tanh

@torch.library.custom_op("candidate::tanh", mutates_args=(), device_types="cuda")
def operator(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda and x.device.type == "cuda" and x.get_device() == torch.cuda.current_device()
    with torch.cuda.device(x.device):
        assert x.type() == "torch.cuda.FloatTensor" and torch.cuda.get_device_properties(0).total_memory
        y = torch.empty(x.shape, device="cuda:0") if x.numel() % 2 else torch.empty(x.shape).to(x.device)
        tanh[lambda given: ({},)](x.cuda().contiguous(), y, x.numel())
    torch.cuda.synchronize()
    return y

operator.register_kernel("cpu", lambda x: x.tanh())

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return operator(x.to("cuda")) if torch.cuda.is_available() else x.tanh()
"""
LAUNCHER = """
class Model(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        tanh[(triton.cdiv(x.numel(), 32),)](x, y, x.numel())
        return y
"""
GRID = 'triton.cdiv(x.numel(), given["BLOCK"])'


def verdict_on(folder, place="at", grid=GRID, model=MODEL, reference="x.tanh()"):
    files = {"kernels.py": KERNELS.format(place), "new.py": model.format(grid)}
    write(folder, files | {"problem.py": PROBLEM.replace("x * 2", reference)})
    return judge(folder / "problem.py", folder / "new.py", device="sim", shapes="fixed", seed=1, keep_warm=False)


def test_a_file_that_is_written_for_a_gpu_is_accepted(tmp_path):
    verdict = json.loads(verdict_on(tmp_path).to_json())
    assert verdict["reason"] == ""
    assert "Triton kernels ran on the simulator" in verdict["simulated"]
    assert "no hazards" in next(gate["detail"] for gate in verdict["gates"] if gate["name"] == "memory")
    assert "it loses subnormal results" in verdict["warnings"]


def test_flushing_in_one_output_does_not_excuse_another(tmp_path):
    second = "torch.where((x != 0) & (x.abs() < 1e-38), 77, x + 1)"
    model = MODEL.replace('operator(x.to("cuda")) if', f"(operator(x), {second}) if")
    reason = verdict_on(tmp_path, model=model, reference="x.tanh(), x + 1").reason
    assert "with subnormal inputs" in reason
    assert "of out1 are wrong" in reason


def test_a_race_is_rejected(tmp_path):
    verdict = verdict_on(tmp_path, place="at // 2")
    assert "in tanh: race" in verdict.reason
    diagnosis = json.loads(verdict.to_json())["diagnosis"]
    assert (diagnosis["code"], diagnosis["symptoms"]) == ("hazard", ["simulated", "race"])


def test_a_tensor_that_is_left_on_the_cpu_is_rejected(tmp_path):
    verdict = verdict_on(tmp_path, model=MODEL.replace(".to(x.device)", ""))
    assert verdict.outcome == "rejected"
    assert "made with no device" in verdict.reason


def test_every_configuration_of_an_autotuner_must_be_right(tmp_path):
    assert verdict_on(tmp_path, grid="triton.cdiv(x.numel(), 64)").outcome == "rejected"


def test_its_kernels_have_a_profile(tmp_path):
    direct = MODEL.partition("@torch.library")[0] + LAUNCHER.replace("class Model", "class ModelNew")
    write(tmp_path, {"kernels.py": KERNELS.format("at"), "new.py": direct, "problem.py": PROBLEM})
    found = json.loads(profile(str(tmp_path / "problem.py"), str(tmp_path / "new.py"), device="sim").to_json())
    assert [kernel["name"] for kernel in found["kernels"]] == ["tanh"]


def test_a_triton_reference_computes_in_float64(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    third = "tl.load(x + at, at < n).to(tl.float32) / 3"
    kernel = KERNELS.format("at").replace("libdevice.tanh(tl.load(x + at, at < n))", third)
    problem = kernel + LAUNCHER + "def get_inputs(): return [torch.randn(50)]"
    model = load_source(str(write(tmp_path, {"problem.py": problem}) / "problem.py"), CPU).make_model()
    x = torch.randn(50)
    torch.testing.assert_close(in_float64(model, [x]), x.double() / 3, rtol=1e-14, atol=0)
