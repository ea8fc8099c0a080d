"""Dropout and sampling from a counter-based generator: each element's bits are a hash of its place and a key.

A graph draws one key from PyTorch's generator at each call, so seeds and CUDA graphs work as they do in eager mode.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

aten = torch.ops.aten

_KEY_RANGE = (-(1 << 31), (1 << 31) - 1)
_KEY_SHAPE = [2]
# The multipliers and shifts of a two-round 32-bit mixer from the hash-prospector project.
_FIRST, _SECOND = 0x21F0AAAD, 0x735A2D97
_PRECISION = 24
_SAMPLE_PRECISION = 31  # a vocabulary has many tokens that are each less likely than 2 ** -24


def _mixed_down(bits: torch.Tensor, shift: int) -> torch.Tensor:
    return bits ^ (bits >> shift & (1 << 32 - shift) - 1)


def _random_bits(count: int, key: torch.Tensor, stream: int, precision: int = _PRECISION) -> torch.Tensor:
    first = key[0] + (stream * 0x9E3779B9 & 0x7FFFFFFF)
    second = key[1] + (stream * 0x85EBCA6B & 0x7FFFFFFF)
    bits = _mixed_down(torch.arange(count, dtype=torch.int32, device=key.device) + first, 16) * _FIRST
    return _mixed_down(_mixed_down(bits + second, 15) * _SECOND, 15) & (1 << precision) - 1


def suits(x: torch.Tensor, p: float, train: bool | None) -> bool:
    """Whether `dropout` can stand for ATen's. Places are counted in 32 bits."""
    return train is not False and 0 < p < 1 and bool(x.numel() < 1 << 31)


def dropout(x: torch.Tensor, p: float, key: torch.Tensor, stream: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and the mask. Each `stream` has its own masks under one key."""
    kept = _random_bits(x.numel(), key, stream).view(x.shape) >= round(p * (1 << _PRECISION))
    return x * kept * (1 / (1 - p)), kept


def multinomial(weights: torch.Tensor, count: int, replacement: bool, key: torch.Tensor, stream: int) -> torch.Tensor:
    """With replacement, it inverts the running sum. Without, the categories race, each with an exponential time."""
    shape = [*weights.shape[:-1], count] if replacement and count > 1 else list(weights.shape)
    bits = _random_bits(math.prod(shape), key, stream, _SAMPLE_PRECISION).view(shape)
    if replacement and count > 1:
        totals = weights.double().clamp(min=0).cumsum(-1)
        drawn = totals[..., -1:] * ((bits.double() + 0.5) * 2.0**-_SAMPLE_PRECISION)
        return torch.searchsorted(totals, drawn, right=True).clamp(max=weights.shape[-1] - 1)
    wide = torch.promote_types(weights.dtype, torch.float32)
    uniform = ((bits.to(wide) + 0.5) * 2.0**-_SAMPLE_PRECISION).clamp(max=1 - 2.0**-_PRECISION)
    speeds = weights.to(wide) / -torch.log1p(-uniform)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


def decompositions() -> dict[Any, Callable[..., Any]]:
    """For one trace."""
    keys: dict[torch.device, torch.Tensor] = {}
    streams = itertools.count()

    def key_for(x: torch.Tensor) -> torch.Tensor:
        if x.device not in keys:
            keys[x.device] = torch.randint(*_KEY_RANGE, _KEY_SHAPE, dtype=torch.int32, device=x.device)
        return keys[x.device]

    def dropped(x: torch.Tensor, p: float, train: bool | None) -> Any:
        if has_free_unbacked_symbols(x) or not suits(x, p, train):
            return NotImplemented
        return dropout(x, p, key_for(x), next(streams))

    def sampled(weights: torch.Tensor, count: int, replacement: bool = False, *, generator: Any = None) -> Any:
        if generator is not None or has_free_unbacked_symbols(weights) or not can_sample(weights, count, replacement):
            return NotImplemented
        return multinomial(weights, count, replacement, key_for(weights), next(streams))

    return {aten.native_dropout.default: dropped, aten.multinomial.default: sampled}


def can_sample(weights: torch.Tensor, count: int, replacement: bool) -> bool:
    """PyTorch names the fault in any other call."""
    if not weights.is_floating_point() or weights.ndim not in (1, 2) or count < 1 or weights.numel() == 0:
        return False
    draws = weights.numel() // weights.shape[-1] * count
    return bool((replacement or count <= weights.shape[-1]) and weights.numel() < 1 << 31 and draws < 1 << 31)


def add_key(graph: fx.Graph, beside: torch.Tensor) -> fx.Node:
    """A node that draws a key on the device of the fake tensor `beside`."""
    layout: dict[str, Any] = {"dtype": torch.int32, "device": beside.device}
    key = graph.call_function(aten.randint.low, (*_KEY_RANGE, _KEY_SHAPE), layout)
    key.meta["val"] = beside.new_empty(_KEY_SHAPE, dtype=torch.int32)
    return key


def is_key(node: fx.Node) -> bool:
    return node.target is aten.randint.low and list(node.args) == [*_KEY_RANGE, _KEY_SHAPE]
