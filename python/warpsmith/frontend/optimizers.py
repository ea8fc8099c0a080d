"""Stand-ins for the operators of fused optimizers, which AOTAutograd can't trace, as elementwise steps."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._guards import active_fake_mode

from warpsmith.frontend.tracing import aten, by_name

# From the settings, a parameter, its gradient and the rest of its state, to the new parameter and state.
Step = Callable[[dict[str, Any], torch.Tensor, torch.Tensor, list[Any]], list[Any]]


def _adam(
    settings: dict[str, Any], parameter: torch.Tensor, gradient: torch.Tensor, state: list[Any], decoupled: bool
) -> list[Any]:
    (mean, square, largest, count), rate = state, settings["lr"]
    beta1, beta2, decay = settings["beta1"], settings["beta2"], settings["weight_decay"]
    if decay and decoupled:
        parameter = parameter - rate * decay * parameter
    elif decay:
        gradient = gradient + decay * parameter
    mean = beta1 * mean + (1 - beta1) * gradient
    square = scale = beta2 * square + (1 - beta2) * gradient * gradient
    if settings["amsgrad"]:
        largest = scale = torch.where(largest < square, square, largest)
    # In float32, the first steps' corrections would keep few digits.
    first, second = ((1 - beta ** count.double().reshape(())).to(parameter.dtype) for beta in (beta1, beta2))
    return [parameter - rate / first * mean / (scale.sqrt() / second.sqrt() + settings["eps"]), mean, square, largest]


def _sgd(settings: dict[str, Any], parameter: torch.Tensor, gradient: torch.Tensor, state: list[Any]) -> list[Any]:
    (velocity,), momentum = state, settings["momentum"]
    if settings["weight_decay"]:
        gradient = gradient + settings["weight_decay"] * parameter
    if velocity is not None:
        is_first = settings["is_first_step"]
        velocity = gradient if is_first else momentum * velocity + (1 - settings["dampening"]) * gradient
        gradient = gradient + momentum * velocity if settings["nesterov"] else velocity
    return [parameter - settings["lr"] * gradient, velocity]


def _stepped(
    step: Step, settings: dict[str, Any], parameter: torch.Tensor, gradient: torch.Tensor, *rest: Any
) -> list[Any]:
    """The new parameter, gradient and state. None stands for what the step leaves alone."""
    wide = torch.promote_types(parameter.dtype, torch.float32)
    olds, gradient = (parameter, gradient, *rest), gradient.to(wide)
    state = [None if x is None else x.to(wide) for x in rest]
    numbers = {name: x.reshape(()).to(wide) if torch.is_tensor(x) else x for name, x in settings.items()}
    unscaled = None
    if numbers.get("grad_scale") is not None:
        gradient = unscaled = gradient / numbers["grad_scale"]
    new, *state = step(numbers, parameter.to(wide), -gradient if settings["maximize"] else gradient, state)
    values = [new, unscaled, *state]
    if numbers.get("found_inf") is None:
        return values
    pairs = zip(olds, values, strict=False)
    return [None if value is None else torch.where(numbers["found_inf"] == 1, old, value) for old, value in pairs]


def _stand_in(name: str, step: Step) -> Callable[..., None]:
    def write(*args: Any, **kwargs: Any) -> None:
        op = getattr(aten, name)
        named = by_name(op.default, args, kwargs)
        lists = [named.pop(formal.name) for formal in op.default._schema.arguments if not formal.kwarg_only]
        if active_fake_mode() is None or len({*map(len, lists[:2]), *filter(None, map(len, lists))}) > 1:
            op(*args, **kwargs)
            return
        for n in range(len(lists[0])):
            tensors: list[Any] = [each[n].detach() if each else None for each in lists]
            for old, new in zip(tensors, _stepped(step, named, *tensors), strict=False):
                if new is not None:
                    old.copy_(new)

    # Its name says that it writes its lists.
    write.__name__ = name
    return write


_STEPS: dict[str, Step] = {
    "_fused_sgd_": _sgd,
    "_fused_adam_": functools.partial(_adam, decoupled=False),
    "_fused_adamw_": functools.partial(_adam, decoupled=True),
}
STAND_INS = {
    function: _stand_in(name, step)
    for name, step in _STEPS.items()
    for function in (
        getattr(torch, name),
        getattr(aten, name),
        getattr(aten, name).default,
        getattr(aten, name).tensor_lr,
    )
}
