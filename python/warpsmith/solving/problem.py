"""How users state a least-squares problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from warpsmith._engine import InputError, Loss, Space
from warpsmith.solving.lie import Group
from warpsmith.user_code import first_line


@dataclass(frozen=True)
class Huber:
    """Quadratic up to a norm of `scale`, and linear beyond."""

    scale: float = 1.0
    kind: ClassVar[Loss] = Loss.HUBER


@dataclass(frozen=True)
class Cauchy:
    """scale^2 log(1 + (norm / scale)^2)."""

    scale: float = 1.0
    kind: ClassVar[Loss] = Loss.CAUCHY


def _tensor(given: Any, what: str) -> Tensor:
    try:
        tensor = torch.as_tensor(given).detach()
        if tensor.is_floating_point() and not hasattr(given, "dtype"):
            tensor = torch.as_tensor(given, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be a tensor: {first_line(error)}") from error
    if tensor.is_complex() or tensor.layout != torch.strided:
        raise InputError(f"{what} must be a dense tensor of real numbers")
    return tensor


class Variables:
    """Variables along the first axis of `values`. They are vectors of any shape, or lie on a group, or on a product
    of groups and numbers of plain elements, such as `(SE3, 3)`. `fixed` is a bool, a mask or a list of indices."""

    def __init__(
        self,
        values: Any,
        manifold: Group | Sequence[Group | int] | None = None,
        *,
        fixed: Any = False,
        name: str | None = None,
    ) -> None:
        self.values, self.name = _tensor(values, "the variables' values"), name
        if self.values.ndim == 0 or not self.values.is_floating_point():
            raise InputError("the variables' values must be floats, with one variable at each place of the first axis")
        width = math.prod(self.values.shape[1:])
        parts: list[Any] = (
            [width] if manifold is None else list(manifold) if isinstance(manifold, list | tuple) else [manifold]
        )
        if not all(isinstance(part, Group) or (isinstance(part, int) and part >= 0) for part in parts):
            raise InputError(f"a manifold is a group such as SE3, or a tuple of groups and numbers, not {manifold!r}")
        if (size := sum(part.size if isinstance(part, Group) else part for part in parts)) != width:
            raise InputError(f"a variable on {manifold} has {size} numbers, and these have {width}")
        self._spaces = [s for p in parts for s in ([p.space] if isinstance(p, Group) else [Space.REAL] * p)]

        chosen = _tensor(fixed, "`fixed`").cpu()
        self.fixed = torch.zeros(len(self), dtype=torch.bool)
        is_mask = chosen.dtype in (torch.bool, torch.uint8)
        if not is_mask and chosen.numel() > 0 and (chosen.is_floating_point() or len(chosen.unique()) < chosen.numel()):
            raise InputError("`fixed` takes a mask as bools, or indices that differ")
        try:
            self.fixed[chosen.bool() if is_mask else chosen.long()] = True
        except IndexError as error:
            raise InputError(f"`fixed` is a bool, a mask or indices of the {len(self)} variables: {error}") from error

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, indices: Any) -> "Chosen":
        """The variable that each factor joins. A single index stands for all factors."""
        chosen = torch.arange(len(self))[indices] if isinstance(indices, slice) else _tensor(indices, "indices")
        if chosen.ndim > 1 or chosen.dtype == torch.bool or (chosen.is_floating_point() and chosen.numel() > 0):
            raise InputError(f"variables are chosen by a vector of integers, not {chosen.dtype}{list(chosen.shape)}")
        return Chosen(self, chosen.long())

    __iter__ = None  # or Python would iterate by indexing, without end


@dataclass(frozen=True)
class Chosen:
    variables: Variables
    indices: Tensor


class Factors:
    """Factors with one residual, which is written for a single factor. Each argument is `variables[indices]`, or data
    with a row for each factor. `weights` has a number, a vector or an information matrix for each, and multiplies the
    squared residual."""

    def __init__(
        self,
        residual: Callable[..., Tensor],
        *arguments: Any,
        weights: Any = None,
        loss: Huber | Cauchy | None = None,
        name: str | None = None,
    ) -> None:
        self.residual, self.loss = residual, loss
        self.name = name or getattr(residual, "__name__", type(residual).__name__)
        if not callable(residual) or not isinstance(loss, Huber | Cauchy | None):
            raise InputError("factors take a function first, and their loss is Huber(scale) or Cauchy(scale)")
        if any(isinstance(each, Variables) for each in arguments):
            raise InputError(f"say which variable each factor of {self.name} joins, as in variables[indices]")
        self.arguments = [x if isinstance(x, Chosen) else _tensor(x, f"the data of {self.name}") for x in arguments]
        self.weights = None if weights is None else _tensor(weights, f"the weights of {self.name}")
        if not any(isinstance(each, Chosen) for each in self.arguments):
            raise InputError(f"the factors of {self.name} join no variables")
        given = [each.indices if isinstance(each, Chosen) else each for each in self.arguments]
        counts = [len(each) for each in (*given, self.weights) if each is not None and each.ndim > 0]
        if len(set(counts)) > 1:
            raise InputError(f"the arguments and weights of {self.name} must have a row for each factor, not {counts}")
        self.count = counts[0] if counts else 1

    def __len__(self) -> int:
        return self.count

    def describe(self, factor: int) -> str:
        """How errors name one."""
        return f"factor {factor} of {self.name}"
