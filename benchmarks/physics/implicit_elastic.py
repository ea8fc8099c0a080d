"""A backward Euler step of a solid of springs, by conjugate gradients with a block Jacobi preconditioner."""

import torch
from geometry import edges, jittered, lattice, renumbered
from torch import Tensor, nn

SIDE = 40
ITERATIONS = 10
STEP = 0.01
STIFFNESS = 4000.0


class System:
    """(M + h^2 K) v = M v0 + h f, for the new velocities v."""

    def __init__(self, springs: Tensor, position: Tensor, velocity: Tensor, mass: Tensor, length: Tensor) -> None:
        self.a, self.b = springs.unbind(1)
        self.mass = mass[:, None]
        apart = position[self.a] - position[self.b]
        distance = apart.norm(dim=1)
        direction = apart / distance[:, None]
        along = direction[:, :, None] * direction[:, None, :]
        self.eye = torch.eye(3, device=position.device)
        # Without its compressed part, the stiffness is positive definite.
        taut = (1 - length / distance).clamp(min=0)[:, None, None]
        self.blocks = STEP**2 * STIFFNESS * (along + taut * (self.eye - along))
        pull = STIFFNESS * (length - distance)[:, None] * direction
        self.right_side = self.spread(self.mass * velocity, STEP * pull)

    def spread(self, base: Tensor, by_spring: Tensor) -> Tensor:
        return base.index_add(0, self.a, by_spring).index_add(0, self.b, -by_spring)

    def times(self, v: Tensor) -> Tensor:
        return self.spread(self.mass * v, (self.blocks * (v[self.a] - v[self.b])[:, None]).sum(2))

    def diagonal(self) -> Tensor:
        return (self.mass[:, None] * self.eye).index_add(0, self.a, self.blocks).index_add(0, self.b, self.blocks)


class Model(nn.Module):
    def forward(self, springs: Tensor, position: Tensor, velocity: Tensor, mass: Tensor, length: Tensor) -> Tensor:
        system = System(springs, position, velocity, mass, length)
        preconditioner = torch.linalg.inv_ex(system.diagonal()).inverse
        v, r = torch.zeros_like(velocity), system.right_side
        p = z = (preconditioner * r[:, None]).sum(2)
        rz = (r * z).sum()
        for _ in range(ITERATIONS):
            q = system.times(p)
            alpha = rz / (p * q).sum()
            v, r = v + alpha * p, r - alpha * q
            z = (preconditioner * r[:, None]).sum(2)
            rz, last = (r * z).sum(), rz
            p = z + rz / last * p
        return v


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    rest = lattice(SIDE, SIDE, SIDE).float()
    springs = edges((SIDE,) * 3, [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 1)])
    length = (rest[springs[:, 0]] - rest[springs[:, 1]]).norm(dim=1) * (0.9 + 0.2 * torch.rand(len(springs)))
    return [*renumbered(springs, jittered(rest, 0.1), torch.randn(SIDE**3, 3), 1 + torch.rand(SIDE**3)), length]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def residual(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    system = System(*inputs)
    return (system.times(outputs[0]) - system.right_side).norm() / system.right_side.norm()


OUTPUT_CHECKS = {"the residual is small": (residual, 2e-4)}
OUTPUT_TOLERANCE = 1e-3
