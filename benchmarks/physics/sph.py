"""Densities and accelerations of a weakly compressible SPH fluid, with neighbours from a grid.

Lengths are in smoothing radii, and the kernels are those of Müller, Charypar and Gross.
"""

import math

import torch
from geometry import imbalance, nearby, scattered_particles, sorted_into_cells
from torch import Tensor, nn

SIDE = 40
SPACING = 0.625
CELLS = math.ceil(SIDE * SPACING)
LONGEST_RUN = 32
MASS = SPACING**3
STIFFNESS = 20.0
VISCOSITY = 0.1


class Model(nn.Module):
    def forward(self, position: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        order, cell, starts = sorted_into_cells(position, CELLS)
        x, v = position[order], velocity[order]
        other, counts = nearby(cell, starts, CELLS, LONGEST_RUN)
        apart = x[:, None] - x[other]
        squared = apart.square().sum(2)
        density = MASS * 315 / (64 * math.pi) * torch.where(counts, (1 - squared).clamp(min=0) ** 3, 0).sum(1)
        pressure = STIFFNESS * (density - 1).clamp(min=0)

        distance = squared.sqrt()
        reach = torch.where(counts, (1 - distance).clamp(min=0), 0)
        push = (pressure[:, None] + pressure[other]) / 2 * reach**2 / distance.clamp(min=1e-6)
        pair = push[..., None] * apart + VISCOSITY * reach[..., None] * (v[other] - v[:, None])
        acceleration = MASS * 45 / math.pi * (pair / density[other][..., None]).sum(1) / density[:, None]
        return torch.empty_like(density).index_copy(0, order, density), torch.empty_like(v).index_copy(
            0, order, acceleration
        )


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [scattered_particles(SIDE, SPACING), torch.randn(SIDE**3, 3)]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


OUTPUT_CHECKS = {"momentum is conserved": (lambda inputs, outputs: imbalance(outputs[1]), 1e-5)}
