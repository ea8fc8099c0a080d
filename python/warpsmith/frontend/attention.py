"""FlexAttention and variable-length attention as plain attention with a mask, in which the compiler finds the live
tiles. Only a trace gets these forms; a call that falls back runs PyTorch's own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx
from torch._guards import active_fake_mode

from warpsmith.frontend.assumptions import name_of


def substitute(node: fx.Node) -> bool:
    """Gives a node of Dynamo's graph its stand-in, if it has one."""
    if name_of(node) not in ("flex_attention", "_varlen_attn") or node.op != "call_function":
        return False
    only_result = all(user.args[1:] == (0,) or not user.users for user in node.users if user.op != "output")
    only_result &= all(name_of(user) == "getitem" for user in node.users)
    if node.target is torch.ops.higher_order.flex_attention:
        node.target, node.kwargs = flex_attention, {**node.kwargs, "only_result": only_result}
    elif "torch_attn" in str(node.target) and only_result and _is_plain_varlen(node):
        node.target = varlen_attention
    else:
        return False
    return True


def _is_plain_varlen(node: fx.Node) -> bool:
    """Its backward pass would visit every tile, which PyTorch's does not. Newer releases also take `seqused_k`,
    `block_table` and `num_splits`."""
    return not node.meta["example_value"][0].requires_grad and all(x is None for x in node.args[11:14])


def flex_attention(*arguments: Any, only_result: bool) -> Any:
    if active_fake_mode() is None:
        return torch.ops.higher_order.flex_attention(*arguments)
    device = arguments[0].device.type
    operands = arguments[:3]
    if torch.is_autocast_enabled(device):
        operands = tuple(x if x.dtype == torch.float64 else x.to(torch.get_autocast_dtype(device)) for x in operands)
    with torch.autocast(device, enabled=False):
        return _flex_attention(only_result, *operands, *arguments[3:])


def _flex_attention(
    only_result: bool,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: fx.GraphModule,
    block_mask: tuple[Any, ...],
    scale: float,
    _kernel_options: Any,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
    """As in eager mode, the mask is what its function says, and the lists of blocks play no part."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    key, value = (_for_each_head(x, query).to(query.dtype) for x in (key, value))
    places = [torch.arange(size, device=query.device) for size in (*query.shape[:3], key.shape[2])]
    with TransformGetItemToIndex():
        mask = _at_every_place(lambda *at: block_mask[-1](*at, *mask_buffers), 0)(*places)
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    if only_result and _is_identity(score_mod):
        return _laid_out_as(_attention(query, key, value, mask, scale), query), None, None
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * scale
    with TransformGetItemToIndex():
        scores = _at_every_place(lambda *at: score_mod(*at, *score_buffers), 1)(scores, *places)
    scores = torch.where(mask, scores.to(wide), -math.inf)
    result = torch._safe_softmax(scores, -1).to(query.dtype) @ value
    return _laid_out_as(result, query), scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def _attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, scale: float | None
) -> torch.Tensor:
    """For cuDNN, PyTorch would make a boolean mask finite, and a row with no keys would not be zeros."""
    bias = torch.where(mask, query.new_zeros(()), -math.inf)
    return F.scaled_dot_product_attention(query, key, value, bias, scale=scale)


def _at_every_place(function: Callable[..., Any], scores: int) -> Callable[..., Any]:
    """Maps a function of that many scores and then a batch, a head, a query and a key."""
    for axis in reversed(range(4)):
        function = torch.vmap(function, in_dims=(*[0] * scores, *(0 if n == axis else None for n in range(4))))
    return function


def _is_identity(module: fx.GraphModule) -> bool:
    return module.graph.output_node().all_input_nodes == [next(iter(module.graph.nodes))]


def _for_each_head(x: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    return x[:, :, None].expand(query.shape[0], -1, query.shape[1] // x.shape[1], -1, -1).flatten(1, 2)


def _laid_out_as(x: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    order = [*(axis for axis in query.dim_order() if axis != 3), 3]
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])


def varlen_attention(*arguments: Any) -> Any:
    if active_fake_mode() is None:
        return torch.ops.torch_attn._varlen_attn(*arguments)
    with torch.autocast(arguments[0].device.type, enabled=False):
        return _varlen_attention(*arguments[:10]), None, None


def _varlen_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    query_starts: torch.Tensor,
    key_starts: torch.Tensor,
    _most_queries: int,
    _most_keys: int,
    is_causal: bool = False,
    scale: float | None = None,
    window: Sequence[int] | None = None,
) -> torch.Tensor:
    """Each query sees a range of keys. As in FlashAttention, a sequence's last query lines up with its last key."""
    before, after = window or (-1, -1)
    queries, keys = (torch.arange(x.shape[0], device=x.device, dtype=torch.int32) for x in (query, key))
    sequence = (queries[:, None] >= query_starts[1:-1]).sum(1)
    first, end = key_starts[:-1].index_select(0, sequence), key_starts[1:].index_select(0, sequence)
    own = queries + end - query_starts[1:].index_select(0, sequence)
    if before >= 0:
        first = first.maximum(own - before)
    if is_causal or after >= 0:
        end = end.minimum(own + (1 if is_causal else after + 1))
    heads = query.transpose(0, 1)[None]
    key, value = (_for_each_head(x.transpose(0, 1)[None], heads) for x in (key, value))
    mask = (keys >= first[:, None]) & (keys < end[:, None])
    result = _attention(heads, key, value, mask, scale)
    return _laid_out_as(result, heads)[0].transpose(0, 1)
