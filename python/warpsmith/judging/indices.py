"""Checks indices and assertions before PyTorch does. On a GPU, one that fails ends the CUDA context."""

from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.frontend.tracing import by_name


def _ranges(name: str, named: dict[str, Any]) -> Iterator[tuple[torch.Tensor, int, int]]:
    """Each index operand, with its lowest valid value and the length of what it indexes."""
    if name == "embedding":
        yield named["indices"], 0, len(named["weight"])
    elif name.startswith("nll_loss") and name.endswith("forward"):
        target = named["target"]
        yield target[target != named["ignore_index"]], 0, named["self"].shape[min(named["self"].dim() - 1, 1)]
    elif name in ("index", "index_put", "_index_put_impl"):
        axis = 0
        for index in named["indices"]:
            is_mask = index is not None and index.itemsize == 1
            if index is not None and not is_mask:
                yield index, -named["self"].shape[axis], named["self"].shape[axis]
            axis += index.dim() if is_mask else 1
    elif torch.is_tensor(named.get("index")) and "dim" in named and named["self"].dim() > 0:
        length = named["self"].shape[named["dim"]]
        yield named["index"], -length if name == "index_fill" else 0, length


class CheckedIndices(TorchDispatchMode):
    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.rstrip("_")
        if name == "_assert_async" and not args[0]:
            raise AssertionError(*args[1:])
        for index, low, length in _ranges(name, by_name(func, args, kwargs or {})):
            if ((index < low) | (index >= length)).any():
                raise IndexError(f"an index of {name} is out of range for a dimension of {length}")
        return func(*args, **(kwargs or {}))
