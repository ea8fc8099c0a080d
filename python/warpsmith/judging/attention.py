"""Attention in PyTorch's plain operators: the libraries take no float64, and none draws warpsmith's masks."""

import functools
import math
from typing import Any

import torch
from torch._ops import OpOverload

from warpsmith.frontend import attention_dropout, counters
from warpsmith.frontend.tracing import by_name

_MOST_SCORES = 1 << 25


def attention(
    func: OpOverload, named: dict[str, Any], most: int, narrow: torch.dtype | None = None
) -> tuple[torch.Tensor | None, ...]:
    """The results that hold values, from about `most` scores at a time. As in a fused kernel, what a second matmul
    takes is rounded to `narrow`."""
    query = named["query"]
    sharers = query.shape[1] // named["key"].shape[1]
    key, value = (named[name].repeat_interleave(sharers, 1) for name in ("key", "value"))
    scale = query.shape[-1] ** -0.5 if named["scale"] is None else named["scale"]
    mask = named.get("attn_mask", named.get("attn_bias"))
    step = max(most // max(math.prod(key.shape[:3]), 1), 1)
    runs = [slice(first, min(first + step, query.shape[2])) for first in range(0, max(query.shape[2], 1), step)]

    def scores_of(run: slice) -> Any:
        scores = (query[:, :, run] @ key.mT).mul_(scale)
        if mask is not None:
            scores += mask[..., run, :] if mask.ndim > 1 and mask.shape[-2] > 1 else mask
        if named["is_causal"]:
            scores.masked_fill_(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1 + run.start), -math.inf)
        return scores

    def dropped(weights: Any, run: slice) -> Any:
        if "seed" not in named:
            return weights
        shape, p = (*query.shape[:3], key.shape[2]), named["dropout_p"]
        return weights * counters.kept_weights(shape, run, p, named["seed"], named["stream"]) / (1 - p)

    def rounded(x: Any) -> Any:
        return x.to(narrow).to(x.dtype) if narrow else x

    if "logsumexp" not in named:
        output, rows = query.new_empty(*query.shape[:3], value.shape[3]), query.new_empty(*query.shape[:3], 1)
        for run in runs:
            scores = scores_of(run)
            total = scores.logsumexp(-1, keepdim=True)
            rows[:, :, run] = total.masked_fill_(total == -math.inf, 0)
            output[:, :, run] = rounded(dropped(scores.sub_(total).exp_(), run)) @ value
        rows = rows if "cudnn" in func.name() else rows[..., 0]
        return output, torch.nn.functional.pad(rows, (0, -rows.shape[-1] % 32)) if "efficient" in func.name() else rows
    of_query, of_key, of_value = (x.new_zeros(x.shape) for x in (query, key, value))
    of_mask = query.new_empty(*query.shape[:3], key.shape[2]) if named.get("grad_input_mask", [False])[-1] else None
    for run in runs:
        gradient = named["grad_out" if "grad_out" in named else "grad_out_"][:, :, run]
        weights = scores_of(run).sub_(named["logsumexp"].flatten(2)[..., run, None]).exp_()
        along_output = (gradient * named["out"][:, :, run]).sum(-1, keepdim=True)
        of_scores = dropped(gradient @ value.mT, run).sub_(along_output).mul_(weights)
        of_query[:, :, run] = rounded(of_scores) @ key * scale
        of_key += rounded(of_scores).mT @ query[:, :, run] * scale
        of_value += rounded(dropped(weights, run)).mT @ gradient
        if of_mask is not None:
            of_mask[:, :, run] = of_scores
    return of_query, *(x.unflatten(1, (-1, sharers)).sum(2) for x in (of_key, of_value)), of_mask


def _with_dropout(func: OpOverload, *arguments: Any) -> tuple[torch.Tensor | None, ...]:
    """What a call runs that stays with PyTorch."""
    named = by_name(func, arguments, {})
    wide = torch.promote_types(named["query"].dtype, torch.float32)
    widened = {name: x.to(wide) for name, x in named.items() if torch.is_tensor(x) and x.is_floating_point()}
    with torch._C._DisableAutocast():
        values = attention(func, named | widened, _MOST_SCORES, named["query"].dtype)
    blanks = attention_dropout.blank_results(func, named)
    return tuple(None if blank is None else blank.copy_(x) for blank, x in zip(blanks, values, strict=True))


for _op in (attention_dropout.FORWARD, attention_dropout.BACKWARD):
    torch.library.register_kernel(_op, None, functools.partial(_with_dropout, _op))
