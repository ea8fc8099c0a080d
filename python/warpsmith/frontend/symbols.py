"""PyTorch's symbolic integers: their values, the guards on them, and the nodes that compute them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from warpsmith.tensors import hint

_LARGEST = 1 << 56


def is_symbolic(value: Any) -> bool:
    """Whether it is a number that depends on sizes, and not on data."""
    return isinstance(value, torch.types.py_sym_types) and value.node.hint is not None


def formula_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.types.py_sym_types) else number


def numbers_of(value: Any) -> list[Any]:
    """A number itself, or a tensor's lengths and then its strides."""
    if isinstance(value, torch.Tensor):
        return [*value.shape, *value.stride()] if value.layout == torch.strided and not value.is_nested else []
    return [value] if isinstance(value, torch.types.py_sym_types) or type(value) is int else []


def symbols_in(values: Any) -> set[sympy.Symbol]:
    """Those of a tree of fake tensors and numbers."""
    numbers = (number for value in pytree.tree_leaves(values) for number in numbers_of(value))
    return {symbol for number in numbers if is_symbolic(number) for symbol in formula_of(number).free_symbols}


def python_text(formula: Any) -> str:
    return str(PythonPrinter().doprint(sympy.sympify(formula)))


def python_function(symbols: Iterable[sympy.Symbol], text: str) -> Callable[..., Any]:
    """`text` is made of formulas, whose only names are those that PyTorch gave its symbols."""
    scope = {**SYMPY_INTERP, "__name__": __name__}
    exec(f"def formula({', '.join(map(str, symbols))}): return {text}", scope)
    function: Any = scope["formula"]
    return function  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=4096)
def _compiled(formula: sympy.Basic) -> tuple[list[sympy.Symbol], Callable[..., Any]]:
    symbols = sorted(formula.free_symbols, key=str)
    return symbols, python_function(symbols, python_text(formula))


def value_at(formula: Any, values: dict[sympy.Symbol, int]) -> Any:
    """As Python computes it."""
    if not isinstance(formula, sympy.Basic):
        return formula
    symbols, function = _compiled(formula)
    return function(*(values[symbol] for symbol in symbols))


class Sizes:
    """The symbols of one trace. Its guards say for which of their values the trace stands."""

    def __init__(self, shape_env: Any) -> None:
        self._env = shape_env
        self.numbers: list[torch.SymInt] = []
        self.symbols: list[sympy.Symbol] = []
        self._names: dict[sympy.Symbol, str] = {}
        self._check: tuple[int, Callable[..., Any]] | None = None

    def add(self, name: str, value: int, is_length: bool) -> Any:
        """PyTorch takes a symbolic length to be at least 2, so a shorter one stays a number."""
        if is_length and value < 2:
            return value
        from torch._dynamo.source import ConstantSource

        source = ConstantSource(f"size{len(self.symbols)}")
        symbol = self._env.create_symbol(
            value, source, DimDynamic.DYNAMIC, positive=is_length or None, do_not_specialize_zero_one=not is_length
        )
        self.symbols.append(symbol)
        self._names[symbol] = name
        self.numbers.append(self._env.create_symintnode(symbol, hint=value))
        return self.numbers[-1]

    def name_of(self, symbol: sympy.Symbol) -> str:
        return self._names[symbol]

    def text_of(self, formula: Any) -> str:
        return python_text(formula.xreplace({symbol: sympy.Symbol(name) for symbol, name in self._names.items()}))

    def range_of(self, symbol: sympy.Symbol) -> tuple[int, int]:
        known = self._env.bound_sympy(self._env.replace(symbol))
        return int(max(known.lower, -_LARGEST)), int(min(known.upper, _LARGEST))

    def tie_of(self, symbol: sympy.Symbol) -> str | None:
        """The guard that makes `symbol` a formula of the others, if there is one."""
        formula = self._env.replace(symbol)
        return f"{self._names[symbol]} == {self.text_of(formula)}" if formula.free_symbols - {symbol} else None

    def guards_on(self, symbols: Iterable[sympy.Symbol]) -> list[Any]:
        """Those that need no other symbol."""
        known, guards = set(symbols), dict.fromkeys(map(self._env.replace, self._guards()))
        return [guard for guard in guards if guard.free_symbols and guard.free_symbols <= known]

    def hold_at(self, values: Sequence[int]) -> bool:
        # Lowering may add guards, so their number dates the check.
        guards = self._guards()
        if self._check is None or self._check[0] != len(guards):
            ranges = [
                f"{low} <= {symbol} <= {high}" for symbol in self.symbols for low, high in [self.range_of(symbol)]
            ]
            text = " and ".join([*ranges, *(f"({python_text(guard)})" for guard in guards), "True"])
            self._check = len(guards), python_function(self.symbols, text)
        return bool(self._check[1](*values))

    def _guards(self) -> list[Any]:
        asserted = (each.expr for each in self._env.deferred_runtime_asserts.get(None, ()))
        return [*(guard.expr for guard in self._env.guards), *asserted]


def size_arguments(graph: fx.Graph) -> dict[sympy.Symbol, fx.Node]:
    """The last arguments of a graph that was traced with sizes."""
    return {node.meta["symbol"]: node for node in graph.find_nodes(op="placeholder") if "symbol" in node.meta}


def node_for(graph: fx.Graph, number: Any) -> Any:
    """Adds a node that computes a symbolic number from the graph's sizes alone. Anything else is given back."""
    if not is_symbolic(number) or not (arguments := size_arguments(graph)):
        return number
    if (formula := formula_of(number)) in arguments:
        return arguments[formula]
    symbols, function = _compiled(formula)
    if not symbols:
        return hint(number)
    node = graph.call_function(function, tuple(arguments[symbol] for symbol in symbols))
    node.meta["val"] = number
    return node


def compute_from_sizes(graph: fx.Graph) -> None:
    """No symbolic number then waits for a tensor whose length it is. Assertions on them become guards."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        condition = node.args[0].meta["val"] if isinstance(node.args[0], fx.Node) else node.args[0]
        if (condition is True or is_symbolic(condition)) and condition:
            graph.erase_node(node)
    for node in list(graph.nodes):
        numbers = [operand for operand in node.all_input_nodes if is_symbolic(operand.meta.get("val"))]
        if numbers and size_arguments(graph) and not is_symbolic(node.meta.get("val") if node.op != "output" else None):
            with graph.inserting_before(node):
                made = {operand: node_for(graph, operand.meta["val"]) for operand in numbers}
            node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), lambda x, made=made: made.get(x, x))  # type: ignore[misc]
