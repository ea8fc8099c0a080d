"""A sparse product with the elementwise work around it in the same kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from warpsmith._engine import Graph, InputError
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace
from warpsmith.sparse.matrix import Matrix, multiply
from warpsmith.sparse.pattern import require_floats, untraced
from warpsmith.tensors import spec_of
from warpsmith.tuning.exporting import gradients_of

Work = Callable[..., torch.Tensor]


def fuse(matrix: Matrix, *, before: Work | None = None, after: Work | None = None) -> Work:
    """The function `(x, *more) -> after(matrix @ before(x), *more)`. Both are traced once for each shape and type, so
    a tensor that they use must be one of `more`. The backward pass computes the product again."""
    return _Fused(matrix, before, after)


class _Fused:
    def __init__(self, matrix: Matrix, before: Work | None, after: Work | None) -> None:
        self.matrix, self.before, self.after = matrix, before, after
        self._graphs: dict[tuple[Any, ...], dict[str, Graph | None]] = {}

    @untraced
    def __call__(self, x: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        if not all(isinstance(each, torch.Tensor) for each in (x, *more)) or (more and self.after is None):
            raise InputError("a fused product takes x, and then a tensor for each further argument of `after`")
        result: torch.Tensor = _FusedProduct.apply(self, self.matrix.values, x, *more)
        return result

    def unfused(self, values: torch.Tensor, x: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        matrix = self.matrix.with_values(values) if values.requires_grad else self.matrix
        product = multiply(matrix, self.before(x) if self.before else x)
        return self.after(product, *more) if self.after else product

    def run(self, x: torch.Tensor, more: Sequence[torch.Tensor]) -> Any:
        pattern = self.matrix._pattern
        operands = {"x": x} | {f"operand{n}": each for n, each in enumerate(more)}
        operands = {name: pattern.operand(name, each) for name, each in operands.items()}
        key = tuple((each.shape, each.dtype) for each in operands.values())
        if key not in self._graphs:
            before, inner = _traced(self.before, {"x": operands["x"]})
            require_floats("the dense operand", inner)
            product = torch.empty((self.matrix.shape[0], *inner.shape[1:]), dtype=inner.dtype, device="meta")
            self._graphs[key] = {"before": before, "after": _traced(self.after, operands | {"x": product}, x.device)[0]}
        return pattern.run("matmul", operands, self.matrix._values, **self._graphs[key])[0]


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


class _FusedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: _Fused, values: torch.Tensor, x: torch.Tensor, *more: torch.Tensor) -> Any:
        ctx.fused = fused
        ctx.save_for_backward(values, x, *more)
        return fused.run(x, more)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        wanted = ctx.needs_input_grad[1:]
        inputs = [each.detach().requires_grad_(flag) for each, flag in zip(ctx.saved_tensors, wanted, strict=True)]
        return None, *gradients_of(lambda *tensors: [ctx.fused.unfused(*tensors)], inputs, [gradient])
