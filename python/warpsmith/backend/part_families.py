"""The backend's shape families: one for each part of a graph whose sizes are symbols."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from warpsmith._engine import Device, Family, InputError, Tuned, TuneOptions, Undecided
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Part
from warpsmith.frontend.symbols import Sizes, symbols_in
from warpsmith.judging.reference import Function
from warpsmith.tensors import fits, has_rows_of, prepare_gpu, spec_of, torch_device
from warpsmith.tuning.families import Examples, Source, Values

_log = logging.getLogger("warpsmith")


class PartFamilies:
    """Those of one part. Inputs with other alignments, or whose axes lie in another order, need another family."""

    def __init__(self, part: Part, sizes: Sizes, kept: Sequence[bool], device: Device, tf32: Tf32) -> None:
        self._part, self._sizes, self._kept, self._device, self._tf32 = part, sizes, kept, device, tf32
        self._symbols = [node.meta["symbol"] for node in part.sizes]
        self._families: list[tuple[list[int], Family]] = []

    def kernels_for(self, inputs: Sequence[torch.Tensor], values: Sequence[int], options: TuneOptions) -> Tuned | None:
        """From a new member if need be. None if these sizes need kernels of their own."""
        for _, known in self._families:
            if (tuned := known.find(values)) and all(map(fits, tuned.inputs, inputs)):
                return tuned
        alignments = [spec_of("", tensor).alignment for tensor in inputs]
        family = next((x for key, x in self._families if key == alignments and x.find(values) is None), None)
        if family is None:
            family = Family(self._roles, self._device, options)
            self._families.append((alignments, family))
        source = Source(
            self._sizes,
            {self._sizes.name_of(symbol): symbol for symbol in self._symbols},
            functools.partial(self._part.sized_graph, inputs, values, self._tf32),
            self._function_at,
            Examples(inputs, values, self._kept, (), torch_device(self._device), lend=True),
        )
        try:
            prepare_gpu(torch_device(self._device))
            tuned = family.grow(source, values)
        except (InputError, Undecided) as error:
            _log.info("each shape is compiled by itself: %s", error)
            return None
        _log.info("one schedule serves %s", tuned.verdict.domain)
        return tuned

    def _function_at(self, values: Values) -> Function:
        try:
            return self._part.at([values[symbol] for symbol in self._symbols]).module
        except (ArithmeticError, ValueError) as error:
            failure = error

        def failing(*_: Any) -> NoReturn:
            # A reference that fails ends the family, and not the call.
            raise failure

        return failing

    @functools.cached_property
    def _roles(self) -> list[tuple[str, bool, bool]]:
        def tensors_of(value: Any) -> list[torch.Tensor]:
            return [x for x in (value if isinstance(value, list | tuple) else [value]) if isinstance(x, torch.Tensor)]

        lengths = symbols_in([tensors_of(node.meta.get("val")) for node in self._part.module.graph.nodes])
        inputs = [node.meta["val"] for node in self._part.inputs]
        rows = symbols_in([x.shape[axis] for x in inputs for axis in range(x.ndim) if has_rows_of(axis, x)])
        return [(self._sizes.name_of(symbol), symbol in rows, symbol in lengths) for symbol in self._symbols]
