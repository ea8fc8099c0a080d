"""The affine particle-in-cell transfer of MPM: mass and momentum go to a grid, and velocities come back.

Lengths are in cells, and the weights are quadratic B-splines.
"""

import torch
from geometry import jittered, lattice
from torch import Tensor, nn

SIDE = 64  # particles along an axis, two to a cell
NODES = SIDE // 2 + 3


class Model(nn.Module):
    def forward(self, position: Tensor, velocity: Tensor, affine: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        corner = torch.arange(27, device=position.device)
        offset = torch.stack([corner // 9, corner // 3 % 3, corner % 3], 1)
        node = (position - 0.5).floor().long()[:, None] + offset
        to_node = node - position[:, None]
        far = to_node.abs()
        x, y, z = torch.where(offset == 1, 0.75 - far**2, 0.5 * (1.5 - far) ** 2).unbind(2)
        weight = x * y * z
        number = (node[..., 0] * NODES + node[..., 1]) * NODES + node[..., 2]

        carried = velocity[:, None] + (affine[:, None] * to_node[:, :, None]).sum(3)
        shares = (weight * mass[:, None])[..., None] * torch.cat([carried, torch.ones_like(carried[..., :1])], 2)
        grid = position.new_zeros(NODES**3, 4).index_add(0, number.flatten(), shares.flatten(0, 1))
        grid_velocity = grid[:, :3] / grid[:, 3:].clamp(min=1e-12)

        returned = weight[..., None] * grid_velocity[number]
        return returned.sum(1), 4 * (returned[..., None] * to_node[:, :, None]).sum(1)


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    position = 1.25 + jittered(lattice(SIDE, SIDE, SIDE), 0.5) / 2
    return [position, torch.randn(SIDE**3, 3), torch.randn(SIDE**3, 3, 3), 0.5 + torch.rand(SIDE**3)]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def momentum_change(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    velocity, mass = inputs[1], inputs[3][:, None]
    return (mass * (outputs[0] - velocity)).sum(0).norm() / (mass * velocity).norm(dim=1).sum()


OUTPUT_CHECKS = {"momentum is conserved": (momentum_change, 1e-5)}
