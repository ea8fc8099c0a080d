import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, Status
from warpsmith.devices import open_device

_PLOTS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_OTHER_FORMATS = (".json", ".html", ".gif", ".eps", ".ply", ".csv", ".zip", ".zst", ".7z")


@shared.command
def solve(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A BAL or g2o file, which may be compressed.")],
    output: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the solution, or a plot to a .png, .svg or .pdf."),
    ] = None,
    export: Annotated[str | None, typer.Option(metavar="DIR", help="Export the solver for C to this folder.")] = None,
    loss: Annotated[Literal["squared", "huber", "cauchy"], typer.Option(help="Of each residual's norm.")] = "squared",
    loss_scale: Annotated[float, typer.Option(help="The norm at which a robust loss departs from the square.")] = 1.0,
    dtype: Literal["float32", "float64"] = "float64",
    max_iterations: Annotated[int, typer.Option(min=0)] = 200,
    tolerance: Annotated[
        float, typer.Option(help="Stop once a step promises less than this share of the cost.")
    ] = 1e-6,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Solve a bundle adjustment or a pose graph by least squares."""
    outputs = output or []
    _check_outputs(outputs)
    if loss == "squared" and loss_scale != 1:
        raise _engine.InputError("--loss-scale needs --loss huber or --loss cauchy")
    if export is not None:
        _engine.check_export_folder(export)
    shared.progress(f"reading {file}")
    import torch

    from warpsmith.solving import Cauchy, Huber, Solver
    from warpsmith.solving.files import FileProblem
    from warpsmith.solving.plots import plot

    problem = FileProblem(
        file, Huber(loss_scale) if loss == "huber" else Cauchy(loss_scale) if loss == "cauchy" else None
    )
    solver = Solver(
        problem.factors,
        dtype=getattr(torch, dtype),
        device=device.value,
        max_iterations=max_iterations,
        tolerance=tolerance,
        progress=shared.progress,
    )
    if export is not None:
        solver.export(export)
    solution = solver.solve()
    for path in sorted(outputs, key=_is_plot):
        if _is_plot(path):
            plot(path, problem, solution)
        else:
            problem.write(path, solution)
    fields = ("initial_cost", "cost", "converged", "reason", "iterations", "linear_steps", "seconds", "costs")
    result = {
        "file": file,
        "format": problem.format,
        "variables": {tag: len(each) for tag, each in problem.variables.items()},
        "factors": {each.name: len(each) for each in problem.factors},
        "device": open_device(device.value).name,
        "dtype": dtype,
        "method": solver.method,
        **{name: getattr(solution, name) for name in fields},
        "device_bytes": solver.device_bytes,
        "outputs": outputs,
        "export": export,
    }
    shared.show_result(as_json, result, shared.table(_rows(result)))
    return Status.DONE if solution.converged else Status.UNDECIDED


def _is_plot(path: str) -> bool:
    return path.lower().endswith(_PLOTS)


def _check_outputs(outputs: list[str]) -> None:
    """Before the solve, which may be long."""
    for path in outputs:
        if os.path.isdir(path) or not os.path.basename(path):
            raise _engine.InputError(f"-o takes a file, and {path!r} is none; --export takes a folder")
        if path.lower().endswith(_OTHER_FORMATS):
            raise _engine.InputError(f"-o writes the problem's own format or a {', '.join(_PLOTS)}, and not {path}")
        folder = next(each for each in Path(path).resolve().parents if each.exists())
        try:
            if not os.path.exists(path) or os.path.isfile(path):
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise _engine.InputError(f"can't write {path}: {error.strerror}") from error
        if _is_plot(path) and importlib.util.find_spec("matplotlib") is None:
            raise _engine.Undecided("a plot needs Matplotlib: pip install 'warpsmith[plot]'")


def _rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    counts = ", ".join(f"{count} {tag}" for tag, count in (result["variables"] | result["factors"]).items())
    seconds = result["seconds"]
    rows = [
        ("problem", f"{result['format']}: {counts}"),
        ("method", f"Levenberg-Marquardt in {result['dtype']}; {result['method']}"),
        ("cost", f"{result['initial_cost']:.7g} -> {result['cost']:.7g}"),
        ("iterations", f"{result['iterations']}, with {result['linear_steps']} linear steps"),
        ("stopped", f"{'converged' if result['converged'] else 'did not converge'}: {result['reason']}"),
        ("time", "nothing was timed, as this ran on no GPU" if seconds is None else shared.time_text(1e6 * seconds)),
        ("wrote", ", ".join(result["outputs"]) or "nothing; -o FILE writes the solution"),
    ]
    return rows + [("export", result["export"])] * (result["export"] is not None)
