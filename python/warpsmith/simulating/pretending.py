"""With no GPU, lets a candidate that is written for one run as it is: its tensors are on the CPU, and look like CUDA's.

Only the candidate's own code is told so. PyTorch's must go on seeing the CPU.
"""

import contextlib
import functools
import os
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from warpsmith import _engine

GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")
_TAKE_DEVICE = (torch.Tensor.to, torch._C._nn._parse_to)
_MAY_MOVE = ("to", "cuda", "pin_memory", "type", "type_as", "as_tensor", "asarray")
# What the candidate has made without naming a device, and has not moved.
_left_on_host: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _is_candidates(frame: types.FrameType) -> bool:
    """All of a candidate's files are under its build folder."""
    return str(frame.f_globals.get("__file__")).startswith(os.environ["TORCH_EXTENSIONS_DIR"])


def _is_asked_by_candidate() -> bool:
    """By the caller of the function that calls this."""
    return _is_candidates(sys._getframe(2))


def _is_done_for_candidate() -> bool:
    """Through any of PyTorch's functions, but not by a module that is being imported."""
    frame: types.FrameType | None = sys._getframe()
    while frame and not _is_candidates(frame):
        frame = None if frame.f_code.co_name == "_find_and_load" else frame.f_back
    return frame is not None


def _moved(device: Any) -> Any:
    is_gpu = type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith("cuda"))
    return _CPU if is_gpu else device


def _takes_default_device(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if func not in _device._device_constructors() or _device.CURRENT_DEVICE is not None:
        return False
    is_placed = kwargs.get("device") is not None or kwargs.get("pin_memory")
    return not is_placed and not any(isinstance(given, torch.Tensor) for given in (*args, *kwargs.values()))


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        moved = args[0] if args and _left_on_host and getattr(func, "__name__", "") in _MAY_MOVE else None
        if isinstance(moved, torch.Tensor) and moved.layout == torch.strided:
            _left_on_host.discard(moved.untyped_storage())
        if func is torch.Tensor.type and len(args) == 1 and not kwargs and _is_asked_by_candidate():
            return func(*args).replace("torch.", "torch.cuda.")
        forgets_device = _takes_default_device(func, args, kwargs) and _is_asked_by_candidate()
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func in _TAKE_DEVICE:
            args = tuple(map(_moved, args))
        if "device" in kwargs and func is not torch.device:
            kwargs["device"] = _moved(kwargs["device"])
        kwargs.pop("pin_memory", None)
        result = func(*args, **kwargs)
        if forgets_device and result.layout == torch.strided:
            _left_on_host.add(result.untyped_storage())
        return result


def is_left_on_host(tensor: torch.Tensor) -> bool:
    """Whether a machine with a GPU would surely have it on the CPU too."""
    return tensor.untyped_storage() in _left_on_host


class _GpuProperties(types.SimpleNamespace):
    """By this name, an error for one that it lacks says that a GPU is needed."""


class _GpuStream(contextlib.nullcontext[None]):
    """The simulator runs everything at once."""

    cuda_stream, device = 0, GPU

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in ("synchronize", "wait_stream", "wait_event", "record", "wait"):
            raise AttributeError(f"without a GPU, a stream or an event has no {name}")
        return lambda *_: None


def _cuda_stand_ins(card: _engine.CheckOptions) -> dict[str, Any]:
    major, minor = divmod(card.capability, 10)
    properties = _GpuProperties(
        name=card.name,
        major=major,
        minor=minor,
        multi_processor_count=card.multiprocessors,
        shared_memory_per_block_optin=card.shared_bytes,
        warp_size=32,
        total_memory=80 << 30,
        L2_cache_size=50 << 20,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_multiprocessor=228 << 10,
    )
    answers: dict[str, Any] = {"is_available": True, "is_bf16_supported": True, "device_count": 1, "current_device": 0}
    answers |= {"is_initialized": True, "is_current_stream_capturing": False, "current_device_index": 0}
    answers |= dict.fromkeys(("synchronize", "set_device", "empty_cache", "init"))
    facts = {"get_device_capability": (major, minor), "get_device_name": card.name, "get_device_properties": properties}
    answers |= {"current_accelerator": torch.device("cuda")}
    streams = ("device", "device_of", "_DeviceGuard", "stream", "Stream", "Event", "current_stream", "default_stream")
    constants = {name: lambda *_, answer=answer, **__: answer for name, answer in (answers | facts).items()}
    return constants | dict.fromkeys(streams, _GpuStream)


def _disguise(name: str, answer: Any) -> None:
    real = getattr(torch._C.TensorBase, name).__get__
    setattr(torch.Tensor, name, property(lambda tensor: answer if _is_asked_by_candidate() else real(tensor)))


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """A mode is off while the function that it was asked about runs: throughout an operator or a backward pass."""

    @functools.wraps(function)
    def inside(*args: Any, **kwargs: Any) -> Any:
        with _OnCpu():
            return function(*args, **kwargs)

    return inside


def _move_operators() -> None:
    """What the candidate registers for CUDA takes the place of what it registers for the CPU."""
    register = torch.library.Library.impl

    def impl(library: Any, name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        if not _is_done_for_candidate() or fn is torch.library.fallthrough_kernel:
            register(library, name, fn, dispatch_key, **options)
        elif not key.endswith("CPU"):
            register(library, name, _on_cpu(fn), key.replace("CUDA", "CPU"), **options)

    torch.library.Library.impl = impl  # type: ignore[method-assign, assignment]


def pretend_gpu(card: _engine.CheckOptions) -> None:
    """For the rest of this process."""
    methods = {"get_device": lambda: 0, "record_stream": lambda _: None}
    for name, answer in ({"is_cuda": True, "is_cpu": False, "device": GPU} | methods).items():
        _disguise(name, answer)
    stand_ins = _cuda_stand_ins(card)

    class Cuda(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            is_replaced = name in stand_ins and _is_asked_by_candidate()
            return stand_ins[name] if is_replaced else super().__getattribute__(name)

    torch.cuda.__class__ = torch.accelerator.__class__ = Cuda
    start_autocast, set_default_device = torch.autocast.__init__, torch.set_default_device

    # PyTorch would turn it off, and the candidate would seem more precise than it is.
    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        start_autocast(self, device_type, dtype, *args, **kwargs)

    torch.autocast.__init__ = autocast  # type: ignore[method-assign]
    backward = torch.autograd.function.BackwardCFunction
    backward.apply = _on_cpu(backward.apply)  # type: ignore[method-assign]
    torch.set_default_device = lambda device: set_default_device(_moved(device))
    _move_operators()
    # Code that Inductor wrote calls these, and what it would write for the CPU says nothing of a GPU.
    guards: Any = torch._C._dynamo.guards
    guards._empty_strided_cuda = guards._empty_strided_cpu
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    _OnCpu().__enter__()


def on_address_taken(note: Callable[[torch.Tensor], None]) -> None:
    """Tells of each tensor whose `data_ptr` the candidate asks for."""
    real = torch._C.TensorBase.data_ptr

    def data_ptr(tensor: torch.Tensor) -> int:
        if _is_asked_by_candidate():
            note(tensor)
        return real(tensor)

    torch.Tensor.data_ptr = data_ptr  # type: ignore[method-assign, assignment]
