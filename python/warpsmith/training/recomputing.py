"""Makes the values that a backward pass computes again agree with those of the forward pass.

A gradient may compare such a value with a saved one that was made from it, or subtract the two, as those of amax and
logsumexp do. Elementwise work is pinned, so the engine gives it the same bits in both graphs. A matmul or a reduction
may be summed in another order, so it is saved wherever it would meet something that was made from it.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith.frontend.steps import holds_floats, is_alias, is_pointwise, rounds, viewed
from warpsmith.frontend.tracing import PIN, add_call, aten, is_attention, named_arguments, placeholders, results
from warpsmith.tensors import storage_of

Halves = tuple[fx.GraphModule, fx.GraphModule]

# Saving only what meets a saved value may take a round for each step back to the sum, and a round is a partition.
_SPARING_ROUNDS = 3


def agreeing(joint: fx.GraphModule, partition: Callable[[], Halves]) -> Halves:
    """`partition` cuts `joint` in two, heeding the nodes that are marked to be saved."""
    renewed = {node.name for node, named in _attention_gradients(joint).items() if _recomputes_logsumexp(named)}
    saved: set[str] = set()
    for attempt in range(len(joint.graph.nodes)):
        forward, backward = partition()
        meeting, sums = _disputed(forward, backward)
        more = (meeting - saved if attempt < _SPARING_ROUNDS else set()) or sums - saved
        if not more:
            break
        saved |= more
        for node in joint.graph.nodes:
            # Several results are saved one by one.
            if node.name in more or (node.target is operator.getitem and node.all_input_nodes[0].name in more):
                node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    pinned = {node.name for node in _recomputed(forward, backward) if _is_pinned(node)}
    # A pin on attention's logsumexp asks for the softmax of the backward pass's own scores.
    for node, named in _attention_gradients(backward).items():
        pinned.discard(viewed(named["logsumexp"]).name)
        if node.name in renewed:
            _pin(named["logsumexp"], [node])
    return _with_pins(forward, pinned | _taken_early(forward)), _with_pins(backward, pinned)


def _is_pinned(recomputed: fx.Node) -> bool:
    """A sum's bits can't be promised, but one of 16 bits is at least rounded in both passes or in neither."""
    return rounds(recomputed) and (is_pointwise(recomputed) or _has_16_bits(recomputed))


def _has_16_bits(node: fx.Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in (torch.float16, torch.bfloat16)


def apart_from_writes(halves: Halves, result_count: int, mutated: set[str]) -> Halves:
    """What is saved of memory that may be written before the backward pass is a copy. The step writes the inputs named
    `mutated`, and the caller may write a result. A result that eager mode saves too needs no copy: autograd notices
    that write, and raises."""
    forward, backward = halves
    outputs, storage = results(forward), functools.partial(storage_of, key="val")
    returned = set(map(storage, outputs[:result_count])) - {None, *map(storage, placeholders(forward))}
    written = {storage(node) for node in placeholders(forward) if node.name in mutated} - {None}
    recomputed, given = set(_recomputed(forward, backward)), {node.name: node for node in placeholders(backward)}

    def is_recomputed_from(node: fx.Node) -> bool:
        return any(is_recomputed_from(user) if is_alias(user) else user in recomputed for user in node.users)

    for place, node in enumerate(outputs[result_count:], result_count):
        if storage(node) in written or (
            storage(node) in returned and (node not in outputs[:result_count] or is_recomputed_from(given[node.name]))
        ):
            with forward.graph.inserting_after(max(node, placeholders(forward)[-1])):
                outputs[place] = copy = forward.graph.create_node(
                    "call_function", aten.clone.default, (node,), name=f"{node.name}_copy_to_save"
                )
            copy.meta["val"] = node.meta["val"].clone()
            given[node.name].name = given[node.name].target = copy.name
    forward.graph.output_node().args = (tuple(outputs),)
    for module in halves:
        module.recompile()
    return halves


def _attention_gradients(module: fx.GraphModule) -> dict[fx.Node, dict[str, Any]]:
    calls = {node: named_arguments(node) for node in module.graph.nodes if is_attention(node.target)}
    return {node: named for node, named in calls.items() if "logsumexp" in named}


def _recomputes_logsumexp(gradient: dict[str, Any]) -> bool:
    """The backward pass sums its scores unlike the forward pass, unless they come from many keys in 16 bits. It also
    stores them, so their softmax costs little. A logsumexp or an output that the user made, as ring attention does, is
    taken as it is."""
    total, key = viewed(gradient["logsumexp"]), gradient["key"].meta["val"]
    if total.target is not operator.getitem or not is_attention((maker := total.all_input_nodes[0]).target):
        return False
    has_output = viewed(gradient["out"]).all_input_nodes == [maker]
    is_own = has_output and viewed(named_arguments(maker)["key"]) is viewed(gradient["key"])
    return is_own and (key.itemsize > 2 or statically_known_true(key.shape[-2] < 2 * key.shape[-1]))


def _recomputed(forward: fx.GraphModule, backward: fx.GraphModule) -> list[fx.Node]:
    """Nodes of the backward graph, which keep the names that they have in the forward one."""
    targets = {node.name: node.target for node in forward.graph.nodes if node.op == "call_function"}
    return [node for node in backward.graph.nodes if targets.get(node.name) is node.target]


def _taken_early(forward: fx.GraphModule) -> set[str]:
    """The 16-bit values that are read by steps of the gradient which the partitioner moved into the forward graph.
    Those steps must get them rounded, as if they were saved. A view of an input is, and a pin would copy it."""
    moved = {node for node in forward.graph.nodes if node.meta.get("partitioner_tag") == "is_backward"}

    def source(node: fx.Node) -> fx.Node:
        return source(node.all_input_nodes[0]) if node in moved and is_alias(node) else node

    steps = (node for node in moved if holds_floats(node) and not is_alias(node))
    read = {source(each) for node in steps for each in node.all_input_nodes} - moved
    return {x.name for x in read if viewed(x).op != "placeholder" and _has_16_bits(x)}


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def _disputed(forward: fx.GraphModule, backward: fx.GraphModule) -> tuple[set[str], set[str]]:
    """The names of the recomputed values that meet a saved one with a recomputed sum behind both, and of those sums.
    Each sum has a bit in the masks."""
    recomputed = {node.name: node for node in _recomputed(forward, backward)}
    sums = [
        name
        for name, node in recomputed.items()
        if rounds(node) and not is_pointwise(node) and any(map(holds_floats, node.all_input_nodes))
    ]
    bits = {name: 1 << place for place, name in enumerate(sums)}
    behind: dict[str, int] = {}
    for node in forward.graph.nodes:
        behind[node.name] = bits.get(node.name, 0) | _union(behind[each.name] for each in node.all_input_nodes)

    # What comes from a gradient is in neither: it scales the others, and is never expected to equal them.
    first = {node: behind[node.name] for node in placeholders(backward) if node.name in behind}
    again = dict.fromkeys(first, 0)
    pending: list[tuple[fx.Node, int]] = []
    for node in backward.graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        operands = [each for each in node.all_input_nodes if each in first]
        as_saved, as_recomputed = _union(first[each] for each in operands), _union(again[each] for each in operands)
        # A dispute that an operand already holds is settled there.
        clash = as_saved & as_recomputed & ~_union(first[each] & again[each] for each in operands)
        pending += [(each, clash) for each in operands if again[each] & clash]
        if len(operands) == len(node.all_input_nodes):
            first[node], again[node] = as_saved, as_recomputed | bits.get(node.name, 0)

    clashes, meeting = _union(clash for _, clash in pending), set()
    while pending:
        node, clash = pending.pop()
        if node.name in recomputed and not is_alias(node):
            meeting.add(node.name)
        else:
            pending += [(each, clash) for each in node.all_input_nodes if again[each] & clash]
    return meeting, {name for name, bit in bits.items() if bit & clashes}


def _pin(node: fx.Node, users: list[fx.Node]) -> None:
    with node.graph.inserting_before(min(users)):
        pin = add_call(node.graph, node.meta["val"], PIN, node, node.meta["val"].dtype)
    for user in users:
        user.replace_input_with(node, pin)


def _with_pins(module: fx.GraphModule, names: set[str]) -> fx.GraphModule:
    for node in [node for node in module.graph.nodes if node.name in names and node.users]:
        _pin(node, list(node.users))
    module.recompile()
    return module
