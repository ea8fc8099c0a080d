"""Keeps the layers of nn.RNN, GRU and LSTM whole in a trace, where PyTorch would write out every step. Their backward
pass is one operator too, which takes only their operands and runs the layers again."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import CompileContext, active_fake_mode

from warpsmith.frontend.autograd_modes import is_transformed, with_autograd
from warpsmith.frontend.symbols import is_symbolic

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _in_pytorch(
    kind: str,
    input: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    mask: torch.Tensor | None,
) -> list[torch.Tensor]:
    """The output, whose steps come first as the input's do, and the last states. A sequence keeps its state through
    the steps at which `mask` is false."""
    if mask is not None:
        return _with_mask(kind, input, states, parameters, has_biases, layers, bidirectional, mask)
    state = list(states) if kind == "lstm" else states[0]
    # cuDNN has a backward pass only for a call that trains.
    trains = torch.is_grad_enabled() and input.requires_grad
    results = getattr(torch, kind)(
        input, state, list(parameters), has_biases, layers, 0.0, trains, bidirectional, False
    )
    return [result.contiguous() for result in results]


def _with_mask(
    kind: str,
    input: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    mask: torch.Tensor,
) -> list[torch.Tensor]:
    directions, lasts = 2 if bidirectional else 1, []
    each = len(parameters) // (layers * directions)
    for layer in range(layers):
        outputs = []
        for run, order in enumerate((1, -1)[:directions], layer * directions):
            state, weights, hidden = [x[run : run + 1] for x in states], parameters[run * each : (run + 1) * each], []
            for step in range(len(input))[::order]:
                _, *moved = _in_pytorch(kind, input[step : step + 1], state, weights, has_biases, 1, False, None)
                pairs = zip(moved, state, strict=True)
                state = [new.reshape(old.shape).where(mask[step, :, None], old) for new, old in pairs]
                hidden.append(state[0])
            outputs.append(torch.cat(hidden[::order]))
            lasts.append(state)
        input = torch.cat(outputs, 2)
    return [input, *map(torch.cat, zip(*lasts, strict=True))]


_layers = torch.library.custom_op("warpsmith::recurrent", _in_pytorch, mutates_args=())


@_layers.register_fake
def _blank_results(
    kind: str,
    input: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    mask: torch.Tensor | None,
) -> list[torch.Tensor]:
    output = input.new_empty(*input.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return [output, *(state.new_empty(state.shape) for state in states)]


def _gradients_in_pytorch(
    kind: str,
    input: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    mask: torch.Tensor | None,
    gradients: Sequence[torch.Tensor],
) -> list[torch.Tensor]:
    """The gradients of the input, the states and the parameters, from those of the results."""
    with torch.enable_grad():
        leaves = [x.detach().clone().requires_grad_() for x in (input, *states, *parameters)]
        results = _in_pytorch(kind, *_grouped(leaves, len(states)), has_biases, layers, bidirectional, mask)
        found = torch.autograd.grad(results, leaves, list(gradients))
    return [x.clone(memory_format=torch.contiguous_format) for x in found]


_layers_backward = torch.library.custom_op(
    "warpsmith::recurrent_backward", with_autograd()(_gradients_in_pytorch), mutates_args=()
)


@_layers_backward.register_fake
def _blank_gradients(
    kind: str, input: torch.Tensor, states: Sequence[torch.Tensor], parameters: Sequence[torch.Tensor], *_: Any
) -> list[torch.Tensor]:
    return [x.new_empty(x.shape) for x in (input, *states, *parameters)]


def _grouped(
    tensors: Sequence[torch.Tensor], states: int
) -> tuple[torch.Tensor, list[torch.Tensor], list[torch.Tensor]]:
    return tensors[0], list(tensors[1 : 1 + states]), list(tensors[1 + states :])


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.kind, input, states, parameters, *ctx.settings, mask = inputs
    ctx.states = len(states)
    ctx.save_for_backward(input, *states, *parameters, mask)


def _backward(ctx: Any, gradients: list[torch.Tensor]) -> tuple[Any, ...]:
    *operands, mask = ctx.saved_tensors
    found = _layers_backward(ctx.kind, *_grouped(operands, ctx.states), *ctx.settings, mask, gradients)
    return None, *_grouped(found, ctx.states), *[None] * len(ctx.settings), None


_layers.register_autograd(_backward, setup_context=_save_operands)

OPERATORS = (torch.ops.warpsmith.recurrent.default, torch.ops.warpsmith.recurrent_backward.default)


def has_recurrent_layers(module: fx.GraphModule) -> bool:
    return any(node.target in OPERATORS for node in module.graph.nodes)


def without_operators(code: str) -> str:
    """A trace's source code, which then needs only PyTorch."""
    functions: list[Any] = [_in_pytorch, _gradients_in_pytorch]
    for op, function in zip(OPERATORS, functions, strict=True):
        code = code.replace(f"torch.ops.{op}", function.__name__)
    return "\n\n".join(
        ["from collections.abc import Sequence\n", *map(inspect.getsource, (*functions, _with_mask, _grouped)), code]
    )


