"""Elastic forces on a mesh of tetrahedra, in the fixed corotated model."""

import torch
from geometry import imbalance, jittered, lattice, renumbered, tetrahedra
from torch import Tensor, nn

SIDE = 44
MU = 3.0
LAMBDA = 5.0
POLAR_STEPS = 4


def inverse_transpose(matrices: Tensor) -> Tensor:
    return torch.linalg.inv_ex(matrices).inverse.mT


class Model(nn.Module):
    def forward(self, elements: Tensor, position: Tensor, rest_inverse: Tensor, volume: Tensor) -> Tensor:
        corners = position[elements]
        deformation = (corners[:, 1:] - corners[:, :1]).mT @ rest_inverse
        rotation = deformation
        for _ in range(POLAR_STEPS):
            rotation = (rotation + inverse_transpose(rotation)) / 2
        ratio = torch.linalg.det(deformation)[:, None, None]
        stress = 2 * MU * (deformation - rotation) + LAMBDA * (ratio - 1) * ratio * inverse_transpose(deformation)
        forces = -volume[:, None, None] * (rest_inverse @ stress.mT)
        forces = torch.cat([-forces.sum(1, keepdim=True), forces], 1)
        return torch.zeros_like(position).index_add(0, elements.flatten(), forces.flatten(0, 1))


def draw_inputs(seed: int) -> list[Tensor]:
    """The mesh is turned and distorted, too little to invert an element."""
    torch.manual_seed(seed)
    points = lattice(SIDE, SIDE, SIDE) - SIDE / 2
    spin = torch.randn(3, 3)
    position = jittered(points, 0.08) @ torch.linalg.matrix_exp(spin - spin.T)
    elements, position, rest = renumbered(tetrahedra(SIDE), position, jittered(points, 0.08))
    shape = (rest[elements[:, 1:]] - rest[elements[:, :1]]).mT
    return [elements, position, torch.linalg.inv(shape).contiguous(), torch.linalg.det(shape).abs() / 6]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


OUTPUT_CHECKS = {"the forces balance": (lambda inputs, outputs: imbalance(outputs[0]), 1e-5)}
