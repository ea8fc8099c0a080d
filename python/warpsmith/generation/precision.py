"""Runs a model whose weights are bfloat16 or int8 with float32 between its matmuls."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

_MATMULS = ("linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum")
_WITH_WEIGHTS = ("layer_norm", "rms_norm", "group_norm", "conv1d")
_ROWS_AT_ONCE = 4096


class WideActivations(TorchFunctionMode):
    """Where float32 meets a narrow weight in a matmul, it is rounded for the tensor cores, unless `one_row`."""

    def __init__(self, one_row: bool) -> None:
        super().__init__()
        self._operands = torch.float32 if one_row else torch.bfloat16

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, given = getattr(func, "__name__", ""), (args, kwargs or {})
        if name in ("embedding", "grouped_mm", "_grouped_mm"):
            return func(*args, **given[1]).float()
        if name in _MATMULS or name in _WITH_WEIGHTS:
            dtypes = {x.dtype for x in pytree.tree_leaves(given) if isinstance(x, torch.Tensor)}
            # A model may round to its weights' type itself, and all that follows would then stay narrow.
            if len(dtypes) > 1 or (name == "linear" and dtypes == {torch.bfloat16}):
                dtype = self._operands if name in _MATMULS else torch.float32
                args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.to(dtype), given)
                return func(*args, **kwargs or {}).float()
        return func(*args, **given[1])


def quantized(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """int8, and for each row the scale that takes 127 to its largest magnitude."""
    scale = (matrix.abs().amax(1).float() / 127).clamp_min(torch.finfo(torch.float32).tiny)
    parts = zip(matrix.split(_ROWS_AT_ONCE), scale.split(_ROWS_AT_ONCE), strict=True)
    return torch.cat([(rows / by[:, None]).round().to(torch.int8) for rows, by in parts]), scale


class _Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.steps, self.scale = map(nn.Buffer, quantized(linear.weight.detach()))
        self.bias = linear.bias

    @property
    def weight(self) -> torch.Tensor:
        """For a model that reads it, if only for its type."""
        return (self.steps * self.scale[:, None]).bfloat16()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = F.linear(x, self.steps) * self.scale
        return result if self.bias is None else result + self.bias


def quantize(model: nn.Module, ready: Callable[[str], None] = lambda _: None) -> None:
    """Its plain linear layers get int8 weights, which only `WideActivations` can multiply. `ready` is given each
    module's name first, so that a device never has to hold all the weights in 16 bits."""
    for name in [name for name, _ in model.named_modules()]:
        ready(name)
        if type(module := model.get_submodule(name)) is nn.Linear:
            model.set_submodule(name, _Int8Linear(module))
