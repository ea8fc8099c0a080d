"""A step of cloth by extended position-based dynamics, with Jacobi sweeps over its distance constraints."""

import torch
from geometry import edges, jittered, lattice, renumbered
from torch import Tensor, nn

SIDE = 512
SWEEPS = 4
STEP = 0.02
COMPLIANCE = 1e-4
RELAXATION = 0.25


class Model(nn.Module):
    def forward(
        self, links: Tensor, position: Tensor, velocity: Tensor, inverse_mass: Tensor, length: Tensor
    ) -> Tensor:
        a, b = links.unbind(1)
        softness = COMPLIANCE / STEP**2
        x = position + STEP * velocity * (inverse_mass > 0)[:, None]
        multiplier = torch.zeros_like(length)
        for _ in range(SWEEPS):
            apart = x[a] - x[b]
            distance = apart.norm(dim=1)
            change = RELAXATION * (length - distance - softness * multiplier)
            change = change / (inverse_mass[a] + inverse_mass[b] + softness)
            multiplier = multiplier + change
            impulse = (change / distance)[:, None] * apart
            x = x + inverse_mass[:, None] * torch.zeros_like(x).index_add(0, a, impulse).index_add(0, b, -impulse)
        return x


def draw_inputs(seed: int) -> list[Tensor]:
    """The first row is pinned."""
    torch.manual_seed(seed)
    rest = lattice(SIDE, SIDE, 1).float()
    links = edges((SIDE, SIDE), [(1, 0), (0, 1), (1, 1), (1, -1)])
    length = (rest[links[:, 0]] - rest[links[:, 1]]).norm(dim=1) * (0.9 + 0.2 * torch.rand(len(links)))
    inverse_mass = (0.5 + torch.rand(SIDE**2)) * (rest[:, 0] > 0)
    return [*renumbered(links, jittered(rest, 0.2), torch.randn(SIDE**2, 3), inverse_mass), length]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def movement_of_pins(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    position, inverse_mass = inputs[1], inputs[3]
    return ((outputs[0] - position) * (inverse_mass == 0)[:, None]).abs().max()


OUTPUT_CHECKS = {"pinned vertices stay": (movement_of_pins, 0.0)}
