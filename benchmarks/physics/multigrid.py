"""One V-cycle for Poisson's equation on a square, with weighted Jacobi as the smoother."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIDE = 2048
LEVELS = 5
SWEEPS = 2
WEIGHT = 0.8


def residual(u: Tensor, f: Tensor) -> Tensor:
    """Of 4 u - (its neighbours) = f, where u is zero outside."""
    p = F.pad(u, (1, 1, 1, 1))
    return f - 4 * u + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]


def smoothed(u: Tensor, f: Tensor) -> Tensor:
    for _ in range(SWEEPS):
        u = u + WEIGHT / 4 * residual(u, f)
    return u


def cycle(u: Tensor, f: Tensor, levels: int) -> Tensor:
    u = smoothed(u, f)
    if levels > 1:
        coarse = 4 * F.avg_pool2d(residual(u, f)[None], 2)[0]
        correction = cycle(torch.zeros_like(coarse), coarse, levels - 1)
        u = u + correction.repeat_interleave(2, 0).repeat_interleave(2, 1)
    return smoothed(u, f)


class Model(nn.Module):
    def forward(self, u: Tensor, f: Tensor) -> Tensor:
        return cycle(u, f, LEVELS)


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [torch.randn(SIDE, SIDE), torch.randn(SIDE, SIDE)]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def residual_left(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    u, f = inputs
    return residual(outputs[0], f).norm() / residual(u, f).norm()


OUTPUT_CHECKS = {"the residual falls": (residual_left, 0.2)}
