"""PyTorch's global switches that a model's code, or PyTorch's own, may read while it is traced."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device

_C = torch._C
_AUTOCAST_DEVICES = ("cpu", "cuda")


def _autocast() -> tuple[tuple[bool, torch.dtype], ...]:
    return tuple([(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in _AUTOCAST_DEVICES])


def _precision(backend: str, operator: str) -> Callable[[], str]:
    return functools.partial(_C._get_fp32_precision_getter, backend, operator)


# Each call reads them all, and the public properties cost ten times as much.
_GETTERS: dict[str, Callable[[], Any]] = {
    "autocast": _autocast,
    "the default dtype": torch.get_default_dtype,
    "the default device": lambda: _device.CURRENT_DEVICE,
    "deterministic algorithms": _C._get_deterministic_algorithms,
    "deterministic algorithms' warn_only": _C._get_deterministic_algorithms_warn_only,
    "anomaly detection": torch.is_anomaly_enabled,
    "the number of threads": torch.get_num_threads,
    "the float32 precision of matmuls": _precision("cuda", "matmul"),
    "the float32 precision of the CPU's matmuls": _precision("mkldnn", "matmul"),
    "the float32 precision of convolutions": _precision("cuda", "conv"),
    "the float32 precision of recurrent layers": _precision("cuda", "rnn"),
    "allow_fp16_reduced_precision_reduction": _C._get_cublas_allow_fp16_reduced_precision_reduction,
    "allow_bf16_reduced_precision_reduction": _C._get_cublas_allow_bf16_reduced_precision_reduction,
    "allow_fp16_accumulation": _C._get_cublas_allow_fp16_accumulation,
    "cudnn.enabled": _C._get_cudnn_enabled,
    "cudnn.benchmark": _C._get_cudnn_benchmark,
    "cudnn.deterministic": _C._get_cudnn_deterministic,
    "mkldnn.enabled": _C._get_mkldnn_enabled,
    "flash attention": _C._get_flash_sdp_enabled,
    "memory-efficient attention": _C._get_mem_efficient_sdp_enabled,
    "cuDNN's attention": _C._get_cudnn_sdp_enabled,
    "math attention": _C._get_math_sdp_enabled,
    "allow_fp16_bf16_reduction_math_sdp": _C._get_math_sdp_allow_fp16_bf16_reduction,
    "multi-head attention's fast path": torch.backends.mha.get_fastpath_enabled,
}

Switches = tuple[Any, ...]


def switches() -> Switches:
    return tuple([get() for get in _GETTERS.values()])


def changed_switches(before: Switches, now: Switches) -> list[str]:
    return [name for name, old, new in zip(_GETTERS, before, now, strict=True) if old != new]


def autocast_as_now() -> Callable[[], contextlib.ExitStack]:
    """For code that runs again later."""
    states = _autocast()

    def entered() -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for device, then, now in zip(_AUTOCAST_DEVICES, states, _autocast(), strict=True):
            if then != now:
                stack.enter_context(torch.autocast(device, then[1], then[0]))
        return stack

    return entered
