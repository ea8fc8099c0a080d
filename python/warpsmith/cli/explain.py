import enum
from typing import Annotated, Any

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import AnyDeviceName, JsonOption, SizeOption, Status, time_text
from warpsmith.devices import is_vulkan, open_device


class Form(str, enum.Enum):
    GRAPH = "graph"
    SCHEDULE = "schedule"
    MEGAKERNEL = "megakernel"
    CUDA = "cuda"
    PTX = "ptx"
    GLSL = "glsl"


class Derivative(str, enum.Enum):
    JVP = "jvp"
    VJP = "vjp"


@shared.command
def explain(
    problems: Annotated[list[str], typer.Argument(metavar="PROBLEM...", help="KernelBench, .pt2 or graph files.")],
    show: Annotated[list[Form] | None, typer.Option(help="Print this form instead. May be given again.")] = None,
    derivative: Annotated[
        Derivative | None, typer.Option(help="Explain its derivative instead, in forward or in reverse mode.")
    ] = None,
    device: Annotated[
        AnyDeviceName, typer.Option(help="The GPU to plan for. The simulator is an H100.")
    ] = AnyDeviceName.AUTO,
    size: SizeOption = None,
    as_json: JsonOption = False,
) -> Status:
    """Show how a problem is cut into kernels, and why.

    Nothing runs and no input is allocated. A problem that fails does not stop the rest.
    """
    target, sizes = open_device(device.value), shared.sizes(size)
    statuses = {Status.DONE}
    for number, path in enumerate(problems, 1):
        if len(problems) > 1:
            shared.progress(f"{number} of {len(problems)}: {path}")
        try:
            found = _explained(path, target, show or [], sizes, derivative)
        except Exception as error:
            statuses.add(shared.report(error, as_json, problem=path))
            continue
        if as_json:
            shared.show_json(found)
        elif show:
            shared.show("\n".join(part[form.value].rstrip("\n") for form in show for part in found["parts"]))
        else:
            shared.show(("\n" if number > 1 else "") + _described(found))
    return max(statuses)


def _explained(
    path: str, device: _engine.Device, forms: list[Form], sizes: dict[str, int], derivative: Derivative | None
) -> dict[str, Any]:
    from warpsmith.problems.loading import load_problem
    from warpsmith.tensors import torch_device

    problem = load_problem(path, torch_device(device)).at_sizes(sizes)
    graphs, notes = problem.graphs, list(problem.notes)
    if derivative:
        graphs = [problem.graph.jvp() if derivative is Derivative.JVP else problem.graph.vjp()]
        notes.append("this is the derivative of the values computed: detach and custom backward functions are ignored")
    parts = []
    for graph in graphs:
        part = _engine.explain(graph, device)
        schedule = part.pop("schedule")
        for form in forms:
            part[form.value] = _in_form(form, graph, schedule, device)
        parts.append(part)
    regions = [region for part in parts for region in part["regions"]]
    total = sum(region["estimated_microseconds"] for region in regions)
    for region in regions:
        region["estimated_share"] = region["estimated_microseconds"] / total if total else 0.0
    return {
        "problem": path,
        "fallbacks": [fallback.operator for fallback in problem.fallbacks],
        "fallback_reasons": [fallback.reason for fallback in problem.fallbacks],
        "notes": notes,
        "parts": parts,
    }


def _in_form(form: Form, graph: _engine.Graph, schedule: str, device: _engine.Device) -> str:
    if form not in (Form.GRAPH, Form.SCHEDULE) and (form is Form.GLSL) != is_vulkan(device.name):
        raise _engine.InputError(
            f"--show {form.value} {'needs' if form is Form.GLSL else 'is not for'} --device vulkan"
        )
    if form in (Form.CUDA, Form.GLSL, Form.PTX):
        return (_engine.ptx_of if form is Form.PTX else _engine.source_of)(schedule, device)
    if form is Form.MEGAKERNEL:
        return _engine.megakernel_of(graph, device)
    return str(graph) if form is Form.GRAPH else schedule


def _roofline_text(roofline: dict[str, Any]) -> str:
    gemms = f" and {roofline['product_flops'] / 1e9:.4g} GFLOP" if roofline["product_flops"] else ""
    work = f"{roofline['bytes'] / 1e6:.4g} MB{gemms}"
    if not roofline["microseconds"]:
        return work
    return f"{time_text(roofline['microseconds'])} for {work}, bound by {roofline['bound']}"


def _described(found: dict[str, Any]) -> str:
    rows: list[tuple[str, ...]] = [("problem", found["problem"])]
    rows += [("fallback", f"{a} ({b})") for a, b in zip(found["fallbacks"], found["fallback_reasons"], strict=True)]
    rows += [("note", note) for note in found["notes"]]
    count = 0
    for number, part in enumerate(found["parts"], 1):
        if found["fallbacks"]:
            rows += [("",), ("part", f"{number} of {len(found['parts'])}, between the fallbacks")]
        rows.append(("roofline", f"{_roofline_text(part['roofline'])}, on {part['target']}"))
        for region in part["regions"]:
            count += 1
            share = f"{region['estimated_share']:.1%} of all regions"
            estimate = f"{time_text(region['estimated_microseconds'])} by the cost model, {share}; nothing was timed"
            rows += [
                ("",),
                (f"region {count}", region["summary"]),
                ("  reads", ", ".join(region["reads"]) or "nothing"),
                ("  writes", ", ".join(region["writes"])),
                *(("  not fused", refusal) for refusal in region["refusals"]),
                ("  plan", f"{region['plan']} (the first of {region['plans']})"),
                ("  estimate", estimate),
                ("  roofline", _roofline_text(region["roofline"])),
            ]
    return shared.table(rows)
