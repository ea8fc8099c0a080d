"""Has the backward pass make attention's mask again, from values that only the queries or only the keys have."""

import functools
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith.frontend.steps import is_alias, is_pointwise, viewed
from warpsmith.frontend.tracing import aten, free_of_inputs, is_attention, named_arguments, placeholders
from warpsmith.tensors import hint, storage_of
from warpsmith.training.cheaper_saves import beside

# What PyTorch does to a mask beside elementwise work: it converts it, and pads its rows for the library.
_CONVERSIONS = (aten._to_copy.default, aten.constant_pad_nd.default)


def recompute_masks(joint: fx.GraphModule) -> None:
    """Eager mode saves the mask, and so lets the caller write what it was made from. So no such input is saved."""
    free, copy_of = free_of_inputs(joint.graph), functools.cache(_view_of_copy)
    inputs = {storage_of(node, "val") for node in placeholders(joint)}
    for call in [named_arguments(node) for node in joint.graph.nodes if is_attention(node.target)]:
        mask = call.get("attn_mask") or call.get("attn_bias")
        if not mask or "logsumexp" not in call or viewed(mask).op == "placeholder":
            continue
        steps, sources, pending = set[fx.Node](), set[fx.Node](), [mask]
        while pending:
            if (node := pending.pop()) not in steps and node not in free:
                (steps if _is_of_pairs(node) else sources).add(node)
                pending += node.all_input_nodes if node in steps else []
        if not all(is_pointwise(node) or is_alias(node) or node.target in _CONVERSIONS for node in steps):
            continue
        for step in steps:
            step.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
        for source in sorted(x for x in sources if isinstance(x.meta.get("val"), torch.Tensor)):
            if storage_of(source, "val") not in inputs:
                _before_broadcast(source).meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
                continue
            for step in steps.intersection(source.users):
                step.replace_input_with(source, copy_of(source))


def _is_of_pairs(node: fx.Node) -> bool:
    fake = node.meta.get("val")
    sides = zip(fake.shape[-2:], fake.stride()[-2:], strict=True) if isinstance(fake, torch.Tensor) else ()
    return sum(hint(size) != 1 and hint(stride) != 0 for size, stride in sides) == 2


def _is_broadcast(node: fx.Node) -> bool:
    return viewed(node) is not node and 0 in map(hint, node.meta["val"].stride())


def _before_broadcast(node: fx.Node) -> fx.Node:
    return _before_broadcast(node.all_input_nodes[0]) if _is_broadcast(node) else node


def _view_of_copy(view: fx.Node) -> fx.Node:
    """The copy is made before any broadcast."""
    call: Any = (aten.clone.default, view)
    if broadcast := _is_broadcast(view):
        call = (view.target, _view_of_copy(view.all_input_nodes[0]), *view.args[1:])
    with view.graph.inserting_before(next(x for x in view.graph.nodes if x > view and x.op != "placeholder")):
        made = beside(view)(*call, **(view.kwargs if broadcast else {}))
    made.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE if broadcast else CheckpointPolicy.MUST_SAVE
    return made
