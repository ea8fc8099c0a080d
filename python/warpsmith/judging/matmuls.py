"""In float64, the matmuls that PyTorch has only for narrower types."""

import itertools
from typing import Any

import torch
from torch.nn.functional import ScalingType
from torch.utils import _pytree as pytree

_BLOCK = 128


def _dequantized(operand: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    for axis, length in enumerate(operand.shape):
        if scale.shape[axis] not in (1, length):
            scale = scale.repeat_interleave(_BLOCK, axis).narrow(axis, 0, length)
    return operand.double() * scale


def _scale(named: dict[str, Any], side: str, transposed_by: ScalingType) -> torch.Tensor:
    scale: torch.Tensor = pytree.tree_leaves(named[f"scale_{side}"])[0].double()
    if scale.numel() == 1:
        return scale.view(1, 1)
    return scale.mT if named.get(f"recipe_{side}") == [transposed_by.value] else scale


def scaled_matmul(named: dict[str, Any]) -> torch.Tensor:
    a, b = named["self"].double(), named["mat2"].double()
    of_a, of_b = _scale(named, "a", ScalingType.BlockWise128x128), _scale(named, "b", ScalingType.BlockWise1x128)
    if of_a.shape[1] == of_b.shape[0] == 1:
        result = _dequantized(_dequantized(a @ b, of_a), of_b)
    else:
        result = _dequantized(a, of_a) @ _dequantized(b, of_b)
    if named["bias"] is not None:
        result += named["bias"]
    dtype = named["out_dtype"] or torch.float8_e4m3fn
    return result.to(dtype).double() if dtype.itemsize == 1 else result


def grouped_matmul(named: dict[str, Any]) -> torch.Tensor:
    """What lies past the last group is 0."""
    a: torch.Tensor = named["self"]
    b: torch.Tensor = named["mat2"]
    of_a, of_b = named.get("scale_a"), named.get("scale_b")

    def product(left: Any, right: Any) -> torch.Tensor:
        result: torch.Tensor = a[left].double() @ b[right].double()
        if of_a is None or of_b is None:
            return result
        columns = right[-1] if isinstance(right, tuple) else right
        return result.mul_(of_a[left].unsqueeze(-1)).mul_(of_b[columns].unsqueeze(-2))

    if a.ndim == b.ndim == 3:
        return product(..., ...)
    spans = [slice(*span) for span in itertools.pairwise([0, *named["offs"].tolist()])]
    if a.ndim == b.ndim:
        if of_a is not None:
            raise NotImplementedError("scaled groups along the depth have no float64 form")
        return torch.stack([product((..., span), span) for span in spans])
    result = a.new_zeros(a.shape[-2], b.shape[-1], dtype=torch.float64)
    for group, span in enumerate(spans):
        if a.ndim == 2:
            result[span] = product(span, group)
        else:
            result[:, span] = product(group, (..., span))
    return result
