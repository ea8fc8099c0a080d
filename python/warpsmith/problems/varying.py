"""The dimensions of a problem's inputs that may vary, as torch.export describes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from warpsmith._engine import Graph, InputError
from warpsmith.frontend.tracing import fake_tensor
from warpsmith.tensors import dense_strides, has_rows_of

Length = Callable[[Mapping[str, int]], int]

# A size with no upper limit is covered up to this many times the example's.
_DEFAULT_REACH = 16


@dataclass
class Varying:
    limits: dict[str, tuple[int, int]] = field(default_factory=dict)
    example: dict[str, int] = field(default_factory=dict)
    dense: set[str] = field(default_factory=set)
    lengths: dict[tuple[int, int], Length] = field(default_factory=dict)  # by the input's leaf and its axis
    graph: Graph | None = None  # in place of `lengths`, for a problem in text form

    def declare(self, name: str, least: Any, most: Any, tensor: torch.Tensor, axis: int) -> None:
        """`tensor` has the size `name` along `axis`."""
        length = self.example.setdefault(name, tensor.shape[axis])
        if length != tensor.shape[axis]:
            raise InputError(f"the example has both {length} and {tensor.shape[axis]} for the size {name}")
        self.limits[name] = max(int(least), 1), int(most) if most < 1 << 31 else _DEFAULT_REACH * length
        if has_rows_of(axis, tensor):
            self.dense.add(name)

    def sizes_of(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """Of a call whose inputs, by the graph's names, have these shapes. A length is linear in one size."""
        sizes = dict(self.example)
        for (leaf, axis), length in self.lengths.items():
            usual = length(self.example)
            steps = {name: length(self.example | {name: n + 1}) - usual for name, n in self.example.items()}
            if len(moving := [name for name, step in steps.items() if step]) == 1:
                sizes[moving[0]] = self.example[moving[0]] + (shapes[f"in{leaf}"][axis] - usual) // steps[moving[0]]
        return sizes

    def symbolic_inputs(self, example_inputs: Sequence[Any], mode: FakeTensorMode, sizes: Mapping[str, Any]) -> Any:
        """Those that vary become fake tensors, which are dense, with their axes in the order of the example's."""
        leaves, structure = pytree.tree_flatten(tuple(example_inputs))
        for leaf in {leaf for leaf, _ in self.lengths}:
            old = leaves[leaf]
            shape = [self.lengths[leaf, d](sizes) if (leaf, d) in self.lengths else n for d, n in enumerate(old.shape)]
            leaves[leaf] = fake_tensor(mode, shape, dense_strides(shape, old.stride()), 0, old.dtype, old.device)
        return pytree.tree_unflatten(leaves, structure)


def from_dynamic_shapes(example_inputs: Sequence[Any], dynamic_shapes: Any) -> Varying | None:
    leaves, structure = pytree.tree_flatten(tuple(example_inputs))
    try:
        entries = structure.flatten_up_to(tuple(dynamic_shapes))
    except (TypeError, ValueError) as error:
        raise InputError(f"dynamic_shapes must be a tuple that is arranged as the inputs are: {error}") from error
    varying, roots = Varying(), set()
    for number, (leaf, entry) in enumerate(zip(leaves, entries, strict=True)):
        if not isinstance(entry, Mapping | list | tuple | None):
            raise InputError(
                f"dynamic_shapes has {entry!r} for in{number}; give None, or a Dim for each axis that varies"
            )
        for axis, dim in entry.items() if isinstance(entry, Mapping) else enumerate(entry or ()):
            if dim is None or isinstance(dim, int):
                continue
            if not isinstance(dim, torch.export.Dim):
                raise InputError(f"dynamic_shapes has {dim!r} for in{number}; give a named torch.export.Dim")
            if not isinstance(leaf, torch.Tensor) or not isinstance(axis, int) or not -leaf.ndim <= axis < leaf.ndim:
                raise InputError(f"dynamic_shapes names the axis {axis!r} of in{number}, which has none such")
            root = getattr(dim, "root", dim)
            roots.add(root.__name__)
            if root is dim:
                varying.declare(dim.__name__, dim.min, dim.max, leaf, axis)
            varying.lengths[number, axis % leaf.ndim] = _of_dim(root.__name__, getattr(dim, "fn", lambda size: size))
    return _checked(varying, roots)


def from_exported(program: torch.export.ExportedProgram, example_inputs: Sequence[Any]) -> Varying | None:
    fakes = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    varying, roots = Varying(), set[str]()
    leaves = pytree.tree_leaves(tuple(example_inputs))
    for number, (leaf, name) in enumerate(zip(leaves, program.graph_signature.user_inputs, strict=False)):
        for axis, length in enumerate(getattr(fakes.get(str(name)), "shape", ())):
            if isinstance(length, torch.SymInt) and (formula := length.node.expr).free_symbols:
                roots |= set(map(str, formula.free_symbols))
                if formula.is_Symbol:
                    known = program.range_constraints[formula]
                    varying.declare(str(formula), known.lower, known.upper, leaf, axis)
                varying.lengths[number, axis] = _of_formula(formula)
    return _checked(varying, roots)


def _of_dim(name: str, derive: Callable[[int], int]) -> Length:
    return lambda sizes: derive(sizes[name])


def _of_formula(formula: Any) -> Length:
    """torch.export allows only a multiple of one size, plus a number."""
    [symbol] = formula.free_symbols
    start, step = int(formula.subs(symbol, 0)), int(formula.coeff(symbol))
    return _of_dim(str(symbol), lambda size: step * size + start)


def _checked(varying: Varying, roots: set[str]) -> Varying | None:
    if missing := roots - varying.limits.keys():
        raise InputError(f"no input has a dimension that is the size {min(missing)} itself")
    return varying if roots else None
