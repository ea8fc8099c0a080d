"""The judge's reference for PyTorch code: the same code, run by eager PyTorch on the device in float64."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from warpsmith._engine import Graph, TensorSpec, Undecided, axes_to_slice
from warpsmith.casts import with_defined_casts
from warpsmith.tensors import TORCH_DTYPES, empty
from warpsmith.tracing import aten
from warpsmith.user_code import first_line

Function = Callable[..., Sequence[torch.Tensor]]
Piece = tuple[int, int, int, int, int]

_NARROW = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.is_floating_point() else value
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


class _Unchecked(TorchDispatchMode):
    """These kernels assert that floats are probabilities, and on a GPU a failed assertion ends the CUDA context. The
    judge's inputs are signed, so their formulas run instead."""

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (aten.binary_cross_entropy.default, aten.binary_cross_entropy_backward.default):
            # In later versions of PyTorch, the formulas assert too.
            with self:
                return decomposition_table[func](*args, **(kwargs or {}))
        return None if func is aten._assert_async.msg else func(*args, **(kwargs or {}))


class _Float64(TorchDispatchMode):
    """Every float tensor is float64. A cast to 8 or 16 bits still rounds, as it is part of what the code means."""

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten._to_copy.default and kwargs.get("dtype") in _NARROW:
            return func(*args, **kwargs).double()
        args = with_defined_casts(func, args, kwargs)
        if func is aten.view.dtype:
            return _widened(func(_narrowed(args[0], args[1].itemsize), args[1]))
        if func.overloadpacket in (aten._scaled_mm, aten._scaled_mm_v2):
            return _scaled_product(_by_name(func, args, kwargs))
        args, kwargs = pytree.tree_map(_widened, (args, kwargs))
        if func is aten._softmax.default or func is aten._log_softmax.default:
            return func(args[0], args[1], False)
        if func is aten.convolution.default and _unfolds_quickly(_by_name(func, args, kwargs)):
            with contextlib.suppress(torch.OutOfMemoryError):
                return aten._convolution(*args, False, False, cudnn_enabled=False, allow_tf32=False)
        if func is aten.view.default:
            # PyTorch may choose another library for float64, whose result has other strides.
            with contextlib.suppress(RuntimeError):
                return func(*args)
            return func(args[0].contiguous(), args[1])
        return func(*args, **kwargs)


def _unfolds_quickly(convolution: dict[str, Any]) -> bool:
    """cuDNN's float64 kernels are slow. PyTorch's own unfold a sample at a time, with 32-bit places, for cuBLAS."""
    x, weight = convolution["input"], convolution["weight"]
    positions = math.prod(size + 2 * max(convolution["padding"]) for size in x.shape[2:])
    return bool(convolution["groups"] == 1 and positions * math.prod(weight.shape[1:]) < 2**31)


def _narrowed(tensor: torch.Tensor, size: int) -> torch.Tensor:
    if not tensor.is_floating_point() or size == 8:
        return tensor
    if size != 4:
        raise NotImplementedError("the bits of an 8- or 16-bit float have no float64 form")
    return tensor.float()


