"""Steers what AOTAutograd saves of a forward pass, towards what the backward kernels cannot recompute."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith.frontend import attention_dropout
from warpsmith.frontend.steps import is_alias, viewed
from warpsmith.frontend.tracing import (
    add_call,
    aten,
    free_of_inputs,
    placeholders,
    results,
)
from warpsmith.tensors import hint, span_of, storage_of
from warpsmith.training import draws
from warpsmith.training.cheaper_saves import offer_cheaper_saves
from warpsmith.training.late_scaling import scale_gradients_late
from warpsmith.training.masks import recompute_masks
from warpsmith.training.recomputing import agreeing, apart_from_writes
from warpsmith.training.repeats import merge_repeats
from warpsmith.training.residuals import save_branches


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The partitioner saves the operands of these as it would a library's, unless it sees their elementwise steps."""
    gradients = [aten.tanh_backward, aten.sigmoid_backward, aten._log_softmax_backward_data]
    return get_decompositions([*gradients, aten._log_softmax, aten.detach])


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """A value that depends on no input is never saved, so the backward pass too knows which tiles a mask hides."""
    attention_dropout.substitute(joint, always=options["with_noise"])
    written_later = _keep_reads_in_their_passes(joint)
    merge_repeats(joint)
    offer_cheaper_saves(joint)
    early = scale_gradients_late(joint, filter(is_tangent, placeholders(joint)))
    recompute_masks(joint)
    # A loss's gradient takes the log-probabilities only for their shape.
    losses = joint.graph.find_nodes(op="call_function", target=aten.nll_loss_backward.default)
    unread = [loss.args[1] for loss in losses if loss not in early and loss.args[1].target is aten.sub.Tensor]
    moved = filter(_only_moves_rows, joint.graph.nodes)
    for node in (*free_of_inputs(joint.graph), *unread, *moved):
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
    clones = filter(_copies_an_input, joint.graph.find_nodes(op="call_function", target=aten.clone.default))
    for node in clones:
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    forward, backward = agreeing(joint, lambda: draws.partition(joint, inputs, **options))
    save_branches((forward, backward), options["num_fwd_outputs"])
    _keep_exact_zeros(backward)
    _keep_overflows(backward)
    _separate_gradients(backward)
    written = mutated_inputs(joint) - written_later
    return apart_from_writes((forward, backward), options["num_fwd_outputs"], written)


def is_tangent(node: fx.Node) -> bool:
    """Whether an argument of a backward graph is the gradient of a result."""
    return node.name.startswith("tangents")


def expiring(forward: fx.GraphModule, backward: fx.GraphModule) -> list[int]:
    """The places of the backward graph's arguments whose memory is freed with them. A transposed weight is saved too,
    and frees nothing. Of two views of the same elements, the one that is read last counts."""
    given = {storage_of(node, "val") for node in placeholders(forward)} | {None}
    made = {x.name: x for x in results(forward) if storage_of(x, "val") not in given}
    read = [(max(x.users), n, x.name) for n, x in enumerate(placeholders(backward)) if x.name in made and x.users]
    places = {}
    for _, place, name in sorted(read):
        node = made[name]
        fake = node.meta["val"]
        places[storage_of(node, "val"), str(fake.storage_offset()), str(fake.numel())] = place
    return sorted(places.values())


def _keep_reads_in_their_passes(joint: fx.GraphModule) -> set[str]:
    """Of the inputs that the backward pass writes, whose names it gives. Another call's may write them in between."""
    written = {x.args[0] for x in _copies_in(joint) if x.meta.get("partitioner_tag") == "must_be_in_backward"}
    for node in written:
        for reader in _forward_readers(node):
            reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        for reader in node.users:
            if reader.op != "output" and reader.meta.get("partitioner_tag") in (None, "is_backward"):
                reader.meta["partitioner_tag"] = "must_be_in_backward"
    return {node.name for node in written}


def _forward_readers(node: fx.Node) -> Iterator[fx.Node]:
    for user in node.users:
        if user.meta.get("partitioner_tag") == "is_forward":
            yield from _forward_readers(user) if is_alias(user) else [user]


def _only_moves_rows(node: fx.Node) -> bool:
    """A scatter that fills an empty tensor, as one that undoes a sort does. Its readers can gather from its source."""
    if node.target is not aten.index_copy.default or node.all_input_nodes[0].target is not aten.empty_like.default:
        return False
    return node.all_input_nodes[0].args[0] is node.args[3]


