import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import DeviceName, DeviceOption, JsonOption, Status

WeightType = Literal["bf16", "int8"]
ScheduleKind = Literal["auto", "megakernel", "graph"]


def _step_fields(step: _engine.StepReport) -> dict[str, Any]:
    return {
        "positions": step.span,
        "schedule": "megakernel" if step.megakernel else "graph",
        "launches": 1 if step.megakernel else step.launches,
        "graph_us": step.graph_microseconds,
        "megakernel_us": step.megakernel_microseconds,
        "megakernel_refusal": step.refusal or None,
    }


def _step_line(step: _engine.StepReport) -> str:
    times = {"megakernel": step.megakernel_microseconds, "graph": step.graph_microseconds}
    notes = [f"{name} {shared.time_text(value)}" for name, value in times.items() if value is not None]
    notes += [f"no megakernel: {step.refusal}"] if step.refusal else []
    chosen = "one megakernel" if step.megakernel else f"a graph of {step.launches} launches"
    return f"up to {step.span} positions, a step is {chosen}" + (f" ({', '.join(notes)})" if notes else "")


@shared.command
def generate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A checkpoint's folder, or its name on the hub.")],
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="The text to continue.")],
    max_new_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="By default 128, or what the context has room for.")
    ] = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 0.0,
    top_k: Annotated[int, typer.Option(help="Sample among this many of the likeliest tokens; 0 for all.")] = 0,
    top_p: Annotated[float, typer.Option(help="Sample among the likeliest tokens that have this share.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    weights: Annotated[WeightType, typer.Option(help="int8 quantizes the matrices as they load.")] = "bf16",
    schedule: Annotated[ScheduleKind, typer.Option(help="auto times both, and uses the faster.")] = "auto",
    device: DeviceOption = DeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Continue a prompt with a Llama-family model."""
    from warpsmith.llama.generating import Generator

    generator = Generator(model, weights=weights, schedule=schedule, device=device.value, progress=shared.progress)
    given = generator._encode(prompt)
    source = generator.tokens(given, max_new_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    steps = generator._decoder.reports()
    tokens: list[int] = []

    def recorded() -> Iterator[int]:
        for token in source:
            tokens.append(token)
            yield token

    started, text = time.perf_counter(), ""
    for piece in generator._pieces(given, recorded()):
        text += piece
        if not as_json:
            shared.show(piece, end="")
    # The simulator's pace says nothing of a GPU's.
    rate = None if generator._device.simulated or not tokens else len(tokens) / (time.perf_counter() - started)
    if as_json:
        fields = {"text": text, "tokens": tokens, "prompt_tokens": len(given), "tokens_per_second": rate}
        shared.show_json({"model": model, **fields, "steps": [_step_fields(step) for step in steps]})
        return Status.DONE
    shared.show("")
    pace = "" if rate is None else f", {rate:.0f} a second"
    print(f"{len(tokens)} tokens{pace}", *map(_step_line, steps), sep="; ", file=sys.stderr)
    return Status.DONE
