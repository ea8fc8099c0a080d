"""PyTorch's symbolic numbers as the engine's index expressions and nodes."""

import functools
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import sympy
import torch

from warpsmith import _engine
from warpsmith._engine import DType, Graph, Index, InputError, Real, Unsupported, Value
from warpsmith.frontend.symbols import formula_of, python_text, value_at
from warpsmith.tensors import hint

# A float times an integer is exact if it has few bits.
_LARGEST_EXACT_PART = 1 << 12

_ONE = Index(1)
_INDEX_OPERATORS: dict[str, Callable[..., Index]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": Index.min,
    "Max": Index.max,
    "And": operator.and_,
    "Or": operator.or_,
    "Equality": Index.equal,
    "Unequality": lambda a, b: _ONE - a.equal(b),
    "StrictLessThan": Index.less,
    "StrictGreaterThan": lambda a, b: b.less(a),
    "LessThan": lambda a, b: _ONE - b.less(a),
    "GreaterThan": lambda a, b: _ONE - a.less(b),
}
_ROUNDINGS: dict[str, Callable[[Index, Index], Index]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": lambda a, b: (a + b - _ONE) // b,
    "TruncToInt": lambda a, b: (a + a.less(Index(0)) * (b - _ONE)) // b,
}
_REAL_OPERATORS = {"Add": "add", "Mul": "mul", "FloatTrueDiv": "div", "IntTrueDiv": "div", "Min": "minimum"}
_REAL_OPERATORS |= {"Max": "maximum", "Abs": "abs", "FloatPow": "pow", "Pow": "pow", "TruncToFloat": "trunc"}


class Formulas:
    """With an index expression for each symbol. With none, each has the value that it was traced at."""

    def __init__(self, sizes: Mapping[sympy.Symbol, Index] | None = None) -> None:
        self.sizes = dict(sizes or {})
        self._traced = sizes is None
        self._values = {symbol: index.value for symbol, index in self.sizes.items() if index.value is not None}
        self._known: dict[Any, Index] = dict(self.sizes)

    def index(self, number: Any) -> Index | int:
        """Unsupported for what an index expression can't say."""
        if isinstance(number, int) or self._traced:
            return int(hint(number))
        return self.of(formula_of(number))

    def argument(self, number: Any, graph: Graph) -> Any:
        """A symbolic number, as an operator takes it."""
        if self._traced:
            return hint(number)
        if (formula := formula_of(number)).free_symbols <= self._values.keys():
            return value_at(formula, self._values)
        return Real(self._real(formula, graph).node) if isinstance(number, torch.SymFloat) else self.of(formula)

    def of(self, formula: Any) -> Index:
        if formula not in self._known:
            try:
                self._known[formula] = self._converted(formula)
            except InputError:
                raise Unsupported(f"{python_text(formula)} must be a number") from None
        return self._known[formula]

    def _converted(self, formula: Any) -> Index:
        if formula.free_symbols <= self._values.keys():
            if not isinstance(value := value_at(formula, self._values), int):
                raise Unsupported("it is not an integer")
            return Index(int(value))
        name = type(formula).__name__
        if name in _ROUNDINGS:
            return _ROUNDINGS[name](*self._ratio(formula.args[0]))
        if name == "Piecewise":
            *cases, (last, _) = formula.args
            chosen = self.of(last)
            for value, condition in reversed(cases):
                chosen = chosen + self.of(condition) * (self.of(value) - chosen)
            return chosen
        if not formula.args:
            raise Unsupported("it is not a size")
        first, *rest = map(self.of, formula.args)
        if name in _INDEX_OPERATORS:
            return functools.reduce(_INDEX_OPERATORS[name], rest, first)
        if name in ("Pow", "PowByNatural") and rest[0].value is not None and 0 <= rest[0].value <= 8:
            return functools.reduce(operator.mul, [first] * rest[0].value, _ONE)
        if name in ("Not", "Abs", "Identity"):
            return _ONE - first if name == "Not" else first.max(Index(0) - first) if name == "Abs" else first
        raise Unsupported("it has no such operator")

    def _ratio(self, formula: Any) -> tuple[Index, Index]:
        """A float that rounds to an integer as this numerator over this denominator does."""
        name = type(formula).__name__
        if name == "ToFloat":
            return self.of(formula.args[0]), _ONE
        if name == "IntTrueDiv":
            return self.of(formula.args[0]), self.of(formula.args[1])
        if name == "Mul" and len(formula.args) == 2 and formula.args[0].is_Float:
            factor, other = Fraction(float(formula.args[0])), formula.args[1]
            if (
                max(abs(factor.numerator), factor.denominator) <= _LARGEST_EXACT_PART
                and type(other).__name__ == "ToFloat"
            ):
                return self.of(other.args[0]) * Index(factor.numerator), Index(factor.denominator)
        raise Unsupported("it is not a ratio")

    def _real(self, formula: Any, graph: Graph) -> Value:
        """In float64, as Python computes it."""

        def call(name: str, **arguments: Any) -> Value:
            [node] = _engine.lower(
                graph, f"aten.{name}", arguments, [(DType.f64, [])], True, (False, False), (False, False)
            )
            return Value(node, [], 0)

        name = type(formula).__name__
        if formula.free_symbols <= self._values.keys():
            return call("scalar_tensor", s=float(value_at(formula, self._values)))
        if name == "ToFloat" or formula.is_integer:
            return call("scalar_tensor", s=self.of(formula.args[0] if name == "ToFloat" else formula))
        if name not in _REAL_OPERATORS and not name.startswith("OpaqueUnaryFn_"):
            raise Unsupported(f"{python_text(formula)} must be a number")
        op = _REAL_OPERATORS.get(name) or name.removeprefix("OpaqueUnaryFn_")
        first = self._real(formula.args[0], graph)
        if op == "pow":
            power = formula.args[1]
            return call(op, self=first, exponent=float(power) if power.is_number else self._real(power, graph))
        for other in formula.args[1:]:
            first = call(op, self=first, other=self._real(other, graph))
        return first if formula.args[1:] else call(op, self=first)
