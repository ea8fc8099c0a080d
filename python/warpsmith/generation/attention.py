"""Attention over a cache, which Transformers' models call through their attention and mask interfaces.

A model sees only the new tokens, at the positions that it is given. What came before lives here.
"""

import contextvars
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from warpsmith._engine import Unsupported
from warpsmith.generation.checkpoint import optional_module

_NAME = "warpsmith"
_POSITIONS = ("position_ids", "cache_position")
_MORE_THAN_STORAGE = "it uses Transformers' cache for more than storage"
CACHE_TYPE = torch.bfloat16


class Operands(NamedTuple):
    """Each is [batch, head, token, feature]."""

    queries: torch.Tensor
    keys: torch.Tensor
    values: torch.Tensor

    def after(self, earlier: "Operands") -> "Operands":
        keys, values = (torch.cat(pair, 2) for pair in zip(earlier[1:], self[1:], strict=True))
        return Operands(self.queries, keys, values)


@dataclass(frozen=True)
class Past:
    positions: torch.Tensor  # of the new tokens: [batch, token]
    span: int
    # [batch, head, span, feature]: the keys and then the values of each attention, in the order of the calls.
    caches: Iterator[torch.Tensor] | None = None
    # With no caches, each token attends to itself alone, and these are what each attention was given.
    seen: list[Operands] = field(default_factory=list)
    # What each must be given, when the model runs with Transformers' own cache.
    expected: Iterator[Operands] | None = None
    # The masks that show a row which that cache has dropped. A model may make one and never use it.
    too_wide: list[torch.Tensor] = field(default_factory=list)


PAST = contextvars.ContextVar[Past]("past")


def require_same(what: str, found: torch.Tensor, expected: torch.Tensor, cause: str = _MORE_THAN_STORAGE) -> None:
    """Up to rounding, since a model may project its cached rows again, in a matmul of another shape."""
    found, expected = found.float(), expected.float()
    if found.shape != expected.shape or (found - expected).norm() > torch.finfo(CACHE_TYPE).eps * expected.norm():
        raise Unsupported(f"{cause}, which changes {what}")


def _probed(module: torch.nn.Module, past: Past, given: Operands) -> torch.Tensor:
    """The new tokens' values. They are the expected ones, so that rounding does not grow from layer to layer."""
    if past.expected is not None:
        if (expected := next(past.expected, None)) is None:
            raise Unsupported("it attends more often with Transformers' cache than without")
        for name, ours, theirs in zip(Operands._fields, given, expected, strict=True):
            require_same(f"the {name} of {type(module).__name__}", ours, theirs)
        given = expected
    past.seen.append(given)
    return given.values[:, :, -past.positions.shape[1] :]


def _mask(*, mask_function: Callable[..., torch.Tensor], kv_offset: int = 0, **_: Any) -> torch.Tensor:
    """The model's own rule, with its windows and chunks, at each sequence's own positions."""
    past = PAST.get()
    places, batch = functools.partial(torch.arange, device=past.positions.device), len(past.positions)
    queries, keys = past.positions[:, None, :, None], places(past.span).view(1, 1, 1, -1)
    sees = functools.partial(mask_function, places(batch).view(-1, 1, 1, 1), places(1).view(1, 1, 1, 1), queries)
    visible = sees(keys)
    if past.caches is None and (visible & (keys > queries)).any():
        raise Unsupported("its tokens attend to later ones")
    mask = visible.expand(batch, 1, past.positions.shape[1], past.span)
    # The offset is the first position that Transformers' cache still holds.
    if kv_offset and sees(keys.new_full([1, 1, 1, 1], kv_offset - 1)).any():
        past.too_wide.append(mask)
    return mask


def _stored(past: Past, new: torch.Tensor) -> torch.Tensor:
    assert past.caches is not None
    cache = next(past.caches)
    sequences = torch.arange(len(cache), device=cache.device)[:, None]
    cache[sequences, :, past.positions] = new.transpose(1, 2).to(cache.dtype)
    return cache


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    past, (batch, heads, tokens, width), groups = PAST.get(), query.shape, key.shape[1]
    has_other_keys = past.expected is None and key.shape[2] != tokens
    if attention_mask is None or attention_mask.dtype != torch.bool or has_other_keys:
        raise Unsupported(f"{type(module).__name__} is not self-attention under one of Transformers' masks")
    if unknown := [name for name, x in others.items() if torch.is_tensor(x) and name not in _POSITIONS]:
        raise Unsupported(f"{type(module).__name__} gives attention the tensor {unknown[0]}")
    if any(attention_mask is mask for mask in past.too_wide):
        raise Unsupported(
            "Transformers' cache gives it a sliding window, and its mask does not; "
            "remove sliding_window from config.json if the model has none"
        )
    if past.caches is None:
        value = _probed(module, past, Operands(query, key, value))
        return value.repeat_interleave(heads // groups, 1).transpose(1, 2).contiguous(), None

    # The heads that share their keys are further queries of one head, so the cache is read once for them all.
    keys, values = _stored(past, key), _stored(past, value)
    queries = query.to(CACHE_TYPE).reshape(batch, groups, -1, width)
    visible = attention_mask[:, :, None].expand(-1, -1, heads // groups, -1, -1).flatten(2, 3)
    scale = width**-0.5 if scaling is None else scaling
    if softcap is None and s_aux is None:
        mixed = F.scaled_dot_product_attention(queries, keys, values, visible, scale=scale)
    else:
        scores = (queries @ keys.mT).float() * scale
        scores = torch.where(visible, scores if softcap is None else softcap * (scores / softcap).tanh(), -math.inf)
        mixed = (scores.softmax(-1).to(CACHE_TYPE) @ values).float()
        if s_aux is not None:
            sinks = s_aux.float().view(groups, -1, 1).expand(-1, -1, tokens).reshape(groups, -1, 1)
            mixed = mixed * (scores.logsumexp(-1, keepdim=True) - sinks).sigmoid()
    return mixed.reshape(batch, heads, tokens, -1).transpose(1, 2).contiguous().to(query.dtype), None


def registered_attention() -> str:
    """The name by which a model asks for it."""
    transformers = optional_module("transformers")
    transformers.AttentionInterface.register(_NAME, _attention)
    transformers.AttentionMaskInterface.register(_NAME, _mask)
    return _NAME
