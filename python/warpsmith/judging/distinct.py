"""The indices in a row of a top-k or a sort are distinct. The judge excuses elements one by one, so at a near tie it
would take the first of one valid answer and the second of another, which are the same index."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.frontend.tracing import aten, by_name

# No run of the reference moves it, so nothing excuses the element.
_NO_INDEX = -1
_COPIES = (aten.clone.default, aten.flip.default, aten._unsafe_view.default)


def gives_distinct_indices(func: object) -> bool:
    return func in (aten.topk.default, aten.sort.default, aten.sort.stable)


class _Origin(NamedTuple):
    indices: torch.Tensor  # as the operator gave them, with its dimension last
    places: torch.Tensor  # in those, of each element


def _origin_of(result: torch.Tensor, dim: int) -> _Origin:
    indices, places = result.movedim(dim, -1).clone(), torch.empty_like(result)
    places.movedim(dim, -1).copy_(torch.arange(places.numel(), device=places.device).view(indices.shape))
    return _Origin(indices, places)


class _Tracking(TorchDispatchMode):
    """Follows indices through views, copies and casts."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[int, tuple[torch.Tensor, _Origin]] = {}  # it holds them, so that their ids stay their own

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if gives_distinct_indices(func) and args[0].ndim > 0:
            self.origins[id(result[1])] = result[1], _origin_of(result[1], by_name(func, args, kwargs)["dim"])
        elif args and id(args[0]) in self.origins and torch.is_tensor(result) and not result.is_floating_point():
            _, (indices, places) = self.origins[id(args[0])]
            if func is aten._to_copy.default:
                places = torch.empty_like(result, dtype=torch.int64).copy_(places)
                self.origins[id(result)] = result, _Origin(indices, places)
            elif func in _COPIES or (func.is_view and func not in (aten.view.dtype, aten.as_strided.default)):
                self.origins[id(result)] = result, _Origin(indices, func(places, *args[1:], **kwargs))
        return result


def _last_repeat(origin: _Origin, answer: torch.Tensor) -> int | None:
    """An element of `answer` that has the index of another place in its row."""
    places, values = origin.places.flatten(), answer.flatten().long()
    order = values.argsort(stable=True)
    rows = (places[order] // origin.indices.shape[-1]).sort(stable=True)
    order = order[rows.indices]
    repeats = order[1:][(rows.values.diff() == 0) & (values[order].diff() == 0) & (places[order].diff() != 0)]
    return int(repeats.max()) if len(repeats) else None


def with_repeats_wrong(run: Callable[[], list[torch.Tensor]], answers: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The outputs of `run`. Where the candidate's `answers` repeat an index, one element is made to differ."""
    with _Tracking() as tracking:
        outputs = run()
    for n, (output, answer) in enumerate(zip(outputs, answers, strict=True)):
        if id(output) not in tracking.origins or output.numel() == 0 or output.shape != answer.shape:
            continue
        _, origin = tracking.origins[id(output)]
        # The code may have written over them, or cast them to a type that is too narrow.
        is_intact = torch.equal(origin.indices.take(origin.places), output.long())
        if is_intact:
            outputs[n] = _marked(output, origin, answer)
    return outputs


def with_a_repeat_wrong(indices: torch.Tensor, dim: int, answer: torch.Tensor) -> torch.Tensor:
    """The same for an output that is the operator's own result along `dim`."""
    return _marked(indices, _origin_of(indices, dim), answer) if indices.ndim and indices.numel() else indices


def _marked(output: torch.Tensor, origin: _Origin, answer: torch.Tensor) -> torch.Tensor:
    if (place := _last_repeat(origin, answer)) is not None:
        output = output.clone(memory_format=torch.contiguous_format)
        output.view(-1)[place] = _NO_INDEX
    return output
