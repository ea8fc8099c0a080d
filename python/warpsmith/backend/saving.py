"""Steers what AOTAutograd saves of a forward pass, towards what the backward kernels cannot recompute."""

from collections.abc import Callable
from typing import Any

from torch import fx
from torch._decomp import get_decompositions
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith.backend import draws
from warpsmith.backend.recomputing import agreeing, apart_from_results
from warpsmith.frontend.tracing import aten, free_of_inputs


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The partitioner saves the operands of these as it would a library's, unless it sees their elementwise steps."""
    gradients = [aten.tanh_backward, aten.sigmoid_backward, aten._log_softmax_backward_data]
    return get_decompositions([*gradients, aten._log_softmax, aten.detach])


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """A value that depends on no input is never saved, so the backward pass too knows which tiles a mask hides."""
    # A loss's gradient takes the log-probabilities only for their shape.
    losses = joint.graph.find_nodes(op="call_function", target=aten.nll_loss_backward.default)
    unread = [loss.args[1] for loss in losses if loss.args[1].target is aten.sub.Tensor]
    for node in (*free_of_inputs(joint.graph), *unread):
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
    halves = agreeing(joint, lambda: draws.partition(joint, inputs, **options))
    return apart_from_results(halves, options["num_fwd_outputs"])
