"""The arguments of a trace that kernels can write in place."""

from collections.abc import Sequence

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from warpsmith.frontend.tracing import add_call, aten, placeholders, results
from warpsmith.tensors import hint, obstacle, storage_of


def by_storage(module: fx.GraphModule) -> dict[int | None, list[fx.Node]]:
    """The nodes whose values are views of each tensor."""
    sharers: dict[int | None, list[fx.Node]] = {}
    for node in module.graph.nodes:
        sharers.setdefault(storage_of(node, "val"), []).append(node)
    return sharers


def writes_of(module: fx.GraphModule, mutated: Sequence[int]) -> dict[fx.Node, fx.Node]:
    """The node that gives each argument's new value, with that argument. It is a copy into the argument, which also
    serves the other readers of its source, so that the value needs no second home."""
    returned, arguments = results(module), placeholders(module)
    count = len(returned) - len(mutated)
    outside = {storage_of(node, "val") for node in (*arguments, *returned[:count])}
    writes = {}
    for number, place in enumerate(mutated, count):
        old, new = arguments[place], returned[number]
        if not _has_own_places(old.meta["val"]):
            continue
        if new.target is not aten.copy.default or new.args[0] is not old:
            with module.graph.inserting_before(module.graph.output_node()), old.meta["val"].fake_mode:
                value = aten.copy.default(old.meta["val"], new.meta["val"])
                returned[number] = new = add_call(module.graph, value, aten.copy.default, old, new)
        source, stands_in = new.args[1], lie_alike(new, old)
        if stands_in and storage_of(source, "val") not in outside and lie_alike(source, old):
            source.append(new)
            for user in [user for user in source.users if user is not new and user.op != "output"]:
                user.replace_input_with(source, new)
        if stands_in or all(user.op == "output" for user in new.users):
            writes[new] = old
    if writes:
        module.graph.output_node().args = (returned,)
    return writes


def _has_own_places(tensor: torch.Tensor) -> bool:
    """Whether each axis steps over all of those with shorter strides, so that no two elements meet."""
    if obstacle(tensor):
        return False
    span = 1
    for stride, size in sorted(zip(map(hint, tensor.stride()), map(hint, tensor.shape), strict=True)):
        if size == 0 or (size > 1 and stride < span):
            return False
        span += stride * (size - 1)
    return True


def lie_alike(node: fx.Node, argument: fx.Node) -> bool:
    first, second = node.meta.get("val"), argument.meta["val"]
    if not isinstance(first, torch.Tensor) or obstacle(first):
        return False
    if (first.dtype, first.device, first.ndim) != (second.dtype, second.device, second.ndim):
        return False
    axes = zip(first.shape, second.shape, first.stride(), second.stride(), strict=True)
    return statically_known_true(first.storage_offset() == second.storage_offset()) and all(
        statically_known_true(size == other) and (statically_known_true(size == 1) or statically_known_true(a == b))
        for size, other, a, b in axes
    )
