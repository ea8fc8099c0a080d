"""The sparse matrix, and its operators with their gradients."""

import warnings
from typing import Any, overload

import numpy
import torch

from warpsmith._engine import InputError
from warpsmith.devices import open_device
from warpsmith.sparse.pattern import FLOATS, Pattern, Values, require_floats, untraced
from warpsmith.tensors import torch_device

Device = torch.device | str


class Matrix:
    """A copy of a PyTorch sparse tensor or a SciPy sparse matrix. Each operator is planned and judged the first time
    that it meets a shape and a type. On the CPU it runs on the simulator.

    A SciPy matrix goes to the GPU if there is one. Values that are not floats become float64."""

    # NumPy then leaves `array @ matrix` to this class.
    __array_ufunc__ = None

    def __init__(self, source: Any, *, device: Device | None = None, dtype: torch.dtype | None = None) -> None:
        from_torch = isinstance(source, torch.Tensor)
        offsets, columns, values = _torch_rows(source) if from_torch else _scipy_rows(source)
        place = resolved(source.device if from_torch and device is None else device)
        dtype = dtype or (values.dtype if values.dtype in FLOATS else torch.float64)
        values = values.to(place, dtype, copy=True)
        require_floats("the matrix", values)
        self._pattern = Pattern.of_rows(offsets, [(columns, source.shape[1])], place)
        self._values = Values(values)

    @staticmethod
    def _of(pattern: Pattern, values: Values) -> "Matrix":
        matrix = object.__new__(Matrix)
        matrix._pattern, matrix._values = pattern, values
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def device(self) -> torch.device:
        return self._pattern.device

    @property
    def values(self) -> torch.Tensor:
        """One for each entry, row by row. A change in place is seen, unless it is made through `data`."""
        return self._values.tensor

    @untraced
    def with_values(self, values: torch.Tensor) -> "Matrix":
        """A matrix with the same entries and plans. Gradients flow to `values`."""
        require_floats("values", values)
        if values.shape != (self._pattern.entries,):
            raise InputError(
                f"the matrix has {self._pattern.entries} entries, but values has the shape {list(values.shape)}"
            )
        return Matrix._of(self._pattern, Values(self._pattern.operand("values", values)))

    @property
    @untraced
    def T(self) -> "Matrix":
        pattern, order = self._pattern.transposed
        if self.values.requires_grad and torch.is_grad_enabled():
            return Matrix._of(pattern, Values(self.values.index_select(0, order)))
        return Matrix._of(pattern, self._values.derived("T", lambda values: Values(values.index_select(0, order))))

    def to_torch(self) -> torch.Tensor:
        """As a tensor of compressed rows."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
            offsets, columns = (self._pattern.array(n).clone() for n in (0, 1))
            return torch.sparse_csr_tensor(offsets, columns, self.values, self.shape, check_invariants=False)

    @overload
    def __matmul__(self, other: "Matrix") -> "Matrix": ...
    @overload
    def __matmul__(self, other: torch.Tensor) -> torch.Tensor: ...
    @overload
    def __matmul__(self, other: "numpy.ndarray[Any, Any]") -> "numpy.ndarray[Any, Any]": ...
    @untraced
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, numpy.ndarray):
            return (self @ torch.tensor(other.copy(), device=self.device)).detach().cpu().numpy()
        if not isinstance(other, Matrix):
            return multiply(self, other)
        self._pattern.operand("the right operand", other.values)
        pattern, pairs = self._pattern.spgemm(other._pattern)
        values = _Pairs.apply(pairs, self.values, other.values)
        return Matrix._of(pattern, Values(values.to(torch.promote_types(self.values.dtype, other.values.dtype))))

    def __rmatmul__(self, other: Any) -> Any:
        if getattr(other, "ndim", 0) == 0:
            return NotImplemented
        return (self.T @ other.swapaxes(0, -1)).swapaxes(0, -1)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the entries and values, and makes its own plans."""
        return _restored, (self._pattern.array(0), self._pattern.array(1), self.shape[1], self.values.detach())

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"Matrix({rows} x {columns}, {self._pattern.entries} entries, {self.values.dtype}, {self.device})"