def has_stand_in(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """The overload for packed sequences has their lengths in place of the state, and a list after that."""
    return function in STAND_INS and not kwargs and len(args) == 9 and isinstance(args[3], bool)


def is_packed(function: Any, args: Sequence[Any]) -> bool:
    return function in STAND_INS and len(args) == 9 and not isinstance(args[3], bool)


def _stand_in(kind: str) -> Callable[..., Any]:
    def layers(*args: Any, **kwargs: Any) -> Any:
        if active_fake_mode() is None or not has_stand_in(getattr(torch, kind), args, kwargs):
            return getattr(torch, kind)(*args, **kwargs)
        return by_layers(_traced, kind, *args)

    layers.__name__ = kind
    return layers


def by_layers(
    run: Callable[..., list[torch.Tensor]],
    kind: str,
    input: torch.Tensor,
    state: Any,
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    trains: bool,
    bidirectional: bool,
    batch_first: bool,
    *,
    mask: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    """PyTorch's function of that `kind`, by calls of `run`, which takes what the operator does."""
    states = list(state) if kind == "lstm" else [state]
    x = input.transpose(0, 1) if batch_first else input
    if dropout and trains and layers > 1:
        each, lasts = len(parameters) // layers, []
        for n, first in enumerate(zip(*(state.chunk(layers) for state in states), strict=True)):
            x = torch.dropout(x, dropout, True) if n else x
            x, *last = run(kind, x, first, parameters[n * each : (n + 1) * each], has_biases, 1, bidirectional, mask)
            lasts.append(last)
        last = list(map(torch.cat, zip(*lasts, strict=True)))
    else:
        x, *last = run(kind, x, states, parameters, has_biases, layers, bidirectional, mask)
    return x.transpose(0, 1) if batch_first else x, *last


def _traced(
    kind: str, x: torch.Tensor, states: Sequence[torch.Tensor], parameters: Sequence[torch.Tensor], *settings: Any
) -> list[torch.Tensor]:
    # A loop needs fixed sizes, and steps that are written out need only their number.
    varies = x.ndim == 3 and is_symbolic(x.shape[1]) and not is_symbolic(x.shape[0])
    tensors = [x, *states, *parameters]
    # But their backward pass is too long for that, where the backend can compile each shape by itself.
    trains_in_backend = torch.is_grad_enabled() and any(t.requires_grad for t in tensors) and CompileContext.try_get()
    return (whole if trains_in_backend or not varies else written_out)(kind, x, states, parameters, *settings)


def whole(
    kind: str, x: torch.Tensor, states: Sequence[torch.Tensor], parameters: Sequence[torch.Tensor], *settings: Any
) -> list[torch.Tensor]:
    """As one operator, if that takes these tensors."""
    run: Any = _layers if _are_plain([x, *states, *parameters]) else written_out
    return list(run(kind, x, states, parameters, *settings))


def written_out(
    kind: str, x: torch.Tensor, states: Sequence[torch.Tensor], parameters: Sequence[torch.Tensor], *settings: Any
) -> list[torch.Tensor]:
    output, *last = _in_pytorch(kind, x, states, parameters, *settings)
    # PyTorch's steps give an LSTM's last states one more axis than eager mode does.
    return [output, *(new.reshape(old.shape) for new, old in zip(last, states, strict=True))]


def _are_plain(tensors: Sequence[torch.Tensor]) -> bool:
    first = tensors[0]
    if torch.is_autocast_enabled(first.device.type) or not first.is_floating_point() or first.ndim != 3:
        return False
    alike = all((x.dtype, x.device) == (first.dtype, first.device) and 0 not in x.shape for x in tensors)
    return alike and not is_transformed()


STAND_INS = {getattr(torch, kind): _stand_in(kind) for kind in KINDS}
