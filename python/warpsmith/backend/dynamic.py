"""Traces a graph with symbols for the sizes and integers that Dynamo left open, and finds the trace for a call."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sympy
import torch
from torch import fx

from warpsmith._engine import Error
from warpsmith.frontend.symbols import Sizes, formula_of, numbers_of, python_function, python_text
from warpsmith.frontend.tracing import Trace, fake_like, fake_tensor, new_fake_mode, placeholders, trace
from warpsmith.tensors import dense_strides, is_dense, same_strides
from warpsmith.user_code import first_line

_log = logging.getLogger("warpsmith")
_MOST_TRACES = 32

Compiled = TypeVar("Compiled")
Place = tuple[int, int]  # an argument, and one of its `numbers_of`


class Unknowns:
    """What Dynamo made symbolic in a graph's arguments. Each is read from the first place that has it."""

    def __init__(self, module: fx.GraphModule) -> None:
        fakes = [node.meta.get("example_value", node.meta.get("val")) for node in placeholders(module)]
        self.formulas = [[sympy.sympify(formula_of(x)) for x in numbers_of(fake) if _is_integer(x)] for fake in fakes]
        everywhere = [((place, n), x) for place, formulas in enumerate(self.formulas) for n, x in enumerate(formulas)]
        self.places: dict[Any, Place] = {}
        for place, formula in sorted(everywhere, key=lambda each: not each[1].is_Symbol):
            # A backward graph may get a product of sizes without its factors.
            if not formula.free_symbols <= self.places.keys():
                self.places.setdefault(formula, place)
        in_tensors = (x for (place, _), x in everywhere if isinstance(fakes[place], torch.Tensor))
        self.lengths = [x for x in dict.fromkeys(in_tensors) if x in self.places]
        # With dynamic=True everything is symbolic. Otherwise it is what has changed, or what the user marked.
        self.have_changed = bool(torch._dynamo.config.assume_static_by_default)


def _is_integer(number: Any) -> bool:
    return isinstance(number, int | torch.SymInt)


@dataclass(frozen=True)
class _Traced(Generic[Compiled]):
    """One trace, with what it assumes of a call."""

    compiled: Compiled
    sizes: Sizes
    places: list[Place]  # of each of its sizes
    kinds: list[Any]
    expected: Callable[..., list[list[int]]]  # the `numbers_of` each argument

    def sizes_in(self, kinds: list[Any], numbers: list[list[int]]) -> list[int] | None:
        if kinds != self.kinds:
            return None
        values = [numbers[place][n] for place, n in self.places]
        return values if self.sizes.hold_at(values) and all(map(_alike, self.expected(*values), numbers)) else None


def _kind_of(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.device, argument.layout, argument.ndim, argument.is_neg(), argument.is_conj()
    return repr(argument) if isinstance(argument, float | bool) else type(argument)


def _alike(first: list[int], second: list[int]) -> bool:
    if first == second or len(first) != len(second) or len(first) < 2:
        return first == second
    rank = len(first) // 2
    return first[:rank] == second[:rank] and same_strides(first[:rank], first[rank:], second[rank:])


class Dynamic(Generic[Compiled]):
    """An unknown that never changes makes better kernels as a number. So where Dynamo has not seen them change, only
    the first length is a symbol at first, and any other once it has had two values. Unknowns that have always been
    equal, like the lengths of each layer's cache, share a symbol."""

    def __init__(
        self,
        module: Callable[..., Any],
        unknowns: Unknowns,
        compile: Callable[[Trace, Sizes], Compiled],
        decompositions: Callable[[], dict[Any, Callable[..., Any]]],
    ) -> None:
        self._module, self._unknowns, self._compile, self._decompositions = module, unknowns, compile, decompositions
        self._seen: dict[Any, tuple[int, ...]] = dict.fromkeys(unknowns.places, ())
        self._traces: list[_Traced[Compiled]] = []
        self._failed = False

    def find(self, arguments: Sequence[Any]) -> tuple[Compiled, list[int]] | None:
        """With the values of its sizes. None if the call has to be traced with numbers alone."""
        kinds, numbers = list(map(_kind_of, arguments)), list(map(numbers_of, arguments))
        for traced in reversed(self._traces):
            if (values := traced.sizes_in(kinds, numbers)) is not None:
                return traced.compiled, values
        if self._failed or len(self._traces) >= _MOST_TRACES:
            return None
        try:
            traced = self._trace(arguments, kinds, numbers)
        except Error:
            raise
        except (IndexError, ZeroDivisionError):
            # The fault of this call's values, which says nothing about the next call's.
            return None
        except Exception as error:
            _log.info("each shape is compiled by itself: it can't be traced with symbols: %s", first_line(error))
            self._failed = True
            return None
        self._traces.append(traced)
        return traced.compiled, [numbers[place][n] for place, n in traced.places]

    def _trace(self, arguments: Sequence[Any], kinds: list[Any], numbers: list[list[int]]) -> _Traced[Compiled]:
        mode, unknowns = new_fake_mode(), self._unknowns
        sizes, places = Sizes(mode.shape_env), list[Place]()
        for unknown, (place, n) in unknowns.places.items():
            self._seen[unknown] += (numbers[place][n],)
        varying = [x for x, seen in self._seen.items() if unknowns.have_changed or len(set(seen)) > 1]
        shared: dict[tuple[int, ...], Any] = {}
        for unknown in sorted(
            varying or [*unknowns.lengths, *unknowns.places][:1], key=lambda x: x not in unknowns.lengths
        ):
            if (seen := self._seen[unknown]) not in shared:
                shared[seen] = sizes.add(str(unknown), seen[-1], unknown in unknowns.lengths)
                places += [unknowns.places[unknown]] if isinstance(shared[seen], torch.SymInt) else []
        own = {unknown: shared.get(seen, seen[-1]) for unknown, seen in self._seen.items()}
        ours = {unknown: sympy.sympify(formula_of(number)) for unknown, number in own.items()}
        theirs = {unknown: sympy.Integer(seen[-1]) for unknown, seen in self._seen.items()}

        def symbolic(formula: Any, value: int) -> Any:
            if formula in own:
                return own[formula] if theirs[formula] == value else value
            mine = formula.xreplace(ours)
            if not mine.free_symbols or formula.xreplace(theirs) != value:
                return value
            return mode.shape_env.create_symintnode(mine, hint=value)  # type: ignore[union-attr]

        fakes = []
        for argument, formulas, values in zip(arguments, unknowns.formulas, numbers, strict=True):
            if not values or len(formulas) != len(values) or not any(formula.free_symbols for formula in formulas):
                fakes.append(fake_like(argument, mode))
            elif isinstance(argument, torch.Tensor):
                layout, rank = list(map(symbolic, formulas, values)), argument.ndim
                # AOTAutograd does not always know the strides of what it hands to a backward graph.
                if [x.xreplace(theirs) for x in formulas] != values and is_dense(argument):
                    layout[rank:] = dense_strides(layout[:rank], values[rank:])
                offset = int(argument.storage_offset())
                fakes.append(fake_tensor(mode, layout[:rank], layout[rank:], offset, argument.dtype, argument.device))
            else:
                fakes.append(symbolic(formulas[0], argument))
        texts = [", ".join(python_text(formula_of(x)) for x in numbers_of(fake)) for fake in fakes]
        expected = python_function(sizes.symbols, f"[{', '.join(f'[{text}]' for text in texts)}]")
        traced = trace(self._module, fakes, mode, self._decompositions(), sizes)
        return _Traced(self._compile(traced, sizes), sizes, places, kinds, expected)
