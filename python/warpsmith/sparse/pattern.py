"""Where a matrix has entries, and the kernels that were fitted to that."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.tensors import TORCH_DTYPES, engine_device, prepare_gpu, spec_of
from warpsmith.tuning.running import as_function, launcher

MOST_ENTRIES = 2**31 - 2
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """torch.compile runs it as it is."""
    result: Function = torch.compiler.disable(function)
    return result


class Values:
    """A matrix's values, with the copies of them that kernels read in their own order."""

    def __init__(self, tensor: torch.Tensor) -> None:
        # An inference tensor does not count its changes.
        with torch.inference_mode(False):
            self.tensor = laid_out(tensor.clone() if tensor.is_inference() else tensor)
        self._version = self.tensor._version
        self._copies: dict[object, Any] = {}

    def derived(self, key: object, make: Callable[[torch.Tensor], Any]) -> Any:
        """`make` of the values, which is kept until they change."""
        tensor = self.tensor
        if tensor._version != self._version:
            self._version, self._copies = tensor._version, {}
        # A replayed training step changes the values with no count of it.
        if tensor.requires_grad and tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            return make(tensor.detach())
        if key not in self._copies:
            with lasting():
                self._copies[key] = make(tensor.detach())
        return self._copies[key]


class Pattern:
    """Compressed rows on a device. `indices` has the columns first, each array with its bound."""

    def __init__(self, structure: _engine.Structure, device: torch.device) -> None:
        self.structure = structure
        self.device = device
        self.shape = (structure.rows, structure.bounds[0])
        self.entries = structure.entries
        self.options = _engine.FitOptions()
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self._arrays: dict[int, torch.Tensor] = {}
        self._spgemms: weakref.WeakKeyDictionary[Pattern, tuple[Pattern, Pattern]] = weakref.WeakKeyDictionary()
        self._regrouped: dict[int, Pattern] = {}

    @staticmethod
    def of_rows(offsets: torch.Tensor, indices: Sequence[tuple[torch.Tensor, int]], device: torch.device) -> "Pattern":
        def numbers(tensor: torch.Tensor) -> Any:
            return tensor.clamp(-1, MOST_ENTRIES + 1).to(torch.int32).contiguous().cpu().numpy()

        if max(len(offsets) - 1, len(indices[0][0]), indices[0][1]) > MOST_ENTRIES:
            raise InputError(f"a sparse matrix has at most {MOST_ENTRIES} rows, columns and entries")
        return Pattern(_engine.Structure(numbers(offsets), [(numbers(each), n) for each, n in indices]), device)

    @staticmethod
    def of_pairs(
        rows: torch.Tensor, count: int, indices: Sequence[tuple[torch.Tensor, int]], device: torch.device
    ) -> tuple["Pattern", torch.Tensor]:
        """Sorts entries by row and then by column. Also gives where each came from."""
        with lasting():
            order = torch.argsort(rows.long() * indices[0][1] + indices[0][0], stable=True)
            offsets = torch.searchsorted(rows[order], torch.arange(count + 1, dtype=rows.dtype, device=rows.device))
            pattern = Pattern.of_rows(offsets, [(each[order], bound) for each, bound in indices], device)
            return pattern, order.to(device, torch.int32)

    def array(self, number: int) -> torch.Tensor:
        """The offsets for 0, the columns for 1, and then any other indices."""
        if number not in self._arrays:
            self._arrays[number] = _tensor_of(self.structure.array(number), torch.int32, self.device)
        return self._arrays[number]

    def rows_of_entries(self) -> torch.Tensor:
        return torch.repeat_interleave(self.array(0).diff(), output_size=self.entries)

    @functools.cached_property
    def transposed(self) -> tuple["Pattern", torch.Tensor]:
        """The transpose, and for each of its entries the one here."""
        rows = [(self.rows_of_entries(), self.shape[0])]
        pattern, order = Pattern.of_pairs(self.array(1), self.shape[1], rows, self.device)
        pattern.options = self.options
        return pattern, order

    def spgemm(self, right: "Pattern") -> tuple["Pattern", "Pattern"]:
        """The pattern of `self @ right`, and the pairs of entries that each of its own sums."""
        if right not in self._spgemms:
            result, pairs = (
                Pattern(each, self.device) for each in _engine.product_structure(self.structure, right.structure)
            )
            pairs.options = self.options
            self._spgemms[right] = result, pairs
        return self._spgemms[right]

    def regrouped(self, side: int) -> "Pattern":
        """The same pairs with a row for each entry of an operand, 1 for the right and 2 for the left. The left operand
        of these is the result."""
        if side not in self._regrouped:
            bounds = self.structure.bounds
            indices = [(self.array(3 - side), bounds[2 - side]), (self.rows_of_entries(), self.shape[0])]
            self._regrouped[side] = Pattern.of_pairs(self.array(side), bounds[side - 1], indices, self.device)[0]
        return self._regrouped[side]

    def kernel(self, name: str, operands: Mapping[str, torch.Tensor], **options: Any) -> "Kernel":
        types = ((each, tensor.shape, tensor.dtype) for each, tensor in operands.items())
        key = (name, torch.are_deterministic_algorithms_enabled(), *options.values(), *types)
        kernel = self._kernels.get(key)
        if kernel is None:
            kernel = self._kernels[key] = Kernel(self, name, operands, options)
        return kernel

    def run(
        self, name: str, operands: Mapping[str, torch.Tensor | None], values: Values | None = None, **options: Any
    ) -> Any:
        """The outputs of one of the engine's operators. Operands that are None are left out."""
        given = {each: self.operand(each, tensor) for each, tensor in operands.items() if tensor is not None}
        if values is not None:
            given["values"] = values.tensor
        return self.kernel(name, given, **options)(given, values)

    def operand(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device != self.device:
            raise InputError(f"{name} is on {tensor.device}, and the sparse matrix on {self.device}")
        return laid_out(tensor)


class Kernel:
    """One operator at fixed shapes and types, planned and judged."""

    def __init__(
        self, pattern: Pattern, name: str, operands: Mapping[str, torch.Tensor], options: Mapping[str, Any]
    ) -> None:
        patterns = [pattern, pattern.transposed[0]] if name.endswith("_gradient") else [pattern]
        specs = [spec_of(each, tensor) for each, tensor in operands.items()]
        operator = _engine.SparseOperator(name, [each.structure for each in patterns], specs, **options)
        prepare_gpu(pattern.device)
        pattern.options.deterministic = torch.are_deterministic_algorithms_enabled()
        self.fitted = _engine.fit(operator, engine_device(pattern.device), pattern.options)
        self.tuned = self.fitted.tuned
        _engine.require_accepted(self.tuned.verdict, "run")

        arrays = [(each, n) for each in patterns for n in range(len(each.structure.bounds) + 1)]
        names = list(operands)
        # For each input of the program: an operand's name, a tensor, or the entries of the values that it takes.
        self._sources: list[str | torch.Tensor | tuple[torch.Tensor]] = []
        for place, spec, data in self.fitted.take_sources():
            if spec is not None:
                table = _tensor_of(data, TORCH_DTYPES[spec.dtype], pattern.device)
                self._sources.append(table if place < 0 else (table,))
            elif place < len(names):
                self._sources.append(names[place])
            else:
                owner, number = arrays[place - len(names)]
                self._sources.append(owner.array(number))
        self._call = as_function(launcher(self.tuned, range(len(self._sources)), engine_device(pattern.device)))

    def inputs(self, operands: Mapping[str, torch.Tensor], values: Values | None) -> list[torch.Tensor]:
        inputs = []
        for source in self._sources:
            if isinstance(source, tuple):
                assert values is not None
                inputs.append(values.derived(source[0], functools.partial(torch.index_select, dim=0, index=source[0])))
            else:
                inputs.append(operands[source] if isinstance(source, str) else source)
        return inputs

    def __call__(self, operands: Mapping[str, torch.Tensor], values: Values | None) -> Any:
        return self._call(*self.inputs(operands, values))


def laid_out(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` in the one layout that kernels are made for."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0 and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def require_floats(name: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise InputError(f"{name} must be a dense torch tensor, not {getattr(tensor, 'layout', type(tensor).__name__)}")
    if tensor.dtype not in FLOATS:
        raise InputError(f"{name} is {tensor.dtype}; it must be float16, bfloat16, float32 or float64")


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """For tensors that are kept for later calls, which may be in any mode."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def _tensor_of(data: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    with lasting():
        if len(data) == 0:
            return torch.empty(0, dtype=dtype, device=device)
        return torch.from_numpy(data).view(dtype).to(device)
