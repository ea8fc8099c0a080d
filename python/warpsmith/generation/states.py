"""The recurrent and convolution states that Transformers' cache layers hold, as tensors that a step updates."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch

from warpsmith._engine import Unsupported
from warpsmith.generation.checkpoint import optional_module

_KINDS = ("conv", "recurrent")


class State(NamedTuple):
    layer: int
    kind: str
    number: int  # among the layer's states of that kind
    shape: torch.Size  # for one sequence
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"the {self.kind} state of layer {self.layer}"

    def held_by(self, cache: Any) -> torch.Tensor:
        tensor: torch.Tensor = getattr(cache.layers[self.layer], f"{self.kind}_states")[self.number]
        return tensor


def _has_states(layer: Any) -> bool:
    return isinstance(layer, optional_module("transformers").cache_utils.LinearAttentionCacheLayerMixin)


def _has_rows(layer: Any) -> bool:
    return isinstance(layer, optional_module("transformers").cache_utils.CacheLayerMixin)


def _empty_cache(config: Any) -> Any:
    return optional_module("transformers").DynamicCache(config=config)


def has_states(config: Any) -> bool:
    # A model may have a kind of layer that only a cache class of its own knows.
    with contextlib.suppress(KeyError):
        return any(map(_has_states, _empty_cache(config).layers))
    return False


def states_in(cache: Any) -> list[State]:
    """Those of a cache that a model has filled. They are kept in float32, since a step's rounding would add up."""
    found = [
        State(place, kind, number, x.shape[1:], torch.float32 if x.is_floating_point() else x.dtype)
        for place, layer in enumerate(getattr(cache, "layers", ()))
        if _has_states(layer)
        for kind in _KINDS
        for number, x in getattr(layer, f"{kind}_states").items()
        if x is not None
    ]
    if found and (other := next((x for x in cache.layers if hasattr(x, "update_compressed_states")), None)):
        raise Unsupported(f"its cache has a {type(other).__name__}, with rows that are not attention's")
    return found


def cache_with(config: Any, states: Sequence[State], tensors: Sequence[torch.Tensor], keeps_rows: bool = False) -> Any:
    """One of Transformers' caches, in which the model reads and writes these tensors. Zeros stand for no past. Unless
    it `keeps_rows`, keys and values pass through it to warpsmith's attention."""
    cache = _empty_cache(config)
    for state, tensor in zip(states, tensors, strict=True):
        layer = cache.layers[state.layer]
        getattr(layer, f"{state.kind}_states")[state.number] = tensor
        getattr(layer, f"is_{state.kind}_states_initialized")[state.number] = True
        layer.has_previous_state[state.number] = True
        if state.kind == "conv":
            layer.conv_kernel_size[state.number] = tensor.shape[-1]
    for layer in () if keeps_rows else filter(_has_rows, cache.layers):
        layer.update = lambda keys, values, *_, **__: (keys, values)
    return cache


@contextlib.contextmanager
def without_kernel_packages(model: Any) -> Iterator[None]:
    """Transformers prefers fla, mamba_ssm and causal_conv1d where they are installed, and those can't be traced."""
    with contextlib.ExitStack() as stack:
        for module in {sys.modules[type(each).__module__] for each in model.modules()}:
            for name, value in list(vars(module).items()):
                if inspect.isfunction(value) and "is_new_implementation" in value.__code__.co_freevars:
                    stack.enter_context(mock.patch.object(module, name, inspect.unwrap(value)))
        yield
