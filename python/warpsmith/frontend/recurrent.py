"""Keeps the layers of nn.RNN, GRU and LSTM whole in a trace, where PyTorch would write out every step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import active_fake_mode

from warpsmith.frontend.symbols import is_symbolic

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@torch.library.custom_op("warpsmith::recurrent", mutates_args=())
def _layers(
    kind: str,
    input: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
) -> list[torch.Tensor]:
    """The output, whose steps come first as the input's do, and the last states."""
    state = list(states) if kind == "lstm" else states[0]
    results = getattr(torch, kind)(input, state, list(parameters), has_biases, layers, 0.0, False, bidirectional, False)
    return [result.contiguous() for result in results]


@_layers.register_fake
def _blank_results(
    kind: str,
    input: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
) -> list[torch.Tensor]:
    output = input.new_empty(*input.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return [output, *(state.new_empty(state.shape) for state in states)]


RECURRENT = torch.ops.warpsmith.recurrent.default


def _stand_in(kind: str) -> Callable[..., Any]:
    def layers(*args: Any, **kwargs: Any) -> Any:
        # The overload for packed sequences has their lengths in place of the state, and a list after that.
        if active_fake_mode() is None or kwargs or len(args) != 9 or not isinstance(args[3], bool):
            return getattr(torch, kind)(*args, **kwargs)
        input, state, parameters, has_biases, count, dropout, trains, bidirectional, batch_first = args
        states = list(state) if kind == "lstm" else [state]
        steps_first = input.transpose(0, 1) if batch_first else input
        # A loop needs fixed sizes, and steps that are written out need only their number.
        varies = is_symbolic(steps_first.shape[1]) and not is_symbolic(steps_first.shape[0])
        if varies or (dropout and trains) or not _is_plain_inference([input, *states, *parameters]):
            output, *last = getattr(torch, kind)(*args)
            # PyTorch's steps give an LSTM's last states one more axis than eager mode does.
            return output, *(new.reshape(old.shape) for new, old in zip(last, states, strict=True))
        output, *last = RECURRENT(kind, steps_first, states, parameters, has_biases, count, bidirectional)
        return output.transpose(0, 1) if batch_first else output, *last

    layers.__name__ = kind
    return layers


def _is_plain_inference(tensors: Sequence[torch.Tensor]) -> bool:
    first = tensors[0]
    if torch.is_autocast_enabled(first.device.type) or not first.is_floating_point() or first.ndim != 3:
        return False
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return False
    return all((x.dtype, x.device) == (first.dtype, first.device) and 0 not in x.shape for x in tensors)


STAND_INS = {getattr(torch, kind): _stand_in(kind) for kind in KINDS}
