"""Moves the result of a reference's step as another rounding would, by as much as the judge asks."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from warpsmith._engine import DType
from warpsmith.frontend.steps import is_pointwise, rounds
from warpsmith.tensors import DTYPES

_SHARE_LEFT_EXACT = 1 / 3
# SplitMix64's, as int64.
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


@dataclass(frozen=True)
class StepPerturbation:
    seed: int
    sizes: Mapping[DType, float]  # the largest relative move for each type, which is negative for the opposite moves

    def moved(self, node: fx.Node, _args: Any, result: Any, most: int) -> Any:
        """`result` is in float64. It may be a block of the node's value, if that has more than `most` elements."""
        # A fused kernel rounds only some steps, and the difference of two may be largest if one is left exact.
        if not rounds(node) or random.Random(f"{self.seed} {node.name}").random() < _SHARE_LEFT_EXACT:
            return result
        traced = node.meta["val"]
        if isinstance(traced, torch.Tensor):
            return self._moved(result, traced, not is_pointwise(node) and traced.numel() <= most)
        return [self._moved(x, like, False) for x, like in zip(result, traced, strict=False)]

    def _moved(self, x: Any, traced: Any, by_place: bool) -> Any:
        """As with real rounding, an exact result stays, and a moved one fits its type, so that it may tie with others.
        Equal results move alike, unless they are sums, which a kernel may take in another order at each place."""
        if x is None or traced is None or DTYPES.get(traced.dtype) not in self.sizes or x.dtype != torch.float64:
            return x
        keys = torch.arange(x.numel(), device=x.device).view(x.shape) if by_place else x.abs().view(torch.int64)
        bits = keys ^ (self.seed >> 1)
        for multiplier in _MULTIPLIERS:
            bits = (bits ^ (bits >> 31)) * multiplier
        moved = x * (1 + bits.double() * (self.sizes[DTYPES[traced.dtype]] / 2**63))
        # Whether a float64 result is exact shows only if it has bits to spare.
        is_exact = x.to(torch.float32 if traced.dtype == torch.float64 else traced.dtype) == x
        return x.where(is_exact, moved.to(traced.dtype))
