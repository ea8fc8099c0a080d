"""PyTorch's scan, associative_scan, while_loop and cond as plain functions of tensors. A trace gives each its functions
as arguments. Here they move into the node's target, so that nothing which copies or runs nodes has to know of them."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._guards import active_fake_mode
from torch._higher_order_ops.associative_scan import associative_scan_op, generic_associative_scan
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op, trace_scan
from torch._higher_order_ops.utils import reenter_make_fx
from torch._higher_order_ops.while_loop import while_loop_op
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith._engine import Graph, InputError
from warpsmith.frontend.scan_backward import Step, by_autograd, by_steps, scan_backward_op

Tensors = Sequence[torch.Tensor]


def while_by_steps(condition: Callable[..., Any], step: Step, state: Tensors, captured: Sequence[Any]) -> Tensors:
    """The results of a while loop."""
    for _ in range(_engine.WHILE_LOOP_LIMIT + 1):
        if not condition(*state, *captured):
            return list(state)
        state = step(*state, *captured)
    raise InputError(f"a while loop has not ended after {_engine.WHILE_LOOP_LIMIT} steps, which is its limit")


def states_apart() -> contextlib.AbstractContextManager[Any]:
    """PyTorch traces a scan's step on the operands themselves if they are fake. One that is given twice, as two first
    states or also as a capture, would then stand for the same argument at every step."""

    def on_copies(step: Step) -> Callable[..., fx.GraphModule]:
        return lambda *operands: reenter_make_fx(step)(*pytree.tree_map_only(torch.Tensor, torch.clone, operands))

    return mock.patch.object(sys.modules[trace_scan.__module__], "reenter_make_fx", on_copies)


class ControlFlow:
    """It takes its `groups` of tensors in a row. The last group is those that its functions capture. A call runs the
    functions an operator at a time, so the judge's dispatch modes see each."""

    __name__: str
    keywords: frozenset[str] = frozenset()  # those that the operator takes, for its `settings`

    def __init__(self, functions: Sequence[fx.GraphModule], groups: Sequence[int], **settings: Any) -> None:
        self.functions, self.groups, self.settings = functions, groups, settings

    def __call__(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        supply = iter(tensors)
        groups = [tuple(next(supply).contiguous() for _ in range(count)) for count in self.groups]
        if active_fake_mode() is not None:
            return tuple(self.as_traced(*groups))
        return tuple(x.clone(memory_format=torch.contiguous_format) for x in self.run(*groups))

    @staticmethod
    def arguments(*groups: Sequence[Any]) -> list[tuple[Any, bool]]:
        """Those of each function, and whether it gets a slice of each."""
        return [(x, False) for group in groups for x in group]

    def as_traced(self, *groups: Any) -> Any:
        raise NotImplementedError

    def run(self, *groups: Any) -> Tensors:
        raise NotImplementedError

    def lower(self, graph: Graph, functions: Sequence[Graph], operands: list[int]) -> list[int]:
        raise NotImplementedError

    def _call(self, function: int, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return list(self.functions[function](*(x.contiguous() for x in tensors)))


class _Scan(ControlFlow):
    __name__ = "scan"

    @staticmethod
    def arguments(*groups: Sequence[Any]) -> list[tuple[Any, bool]]:
        return [(x, n == 1) for n, group in enumerate(groups) for x in group]

    def as_traced(self, *groups: Any) -> Any:
        return scan_op(self.functions[0], list(groups[0]), list(groups[1]), groups[2])

    def run(self, *groups: Any) -> Tensors:
        return by_steps(functools.partial(self._call, 0), *groups)

    def lower(self, graph: Graph, functions: Sequence[Graph], operands: list[int]) -> list[int]:
        return _engine.lower_scan(graph, functions[0], operands, self.groups[0], self.groups[1])


class _ScanBackward(ControlFlow):
    __name__ = "scan_backward"
    keywords = frozenset({"wanted"})

    @staticmethod
    def arguments(*groups: Sequence[Any]) -> list[tuple[Any, bool]]:
        return _Scan.arguments(groups[0], groups[1], groups[3])

    def as_traced(self, *groups: Any) -> Any:
        return scan_backward_op(self.functions[0], *groups, **self.settings)

    def run(self, *groups: Any) -> Tensors:
        return by_autograd(functools.partial(self._call, 0), *groups, **self.settings)

    def lower(self, graph: Graph, functions: Sequence[Graph], operands: list[int]) -> list[int]:
        carried, sliced, count, _ = self.groups
        first, end = carried + sliced, carried + sliced + count
        own, gradients = operands[:first] + operands[end:], operands[first:end]
        return _engine.lower_scan_backward(graph, functions[0], own, carried, sliced, gradients, **self.settings)


class _AssociativeScan(ControlFlow):
    __name__ = "associative_scan"

    @staticmethod
    def arguments(*groups: Sequence[Any]) -> list[tuple[Any, bool]]:
        return [(x, True) for x in (*groups[0], *groups[0])] + [(x, False) for x in groups[1]]

    def as_traced(self, *groups: Any) -> Any:
        return associative_scan_op(self.functions[0], list(groups[0]), groups[1])

    def run(self, *groups: Any) -> Tensors:
        # The function was traced on one slice.
        on_slices = torch.vmap(lambda *slices: self._call(0, *slices, *groups[1]))
        return list(generic_associative_scan(on_slices, list(groups[0])))

    def lower(self, graph: Graph, functions: Sequence[Graph], operands: list[int]) -> list[int]:
        return _engine.lower_associative_scan(graph, functions[0], operands)


class _WhileLoop(ControlFlow):
    __name__ = "while_loop"

    def as_traced(self, *groups: Any) -> Any:
        return while_loop_op(lambda *x: self.functions[0](*x)[0], lambda *x: tuple(self.functions[1](*x)), *groups)

    def run(self, *groups: Any) -> Tensors:
        return while_by_steps(lambda *x: self._call(0, *x)[0], functools.partial(self._call, 1), *groups)

    def lower(self, graph: Graph, functions: Sequence[Graph], operands: list[int]) -> list[int]:
        return _engine.lower_while_loop(graph, functions[0], functions[1], operands)


class _Cond(ControlFlow):
    __name__ = "cond"

    @staticmethod
    def arguments(*groups: Sequence[Any]) -> list[tuple[Any, bool]]:
        return [(x, False) for x in groups[1]]

    def as_traced(self, *groups: Any) -> Any:
        return cond_op(groups[0][0], self.functions[0], self.functions[1], groups[1])

    def run(self, *groups: Any) -> Tensors:
        return self._call(0 if groups[0][0] else 1, *groups[1])

    def lower(self, graph: Graph, functions: Sequence[Graph], operands: list[int]) -> list[int]:
        return _engine.lower_cond(graph, operands[0], functions[0], functions[1], operands[1:])


KINDS: dict[Callable[..., Any], type[ControlFlow]] = {
    scan_op: _Scan,
    scan_backward_op: _ScanBackward,
    associative_scan_op: _AssociativeScan,
    while_loop_op: _WhileLoop,
    cond_op: _Cond,
}


def has_control_flow(module: fx.GraphModule) -> bool:
    return any(isinstance(node.target, ControlFlow) for node in module.graph.nodes)
