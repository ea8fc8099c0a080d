"""`warpsmith capture`: a model's operators as a weighted suite, and the model again with the suite's winners."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.cli import shared
from warpsmith.cli.shared import DeviceName, DeviceOption, JsonOption, Status
from warpsmith.devices import open_device

_ROUNDS = 31


@shared.command
def capture(
    model: Annotated[str, typer.Argument(help="A whole model, as a KernelBench or .pt2 file.")],
    suite: Annotated[str, typer.Argument(metavar="DIR", help="The folder of its suite.")],
    depth: Annotated[int | None, typer.Option(min=0, help="Keep modules whole below this depth.")] = None,
    apply: Annotated[
        str | None, typer.Option(metavar="RESULTS", help="Put the winners in this file back, and time the model.")
    ] = None,
    device: DeviceOption = DeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Records a model's operators, shapes and time shares as a suite."""
    shared.progress(f"loading {model}")
    import torch

    from warpsmith.capturing import recording
    from warpsmith.problems.loading import load_source
    from warpsmith.tensors import torch_device

    where = torch_device(open_device(device.value))
    if (source := load_source(model, where)) is None:
        raise InputError(f"{model} is no .py or .pt2 file, so it holds no model")
    built, inputs = source.make_model(), source.make_inputs()
    if isinstance(built, torch.nn.Module) and model.lower().endswith(".py"):
        built.eval()
    if apply is not None:
        found = _end_to_end(built, inputs, suite, apply, on_gpu=where.type == "cuda")
        shared.show_result(as_json, found, _end_to_end_text(found))
        return Status.DONE
    shared.progress("recording")
    problems = recording.capture(built, inputs, suite, depth=depth)
    rows = [(f"{p['weight']:.1%}", f"{p['calls']} calls", p["file"], " ".join(map(str, p["shapes"]))) for p in problems]
    total = f"{sum(p['weight'] for p in problems):.1%} of the time on {where.type} is in these {len(problems)} problems"
    text = f"{shared.table(rows)}\n{total}"
    shared.show_result(as_json, {"suite": suite, "problems": problems}, text)
    return Status.DONE


def _end_to_end(model: Any, inputs: Sequence[Any], suite: str, results: str, on_gpu: bool) -> dict[str, Any]:
    import torch
    from torch.utils._pytree import tree_leaves

    from warpsmith.capturing.applying import with_winners
    from warpsmith.capturing.recording import timed

    faster = with_winners(model, suite, results)
    shared.progress("verifying the winners")
    with torch.no_grad():
        pairs = zip(tree_leaves(faster(*inputs)), tree_leaves(model(*inputs)), strict=True)
        tensors = [(new.double(), old.double()) for new, old in pairs if torch.is_tensor(old) and old.numel()]
        found: dict[str, Any] = {
            "replaced": faster.replaced,
            "largest_difference": max((float((new - old).abs().max()) for new, old in tensors), default=0.0),
            "largest_output": max((float(old.abs().max()) for _, old in tensors), default=0.0),
            "timing": None,
        }
        if on_gpu:
            shared.progress("timing")
            rounds = [[1e6 * timed(code, inputs)[1] for code in (faster, model)] for _ in range(_ROUNDS)]
            ours, eager = zip(*rounds, strict=True)
            names = ("microseconds", "eager_microseconds", "speedup", "low", "high", "result")
            found["timing"] = dict(zip(names, _engine.compare_times(ours, eager), strict=True))
    return found


def _end_to_end_text(found: dict[str, Any]) -> str:
    speed = "nothing was timed, as this ran on no GPU"
    if timing := found["timing"]:
        ours, eager = (shared.time_text(timing[key]) for key in ("microseconds", "eager_microseconds"))
        speed = "{} beside eager's {}: {speedup:.2f}x ({low:.2f} to {high:.2f}), {result}".format(ours, eager, **timing)
    return shared.table(
        [
            ("replaced", f"{len(found['replaced'])} operators in {sum(found['replaced'].values())} places"),
            ("outputs", f"differ by up to {found['largest_difference']:.3g}, and reach {found['largest_output']:.3g}"),
            ("end to end", speed),
        ]
    )
