"""Dropout, sampling and noise from a counter-based generator: each element's bits are a hash of its place and a key.

A graph draws one key from PyTorch's generator at each call, so seeds and CUDA graphs work as they do in eager mode.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import active_fake_mode
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.frontend.generators import Generators
from warpsmith.frontend.noise import DISTRIBUTIONS, Noise
from warpsmith.frontend.tracing import aten, by_name, fake_like, new_fake_mode
from warpsmith.tensors import order_of_axes

_KEY_RANGE = (-(1 << 31), (1 << 31) - 1)
_KEY_SHAPE = [2]
# The multipliers and shifts of a two-round 32-bit mixer from the hash-prospector project.
_FIRST, _SECOND = 0x21F0AAAD, 0x735A2D97
_PRECISION = 24
_SAMPLE_PRECISION = 31  # a vocabulary has many tokens that are each less likely than 2 ** -24
_WORD_STREAMS = 1 << 24  # a number that needs more bits takes them from streams this far apart


def _mixed_down(bits: torch.Tensor, shift: int) -> torch.Tensor:
    return bits ^ (bits >> shift & (1 << 32 - shift) - 1)


def _random_bits(count: int, key: torch.Tensor, stream: int, precision: int = _PRECISION) -> torch.Tensor:
    first = key[0] + (stream * 0x9E3779B9 & 0x7FFFFFFF)
    second = key[1] + (stream * 0x85EBCA6B & 0x7FFFFFFF)
    bits = _mixed_down(torch.arange(count, dtype=torch.int32, device=key.device) + first, 16) * _FIRST
    return _mixed_down(_mixed_down(bits + second, 15) * _SECOND, 15) & (1 << precision) - 1


def _can_drop(x: torch.Tensor, p: float, train: bool | None) -> bool:
    """Places are counted in 32 bits."""
    return train is not False and 0 < p < 1 and bool(x.numel() < 1 << 31)


def _dropout(x: torch.Tensor, p: float, key: torch.Tensor, stream: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and the mask."""
    kept = _random_bits(x.numel(), key, stream).view(x.shape) >= round(p * (1 << _PRECISION))
    return x * kept * (1 / (1 - p)), kept


def kept_weights(shape: Sequence[int], queries: slice, p: float, key: torch.Tensor, stream: int) -> torch.Tensor:
    """The mask of a run of attention's queries, as `src/frontend/attention.cpp` makes it. Streams count from 1."""
    rows = _random_bits(math.prod(shape[:3]), key, stream, 31).view(*shape[:3], 1)[:, :, queries]
    return (rows * 2 + 1) * (_random_bits(shape[3], key, 0, 31) * 2 + 1) >= int(p * 2**32) - 2**31


def _multinomial(weights: torch.Tensor, count: int, replacement: bool, key: torch.Tensor, stream: int) -> torch.Tensor:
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


def _blank_result(op: OpOverload, args: Any, kwargs: Any) -> torch.Tensor:
    """With the type, device and strides of the operator's result, and no step in a trace."""
    if active_fake_mode() is None:
        mode = new_fake_mode()
        args = [fake_like(x, mode) for x in args]
    with disable_proxy_modes_tracing(), active_fake_mode() or mode:
        blank: torch.Tensor = args[0] if op._schema.is_mutable else op(*args, **kwargs)
        return blank


def _noise(op: OpOverload, key: torch.Tensor, stream: int, args: Any, kwargs: Any) -> torch.Tensor:
    named, blank = by_name(op, args, kwargs), _blank_result(op, args, kwargs)
    if "size" in named or "n" in named:
        shape = named["size"] if "size" in named else [named["n"]]
    else:
        shape = torch.broadcast_shapes(*(x.shape for x in args if torch.is_tensor(x)))

    def bits(word: int, precision: int) -> torch.Tensor:
        return _random_bits(math.prod(shape), key, stream + word * _WORD_STREAMS, precision).view(shape)

    values = DISTRIBUTIONS[op].sample(Noise(bits, blank.dtype), named).to(blank.dtype)
    if op._schema.is_mutable:
        return torch.Tensor.copy_(args[0], values)
    order = order_of_axes(blank)
    return values.permute(order).contiguous().permute([order.index(axis) for axis in range(blank.ndim)])


