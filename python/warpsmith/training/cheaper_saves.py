"""Rewrites a joint graph so that PyTorch's partitioner can save less of it. The cut itself stays the partitioner's."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from warpsmith.frontend.steps import is_pointwise
from warpsmith.frontend.tracing import add_call, aten, named_arguments

_BATCH_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
    aten.native_batch_norm.default,
)
# With the forward operator, and the number of axes that it pools.
MAX_POOL_GRADIENTS = {
    getattr(aten, f"{name}_backward").default: (getattr(aten, name), axes)
    for axes in (2, 3)
    for name in (f"max_pool{axes}d_with_indices", f"adaptive_max_pool{axes}d")
}
_POOL_GRADIENTS = (
    *MAX_POOL_GRADIENTS,
    aten.avg_pool2d_backward.default,
    aten.avg_pool3d_backward.default,
    aten._adaptive_avg_pool2d_backward.default,
    aten._adaptive_avg_pool3d_backward.default,
)
_PLACING = ("partitioner_tag", "recompute", "ac_graph_id", "memory_budget")


def offer_cheaper_saves(joint: fx.GraphModule) -> None:
    for node in list(joint.graph.nodes):
        if node.target in _BATCH_NORMS:
            _spell_out_result(node)
        elif node.target in _POOL_GRADIENTS and is_fixed(node.meta["val"]):
            _drop_pooled_input(node)
            if node.target in MAX_POOL_GRADIENTS:
                _narrow_places(node, MAX_POOL_GRADIENTS[node.target][1])


def holds_narrowed_places(node: fx.Node) -> bool:
    """PyTorch writes wherever they point, so the judge must not draw others."""
    casts = (user for user in node.users if user.target is aten._to_copy.default)
    return any(user.target in MAX_POOL_GRADIENTS and user.args[-1] is cast for cast in casts for user in cast.users)


def is_fixed(value: torch.Tensor) -> bool:
    return all(isinstance(size, int) for size in (*value.shape, *value.stride()))


def beside(model: fx.Node) -> Callable[..., fx.Node]:
    """Adds calls that are in the same pass as `model`, and under the same checkpoint."""

    def add(target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        values = fx.map_arg(args, lambda node: node.meta["val"])
        with values[0].fake_mode:
            node = add_call(model.graph, target(*values, **kwargs), target, *args, **kwargs)
        node.meta.update({key: model.meta[key] for key in _PLACING if key in model.meta})
        return node

    return add


def _spell_out_result(norm: fx.Node) -> None:
    """A batch norm's gradient reads its input and statistics, so its result costs nothing to compute again."""
    named = named_arguments(norm)
    items = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
    if not named.get("training") or not {0, 1, 2} <= items.keys() or not all(map(is_pointwise, items[0].users)):
        return
    result, wide, add = items[0], items[1].meta["val"].dtype, beside(items[0])
    if wide.itemsize < 4:  # the CPU's statistics may have been rounded
        return

    def widened(node: fx.Node) -> fx.Node:
        return node if node.meta["val"].dtype == wide else add(aten._to_copy.default, node, dtype=wide)

    steps = (
        (aten.sub.Tensor, items[1]),
        (aten.mul.Tensor, items[2]),
        (aten.mul.Tensor, named["weight"]),
        (aten.add.Tensor, named["bias"]),
    )
    users, fake = list(result.users), result.meta["val"]
    with norm.graph.inserting_before(min(users)):
        value = widened(named["input"])
        for op, operand in steps:
            if operand is not None:
                value = add(op, value, add(aten.view.default, widened(operand), [-1] + [1] * (fake.ndim - 2)))
        value = value if fake.dtype == wide else add(aten._to_copy.default, value, dtype=fake.dtype)
    if not is_fixed(fake) or value.meta["val"].stride() == fake.stride():
        result.replace_all_uses_with(value)
        _mask_by_operand(value)


def _mask_by_operand(value: fx.Node) -> None:
    """ReLU's gradient compares its result with zero, and its operand does as well."""
    for gradient in value.graph.find_nodes(op="call_function", target=aten.threshold_backward.default):
        relu = gradient.args[1]
        while relu.target in (aten.alias.default, aten.detach.default):
            relu = relu.args[0]
        if relu.target is aten.relu.default and relu.args[0] is value and gradient.args[2] == 0:
            gradient.update_arg(1, value)


def _drop_pooled_input(gradient: fx.Node) -> None:
    """It is taken only for its layout."""
    fake = named_arguments(gradient)["self"].meta["val"]
    with gradient.graph.inserting_before(gradient):
        blank = beside(gradient)(aten.new_empty_strided.default, gradient.args[0], [*fake.shape], [*fake.stride()])
    gradient.update_arg(1, blank)


def _narrow_places(gradient: fx.Node, spatial: int) -> None:
    places, plane = named_arguments(gradient)["indices"], math.prod(gradient.meta["val"].shape[-spatial:])
    dtype = next(
        each for each in (torch.uint8, torch.int16, torch.int32, torch.int64) if plane <= torch.iinfo(each).max
    )
    with gradient.graph.inserting_after(places):
        narrow = beside(places)(aten._to_copy.default, places, dtype=dtype)
    with gradient.graph.inserting_before(gradient):
        gradient.replace_input_with(places, beside(gradient)(aten._to_copy.default, narrow, dtype=torch.int64))
