"""The backward pass of a scan as one operator, which takes only the scan's operands and runs its steps again."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._higher_order_ops.utils import autograd_not_implemented, reenter_make_fx, unique_graph_id
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, disable_proxy_modes_tracing, track_tensor_tree
from torch.utils import _pytree as pytree

from warpsmith.frontend.autograd_modes import with_autograd

Step = Callable[..., Sequence[torch.Tensor]]
Tensors = Sequence[torch.Tensor]


def by_steps(step: Step, state: Tensors, sliced: Tensors, captured: Sequence[Any]) -> list[torch.Tensor]:
    """The results of a scan."""
    steps = []
    for slices in zip(*sliced, strict=True):
        made = step(*state, *slices, *captured)
        state = made[: len(state)]
        steps.append(made[len(state) :])
    return [*state, *map(torch.stack, zip(*steps, strict=True))]


def by_autograd(
    step: Step, state: Tensors, sliced: Tensors, gradients: Tensors, captured: Sequence[Any], *, wanted: Sequence[int]
) -> tuple[torch.Tensor, ...]:
    """PyTorch's own gradients of those steps, with a checkpoint every root of their number."""
    from torch.utils.checkpoint import checkpoint

    with with_autograd():
        operands = pytree.tree_map_only(torch.Tensor, torch.detach, (state, sliced, captured))
        leaves = [x.requires_grad_() for x in _tensors_at(wanted, operands)]
        (state, sliced, captured), segments = operands, []
        for slices in zip(*(x.split(math.isqrt(len(x))) for x in sliced), strict=True):
            made = checkpoint(by_steps, step, state, slices, captured, use_reentrant=False, preserve_rng_state=False)
            state = made[: len(state)]
            segments.append(made[len(state) :])
        results = (y for y in (*state, *map(torch.cat, zip(*segments, strict=True))) if y.is_floating_point())
        flows = [(y, gradient) for y, gradient in zip(results, gradients, strict=True) if y.requires_grad]
        ends, of_ends = [y for y, _ in flows], [gradient for _, gradient in flows]
        found = (
            torch.autograd.grad(ends, leaves, of_ends, materialize_grads=True)
            if flows
            else map(torch.zeros_like, leaves)
        )
    return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in found)


def _tensors_at(places: Sequence[int], operands: Any) -> list[torch.Tensor]:
    tensors = [x for x in pytree.tree_leaves(operands) if isinstance(x, torch.Tensor)]
    return [tensors[place] for place in places]


class _ScanBackwardOp(HigherOrderOperator):
    """Takes what `by_autograd` does: a gradient for each result that holds floats. Gives those of the tensors at the
    places `wanted` among the state, the sliced and the captured ones."""

    def __init__(self) -> None:
        super().__init__("warpsmith_scan_backward")

    def __call__(self, step: Step, *groups: Sequence[Any], wanted: Sequence[int]) -> Any:
        return super().__call__(step, *groups, wanted=tuple(wanted))


scan_backward_op = _ScanBackwardOp()


def _blank_gradients(mode: FakeTensorMode, _: Step, *groups: Sequence[Any], wanted: Sequence[int]) -> Any:
    state, sliced, _gradients, captured = groups
    with mode:
        return tuple(x.new_empty(x.shape) for x in _tensors_at(wanted, (state, sliced, captured)))


def _functionalized(ctx: Any, step: Step, *groups: Sequence[Any], wanted: Sequence[int]) -> Any:
    plain = ctx.unwrap_tensors(groups)
    with ctx.redispatch_to_next():
        found = scan_backward_op(ctx.functionalize(step), *plain, wanted=wanted)
    return ctx.wrap_tensors(found)


def _traced(mode: ProxyTorchDispatchMode, step: Step, *groups: Sequence[Any], wanted: Sequence[int]) -> Any:
    state, sliced, _gradients, captured = groups
    tracer: Any = mode.tracer
    with disable_proxy_modes_tracing():
        arguments = (*state, *(x[0] for x in sliced), *captured)
        graph = reenter_make_fx(step)(*(x.clone() if isinstance(x, torch.Tensor) else x for x in arguments))
        found = scan_backward_op(graph, *groups, wanted=wanted)
    tracer.root.register_module(unique_graph_id(mode, prefix="scan_backward_step")[1], graph)
    proxies = pytree.tree_map(tracer.unwrap_proxy, (graph, *groups))
    proxy = tracer.create_proxy("call_function", scan_backward_op, proxies, {"wanted": wanted}, name="scan_backward")
    return track_tensor_tree(found, proxy, constant=None, tracer=tracer)


scan_backward_op.py_impl(torch._C.DispatchKey.CompositeExplicitAutograd)(by_autograd)
scan_backward_op.py_impl(torch._C.DispatchKey.Autograd)(autograd_not_implemented(scan_backward_op, deferred_error=True))
scan_backward_op.py_impl(FakeTensorMode)(_blank_gradients)
scan_backward_op.py_impl(ProxyTorchDispatchMode)(_traced)
scan_backward_op.py_functionalize_impl(_functionalized)
