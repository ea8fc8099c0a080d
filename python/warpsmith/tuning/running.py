"""Tunes a graph against PyTorch code, and calls the result on PyTorch's tensors."""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import (
    Device,
    Dispatcher,
    Family,
    Graph,
    InputError,
    InputRule,
    Launcher,
    TensorSpec,
    Tuned,
    TuneOptions,
)
from warpsmith.frontend.assumptions import not_plain
from warpsmith.judging.reference import Function, Reference
from warpsmith.tensors import TORCH_DTYPES, empty, fits, prepare_gpu, torch_device

Gradients = Callable[..., list[torch.Tensor | None]]

_SAMPLE = 4096


def rules_from(
    graph: Graph,
    examples: Sequence[torch.Tensor | None],
    kept: Sequence[bool],
    weights: Sequence[bool] = (),
    lend: bool = False,
) -> list[InputRule]:
    """How the judge fills each input. It uses a `kept` example as it is, which suits weights, and inputs that may
    end up as indices or divisors; the caller keeps those alive. It draws the rest afresh, floats at the example's
    magnitude, unless it may `lend` those that are too large to hold twice."""
    rules = _engine.rules_of(graph)
    faults, varied = _engine.inputs_that_can_fault(graph), [False] * len(rules)
    for n, (rule, spec, example, keep) in enumerate(zip(rules, graph.inputs, examples, kept, strict=True)):
        if example is None or example.numel() == 0:
            continue
        # PyTorch's gradients of pooling and of losses index memory with an int64 that the graph only compares.
        if keep or faults[n] or example.dtype == torch.int64:
            rule.address, rule.weight = example.data_ptr(), keep
        if example.is_floating_point():
            sample = example.detach().as_strided([min(spec.span, _SAMPLE)], [1]).cpu().double()
            magnitude = float(sample.square().mean().sqrt())
            rule.scale = min(magnitude, 1.0) if 0 < magnitude < math.inf else 1.0
            # Zeros, as in a call that only warms up, would hide a wrong kernel.
            varied[n] = lend and list(example.shape) == spec.shape and 0 < float(sample.max() - sample.min()) < math.inf
    available = [is_varied or rule.address != 0 for rule, is_varied in zip(rules, varied, strict=True)]
    for rule, example, lent in zip(rules, examples, _engine.inputs_to_lend(graph.inputs, available), strict=True):
        if lent and example is not None:
            rule.address = example.data_ptr()
    for rule in itertools.compress(rules, weights):
        rule.weight = True
    return rules


def tune(graph: Graph, function: Function, engine: Device, options: TuneOptions) -> Tuned:
    """`function` is the PyTorch code that `graph` came from."""
    prepare_gpu(device := torch_device(engine))
    return _engine.tune(graph, engine, options, Reference.of(function, graph, device))


def launcher(tuned: Tuned, places: Sequence[int], engine: Device, options: TuneOptions | None = None) -> Launcher:
    """For a Dispatcher to call. `places` says which of the call's arguments each input is. It runs in legs
    if the options say which inputs are expiring."""
    device = torch_device(engine)

    def allocator_for(spec: TensorSpec) -> Callable[[], torch.Tensor]:
        # The quick way, which Inductor takes too, allocates on the current GPU.
        if device.type == "cuda" and torch.cuda.device_count() > 1:
            return functools.partial(empty, spec, device)
        allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
        return functools.partial(allocate, tuple(spec.shape), tuple(spec.strides), TORCH_DTYPES[spec.dtype])

    launch = Launcher(tuned, list(places), allocator_for, device.index if device.type == "cuda" else None)
    if options and options.expiring:
        launch.plan_legs(engine, options, _owns_memory)
    return launch


def _holders(tensor: torch.Tensor) -> tuple[int, int, int]:
    """Of it and of its storage. Python's holders of a storage share one object, which PyTorch counts as one use."""
    storage = tensor.untyped_storage()
    uses = tensor._use_count()  # type: ignore[attr-defined]
    return uses, torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


# Measured, since Python's and PyTorch's own references differ between their versions.
_UNSHARED = _holders(torch.empty(1, device="cpu"))


