"""The judge's reference for PyTorch code: the same code, run by eager PyTorch on the device in float64."""

import contextlib
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith._engine import DType, Graph, TensorSpec, Undecided, axes_to_slice
from warpsmith.frontend.control_flow import ControlFlow
from warpsmith.frontend.tracing import PIN, aten, by_name, is_attention, named_arguments, results
from warpsmith.judging.attention import attention
from warpsmith.judging.blockwise import Blockwise, Value, block, blocks_of
from warpsmith.judging.casts import with_defined_casts
from warpsmith.judging.distinct import gives_distinct_indices, with_a_repeat_wrong, with_repeats_wrong
from warpsmith.judging.matmuls import grouped_matmul, scaled_matmul
from warpsmith.judging.norms import NORMS, DefinedNorms
from warpsmith.judging.perturbing import StepPerturbation
from warpsmith.judging.ties import Following, StableChoices, by_stable_sort, ranks
from warpsmith.tensors import TORCH_DTYPES, tensor_in
from warpsmith.user_code import first_line

Function = Callable[..., Sequence[torch.Tensor]]
Piece = tuple[int, int, int, int, int]
# The candidate's outputs, and how near a tie must be.
Choices = tuple[Sequence[torch.Tensor | None], float]
# Gives what is to stand for a step's result, from its node, its arguments and that result.
Alteration = Callable[[fx.Node, Any, Any], Any]

# In a block of a large tensor.
MOST_ELEMENTS = 1 << 23

_ASSERTING = (aten.binary_cross_entropy, aten.binary_cross_entropy_backward, aten._assert_async)
_NARROW = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float16, torch.bfloat16)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.is_floating_point() else value
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


def with_memory(func: OpOverload) -> OpOverload:
    """Autograd's zeros have no memory, and under a dispatch mode some kernels read it all the same."""
    return aten.zeros.default if func is aten._efficientzerotensor.default else func


class _Unchecked(TorchDispatchMode):
    """These kernels assert that floats are probabilities, and on a GPU a failed assertion ends the CUDA context. The
    judge's inputs are signed, so their formulas run instead."""

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (aten.binary_cross_entropy.default, aten.binary_cross_entropy_backward.default):
            # In later versions of PyTorch, the formulas assert too.
            with self:
                return decomposition_table[func](*args, **(kwargs or {}))
        return None if func is aten._assert_async.msg else with_memory(func)(*args, **(kwargs or {}))


def _call_in_float64(func: OpOverload, args: Any, kwargs: Any) -> Any:
    """Every float tensor is float64. A cast to 8 or 16 bits still rounds, as it is part of what the code means."""
    func = with_memory(func)
    if func is aten._to_copy.default and kwargs.get("dtype") in _NARROW:
        return func(*args, **kwargs).double()
    args = with_defined_casts(func, args, kwargs)
    if func is aten.view.dtype:
        return _widened(func(_narrowed(args[0], args[1].itemsize), args[1]))
    if func.overloadpacket in (aten._scaled_mm, aten._scaled_mm_v2):
        return scaled_matmul(by_name(func, args, kwargs))
    if func.overloadpacket in (aten._grouped_mm, aten._scaled_grouped_mm):
        return grouped_matmul(by_name(func, args, kwargs))
    args, kwargs = fx.node.map_aggregate((args, kwargs), _widened)
    if func is aten._softmax.default or func is aten._log_softmax.default:
        return func(args[0], args[1], False)
    if func is aten.convolution.default and _unfolds_quickly(by_name(func, args, kwargs)):
        with contextlib.suppress(torch.OutOfMemoryError):
            return aten._convolution(*args, False, False, cudnn_enabled=False, allow_tf32=False)
    if func is aten.view.default:
        # PyTorch may choose another library for float64, whose result has other strides.
        with contextlib.suppress(RuntimeError):
            return func(*args)
        return func(args[0].contiguous(), args[1])
    result = func(*args, **kwargs)
    is_narrow = isinstance(result, torch.Tensor) and result.is_floating_point() and result.dtype != torch.float64
    return _instead_of_default_type(func, args, kwargs, result) if is_narrow else result


class _Float64(TorchDispatchMode):
    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call_in_float64(func, args, kwargs or {})


