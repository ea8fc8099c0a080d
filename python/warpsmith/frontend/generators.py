"""The state of PyTorch's generators, which code may save and set, and which no trace records."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from warpsmith.frontend.tracing import by_name


def is_draw(op: Any, args: Any, kwargs: Any) -> bool:
    """Attention is tagged as random, and is so only with dropout."""
    is_tagged = isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags
    return is_tagged and bool(by_name(op, args, kwargs).get("dropout_p", True))


def has_draws(module: fx.GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    return any(is_draw(node.target, node.args, node.kwargs) for graph in graphs for node in graph.nodes)


class Generators:
    """The default ones of the CPU and of a device."""

    def __init__(self, device: torch.device) -> None:
        self._all = [torch.default_generator]
        # A problem may be traced for a GPU that this PyTorch has not opened.
        if device.type == "cuda" and torch.cuda.is_initialized():
            index = torch.cuda.current_device() if device.index is None else device.index
            self._all.append(torch.cuda.default_generators[index])

    def states(self) -> list[torch.Tensor]:
        return [each.get_state() for each in self._all]

    def position(self) -> tuple[tuple[int, ...], ...]:
        """The states as numbers, which end with the device's."""
        with _disable_current_modes():
            return tuple(tuple(state.tolist()) for state in self.states())

    def advance(self) -> None:
        with _disable_current_modes():
            for each in self._all:
                torch.rand(1, generator=each, device=each.device)

    @contextlib.contextmanager
    def at(self, states: list[torch.Tensor]) -> Iterator[None]:
        """Afterwards they are as they were before."""
        before = self.states()
        self._set(states)
        try:
            yield
        finally:
            self._set(before)

    def _set(self, states: list[torch.Tensor]) -> None:
        for each, state in zip(self._all, states, strict=True):
            each.set_state(state)


class GeneratorWatch(TorchDispatchMode):
    """Moves the generators on at each draw, as one of fake tensors does not, and so sees them being set back."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._generators = Generators(device)
        self.were_set = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._generators.at(self._generators.states()), self:
            self._advance()  # away from any state that a seed gives
            yield
            self._check()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # PyTorch's control flow compiles its functions

    def _check(self) -> None:
        self.were_set |= self._generators.position() != self._expected

    def _advance(self) -> None:
        self._generators.advance()
        self._expected = self._generators.position()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_draw(func, args, kwargs or {}):
            self._check()
            self._advance()
        return func(*args, **(kwargs or {}))