def _owns_memory(tensor: torch.Tensor) -> bool:
    """Whether nothing else holds it or its storage, and that was not borrowed, as NumPy's or a file's is."""
    return _holders(tensor) == _UNSHARED and tensor.untyped_storage().resizable()


def as_function(launch: Launcher) -> Dispatcher:
    """For a caller that has itself seen to the layouts."""
    return Dispatcher(torch.Tensor, lambda *_: launch)


def check_tensor(name: str, given: Any, dtype: torch.dtype, shape: Sequence[int] | None, device: torch.device) -> None:
    if not isinstance(given, torch.Tensor):
        raise InputError(f"{name} must be a tensor, not {type(given).__name__}")
    if kind := not_plain(given) or (given.is_neg() and "a negated view"):
        raise InputError(f"{name} is {kind}, and the kernels read plain memory")
    shape = given.shape if shape is None else shape
    if given.dtype != dtype or given.shape != tuple(shape) or given.device != device:
        raise InputError(
            f"{name} is {given.dtype}{list(given.shape)} on {given.device}, and the kernels were verified for"
            f" {dtype}{list(shape)} on {device}; torch.compile(backend='warpsmith') compiles new shapes as they come"
        )


def runner_of(example: Tuned, family: Family | None, engine: Device) -> Function:
    """The kernels as a function. An input with other strides or less alignment than they were made for is copied."""
    device = torch_device(engine)

    def laid_out(spec: TensorSpec, tensor: torch.Tensor) -> torch.Tensor:
        if fits(spec, tensor):
            return tensor
        copy = empty(spec, device)
        if torch._debug_has_internal_overlap(copy) == 1 or spec.span < copy.numel():
            raise InputError(f"{spec.name} has the strides {tensor.stride()}, and must have {tuple(spec.strides)}")
        return copy.copy_(tensor)

    def specialize(*tensors: torch.Tensor) -> Any:
        shapes = [list(tensor.shape) for tensor in tensors]
        if (tuned := family.find_for(shapes) if family else example) is None:
            raise InputError(f"the shapes are {shapes}, and the kernels were verified for {example.verdict.domain}")
        specs = tuned.inputs
        for spec, tensor in zip(specs, tensors, strict=True):
            check_tensor(spec.name, tensor, TORCH_DTYPES[spec.dtype], spec.shape, device)
        launch = launcher(tuned, range(len(specs)), engine)
        direct, updates = as_function(launch), tuned.updates

        def through_copies(*given: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = list(direct(*map(laid_out, specs, given)))
            for place, output in updates.items():
                if outputs[output] is not given[place]:
                    given[place].detach().copy_(outputs[output])
                    outputs[output] = given[place]
            return tuple(outputs)

        return launch if all(map(fits, specs, tensors)) else through_copies

    return Dispatcher(torch.Tensor, specialize)


def gradients_of(
    function: Function,
    tensors: Sequence[torch.Tensor],
    needed: Sequence[bool],
    of_outputs: Sequence[Any],
    in_backward: contextlib.AbstractContextManager[Any] | None = None,
) -> list[torch.Tensor | None]:
    """Runs `function`, and gives the gradient of each input that is `needed` and has an effect."""
    inputs = [tensor.detach().requires_grad_(flag) for tensor, flag in zip(tensors, needed, strict=True)]
    with torch.enable_grad():
        flows = [pair for pair in zip(function(*inputs), of_outputs, strict=True) if pair[0].requires_grad]
    if not flows:
        return [None] * len(inputs)
    ends, of_ends = zip(*flows, strict=True)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    with in_backward or contextlib.nullcontext():
        found = iter(torch.autograd.grad(ends, wanted, of_ends, allow_unused=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class WithPyTorchBackward(torch.autograd.Function):
    """The kernels make the outputs. `gradients` runs the user's own code again, as `gradients_of` does."""

    @staticmethod
    def forward(ctx: Any, kernels: Function, gradients: Gradients, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.gradients = gradients
        ctx.save_for_backward(*inputs)
        return tuple(kernels(*inputs))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *of_outputs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.gradients(ctx.saved_tensors, ctx.needs_input_grad[2:], of_outputs)
