"""An SpMM with the elementwise work around it in the same kernel."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from warpsmith._engine import Graph, InputError
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.sparse.matrix import Matrix, multiply
from warpsmith.sparse.pattern import require_floats, untraced
from warpsmith.tensors import spec_of
from warpsmith.tuning.running import WithPyTorchBackward, gradients_of

Work = Callable[..., torch.Tensor]


def fuse(matrix: Matrix, *, before: Work | None = None, after: Work | None = None) -> Work:
    """The function `(x, *more) -> after(matrix @ before(x), *more)`. Both are traced once for each shape and type, so
    a tensor that they use must be one of `more`. The backward pass computes the SpMM again."""
    return _Fused(matrix, before, after)


class _Fused:
    def __init__(self, matrix: Matrix, before: Work | None, after: Work | None) -> None:
        self.matrix, self.before, self.after = matrix, before, after
        self._graphs: dict[tuple[Any, ...], dict[str, Graph | None]] = {}

    @untraced
    def __call__(self, x: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        if not all(isinstance(each, torch.Tensor) for each in (x, *more)) or (more and self.after is None):
            raise InputError("a fused SpMM takes x, and then a tensor for each further argument of `after`")
        gradients = functools.partial(gradients_of, self._unfused)
        result: torch.Tensor = WithPyTorchBackward.apply(self._run, gradients, self.matrix.values, x, *more)[0]
        return result

    def _unfused(self, values: torch.Tensor, x: torch.Tensor, *more: torch.Tensor) -> list[torch.Tensor]:
        matrix = self.matrix.with_values(values) if values.requires_grad else self.matrix
        result = multiply(matrix, self.before(x) if self.before else x)
        return [self.after(result, *more) if self.after else result]

    def _run(self, _values: torch.Tensor, x: torch.Tensor, *more: torch.Tensor) -> Any:
        pattern = self.matrix._pattern
        operands = {"x": x} | {f"operand{n}": each for n, each in enumerate(more)}
        operands = {name: pattern.operand(name, each) for name, each in operands.items()}
        key = tuple((each.shape, each.dtype) for each in operands.values())
        if key not in self._graphs:
            before, inner = _traced(self.before, {"x": operands["x"]})
            require_floats("the dense operand", inner)
            result = torch.empty((self.matrix.shape[0], *inner.shape[1:]), dtype=inner.dtype, device="meta")
            self._graphs[key] = {"before": before, "after": _traced(self.after, operands | {"x": result}, x.device)[0]}
        return pattern.run("matmul", operands, self.matrix._values, **self._graphs[key])


def _traced(
    work: Work | None, operands: dict[str, torch.Tensor], device: torch.device | None = None
) -> tuple[Graph | None, torch.Tensor]:
    """The graph of `work`, and a tensor like its result."""
    if work is None:
        return None, operands["x"]
    mode = new_fake_mode()
    fakes = [fake_like(each.detach(), mode, device) for each in operands.values()]
    traced = trace(work, fakes, mode)
    results = traced.module.graph.output_node().args[0]
    if traced.mutated or not traced.result_structure.is_leaf() or not isinstance(results[0], torch.fx.Node):  # type: ignore[index]
        raise InputError("fused work must give one tensor, and change none of its arguments")
    specs = [spec_of(name, fake) for name, fake in zip(operands, fakes, strict=True)]
    return lower(traced.module, specs, ["out"], Tf32.current()), results[0].meta["val"]  # type: ignore[index]
