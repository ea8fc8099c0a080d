"""PyTorch's tensors and devices in the engine's terms."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from warpsmith._engine import Device, DType, TensorSpec, Undecided
from warpsmith.devices import is_vulkan, open_device

DTYPES = {
    torch.bool: DType.bool,
    torch.uint8: DType.u8,
    torch.int8: DType.i8,
    torch.int16: DType.i16,
    torch.int32: DType.i32,
    torch.int64: DType.i64,
    torch.float8_e4m3fn: DType.e4m3,
    torch.float8_e4m3fnuz: DType.e4m3fnuz,
    torch.float8_e5m2: DType.e5m2,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float32: DType.f32,
    torch.float64: DType.f64,
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


def hint(number: Any) -> Any:
    """A symbolic number's value in the call that was traced. Unlike a comparison, it adds no guard."""
    return number.node.hint if isinstance(number, torch.types.py_sym_types) else number


def obstacle(value: object) -> str | None:
    """What `value` is, if it is not a tensor that a graph can hold."""
    if not isinstance(value, torch.Tensor):
        return "a number that depends on data" if isinstance(value, torch.types.py_sym_types) else "not a tensor"
    if value.dtype not in DTYPES:
        return f"a tensor of {value.dtype}"
    if value.layout != torch.strided or value.is_nested or value.is_neg():
        return "a tensor that is not a plain strided one"
    if any(hint(number) is None for number in (*value.shape, *value.stride(), value.storage_offset())):
        return "a tensor whose shape depends on data"
    return None


def spec_of(name: str, tensor: torch.Tensor) -> TensorSpec:
    """A fake tensor's symbols have the values that they were traced at."""
    shape, strides = list(map(hint, tensor.shape)), list(map(hint, tensor.stride()))
    address = hint(tensor.storage_offset()) * tensor.itemsize if isinstance(tensor, FakeTensor) else tensor.data_ptr()
    address |= 16
    return TensorSpec(name, DTYPES[tensor.dtype], shape, strides, address & -address)


def fits(spec: TensorSpec, tensor: torch.Tensor) -> bool:
    """Whether kernels that were made for `spec` can read `tensor` where it lies."""
    own = spec_of("", tensor)
    alike = (own.dtype, own.shape) == (spec.dtype, spec.shape) and own.alignment >= spec.alignment
    return alike and same_strides(spec.shape, spec.strides, own.strides)


def empty(spec: TensorSpec, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(spec.shape, spec.strides, dtype=TORCH_DTYPES[spec.dtype], device=device)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill a span of memory, each in a place of its own."""
    span = 1
    for stride, size in sorted(
        zip(tensor.stride(), tensor.shape, strict=True), key=lambda axis: tuple(map(hint, axis))
    ):
        if size != 1 and stride != span:
            return bool(tensor.numel() == 0)
        span *= size
    return True


def dense_strides(shape: Sequence[Any], like: Sequence[int]) -> list[Any]:
    """With the axes in the order that the strides `like` have."""
    order = sorted(range(len(shape)), key=lambda axis: -like[axis])
    return [math.prod(shape[d] for d in order[order.index(axis) + 1 :]) for axis in range(len(shape))]


def same_strides(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))


def order_of_axes(tensor: torch.Tensor) -> list[int]:
    """From the outermost in memory."""
    return sorted(range(tensor.ndim), key=lambda axis: -hint(tensor.stride(axis)))


def engine_device(device: torch.device, asked: str = "auto") -> Device:
    """For tensors on `device`. Those on the CPU go to the simulator, unless a Vulkan device was `asked` for."""
    return open_device(str(device) if device.type != "cpu" else asked if is_vulkan(asked) else "sim")


def torch_device(device: Device) -> torch.device:
    return torch.device(device.name if device.is_cuda else "cpu")


def prepare_gpu(device: torch.device) -> None:
    """What must come before the engine works on a device that PyTorch uses."""
    if device.type == "cuda":
        if torch.cuda.is_current_stream_capturing():
            raise Undecided("warpsmith can't compile while a CUDA graph is captured; call the function once before")
        # The examples may still be in the making, and the engine can't use memory that PyTorch has cached.
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()


def has_rows_of(axis: int, tensor: torch.Tensor) -> bool:
    """Whether wide accesses to `tensor` depend on its length along `axis`."""
    return tensor.ndim > 1 and tensor.is_floating_point() and hint(tensor.stride(axis)) == 1


def is_permuted(tensor: torch.Tensor) -> bool:
    """Whether its axes lie in memory in another order than their own."""
    if tensor.is_nested or tensor.layout != torch.strided:
        return False
    strides = [hint(stride) or 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if hint(size) != 1]
    return any(outer < inner for outer, inner in itertools.pairwise(strides))


def span_of(shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    """The elements from a tensor's first to its last. An empty axis counts for nothing."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True) if hint(size))


def tensor_in(span: torch.Tensor | None, spec: TensorSpec, device: torch.device) -> torch.Tensor:
    """A view of the engine's bytes, of which an empty tensor has none."""
    if span is None:
        return empty(spec, device)
    return span.view(TORCH_DTYPES[spec.dtype]).as_strided(spec.shape, spec.strides).detach()


def in_layout_of(like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """New zeros, and a view of it that the same kernels take."""
    offset = int(like.storage_offset()) % 16
    memory = torch.zeros(offset + span_of(like.shape, like.stride()), dtype=like.dtype, device=like.device)
    return memory[offset:], memory.as_strided(like.shape, like.stride(), offset)


def storage_of(node: Any, key: str = "example_value") -> int | None:
    """Equal for the nodes whose values are views of one tensor. Dynamo keeps values under this `key`, a trace "val"."""
    fake = node.meta.get(key) if isinstance(node, fx.Node) else None
    return fake.untyped_storage()._cdata if isinstance(fake, torch.Tensor) and torch._C._has_storage(fake) else None