def device_of_draw(op: Any, args: Any, kwargs: Any, with_noise: bool) -> torch.device | None:
    """None unless `drawn` can stand for the call. Only `with_noise` does it go beyond dropout and `multinomial`."""
    if op not in (*_ALWAYS, *(DISTRIBUTIONS if with_noise else ())) or has_free_unbacked_symbols(list(_sized(args))):
        return None
    named = by_name(op, args, kwargs)
    if named.get("generator") is not None or _draws_key(op, args):
        return None
    if op in _ALWAYS:
        return args[0].device if _ALWAYS[op](*list(named.values())[:3]) else None
    blank, distribution = _blank_result(op, args, kwargs), DISTRIBUTIONS[op]
    is_plain = blank.layout == torch.strided and not named.get("pin_memory") and blank.dtype in distribution.dtypes
    return blank.device if is_plain and blank.numel() < 1 << 31 and distribution.takes(named, blank.dtype) else None


def _sized(args: Any) -> Iterator[Any]:
    return (x for x in pytree.tree_leaves(args) if isinstance(x, torch.Tensor | torch.SymInt))


def drawn(op: OpOverload, key: torch.Tensor, stream: int, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a random operator. Each `stream` has its own numbers under one key."""
    if op is aten.native_dropout.default:
        return _dropout(args[0], args[1], key, stream)
    if op is aten.multinomial.default:
        return _multinomial(args[0], args[1], by_name(op, args, kwargs)["replacement"], key, stream)
    return _noise(op, key, stream, args, kwargs)


def new_key(device: torch.device) -> torch.Tensor:
    return torch.randint(*_KEY_RANGE, _KEY_SHAPE, dtype=torch.int32, device=device)


class KeyedDraws(TorchDispatchMode):
    """Makes code that draws on the device of `key` a function of it."""

    def __init__(self, key: torch.Tensor) -> None:
        super().__init__()
        self._key = key
        self.sizes: list[int] = []  # of each draw so far

    def _draw(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        result = drawn(op, self._key, len(self.sizes), *args, **kwargs)
        self.sizes.append(pytree.tree_leaves(result)[0].numel())
        return result

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            torch.Tag.nondeterministic_seeded not in func.tags
            or device_of_draw(func, args, kwargs, True) != self._key.device
        ):
            return func(*args, **kwargs)
        return self._draw(func, args, kwargs)


class RepeatableDraws(KeyedDraws):
    """For a forward pass and then its backward pass. A checkpoint sets the generator back to draw the same again, so
    each draw is known by the generator's state, and moves that on."""

    def __init__(self, key: torch.Tensor) -> None:
        super().__init__(key)
        self._generators, self._streams = Generators(key.device), dict[tuple[int, ...], int]()
        self._is_forward = True

    def __exit__(self, *error: Any) -> None:
        self._is_forward = False
        super().__exit__(*error)

    def _draw(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        position = self._generators.position()[-1]
        if not self._is_forward and position not in self._streams:
            return op(*args, **kwargs)
        self._generators.advance()
        if not self._is_forward:
            return drawn(op, self._key, self._streams[position], *args, **kwargs)
        self._streams[position] = len(self.sizes)
        return super()._draw(op, args, kwargs)


def decompositions(with_noise: bool) -> dict[Any, Callable[..., Any]]:
    """For one trace."""
    keys: dict[torch.device, torch.Tensor] = {}
    streams = itertools.count()

    def decomposed(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        if (device := device_of_draw(op, args, kwargs, with_noise)) is None:
            return NotImplemented
        if device not in keys:
            keys[device] = new_key(device)
        return drawn(op, keys[device], next(streams), *args, **kwargs)

    return {op: functools.partial(decomposed, op) for op in (*_ALWAYS, *DISTRIBUTIONS)}


def _can_sample(weights: torch.Tensor, count: int, replacement: bool) -> bool:
    """PyTorch names the fault in any other call."""
    if not weights.is_floating_point() or weights.ndim not in (1, 2) or count < 1 or weights.numel() == 0:
        return False
    draws = weights.numel() // weights.shape[-1] * count
    return bool((replacement or count <= weights.shape[-1]) and weights.numel() < 1 << 31 and draws < 1 << 31)


_ALWAYS: dict[Any, Callable[..., bool]] = {
    aten.native_dropout.default: _can_drop,
    aten.multinomial.default: _can_sample,
}


def add_key(graph: fx.Graph, beside: torch.Tensor) -> fx.Node:
    """A node that draws a key on the device of the fake tensor `beside`."""
    layout: dict[str, Any] = {"dtype": torch.int32, "device": beside.device}
    key = graph.call_function(aten.randint.low, (*_KEY_RANGE, _KEY_SHAPE), layout)
    key.meta["val"] = beside.new_empty(_KEY_SHAPE, dtype=torch.int32)
    return key


def is_key(node: fx.Node) -> bool:
    return _draws_key(node.target, node.args)


def _draws_key(op: Any, args: Any) -> bool:
    return op is aten.randint.low and list(args) == [*_KEY_RANGE, _KEY_SHAPE]
