"""The torch.compile backend. Each graph is compiled when it is called, for the layouts that it is called with, or for
a range of sizes around them if Dynamo made those symbolic."""

import dataclasses
import functools
import itertools
import logging
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import (
    Dispatcher,
    Error,
    InputError,
    Launcher,
    Tuned,
    TuneOptions,
    Undecided,
    Unsupported,
    may_overwrite,
)
from warpsmith.backend.aliases import with_eager_views
from warpsmith.backend.autograd import needs_aot_autograd, through_aot_autograd
from warpsmith.backend.dynamic import Dynamic, Unknowns
from warpsmith.backend.library import LibraryRaces
from warpsmith.backend.options import Options, device_of, report, whole_in_pytorch
from warpsmith.backend.part_families import PartFamilies
from warpsmith.backend.parts import PartCompiler, dispatcher, with_mutations
from warpsmith.backend.switches import BySwitches, nondeterministic
from warpsmith.backend.versions import specializing
from warpsmith.frontend import assumptions, counters
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Fallback, FallbackWarning, Part, Partition
from warpsmith.frontend.substitutes import Substituted
from warpsmith.frontend.symbols import Sizes
from warpsmith.frontend.tracing import Trace, at_sizes, fake_like, new_fake_mode, placeholders, results, trace
from warpsmith.tensors import hint, spec_of
from warpsmith.tuning.running import as_function, launcher, rules_from, tune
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
        except (AssertionError, RuntimeError) as error:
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


