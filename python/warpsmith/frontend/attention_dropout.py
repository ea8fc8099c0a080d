"""Attention with dropout as a pair of pure operators, which both make the mask from one key.

Each of PyTorch's kernels draws a mask of its own, which only its own backward kernel can make again. So a forward
call and its backward calls are replaced together, or not at all.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from warpsmith._engine import fuses_attention_gradient
from warpsmith.frontend import counters
from warpsmith.frontend.steps import viewed
from warpsmith.frontend.tracing import aten, by_name, named_arguments
from warpsmith.tensors import DTYPES, engine_device, hint, order_of_axes

_OPERANDS = "Tensor query, Tensor key, Tensor value, Tensor? attn_bias"
# `orders` has the four axes of each result in turn, from the outermost in memory.
_SETTINGS = "float dropout_p, bool is_causal, float? scale, Tensor seed, int stream, int[] orders"
_NAME = "warpsmith::_scaled_dot_product_dropout_attention"
torch.library.define(_NAME, f"({_OPERANDS}, {_SETTINGS}) -> (Tensor, Tensor)")
torch.library.define(
    f"{_NAME}_backward",
    f"(Tensor grad_out, {_OPERANDS}, Tensor out, Tensor logsumexp, bool[] grad_input_mask, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
)
FORWARD = torch.ops.warpsmith._scaled_dot_product_dropout_attention.default
BACKWARD = torch.ops.warpsmith._scaled_dot_product_dropout_attention_backward.default

# With the place of the seed among the forward call's results.
_LIBRARIES = {
    getattr(aten, name).default: (getattr(aten, f"{name}_backward").default, place)
    for library, place in (("flash", 6), ("efficient", 2), ("cudnn", 6))
    for name in [f"_scaled_dot_product_{library}_attention"]
}


def blank_results(op: Any, named: dict[str, Any]) -> tuple[Any, ...]:
    """Of a call of either operator."""
    query, orders = named["query"], named["orders"]

    def blank(place: int, shape: Sequence[Any], like: torch.Tensor) -> torch.Tensor:
        return torch.empty_permuted(shape, orders[4 * place : 4 * place + 4], dtype=like.dtype, device=like.device)

    if op is FORWARD:
        totals = query.new_empty(query.shape[:3], dtype=torch.promote_types(query.dtype, torch.float32))
        return blank(0, [*query.shape[:3], named["value"].shape[3]], query), totals
    operands = query, named["key"], named["value"], named["attn_bias"] if named["grad_input_mask"][3] else None
    return tuple(None if x is None else blank(place, x.shape, x) for place, x in enumerate(operands))


torch.library.register_fake(FORWARD, lambda *arguments: blank_results(FORWARD, by_name(FORWARD, arguments, {})))
torch.library.register_fake(BACKWARD, lambda *arguments: blank_results(BACKWARD, by_name(BACKWARD, arguments, {})))


def substitute(module: fx.GraphModule, always: bool) -> None:
    """Unless `always`, a call whose backward pass would store its scores stays with PyTorch, whose does not."""
    graph, keys = module.graph, dict[torch.device, fx.Node]()
    calls = [node for node in graph.nodes if node.target in _LIBRARIES and _drops(named_arguments(node), always)]
    for stream, call in enumerate(calls, 1):
        if (state := _state_of(call)) is None:
            continue
        query, gradients = named_arguments(call)["query"].meta["val"], _readers(state)
        if query.device not in keys:
            with graph.inserting_before(call):
                keys[query.device] = counters.add_key(graph, query)
            keys[query.device].meta["partitioner_tag"] = call.meta.get("partitioner_tag")
        draw = {"seed": keys[query.device], "stream": stream}
        _replace(call, FORWARD, draw)
        for gradient in gradients:
            named = named_arguments(gradient)
            total = viewed(named["logsumexp"])
            total.meta["val"] = call.meta["val"][1]
            wanted = named.get("grad_input_mask", [True, True, True, False])
            given = {"grad_out": gradient.args[0], "logsumexp": total, "grad_input_mask": wanted}
            _replace(gradient, BACKWARD, draw | given)
        for node in sorted(state, reverse=True):
            if not node.users:
                graph.erase_node(node)
    if keys:
        module.recompile()


def _drops(named: dict[str, Any], always: bool) -> bool:
    query, value = (named[name].meta["val"] for name in ("query", "value"))
    if type(p := named["dropout_p"]) is not float or not 0 < p < 1 or query.ndim != 4:
        return False
    features = max(hint(query.shape[3]), hint(value.shape[3]))
    return always or fuses_attention_gradient(engine_device(query.device), DTYPES[query.dtype], features)


def _views_of(node: fx.Node) -> Iterator[fx.Node]:
    yield node
    for user in node.users:
        if user.target in (aten.alias.default, aten.detach.default):
            yield from _views_of(user)


def _readers(nodes: set[fx.Node]) -> set[fx.Node]:
    return {user for node in nodes for user in node.users} - nodes


def _state_of(call: fx.Node) -> set[fx.Node] | None:
    """The results that it leaves for its backward calls. None if anything else reads one."""
    if any(user.target is not operator.getitem for user in call.users):
        return None
    state = {view for item in call.users if item.args[1] != 0 for view in _views_of(item)}
    backward, seed_place = _LIBRARIES[call.target]

    def is_own(reader: fx.Node) -> bool:
        if reader.target is not backward:
            return False
        named = named_arguments(reader)
        items = [viewed(named[name]).args for name in ("logsumexp", "philox_seed")]
        return items == [(call, 1), (call, seed_place)] and named["dropout_p"] == named_arguments(call)["dropout_p"]

    return state if all(map(is_own, _readers(state))) else None


def _replace(call: fx.Node, op: Any, changes: dict[str, Any]) -> None:
    """Its results keep the order of their axes, which later views go by."""
    results = call.meta["val"][: 1 if op is FORWARD else 4]
    orders = [axis for x in results if x is not None for axis in order_of_axes(x)]
    named = {"attn_bias": None, **named_arguments(call), **changes, "orders": orders}
    call.target, call.args, call.kwargs = op, tuple(named[formal.name] for formal in op._schema.arguments), {}
    with results[0].fake_mode:
        call.meta["val"] = op(*fx.map_arg(call.args, lambda node: node.meta["val"]))
