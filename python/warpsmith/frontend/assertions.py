"""Operators that only raise errors. A graph has no effects, so each becomes part of a value that is used."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from warpsmith._engine import KernelFault

aten = torch.ops.aten

ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg)


def assertions_in(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.target in ASSERTIONS]


def with_assertions_named(kernels: Callable[..., Any], module: fx.GraphModule) -> Callable[..., Any]:
    """A kernel can say only that it stopped."""
    messages = dict.fromkeys(repr(node.args[1]) for node in assertions_in(module) if len(node.args) > 1)

    def run(*tensors: torch.Tensor) -> Any:
        try:
            return kernels(*tensors)
        except KernelFault as fault:
            raise KernelFault(
                f"the assertion {' or '.join(messages)} failed, or an index is out of range: {fault}"
            ) from None

    return run if messages else kernels


def fold_error_checks(graph: fx.Graph) -> None:
    """`linalg.inv` is traced as `inv_ex` and a check of its `info`, which `inv_ex` can make itself."""
    for check in graph.find_nodes(op="call_function", target=aten._linalg_check_errors.default):
        info = check.all_input_nodes[0]
        maker = info.all_input_nodes[0] if info.target is operator.getitem else info
        schema = getattr(maker.target, "_schema", None)
        if schema and any(formal.name == "check_errors" and formal.kwarg_only for formal in schema.arguments):
            maker.update_kwarg("check_errors", True)
            graph.erase_node(check)
