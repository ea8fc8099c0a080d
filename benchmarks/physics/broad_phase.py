"""Broad-phase collision detection: every pair of boxes that overlap, found in a grid, in a buffer of fixed size.

Lengths are in cells, and no box is wider than one.
"""

import math

import torch
from geometry import nearby, scattered_particles, sorted_into_cells
from torch import Tensor, nn

SIDE = 64
SPACING = 0.9
CELLS = math.ceil(SIDE * SPACING)
LONGEST_RUN = 16
CAPACITY = 3 * SIDE**3


class Model(nn.Module):
    def forward(self, centre: Tensor, half_size: Tensor) -> tuple[Tensor, Tensor]:
        order, cell, starts = sorted_into_cells(centre, CELLS)
        low, high = (centre - half_size)[order], (centre + half_size)[order]
        # Each pair is found by its earlier box, so the columns before a box's own are left out.
        other, counts = nearby(cell, starts, CELLS, LONGEST_RUN, first_column=4)
        is_later = other > torch.arange(len(cell), device=cell.device)[:, None]
        overlaps = counts & is_later & ((low[:, None] <= high[other]) & (low[other] <= high[:, None])).all(2)
        count = overlaps.sum()
        torch._assert_async(count <= CAPACITY, "the buffer of pairs is full")
        box, slot = torch.nonzero_static(overlaps, size=CAPACITY, fill_value=0).unbind(1)
        a, b = order[box], order[other[box, slot]]
        return torch.stack([torch.minimum(a, b), torch.maximum(a, b)], 1).int(), count


def draw_inputs(seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [scattered_particles(SIDE, SPACING), 0.25 + 0.24 * torch.rand(SIDE**3, 3)]


def get_inputs() -> list[Tensor]:
    return draw_inputs(0)


def get_init_inputs() -> list[object]:
    return []


UNORDERED_OUTPUTS = [{"rows": ["out0"], "count": "out1"}]
