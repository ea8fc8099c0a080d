"""A whole step of smoke in a periodic square, by stable fluids: advection, buoyancy and a pressure projection.

Lengths are in cells. Each component of the velocity lies on the lower face of its cell.
"""

import torch
from torch import Tensor, nn

SIDE = 1024
SWEEPS = 20
STEP = 0.5
BUOYANCY = 0.3


def advected(field: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """The field where the flow (u, v) came from, interpolated."""
    cell = torch.arange(SIDE, device=field.device)
    back_x, back_y = -STEP * u, -STEP * v
    s, t = back_x - back_x.floor(), back_y - back_y.floor()
    x, y = (cell[:, None] + back_x.floor().long()) % SIDE, (cell + back_y.floor().long()) % SIDE
    next_x, next_y = (x + 1) % SIDE, (y + 1) % SIDE
    return field[x, y].lerp(field[x, next_y], t).lerp(field[next_x, y].lerp(field[next_x, next_y], t), s)


def divergence(u: Tensor, v: Tensor) -> Tensor:
    return u.roll(-1, 0) - u + v.roll(-1, 1) - v


class Model(nn.Module):
    def forward(self, u: Tensor, v: Tensor, smoke: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centre_u, centre_v = (u + u.roll(-1, 0)) / 2, (v + v.roll(-1, 1)) / 2
        smoke = advected(smoke, centre_u, centre_v)
        u, v = (
            advected(u, u, (centre_v + centre_v.roll(1, 0)) / 2),
            advected(v, (centre_u + centre_u.roll(1, 1)) / 2, v),
        )
        v = v + STEP * BUOYANCY * (smoke + smoke.roll(1, 1)) / 2
        source = divergence(u, v)
        p = torch.zeros_like(source)
        for _ in range(SWEEPS):
            p = 0.2 * (p + p.roll(1, 0) + p.roll(-1, 0) + p.roll(1, 1) + p.roll(-1, 1) - source)
        return u - (p - p.roll(1, 0)), v - (p - p.roll(1, 1)), smoke


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [2 * torch.randn(SIDE, SIDE), 2 * torch.randn(SIDE, SIDE), torch.rand(SIDE, SIDE)]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


def divergence_left(inputs: list[Tensor], outputs: list[Tensor]) -> Tensor:
    return divergence(*outputs[:2]).norm() / divergence(*inputs[:2]).norm()


OUTPUT_CHECKS = {"the divergence falls": (divergence_left, 0.1)}
