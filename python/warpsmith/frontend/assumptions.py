"""What a compiled graph assumes of its arguments beyond what Dynamo guards, checked at each call. A call that breaks an
assumption runs in PyTorch."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.autograd import forward_ad

from warpsmith._engine import OverlapFinder
from warpsmith.frontend.tracing import placeholders
from warpsmith.tensors import storage_of

Arguments = tuple[Any, ...]
# Gives the reason why a call can't run the kernels.
Check = Callable[[Arguments], str | None]

_MOST_SOLVER_STEPS: Any = 100_000  # Some releases of NumPy annotate this limit as only -1 or 0.


def not_plain(value: Any) -> str | None:
    """What `value` is, if it is a tensor whose elements are not simply in its memory."""
    if not isinstance(value, torch.Tensor):
        return None
    if value.is_nested:
        return "a nested tensor"
    if value._is_zerotensor():
        return "a tensor of zeros that has no memory"
    if torch._C._functorch.is_functorch_wrapped_tensor(value) or torch._C._functorch.is_legacy_batchedtensor(value):
        return "a tensor that vmap or another transform has wrapped"
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None:
        return "a dual tensor of forward-mode differentiation"
    return None


def any_not_plain(arguments: Sequence[Any]) -> str | None:
    return next((f"an argument is {kind}" for value in arguments if (kind := not_plain(value))), None)


def materialized(value: Any) -> Any:
    """Autograd may hand over zeros and negations that it has not written out."""
    if not isinstance(value, torch.Tensor):
        return value
    if value._is_zerotensor():
        return torch.zeros(value.shape, dtype=value.dtype, device=value.device)
    return value.resolve_neg()


def name_of(node: fx.Node) -> str:
    """Of the function, method or operator that a node calls."""
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    return str(name).partition(".")[0]


def graphs_in(module: fx.GraphModule) -> Iterator[fx.GraphModule]:
    return (each for each in module.modules() if isinstance(each, fx.GraphModule))


def written_storages(module: fx.GraphModule) -> set[int | None]:
    """Those that Dynamo's graph changes. A write through `.data` counts in another version than its tensor's."""
    written = set()
    for node in module.graph.nodes:
        operands = (*node.args, *node.kwargs.values())
        if getattr(node.meta.get("example_value"), "_version", 0) > 0:
            written.add(storage_of(node))
        elif ("batch_norm" in name_of(node) or "instance_norm" in name_of(node)) and any(x is True for x in operands):
            # The running statistics change, and their versions don't.
            statistics = [*node.args[1:5], node.kwargs.get("running_mean"), node.kwargs.get("running_var")]
            written.update(map(storage_of, statistics))
        elif name_of(node).startswith("_") and name_of(node).endswith("_") and not name_of(node).endswith("__"):
            # Nor do those of the lists that an optimizer's operators write.
            written.update(map(storage_of, node.all_input_nodes))
    return written - {None}


def reads_offsets(module: fx.GraphModule) -> bool:
    """Whether the graph addresses storage from its start, so that it matters where a tensor begins."""
    for node in (node for graph in graphs_in(module) for node in graph.graph.nodes):
        name = name_of(node)
        if name.endswith("storage_offset"):
            return True
        if name.startswith("as_strided"):
            place = 4 if name == "as_strided_scatter" else 3
            if (node.args[place] if place < len(node.args) else node.kwargs.get("storage_offset")) is not None:
                return True
    return False


def read_as_storage(module: fx.GraphModule) -> list[int]:
    """The places of a trace's arguments whose storage it addresses, whatever their own strides and offsets."""
    storage = functools.partial(storage_of, key="val")
    addressed = {storage(node.args[0]) for node in module.graph.nodes if name_of(node).startswith("as_strided")}
    return [place for place, node in enumerate(placeholders(module)) if storage(node) in addressed - {None}]


def offsets_of(arguments: Sequence[Any]) -> tuple[int, ...]:
    return tuple(int(value.storage_offset()) for value in arguments if _is_strided(value))


def same_offsets(examples: Sequence[Any]) -> Check:
    traced = offsets_of(examples)
    reason = "it uses as_strided with an offset, and an argument starts elsewhere in its storage than at first"
    return lambda arguments: None if offsets_of(arguments) == traced else reason


def same_aliasing(examples: Sequence[Any]) -> Check:
    """For a graph in which AOTAutograd has made several arguments into fixed views of one."""

    def aliasing(arguments: Sequence[Any]) -> list[Any]:
        tensors = list(filter(_is_strided, arguments))
        firsts: dict[int, int] = {}
        sharing = [firsts.setdefault(tensor.untyped_storage()._cdata, n) for n, tensor in enumerate(tensors)]
        wholes = [tensor if tensor._base is None else tensor._base for tensor in tensors]
        return [sharing, [(x.shape, x.stride(), x.storage_offset()) for x in (*tensors, *wholes)]]

    traced = aliasing(examples)
    reason = "it writes an argument, and the arguments share memory otherwise than when it was traced"
    return lambda arguments: None if aliasing(arguments) == traced else reason


def apart(written: Sequence[bool]) -> Check:
    """No `written` argument may share an element with another argument. They may interleave, as slices of heads do."""
    finder = OverlapFinder(torch.Tensor, written)

    def check(arguments: Arguments) -> str | None:
        for low, high in finder.find(arguments):
            if low == high:
                return "it writes an argument whose elements may overlap"
            first, second = arguments[low], arguments[high]
            if _share_elements(_bytes_of(first), _bytes_of(second), second.data_ptr() - first.data_ptr()):
                return "it writes an argument that overlaps another"
        return None

    return check


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


_Layout = tuple[tuple[int, ...], tuple[int, ...]]


def _bytes_of(tensor: torch.Tensor) -> _Layout:
    return (*tensor.shape, tensor.itemsize), (*(stride * tensor.itemsize for stride in tensor.stride()), 1)


@functools.lru_cache(maxsize=4096)
def _share_elements(first: _Layout, second: _Layout, distance: int) -> bool:
    """NumPy solves this from the layouts alone, and reads no memory."""
    strided = np.lib.stride_tricks.as_strided
    line = strided(np.zeros(1, np.uint8), (distance + 1,), (1,))
    try:
        return bool(np.shares_memory(strided(line, *first), strided(line[distance:], *second), _MOST_SOLVER_STEPS))
    except RuntimeError:
        return True
