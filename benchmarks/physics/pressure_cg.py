"""The pressure of a fluid of varying density, by conjugate gradients with a Jacobi preconditioner.

The matrix has seven entries a row, the diagonal first, and its cells may be numbered in any way.
"""

import torch
from geometry import lattice, renumbered
from torch import Tensor, nn

SIDE = 64
RESIDUAL = 1e-4


def times(columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return (values * x[columns]).sum(1)


class Model(nn.Module):
    def forward(self, columns: Tensor, values: Tensor, divergence: Tensor) -> Tensor:
        goal = RESIDUAL**2 * divergence.square().sum()
        inverse_diagonal = 1 / values[:, 0]

        def is_far(x: Tensor, r: Tensor, p: Tensor, rz: Tensor, rr: Tensor) -> Tensor:
            return rr > goal

        def step(x: Tensor, r: Tensor, p: Tensor, rz: Tensor, rr: Tensor) -> tuple[Tensor, ...]:
            q = times(columns, values, p)
            alpha = rz / (p * q).sum()
            x, r = x + alpha * p, r - alpha * q
            z = inverse_diagonal * r
            next_rz = (r * z).sum()
            return x, r, z + next_rz / rz * p, next_rz, r.square().sum()

        z = inverse_diagonal * divergence
        start = torch.zeros_like(z), divergence.clone(), z, (divergence * z).sum(), divergence.square().sum()
        return torch.while_loop(is_far, step, start)[0]


def draw_inputs(seed: int) -> list[Tensor]:
    """The pressure is zero outside the box."""
    torch.manual_seed(seed)
    cell = lattice(SIDE, SIDE, SIDE)
    beside = cell[:, None] + torch.cat([torch.eye(3), -torch.eye(3)]).long()
    inside = ((beside >= 0) & (beside < SIDE)).all(2)
    x, y, z = torch.cat([cell[:, None], beside.clamp(0, SIDE - 1)], 1).unbind(2)
    columns = (x * SIDE + y) * SIDE + z
    density = 1 + 3 * torch.rand(SIDE**3)
    faces = 2 / (density[:, None] + density[columns[:, 1:]])
    values = torch.cat([faces.sum(1, keepdim=True), -faces * inside], 1)
    numbers, values, columns = renumbered(torch.arange(SIDE**3), values, columns)
    return [numbers[columns], values, torch.randn(SIDE**3)]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def residual(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    columns, values, divergence = inputs
    return (times(columns, values, outputs[0]) - divergence).norm() / divergence.norm()


OUTPUT_CHECKS = {"the residual is small": (residual, 1.5 * RESIDUAL)}
OUTPUT_TOLERANCE = 1e-2
