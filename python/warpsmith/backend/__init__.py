"""The torch.compile backend. Each graph is compiled when it is called, for the layouts that it is called with, or for
a range of sizes around them if Dynamo made those symbolic."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

from warpsmith._engine import Error
from warpsmith.backend.autograd import needs_aot_autograd, through_aot_autograd
from warpsmith.backend.dynamic import Unknowns
from warpsmith.backend.options import Options, whole_in_pytorch
from warpsmith.backend.switches import BySwitches
from warpsmith.backend.versions import specializing
from warpsmith.frontend import assumptions
from warpsmith.frontend.partition import FallbackWarning
from warpsmith.frontend.rewriting import Substituted
from warpsmith.user_code import first_line

__all__ = ["FallbackWarning", "compile_graph"]


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What torch.compile(backend="warpsmith") calls with each graph that Dynamo captures."""
    parsed = Options.parse(mode, options)
    in_pytorch = whole_in_pytorch(module, parsed)
    substituted = Substituted(module)
    if reason := substituted.obstacle or assumptions.any_not_plain(example_inputs):
        return lambda *arguments: in_pytorch(reason, arguments)

    if substituted.writes_unseen or needs_aot_autograd(module, example_inputs):
        try:
            run, checks = through_aot_autograd(module, example_inputs, parsed)
        except (Error, torch._dynamo.exc.TorchDynamoException):
            raise
        except Exception as error:
            untraceable = f"AOTAutograd fails on it with {first_line(error)}"
            return lambda *arguments: in_pytorch(untraceable, arguments)
    else:
        weights, unknowns = _weights(example_inputs), Unknowns(module)
        versions = BySwitches(lambda: specializing(module, parsed, weights, unknowns=unknowns, may_write=False))
        by_offsets, checks = assumptions.reads_offsets(module), []

        def run(*arguments: Any) -> Any:
            return versions.current(by_offsets and assumptions.offsets_of(arguments))(*arguments)

    def checked(*arguments: Any) -> Any:
        # Dynamo guards against every other kind of tensor that is not plain.
        for check in (*checks, assumptions.any_not_plain) if forward_ad._current_level >= 0 else checks:
            if broken := check(arguments):
                return in_pytorch(broken, arguments)
        return run(*arguments)

    return checked


def _weights(example_inputs: Sequence[Any]) -> list[int]:
    """The places of parameters and buffers."""
    return [
        place
        for place, example in enumerate(example_inputs)
        if isinstance(example, torch.nn.Parameter) or getattr(example, "_dynamo_static_input_type", None)
    ]
