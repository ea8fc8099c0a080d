"""`warpsmith profile`: why kernels are slow, with the evidence and a remedy."""

from typing import Annotated

import typer

from warpsmith.cli import shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, SizeOption, Status
from warpsmith.display import printable


@shared.command
def profile(
    problem: Annotated[str, typer.Argument(help="A KernelBench file, a .pt2 file or a graph.")],
    candidate: Annotated[
        str | None,
        typer.Argument(help="A .cu, .ptx, .comp or Triton file, or a schedule; else the compiler's kernels."),
    ] = None,
    counters: Annotated[bool, typer.Option(help="Use Nsight Compute where it is installed and permitted.")] = True,
    keep: Annotated[str | None, typer.Option(metavar="DIR", help="Keep Nsight Compute's report here.")] = None,
    size: SizeOption = None,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Finds what keeps kernels from the roofline. It does not check that they are right."""
    from warpsmith.tuning import profiling

    shared.progress("loading the problem")
    found = profiling.profile(
        problem,
        candidate,
        device=device.value,
        sizes=shared.sizes(size),
        counters=counters,
        keep=keep,
        progress=shared.progress,
    )
    shared.show(found.to_json() if as_json else printable(str(found)))
    return Status.DONE
