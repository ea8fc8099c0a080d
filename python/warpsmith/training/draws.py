"""Keeps each draw of random numbers in its own pass, whatever else the backward pass recomputes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith._engine import Unsupported
from warpsmith.frontend import counters
from warpsmith.frontend.generators import is_draw
from warpsmith.frontend.tracing import aten, constant_of, is_attention, placeholders, results

# With a budget of exactly 0, PyTorch saves the inputs alone, even of what is marked to be saved.
_LEAST_BUDGET = 1e-9
_PYTORCHS_OWN = ("aten", "prims", "_c10d")


def partition(
    joint: fx.GraphModule, inputs: Any, with_noise: bool, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch's min-cut partitioner. A dropout that may be recomputed saves its key, and any other draw its result."""
    _key_draws(joint.graph, config.activation_memory_budget < 1, with_noise)
    drawn, last_forward = set(), _last_of_forward_pass(joint, options["num_fwd_outputs"])
    for node in joint.graph.nodes:
        if node.meta.get("memory_budget") == 0:
            node.meta["memory_budget"] = _LEAST_BUDGET
        if node > last_forward and may_draw(node):
            node.meta["partitioner_tag"] = "must_be_in_backward"
        elif may_draw(node):
            drawn.add(node.name)
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
            for item in node.users if isinstance(node.meta.get("val"), tuple | list) else ():
                item.meta.pop("recompute", None)
        elif _is_tagged_random(node) and must_recompute(node):
            node.target = _untagged(node.target)
    budget = config.activation_memory_budget or (_LEAST_BUDGET if drawn else 0)
    with config.patch(activation_memory_budget=budget, cse=False):
        passes = min_cut_rematerialization_partition(joint, inputs, **options)
    # A draw that nothing uses still moves the generator on, and belongs in the forward pass.
    passes[1].graph.eliminate_dead_code(lambda node: node.is_impure() and not _is_tagged_random(node))
    for module in passes:
        for node in module.graph.nodes:
            node.target = getattr(node.target, "tagged", node.target)
        module.recompile()
    if twice := drawn.intersection(
        *({node.name for node in module.graph.nodes if may_draw(node)} for module in passes)
    ):
        raise Unsupported(f"PyTorch's partitioner would draw {min(twice)} again in the backward pass")
    return passes


def _last_of_forward_pass(joint: fx.GraphModule, result_count: int) -> fx.Node:
    """Not every node has a tag."""
    tagged = (node for node in joint.graph.nodes if node.meta.get("partitioner_tag") == "is_forward")
    returned = (node for node in results(joint)[:result_count] if isinstance(node, fx.Node))
    return max(node for node in (*placeholders(joint), *tagged, *returned) if node.target is not aten.copy_.default)


def _is_tagged_random(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and torch.Tag.nondeterministic_seeded in node.target.tags


def may_draw(node: fx.Node) -> bool:
    """A custom operator need not say that it draws."""
    if isinstance(node.target, HigherOrderOperator):
        owner = node.graph.owning_module
        bodies = [constant_of(owner, x) for x in node.all_input_nodes if x.op == "get_attr"]
        if any(map(_is_custom, node.args)):
            return True
        return any(may_draw(each) for body in bodies if isinstance(body, fx.GraphModule) for each in body.graph.nodes)
    return _is_custom(node.target) or is_draw(node.target, node.args, node.kwargs)


def _is_custom(op: Any) -> bool:
    return isinstance(op, OpOverload) and not op.namespace.startswith(_PYTORCHS_OWN) and not is_attention(op)


@functools.cache
def _untagged(op: Any) -> Callable[..., Any]:
    """The partitioner would wrap `op` in code that saves and restores the generator, which has no lowering."""

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    recomputed.tagged = op  # type: ignore[attr-defined]
    return recomputed


def _key_draws(graph: fx.Graph, every: bool, with_noise: bool) -> None:
    """All or none, so that each has the key and the stream that it has in a call without gradients."""
    devices = {
        node: counters.device_of_draw(node.target, *fx.map_arg((node.args, node.kwargs), _value), with_noise)
        for node in filter(_is_tagged_random, graph.nodes)
    }
    draws = {node: device for node, device in devices.items() if device is not None}
    keys: dict[torch.device, fx.Node] = {}
    for stream, (node, device) in enumerate(draws.items() if every or any(map(must_recompute, draws)) else ()):
        if device not in keys:
            with graph.inserting_before(node):
                keys[device] = counters.add_key(graph, pytree.tree_leaves(_value(node))[0])
        # Nothing pins the arithmetic of other noise, so the backward pass might round it another way.
        is_exact = node.target in (aten.native_dropout.default, aten.multinomial.default)
        node.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE if is_exact else CheckpointPolicy.MUST_SAVE
        node.target, node.args = counters.drawn, (node.target, keys[device], stream, *node.args)


def _value(node: fx.Node) -> Any:
    return node.meta["val"]
