"""warpsmith.optimize and its result, on the simulator and, where there is one, on the GPU."""

import copy
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import warpsmith
from warpsmith.backend import FallbackWarning

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    with torch.device(request.param):
        yield request.param


def test_the_result_is_the_model_with_its_own_weights_and_gradients(device: str) -> None:
    model, x = nn.Sequential(nn.LayerNorm(24), nn.GELU()), torch.randn(5, 24)
    result = warpsmith.optimize(model, x)
    assert result.verdict.accepted
    assert (result.speedup is None) == (result.microseconds is None) == (device == "cpu")
    nn.init.normal_(model.eval()[0].weight)
    with torch.no_grad():
        assert_close(result(x), model(x))
    x.requires_grad_()
    wanted = [x, *model.parameters()]
    assert_close(torch.autograd.grad(result(x).sum(), wanted), torch.autograd.grad(model(x).sum(), wanted))


def test_arguments_and_results_keep_their_structure(device: str) -> None:
    def function(pair: list[torch.Tensor], scale: float) -> Any:
        return {"sum": pair[0] + pair[1] * scale, "rest": (None, 3, pair[0].amax(0))}

    x, y = torch.randn(4, 6), torch.randn(4, 6)
    result = warpsmith.optimize(function, ([x, y], 0.5), baselines=False)
    transposed, misaligned = torch.randn(6, 4).T, torch.randn(25)[1:].view(4, 6)
    assert_close(result([transposed, misaligned], 0.5), function([transposed, misaligned], 0.5))
    for arguments, cause in [
        (([x, y], 0.25), "in2 is 0.25"),
        (([x, y[:3]], 0.5), r"in1 is torch.float32\[3, 6\]"),
        (([x.half(), y], 0.5), "in0 is torch.float16"),
        (([x, 1], 0.5), "in1 must be a tensor"),
        ((x, y, 0.5), "arranged as the example's"),
    ]:
        with pytest.raises(warpsmith.InputError, match=cause):
            result(*arguments)


def test_optimizing_changes_no_state_and_a_call_does(device: str, tmp_path: Path) -> None:
    model, x = nn.BatchNorm1d(6), torch.randn(8, 6)
    twin = copy.deepcopy(model)
    result = warpsmith.optimize(model, x)
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(result(x), twin(x))
    assert_close(model.state_dict(), twin.state_dict())
    model.eval()
    for use in (lambda: result(x), lambda: result.export(tmp_path)):
        with pytest.raises(warpsmith.InputError, match="present training mode"):
            use()


def test_a_fallback_is_named_and_runs_in_pytorch(device: str, tmp_path: Path) -> None:
    offsets = torch.arange(7.0)

    def function(x: torch.Tensor) -> torch.Tensor:
        return torch.special.legendre_polynomial_p(x * offsets, 2).softmax(-1) + offsets

    x = torch.randn(3, 7)
    result = warpsmith.optimize(function, x)
    assert result.verdict.accepted
    assert ["legendre" in fallback.operator for fallback in result.fallbacks] == [True]
    assert result.speedup is None
    assert "legendre" in repr(result)
    assert_close(result(x), function(x))
    with pytest.raises(warpsmith.Unsupported, match="legendre"):
        result.export(tmp_path)
    with pytest.raises(warpsmith.Unsupported, match=r"legendre.*fallback is off"):
        warpsmith.optimize(function, x, fallback=False)


def test_a_graph_file_is_called_with_its_inputs(device: str, tmp_path: Path) -> None:
    path = tmp_path / "rows.graph"
    path.write_text('warpsmith graph 1\nx = input "x" f32[4, 8]\ny = reduce sum x axes[1]\noutput "y" y\n')
    x = torch.randn(4, 8)
    assert_close(warpsmith.optimize(path, device="sim" if device == "cpu" else "cuda")(x), x.sum(1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"device": "tpu"}, "not 'tpu'"), ({"device": "cuda"}, "tensors are on cpu"), ({"budget": "1m"}, "seconds")],
)
def test_bad_options_are_named(options: dict[str, Any], cause: str) -> None:
    with pytest.raises(warpsmith.InputError, match=cause):
        warpsmith.optimize(torch.relu, torch.ones(2), **options)


def attend(values, queries, keys):
    return (queries @ keys.T).softmax(-1) @ values


@pytest.mark.parametrize(
    ("function", "shapes", "instruction"),
    [
        (torch.matmul, [(512, 96), (96, 512)], "group_mma"),
        (torch.matmul, [(1500, 128), (128, 24)], "warp_mma"),
        (attend, [(520, 32), (256, 32), (520, 32)], "_mma"),
    ],
)
def test_float32_on_tensor_cores_keeps_subnormal_inputs(function, shapes, instruction):
    result = warpsmith.optimize(function, tuple(torch.randn(shape) for shape in shapes))
    assert result.verdict.accepted
    assert instruction in result.schedule, result.notes


def test_only_kernels_that_a_switch_concerns_notice_its_change() -> None:
    x, places = torch.randn(40), torch.arange(40) % 3
    scattering = warpsmith.optimize(lambda x, places: torch.zeros(3).index_add(0, places, x), (x, places))
    torch.set_float32_matmul_precision("high")
    try:
        multiplying = warpsmith.optimize(lambda x: x.view(5, 8) @ x.view(8, 5), (x,))
        adding = warpsmith.optimize(lambda tf32: tf32 + 1, (x,))
        torch.set_float32_matmul_precision("highest")
        torch.use_deterministic_algorithms(True)
        with pytest.warns(FallbackWarning, match="atomics"):
            scattering(x, places)
        with pytest.warns(FallbackWarning, match="TF32"):
            multiplying(x)
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)
            assert_close(adding(x), x + 1)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.use_deterministic_algorithms(False)
