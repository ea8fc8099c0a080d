"""A candidate's parameters and buffers, as stand-ins for the reference's."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import torch

from warpsmith._engine import Undecided
from warpsmith.judging.calling import Convention
from warpsmith.problems.state import Model, paths_of, put, state_of, value_at
from warpsmith.user_code import diagnosed

Tensors = dict[str, torch.Tensor]


def _matched_names(model: Model, convention: Convention, origin: str) -> dict[str, str]:
    """The model's own name for each of the reference's tensors: the same one, or else the next of that shape."""
    own = state_of(model)
    shapes = convention.parameters | convention.buffers
    matched = {name: name for name, shape in shapes.items() if name in own and own[name].shape == shape}
    for name, shape in shapes.items():
        if name in matched:
            continue
        fitting = [key for key, tensor in own.items() if key not in matched.values() and tensor.shape == shape]
        if name in convention.parameters:
            fitting = [key for key in fitting if own[key].is_floating_point()]
            fitting.sort(key=lambda key: not isinstance(own[key], torch.nn.Parameter))
            if not fitting:
                message = f"{origin}: ModelNew has no place for the reference's weight {name} {list(shape)}"
                raise diagnosed(Undecided(message), "model-class")
        else:
            # Only its name tells a mean from a variance, or from a table of the candidate's own.
            last = re.split(r"\.(?!\d)", name)[-1].replace(".", "_")  # an index alone says nothing
            fitting = [key for key in fitting if key.replace(".", "_").endswith(last)]
        if fitting:
            matched[name] = fitting[0]
    return matched


class ModelState:
    def __init__(self, model: Model, convention: Convention, origin: str) -> None:
        self._model = getattr(model, "_orig_mod", model)
        paths = paths_of(self._model)
        self._paths = {name: paths[own][0] for name, own in _matched_names(self._model, convention, origin).items()}

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def __getitem__(self, name: str) -> torch.Tensor:
        """Looked up anew, since a call may assign another tensor."""
        tensor: torch.Tensor = value_at(self._model, self._paths[name])
        return tensor

    def load(self, tensors: Tensors) -> None:
        for name in self._paths:
            if self[name].shape == tensors[name].shape:
                self[name].copy_(tensors[name])

    def store(self, tensors: Tensors, updated: Sequence[str]) -> None:
        """Shows the judge what a call left. A copy in another type is the candidate's own business."""
        for name in self._paths:
            own, given = self[name], tensors[name]
            if own.shape == given.shape and (own.dtype == given.dtype or name in updated):
                given.copy_(own.detach())

    @contextlib.contextmanager
    def lent(self, tensors: Tensors, updated: Sequence[str]) -> Iterator[None]:
        """For a timed call, which works on its own state where that lies."""
        held = {name: (self[name], self[name].data) for name in updated if name in self}
        for name, (own, _) in held.items():
            own.data = tensors[name].to(own.dtype)
        try:
            yield
            for name in held:
                if self[name].data_ptr() != tensors[name].data_ptr():
                    tensors[name].copy_(self[name])
        finally:
            for name, (own, data) in held.items():
                own.data = data
                if self[name] is not own:
                    put(self._model, self._paths[name], own)
