"""Stand-ins for the functions that PyTorch traces as something other than what they do in eager mode."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import decompositions
from torch._guards import active_fake_mode
from torch.overrides import TorchFunctionMode

from warpsmith.frontend import optimizers, recurrent, scan_gradients
from warpsmith.frontend.interpolation import interpolate
from warpsmith.frontend.obstacles import wrongly_decomposed

_POSITION_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8)
DROPOUTS = (F.dropout, torch.dropout, torch.ops.aten.dropout, torch.ops.aten.dropout.default)


def drops_nothing(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False, *, train: Any = True) -> bool:
    return type(p) in (int, float) and 0 <= p <= 1 and (p == 0 or training is False or train is False)


def one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """It is traced as a comparison, which takes any label. A lookup checks the range."""
    if input.dtype != torch.int64 or num_classes <= 0:
        return F.one_hot(input, num_classes)
    classes = torch.arange(num_classes, device=input.device)
    return (classes.index_select(0, input.reshape(-1)).view(*input.shape, 1) == classes).long()


def affine_grid(theta: torch.Tensor, size: list[int], align_corners: bool | None = None) -> torch.Tensor:
    """PyTorch's operator fails under autograd with a size that varies."""
    if all(type(length) is int for length in size):
        return F.affine_grid(theta, size, align_corners)
    grid: torch.Tensor = decompositions.affine_grid_generator(theta, size, bool(align_corners))
    return grid


def is_position(item: Any) -> bool:
    """Indexing by such a tensor reads its value on the host, which tracing can't."""
    return isinstance(item, torch.Tensor) and item.ndim == 0 and item.dtype in _POSITION_TYPES


def items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _axes_taken_by(item: Any) -> int:
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return item.ndim
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1


def _first_lookup(x: torch.Tensor, index: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    """Splits an index in two: one that narrows `x` to the first position, and one that does the rest to that."""
    items = items_of(index)
    place = next((n for n, item in enumerate(items) if is_position(item)), None)
    if place is None:
        return None
    before, after = items[:place], items[place + 1 :]
    from_end = any(item is Ellipsis for item in before)
    axis = x.ndim - 1 - sum(map(_axes_taken_by, after)) if from_end else sum(map(_axes_taken_by, before))
    return (*[slice(None)] * axis, items[place].to(x.device, torch.int64).view(1)), (*before, 0, *after)


def get_item(x: torch.Tensor, index: Any) -> torch.Tensor:
    """A trace gets a copy where eager mode gives a view. A call that falls back may see the difference."""
    if active_fake_mode() is None or (split := _first_lookup(x, index)) is None:
        return x[index]
    return get_item(x[split[0]], split[1])


def set_item(x: torch.Tensor, index: Any, value: Any) -> None:
    if active_fake_mode() is None or (split := _first_lookup(x, index)) is None:
        x[index] = value
        return
    slab = x[split[0]]
    set_item(slab, split[1], value)
    x[split[0]] = slab


def keeping_strides(function: Callable[..., Any]) -> Callable[..., Any]:
    """The functional forms of many in-place steps give a contiguous tensor, and later views would go by its strides."""

    def write(x: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if active_fake_mode() is None:
            return function(x, *args, **kwargs)
        return x.copy_(function(x.clone(), *args, **kwargs))

    return write


def keeping_strides_of_out(function: Callable[..., Any]) -> Callable[..., Any]:
    def write_out(*args: Any, out: torch.Tensor, **kwargs: Any) -> Any:
        if active_fake_mode() is None:
            return function(*args, **kwargs, out=out)
        return out.copy_(function(*args, **kwargs, out=torch.empty_like(out)))

    return write_out


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    F.interpolate: interpolate,
    F.affine_grid: affine_grid,
    **optimizers.STAND_INS,
    **recurrent.STAND_INS,
    **scan_gradients.STAND_INS,
}
SUBSTITUTES |= dict.fromkeys((F.one_hot, torch.ops.aten.one_hot, torch.ops.aten.one_hot.default), one_hot)
SUBSTITUTES |= {torch.Tensor.__getitem__: get_item, torch.Tensor.__setitem__: set_item}


class Substituting(TorchFunctionMode):
    """For tracing code that the judge will then run itself, and so notice a copy that should have been a view."""

    fault: str | None = None  # why the trace will not do what the code does

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not recurrent.has_stand_in(func, args, kwargs):
            self.fault = self.fault or wrongly_decomposed(getattr(func, "__name__", ""), (*args, *kwargs.values()))
        if func in DROPOUTS and drops_nothing(*args, **kwargs):
            return args[0] if args else kwargs["input"]
        return SUBSTITUTES.get(func, func)(*args, **kwargs)
