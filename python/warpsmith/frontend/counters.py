"""Dropout from a counter-based generator: each element's bits are a hash of its place and a key.

A graph draws one key from PyTorch's generator at each call, so seeds and CUDA graphs work as they do in eager mode.
"""

import itertools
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


def _mixed_down(bits: torch.Tensor, shift: int) -> torch.Tensor:
    return bits ^ (bits >> shift & (1 << 32 - shift) - 1)


def _random_bits(count: int, key: torch.Tensor, stream: int) -> torch.Tensor:
    first = key[0] + (stream * 0x9E3779B9 & 0x7FFFFFFF)
    second = key[1] + (stream * 0x85EBCA6B & 0x7FFFFFFF)
    bits = _mixed_down(torch.arange(count, dtype=torch.int32, device=key.device) + first, 16) * _FIRST
    return _mixed_down(_mixed_down(bits + second, 15) * _SECOND, 15) & (1 << _PRECISION) - 1


def suits(x: torch.Tensor, p: float, train: bool | None) -> bool:
    """Whether `dropout` can stand for ATen's. Places are counted in 32 bits."""
    return train is not False and 0 < p < 1 and bool(x.numel() < 1 << 31)


def dropout(x: torch.Tensor, p: float, key: torch.Tensor, stream: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and the mask. Each `stream` has its own masks under one key."""
    kept = _random_bits(x.numel(), key, stream).view(x.shape) >= round(p * (1 << _PRECISION))
    return x * kept * (1 / (1 - p)), kept


def decompositions() -> dict[Any, Callable[..., Any]]:
    """For one trace."""
    keys: dict[torch.device, torch.Tensor] = {}
    streams = itertools.count()

    def keyed(x: torch.Tensor, p: float, train: bool | None) -> Any:
        if has_free_unbacked_symbols(x) or not suits(x, p, train):
            return NotImplemented
        if x.device not in keys:
            keys[x.device] = torch.randint(*_KEY_RANGE, _KEY_SHAPE, dtype=torch.int32, device=x.device)
        return dropout(x, p, keys[x.device], next(streams))

    return {aten.native_dropout.default: keyed}


def add_key(graph: fx.Graph, beside: torch.Tensor) -> fx.Node:
    """A node that draws a key on the device of the fake tensor `beside`."""
    layout: dict[str, Any] = {"dtype": torch.int32, "device": beside.device}
    key = graph.call_function(aten.randint.low, (*_KEY_RANGE, _KEY_SHAPE), layout)
    key.meta["val"] = beside.new_empty(_KEY_SHAPE, dtype=torch.int32)
    return key


def is_key(node: fx.Node) -> bool:
    return node.target is aten.randint.low and list(node.args) == [*_KEY_RANGE, _KEY_SHAPE]