def _by_name(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    named = {formal.name: formal.default_value for formal in op._schema.arguments}
    return {**named, **dict(zip(named, args, strict=False)), **kwargs}


def _scaled_product(named: dict[str, Any]) -> torch.Tensor:
    """The library takes only 8-bit factors."""
    result: torch.Tensor = named["self"].double() @ named["mat2"].double()
    for scale in pytree.tree_leaves([named["scale_a"], named["scale_b"]]):
        result *= scale
    if named["bias"] is not None:
        result += named["bias"]
    dtype = named["out_dtype"] or torch.float8_e4m3fn
    return result.to(dtype).double() if dtype.itemsize == 1 else result


def _attention(func: OpOverload, named: dict[str, Any]) -> tuple[torch.Tensor | None, ...]:
    """The library calls that attention is traced as take no float64. This gives the results that hold values."""
    query = named["query"]
    sharers = query.shape[1] // named["key"].shape[1]
    key, value = (named[name].repeat_interleave(sharers, 1) for name in ("key", "value"))
    scale = query.shape[-1] ** -0.5 if named["scale"] is None else named["scale"]
    scores = (query @ key.mT).mul_(scale)
    if (mask := named.get("attn_mask", named.get("attn_bias"))) is not None:
        scores += mask
    if named["is_causal"]:
        scores.masked_fill_(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    if "logsumexp" not in named:
        rows = scores.logsumexp(-1, keepdim=True)
        rows.masked_fill_(rows == -math.inf, 0)
        output = scores.sub_(rows).exp_() @ value
        rows = rows if "cudnn" in func.name() else rows[..., 0]
        return output, torch.nn.functional.pad(rows, (0, -rows.shape[-1] % 32)) if "efficient" in func.name() else rows
    gradient = named.get("grad_out", named.get("grad_out_"))
    weights = scores.sub_(named["logsumexp"].flatten(2)[..., : query.shape[2], None]).exp_()
    of_scores = (gradient @ value.mT).sub_((gradient * named["out"]).sum(-1, keepdim=True)).mul_(weights)
    of_key, of_value = of_scores.mT @ query * scale, weights.mT @ gradient
    return of_scores @ key * scale, *(x.unflatten(1, (-1, sharers)).sum(2) for x in (of_key, of_value)), of_scores


class _Traced(fx.Interpreter):
    """Runs a traced module on tensors whose strides, and perhaps types, are not the traced ones."""

    def __init__(self, module: fx.GraphModule, widened: bool) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._widened = widened

    def run_node(self, n: fx.Node) -> Any:
        op: Any = n.target
        if not isinstance(op, OpOverload):
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if op in (aten.view.default, aten._unsafe_view.default):
            return aten.reshape(*args)
        if op in (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default):
            return op(_laid_out_like(n.all_input_nodes[0].meta["val"], args[0]), *args[1:], **kwargs)
        if self._widened and op is aten.view.dtype:
            with _disable_current_modes():
                return _widened(op(aten._to_copy(args[0], dtype=n.all_input_nodes[0].meta["val"].dtype), args[1]))
        if self._widened and op.name().startswith("aten::_scaled_dot_product_"):
            return _attention(op, _by_name(op, args, kwargs))
        return op(*args, **kwargs)


def _laid_out_like(traced: torch.Tensor, tensor: Any) -> Any:
    memory = tensor.new_empty(traced.storage_offset() + tensor.numel())
    return memory.as_strided(traced.shape, traced.stride(), traced.storage_offset()).copy_(tensor)


def in_own_precision(function: Function, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    if not isinstance(function, fx.GraphModule):
        return function(*inputs)
    # A trace already holds autocast's casts.
    with torch._C._DisableAutocast():
        outputs: Sequence[torch.Tensor] = _Traced(function, widened=False).run(*inputs)
    return outputs


def in_float64(function: Function, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    if isinstance(function, fx.GraphModule):
        function = _Traced(function, widened=True).run
    # Code that casts to an 8-bit input's dtype must still round. Each operator widens what it reads.
    wide = [tensor if tensor.itemsize == 1 else _widened(tensor) for tensor in inputs]
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64():
            return function(*wide)
    finally:
        torch.set_default_dtype(default)


def _rows(tensor: torch.Tensor, axis: int, first: int, count: int, rows: int) -> torch.Tensor:
    each = tensor.shape[axis] // rows if axis >= 0 else 0
    return tensor.narrow(axis, first * each, count * each) if each else tensor


class Reference:
    """What the engine calls back. `function` maps the inputs to the outputs and changes none of them. If memory runs
    out, `axes` says along which axis of each input its rows can be cut, as `axes_to_slice` does."""

    def __init__(
        self,
        function: Function,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        device: torch.device,
        axes: Callable[[], list[int] | None] = lambda: None,
    ) -> None:
        self._function = function
        self._inputs = inputs
        self._outputs = outputs
        self._device = device
        self._axes = axes

    @staticmethod
    def of(function: Function, graph: Graph, device: torch.device) -> "Reference":
        return Reference(function, graph.inputs, graph.outputs, device, lambda: axes_to_slice(graph))

    def __call__(self, spans: Sequence[torch.Tensor | None], with_eager: bool) -> Iterator[Piece]:
        inputs = [self._tensor(span, spec) for span, spec in zip(spans, self._inputs, strict=True)]
        try:
            yield from self._pieces(inputs, with_eager)
        except Exception as error:
            raise Undecided(f"the float64 reference failed with {first_line(error)}") from error
        finally:
            if self._device.type == "cuda":
                torch.cuda.empty_cache()

    def _pieces(self, inputs: list[torch.Tensor], with_eager: bool) -> Iterator[Piece]:
        """All rows at once if memory allows, and otherwise in runs that halve until it does."""
        axes: list[int] | None = None
        first, count, rows = 0, 1, 1
        while first < rows:
            count = min(count, rows - first)
            run = [_rows(x, axis, first, count, rows) for x, axis in zip(inputs, axes, strict=True)] if axes else inputs
            try:
                exact, eager = self._compute(run, with_eager)
            except torch.OutOfMemoryError:
                if not axes and (axes := self._axes()):
                    count = rows = self._outputs[0].shape[0]
                if count == 1:
                    raise
                count = (count + 1) // 2
                continue
            for n, spec in enumerate(self._outputs):
                if list(exact[n].shape) != ([count, *spec.shape[1:]] if axes else spec.shape):
                    raise ValueError(f"{spec.name} has the shape {list(exact[n].shape)}, but was traced as {spec}")
                if size := exact[n].numel():
                    yield n, size // count * first, size, exact[n].data_ptr(), eager[n].data_ptr() if eager else 0
            del exact, eager
            first += count

    def _compute(self, inputs: list[torch.Tensor], with_eager: bool) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        def dense(outputs: Sequence[torch.Tensor], dtypes: list[torch.dtype]) -> list[torch.Tensor]:
            return [output.to(self._device, dtype).contiguous() for output, dtype in zip(outputs, dtypes, strict=True)]

        own = [TORCH_DTYPES[spec.dtype] for spec in self._outputs]
        wide = [torch.float64 if dtype.is_floating_point else torch.int64 for dtype in own]
        with self._plain_eager():
            exact = dense(in_float64(self._function, inputs), wide)
            # These are optional, and some of PyTorch's CPU kernels refuse the types that it traces them with.
            with contextlib.suppress(RuntimeError):
                return exact, dense(in_own_precision(self._function, inputs), own) if with_eager else []
            return exact, []

    @contextlib.contextmanager
    def _plain_eager(self) -> Iterator[None]:
        """The engine fills the inputs on the default stream."""
        stream = torch.cuda.default_stream(self._device) if self._device.type == "cuda" else None
        with torch.no_grad(), _Unchecked(), torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            yield

    def _tensor(self, span: torch.Tensor | None, spec: TensorSpec) -> torch.Tensor:
        if span is None:
            return empty(spec, self._device)
        return span.view(TORCH_DTYPES[spec.dtype]).as_strided(spec.shape, spec.strides)