def _instead_of_default_type(func: OpOverload, args: Any, kwargs: Any, result: torch.Tensor) -> Any:
    """With no float to take its type from, an operator gave the default one. That belongs to the whole process."""
    if any(formal.name == "dtype" and formal.kwarg_only for formal in func._schema.arguments):
        return func(*args, **{**kwargs, "dtype": torch.float64})
    if torch.Tag.pointwise in func.tags:
        return func(*pytree.tree_map_only(torch.Tensor, torch.Tensor.double, args), **kwargs)
    if args and isinstance(args[0], torch.Tensor) and not (args[0].is_floating_point() or args[0].is_complex()):
        return func(args[0].double(), *args[1:], **kwargs)
    return result.double()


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


def _apply(node: fx.Node, args: Any, kwargs: Any, widened: bool) -> Any:
    """Runs a traced operator on tensors whose strides, and perhaps types, are not the traced ones. A dispatch mode
    would cost more than most operators take, so it uses none."""
    op: Any = node.target
    if not isinstance(op, OpOverload):
        with _Float64() if widened and op is not operator.getitem else contextlib.nullcontext():
            return op(*args, **kwargs)
    if op is PIN and node.meta["val"].dtype == node.all_input_nodes[0].meta["val"].dtype:
        return _widened(args[0]) if widened else args[0]
    if op is aten.log_sigmoid_backward.default:  # the CPU's kernel trusts a buffer, which the judge may have drawn
        args = (*args[:2], (-args[1].double().abs()).exp().to(torch.float64 if widened else args[1].dtype))
    if widened and op is aten.view.dtype:
        return _widened(op(aten._to_copy(args[0], dtype=node.all_input_nodes[0].meta["val"].dtype), args[1]))
    if is_attention(op):
        return _attend(node, by_name(op, *_widened_if(widened, (args, kwargs))), widened)
    if op in (aten.view.default, aten._unsafe_view.default):
        op = aten.reshape.default
    elif op in (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default):
        args = _laid_out_like(node.all_input_nodes[0].meta["val"], _widened_if(widened, args[0])), *args[1:]
    elif ranks(op) and (chosen := by_stable_sort(op, *_widened_if(widened, (args, kwargs)))):
        return chosen
    return _call_in_float64(op, args, kwargs) if widened else op(*args, **kwargs)


def _widened_if(widened: bool, values: Any) -> Any:
    return fx.node.map_aggregate(values, _widened) if widened else values


def _attend(node: fx.Node, named: dict[str, Any], widened: bool) -> Any:
    op: Any = node.target
    # A pinned logsumexp stands for that of this call's own scores, and so does the output beside it.
    if "logsumexp" in named and named_arguments(node)["logsumexp"].target is PIN:
        dtype = named.pop("logsumexp").dtype
        operands = {name: named[name].to(dtype) for name in ("query", "key", "value")}
        output, named["logsumexp"] = attention(op, named | operands, MOST_ELEMENTS)
        named["out"] = torch.empty_like(named["out"]).copy_(cast(torch.Tensor, output))
    # The other results are a library's own state.
    return (*attention(op, named, MOST_ELEMENTS), *[None] * len(op._schema.returns)) if widened else op(**named)


def _by_blocks(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    widened: bool,
    most: int,
    altered: Alteration | None = None,
    as_judged: bool = False,
) -> Iterator[tuple[int, Value]]:
    def apply(node: fx.Node, args: Any, kwargs: Any) -> Any:
        if as_judged and getattr(node.target, "overloadpacket", None) in (*_ASSERTING, *NORMS):
            with DefinedNorms(), _Unchecked():
                result = _apply(node, args, kwargs, widened)
        elif as_judged and isinstance(node.target, ControlFlow):
            with StableChoices(), DefinedNorms(), _Unchecked():
                result = _apply(node, args, kwargs, widened)
        else:
            result = _apply(node, args, kwargs, widened)
        return altered(node, args, result) if altered else result

    return Blockwise(module, apply, most, exact=widened).results(inputs)


