"""Forces and torques between grains, from a list of pairs that may touch: a spring, a dashpot and Coulomb friction."""

import torch
from geometry import edges, imbalance, jittered, lattice, renumbered
from torch import Tensor, nn

SIDE = 80
STIFFNESS = 1000.0
DAMPING = 5.0
SHEAR_DAMPING = 20.0
FRICTION = 0.5


class Model(nn.Module):
    def forward(
        self, pairs: Tensor, position: Tensor, velocity: Tensor, spin: Tensor, radius: Tensor
    ) -> tuple[Tensor, Tensor]:
        a, b = pairs.unbind(1)
        apart = position[a] - position[b]
        distance = apart.norm(dim=1, keepdim=True)
        normal = apart / distance
        radius_a, radius_b = radius[a, None], radius[b, None]
        overlap = radius_a + radius_b - distance
        relative = velocity[a] - velocity[b] - torch.linalg.cross(radius_a * spin[a] + radius_b * spin[b], normal)
        parting = (relative * normal).sum(1, keepdim=True)
        push = overlap.clamp(min=0) * (STIFFNESS - DAMPING * parting).clamp(min=0)
        slip = relative - parting * normal
        friction = -slip * (FRICTION * push / slip.norm(dim=1, keepdim=True).clamp(min=1e-9)).clamp(max=SHEAR_DAMPING)
        force, turn = push * normal + friction, torch.linalg.cross(friction, normal)
        zeros = torch.zeros_like(position)
        forces = zeros.index_add(0, a, force).index_add(0, b, -force)
        return forces, zeros.index_add(0, a, radius_a * turn).index_add(0, b, radius_b * turn)


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    position = jittered(lattice(SIDE, SIDE, SIDE) - SIDE / 2, 0.1)
    pairs = edges((SIDE,) * 3, [(1, 0, 0), (0, 1, 0), (0, 0, 1)])
    return renumbered(
        pairs, position, torch.randn(SIDE**3, 3), torch.randn(SIDE**3, 3), 0.45 + 0.15 * torch.rand(SIDE**3)
    )


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


OUTPUT_CHECKS = {"the forces balance": (lambda inputs, outputs: imbalance(outputs[0]), 1e-5)}
