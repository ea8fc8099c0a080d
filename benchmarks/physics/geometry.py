"""Meshes, particles and the neighbour grid that several problems share."""

import itertools

import torch
from torch import Tensor


def lattice(*sides: int) -> Tensor:
    """The integer points of a box, one a row, with the last coordinate fastest."""
    return torch.cartesian_prod(*(torch.arange(side) for side in sides))


def jittered(points: Tensor, reach: float) -> Tensor:
    return points + reach * (2 * torch.rand(points.shape) - 1)


def scattered_particles(side: int, spacing: float) -> Tensor:
    """One anywhere in each box of a lattice, in a random order, so that no cell is far fuller than the rest."""
    return (spacing * (lattice(side, side, side) + torch.rand(side**3, 3)))[torch.randperm(side**3)]


def numbered(sides: tuple[int, ...], corners: list[tuple[int, ...]]) -> Tensor:
    """The lattice's numbers for a stencil of corners, at each place where it fits."""
    numbers = torch.arange(torch.Size(sides).numel()).view(sides)
    low, high = ([extreme(axis) for axis in zip(*corners, strict=True)] for extreme in (min, max))
    windows = [
        tuple(slice(c - first, side + c - last) for c, first, last, side in zip(corner, low, high, sides, strict=True))
        for corner in corners
    ]
    return torch.stack([numbers[window].flatten() for window in windows], 1)


def edges(sides: tuple[int, ...], steps: list[tuple[int, ...]]) -> Tensor:
    return torch.cat([numbered(sides, [(0,) * len(sides), step]) for step in steps])


def tetrahedra(side: int) -> Tensor:
    """Six for each cube of the lattice, one for each way along its edges from corner to corner."""
    ways = [
        [(int(0 in order[:n]), int(1 in order[:n]), int(2 in order[:n])) for n in range(4)]
        for order in itertools.permutations(range(3))
    ]
    return torch.stack([numbered((side,) * 3, way) for way in ways], 1).flatten(0, 1)


def renumbered(elements: Tensor, *fields: Tensor) -> list[Tensor]:
    """The same mesh with its vertices counted from a random one, so that no two draws have the same indices."""
    count = len(fields[0])
    shift = torch.randint(count, ())
    old = (torch.arange(count) - shift) % count
    return [((elements + shift) % count).int(), *(field[old] for field in fields)]


def sorted_into_cells(position: Tensor, cells: int) -> tuple[Tensor, Tensor, Tensor]:
    """The particles' order by cell, their cells in that order, and where each cell starts in it. A cell has side 1, and
    an empty layer lies round the `cells` along each axis."""
    side = cells + 2
    x, y, z = (position.floor().int().clamp(0, cells - 1) + 1).unbind(1)
    cell, order = ((x * side + y) * side + z).sort(stable=True)
    starts = torch.searchsorted(cell, torch.arange(side**3 + 1, dtype=torch.int32, device=cell.device), out_int32=True)
    return order, cell, starts


def nearby(cell: Tensor, starts: Tensor, cells: int, longest: int, first_column: int = 0) -> tuple[Tensor, Tensor]:
    """For each sorted particle, the places of those in the cells around it, and which of these places count. Three
    cells along z are one run of at most `longest`, and nine such columns hold all the neighbours."""
    side = cells + 2
    column = torch.arange(first_column, 9, dtype=torch.int32, device=cell.device)
    middle = cell[:, None] + ((column // 3 - 1) * side + column % 3 - 1) * side
    first, end = starts[middle - 1], starts[middle + 2]
    torch._assert_async((starts[3:] - starts[:-3]).max() <= longest, "a neighbour list is full")
    places = first[:, :, None] + torch.arange(longest, dtype=torch.int32, device=cell.device)
    return places.clamp(max=len(cell) - 1).flatten(1), (places < end[:, :, None]).flatten(1)


def imbalance(vectors: Tensor) -> Tensor:
    """How far vectors are from summing to zero, as a share of their size."""
    return vectors.sum(0).norm() / vectors.norm(dim=1).sum()
