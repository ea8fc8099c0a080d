"""Makes a failing program smaller while it still fails in the same way."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from .checking import Failure
from .generating import dense_strides, without_unused
from .programs import Argument, Program
from .running import is_valid


def shrink(
    program: Program, failure: Failure, check: Callable[[Program], Failure | None], seconds: float
) -> tuple[Program, Failure]:
    deadline = time.monotonic() + seconds
    tried = set()
    while True:
        for smaller in map(without_unused, _simpler(program)):
            if time.monotonic() >= deadline:
                return program, failure
            if repr(smaller) in tried or not smaller.inputs or is_valid(smaller) is None:
                continue
            tried.add(repr(smaller))
            if (found := check(smaller)) and found.kind == failure.kind:
                program, failure = smaller, found
                break
        else:
            return program, failure


def _simpler(program: Program) -> Iterator[Program]:
    calls, steps, outputs = program.calls, program.steps, program.outputs
    for n in reversed(range(len(calls))) if len(calls) > 1 else ():
        yield replace(program, calls=calls[:n] + calls[n + 1 :])
    for n in range(len(outputs)):
        yield replace(program, outputs=outputs[:n] + outputs[n + 1 :])
    for n in reversed(range(len(steps))):
        # The step's first operand takes its place.
        renamed = {steps[n].result: next(iter(steps[n].operands), "x0")}
        rest = [replace(step, operands=tuple(renamed.get(x, x) for x in step.operands)) for step in steps[n + 1 :]]
        kept = tuple(dict.fromkeys(renamed.get(name, name) for name in outputs))
        yield replace(program, steps=(*steps[:n], *rest), outputs=kept)
    if program.gradients:
        yield replace(program, gradients=False)
    if program.autocast:
        yield replace(program, autocast=False)
    if program.dynamic is not False:
        yield replace(program, dynamic=False)
    for n, call in enumerate(calls):
        plain = {
            name: Argument(name, view.shape, dense_strides(view.shape, range(len(view.shape))), 0)
            for name, view in call.tensors.items()
        }
        for simpler in (replace(call, tensors=plain), replace(call, scale=1, shift=0)):
            if simpler != call:
                yield replace(program, calls=(*calls[:n], simpler, *calls[n + 1 :]))
