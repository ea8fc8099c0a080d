"""Other valid answers of the operators that rank: among equal elements, and after a near tie."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.frontend.tracing import by_name, named_arguments, results

Pair = tuple[torch.Tensor, torch.Tensor]

_RANKERS = ("topk", "sort", "kthvalue", "median", "nanmedian")
# A larger score may be a mask, and says nothing of the others' rounding errors.
_LARGEST_ORDINARY = 16


def leaves_ties_open(func: OpOverload, named: dict[str, Any]) -> bool:
    selects = func.overloadpacket.__name__ in (*_RANKERS, "mode")
    return selects and "dim" in named and not named.get("stable") and named["self"].dim() > 0


def ranks(func: Any) -> bool:
    return isinstance(func, OpOverload) and func.overloadpacket.__name__ in _RANKERS and not func._schema.is_mutable


def by_stable_sort(func: Any, args: Any, kwargs: Any) -> Pair | None:
    """The answer that a stable sort gives, as the compiler's kernels do, if `func` leaves the choice open."""
    if not ranks(func):
        return None
    name, named = func.overloadpacket.__name__, by_name(func, args, kwargs)
    if not leaves_ties_open(func, named) or named["self"].numel() == 0:
        return None
    x, dim = named["self"], named["dim"]
    values, indices = x.sort(dim=dim, stable=True, descending=named.get("largest", named.get("descending", False)))
    if name == "sort":
        return values, indices
    if name == "topk":
        return values.narrow(dim, 0, named["k"]).contiguous(), indices.narrow(dim, 0, named["k"]).contiguous()
    numbers = (~x.isnan()).sum(dim, keepdim=True)
    rank = torch.full_like(numbers, named["k"] - 1) if name == "kthvalue" else (numbers - 1).clamp(min=0) // 2
    if name == "median":
        rank = torch.where(numbers < x.shape[dim], numbers, rank)
    values, indices = values.gather(dim, rank), indices.gather(dim, rank)
    return (values, indices) if named["keepdim"] else (values.squeeze(dim), indices.squeeze(dim))


class StableChoices(TorchDispatchMode):
    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return by_stable_sort(func, args, kwargs or {}) or func(*args, **(kwargs or {}))


class Following:
    """Has the steps after a ranking take the candidate's choice, in the rows where its `answers` show a near tie."""

    def __init__(self, module: fx.GraphModule, answers: Sequence[torch.Tensor], near_tie: float) -> None:
        self._answers, self._near_tie = answers, near_tie
        self.shown: dict[fx.Node, list[int]] = {}  # the outputs that are each ranking's indices
        self.own: dict[int, torch.Tensor] = {}  # what the reference would have chosen there
        for place, node in enumerate(results(module)[: len(answers)]):
            if node.target is operator.getitem and node.args[1] == 1 and _ranks(node.args[0]):
                self.shown.setdefault(node.args[0], []).append(place)

    def __call__(self, node: fx.Node, args: Any, result: Any) -> Any:
        if node not in self.shown or args[0].numel() == 0:
            return result
        x, dim, indices = args[0], named_arguments(node)["dim"], result[1]
        self.own |= dict.fromkeys(self.shown[node], indices)
        values, own, answer = (
            each if each.ndim == x.ndim else each.unsqueeze(dim)
            for each in (*result, self._answers[self.shown[node][0]])
        )
        x = x.to(values.dtype)
        slack = _scale_of(values, x, dim) * self._near_tie if x.is_floating_point() else None

        def is_near(found: torch.Tensor) -> torch.Tensor:
            return _same(found, values) | (slack is not None and (found - values).abs() <= slack)

        chosen = _if_valid(x, dim, answer, own, is_near)
        return x.gather(dim, chosen).reshape(indices.shape), chosen.reshape(indices.shape)


def _scale_of(values: torch.Tensor, x: torch.Tensor, dim: int) -> torch.Tensor:
    """Their own magnitudes, but at least a typical one of their row, as a sum near zero has its terms' errors. A value
    that fills many places counts once."""
    sizes = x.abs().sort(dim).values
    is_new = sizes.diff(dim=dim, prepend=torch.zeros_like(sizes.narrow(dim, 0, 1))) > 0
    counted = (is_new & (sizes <= _LARGEST_ORDINARY)).cumsum(dim)
    count = counted.narrow(dim, -1, 1)
    median = sizes.gather(dim, (2 * counted < count).sum(dim, keepdim=True))
    return values.abs().nan_to_num(0, 0).maximum(median.where(count > 0, 0))


