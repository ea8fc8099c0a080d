import json
import math
from typing import Annotated, Any, Literal

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import DeviceName, DeviceOption, JsonOption, Status
from warpsmith.devices import open_device

Operator = Literal["spmv", "spmm", "sddmm", "spgemm"]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]


@shared.command
def sparse(
    matrix: Annotated[str, typer.Argument(metavar="MATRIX", help="A Matrix Market file or an edge list.")],
    op: Annotated[Operator, typer.Option(help="spgemm squares the matrix, or multiplies by its transpose.")] = "spmv",
    width: Annotated[
        int, typer.Option(min=1, max=1 << 16, help="Columns of the dense operands of spmm and sddmm.")
    ] = 32,
    dtype: Annotated[FloatType, typer.Option(help="With a half type, the matrix is float32.")] = "float32",
    undirected: Annotated[bool, typer.Option("--undirected", help="Each edge of a list goes both ways.")] = False,
    output: shared.ExportOption = None,
    device: DeviceOption = DeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Fit a kernel to a sparse matrix, verify it, and time it beside cuSPARSE."""
    if output is not None:
        _engine.check_export_folder(output)
    if op == "spgemm" and dtype in ("float16", "bfloat16"):
        raise _engine.InputError(f"spgemm has no dense operand to be {dtype}; use float32 or float64")
    shared.progress(f"reading {matrix}")
    import torch

    from warpsmith.sparse import read
    from warpsmith.sparse.baseline import Trial
    from warpsmith.tensors import torch_device

    dense_type = getattr(torch, dtype)
    place = torch_device(open_device(device.value))
    loaded = read(matrix, undirected=undirected, device=place, dtype=torch.promote_types(dense_type, torch.float32))
    options = loaded._pattern.options
    options.problem, options.progress = matrix, shared.progress
    options.level = _engine.Level.QUICK if output is None else _engine.Level.FULL
    trial = Trial(loaded, op, width, dense_type)
    if place.type == "cuda":
        shared.progress("timing")
    total = float(loaded.values.sum(dtype=torch.float64))
    result = {
        "matrix": matrix,
        "op": op,
        "width": trial.width,
        "dtype": dtype,
        "structure": loaded._pattern.structure.profile() | {"sum": total if math.isfinite(total) else None},
        "plans": [region.plan for region in trial.kernel.tuned.regions],
        "plans_timed": sum(region.plans_tried for region in trial.kernel.tuned.regions),
        "planning_seconds": trial.planning_seconds,
        "verdict": json.loads(trial.kernel.tuned.verdict.to_json()),
        "timing": trial.race(),
        "export": output,
    }
    if output is not None:
        trial.export(output)
    shared.show_result(as_json, result, shared.table(_rows(result)))
    return Status.DONE


def _rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    shape, verdict = result["structure"], result["verdict"]
    total = "no finite number" if shape["sum"] is None else f"{shape['sum']:.9g}"
    lengths = f"{shape['shortest_row']} to {shape['longest_row']} entries, {shape['mean_row']:.1f} on average"
    diagonals = "many" if shape["diagonals"] is None else shape["diagonals"]
    blocks = "{} x {}".format(*shape["block"]) + f", {shape['block_fill']:.0%} full"
    passed = ", ".join(gate["name"] for gate in verdict["gates"] if gate["status"] == "passed")
    rows = [
        ("matrix", f"{shape['rows']} x {shape['columns']}, {shape['entries']} entries that add up to {total}"),
        ("rows", f"{lengths} (deviation {shape['row_deviation']:.1f}); {shape['empty_rows']} empty"),
        ("bands", f"{diagonals} diagonals, within {shape['bandwidth']} of the main one"),
        ("blocks", "none" if shape["block"] == [1, 1] else blocks),
        ("locality", f"neighbouring rows use a column {shape['column_reuse']:.1f} times"),
        *(("plan", plan) for plan in result["plans"]),
        ("verdict", f"{verdict['outcome']} on {verdict['device'].replace('sim', 'the simulator', 1)} ({passed})"),
        *_timing_rows(result),
    ]
    return rows + [("export", result["export"])] * (result["export"] is not None)


def _timing_rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    timing, planning = result["timing"], f"{result['planning_seconds']:.2f} s"
    if timing is None:
        why = "this ran on no GPU; the plan is the prior's first" if result["structure"]["entries"] else "it is empty"
        return [("time", f"nothing was timed, as {why}"), ("planning", planning)]
    rows = [("time", shared.time_text(timing["microseconds"]))]
    if timing["speedup"] is None:
        return [*rows, ("cuSPARSE", f"not timed: {timing['cusparse_algorithm']}"), ("planning", planning)]
    library = f"{shared.time_text(timing['cusparse_microseconds'])} with {timing['cusparse_algorithm']}"
    pays = "never pays" if timing["calls_to_pay"] is None else f"pays after {timing['calls_to_pay']} calls"
    return [
        *rows,
        ("cuSPARSE", f"{library}; the speedup is {timing['speedup']:.2f}x"),
        ("planning", f"{planning}, which {pays}"),
    ]