def _copies_an_input(clone: fx.Node) -> bool:
    """One that does more than change the layout is there so that the caller may write the input afterwards."""
    copy, original = clone.meta["val"], clone.all_input_nodes[0].meta["val"]
    keeps_layout = clone.kwargs.get("memory_format") in (None, torch.preserve_format) or (
        list(map(hint, copy.stride())) == list(map(hint, original.stride()))
    )
    source = viewed(clone.all_input_nodes[0])
    return keeps_layout and source.op == "placeholder" and source.name.startswith("primals")


def _keep_exact_zeros(backward: fx.GraphModule) -> None:
    """In eager mode, the zeros that are sgn's gradient stay zeros when multiplied by anything, even by infinity."""
    graph = backward.graph
    zeros = set(graph.find_nodes(op="call_function", target=aten._efficientzerotensor.default))
    for node in list(graph.nodes):
        if zeros.isdisjoint(node.all_input_nodes):
            continue
        if is_alias(node):
            zeros.add(node)
        elif node.target in (aten.mul.Tensor, aten.mul.Scalar) or (
            node.target is aten.div.Tensor and node.args[0] in zeros
        ):
            with graph.inserting_after(node):
                exact = add_call(graph, node.meta["val"], aten.zeros_like.default, node)
            node.replace_all_uses_with(exact, functools.partial(operator.is_not, exact))
            zeros.add(exact)


def _keep_overflows(backward: fx.GraphModule) -> None:
    """Autocast widens a weight's float16 gradient, which a kernel would then never round. It has to overflow where
    eager mode's does, or a GradScaler skips other steps."""
    graph, reaching = backward.graph, set(backward.graph.output_node().all_input_nodes)
    for node in reversed(list(graph.nodes)):
        if node in reaching and (is_alias(node) or node.target is aten.add.Tensor):
            reaching.update(node.all_input_nodes)
        elif node in reaching and node.target is aten._to_copy.default:
            narrow, wide = node.all_input_nodes[0].meta["val"], node.meta["val"]
            if narrow.dtype == torch.float16 and wide.dtype in (torch.float32, torch.float64):
                users = list(node.users)
                with graph.inserting_before(node.next):
                    rounded = add_call(graph, wide.half(), aten._to_copy.default, node, dtype=narrow.dtype)
                    widened = add_call(graph, wide, aten._to_copy.default, rounded, dtype=wide.dtype)
                for user in users:
                    user.replace_input_with(node, widened)


def _separate_gradients(backward: fx.GraphModule) -> None:
    """Autograd takes a gradient's memory for `.grad` if nothing else holds it, and can't see a graph's views."""
    gradients, sharers = results(backward), dict[int | None, list[fx.Node]]()
    for node in dict.fromkeys(x for x in gradients if storage_of(x, "val") is not None):
        earlier, fake = sharers.setdefault(storage_of(node, "val"), []), node.meta["val"]
        if all(_lie_apart(fake, other.meta["val"]) for other in earlier):
            earlier.append(node)
            continue
        with backward.graph.inserting_before(backward.graph.output_node()):
            copy = add_call(backward.graph, fake.clone(), aten.clone.default, node)
        backward.graph.output_node().replace_input_with(node, copy)


def _lie_apart(first: torch.Tensor, second: torch.Tensor) -> bool:
    def precedes(a: torch.Tensor, b: torch.Tensor) -> bool:
        return statically_known_true(a.storage_offset() + span_of(a.shape, a.stride()) <= b.storage_offset())

    return first.dtype == second.dtype and (precedes(first, second) or precedes(second, first))


def _copies_in(module: fx.GraphModule) -> list[Any]:
    return list(module.graph.find_nodes(op="call_function", target=aten.copy_.default))


def mutated_inputs(joint: fx.GraphModule) -> set[str]:
    """The names of those that the graph writes, or whose new values it returns for AOTAutograd to write."""

    def whole(description: Any) -> Any:
        """A tensor subclass is passed in parts."""
        return whole(description.base) if hasattr(description, "attr") else description

    outputs = map(whole, joint.graph.output_node().meta.get("desc", ()))
    returned = [output.mutated_input for output in outputs if isinstance(output, InputMutationAOTOutput)]
    written = {copy.args[0] for copy in _copies_in(joint)}
    return {node.name for node in placeholders(joint) if node in written or whole(node.meta.get("desc")) in returned}
