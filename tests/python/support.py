"""Ways to run a function through warpsmith, and a comparison with eager PyTorch."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith._engine import Graph, Unsupported, explain
from warpsmith.backend import compile_graph
from warpsmith.backend.options import Options
from warpsmith.backend.versions import specializing
from warpsmith.devices import open_device
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Part, Partition
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.tensors import empty, same_strides
from warpsmith.tuning.running import runner_of

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CPU = torch.device("cpu")
SIM = open_device("sim")
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def compiled(function: Callable[..., Any], fallback: bool = False, **more: Any) -> Callable[..., Any]:
    options = {"device": "sim" if torch.get_default_device().type == "cpu" else "auto", "fallback": fallback}
    return torch.compile(function, backend=compile_graph, options=options, **{"fullgraph": True, **more})


def export_for_simulator(result: Any, folder: Path, **options: Any) -> Callable[..., None]:
    """Exports, and gives a stand-in for model_new.py's `_launch` that runs the same kernels on the simulator."""
    with mock.patch.object(_engine, "export", wraps=_engine.export) as export:
        result.export(folder, **options)
    passes = zip(("training_forward", "training_backward"), export.call_args.args[-1], strict=False)
    runners = {name: runner_of(*kernels, SIM) for name, kernels in passes}

    def launch(program: Any, plan: dict, tensors: Sequence[torch.Tensor]) -> None:
        count = len(plan["inputs"])
        for spec, tensor in zip(plan["inputs"], tensors, strict=False):
            assert same_strides(spec["shape"], spec["strides"], tensor.stride())
        run = runners.get(program.folder.name, result._runner)
        for output, values in zip(tensors[count:], run(*tensors[:count]), strict=True):
            output.copy_(values)

    return launch


def evaluate(graph: Graph, *inputs: torch.Tensor) -> list[torch.Tensor]:
    """Runs a graph on the engine's float64 evaluator."""
    outputs = [empty(spec, CPU) for spec in graph.outputs]
    for output, elements in zip(outputs, graph.evaluate([tensor.data_ptr() for tensor in inputs]), strict=True):
        if elements:
            wide = torch.float64 if output.is_floating_point() else torch.int64
            output.copy_(torch.frombuffer(elements, dtype=wide).view(output.shape))
    return outputs


def on_evaluator(function: Callable[..., Any], *arguments: torch.Tensor) -> list[Any]:
    """The flattened results, with no fallback and no compiler: a test of tracing and lowering alone."""

    def runner(part: Part) -> Callable[..., Any]:
        return lambda *inputs: evaluate(part.graph(inputs, Tf32()), *inputs)

    mode = new_fake_mode()
    traced = trace(function, [fake_like(argument, mode) for argument in arguments], mode)
    partition = Partition(traced.module, CPU)
    if partition.fallbacks:
        raise Unsupported(str(partition.fallbacks[0]))
    return list(partition.stitch(runner)(*arguments))[: traced.result_structure.num_leaves]


def on_simulator(function: Callable[..., Any], *arguments: torch.Tensor) -> list[Any]:
    """The flattened results from the backend's kernels, without the cost of Dynamo."""
    return list(specializing(function, Options(device="sim", fallback=False))(*arguments))


def on_vulkan(function: Callable[..., Any], *arguments: torch.Tensor) -> list[Any]:
    return list(specializing(function, Options(device="vulkan", fallback=False))(*arguments))


def first_schedule(function: Callable[..., Any], *arguments: torch.Tensor) -> str:
    """The cost model's pick, which is what the simulator runs."""
    mode = new_fake_mode()
    traced = trace(function, [fake_like(argument, mode) for argument in arguments], mode)
    schedules = []

    def runner(part: Part) -> Callable[..., Any]:
        def explained(*inputs: torch.Tensor) -> list[torch.Tensor]:
            graph = part.graph(inputs, Tf32())
            schedules.append(explain(graph, SIM)["schedule"])
            return [empty(spec, CPU) for spec in graph.outputs]

        return explained

    Partition(traced.module, CPU).stitch(runner)(*arguments)
    return "".join(schedules)


def gradients_of(forward: Callable[..., Any], wanted: list[bool]) -> Callable[..., Any]:
    def function(*tensors: torch.Tensor) -> Any:
        with torch.enable_grad():
            inputs = [tensor.detach().requires_grad_(want) for tensor, want in zip(tensors, wanted, strict=True)]
            outputs = [y for y in pytree.tree_leaves(forward(*inputs)) if torch.is_tensor(y) and y.requires_grad]
            seeds = [(torch.arange(y.numel()) % 5 - 1.5).to(y.dtype).view(y.shape) for y in outputs]
            return torch.autograd.grad(outputs, list(itertools.compress(inputs, wanted)), seeds, allow_unused=True)

    return function


def assert_same(got: Any, expected: Any, tolerance: float | None = None, strides: bool = True) -> None:
    """Equal types, shapes and strides; equal integers; floats close for their type, at the scale of the tensor."""
    for ours, theirs in zip(pytree.tree_leaves(got), pytree.tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        relative = (TOLERANCES[theirs.dtype] if tolerance is None else tolerance) if theirs.is_floating_point() else 0
        finite = theirs.detach()[theirs.isfinite()].double().abs()
        scale = float(finite.median().clamp(min=0.1)) if finite.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=relative, atol=relative * scale, equal_nan=True)
        if strides:
            assert same_strides(theirs.shape, ours.stride(), theirs.stride()), f"{ours.stride()} != {theirs.stride()}"
