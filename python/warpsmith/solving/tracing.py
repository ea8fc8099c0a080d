"""A kind of factor as the engine takes it: a graph for one factor, and a row of numbers for each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from warpsmith._engine import Graph, InputError, Loss
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.tracing import constant_of, fake_like, new_fake_mode, placeholders, trace
from warpsmith.solving.problem import Chosen, Factors, Variables
from warpsmith.tensors import spec_of
from warpsmith.user_code import blamed_on


def on_host(tensor: Tensor, dtype: torch.dtype = torch.float64) -> Any:
    return tensor.to("cpu", dtype).contiguous().numpy()


def fields_of(factors: Factors, sets: list[Variables], dtype: torch.dtype) -> Any:
    """What the engine's Solver takes for them."""
    chosen = [each for each in factors.arguments if isinstance(each, Chosen)]
    data = [each for each in factors.arguments if isinstance(each, Tensor)]
    for each in data:
        if not each.is_floating_point() and not torch.equal(each.to(dtype).to(each.dtype), each):
            raise InputError(f"the data of {factors.name} has integers that {dtype} can't hold")
    if factors.weights is not None:
        data.append(_roots(factors, factors.weights))
    rows = [each.cpu().double().expand(len(factors), *each.shape[1:]).reshape(len(factors), -1) for each in data]
    table = torch.cat([torch.empty(len(factors), 0, dtype=torch.float64), *rows], 1)

    def of_one(*given: Tensor) -> Tensor:
        points = iter(given)
        columns = given[-1].split([each.shape[1] for each in rows]) if rows else ()
        parts = (
            part.reshape(like.shape[1:]).to(dtype if like.is_floating_point() else like.dtype)
            for part, like in zip(columns, data, strict=True)
        )
        residual = factors.residual(
            *(next(points if isinstance(each, Chosen) else parts) for each in factors.arguments)
        )
        if not isinstance(residual, Tensor) or not residual.is_floating_point():
            raise InputError(f"the residual of {factors.name} must be one tensor of floats")
        return (
            residual
            if factors.weights is None
            else _weighted(factors, factors.weights, residual.flatten(), next(parts))
        )

    place = chosen[0].variables.values.device
    shapes = [*(each.variables.values.shape[1:] for each in chosen), table.shape[1:]]
    with blamed_on(factors.name, "tracing the residual"):
        graph, constants = _traced(of_one, [torch.empty(shape, dtype=dtype, device=place) for shape in shapes])
    slots = [(sets.index(each.variables), on_host(each.indices.expand(len(factors)), torch.int64)) for each in chosen]
    loss = (Loss.SQUARED, 1.0) if factors.loss is None else (factors.loss.kind, float(factors.loss.scale))
    return factors.name, graph, slots, table.numpy(), constants, *loss


def _traced(function: Callable[..., Tensor], examples: list[Tensor]) -> tuple[Graph, list[list[float]]]:
    """Tensors that it captures become further inputs, and come with their values."""
    mode = new_fake_mode()
    with torch.no_grad(), torch.autocast(examples[0].device.type, enabled=False):
        traced = trace(function, [fake_like(each, mode) for each in examples], mode)
    if traced.fault:
        raise InputError(traced.fault)
    graph, constants = traced.module.graph, []
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(constant := constant_of(traced.module, node), Tensor):
            constants.append(constant.detach().double().flatten().tolist())
            with graph.inserting_after(placeholders(traced.module)[-1]):
                argument = graph.placeholder(f"constant{len(constants)}")
            node.replace_all_uses_with(argument, propagate_meta=True)
            graph.erase_node(node)
    output: fx.Node = graph.output_node()
    output.args = (output.args[0][:1],)  # type: ignore[index]  # writes to its arguments count for nothing
    specs = [spec_of(f"in{n}", node.meta["val"]) for n, node in enumerate(placeholders(traced.module))]
    return lower(traced.module, specs, ["residual"], Tf32()), constants


def _roots(factors: Factors, weights: Tensor) -> Tensor:
    """What multiplies the residual. A matrix's is triangular, and is given by its upper rows."""
    weights = weights.cpu().double()

    def require(is_good: Tensor, need: str) -> None:
        if not is_good.all():
            factor = int(is_good.reshape(len(is_good) if is_good.ndim else 1, -1).all(1).int().argmin())
            raise InputError(f"{factors.describe(factor)} has weights that are not {need}")

    require(weights.isfinite(), "finite")
    if weights.ndim < 3:
        require(weights >= 0, "positive or zero")
        return weights.sqrt()
    if weights.ndim > 3 or weights.shape[1] != weights.shape[2]:
        raise InputError(f"the weights of {factors.name} have the shape {list(weights.shape)}, and a matrix is square")
    # Files round their matrices to a few digits.
    slack = 1e-5 * weights.abs().amax((1, 2))[:, None]
    require((weights - weights.mT).abs().amax(1) <= slack, "symmetric")
    values, vectors = torch.linalg.eigh((weights + weights.mT) / 2)
    require(values >= -slack, "positive semidefinite")
    upper = torch.linalg.qr(values.clamp(min=0).sqrt()[:, :, None] * vectors.mT).R
    return torch.cat([upper[:, n, n:] for n in range(upper.shape[1])], 1)


def _weighted(factors: Factors, weights: Tensor, residual: Tensor, roots: Tensor) -> Tensor:
    size = len(residual)
    if weights.ndim > 1 and weights.shape[1] != size:
        raise InputError(f"the residual of {factors.name} has {size} elements, and its weights {weights.shape[1]}")
    if weights.ndim < 3:
        return roots * residual
    return torch.stack([(row * residual[n:]).sum() for n, row in enumerate(roots.split(list(range(size, 0, -1))))])
