"""Norms with infinite weights, as their definition has them.

Some of PyTorch's kernels fold the weight into a scale and a shift first, and others do not. An infinite weight then
gives NaN in one and an infinity in another, which a ReLU and its gradient tell apart.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.frontend.tracing import aten, by_name


def _along_channels(values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _affine(standardized: torch.Tensor, named: dict[str, Any]) -> torch.Tensor:
    scaled = standardized * _along_channels(named["weight"], standardized)
    return scaled if named["bias"] is None else scaled + _along_channels(named["bias"], scaled)


def _batch_norm(named: dict[str, Any]) -> torch.Tensor:
    training = named.get("training", False)
    mean, variance = (None if training else named[name] for name in ("running_mean", "running_var"))
    return _affine(F.batch_norm(named["input"], mean, variance, training=training), named)


def _group_norm(named: dict[str, Any]) -> torch.Tensor:
    return _affine(F.group_norm(named["input"], named["group"]), named)


def _group_norm_gradient(named: dict[str, Any]) -> torch.Tensor:
    x, groups = named["input"], (named["N"], named["group"], -1)
    standardized = x.reshape(groups) - named["mean"].reshape(groups)
    weighted = (named["grad_out"] * _along_channels(named["weight"], x)).reshape(groups)
    # The deviation is left out, since a positive factor changes no infinity.
    along = standardized * (weighted * standardized).mean(2, keepdim=True)
    gradient: torch.Tensor = weighted - weighted.mean(2, keepdim=True) - along
    return gradient.view(x.shape)


# With the definition of each one's first result.
NORMS = {
    aten.native_batch_norm: _batch_norm,
    aten.cudnn_batch_norm: _batch_norm,
    aten._native_batch_norm_legit: _batch_norm,
    aten._native_batch_norm_legit_functional: _batch_norm,
    aten._native_batch_norm_legit_no_training: _batch_norm,
    aten.native_group_norm: _group_norm,
    aten.native_group_norm_backward: _group_norm_gradient,
}


class DefinedNorms(TorchDispatchMode):
    """It only says which of NaN and the infinities an element is, where both forms give one."""

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        if (definition := NORMS.get(func.overloadpacket)) and results[0] is not None:
            named = by_name(func, args, kwargs or {})
            if named["weight"] is not None and named["weight"].isinf().any():
                defined = definition(named)
                results[0].copy_(results[0].where(results[0].isfinite() | defined.isfinite(), defined))
        return results
