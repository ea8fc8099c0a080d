"""The PTX that Triton emits gives right results on the simulator, with no false alarm."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

import triton_kernels as kernels  # noqa: E402
from warpsmith import InputError, check_triton  # noqa: E402

both_targets = pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
MMAS = {"sm_80": "mma", "sm_90a": "wgmma.mma_async"}


@pytest.fixture(scope="module", autouse=True)
def private_triton_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


def run_clean(*args: Any, **kwargs: Any) -> set[str]:
    """The classes of instruction that ran."""
    report = check_triton(*args, **kwargs)
    assert report.outcome == "clean", str(report)
    return set(json.loads(report.to_json())["launches"][0]["instruction_classes"])


def first_finding(*args: Any, **kwargs: Any) -> Any:
    report = check_triton(*args, **kwargs)
    assert report.outcome == "hazards", str(report)
    return json.loads(report.to_json())["launches"][0]["findings"][0]


def assert_matmul(c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    torch.testing.assert_close(c, (a.double() @ b.double()).to(c.dtype), rtol=2**-7, atol=1e-4)


@both_targets
def test_vector_add(arch: str) -> None:
    x, y, out = torch.randn(1001), torch.randn(1002)[1:], torch.empty(1001)
    run_clean(kernels.add, lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),), x, y, out, 1001, BLOCK=256, arch=arch)
    assert torch.equal(out, x + y)


@both_targets
def test_softmax(arch: str) -> None:
    x, out = 5 * torch.randn(5, 781), torch.empty(5, 781)
    run_clean(kernels.softmax, (5,), x, out, 781, BLOCK=1024, num_warps=8, arch=arch)
    torch.testing.assert_close(out, x.softmax(1))


@both_targets
def test_layer_norm(arch: str) -> None:
    x, weight, bias = torch.randn(4, 1520).half() + 3, torch.randn(1520).half(), torch.randn(1520).half()
    out = torch.empty_like(x)
    run_clean(kernels.layer_norm, (4,), x, weight, bias, out, 1520, 1e-5, BLOCK=2048, arch=arch)
    torch.testing.assert_close(out, torch.layer_norm(x.double(), [1520], weight.double(), bias.double()).half())


@both_targets
@pytest.mark.parametrize(("dtype", "transposed"), [(torch.float16, False), (torch.bfloat16, True)])
def test_pipelined_matmul(arch: str, dtype: torch.dtype, transposed: bool) -> None:
    a, c = torch.randn(100, 208, dtype=dtype), torch.empty(100, 80, dtype=dtype)
    b = torch.randn(80, 208, dtype=dtype).T if transposed else torch.randn(208, 80, dtype=dtype)
    ran = run_clean(kernels.matmul, (2, 2), a, b, c, 100, 80, 208, *b.stride(), 64, 32, num_stages=3, arch=arch)
    assert {MMAS[arch], "cp.async"} <= ran
    assert_matmul(c, a, b)


@both_targets
def test_matmul_with_descriptors_from_the_host(arch: str) -> None:
    a, b, c = torch.randn(100, 264).half(), torch.randn(264, 72).half(), torch.empty(100, 72).half()
    descriptors = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (a, b, c)]
    ran = run_clean(kernels.matmul_by_descriptors, (2, 2), *descriptors, 264, 64, 64, num_stages=3, arch=arch)
    assert ("cp.async.bulk.tensor" in ran) == (arch == "sm_90a")
    assert_matmul(c, a, b)


def test_matmul_that_makes_its_descriptors() -> None:
    a, b, c = torch.randn(100, 144).half(), torch.randn(144, 80).half(), torch.empty(100, 80).half()
    assert "tensormap.replace" in run_clean(kernels.matmul_making_descriptors, (2, 2), a, b, c, 100, 80, 144, 64, 32)
    assert_matmul(c, a, b)


@both_targets
def test_attention(arch: str) -> None:
    q, k, v, out = (torch.randn(2, 256, 64).half() for _ in range(4))
    ran = run_clean(kernels.causal_attention, (4, 2), q, k, v, out, 256, 0.125, 64, 64, num_stages=2, arch=arch)
    assert MMAS[arch] in ran
    expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    # The kernel rounds its weights to half precision.
    torch.testing.assert_close(out.double(), expected, rtol=2**-10, atol=2**-10)


def test_a_kernel_that_is_already_compiled() -> None:
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(kernels.add, signature, {"BLOCK": 128})
    compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))
    x, out = torch.randn(200), torch.empty(200)
    run_clean(compiled, (2,), x, x, out, 200)
    assert torch.equal(out, 2 * x)
    with pytest.raises(InputError, match="x, y, out, n"):
        check_triton(compiled, (2,), x)


def test_a_missing_mask_names_the_tensor_and_the_python_line() -> None:
    x, y, out = torch.randn(200), torch.randn(200), torch.empty(200)
    finding = first_finding(kernels.add_without_mask, (1,), x, y, out, 200, BLOCK=256)
    assert finding["kind"] == "out-of-bounds"
    assert finding["address"].startswith("x+")
    access = finding["accesses"][0]
    assert "tl.load(x + at) +" in Path(access["file"]).read_text().splitlines()[access["line"] - 1]


def test_programs_that_share_a_sum_need_an_atomic() -> None:
    x, out = torch.randn(512), torch.zeros(1)
    run_clean(kernels.total, (4,), x, out, True, 128)
    torch.testing.assert_close(out[0], x.sum())
    finding = first_finding(kernels.total, (4,), x, out, False, 128)
    assert (finding["kind"], finding["address"]) == ("race", "out+0")


def test_a_lock_with_a_count_orders_its_programs() -> None:
    x, out = torch.randn(4, 256), torch.empty(256)
    run_clean(kernels.sum_under_lock, (4,), x, out, torch.zeros(2, dtype=torch.int32), 256)
    torch.testing.assert_close(out, x.sum(0))


def test_an_update_in_place_races_only_with_another_warps_elements() -> None:
    x = torch.randn(96)
    expected = x[32:64] * x[:32].sum()
    run_clean(kernels.shift_in_place, (1,), x, 0, 32)
    torch.testing.assert_close(x[32:64], expected)
    for by in (32, -32):
        assert first_finding(kernels.shift_in_place, (1,), torch.randn(384), by, 128)["kind"] == "race"


def test_bad_calls_are_named() -> None:
    x = torch.zeros(128)
    for message, kernel, grid, arguments, keywords in [
        ("triton.jit function", print, (1,), (), {}),
        ("don't fit add", kernels.add, (1,), (x,), {}),
        ("don't fit add.*colour", kernels.add, (1,), (x, x, x, 128, 128), {"colour": 1}),
        ("does not compile", kernels.add, (1,), (x, x, x, 128, 100), {}),
        ("one to three sizes", kernels.add, 1, (x, x, x, 128, 128), {}),
        ("y must be a tensor on the CPU", kernels.add, (1,), (x, x.to("meta"), x, 128, 128), {}),
        ("no architecture 'gfx942'", kernels.add, (1,), (), {"arch": "gfx942"}),
    ]:
        with pytest.raises(InputError, match=message):
            check_triton(kernel, grid, *arguments, **keywords)
