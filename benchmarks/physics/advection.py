"""One upwind finite-volume step of a density in a periodic box."""

import torch
from torch import Tensor, nn

SIDE = 256
COURANT = 0.15


class Model(nn.Module):
    def forward(self, density: Tensor, velocity: Tensor) -> Tensor:
        """`velocity[axis]` is given on each cell's lower face."""
        result = density
        for axis in range(3):
            flux = velocity[axis] * torch.where(velocity[axis] > 0, density.roll(1, axis), density)
            result = result + COURANT * (flux - flux.roll(-1, axis))
        return result


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [torch.rand(SIDE, SIDE, SIDE), 2 * torch.rand(3, SIDE, SIDE, SIDE) - 1]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def mass_change(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    return outputs[0].sum() / inputs[0].sum() - 1


OUTPUT_CHECKS = {"mass is conserved": (mass_change, 1e-6)}
