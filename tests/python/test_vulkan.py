"""The compiler, the backend, the judge and the commands on a Vulkan device."""

import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import warpsmith
from suite_support import PROBLEM, run, write
from support import assert_same, on_vulkan
from vulkan_support import ROOT, needs_vulkan, validated
from warpsmith.backend import compile_graph, kept_weights
from warpsmith.devices import open_device

pytestmark = needs_vulkan
ROW_MAX = ROOT / "examples" / "row_max.py"
RIGHT = (ROOT / "examples" / "row_max.comp").read_text()


@pytest.mark.parametrize("lanes", [4, 8])
def test_results_are_eagers_at_each_subgroup_size_and_validation_is_silent(lanes):
    script = Path(__file__).with_name("vulkan_cases.py")
    output, _ = validated(sys.executable, script, LP_NATIVE_VECTOR_WIDTH=str(32 * lanes))
    assert f"subgroups of {lanes})" in output or not output.startswith("vulkan:0 llvmpipe")


def test_an_index_out_of_range_is_an_error_that_spoils_nothing():
    gather = torch.compile(lambda x, i: x[i], backend=compile_graph, options={"device": "vulkan", "fallback": False})
    x = torch.arange(5.0)
    assert gather(x, torch.tensor([4, 0])).tolist() == [4, 0]
    with pytest.raises(warpsmith.Error, match="out of range"):
        gather(x, torch.tensor([5, 0]))
    assert gather(x, torch.tensor([1, -1])).tolist() == [1, 4]


def test_a_forked_child_gets_an_error():
    x = torch.ones(4)
    on_vulkan(torch.neg, x)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            open_device("vulkan").keep(x.data_ptr(), x.nbytes)
        except warpsmith.Error as error:
            os._exit(7 if "after a fork" in str(error) else 1)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_grid_longer_than_vulkans_limit_is_laid_in_rows():
    x = torch.arange(70_000 * 128, dtype=torch.int32).to(torch.int8).view(-1, 128)
    assert_same(on_vulkan(lambda x: x.flip(1), x), [x.flip(1)])


def test_weights_stay_on_the_device_until_anything_writes_them():
    layer, x, options = nn.Linear(8, 4), torch.randn(3, 8), {"device": "vulkan", "fallback": False}
    fast = torch.compile(layer, backend=compile_graph, options=options)
    doubles = torch.compile(lambda w: w.mul_(2), backend=compile_graph, options=options)
    changes = [
        lambda: layer.weight.add_(1),
        lambda: layer.weight.data.mul_(3),
        lambda: doubles(layer.weight.data),
        lambda: setattr(layer.weight, "data", torch.randn(4, 8)),
    ]
    keep = mock.patch.object(kept_weights, "open_device", wraps=kept_weights.open_device)
    with torch.no_grad(), keep as copies:
        fast(x)
        for change in changes:
            copies.reset_mock()
            before = fast(x)
            assert copies.call_count == 0
            change()
            after = fast(x)
            assert copies.call_count == 1
            assert not torch.allclose(before, after)
            assert_same(after, x @ layer.weight.clone().T + layer.bias.clone())
        shown = layer.weight.numpy()
        fast(x)
        shown += 1
        assert_same(fast(x), layer(x))


def judged(tmp_path, text, **options):
    (tmp_path / "k.comp").write_text(text)
    return warpsmith.judge(ROW_MAX, tmp_path / "k.comp", device="vulkan", keep_warm=False, **options)


def test_a_right_shader_passes_and_the_verdict_says_what_was_not_seen(tmp_path):
    verdict = judged(tmp_path, "\ufeff" + RIGHT.replace("\n", "\r\n"))
    gates = {gate["name"]: gate for gate in json.loads(verdict.to_json())["gates"]}
    assert verdict.accepted, verdict.reason
    assert "hazards were not looked for" in gates["memory"]["detail"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (" || isnan(a)", "", "nan"),
        ("  y.at[", "  y.at[rows] = 1;\n  y.at[", "out0"),
        ("largest = x.at[first];", "largest = ;", "does not compile"),
        ("size(0), 64>>>", "size(0), 32>>>", "its local size is 64 x 1 x 1"),
        ("partial[64]", "partial[1 << 20]", "bytes of shared memory"),
        ("binding = 0", "push_constant", "one uniform block at binding 0"),
    ],
)
def test_a_wrong_shader_is_rejected(tmp_path, old, new, reason):
    verdict = judged(tmp_path, RIGHT.replace(old, new))
    assert verdict.outcome == "rejected"
    assert reason in verdict.reason.lower()


def test_each_language_is_refused_on_the_other_platform():
    with pytest.raises(warpsmith.InputError, match="needs the device vulkan"):
        warpsmith.judge(ROW_MAX, ROW_MAX.with_suffix(".comp"), device="sim", keep_warm=False)
    with pytest.raises(warpsmith.InputError, match="is not GLSL"):
        warpsmith.judge(ROW_MAX, ROW_MAX.with_suffix(".cu"), device="vulkan", keep_warm=False)


def test_several_generated_shaders_in_one_file_are_a_candidate_and_can_be_profiled(tmp_path):
    code = PROBLEM.replace("x * 2", "x.cumsum(0).sum(1)").replace("rand(64)", "rand(40, 300)")
    problem, shaders = write(tmp_path, {"p.py": code}) / "p.py", tmp_path / "k.glsl"
    shaders.write_text(run("explain", problem, "--device", "vulkan", "--show", "glsl").stdout)
    assert shaders.read_text().count("#ifdef KERNEL_") > 1
    assert warpsmith.judge(problem, shaders, device="vulkan", level="quick", keep_warm=False).accepted
    profile = json.loads(run("profile", problem, shaders, "--device", "vulkan", "--json").stdout)
    assert len(profile["kernels"]) > 1


def test_a_report_puts_a_suites_results_on_two_devices_side_by_side(tmp_path):
    suite = write(tmp_path / "suite", {"twice.py": PROBLEM})
    for device in ("vulkan", "sim"):
        ran = run("bench", suite, "--device", device, "--workers", 1, "--quick", "-o", tmp_path / device)
        assert ran.exit_code == 0, ran.output
    assert "through Vulkan" in str(run("bench", suite, "--device", "sim", "-o", tmp_path / "vulkan").output)
    run("report", tmp_path / "vulkan", tmp_path / "sim", "-o", tmp_path / "page.html")
    table = (tmp_path / "page.html").read_text().partition("<section id=devices>")[2].partition("</section>")[0]
    assert "through Vulkan<th>sim" in table
    assert table.count(">accepted<") == 2


def test_a_search_starts_from_a_verified_kernel_for_another_platform(tmp_path):
    search = ["optimize", ROW_MAX, "--device", "vulkan", "--run", tmp_path / "run", "--json"]
    wrong = write(tmp_path, {"k.cu": ROW_MAX.with_suffix(".cu").read_text().replace("a > b", "a < b")}) / "k.cu"
    assert "ported" in run(*search, "--port", wrong).output
    assert run(*search, "--port", ROW_MAX.with_suffix(".cu")).exit_code == 0
    asked = json.loads(run("ask", tmp_path / "run", "--json").stdout)
    assert "__shfl_xor_sync" in str(asked)
    assert "GLSL: a Vulkan compute shader" in str(asked)
    reply = write(tmp_path, {"reply": f"```\n{RIGHT}```\n"}) / "reply"
    assert run("tell", tmp_path / "run", reply).exit_code == 0
    assert [node["outcome"] for node in json.loads(run(*search).stdout)["search"]["nodes"][1:]] == ["accepted"]
