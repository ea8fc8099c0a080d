"""Cuts a model into operators: the stretches of its traced code that lie in one call of one module."""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.passes.split_module import split_module

from warpsmith._engine import InputError
from warpsmith.problems.state import Model

# What the text of a problem imports.
IMPORTS = "import math\nimport operator\nfrom math import inf, nan\n\nimport torch\n"
_KNOWN_NAMES = {"math", "operator", "inf", "nan", "torch"}


@dataclass(frozen=True)
class Operator:
    module: str  # the class that it lies in
    run: Callable[..., Any]
    code: str | None  # of its forward method; None if it can't stand alone

    def name_for(self, arguments: Sequence[Any]) -> str | None:
        """The same for the same code on the same kind of tensors, in any model and any run."""
        if self.code is None or not arguments or not all(map(_is_plain, arguments)):
            return None
        if len({argument.device for argument in arguments}) > 1:
            return None
        types = [(argument.dtype, tuple(argument.shape), argument.stride()) for argument in arguments]
        return f"{self.module}_{hashlib.sha256(repr((self.code, types)).encode()).hexdigest()[:8]}"


def _is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_complex()


def cut(model: Model, depth: int | None, stand_in: Callable[[Operator], Callable[..., Any]]) -> Model:
    """The model, with what `stand_in` gives in each operator's place. Modules deeper than `depth` are not cut."""
    if not callable(model):
        raise InputError(f"the model must be a module or a function, not {type(model).__name__}")
    if depth is not None and depth < 0:
        raise InputError(f"the depth must be 0 or more, not {depth}")

    def backend(graph: fx.GraphModule, _: Sequence[torch.Tensor]) -> Callable[..., Any]:
        nodes = [node for node in graph.graph.nodes if node.op.startswith("call")]
        stretches = [list(run) for _, run in itertools.groupby(nodes, functools.partial(_call_of, depth))]
        numbers = {node: n for n, stretch in enumerate(stretches) for node in stretch}
        whole: Any = split_module(graph, graph, lambda node: numbers.get(node, 0), keep_original_order=True)
        for n, stretch in enumerate(stretches):
            if isinstance(part := getattr(whole, f"submod_{n}", None), fx.GraphModule):
                operator = Operator(_call_of(depth, stretch[0])[1], part.forward, _code_of(part))
                # A plain attribute, so that a call pays for no module's hooks.
                vars(whole)[f"submod_{n}"] = stand_in(operator)
        forward: Callable[..., Any] = whole.forward
        return forward

    # Dynamo counts recompilations for each function, so each cut gets its own.
    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    call.__code__ = call.__code__.replace()
    compiled: Model = torch.compile(call, backend=backend, dynamic=False)
    return compiled


def _call_of(depth: int | None, node: fx.Node) -> tuple[str, str]:
    """The first on the stack is the model itself."""
    stack = list(node.meta.get("nn_module_stack", {}).items())[: None if depth is None else depth + 1]
    if not stack:
        return "", "function"
    call, (_, kind) = stack[-1]
    return call, re.sub(r"\W", "_", getattr(kind, "__name__", str(kind)), flags=re.ASCII)


def _code_of(part: fx.GraphModule) -> str | None:
    """With plain names, and with any device taken from the first input."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()

    def copied(value: Any) -> Any:
        if isinstance(value, torch.device) and copies:
            return graph.call_function(getattr, (next(iter(copies.values())), "device"))
        return copies[value] if isinstance(value, fx.Node) else value

    for node in part.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            return None
        if node.op == "placeholder":
            copies[node] = graph.placeholder(f"in{len(copies)}")
        else:
            arguments: Any = fx.node.map_aggregate((node.args, node.kwargs), copied)
            copies[node] = graph.create_node(node.op, node.target, *arguments)
    code = graph.python_code("self")
    text = re.sub(r";  (\w+ = )+None$", "", code.src, flags=re.MULTILINE).strip()
    used = {name for name in code.globals if re.search(rf"(?<![\w.]){re.escape(name)}\b(?! =)", text)}
    return text if used <= _KNOWN_NAMES and text.startswith("def forward") else None
