"""Calls a model on a flat list of tensors, as the engine holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith._engine import TensorSpec
from warpsmith.tensors import tensor_in

GRADIENT = "grad."


@dataclass(frozen=True)
class Convention:
    """How a problem's model is made and called. It crosses to the candidate's process; the model itself does not."""

    # The example's arguments, with the name of an input in place of each tensor.
    arguments: Any
    init_arguments: Sequence[Any] = ()
    parameters: dict[str, tuple[int, ...]] = field(default_factory=dict)
    buffers: dict[str, tuple[int, ...]] = field(default_factory=dict)
    has_dropout: bool = False

    def arguments_from(self, tensors: dict[str, torch.Tensor]) -> Any:
        return pytree.tree_map_only(InputName, lambda name: tensors[name], self.arguments)


class InputName(str):
    """Stands for a tensor among arguments that may be strings."""


def results_of(result: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(result) if not isinstance(leaf, int | float | str | None)]


def tensors_in(
    spans: Sequence[torch.Tensor | None], specs: Sequence[TensorSpec], device: torch.device
) -> dict[str, torch.Tensor]:
    return {spec.name: tensor_in(span, spec, device) for span, spec in zip(spans, specs, strict=True)}


def gradients(
    results: Sequence[torch.Tensor], tensors: dict[str, torch.Tensor], of: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """`tensors` holds the gradient of each float result, as grad.out0, ..."""
    wanted = [n for n, result in enumerate(results) if result.requires_grad]
    seeds = [tensors[f"{GRADIENT}out{n}"] for n in wanted]
    found = torch.autograd.grad([results[n] for n in wanted], of, seeds, allow_unused=True, materialize_grads=True)
    return list(found)
