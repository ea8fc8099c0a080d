"""Gives a scan the engine's derivative in a trace. PyTorch's own keeps what every step computed."""

from typing import Any

import torch
from torch._guards import active_fake_mode
from torch._higher_order_ops.scan import scan_op

from warpsmith.frontend.autograd_modes import is_transformed
from warpsmith.frontend.own_derivatives import has_pytorchs_derivative
from warpsmith.frontend.scan_backward import Step, scan_backward_op


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, carried: int, sliced: int, *operands: Any) -> Any:
        ctx.step, ctx.counts = _under_this_autocast(step, operands[0].device.type), (carried, sliced)
        ctx.numbers = {n: x for n, x in enumerate(operands) if not isinstance(x, torch.Tensor)}
        ctx.save_for_backward(*(None if n in ctx.numbers else x for n, x in enumerate(operands)))
        results = scan_op(step, *_grouped(operands, carried, sliced))
        ctx.has_gradient = [y.is_floating_point() for y in results]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *of_results: torch.Tensor) -> Any:
        state, sliced, captured = _grouped(
            [ctx.numbers.get(*each) for each in enumerate(ctx.saved_tensors)], *ctx.counts
        )
        gradients = [x for x, has in zip(of_results, ctx.has_gradient, strict=True) if has]
        needs = [need for n, need in enumerate(ctx.needs_input_grad[3:]) if n not in ctx.numbers]
        wanted = [place for place, need in enumerate(needs) if need]
        found = iter(scan_backward_op(ctx.step, state, sliced, gradients, captured, wanted=wanted))
        return tuple(next(found) if need else None for need in ctx.needs_input_grad)


def _grouped(operands: Any, carried: int, sliced: int) -> tuple[list[Any], list[Any], tuple[Any, ...]]:
    return list(operands[:carried]), list(operands[carried : carried + sliced]), tuple(operands[carried + sliced :])


def _under_this_autocast(step: Step, device: str) -> Step:
    """The backward pass runs the steps again, with autocast off."""
    dtype, enabled = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
    return torch.autocast(device, dtype, cache_enabled=False)(step) if enabled else step


def scan(combine_fn: Step, init: Any, xs: Any, additional_inputs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling() and active_fake_mode() is not None:
        # AOTAutograd refuses first states that share memory, such as one tensor of zeros for two.
        init = [x.clone() for x in init]
        operands = (*init, *xs, *additional_inputs)
        needs_gradient = any(isinstance(x, torch.Tensor) and x.requires_grad for x in operands)
        trains = torch.is_grad_enabled() and needs_gradient and not is_transformed()
        if trains and has_pytorchs_derivative(combine_fn, init, xs, additional_inputs):
            return _Scan.apply(combine_fn, len(init), len(xs), *operands)
    return scan_op(combine_fn, init, xs, additional_inputs)


STAND_INS = {scan_op: scan}
