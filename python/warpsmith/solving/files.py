"""BAL's bundle adjustments and g2o's pose graphs as problems."""

import bz2
import collections
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpsmith._engine import InputError, ProblemFile
from warpsmith.files import UTF16_MARKS, FilePath, read_bytes, write_whole
from warpsmith.solving.lie import SE2, SE3, SO3, Group
from warpsmith.solving.problem import Cauchy, Factors, Huber, Variables
from warpsmith.solving.solver import Solution

_CODECS: dict[str, tuple[bytes, Any]] = {".gz": (b"\x1f\x8b", gzip), ".bz2": (b"BZh", bz2), ".xz": (b"\xfd7zXZ", lzma)}
_GROUPS: dict[str, Group] = {"VERTEX_SE2": SE2, "VERTEX_SE3:QUAT": SE3}


def reprojection(camera: Tensor, point: Tensor, pixel: Tensor) -> Tensor:
    """BAL's camera looks along -z, and has a focal length and two terms of radial distortion."""
    seen = SE3.act(camera[:7], point)
    direction = -seen[:2] / seen[2]
    square = direction.square().sum()
    return camera[7] * (1 + square * (camera[8] + camera[9] * square)) * direction - pixel


def _relative_pose(group: Group) -> Callable[..., Tensor]:
    return lambda a, b, measured: group.log(group.between(measured, group.between(a, b)))


def _landmark(pose: Tensor, landmark: Tensor, measured: Tensor) -> Tensor:
    return SE2.act(SE2.inverse(pose), landmark) - measured


def _text_of(path: str) -> str:
    data = read_bytes(path)
    try:
        for magic, codec in _CODECS.values():
            data = codec.decompress(data) if data.startswith(magic) else data
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"can't decompress {path}: {error}") from error
    text = data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _FileFactors(Factors):
    path: str
    lines: Any

    def describe(self, factor: int) -> str:
        return f"{self.path}:{self.lines[factor]}: this {self.name}"


class FileProblem:
    """The problem in a BAL or g2o file, which may be compressed. `variables` are by their records' names."""

    def __init__(self, path: FilePath, loss: Huber | Cauchy | None = None) -> None:
        self._path, self._loss = os.fspath(path), loss
        self._file = ProblemFile(self._path, _text_of(self._path))
        self._records = self._file.records()
        self.format = "BAL" if self._file.is_bal else "g2o"
        self.variables: dict[str, Variables] = {}
        self.factors: list[Factors] = []
        if self._file.is_bal:
            self._add_bundle()
        else:
            self._add_graph()

    def _numbers(self, tag: str) -> Tensor:
        return torch.from_numpy(self._records[tag]["numbers"]).reshape(-1, self._records[tag]["width"])

    def _ends(self, tag: str) -> Tensor:
        return torch.from_numpy(self._records[tag]["indices"]).reshape(-1, 2)

    def _add_factors(self, tag: str, residual: Callable[..., Tensor], measured: Tensor, weights: Any = None) -> None:
        joined = [self.variables[name][self._ends(tag)[:, n]] for n, name in enumerate(self._records[tag]["sets"])]
        factors = _FileFactors(residual, *joined, measured, weights=weights, loss=self._loss, name=tag)
        factors.path, factors.lines = self._path, self._records[tag]["lines"]
        self.factors.append(factors)

    def _add_bundle(self) -> None:
        rotation, translation, lens = self._numbers("camera").split(3, 1)
        cameras = torch.cat([translation, SO3.exp(rotation), lens], 1)
        self.variables["camera"] = Variables(cameras, (SE3, 3), name="the cameras")
        self.variables["point"] = Variables(self._numbers("point"), name="the points")
        self._add_factors("observation", reprojection, self._numbers("observation"))

    def _measurements(self, tag: str) -> tuple[Tensor, Tensor]:
        """What the edges measure, and their information matrices."""
        group = _GROUPS.get(self._records[tag]["sets"][1])
        size, freedom = (group.size, group.tangent_size) if group else (2, 2)
        measured, upper = self._numbers(tag)[:, :size].clone(), self._numbers(tag)[:, size:]
        if group is SE3:
            measured[:, 3:] /= measured[:, 3:].norm(dim=1, keepdim=True)
        information = upper.new_zeros(len(upper), freedom, freedom)
        rows, columns = torch.triu_indices(freedom, freedom)
        information[:, rows, columns] = information[:, columns, rows] = upper
        return measured, information

    def _add_graph(self) -> None:
        edges = [tag for tag, own in self._records.items() if own["sets"]]
        anchored = any(own["fixed"] for own in self._records.values())
        for tag, own in self._records.items():
            if tag in edges:
                continue
            values = self._numbers(tag) if self._file.lists_vertices else self._along_a_tree(tag)
            # Nothing else holds the whole graph in place.
            first = [int(own["indices"].argmin())] if tag in _GROUPS and not anchored else []
            self.variables[tag] = Variables(values, _GROUPS.get(tag), fixed=[*{*own["fixed"], *first}], name=tag)
        for tag in edges:
            group = _GROUPS.get(self._records[tag]["sets"][1])
            self._add_factors(tag, _relative_pose(group) if group else _landmark, *self._measurements(tag))

    def _along_a_tree(self, tag: str) -> Tensor:
        """Poses that agree with the edges of a breadth-first spanning tree."""
        group, edge_tag, ids = _GROUPS[tag], tag.replace("VERTEX", "EDGE"), self._records[tag]["indices"]
        measured = self._measurements(edge_tag)[0]
        steps = torch.cat([measured, group.inverse(measured), group.exp(measured.new_zeros(1, group.tangent_size))])
        neighbours = collections.defaultdict(list)
        for edge, (a, b) in enumerate(self._ends(edge_tag).tolist()):
            neighbours[a].append((b, edge))
            neighbours[b].append((a, len(measured) + edge))
        reached: dict[int, tuple[int, int]] = {}  # each vertex's parent, and the step from there
        for root in ids.argsort().tolist():
            queue = [] if root in reached else [root]
            reached.setdefault(root, (root, -1))
            for vertex in queue:
                for other, step in neighbours[vertex]:
                    if other not in reached:
                        reached[other] = vertex, step
                        queue.append(other)
        parents, taken = torch.tensor([reached[n] for n in range(len(ids))]).T
        poses = steps[taken]
        for _ in range(len(ids).bit_length()):
            poses, parents = group.compose(poses[parents], poses), parents[parents]
        return poses

    def write(self, path: FilePath, solution: Solution) -> None:
        """The file with the solution's values, compressed if the name says so."""
        values = {tag: solution[each] for tag, each in self.variables.items()}
        if self._file.is_bal:
            translation, rotation, lens = values["camera"].split([3, 4, 3], 1)
            values["camera"] = torch.cat([SO3.log(rotation), translation, lens], 1)
        text = self._file.with_values({tag: each.contiguous().numpy() for tag, each in values.items()})
        suffix = os.path.splitext(path)[1].lower()
        write_whole(path, _CODECS[suffix][1].compress(text) if suffix in _CODECS else text)
