"""Kernels that warpsmith exported, as a package for Hugging Face's `kernels`. This file is the same in every export.

kernel = kernels.get_local_kernel(Path("out"))
kernel.ModelNew, kernel.operator  # as in model_new.py
kernel.layers.Layer               # for `kernelize`: the original's forward, on another module's weights
"""

import functools
import inspect
import types
from typing import Any

import torch
from torch import nn

from .model_new import FOLDER, MODEL, NAME, PASSES, ModelNew, call, operator, tensors_of, trains_with_kernels

__all__ = ["ModelNew", "layers", "operator", "trains_with_kernels"]

_UNNAMED = [[f"in{n}", "POSITIONAL_OR_KEYWORD"] for n in range(len(MODEL["arguments"]["tuple"]))]
_PARAMETERS = MODEL.get("parameters") or _UNNAMED
# Tensors that the original's code made for itself, which no module holds.
_CONSTANTS = MODEL.get("constants", [])


@functools.cache
def _constants_on(device: torch.device) -> dict[str, torch.Tensor]:
    saved = torch.load(FOLDER / "weights.pt", weights_only=True, mmap=True)
    return {name: saved[name].to(device, copy=True) for name in _CONSTANTS}


def _attribute(module: nn.Module, dotted: str) -> Any:
    found: Any = module
    for step in dotted.split("."):
        if not hasattr(found, step):
            raise ValueError(f"{NAME} was verified for a module that has {dotted}, and this one has none")
        found = getattr(found, step)
    return found


class Layer(nn.Module):
    """`kernelize` binds its forward to every module of a class, and they may differ in what is built in."""

    has_backward = bool(PASSES) or not MODEL["no_gradients"]
    can_torch_compile = not _CONSTANTS

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        for name, _ in _PARAMETERS[len(arguments) :]:
            if name not in keywords:
                break
            arguments += (keywords.pop(name),)
        if keywords:
            raise ValueError(f"{NAME} was not verified with the argument {min(keywords)}")
        for name, expected in MODEL.get("settings", {}).items():
            if (found := f"{_attribute(self, name)!r}") != expected:
                raise ValueError(f"{NAME}: {name} is {found}; only {expected} was verified")
        state = {name: _attribute(self, name) for name in MODEL["state"] if name not in _CONSTANTS}
        given = tensors_of(arguments) | state
        return call(given | _constants_on(next(iter(given.values())).device) if _CONSTANTS else given, self.training)


def _signature() -> inspect.Signature:
    own = [inspect.Parameter(name, getattr(inspect.Parameter, kind)) for name, kind in _PARAMETERS]
    kind = min([inspect.Parameter.POSITIONAL_OR_KEYWORD, *(parameter.kind for parameter in own)])
    return inspect.Signature([inspect.Parameter("_module", kind), *own])


# The library compares it with that of the forward that it replaces.
vars(Layer.forward)["__signature__"] = _signature()
layers = types.SimpleNamespace(Layer=Layer)
