"""Turns PyTorch Geometric's lists of edges into patterns, once for each graph."""

from collections.abc import Callable
from typing import Any

import torch

from warpsmith._engine import InputError
from warpsmith.sparse.pattern import Pattern, lasting

_KEPT_GRAPHS = 4
_latest: list["Edges"] = []


class Edges:
    """The edges of one graph, with what layers have made of them."""

    def __init__(self, edge_index: torch.Tensor) -> None:
        with lasting():
            self.index = edge_index.as_subclass(torch.Tensor).clone() if edge_index.is_inference() else edge_index
        self._version = self.index._version
        self._made: dict[object, Any] = {}

    @staticmethod
    def of(edge_index: torch.Tensor) -> "Edges":
        """All layers share the latest graphs, which are known by their tensor or else by its elements."""
        _latest[:] = [each for each in _latest if each.index._version == each._version]
        found = next((each for each in _latest if each.index is edge_index), None)
        if found is None:
            _require_edges(edge_index)
            alike = (each for each in _latest if each.index.device == edge_index.device)
            found = next((each for each in alike if torch.equal(each.index, edge_index)), None) or Edges(edge_index)
        _latest[:] = [found, *(each for each in _latest if each is not found)][:_KEPT_GRAPHS]
        return found

    def made(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            with lasting():
                self._made[key] = make()
        return self._made[key]

    def pattern(self, sources: int, targets: int, self_loops: bool) -> tuple[Pattern, torch.Tensor]:
        """A row for each target. With `self_loops`, every node has exactly one. Also gives each entry's place among
        the edges; an added loop's place is the one after the last."""
        result: tuple[Pattern, torch.Tensor] = self.made(
            (sources, targets, self_loops), lambda: self._pattern(sources, targets, self_loops)
        )
        return result

    def _pattern(self, sources: int, targets: int, self_loops: bool) -> tuple[Pattern, torch.Tensor]:
        source, target = self.index[0].long(), self.index[1].long()
        for ends, count, role in ((source, sources, "starts"), (target, targets, "ends")):
            if (wrong := torch.nonzero((ends < 0) | (ends >= count))).numel() > 0:
                edge = int(wrong[0])
                raise InputError(f"edge {edge} {role} at node {int(ends[edge])}, but there are {count} nodes")
        places = torch.arange(len(source), device=source.device)
        if self_loops:
            nodes, is_loop = torch.arange(min(sources, targets), device=source.device), source == target
            own = torch.full_like(nodes, len(source))
            own.scatter_reduce_(0, source[is_loop], places[is_loop], "amax", include_self=False)
            source, target, places = (
                torch.cat([kept[~is_loop], added]) for kept, added in ((source, nodes), (target, nodes), (places, own))
            )
        pattern, order = Pattern.of_pairs(target, targets, [(source, sources)], source.device)
        return pattern, places[order].int()


def _require_edges(edge_index: object) -> None:
    if not isinstance(edge_index, torch.Tensor) or edge_index.layout != torch.strided:
        raise InputError("edge_index must be a dense tensor of sources and targets, not a sparse matrix or a list")
    if edge_index.dtype not in (torch.int32, torch.int64) or edge_index.dim() != 2 or len(edge_index) != 2:
        raise InputError(
            f"edge_index must hold integers in the shape [2, edges], not {edge_index.dtype} in {list(edge_index.shape)}"
        )
