"""`warpsmith check`: races, deadlocks and bad accesses in a kernel, with no reference and no GPU."""

from typing import Annotated

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import DeviceName, JsonOption, Status
from warpsmith.devices import open_device
from warpsmith.display import printable
from warpsmith.files import read_bytes

# More than the engine takes, so that it refuses a larger file, and an endless one is not read to its end.
MOST_BYTES_READ = 32 << 20
LARGEST = 2**63 - 1
STATUSES = {"clean": Status.DONE, "hazards": Status.REJECTED, "undecided": Status.UNDECIDED}


@shared.command
def check(
    kernel: Annotated[str, typer.Argument(help="A .cu or .ptx file with launch lines.")],
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="TYPE", help="in0, then in1, ...: 'f32[8, 100]'.")
    ] = None,
    outputs: Annotated[list[str] | None, typer.Option("--output", metavar="TYPE", help="out0, then out1, ...")] = None,
    arch: Annotated[str, typer.Option(help="What a .cu file is compiled for.")] = "sm_90a",
    integers_below: Annotated[
        int, typer.Option(min=1, max=LARGEST, metavar="N", help="Integer buffers hold random values below N.")
    ] = 1,
    sample_blocks: Annotated[
        int, typer.Option(min=0, max=LARGEST, metavar="N", help="Run about N blocks of each launch; 0 runs all.")
    ] = 0,
    step_limit: Annotated[
        int | None, typer.Option(min=1, max=LARGEST, metavar="N", help="The most instructions for a block's warps.")
    ] = None,
    device: Annotated[DeviceName, typer.Option("--device", help="Only the simulator finds hazards.")] = DeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Finds races, deadlocks and bad accesses in a kernel, on the simulator."""
    if device is DeviceName.CUDA:
        raise _engine.InputError("check runs on the simulator, since a GPU shows a race only by luck")
    if not kernel.endswith((".cu", ".ptx")):
        raise _engine.InputError(f"{kernel} is not a .cu or .ptx file")
    text = read_bytes(kernel, MOST_BYTES_READ)

    options = _engine.CheckOptions(arch)
    options.integers_below, options.sample_blocks = integers_below, sample_blocks
    options.step_limit = step_limit or options.step_limit
    open_device("sim")
    shared.progress(f"simulating {printable(kernel)}")
    try:
        report = _engine.check_text(printable(kernel), text, inputs or [], outputs or [], options, [])
    except _engine.InputError as error:
        if "unknown-tensor" not in error.symptoms:
            raise
        raise _engine.InputError(f"{error}. --input and --output give tensors, as in --input 'f32[8, 100]'") from error
    shared.show(report.to_json() if as_json else printable(str(report)))
    return STATUSES[report.outcome]
