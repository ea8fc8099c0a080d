"""Steers what AOTAutograd saves of a forward pass, towards what the backward kernels cannot recompute."""

from collections.abc import Callable
from typing import Any

from torch import fx
from torch._decomp import get_decompositions
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith.backend import draws
from warpsmith.backend.recomputing import agreeing, apart_from_writes
from warpsmith.backend.repeats import merge_repeats
from warpsmith.frontend.tracing import aten, free_of_inputs, placeholders


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The partitioner saves the operands of these as it would a library's, unless it sees their elementwise steps."""
    gradients = [aten.tanh_backward, aten.sigmoid_backward, aten._log_softmax_backward_data]
    return get_decompositions([*gradients, aten._log_softmax, aten.detach])


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """A value that depends on no input is never saved, so the backward pass too knows which tiles a mask hides."""
    merge_repeats(joint)
    # A loss's gradient takes the log-probabilities only for their shape.
    losses = joint.graph.find_nodes(op="call_function", target=aten.nll_loss_backward.default)
    unread = [loss.args[1] for loss in losses if loss.args[1].target is aten.sub.Tensor]
    for node in (*free_of_inputs(joint.graph), *unread):
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
    halves = agreeing(joint, lambda: draws.partition(joint, inputs, **options))
    return apart_from_writes(halves, options["num_fwd_outputs"], mutated_inputs(joint))


def mutated_inputs(joint: fx.GraphModule) -> set[str]:
    """The names of those that the graph writes, or whose new values it returns for AOTAutograd to write."""

    def whole(description: Any) -> Any:
        """A tensor subclass is passed in parts."""
        return whole(description.base) if hasattr(description, "attr") else description

    outputs = map(whole, joint.graph.output_node().meta["desc"])
    returned = [output.mutated_input for output in outputs if isinstance(output, InputMutationAOTOutput)]
    written = {copy.args[0] for copy in joint.graph.find_nodes(op="call_function", target=aten.copy_.default)}
    return {node.name for node in placeholders(joint) if node in written or whole(node.meta["desc"]) in returned}
