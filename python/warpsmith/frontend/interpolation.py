"""Keeps from PyTorch's decompositions the calls of `interpolate` that they get wrong.

Where a length comes out the same or doubled, some of PyTorch's kernels ignore the scale factor, and its decompositions
never do. Which kernels do depends on the device and the size, so such a call becomes an operator that stays with them.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._prims_common import suggest_memory_format
from torch.utils import _pytree as pytree

_HALVES = (torch.float16, torch.bfloat16)


def may_ignore_scale(scale: Any, length: Any, new_length: Any, nearest: bool = True) -> bool:
    return any(k < scale < k + 1 and new_length == k * length for k in ((1, 2) if nearest else (1,)))


def interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    # On a GPU, autocast runs every upsampling kernel in float32. A decomposition never reaches them.
    if input.is_cuda and torch.is_autocast_enabled("cuda") and mode != "area" and input.dtype in _HALVES:
        input = input.float()
    if antialias and mode == "bicubic" and input.requires_grad:
        # PyTorch traces this gradient with fixed sizes only.
        input = input.expand([int(length) for length in input.shape])
        size = pytree.tree_map_only(torch.SymInt, int, size)
    if size is None and scale_factor is not None and not recompute_scale_factor and mode != "area" and not antialias:
        scales = list(scale_factor) if isinstance(scale_factor, list | tuple) else [scale_factor] * (input.ndim - 2)
        for length, scale in zip(input.shape[2:], scales, strict=False):
            if may_ignore_scale(scale, length, torch.sym_int(length * scale), mode.startswith("nearest")):
                return _in_eager(input, [float(each) for each in scales], mode, align_corners)
    return F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)


@torch.library.custom_op("warpsmith::interpolate", mutates_args=())
def _in_eager(x: torch.Tensor, scales: Sequence[float], mode: str, align_corners: bool | None) -> torch.Tensor:
    result: torch.Tensor = F.interpolate(x, None, list(scales), mode, align_corners)
    return result.contiguous(memory_format=suggest_memory_format(x))


@_in_eager.register_fake
def _blank_result(x: torch.Tensor, scales: Sequence[float], mode: str, align_corners: bool | None) -> torch.Tensor:
    lengths = [torch.sym_int(length * scale) for length, scale in zip(x.shape[2:], scales, strict=True)]
    return torch.empty([*x.shape[:2], *lengths], dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


def _keep_settings(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.shape, ctx.settings = inputs[0].shape, inputs[1:]


def _gradient(ctx: Any, of_result: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    scales, mode, align_corners = ctx.settings
    name = "_upsample_nearest_exact" if mode == "nearest-exact" else f"upsample_{mode}"
    corners = [] if mode.startswith("nearest") else [bool(align_corners)]
    backward = getattr(torch.ops.aten, f"{name}{len(scales)}d_backward")
    return backward(of_result, of_result.shape[2:], ctx.shape, *corners, *scales), None, None, None


_in_eager.register_autograd(_gradient, setup_context=_keep_settings)
