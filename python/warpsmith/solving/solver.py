"""`warpsmith.solve`."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.devices import check_device_name, open_device
from warpsmith.files import FilePath
from warpsmith.solving.problem import Chosen, Factors, Variables
from warpsmith.solving.tracing import fields_of, on_host


class ConvergenceWarning(UserWarning):
    """A solve ended before it converged."""


@dataclass(frozen=True)
class Solution:
    """`solution[variables]` gives their values. A cost is half the sum of the squared residuals, after any loss."""

    converged: bool
    reason: str
    costs: list[float] = field(repr=False)
    initial_cost: float
    cost: float
    iterations: int
    linear_steps: int
    seconds: float | None  # on a GPU, without compiling and arranging the data
    _values: dict[Variables, Tensor] = field(repr=False)

    def __getitem__(self, variables: Variables) -> Tensor:
        """Those that no factor joins are as they were."""
        if not isinstance(variables, Variables):
            raise InputError(f"a solution is indexed by Variables, not by {type(variables).__name__}")
        return self._values[variables] if variables in self._values else variables.values.clone()


def _choice(kind: Any, option: str, given: str) -> Any:
    names = [each.name.lower() for each in kind]
    if given not in names:
        raise InputError(f"{option} is one of {', '.join(names)}, not {given!r}")
    return kind[given.upper()]


class Solver:
    """Compiles a problem and arranges its data on the device. By default it works in float32 if all the variables
    have it, and else in float64."""

    def __init__(
        self,
        factors: Factors | Iterable[Factors],
        *,
        dtype: torch.dtype | None = None,
        device: str = "auto",
        max_iterations: int = 200,
        tolerance: float = 1e-6,
        preconditioner: Literal["auto", "jacobi", "cholesky"] = "auto",
        jacobians: Literal["auto", "stored", "recomputed"] = "auto",
        progress: Callable[[str], None] | None = None,
    ) -> None:
        given = list(factors) if isinstance(factors, Iterable) else [factors]
        if not all(isinstance(each, Factors) for each in given):
            raise InputError("a solver takes Factors, or a list of them")
        self._factors = [each for each in given if len(each) > 0]
        chosen = [x.variables for each in self._factors for x in each.arguments if isinstance(x, Chosen)]
        self._sets = list(dict.fromkeys(chosen))
        if dtype is None:
            dtype = torch.float32 if all(each.values.dtype == torch.float32 for each in chosen) else torch.float64
        if dtype not in (torch.float32, torch.float64):
            raise InputError(f"a solver works in torch.float32 or torch.float64, not {dtype}")
        if not (
            isinstance(max_iterations, int) and abs(max_iterations) < 1 << 62 and isinstance(tolerance, int | float)
        ):
            raise InputError("max_iterations is a whole number, and the tolerance a number")
        check_device_name(device)

        options = _engine.SolverOptions()
        options.max_iterations = self._max_iterations = max_iterations
        options.tolerance = tolerance
        options.preconditioner = _choice(_engine.Preconditioner, "the preconditioner", preconditioner)
        options.jacobians = _choice(_engine.Jacobians, "jacobians", jacobians)
        options.progress = progress
        variables = [
            (each.name or f"set {n}", each._spaces, on_host(each.values), on_host(each.fixed, torch.bool))
            for n, each in enumerate(self._sets)
        ]
        kinds = [fields_of(each, self._sets, dtype) for each in self._factors]
        self._device = open_device(device)
        self._solver = _engine.Solver(variables, kinds, dtype == torch.float64, self._device, options)
        self.method: str = self._solver.method
        self.device_bytes: int = self._solver.device_bytes

    def solve(self, iterations: int | None = None) -> Solution:
        """Starts from the values that the variables had when the solver was made."""
        outcome = self._solver.solve(self._max_iterations if iterations is None else iterations)
        reason, costs = outcome.reason, outcome.costs
        if outcome.fault is not None:
            kind, factor, in_derivative = outcome.fault
            what = "a derivative" if in_derivative else "a residual"
            reason = f"{self._factors[kind].describe(factor)} has {what} that is not finite"
            if not costs[-1] < costs[0]:
                raise InputError(reason)
        values = {}
        for n, each in enumerate(self._sets):
            values[each] = torch.from_numpy(self._solver.values(n)).reshape(each.values.shape).to(each.values)
            values[each][each.fixed] = each.values[each.fixed]
        seconds = outcome.seconds if self._device.is_timed else None
        return Solution(
            outcome.converged, reason, costs, costs[0], costs[-1], len(costs) - 1, outcome.linear_steps, seconds, values
        )

    def export(self, folder: FilePath, name: str = "solver") -> None:
        """Writes the solver for C, with this problem's inputs."""
        self._solver.export(os.fspath(folder), name)


def solve(factors: Factors | Iterable[Factors], **options: Any) -> Solution:
    """Minimises half the sum of the factors' squared residuals by Levenberg-Marquardt. It takes Solver's options."""
    solution = Solver(factors, **options).solve()
    if not solution.converged:
        warnings.warn(f"the solve did not converge: {solution.reason}", ConvergenceWarning, stacklevel=2)
    return solution
