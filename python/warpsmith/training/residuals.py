"""Saves every other value of a float32 residual stream as the 16-bit branch that was added to the one before.

The partitioner saves either all the sums or all the branches, and with the second a norm's gradient would read every
branch before it. Here it reads one, and the forward pass stores that in place of the sum, so both move about as many
bytes as they did.
"""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith.frontend.tracing import aten, placeholders, results
from warpsmith.tensors import is_dense, storage_of
from warpsmith.training.recomputing import Halves


def save_branches(halves: Halves, result_count: int) -> None:
    forward, backward = halves
    outputs, given = results(forward), {node.name: node for node in placeholders(backward)}
    # The caller holds these in any case, and may write them.
    held = {storage_of(node, "val") for node in (*placeholders(forward), *outputs[:result_count])}
    saved = {x for x in outputs[result_count:] if x.name in given and storage_of(x, "val") not in held}
    taken = {node.name for node in backward.graph.nodes}
    # Each saved node by the value that it copies.
    streams = {_uncopied(node): node for node in sorted(saved)}
    for total, node in list(streams.items()):
        if total.target is not aten.add.Tensor or total.kwargs or len(total.all_input_nodes) != 2:
            continue
        stream, branch = sorted(total.all_input_nodes, key=lambda x: -getattr(x.meta["val"], "itemsize", 0))
        stream = _uncopied(stream)
        if stream not in streams or branch.name in taken or storage_of(branch, "val") in held:
            continue
        must_stay = node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE or _is_shared(node, saved)
        if must_stay or not _is_narrower(branch.meta["val"], stream.meta["val"], node.meta["val"]):
            continue
        del streams[total]
        taken.add(branch.name)
        outputs[outputs.index(node)] = branch
        _add_again(given[node.name], given[streams[stream].name], branch)
    forward.graph.output_node().args = (tuple(outputs),)
    for module in halves:
        module.recompile()


def _uncopied(node: fx.Node) -> fx.Node:
    """A dropout of nothing is a clone."""
    return _uncopied(node.all_input_nodes[0]) if node.target is aten.clone.default and not node.kwargs else node


def _is_shared(node: fx.Node, saved: set[fx.Node]) -> bool:
    return any(storage_of(other, "val") == storage_of(node, "val") for other in saved - {node})


def _is_narrower(branch: Any, stream: Any, total: torch.Tensor) -> bool:
    """Whether the branch has half the bytes of the other two, and all lie alike."""
    if not isinstance(branch, torch.Tensor) or (branch.itemsize, stream.dtype) != (2, torch.float32):
        return False
    layouts = {(str(x.shape), str(x.stride())) for x in (branch, stream, total)}
    fills_storage = statically_known_true(branch.untyped_storage().nbytes() == branch.numel() * branch.itemsize)
    return len(layouts) == 1 and is_dense(branch) and fills_storage


def _add_again(argument: fx.Node, stream: fx.Node, branch: fx.Node) -> None:
    """The backward graph's `argument` was the sum, and becomes the branch."""
    graph, users, fake = argument.graph, list(argument.users), argument.meta["val"]
    argument.name = argument.target = branch.name
    argument.meta = argument.meta | {"val": branch.meta["val"]}
    argument.meta.pop("tensor_meta", None)
    if not users:
        return
    with graph.inserting_before(min(users)):
        total = graph.create_node("call_function", aten.add.Tensor, (stream, argument), name=f"{branch.name}_added")
    total.meta["val"] = fake
    for user in users:
        user.replace_input_with(argument, total)
