"""Plans one operator on random operands, and times it beside cuSPARSE."""

import json
import os
import time
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import Undecided
from warpsmith.sparse.matrix import Matrix
from warpsmith.sparse.pattern import Values
from warpsmith.tensors import DTYPES, engine_device
from warpsmith.tuning.exporting import weights_file

# About half a minute of the simulator's and the float64 evaluator's time.
_MOST_SIMULATED_ELEMENTS = 3e7


class Trial:
    """`op` is "spmv", "spmm", "sddmm" or "spgemm". The last multiplies by the matrix itself, or by `right`; one that
    is not square by its transpose. SDDMM leaves the values out, as cuSPARSE does."""

    def __init__(
        self, matrix: Matrix, op: str, width: int, dtype: torch.dtype | None = None, right: Matrix | None = None
    ) -> None:
        self.matrix, self.op, self.width = matrix, op, width if op in ("spmm", "sddmm") else 1
        self.dtype = dtype or matrix.values.dtype
        self.values: Values | None = None
        self.right = matrix
        (rows, columns), pattern = matrix.shape, matrix._pattern
        self._require_room(rows + columns + pattern.entries)
        start = time.perf_counter()
        if op == "spgemm":
            self.right = right or (matrix if rows == columns else matrix.T)
            pattern = pattern.spgemm(self.right._pattern)[1]
            self._require_room(pattern.entries)
            name, self.operands = "pairs", {"left": matrix.values, "right": self.right.values}
        elif op == "sddmm":
            name, self.operands = "sampled", {"left": self._dense(rows), "right": self._dense(columns)}
        else:
            name, self.operands = "matmul", {"x": self._dense(columns), "values": matrix.values}
            self.values = matrix._values
        self.planning_seconds = time.perf_counter() - start
        self.kernel = pattern.kernel(name, self.operands)
        self.planning_seconds += self.kernel.fitted.planning_seconds

    def _require_room(self, elements: int) -> None:
        if self.matrix.device.type == "cpu" and elements * self.width > _MOST_SIMULATED_ELEMENTS:
            raise Undecided(f"this {self.op} is too large to simulate; use a GPU, or a smaller matrix or width")

    def _dense(self, rows: int) -> torch.Tensor:
        shape = [rows] if self.op == "spmv" else [rows, self.width]
        return torch.randn(shape, dtype=self.dtype, device=self.matrix.device)

    def race(self) -> dict[str, Any] | None:
        """Nothing on the simulator, or for a matrix with no entries."""
        device = self.matrix.device
        if device.type == "cpu" or self.matrix._pattern.entries == 0:
            return None
        inputs = self.kernel.inputs(self.operands, self.values)
        (ours,) = self.kernel(self.operands, self.values)
        # cuSPARSE takes one type for all operands.
        theirs = torch.zeros_like(ours, dtype=self.dtype)
        values = [each.values.to(self.dtype) for each in (self.matrix, self.right)]
        arrays = [[each._pattern.array(n).data_ptr() for n in (0, 1)] for each in (self.matrix, self.right)]
        fields = [
            (*each.shape, len(held), offsets, columns, held.data_ptr())
            for each, (offsets, columns), held in zip((self.matrix, self.right), arrays, values, strict=True)
        ]
        dense = list(self.operands.values())
        torch.cuda.synchronize(device)
        found = _engine.race_cusparse(
            self.kernel.tuned,
            [each.data_ptr() for each in inputs],
            engine_device(device),
            _engine.SparseCall[self.op],
            fields[0],
            fields[1],
            DTYPES[self.dtype],
            self.width,
            dense[0].data_ptr(),
            dense[self.op == "sddmm"].data_ptr(),
            theirs.data_ptr(),
        )
        library = found.library_microseconds
        difference = float((ours - theirs).norm() / theirs.norm().clamp_min(1e-30))
        return {
            "microseconds": found.microseconds,
            "cusparse_microseconds": library,
            "cusparse_algorithm": found.library_algorithm,
            "speedup": library and library / found.microseconds,
            "calls_to_pay": found.calls_to_pay(self.planning_seconds),
            "relative_difference": difference if library and difference == difference else None,
        }

    def export(self, folder: str | os.PathLike[str]) -> None:
        """`ModelNew` takes the dense operands, or both matrices' values, and holds the tables."""
        names = [spec.name for spec in self.kernel.tuned.inputs]
        inputs = dict(zip(names, self.kernel.inputs(self.operands, self.values), strict=True))
        arguments = [name for name in self.operands if name != "values"]
        state = {name: tensor for name, tensor in inputs.items() if name not in arguments}
        model = {
            "arguments": {"tuple": [{"tensor": name} for name in arguments]},
            "result": {"tensor": "out"},
            "state": dict.fromkeys(state, "constant"),
            "unused_state": [],
            "mutated": [],
            "training": None,
            "differentiable": [],
            "no_gradients": "it is a sparse operator",
        }
        device = engine_device(self.matrix.device)
        _engine.export(
            os.fspath(folder), self.kernel.tuned, device, json.dumps(model), {"weights.pt": weights_file(state)}
        )
