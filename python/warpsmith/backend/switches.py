"""PyTorch's global switches that decide what a graph's kernels may do. Any of them may change between two calls."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import fx

from warpsmith._engine import Dispatcher
from warpsmith.backend.kept_weights import KeepingWeights

# The public properties cost ten times as much, at every call.
_is_deterministic = torch._C._get_deterministic_algorithms
_fp32_precision = torch._C._get_fp32_precision_getter
_attention_may_round = torch._C._get_math_sdp_allow_fp16_bf16_reduction


class BySwitches:
    """Calls a dispatcher of its own for each state of the switches. `make` gives one for the present state."""

    def __init__(self, make: Callable[[], Dispatcher | KeepingWeights]) -> None:
        self._make = make
        self._dispatchers: dict[tuple[Any, ...], Dispatcher | KeepingWeights] = {}

    def current(self, more: Hashable = None) -> Dispatcher | KeepingWeights:
        """`more` is whatever else the caller keeps versions apart by."""
        state = (
            _is_deterministic(),
            _fp32_precision("cuda", "matmul"),
            _fp32_precision("cuda", "conv"),
            _attention_may_round(),
            more,
        )
        if (dispatcher := self._dispatchers.get(state)) is None:
            dispatcher = self._dispatchers[state] = self._make()
        return dispatcher


def nondeterministic(node: fx.Node) -> str | None:
    """The reason to leave `node` with PyTorch while results must repeat bit for bit, if there is one."""
    multiplies = any(value in ("prod", "multiply") for value in (*node.args, *node.kwargs.values()))
    if multiplies and node.meta["val"].is_floating_point():
        return "it multiplies floats with atomics, and deterministic algorithms are on"
    return None
