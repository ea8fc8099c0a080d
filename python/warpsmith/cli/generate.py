import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import AnyDeviceName, AnyDeviceOption, JsonOption, Status

WeightType = Literal["bf16", "int8"]
ScheduleKind = Literal["auto", "megakernel", "graph"]


def _step_fields(step: _engine.StepReport) -> dict[str, Any]:
    return {
        "positions": step.span,
        "schedule": "megakernel" if step.chains.megakernel else "graph",
        "launches": step.launches,
        "graph_us": step.chains.graph_microseconds,
        "megakernel_us": step.chains.megakernel_microseconds,
        "megakernel_refusal": step.chains.refusal or None,
        "verdict": json.loads(step.verdict),
    }


def _step_line(step: _engine.StepReport) -> str:
    chains = step.chains
    times = {"megakernel": chains.megakernel_microseconds, "graph": chains.graph_microseconds}
    notes = [f"{name} {shared.time_text(value)}" for name, value in times.items() if value is not None]
    notes += [f"no megakernel: {chains.refusal}"] if chains.refusal else []
    graph = f"a graph of {step.launches} launches" + (", some of them megakernels" if chains.megakernel else "")
    chosen = "one megakernel" if chains.megakernel and step.launches == 1 else graph
    return f"up to {step.span} positions, a step is {chosen}" + (f" ({', '.join(notes)})" if notes else "")


@shared.command
def generate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A checkpoint's folder, or its name on the hub.")],
    prompt: Annotated[list[str], typer.Option(metavar="TEXT", help="The text to continue. Repeat it for a batch.")],
    chat: Annotated[bool, typer.Option("--chat", help="Put the prompt in the checkpoint's chat template.")] = False,
    generation_config: Annotated[
        bool, typer.Option("--generation-config", help="Take the settings that are not given from the checkpoint.")
    ] = False,
    max_new_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="By default 128, or what the context has room for.")
    ] = None,
    temperature: Annotated[float | None, typer.Option(help="0, the default, is greedy.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Sample among so many likeliest tokens; 0 for all.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Sample among the likeliest tokens that have this share.")] = None,
    min_p: Annotated[float | None, typer.Option(help="Sample among tokens this likely beside the likeliest.")] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help="Above 1, a token is less likely again.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    weights: Annotated[WeightType, typer.Option(help="int8 quantizes the linear layers as they load.")] = "bf16",
    schedule: Annotated[ScheduleKind, typer.Option(help="auto times both, and uses the faster.")] = "auto",
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Continue prompts with a causal model of Transformers'."""
    from warpsmith.generation.generating import Generator

    generator = Generator(model, weights=weights, schedule=schedule, device=device.value, progress=shared.progress)
    given = generator._encode_all(prompt, chat)
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "seed": seed}
    source = generator._start(
        given, generation_config, max_new_tokens=max_new_tokens, repetition_penalty=repetition_penalty, **settings
    )
    steps = generator._decoder.reports()
    tokens: list[list[int]] = [[] for _ in given]

    def of_first() -> Iterator[int]:
        for step in source:
            for own, token in zip(tokens, step, strict=True):
                own += [] if token is None else [token]
            if step[0] is not None:
                yield step[0]

    started, texts = time.perf_counter(), [""]
    for piece in generator._pieces(given[0], of_first()):
        texts[0] += piece
        if not as_json:
            shared.show(piece, end="")
    count = sum(map(len, tokens))
    # The simulator's pace says nothing of a GPU's.
    rate = None if not generator._device.is_timed or not count else count / (time.perf_counter() - started)
    texts += ["".join(generator._pieces(given[n], iter(tokens[n]))) for n in range(1, len(given))]
    if as_json:
        each: dict[str, list[Any]] = {"text": texts, "tokens": tokens, "prompt_tokens": list(map(len, given))}
        fields = {name: values[0] if len(given) == 1 else values for name, values in each.items()}
        shared.show_json({"model": model, **fields, "tokens_per_second": rate, "steps": list(map(_step_fields, steps))})
        return Status.DONE
    shared.show("".join(f"\n\n{text}" for text in texts[1:]))
    pace = "" if rate is None else f", {rate:.0f} a second"
    print(f"{count} tokens{pace}", *map(_step_line, steps), sep="; ", file=sys.stderr)
    return Status.DONE
