"""ATen's random distributions, made of uniform bits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

aten = torch.ops.aten

Named = dict[str, Any]
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
# The remainder of 62 bits favours no value of such a range by more than one part in a million.
_WIDEST_RANGE = 1 << 42


@dataclass(frozen=True)
class Noise:
    """`bits(word, precision)` gives the low bits of one of the words of each element of a result of type `dtype`."""

    bits: Callable[[int, int], torch.Tensor]
    dtype: torch.dtype

    def chance(self, p: Any) -> torch.Tensor:
        """The same elements as dropout keeps."""
        return self.bits(0, 24) >= ((1 - p.float()) * 2**24 if torch.is_tensor(p) else round((1 - p) * 2**24))

    def uniform(self, pair: int = 0) -> torch.Tensor:
        """In [0, 1). A float64 has the float32's bits, and more below them."""
        high = self.bits(2 * pair, 24).float() * 2.0**-24
        return high.double() + self.bits(2 * pair + 1, 29).double() * 2.0**-53 if self.dtype == torch.float64 else high

    def between(self, low: float, high: float) -> torch.Tensor:
        """Rounding to the result's type must not reach `high`."""
        kind, just_below = torch.finfo(self.dtype), math.nextafter(high, -math.inf)
        spacing = max(math.ldexp(0.5, math.frexp(just_below)[1]), kind.tiny) * kind.eps
        below = math.floor(just_below / spacing) * spacing
        return (self.uniform() * (high - low) + low).clamp(max=max(below, low))

    def exponential(self) -> torch.Tensor:
        """Never 0, so that it may divide or have a logarithm."""
        return -torch.log1p(-self.uniform().clamp(min=2.0**-54 if self.dtype == torch.float64 else 2.0**-25))

    def normal(self, mean: Any, deviation: Any) -> torch.Tensor:
        """By the Box-Muller transform."""
        standard = (2 * self.exponential()).sqrt() * torch.cos(2 * math.pi * (self.uniform(1) - 0.5))
        result: torch.Tensor = standard * deviation + mean
        return result

    def integers(self) -> torch.Tensor:
        return self.bits(0, 31).long() << 31 | self.bits(1, 31)


@dataclass(frozen=True)
class Distribution:
    """Both take the operator's arguments. PyTorch keeps a call that it does not `take`, and names any fault in it."""

    sample: Callable[[Noise, Named], torch.Tensor]
    takes: Callable[[Named, torch.dtype], Any] = lambda *_: True
    dtypes: tuple[torch.dtype, ...] = _FLOATS


def _is_in(value: Any, low: float, high: float) -> bool:
    """A tensor's values are not checked."""
    return value.is_floating_point() if torch.is_tensor(value) else bool(low <= value <= high)


def _fits_floats(named: Named, dtype: torch.dtype) -> bool:
    low, high, largest = named.get("from", 0), named.get("to", 1), torch.finfo(dtype).max
    return bool(-largest <= low <= high <= largest and high - low <= largest)


def _limits(named: Named) -> tuple[Any, Any]:
    return named.get("low", named.get("from", 0)), named.get("high", named.get("to"))


def _holds_integers(low: Any, high: Any, dtype: torch.dtype) -> bool:
    if high is None or torch.is_tensor(high):
        return False
    exact = round(2 / torch.finfo(dtype).eps) if dtype.is_floating_point else 0
    least, most = (-exact, exact) if exact else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return bool(least <= low < high <= most + 1 and high - low <= _WIDEST_RANGE)


def _integers(noise: Noise, named: Named) -> torch.Tensor:
    low, high = _limits(named)
    result: torch.Tensor = noise.integers() % (high - low) + low
    return result


def _exponential(noise: Noise, named: Named) -> torch.Tensor:
    kind = torch.finfo(noise.dtype)
    result: torch.Tensor = (noise.exponential() / named["lambd"]).clamp(min=kind.tiny * kind.eps)
    return result


def _probability(named: Named) -> Any:
    return named.get("p", named["self"])


_BY_NAMES = {
    "bernoulli bernoulli_": Distribution(
        lambda noise, named: noise.chance(_probability(named)),
        lambda named, _: _is_in(_probability(named), 0, 1),
        (*_FLOATS, *_INTEGERS, torch.bool),
    ),
    "rand rand_like uniform uniform_": Distribution(
        lambda noise, named: noise.between(named.get("from", 0), named.get("to", 1)), _fits_floats
    ),
    "randn randn_like normal normal_ normal_functional": Distribution(
        lambda noise, named: noise.normal(named.get("mean", 0), named.get("std", 1)),
        lambda named, _: _is_in(named.get("std", 1), 0, math.inf),
    ),
    "log_normal log_normal_": Distribution(
        lambda noise, named: noise.normal(named["mean"], named["std"]).exp(), lambda named, _: named["std"] > 0
    ),
    "exponential exponential_": Distribution(_exponential, lambda named, _: named["lambd"] > 0),
    "geometric geometric_": Distribution(
        lambda noise, named: (noise.exponential() / -math.log1p(-named["p"])).ceil(),
        lambda named, _: 0 < named["p"] < 1,
        (*_FLOATS, torch.int64, torch.int32),
    ),
    "randint randint_like random random_": Distribution(
        _integers, lambda named, dtype: _holds_integers(*_limits(named), dtype), (*_FLOATS, *_INTEGERS)
    ),
    "randperm": Distribution(
        lambda noise, _: noise.integers().argsort(),
        lambda named, dtype: _holds_integers(0, named["n"], dtype),
        (*_FLOATS, *_INTEGERS),
    ),
}
DISTRIBUTIONS = {
    op: distribution
    for names, distribution in _BY_NAMES.items()
    for packet in (getattr(aten, name) for name in names.split())
    for op in (getattr(packet, overload) for overload in packet.overloads())
    if torch.Tag.nondeterministic_seeded in op.tags and not any(formal.is_out for formal in op._schema.arguments)
}
