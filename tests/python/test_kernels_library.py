"""Exports, as Hugging Face's `kernels` loads them. With no GPU, the simulator takes the place of the driver."""

import copy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kernels
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import warpsmith
from support import export_for_simulator

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
Load = Callable[..., Any]


@kernels.use_kernel_forward_from_hub("Norm")
class Norm(nn.Module):
    def __init__(self, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight, self.eps, self.gate = nn.Parameter(torch.randn(24)), eps, nn.SiLU()

    def forward(self, x: torch.Tensor, z: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * self.weight * self.gate(z) * scale


@kernels.use_kernel_forward_from_hub("Norm")
class Counting(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x: torch.Tensor, /) -> torch.Tensor:
        self.total += x
        return x * torch.tensor([0.5, 7.0, 3.0])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def load(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Load]:
    def export_and_load(model: Any, *inputs: Any) -> Any:
        result = warpsmith.optimize(model, inputs, baselines=False)
        simulate = export_for_simulator(result, tmp_path)
        kernel = kernels.get_local_kernel(tmp_path)
        if request.param == "cpu":
            sys.modules[kernel.ModelNew.__module__]._launch = simulate
        return kernel

    torch.set_default_device(request.param if request.param == "cuda" else None)
    yield export_and_load
    torch.set_default_device(None)


def kernelized(model: nn.Module, folder: Path, mode: kernels.Mode = kernels.Mode.TRAINING) -> nn.Module:
    device = torch.get_default_device().type
    with kernels.use_kernel_mapping({"Norm": {device: kernels.LocalLayerRepository(folder, layer_name="Layer")}}):
        return kernels.kernelize(copy.deepcopy(model), mode=mode, device=device, use_fallback=False)


def test_the_module_and_the_operator_load_and_a_new_export_replaces_them(load: Load) -> None:
    first, second, (x, z) = Norm(), Norm(), torch.randn(2, 5, 24)
    old, new = load(first, x, z), load(second, x, z)
    assert_close(new.ModelNew().to(x.device)(x, z), second(x, z))
    assert repr(old.operator) != repr(new.operator)
    for kernel in (old, new):
        assert_close(kernel.operator(x, z, first.weight), first(x, z))
    [loaded] = [each.metadata for each in kernels.get_loaded_kernels() if each.module is new]
    assert (str(loaded.name), loaded.digest is None) == ("norm", False)
    assert x.is_cuda or loaded.backend.archs == ["9.0a"]


def test_a_layer_uses_each_modules_weights_and_refuses_other_settings(load: Load, tmp_path: Path) -> None:
    x, z = torch.randn(2, 5, 24)
    kernel, model = load(Norm(), x, z), nn.ModuleList([Norm(), Norm(), Norm(eps=0.1), Norm()])
    model[3].gate = nn.ReLU()
    layers = kernelized(model, tmp_path, kernels.Mode.TRAINING | kernels.Mode.TORCH_COMPILE)
    for layer, original in zip(layers[:2], model[:2], strict=True):
        assert layer.forward.__func__ is kernel.layers.Layer.forward
        assert_close(layer(x, z=z), original(x, z))
        assert_close(*(torch.autograd.grad(each(x, z).sum(), each.weight) for each in (layer, original)))
    assert kernel.trains_with_kernels(x, z, layers[0].weight)
    assert_close(torch.compile(layers[0], backend="eager", fullgraph=True)(x, z), model[0](x, z))
    for call, cause in [
        (lambda: layers[2](x, z), "eps is 0.1; only 1e-06 was verified"),
        (lambda: layers[3](x, z), "is 'ReLU'; only 'SiLU' was verified"),
        (lambda: layers[0](x, z, scale=2.0), "must be a sequence of 2"),
        (lambda: layers[0](x, scale=z), "not verified with the argument scale"),
        (lambda: layers[0](x[:2], z[:2]), r"has the shape \[2, 24\]"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_layer_brings_its_constants_and_changes_the_modules_buffers(load: Load, tmp_path: Path) -> None:
    model, x = Counting(), torch.randn(3)
    load(Counting(), x)
    layer = kernelized(model, tmp_path)
    assert_close([layer(x), layer(x), layer.total], [model(x), model(x), model.total])


def test_an_edited_file_is_refused(tmp_path: Path) -> None:
    def f(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    warpsmith.optimize(f, torch.ones(2)).export(tmp_path)
    (tmp_path / "notes.txt").write_text("beside the package")
    kernels.get_local_kernel(tmp_path, check_arch=False)
    (tmp_path / "build/torch-cuda/kernel.cubin").write_bytes(b"other")
    with pytest.raises(RuntimeError, match=r"kernel\.cubin"):
        kernels.get_local_kernel(tmp_path, check_arch=False)
