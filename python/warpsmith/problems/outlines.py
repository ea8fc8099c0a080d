"""Tells whether two traces compute the same."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith.frontend.control_flow import ControlFlow
from warpsmith.frontend.tracing import constant_of


def computes_as(module: fx.GraphModule | None, other: fx.GraphModule | None) -> bool:
    """None stands for code that raised."""
    if module is None or other is None:
        return module is other
    (steps, constants), (other_steps, other_constants) = _outline(module), _outline(other)
    return steps == other_steps and are_equal(constants, other_constants)


def are_equal(these: Iterable[Any], those: Iterable[Any]) -> bool:
    """Compares the tensors among them."""
    these, those = list(these), list(those)
    with _disable_current_modes():
        return len(these) == len(those) and all(map(_is_equal, these, those))


def _outline(module: fx.GraphModule) -> tuple[str, list[Any]]:
    places = {node: f"%{place}" for place, node in enumerate(module.graph.nodes)}
    calls: list[Any] = []
    constants = [constant_of(module, node) for node in module.graph.find_nodes(op="get_attr")]
    for node in places:
        target: Any = node.op == "call_function" and node.target
        if isinstance(target, ControlFlow):
            inner = [_outline(function) for function in target.functions]
            target = target.__name__, target.groups, [steps for steps, _ in inner]
            constants += [constant for _, own in inner for constant in own]
        # The default dtype shows only here.
        dtype = getattr(node.meta.get("val"), "dtype", None)
        calls.append((target, dtype, fx.map_arg((node.args, node.kwargs), places.__getitem__)))
    return repr(calls), constants


def _is_equal(a: Any, b: Any) -> bool:
    if a is b or not (torch.is_tensor(a) or torch.is_tensor(b)):
        return True
    if not all(torch.is_tensor(x) and not isinstance(x, FakeTensor) for x in (a, b)):
        return False
    if (a.shape, a.dtype, a.device) != (b.shape, b.dtype, b.device):
        return False
    return bool(((a == b) | (a.isnan() & b.isnan())).all())
