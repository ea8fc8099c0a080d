"""Finds whether what a model leaves on itself, beyond the tensors that it replaces, changes its next call."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree

from warpsmith.frontend.tracing import constant_of, placeholders, results, trace
from warpsmith.problems.state import Model, Path, Snapshot, is_within, name_of, preserved, tensors_at, value_at
from warpsmith.user_code import quiet

# Larger constants are the same only if they are one object.
_MOST_COMPARED = 1 << 16


class SecondCall(NamedTuple):
    fault: str | None
    records: tuple[Path, ...] = ()  # where each call leaves tensors that no call reads
    derived: tuple[Path, ...] = ()  # where the first call alone leaves tensors that it makes from the model's own


def second_call(
    model: Model,
    function: Callable[..., list[torch.Tensor]],
    inputs: Sequence[torch.Tensor],
    varies: Sequence[bool],
    mode: FakeTensorMode,
    changed: Sequence[Path],
) -> SecondCall:
    """`function` calls the model, and leaves the `changed` places as the model does. A call after one on other values
    of the inputs that vary must compute what a first call does. It does if the model only caches or records."""
    again: list[Path] = []
    records: list[Path] = []
    kept: list[Path] = []
    counters: list[Path] = []  # any later call may branch on them
    numbers: dict[Any, int] = {}
    lasting: list[Path | None] = []  # for each result of two calls, the place where the first one left it

    def calls(*tensors: torch.Tensor) -> list[torch.Tensor]:
        now, earlier = tensors[: len(inputs)], tensors[len(inputs) :]
        if earlier:
            function(*(a if other else b for a, b, other in zip(earlier, now, varies, strict=True)))
        before = Snapshot(model)
        left = {id(x): x for path in changed for x in tensors_at(model, path) if not any(x is y for y in tensors)}
        outputs = function(*now)
        if earlier:
            lasting.extend([None] * len(outputs))
            lasting.extend(path if id(x) in left else None for path in changed for x in tensors_at(model, path))
            changes = before.changes(Snapshot(model))
            again.extend(path for path in changes if tensors_at(model, path))
            counters.extend(path for path in changes if _can_count(value_at(model, path)) and path not in again)
            rewritten = (path for path in changed if any(is_within(x, [path]) for x in again))
            records.extend(path for path in rewritten if _is_plain(value_at(model, path)))
        else:
            kept.extend(path for path in changed if tensors_at(model, path))
        return outputs + [x for path in changed for x in tensors_at(model, path)]

    def traced(tensors: Sequence[torch.Tensor]) -> fx.GraphModule:
        with preserved(model), quiet(), torch.no_grad():
            return trace(calls, list(tensors), mode).module

    with mode:
        others = [torch.empty_like(x) for x in inputs]
    try:
        once, twice = traced(inputs), traced([*inputs, *others])
        (first, draws), (second, both_draws) = _outline(once, numbers), _outline(twice, numbers)
        if (
            first == second
            and both_draws == 2 * draws
            and not counters
            and all(is_within(path, changed) for path in again)
        ):
            from_state = _made_from_state(twice)
            derived = (path for path, node in zip(lasting, results(twice), strict=False) if path and node in from_state)
            return SecondCall(None, tuple(records), tuple(dict.fromkeys(derived)))
    except Exception:  # as when the second call branches on the value of what the first one left
        pass
    names = ", ".join(map(name_of, counters or kept or changed))
    return SecondCall(f"its next call depends on what it leaves in {names}, which is no tensor of one fixed shape")


def _made_from_state(module: fx.GraphModule) -> set[fx.Node]:
    """The steps that depend on the values of an input, or of a tensor that the code found for itself."""
    found = set(placeholders(module)) | set(module.graph.find_nodes(op="get_attr"))
    for node in module.graph.nodes:
        name = getattr(node.target, "__name__", "").partition(".")[0]
        reads_values = not (name.startswith(("new_", "lift_fresh")) or name.endswith("_like"))
        if reads_values and not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _can_count(value: Any) -> bool:
    return isinstance(value, int | float | list | deque | set)


def _is_plain(value: Any) -> bool:
    """Whether it can be built again around other tensors."""
    return all(isinstance(x, torch.Tensor | int | float | str | None) for x in pytree.tree_leaves(value))


def _outline(module: fx.GraphModule, numbers: dict[Any, int]) -> tuple[list[int], int]:
    """The value numbers of its results, and how many random operators it has."""
    number = {node: -1 - place for place, node in enumerate(placeholders(module))}
    draws = 0
    for node in module.graph.nodes:
        key: Any
        if node.op == "get_attr":
            x = constant_of(module, node)
            is_small = torch.is_tensor(x) and not isinstance(x, FakeTensor) and x.numel() <= _MOST_COMPARED
            key = repr((x.dtype, x.tolist())) if is_small else id(x)
        elif node.op == "call_function":
            arguments = fx.map_arg((node.args, node.kwargs), lambda x: f"%{number[x]}")
            key = getattr(node.target, "__name__", node.target), repr(arguments)
            draws += torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        else:
            continue
        number[node] = numbers.setdefault(key, len(numbers))
    return [number[node] for node in results(module)], draws