def multiply(matrix: Matrix, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    require_floats("the dense operand", x)
    if torch.is_grad_enabled() and (x.requires_grad or matrix.values.requires_grad or bias is not None):
        result: torch.Tensor = _Spmm.apply(matrix, matrix.values, x, bias)
    else:
        (result,) = matrix._pattern.run("matmul", {"x": x, "bias": bias}, matrix._values)
    return result


@untraced
def sddmm(matrix: Matrix, left: torch.Tensor, right: torch.Tensor) -> Matrix:
    """`matrix * (left @ right.T)`, computed only where the matrix has entries."""
    require_floats("left", left)
    require_floats("right", right)
    values = _Sampled.apply(matrix._pattern, matrix._values, matrix.values, left, right)
    return Matrix._of(matrix._pattern, Values(values.to(matrix.values.dtype)))


@untraced
def aggregate(matrix: Matrix, x: torch.Tensor, reduce: str = "sum") -> torch.Tensor:
    """For each row, the "sum", "mean", "min" or "max" of the rows of `x` that its columns name, or 0 if it has none.
    The matrix's values play no part."""
    require_floats("x", x)
    result: torch.Tensor = _Aggregate.apply(matrix._pattern, x, reduce)
    return result


def resolved(device: Device | None) -> torch.device:
    """With the number of its GPU. The CPU stands for the simulator."""
    if device is None:
        device = torch_device(open_device("auto")).type
    device = torch.device("cpu" if device == "sim" else device)
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"a sparse matrix lives on a CUDA GPU or on the CPU, not on {device}")
    if device.type == "cpu":
        return torch.device("cpu")
    open_device(str(device))  # says why, if there is none
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def _restored(offsets: torch.Tensor, columns: torch.Tensor, width: int, values: torch.Tensor) -> Matrix:
    return Matrix._of(Pattern.of_rows(offsets, [(columns, width)], values.device), Values(values))


def _require_real_matrix(shape: tuple[int, ...], is_complex: bool) -> None:
    if len(shape) != 2:
        raise InputError(f"a sparse matrix has two dimensions, not the shape {list(shape)}")
    if is_complex:
        raise InputError("the matrix is complex, and only real ones are supported")


def _torch_rows(source: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    _require_real_matrix(source.shape, source.is_complex())
    if source.layout == torch.strided or source.dense_dim() > 0:
        raise InputError("the tensor must be sparse in both dimensions; see to_sparse_csr()")
    if source.layout == torch.sparse_csr:
        return source.crow_indices(), source.col_indices(), source.values()
    source = (source if source.is_sparse else source.to_sparse_coo()).coalesce()
    rows, columns = source.indices()
    return torch.searchsorted(rows, torch.arange(source.shape[0] + 1, device=rows.device)), columns, source.values()


def _scipy_rows(source: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    if not hasattr(source, "tocsr"):
        raise InputError(f"a Matrix is made from a PyTorch or SciPy sparse matrix, not from {type(source).__name__}")
    _require_real_matrix(source.shape, source.dtype.kind == "c")
    rows = source.tocsr()
    values = rows.data[: rows.nnz].astype(numpy.float32 if source.dtype == numpy.float32 else numpy.float64)
    return torch.tensor(rows.indptr), torch.tensor(rows.indices[: rows.nnz]), torch.from_numpy(values)


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.unsqueeze(-1).flatten(1)


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, values: torch.Tensor, x: torch.Tensor, bias: torch.Tensor | None) -> Any:
        ctx.matrix = matrix
        ctx.save_for_backward(values, x if values.requires_grad else None)
        return matrix._pattern.run("matmul", {"x": x, "bias": bias}, matrix._values)[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        _, x = ctx.saved_tensors
        _, of_values, of_x, of_bias = ctx.needs_input_grad
        return (
            None,
            _Sampled.apply(ctx.matrix._pattern, None, None, _flat(gradient), _flat(x)) if of_values else None,
            multiply(ctx.matrix.T, gradient) if of_x else None,
            gradient.sum(0) if of_bias else None,
        )


class _Sampled(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        pattern: Pattern,
        held: Values | None,
        values: torch.Tensor | None,
        left: torch.Tensor,
        right: torch.Tensor,
    ) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(values, left, right)
        return pattern.run("sampled", {"left": left, "right": right}, held)[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        values, left, right = ctx.saved_tensors
        *_, of_values, of_left, of_right = ctx.needs_input_grad
        weights = Matrix._of(ctx.pattern, Values(gradient if values is None else gradient * values))
        return (
            None,
            None,
            gradient * _Sampled.apply(ctx.pattern, None, None, left, right) if of_values else None,
            multiply(weights, right) if of_left else None,
            multiply(weights.T, left) if of_right else None,
        )


class _Pairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pattern, left: torch.Tensor, right: torch.Tensor) -> Any:
        ctx.pairs = pairs
        ctx.save_for_backward(left, right)
        return pairs.run("pairs", {"left": left, "right": right})[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        left, right = ctx.saved_tensors
        _, of_left, of_right = ctx.needs_input_grad
        return (
            None,
            _Pairs.apply(ctx.pairs.regrouped(2), gradient, right) if of_left else None,
            _Pairs.apply(ctx.pairs.regrouped(1), gradient, left) if of_right else None,
        )


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: torch.Tensor, reduce: str) -> Any:
        ctx.pattern, ctx.reduce = pattern, reduce
        ctx.save_for_backward(x if reduce in ("min", "max") else None)
        return pattern.run("matmul", {"x": x}, reduce=reduce)[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        pattern, (x,) = ctx.pattern, ctx.saved_tensors
        if x is not None:
            return None, pattern.run("extreme_gradient", {"x": x, "gradient": gradient}, reduce=ctx.reduce)[0], None
        return None, pattern.run("sum_gradient", {"gradient": gradient}, reduce=ctx.reduce)[0], None
