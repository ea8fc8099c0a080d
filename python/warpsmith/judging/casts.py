"""Gives the reference one answer for a float that an integer type can't hold. C++ leaves it open, and PyTorch's answer
differs between devices and between float types. This is the GPU's for float32, and the kernels'."""

from typing import Any

import torch
from torch._ops import OpOverload

aten = torch.ops.aten

_CONVERTING = (aten._to_copy, aten.sum, aten.nansum, aten.prod, aten.cumsum, aten.cumprod)


def with_defined_casts(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    """The positional arguments of a call, with a float tensor that it would convert to integers already converted."""
    if op.overloadpacket in (aten.copy, aten.copy_) and isinstance(args[1], torch.Tensor):
        return args[0], _converted(args[1], args[0].dtype), *args[2:]
    if op.overloadpacket in _CONVERTING and kwargs.get("dtype"):
        return _converted(args[0], kwargs["dtype"]), *args[1:]
    return args


def _converted(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """It saturates in 32 or 64 bits, and wraps from 32 bits to the smaller signed types, and from 64 to uint8."""
    if not x.is_floating_point() or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return x
    through = torch.iinfo(torch.int64 if dtype in (torch.uint8, torch.int64) else torch.int32)
    x = x.double().nan_to_num(float(through.min if dtype == torch.int64 else 0)).clamp(min=float(through.min))
    too_large = x >= -float(through.min)
    return x.masked_fill(too_large, 0).long().masked_fill(too_large, through.max).to(dtype)
