#!/usr/bin/env python3
"""A training step of each architecture on the simulator, with fallback off, beside eager mode's.

Eager mode is given the random numbers that the kernels draw, so dropout and stochastic depth stay on. An error is the
worst over the tensors of its kind: the largest difference, over the largest magnitude in eager mode's tensor or a
thousandth of the largest in any. The status is 1 if a model falls back, fails or differs.
"""

import argparse
import copy
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from models import ARCHITECTURES, Case
from torch._dynamo.utils import counters as dynamo_counts
from torch.utils._python_dispatch import TorchDispatchMode

import warpsmith
from warpsmith.frontend import counters
from warpsmith.user_code import first_line

TOLERANCE = 1e-3


class KernelsDraws(TorchDispatchMode):
    """Draws as one compiled graph does."""

    def __init__(self) -> None:
        super().__init__()
        self._draws = counters.decompositions(with_noise=True)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        drawn = self._draws[func](*args, **(kwargs or {})) if func in self._draws else NotImplemented
        return func(*args, **(kwargs or {})) if drawn is NotImplemented else drawn


class Step(NamedTuple):
    values: list[torch.Tensor]  # the results, and the buffers afterwards
    gradients: list[torch.Tensor]


def step(model: Any, case: Case) -> Step:
    torch.manual_seed(1)
    output = model(**case.inputs)
    results = [output[name] for name in case.results] or [output]
    torch.autograd.backward(results, [torch.arange(y.numel()).view(y.shape).cos() for y in results])
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters()]
    return Step([y.detach() for y in (*results, *model.buffers()) if y.is_floating_point()], gradients)


def error(ours: Sequence[torch.Tensor], eager: Sequence[torch.Tensor]) -> float:
    """Some gradients are zero but for rounding, as that of a bias before a batch norm is."""
    scales = torch.stack([x.abs().max() for x in eager])
    differences = torch.stack([(x - y).abs().max() for x, y in zip(ours, eager, strict=True)])
    return float((differences / scales.clamp(min=scales.max() / 1000)).max())


def compare(name: str) -> tuple[bool, str]:
    torch.manual_seed(0)
    torch.compiler.reset()
    dynamo_counts.clear()
    case = ARCHITECTURES[name]()
    with torch.no_grad():
        # A scale that starts at zero would hide its branch.
        for parameter in case.model.train().parameters():
            parameter += torch.randn_like(parameter) / 10
        # Transformers adds hooks at the first call, under a lock that would break the graph.
        case.model(**case.inputs)
    twin = copy.deepcopy(case.model)
    with KernelsDraws():
        eager = step(twin, case)
    try:
        ours = step(torch.compile(case.model, backend="warpsmith", options={"device": "sim", "fallback": False}), case)
    except warpsmith.Error as failure:
        return False, first_line(failure)
    values, gradients = map(error, ours, eager)
    graphs = dynamo_counts["stats"]["unique_graphs"]
    agrees = graphs > 0 and values <= TOLERANCE and gradients <= TOLERANCE
    return agrees, f"{graphs:6}  {'none':>9}  {values:7.1e}  {gradients:9.1e}{'' if agrees else '  differs'}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ARCHITECTURES))
    names = parser.parse_args().names or list(ARCHITECTURES)
    if unknown := [name for name in names if name not in ARCHITECTURES]:
        parser.error(f"there is no architecture {unknown[0]!r}")
    torch.backends.cudnn.allow_tf32 = False  # which the simulator would heed, and the CPU doesn't
    print(f"{'':16}graphs  fallbacks   values  gradients")
    passed = 0
    for name in names:
        agrees, line = compare(name)
        passed += agrees
        print(f"{name:16}{line}", flush=True)
    print(f"{passed} of {len(names)} compile whole and agree with eager mode")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