def _if_valid(
    x: torch.Tensor, dim: int, guide: torch.Tensor, own: torch.Tensor, fits: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """`guide` in the rows where it has distinct places whose elements fit, and `own` in the others."""
    inside = guide.long().clamp(0, x.shape[dim] - 1)
    repeats = (inside.sort(dim).values.diff(dim=dim) == 0).any(dim, keepdim=True)
    return inside.where(((inside == guide) & fits(x.gather(dim, inside))).all(dim, keepdim=True) & ~repeats, own)


def _ranks(node: fx.Node) -> bool:
    name = node.target.overloadpacket.__name__ if isinstance(node.target, OpOverload) else ""
    named = named_arguments(node) if name in (*_RANKERS, "max", "min") else {}
    return "dim" in named and named["self"].meta["val"].ndim > 0


def _same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _in_order(func: OpOverload, named: dict[str, Any], order: int) -> torch.Tensor:
    """The indices, along a kept axis, if equal elements count from the first, from the last, or at random."""
    x, dim = named["self"], named["dim"]
    places = torch.arange(x.shape[dim]) if order == 1 else torch.arange(x.shape[dim] - 1, -1, -1)
    if order > 2:
        places = torch.randperm(x.shape[dim], generator=torch.Generator().manual_seed(order), device="cpu")
    places = places.to(x.device)
    shuffled = x.index_select(dim, places)
    if "keepdim" in named:
        values = func(**{**named, "keepdim": True})[0]
        return places[_same(shuffled, values).byte().argmax(dim, keepdim=True)]
    ranked = shuffled.sort(dim=dim, stable=True, descending=named.get("largest", named.get("descending", False)))
    return places[ranked.indices.narrow(dim, 0, named.get("k", x.shape[dim]))]


def _guided(named: dict[str, Any], own: Pair, guide: torch.Tensor) -> torch.Tensor:
    """The indices that `guide` shows, in the rows where they are a valid answer."""
    x, dim, (values, indices) = named["self"], named["dim"], own
    guide = guide.reshape(indices.shape)
    if guide.is_floating_point():
        return indices.gather(dim, values.argsort(dim).gather(dim, guide.double().argsort(dim).argsort(dim)))
    if named.get("sorted", True):
        return _if_valid(x, dim, guide, indices, lambda chosen: _same(chosen, values))
    return _if_valid(x, dim, guide, indices, lambda chosen: _same(chosen.sort(dim).values, values.sort(dim).values))


class _Choosing(TorchDispatchMode):
    """`guides` has, for some of the open operators by their number, a tensor that shows a choice."""

    def __init__(self, guides: dict[int, torch.Tensor], order: int) -> None:
        super().__init__()
        self._guides, self._order = guides, order
        self.shown: list[list[torch.Tensor]] = []  # of each operator, the results that would show its choice

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not leaves_ties_open(func, named := by_name(func, args, kwargs or {})):
            return result
        guide, (values, indices) = self._guides.get(len(self.shown)), result
        self.shown.append([indices] if named.get("sorted", True) else [indices, values])
        if guide is None and self._order == 0:
            return result
        if guide is None:
            chosen = _in_order(func, named, self._order)
        else:
            own = result if named.get("keepdim", True) else [tensor.unsqueeze(named["dim"]) for tensor in result]
            chosen = _guided(named, (own[0], own[1]), guide)
        return named["self"].gather(named["dim"], chosen).reshape(values.shape), chosen.reshape(indices.shape)


def with_ties_broken(
    run: Callable[[], list[torch.Tensor]], answers: Sequence[torch.Tensor], order: int
) -> list[torch.Tensor]:
    """`run` gives the outputs, and `answers` are the candidate's. An output that is an operator's indices shows which
    of them the candidate chose."""
    with _Choosing({}, 0) as plain:
        outputs = run()
    guides = {}
    for number, shown in enumerate(plain.shown):
        for result in reversed(shown):
            for output, answer in zip(outputs, answers, strict=True):
                with contextlib.suppress(RuntimeError):
                    alike = (
                        answer.numel() == result.numel() and answer.is_floating_point() == result.is_floating_point()
                    )
                    if alike and _same(output.reshape(result.shape), result).all():
                        guides[number] = answer
    if not guides and order == 0:
        return outputs
    with _Choosing(guides, order):
        return run()
