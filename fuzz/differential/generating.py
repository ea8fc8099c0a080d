"""Makes the program of a seed. A step is kept if eager mode can run it in every call."""

import dataclasses
import itertools
import random
import re
from collections.abc import Sequence

from . import operations
from .programs import Argument, Call, Program, Step
from .running import is_valid

# n and m change from call to call, and c and d don't.
_SHAPES = {
    "x0": ["nc", "nc", "nc", "nm", "nm", "cn", "2nc", "n2m", "n"],
    "x1": ["same", "same", "row", "row", "cd", "dc", "mc"],
    "x2": ["same", "row", "d", "cd", "dc"],
    "i": ["n"],
    "t": [""],
}
_TRIES = 12


def generate(seed: int) -> Program:
    rng = random.Random(seed)
    while not (program := _with_steps(_without_steps(rng), rng)).steps:
        pass
    return without_unused(program)


def without_unused(program: Program) -> Program:
    """Without the steps and the inputs that no result or write needs."""
    used, steps = set(program.outputs), []
    for step in reversed(program.steps):
        if step.result is None or step.result in used:
            steps.append(step)
            used.update(re.findall(r"\w+", str(step)))
    inputs = {name: kind for name, kind in program.inputs.items() if name in used}
    calls = []
    for call in program.calls:
        tensors = {name: view for name, view in call.tensors.items() if name in inputs}
        own = {name: dataclasses.replace(x, memory=name) for name, x in tensors.items() if x.memory not in inputs}
        calls.append(dataclasses.replace(call, tensors=tensors | own))
    return dataclasses.replace(program, inputs=inputs, steps=tuple(reversed(steps)), calls=tuple(calls))


def dense_strides(shape: Sequence[int], order: Sequence[int], gap: int = 0, step: int = 1) -> tuple[int, ...]:
    """`order` has the axes from slowest to quickest. `gap` elements end each line, and `step` parts neighbours."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = step
        step, gap = step * shape[axis] + gap, 0
    return tuple(strides)


def _without_steps(rng: random.Random) -> Program:
    autocast = rng.random() < 0.15
    dtype = "f32" if autocast else rng.choices(["f32", "bf16", "f16", "f64"], [12, 4, 2, 1])[0]
    forms = {name: rng.choice(choices) for name, choices in _SHAPES.items()}
    forms = {name: {"same": forms["x0"], "row": forms["x0"][-1]}.get(form, form) for name, form in forms.items()}
    gradients = rng.random() < (0.7 if autocast else 0.25)
    sizes = {"2": 2, "c": rng.choice([3, 4, 8, 16, 33]), "d": rng.choice([2, 5, 8, 32])}
    if gradients and rng.random() < 0.4:
        # A linear layer that is large enough for the tensor cores.
        forms |= {"x0": "nc", "x1": "dc", "x2": "d"}
        sizes |= {"c": rng.choice([16, 32]), "d": 32}
    varies = rng.choice(["sizes", "sizes", "layouts", "layouts", "layouts", "both"])
    calls: list[Call] = []
    for number in range(2 if gradients else rng.choice([3, 4, 5] if varies != "layouts" else [2, 2, 3])):
        if number == 0 or varies != "layouts":
            sizes |= {name: rng.choice([rng.randint(2, 12)] * 6 + [rng.randint(1, 40), 16, 65]) for name in "nm"}
        shapes = {name: tuple(sizes[letter] for letter in form) for name, form in forms.items()}
        earlier = calls[-1] if calls and varies == "layouts" else None
        calls.append(_call(rng, shapes, earlier, odd=0.1 if varies == "sizes" else 0.4, may_alias=not gradients))
    inputs = {name: dtype if name.startswith("x") else "index" for name in forms}
    dynamic = rng.choice([None, True] if varies != "layouts" else [None, False, False, False])
    return Program(inputs, (), (), tuple(calls), dynamic, autocast, gradients)


def _call(
    rng: random.Random, shapes: dict[str, tuple[int, ...]], earlier: Call | None, odd: float, may_alias: bool
) -> Call:
    tensors: dict[str, Argument] = {}
    # With the strides of the call before, Dynamo sees nothing new, and the backend must notice the rest itself.
    keeps_strides = rng.random() < 0.7
    for name, shape in shapes.items():
        order, gap, step = list(range(len(shape))), 0, 1
        if rng.random() < odd:
            rng.shuffle(order)
            gap, step = rng.choice([(0, 1), (0, 1), (3, 1), (0, 2)])
        strides = earlier.tensors[name].strides if earlier and keeps_strides else dense_strides(shape, order, gap, step)
        aliases = may_alias and name in ("x1", "x2") and rng.random() < odd
        offset = rng.choice([1, 4, 8, tensors["x0"].strides[0] if tensors else 16]) if rng.random() < odd else 0
        tensors[name] = Argument("x0" if aliases else name, shape, strides, offset)
    scale, shift = rng.choice([(1, 0)] * 5 + [(1, 3), (8, 0), (0.01, 0)])
    return Call(rng.randrange(1000), tensors, rng.randint(0, 7), scale, shift)


def _with_steps(program: Program, rng: random.Random) -> Program:
    families, weights = zip(*operations.WEIGHTED, strict=True)
    plan = rng.choices(families, weights, k=rng.randint(2, 7))
    if program.gradients and rng.random() < 0.5:
        # A backward pass recomputes such a value, and compares it with the one that was saved.
        plan = [operations.MATMULS, operations.RECOMPUTED, operations.COMPARED_WITH_SAVED, *plan[:1]]
    elif len(program.calls) > 3:
        # Kernels for a range of sizes go wrong where the range has a step in it.
        plan = [operations.STEPWISE, *plan[:3]]
    ranks = {name: len(view.shape) for name, view in program.calls[0].tensors.items() if name.startswith("x")}
    for family, name in zip(plan, (f"v{n}" for n in itertools.count()), strict=False):
        for _ in range(_TRIES):
            step = _step(rng, rng.choice(family), None if family is operations.WRITES else name, ranks)
            outputs = [output for output in program.outputs if output not in step.operands or rng.random() < 0.15]
            grown = dataclasses.replace(
                program,
                steps=(*program.steps, step),
                outputs=(*outputs, name) if step.result else program.outputs,
            )
            if (results := is_valid(grown)) is not None:
                program = grown
                ranks |= {name: results[-1].ndim} if step.result else {}
                break
    return program


def _step(rng: random.Random, template: str, result: str | None, ranks: dict[str, int]) -> Step:
    names = list(ranks)
    latest = names[-1] if names[-1].startswith("v") else "x0"
    operands = [latest if rng.random() < (0.75 if result else 0.4) else rng.choice(names), *rng.choices(names, k=2)]
    axes = range(-max(ranks[operands[0]], 1), 0)
    choices: dict[str, Sequence[object]] = {
        "$d": axes,
        "$e": axes,
        "$k": ["k", "k", "k", 1, 2],
        "$b": [True, False],
        "$f": ["f32", "bf16", "f16"],
        "$i": ["i"],
        "$t": ["t"],
    }
    for marker, options in choices.items():
        template = template.replace(marker, str(rng.choice(options)))
    return Step(result, template, tuple(operands[: sum(f"{{{n}}}" in template for n in range(3))]))
