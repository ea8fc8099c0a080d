"""One step of a D2Q9 lattice Boltzmann fluid in a periodic box: streaming, and then BGK collisions."""

import torch
from torch import Tensor, nn

SIDE = 2048
RELAXATION = 1.2
DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4


class Model(nn.Module):
    def forward(self, populations: Tensor) -> Tensor:
        f = [populations[i].roll(direction, (0, 1)) for i, direction in enumerate(DIRECTIONS)]
        density = sum(f[1:], f[0])
        u = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / density
        v = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / density
        at_rest = 1 - 1.5 * (u * u + v * v)
        relaxed = []
        for own, (x, y), weight in zip(f, DIRECTIONS, WEIGHTS, strict=True):
            along = x * u + y * v
            equilibrium = weight * density * (at_rest + 3 * along + 4.5 * along * along)
            relaxed.append(own + RELAXATION * (equilibrium - own))
        return torch.stack(relaxed)


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [torch.tensor(WEIGHTS)[:, None, None] * (0.75 + 0.5 * torch.rand(9, SIDE, SIDE))]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def mass_change(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    return outputs[0].sum() / inputs[0].sum() - 1


OUTPUT_CHECKS = {"mass is conserved": (mass_change, 1e-6)}
