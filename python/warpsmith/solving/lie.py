"""Lie groups for residuals, in plain PyTorch. Elements, tangents and points lie along the last axis.

Near a singular formula a series takes over, and the formula gets a harmless argument, so derivatives stay right.
"""

import abc
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from warpsmith._engine import Space

# Numbers for 1, W and W^2, where W is the cross product with a rotation vector. W^3 is -angle^2 W.
_InPowers = tuple[Tensor, Tensor, Tensor]


class Group(abc.ABC):
    space: Space
    size: int
    tangent_size: int

    @abc.abstractmethod
    def compose(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def inverse(self, a: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def act(self, a: Tensor, point: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def exp(self, tangent: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def log(self, a: Tensor) -> Tensor: ...

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """`b` as it is seen from `a`."""
        return self.compose(self.inverse(a), b)

    def __repr__(self) -> str:
        return type(self).__name__.lstrip("_")


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a.roll(-1, -1) * b.roll(1, -1) - a.roll(1, -1) * b.roll(-1, -1)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = torch.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _of_angle(square: Tensor, formula: Callable[[Tensor], Tensor], series: Sequence[float]) -> Tensor:
    """An even function of an angle, from the angle's square."""
    small = square < 1e-2
    return torch.where(small, _polynomial(square, series), formula(torch.where(small, 1.0, square).sqrt()))


def _half_sinc(square: Tensor) -> Tensor:
    series = [(-0.25) ** n / math.factorial(2 * n + 1) for n in range(5)]
    return _of_angle(square, lambda angle: 2 * (angle / 2).sin() / angle, series)


def _times(powers: _InPowers, rotation: Tensor, vector: Tensor) -> Tensor:
    once = _cross(rotation, vector)
    return powers[0] * vector + powers[1] * once + powers[2] * _cross(rotation, once)


def _exp_integral(growth: Tensor, square: Tensor) -> _InPowers:
    """(exp(z) - 1) / z at z = growth + W, by scaling and squaring, which has no singular point."""
    halvings, terms = 6, 10

    def times_z(x: _InPowers, scale: float) -> _InPowers:
        return scale * growth * x[0], scale * (growth * x[1] + x[0] - square * x[2]), scale * (growth * x[2] + x[1])

    a, b, c = torch.ones_like(square), torch.zeros_like(square), torch.zeros_like(square)
    for n in range(terms, 1, -1):
        a, b, c = times_z((a, b, c), 0.5**halvings / n)
        a = a + 1
    for n in range(halvings, 0, -1):
        x, y, z = times_z((a, b, c), 0.5 ** (n + 1))
        x = x + 1
        a, b, c = a * x, a * y + b * x - square * (b * z + c * y), a * z + b * y + c * (x - square * z)
    return a, b, c


class _SO2(Group):
    space, size, tangent_size = Space.SO2, 1, 1

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def inverse(self, a: Tensor) -> Tensor:
        return -a

    def act(self, a: Tensor, point: Tensor) -> Tensor:
        x, y = point[..., :1], point[..., 1:]
        return torch.cat([a.cos() * x - a.sin() * y, a.sin() * x + a.cos() * y], -1)

    def exp(self, tangent: Tensor) -> Tensor:
        return tangent

    def log(self, a: Tensor) -> Tensor:
        return a - math.tau * (a / math.tau).round()


class _SO3(Group):
    space, size, tangent_size = Space.SO3, 4, 3

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        u, s, v, t = a[..., :3], a[..., 3:], b[..., :3], b[..., 3:]
        return torch.cat([s * v + t * u + _cross(u, v), s * t - _dot(u, v)], -1)

    def inverse(self, a: Tensor) -> Tensor:
        return torch.cat([-a[..., :3], a[..., 3:]], -1)

    def act(self, a: Tensor, point: Tensor) -> Tensor:
        twice = 2 * _cross(a[..., :3], point)
        return point + a[..., 3:] * twice + _cross(a[..., :3], twice)

    def exp(self, tangent: Tensor) -> Tensor:
        square = _dot(tangent, tangent)
        series = [(-0.25) ** n / math.factorial(2 * n) for n in range(5)]
        cosine = _of_angle(square, lambda angle: (angle / 2).cos(), series)
        return torch.cat([_half_sinc(square) / 2 * tangent, cosine], -1)

    def log(self, a: Tensor) -> Tensor:
        a = torch.where(a[..., 3:] < 0, -a, a)
        square, cosine = _dot(a[..., :3], a[..., :3]), a[..., 3:]
        small = square < 1e-3 * cosine * cosine
        sine, secant = torch.where(small, 1.0, square).sqrt(), 1 / torch.where(small, cosine, 1.0)
        near = secant * _polynomial(square * secant * secant, [(-1) ** n / (2 * n + 1) for n in range(6)])
        return 2 * torch.where(small, near, torch.atan2(sine, cosine) / sine) * a[..., :3]


SO2, SO3 = _SO2(), _SO3()


class _Rigid(Group):
    """A translation, and then a rotation."""

    _rotations: Group

    def _split(self, a: Tensor) -> tuple[Tensor, Tensor]:
        return a[..., : -self._rotations.size], a[..., -self._rotations.size :]

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        translation, rotation = self._split(b)
        return torch.cat([self.act(a, translation), self._rotations.compose(self._split(a)[1], rotation)], -1)

    def inverse(self, a: Tensor) -> Tensor:
        translation, rotation = self._split(a)
        back = self._rotations.inverse(rotation)
        return torch.cat([-self._rotations.act(back, translation), back], -1)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """The translations are subtracted first, so poses far from the origin lose no digits."""
        (here, rotation), (there, other) = self._split(a), self._split(b)
        back = self._rotations.inverse(rotation)
        return torch.cat([self._rotations.act(back, there - here), self._rotations.compose(back, other)], -1)

    def act(self, a: Tensor, point: Tensor) -> Tensor:
        translation, rotation = self._split(a)
        return self._rotations.act(rotation, point) + translation


class _SE2(_Rigid):
    space, size, tangent_size, _rotations = Space.SE2, 3, 3, SO2

    def exp(self, tangent: Tensor) -> Tensor:
        angle = tangent[..., 2:]
        return torch.cat([SO2.act(angle / 2, tangent[..., :2]) * _half_sinc(angle * angle), angle], -1)

    def log(self, a: Tensor) -> Tensor:
        angle = SO2.log(a[..., 2:])
        return torch.cat([SO2.act(-angle / 2, a[..., :2]) / _half_sinc(angle * angle), angle], -1)


class _SE3(_Rigid):
    space, size, tangent_size, _rotations = Space.SE3, 7, 6, SO3

    def exp(self, tangent: Tensor) -> Tensor:
        rotation = tangent[..., 3:]
        square = _dot(rotation, rotation)
        series = [(-1) ** n / math.factorial(2 * n + 3) for n in range(5)]
        last = _of_angle(square, lambda angle: (angle - angle.sin()) / angle**3, series)
        powers = torch.ones_like(square), _half_sinc(square) ** 2 / 2, last
        return torch.cat([_times(powers, rotation, tangent[..., :3]), SO3.exp(rotation)], -1)

    def log(self, a: Tensor) -> Tensor:
        rotation = SO3.log(a[..., 3:])
        square, cosine = _dot(rotation, rotation), a[..., 6:]
        cotangent = (
            torch.where(cosine < 0, -cosine, cosine)
            * torch.where(square < 1e-3, 1.0, _dot(a[..., 3:6], a[..., 3:6])).rsqrt()
        )
        series = [1 / 12, 1 / 720, 1 / 30240, 1 / 1209600, 1 / 47900160]
        last = _of_angle(square, lambda angle: (1 - angle / 2 * cotangent) / angle**2, series)
        powers = torch.ones_like(square), torch.full_like(square, -0.5), last
        return torch.cat([_times(powers, rotation, a[..., :3]), rotation], -1)


class _Sim3(Group):
    space, size, tangent_size = Space.SIM3, 8, 7

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        rotation = SO3.compose(a[..., 3:7], b[..., 3:7])
        return torch.cat([self.act(a, b[..., :3]), rotation, a[..., 7:] * b[..., 7:]], -1)

    def inverse(self, a: Tensor) -> Tensor:
        back = SO3.inverse(a[..., 3:7])
        return torch.cat([-SO3.act(back, a[..., :3]) / a[..., 7:], back, 1 / a[..., 7:]], -1)

    def act(self, a: Tensor, point: Tensor) -> Tensor:
        return a[..., 7:] * SO3.act(a[..., 3:7], point) + a[..., :3]

    def exp(self, tangent: Tensor) -> Tensor:
        rotation, growth = tangent[..., 3:6], tangent[..., 6:]
        translation = _times(_exp_integral(growth, _dot(rotation, rotation)), rotation, tangent[..., :3])
        return torch.cat([translation, SO3.exp(rotation), growth.exp()], -1)

    def log(self, a: Tensor) -> Tensor:
        rotation, growth = SO3.log(a[..., 3:7]), a[..., 7:].log()
        square = _dot(rotation, rotation)
        x, y, z = _exp_integral(growth, square)
        real = x - z * square
        norm = real * real + y * y * square
        inverse = 1 / x, -y / norm, (y * y - z * real) / (x * norm)
        return torch.cat([_times(inverse, rotation, a[..., :3]), rotation, growth], -1)


SE2, SE3, Sim3 = _SE2(), _SE3(), _Sim3()
