"""`warpsmith judge`: a verdict on anyone's kernel, and then its timing."""

import json
import textwrap
from typing import Annotated, Any

import typer

from warpsmith.cli import shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, ShapesOption, Status, TimeoutOption
from warpsmith.display import printable
from warpsmith.files import write_whole
from warpsmith.judging import entry


@shared.command
def judge(
    problem: Annotated[str, typer.Argument(help="A KernelBench file, a .pt2 file or a graph.")],
    candidate: Annotated[str, typer.Argument(help="A .cu, .ptx or .comp file, Python with ModelNew, or a schedule.")],
    shapes: ShapesOption = "any",
    require: Annotated[str, typer.Option(metavar="LIST", help="Instructions that must run: wgmma,tma,...")] = "",
    min_own_share: Annotated[float, typer.Option(help="The least share of GPU time in its own kernels.")] = 0.0,
    quick: Annotated[bool, typer.Option("--quick", help="Check values once, memory and resources.")] = False,
    with_compile: Annotated[bool, typer.Option("--compile", help="Time torch.compile too.")] = False,
    untimed: Annotated[bool, typer.Option("--no-timing", help="Give only the verdict.")] = False,
    seed: Annotated[int | None, typer.Option(help="The seed of every input; fresh by default.")] = None,
    tolerance_scale: Annotated[float, typer.Option(help="Multiplies every tolerance.")] = 1.0,
    timeout: TimeoutOption = 60,
    memory_limit: Annotated[int | None, typer.Option(metavar="MIB", help="By default, half of the machine's.")] = None,
    output: Annotated[str | None, typer.Option("-o", "--output", help="Write the verdict here, for replay.")] = None,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Judges a candidate against a problem, and times it if it is accepted."""
    shared.progress("loading the problem")
    verdict = entry.judge(
        problem,
        candidate,
        device=device.value,
        level="quick" if quick else "full",
        shapes=shapes,
        require=[name.strip() for name in require.split(",") if name.strip()],
        min_own_share=min_own_share,
        baselines=("eager", "compile") if with_compile else ("eager",),
        timed=not untimed,
        seed=seed,
        tolerance_scale=tolerance_scale,
        timeout=timeout,
        memory_limit=None if memory_limit is None else memory_limit << 20,
        keep_warm=False,
        progress=shared.progress,
    )
    shared.show(verdict.to_json() if as_json else verdict_text(json.loads(verdict.to_json())))
    if output is not None:
        write_whole(output, f"{verdict.to_json()}\n".encode())
    return Status.of_outcome(verdict.outcome)


def verdict_text(verdict: dict[str, Any]) -> str:
    loose = {True: "passes", False: "fails", None: "not run"}[verdict["loose"]]
    gates: list[tuple[str, ...]] = [
        (gate["name"], gate["status"], textwrap.indent(gate["detail"], " " * 6).lstrip()) for gate in verdict["gates"]
    ]
    facts: list[tuple[str, ...]] = [
        ("domain", verdict["domain"]),
        ("device", ": ".join(filter(None, (verdict["device"], verdict["simulated"])))),
        ("seed", str(verdict["seed"])),
        ("KernelBench's test", loose),
        *_timing_rows(verdict["timing"]),
        *(("warning", warning) for warning in verdict["warnings"]),
    ]
    head = f"{verdict['outcome']}: {verdict['candidate']} for {verdict['problem']}"
    return printable("\n\n".join((head, shared.table(gates, "  "), shared.table(facts, "  "))))


def _timing_rows(timing: dict[str, Any] | None) -> list[tuple[str, ...]]:
    if timing is None:
        return [("time", "nothing was timed")]

    def time(estimate: dict[str, float]) -> str:
        return f"{shared.time_text(estimate['median'])} ({estimate['low']:.1f} to {estimate['high']:.1f} us)"

    share = f", {timing['roofline_share']:.0%} of the roofline" if timing["roofline_microseconds"] else ""
    rows: list[tuple[str, ...]] = [("time", time(timing["microseconds"]) + share)]
    for baseline in timing["baselines"]:
        result = f"{baseline['speedup']['median']:.2f}x, {baseline['result']}"
        rows.append((baseline["name"], f"{time(baseline['microseconds'])}: {result}"))
    rows.append(("peak memory", f"{timing['peak_bytes'] / 2**20:.1f} MiB beside the inputs"))
    rows.append(("energy", "not measured" if timing["joules"] is None else f"{1e3 * timing['joules']:.3g} mJ a call"))
    return rows
