"""Writes the operators of a model's run as problems, weighted by their shares of its time."""

import json
import os
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith._engine import InputError, median_of
from warpsmith.capturing.cutting import IMPORTS, Operator, cut
from warpsmith.files import write_whole
from warpsmith.problems.state import Model
from warpsmith.suite.folders import MANIFEST, MANIFEST_VERSION
from warpsmith.tensors import span_of
from warpsmith.user_code import blamed_on

_TIMED_RUNS = 5
_SAMPLED_ELEMENTS = 65536
_PROBLEM = '''"""An operator of {module}, as `warpsmith capture` recorded it."""

{imports}

class Model(torch.nn.Module):
{forward}


def get_inputs():
    return [
{inputs}
    ]


def get_init_inputs():
    return []
'''


def timed(call: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, float]:
    """The result, and the seconds until the GPU has made it."""

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    began = now()
    return call(*arguments), now() - began


class _Recorder:
    """The first run finds the operators, and later ones time them."""

    def __init__(self) -> None:
        self.timing = False
        self.texts: dict[str, str] = {}
        self.shapes: dict[str, list[list[int]]] = {}
        self.unfit: set[str] = set()
        self.times: dict[str | Operator, list[float]] = defaultdict(list)

    def stand_in(self, operator: Operator) -> Callable[..., Any]:
        return lambda *arguments: (self._time if self.timing else self._inspect)(operator, arguments)

    def _inspect(self, operator: Operator, arguments: Sequence[Any]) -> Any:
        if (name := operator.name_for(arguments)) is None:
            return operator.run(*arguments)
        before = _state_of(arguments)
        result = operator.run(*arguments)
        if _state_of(arguments) != before or not _is_fresh(result, arguments):
            self.unfit.add(name)
        elif name not in self.texts:
            self.texts[name], self.shapes[name] = _problem_text(operator, arguments), [list(x.shape) for x in arguments]
        return result

    def _time(self, operator: Operator, arguments: Sequence[Any]) -> Any:
        result, spent = timed(operator.run, arguments)
        self.times[operator.name_for(arguments) or operator].append(spent)
        return result


def _state_of(arguments: Sequence[torch.Tensor]) -> list[Any]:
    """What an operator must leave alone, if another is to take its place."""
    device = arguments[0].device
    generator = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
    versions = [0 if x.is_inference() else x._version for x in arguments]
    return [*versions, generator.tolist(), torch.is_grad_enabled(), torch.is_autocast_enabled(device.type)]


def _is_fresh(result: Any, arguments: Sequence[torch.Tensor]) -> bool:
    outputs = result if isinstance(result, tuple) else (result,)
    if not outputs or not all(isinstance(output, torch.Tensor) and output.numel() for output in outputs):
        return False
    storages = {output.untyped_storage().data_ptr() for output in outputs}
    is_own = len(storages) == len(outputs) and not storages & {x.untyped_storage().data_ptr() for x in arguments}
    # A problem would not run under autocast, and so would compute something else.
    return is_own and not torch.is_autocast_enabled(arguments[0].device.type)


def _drawn_like(tensor: torch.Tensor) -> str:
    """Its size and range are kept, and none of its values."""
    shape, is_dense = list(tensor.shape), tensor.is_contiguous()
    size = shape if is_dense else [span_of(shape, tensor.stride())]
    if tensor.is_floating_point():
        sample = tensor.detach().flatten()[:_SAMPLED_ELEMENTS].double().clamp(-1e4, 1e4).nan_to_num()
        scale = float(sample.square().mean().sqrt().nan_to_num()) or 1.0
        text = f"torch.randn({size}).mul({scale:.2g}).to({tensor.dtype})"
    else:
        low, high = map(int, torch.aminmax(tensor)) if tensor.numel() and tensor.dtype != torch.bool else (0, 1)
        text = f"torch.randint({low}, {min(high + 1, 2**63 - 1)}, {size}).to({tensor.dtype})"
    return text if is_dense else f"{text}.as_strided({shape}, {list(tensor.stride())})"


def _problem_text(operator: Operator, arguments: Sequence[torch.Tensor]) -> str:
    inputs = "\n".join(f"        {_drawn_like(argument)}," for argument in arguments)
    forward = textwrap.indent(operator.code or "", "    ")
    return _PROBLEM.format(module=operator.module, imports=IMPORTS, forward=forward, inputs=inputs)


def capture(
    model: Model,
    example_inputs: Sequence[Any] | torch.Tensor,
    folder: str | os.PathLike[str],
    *,
    depth: int | None = None,
) -> list[dict[str, Any]]:
    """Runs `model` a few times without gradients, and writes its operators to `folder` as a weighted suite.

    An operator is a stretch of code in one call of one module; modules nested deeper than `depth` are not cut apart.
    It gives the suite's problems, the costliest first, each with its `file`, `weight`, `calls` and `shapes`.
    """
    folder, recorder = Path(folder), _Recorder()
    if folder.exists() and not (folder / MANIFEST).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is neither empty nor a suite")
    inputs = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else tuple(example_inputs)
    recorded = cut(model, depth, recorder.stand_in)
    with blamed_on(getattr(model, "__name__", type(model).__name__), "running the model"), torch.no_grad():
        for run in range(1 + _TIMED_RUNS):
            recorder.timing = run > 0
            recorded(*inputs)
    costs = {key: len(times) * median_of(times) for key, times in recorder.times.items()}
    kept = [name for name in recorder.texts if name not in recorder.unfit and name in costs]
    if not kept:
        raise InputError("the model ran no operator that can stand alone as a problem")
    problems = [
        {
            "file": f"{name}.py",
            "weight": costs[name] / sum(costs.values()),
            "calls": len(recorder.times[name]) // _TIMED_RUNS,
            "shapes": recorder.shapes[name],
        }
        for name in sorted(kept, key=lambda name: -costs[name])
    ]
    devices = {leaf.device.type for leaf in pytree.tree_leaves(inputs) if isinstance(leaf, torch.Tensor)}
    manifest = {"version": MANIFEST_VERSION, "depth": depth, "timed_on": sorted(devices), "problems": problems}
    write_whole(folder / MANIFEST, f"{json.dumps(manifest, indent=1)}\n".encode())
    for name in kept:
        write_whole(folder / f"{name}.py", recorder.texts[name].encode())
    return problems
