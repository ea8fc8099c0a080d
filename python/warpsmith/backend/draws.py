"""Keeps a backward pass from drawing again the random numbers of its forward pass, whatever else it recomputes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch._ops import OpOverload
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith._engine import Unsupported
from warpsmith.frontend import counters
from warpsmith.frontend.tracing import named_arguments

# With a budget of exactly 0, PyTorch saves the inputs alone, even of what is marked to be saved.
_LEAST_BUDGET = 1e-9


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch's min-cut partitioner. A dropout that may be recomputed saves its key, and any other draw its result."""
    _key_dropouts(joint.graph, every=config.activation_memory_budget < 1)
    drawn = set()
    for node in joint.graph.nodes:
        if node.meta.get("memory_budget") == 0:
            node.meta["memory_budget"] = _LEAST_BUDGET
        if draws(node):
            drawn.add(node.name)
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
            for item in node.users if isinstance(node.meta.get("val"), tuple | list) else ():
                item.meta.pop("recompute", None)
        elif _is_tagged_random(node) and must_recompute(node):
            node.target = _untagged(node.target)
    budget = config.activation_memory_budget or (_LEAST_BUDGET if drawn else 0)
    with config.patch(activation_memory_budget=budget, cse=False):
        passes = min_cut_rematerialization_partition(joint, inputs, **options)
    for module in passes:
        for node in module.graph.nodes:
            node.target = getattr(node.target, "tagged", node.target)
        module.recompile()
    if twice := drawn.intersection(*({node.name for node in module.graph.nodes if draws(node)} for module in passes)):
        raise Unsupported(f"PyTorch's partitioner would draw {min(twice)} again in the backward pass")
    return passes


def _is_tagged_random(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and torch.Tag.nondeterministic_seeded in node.target.tags


def draws(node: fx.Node) -> bool:
    """Attention is tagged as random, and is so only with dropout."""
    return _is_tagged_random(node) and bool(named_arguments(node).get("dropout_p", True))


@functools.cache
def _untagged(op: Any) -> Callable[..., Any]:
    """The partitioner would wrap `op` in code that saves and restores the generator, which has no lowering."""

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    recomputed.tagged = op  # type: ignore[attr-defined]
    return recomputed


def _key_dropouts(graph: fx.Graph, every: bool) -> None:
    keys: dict[torch.device, fx.Node] = {}
    streams = itertools.count()
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.native_dropout.default):
        (x, p, train), fake = node.args, node.meta["val"][0]
        if not (every or must_recompute(node)) or not counters.suits(fake, p, train):
            continue
        if fake.device not in keys:
            with graph.inserting_before(node):
                keys[fake.device] = counters.add_key(graph, fake)
        node.target, node.args = counters.dropout, (x, p, keys[fake.device], next(streams))
        node.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE
