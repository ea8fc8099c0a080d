"""The operators whose references read tensors on the host, written again with masks and indexing (model-written).

Each function has its operator's name and arguments, after the reference module, which holds the settings. Where a
result's length depends on data, the function gives the longest, and TRIMMED cuts it on the host.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_CHUNK = 64


def _positions(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device, dtype=torch.int32)


def _sequence_of(tokens: int, bounds: Tensor) -> Tensor:
    """For tokens that are packed one sequence after another."""
    return torch.searchsorted(bounds[1:], _positions(tokens, bounds), right=True, out_int32=True)


# Attention


def attention_forward(_: Any, q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor) -> Tensor:
    visible = _sequence_of(len(q), cu_seqlens_q)[:, None] == _sequence_of(len(k), cu_seqlens_k)
    return F.scaled_dot_product_attention(*(x.transpose(0, 1)[None] for x in (q, k, v)), visible)[0].transpose(0, 1)


def unified_attention(
    _: Any, q: Tensor, k_cache: Tensor, v_cache: Tensor, cu_seqlens_q: Tensor, seqused_k: Tensor, block_table: Tensor
) -> Tensor:
    """Sequences are padded to what a row of the table can hold. One that has as many keys as queries is causal."""
    k, v = (pages[block_table].flatten(1, 2).transpose(1, 2) for pages in (k_cache, v_cache))
    query, key = _positions(min(len(q), k.shape[2]), q)[:, None], _positions(k.shape[2], q)
    starts, queries, keys = (x[:, None, None, None] for x in (cu_seqlens_q[:-1], cu_seqlens_q.diff(), seqused_k))
    visible = key < torch.where(query < queries, torch.where(queries == keys, query + 1, keys), 0)

    def attend(padded: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(padded.transpose(1, 2), k, v, visible, enable_gqa=True).transpose(1, 2)

    if len(seqused_k) == 1:
        return attend(q[None])[0]
    sequence = _sequence_of(len(q), cu_seqlens_q)
    padded = q[(starts + query).clamp(max=len(q) - 1).flatten(1)]
    return attend(padded)[sequence, _positions(len(q), q) - cu_seqlens_q[sequence]]


def paged_attention_decode(
    _: Any, query: Tensor, k_cache: Tensor, v_cache: Tensor, block_tables: Tensor, seq_lens: Tensor
) -> Tensor:
    """A page of keys is [head, features / 8, token, 8], and one of values [head, feature, token]."""
    k = k_cache[block_tables].permute(0, 2, 1, 4, 3, 5).flatten(4).flatten(2, 3)
    v = v_cache[block_tables].permute(0, 2, 1, 4, 3).flatten(2, 3)
    live = _positions(k.shape[2], query) < seq_lens[:, None, None, None]
    return F.scaled_dot_product_attention(query.unflatten(1, (k.shape[1], -1)), k, v, live).flatten(1, 2)


def mla_decode_attention(self: Any, q: Tensor, kv_cache: Tensor, seq_lens: Tensor) -> Tensor:
    """Each sequence sees its own run of the one cache."""
    cache, key, ends = kv_cache[:, 0], _positions(len(kv_cache), q), seq_lens.cumsum(0)[:, None, None]
    live = (key >= ends - seq_lens[:, None, None]) & (key < ends)
    scores = (q @ cache.mT).float() * q.shape[-1] ** -0.5
    return scores.masked_fill(~live, -torch.inf).softmax(-1).to(q.dtype) @ cache[:, : self.kv_lora_rank]


# Experts


def _by_expert(topk_ids: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """The choices in the order of their experts, and where each expert's begin and end in it."""
    expert, order = topk_ids.flatten().sort(stable=True)
    return order, torch.searchsorted(expert, _positions(experts + 1, expert), out_int32=True)


def _experts(x: Tensor, gate_up: Tensor, down: Tensor, shares: Tensor, chosen: Tensor) -> Tensor:
    order, bounds = _by_expert(chosen, len(down))
    gate, up = torch._grouped_mm(x[order // chosen.shape[1]], gate_up.mT, bounds[1:]).chunk(2, -1)
    results = torch._grouped_mm(F.silu(gate) * up, down.mT, bounds[1:])
    place = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    return (results[place].unflatten(0, chosen.shape) * shares[..., None]).sum(1)


def fused_moe(_: Any, hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor) -> Tensor:
    return _experts(hidden_states, w1, w2, topk_weights, topk_ids)


def _dequantized(x: Tensor, scales: Tensor) -> Tensor:
    """With a scale for each block of the last two axes."""
    blocks = x.float().unflatten(-1, (scales.shape[-1], -1)).unflatten(-3, (scales.shape[-2], -1))
    return (blocks * scales[..., None, :, None]).view(x.shape).bfloat16()


def fp8_blockscale_fused_moe(
    _: Any,
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    a_scale: Tensor,
    fc1_scale: Tensor,
    fc2_scale: Tensor,
) -> Tensor:
    operands = _dequantized(hidden_states, a_scale), _dequantized(w1, fc1_scale), _dequantized(w2, fc2_scale)
    return _experts(*operands, topk_weights, topk_ids).to(hidden_states.dtype)


def moe_count_and_sort(self: Any, topk_ids: Tensor) -> dict[str, Tensor]:
    order, bounds = _by_expert(topk_ids, self.num_experts)
    return {"sorted_token_ids": order.int(), "expert_token_counts": bounds.diff(), "cumsum": bounds}


def moe_align_block_size(self: Any, topk_ids: Tensor) -> dict[str, Tensor]:
    """Each expert's choices fill whole blocks, padded with the number of all choices."""
    size, choices = self.block_size, topk_ids.numel()
    order, bounds = _by_expert(topk_ids, self.num_experts)
    blocks = (bounds.diff() + size - 1) // size
    ends = blocks.cumsum(0, dtype=torch.int32)
    block = _positions(min(choices, choices // size + self.num_experts), order)
    expert = torch.searchsorted(ends[:-1], block, right=True, out_int32=True)
    place = (bounds[expert] + (block - (ends - blocks)[expert]) * size)[:, None] + _positions(size, order)
    ids = torch.where(place < bounds[expert + 1, None], order[place.clamp(max=choices - 1)], choices)
    return {"sorted_token_ids": ids.flatten().int(), "expert_ids": expert, "num_tokens_post_pad": ends[-1:] * size}


def _used_blocks(self: Any, result: dict[str, Tensor]) -> dict[str, Tensor]:
    length = int(result["num_tokens_post_pad"])
    ids, experts = result["sorted_token_ids"][:length], result["expert_ids"][: length // self.block_size]
    return result | {"sorted_token_ids": ids, "expert_ids": experts}


# Caches and recurrences


def reshape_and_cache(
    _: Any, key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> dict[str, Tensor]:
    """The results are new tensors, so each slot takes its token's row or keeps its own. A negative slot is none."""
    tokens = torch.where(slot_mapping >= 0, _positions(len(key), key), -1)
    token = tokens.new_full((key_cache.shape[0] * key_cache.shape[1],), -1)
    token = token.scatter_reduce(0, slot_mapping.clamp(min=0), tokens, "amax").view(key_cache.shape[:2])

    def written(cache: Tensor, rows: Tensor) -> Tensor:
        return torch.where(token[..., None, None] >= 0, rows[token.clamp(min=0)].to(cache.dtype), cache)

    return {"key_cache": written(key_cache, key), "value_cache": written(value_cache, value)}


def _heads_first(x: Tensor, heads: int) -> Tensor:
    return x.repeat_interleave(heads // x.shape[2], 2).transpose(1, 2)


def chunk_gated_delta_rule_state(
    self: Any, k: Tensor, w: Tensor, u: Tensor, g: Tensor, initial_state: Tensor, initial_state_indices: Tensor
) -> dict[str, Tensor]:
    state, states, values = initial_state[initial_state_indices], [], []
    chunks = (_heads_first(x, u.shape[2]).split(self.chunk_size, 2) for x in (k, w, u, g[..., None]))
    for keys, weights, targets, gates in zip(*chunks, strict=True):
        states.append(state.to(k.dtype))
        value = targets.float() - (weights @ states[-1]).float()
        values.append(value.to(u.dtype).transpose(1, 2))
        last = gates[:, :, -1:]
        decayed = value * torch.where(last <= gates, (last - gates).exp(), 0)
        state = state * last.exp() + (keys.mT @ decayed.to(k.dtype)).float()
    final = initial_state.index_copy(0, initial_state_indices.long(), state)
    return {"h": torch.stack(states, 1), "v_new": torch.cat(values, 1), "final_state": final}


def _inverse_of_one_plus(lower: Tensor) -> Tensor:
    """Of the identity plus what is under the diagonal. Each step inverts diagonal blocks of twice the size."""
    row = _positions(lower.shape[-1], lower)[:, None]
    inverse = (row == row.mT).float()
    for level in range((lower.shape[-1] - 1).bit_length()):
        block = row // 2**level
        corners = torch.where((block % 2 == 1) & (block.mT == block - 1), lower, 0)
        inverse = inverse - (inverse @ corners @ inverse if level else corners)
    return inverse


def gated_delta_rule_update(
    self: Any,
    A_log: Tensor,
    a: Tensor,
    dt_bias: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    b: Tensor,
    initial_state: Tensor,
    initial_state_indices: Tensor,
) -> dict[str, Tensor]:
    """A trace unrolls loops, so this takes the tokens in chunks: the updates within one solve a triangular system."""
    tokens, heads, dtype = *v.shape[1:3], v.dtype
    size = min(tokens, _CHUNK)

    def chunked(x: Tensor) -> Tensor:
        return F.pad(_heads_first(x.float(), heads), (0, 0, 0, -tokens % size)).unflatten(2, (-1, size))

    if self.use_qk_l2norm:
        q, k = (F.normalize(x.float(), dim=-1, eps=1e-6) for x in (q, k))
    gate = -A_log.exp() * F.softplus(a.float() + dt_bias.float(), self.softplus_beta, self.softplus_threshold)
    q, k, v = chunked(q) * (q.shape[-1] ** -0.5 if self.scale is None else self.scale), chunked(k), chunked(v)
    beta, total = chunked(b.float().sigmoid()[..., None]), chunked(gate[..., None]).cumsum(-2)
    decay = (total - total.mT).tril().exp().tril()
    solve = _inverse_of_one_plus(beta * (k @ k.mT) * decay)
    targets, weights = solve @ (beta * v), solve @ (beta * total.exp() * k)
    last = total[..., -1:, :]
    parts = (targets, weights, k * (last - total).exp(), last.exp(), q * total.exp(), (q @ k.mT) * decay)

    state, outputs = initial_state[initial_state_indices].float(), []
    for target, weight, keys, kept, queries, scores in zip(*(x.unbind(2) for x in parts), strict=True):
        update = target - weight @ state
        output = (queries @ state + scores @ update).to(dtype).transpose(1, 2)
        outputs.append(output[:, : tokens - size * len(outputs)])
        state = state * kept + keys.mT @ update
    final = initial_state.index_copy(0, initial_state_indices.long(), state.to(initial_state.dtype))
    return {"out": torch.cat(outputs, 1), "final_state": final}


REWRITTEN: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        attention_forward,
        chunk_gated_delta_rule_state,
        fp8_blockscale_fused_moe,
        fused_moe,
        gated_delta_rule_update,
        mla_decode_attention,
        moe_align_block_size,
        moe_count_and_sort,
        paged_attention_decode,
        reshape_and_cache,
        unified_attention,
    )
}
TRIMMED = {"moe_align_block_size": _used_blocks}