def _run_whole(module: fx.GraphModule, inputs: Sequence[Any], widened: bool) -> list[Any]:
    # A trace already holds autocast's casts.
    with torch._C._DisableAutocast():
        found = dict(_by_blocks(module, inputs, widened, sys.maxsize))
    return [found.get(place, constant) for place, constant in enumerate(results(module))]


def _laid_out_like(traced: torch.Tensor, tensor: Any) -> Any:
    memory = tensor.new_empty(traced.storage_offset() + tensor.numel())
    return memory.as_strided(traced.shape, traced.stride(), traced.storage_offset()).copy_(tensor)


def in_own_precision(function: Function, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return _run_whole(function, inputs, False) if isinstance(function, fx.GraphModule) else function(*inputs)


def in_float64(function: Function, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    # Code that casts to an 8-bit input's dtype must still round. Each operator widens what it reads.
    wide = [x if isinstance(x, torch.Tensor) and x.itemsize == 1 else _widened(x) for x in inputs]
    if isinstance(function, fx.GraphModule):
        return _run_whole(function, wide, True)
    with _Float64():
        return function(*wide)


def _exact_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.int64


def _rows(tensor: torch.Tensor, axis: int, first: int, count: int, rows: int) -> torch.Tensor:
    each = tensor.shape[axis] // rows if axis >= 0 else 0
    return tensor.narrow(axis, first * each, count * each) if each else tensor


@dataclass
class Reference:
    """What the engine calls back. `function` maps the inputs to the outputs and changes none of them. If memory runs
    out, `axes` says along which axis of each input its rows can be cut, as `axes_to_slice` does."""

    function: Function
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    device: torch.device
    axes: Callable[[], list[int] | None] = lambda: None

    @staticmethod
    def of(function: Function, graph: Graph, device: torch.device) -> "Reference":
        return Reference(function, graph.inputs, graph.outputs, device, lambda: axes_to_slice(graph))

    def __call__(
        self,
        spans: Sequence[torch.Tensor | None],
        with_eager: bool,
        steps: tuple[int, dict[DType, float]] | None = None,
        choices: Choices | None = None,
        answers: Sequence[torch.Tensor | None] = (),
    ) -> Iterator[Piece]:
        """Only a trace knows its steps, so nothing else gives a piece if they are to be moved or follow `choices`.
        Where the candidate's `answers` repeat an index of a top-k or a sort, no right element is given."""
        has_indices = any(spec.dtype in (DType.i32, DType.i64) for spec in self.outputs)
        shown = [tensor_in(x, spec, self.device) for x, spec in zip(answers, self.outputs, strict=False) if has_indices]
        inputs = [tensor_in(span, spec, self.device) for span, spec in zip(spans, self.inputs, strict=True)]
        try:
            started = False
            if isinstance(self.function, fx.GraphModule):
                try:
                    for piece in self._blocks(self.function, inputs, with_eager, steps, choices, shown):
                        started = True
                        yield piece
                    return
                except torch.OutOfMemoryError:
                    if started:
                        raise
            if not steps and not choices:
                yield from self._pieces(inputs, with_eager, shown)
        except Exception as error:
            raise Undecided(f"the float64 reference failed with {first_line(error)}") from error
        finally:
            if self.device.type == "cuda":
                torch.cuda.empty_cache()

    def _blocks(
        self,
        module: fx.GraphModule,
        inputs: list[torch.Tensor],
        with_eager: bool,
        steps: tuple[int, dict[DType, float]] | None,
        choices: Choices | None,
        shown: list[torch.Tensor],
    ) -> Iterator[Piece]:
        """Each output as soon as it is known, a block at a time. No weight is ever whole in float64."""
        spans, near_tie = choices or ((), 0)
        answers = [tensor_in(span, spec, self.device) for span, spec in zip(spans, self.outputs, strict=False)]
        following = Following(module, answers, near_tie)
        if choices and not following.shown:
            return
        rankings = Following(module, shown, 0).shown.items()
        dims = {n: named_arguments(x)["dim"] for x, own in rankings if gives_distinct_indices(x.target) for n in own}
        altered = functools.partial(StepPerturbation(*steps).moved, most=MOST_ELEMENTS) if steps else following
        exact_results = _by_blocks(module, inputs, True, MOST_ELEMENTS, altered, as_judged=True)
        eager_results = _by_blocks(module, inputs, False, MOST_ELEMENTS, as_judged=True) if with_eager else iter(())
        for _ in self.outputs:
            with self._plain_trace():
                (n, exact), eager = next(exact_results), None
                with contextlib.suppress(RuntimeError, StopIteration):
                    eager = next(eager_results)[1]
            spec, exact = self.outputs[n], following.own.get(n, exact)
            if list(exact.shape) != spec.shape:
                raise ValueError(f"{spec.name} has the shape {list(exact.shape)}, but was traced as {spec}")
            if n in dims and isinstance(exact, torch.Tensor):
                exact = with_a_repeat_wrong(exact, dims[n], shown[n])
                eager = with_a_repeat_wrong(eager, dims[n], shown[n]) if isinstance(eager, torch.Tensor) else None
            own, first = TORCH_DTYPES[spec.dtype], 0
            for where in blocks_of(spec.shape, MOST_ELEMENTS):
                with self._plain_trace():
                    wide, narrow = self._dense(block(exact, spec.shape, *where), _exact_type(own)), None
                    with contextlib.suppress(RuntimeError):
                        narrow = None if eager is None else self._dense(block(eager, spec.shape, *where), own)
                yield n, first, wide.numel(), wide.data_ptr(), 0 if narrow is None else narrow.data_ptr()
                first += wide.numel()
            del exact, eager

    def _pieces(self, inputs: list[torch.Tensor], with_eager: bool, shown: list[torch.Tensor]) -> Iterator[Piece]:
        """All rows at once if memory allows, and otherwise in runs that halve until it does."""
        axes: list[int] | None = None
        first, count, rows = 0, 1, 1
        while first < rows:
            count = min(count, rows - first)
            run = [_rows(x, axis, first, count, rows) for x, axis in zip(inputs, axes, strict=True)] if axes else inputs
            try:
                exact, eager = self._compute(
                    run, with_eager, [x[first : first + count] for x in shown] if axes else shown
                )
            except torch.OutOfMemoryError:
                if not axes and (axes := self.axes()):
                    count = rows = self.outputs[0].shape[0]
                if count == 1:
                    raise
                count = (count + 1) // 2
                continue
            for n, spec in enumerate(self.outputs):
                if list(exact[n].shape) != ([count, *spec.shape[1:]] if axes else spec.shape):
                    raise ValueError(f"{spec.name} has the shape {list(exact[n].shape)}, but was traced as {spec}")
                if size := exact[n].numel():
                    yield n, size // count * first, size, exact[n].data_ptr(), eager[n].data_ptr() if eager else 0
            del exact, eager
            first += count

    def _compute(
        self, inputs: list[torch.Tensor], with_eager: bool, shown: list[torch.Tensor]
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        def dense(way: Callable[..., Sequence[torch.Tensor]], dtypes: list[torch.dtype]) -> list[torch.Tensor]:
            run = functools.partial(way, self.function, inputs)
            outputs = with_repeats_wrong(lambda: list(run()), shown) if shown else run()
            return [self._dense(output, dtype) for output, dtype in zip(outputs, dtypes, strict=True)]

        own = [TORCH_DTYPES[spec.dtype] for spec in self.outputs]
        wide = [_exact_type(dtype) for dtype in own]
        with self._plain_eager(), StableChoices(), DefinedNorms(), _Unchecked():
            exact = dense(in_float64, wide)
            # These are optional, and some of PyTorch's CPU kernels refuse the types that it traces them with.
            with contextlib.suppress(RuntimeError):
                return exact, dense(in_own_precision, own) if with_eager else []
            return exact, []

    def _dense(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return tensor.to(self.device, dtype).contiguous()

    @contextlib.contextmanager
    def _plain_trace(self) -> Iterator[None]:
        with self._plain_eager(), torch._C._DisableAutocast():
            yield

    @contextlib.contextmanager
    def _plain_eager(self) -> Iterator[None]:
        """The engine fills the inputs on the default stream."""
        stream = torch.cuda.default_stream(self.device) if self.device.type == "cuda" else None
        on_stream = torch.cuda.stream(stream) if stream else contextlib.nullcontext()
        with torch.no_grad(), on_stream:
            yield
