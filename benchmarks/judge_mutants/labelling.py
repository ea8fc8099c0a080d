"""Tells whether a mutant differs from its original. It shares the simulator with the judge, and nothing else: shapes,
inputs, the reference and the comparison are plain PyTorch."""

import copy
import itertools
import math
import re
import runpy
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from warpsmith import _engine
from warpsmith.tensors import DTYPES

SIZES = [*range(1, 41), *range(63, 67), *range(127, 131), *range(255, 259), 300]
ALPHABET = [-math.inf, -3.0, -0.5, 0.0, 1.0, 7.0, math.inf, math.nan]
_STEP_LIMIT = 3_000_000


@dataclass
class Case:
    name: str
    inputs: list[torch.Tensor]
    exact: torch.Tensor
    original: torch.Tensor


def _kinds(x: torch.Tensor) -> torch.Tensor:
    return x.isnan() + 2 * (x == math.inf) + 3 * (x == -math.inf)


class Labeller:
    def __init__(self, problem: str, original: str) -> None:
        file = runpy.run_path(problem)
        torch.manual_seed(0)
        self._model = file["Model"](*file["get_init_inputs"]()).requires_grad_(False)
        for weight in self._model.parameters():
            weight.normal_()
        self._wide = copy.deepcopy(self._model).double()
        self._example: list[torch.Tensor] = file["get_inputs"]()
        # PyTorch allows TF32 in a convolution.
        coarse = self._example[0].itemsize == 2 or "Conv" in repr(self._model)
        self._rounding = 2.0**-5 if coarse else 2.0**-14
        self._original, self._cases = original, list[Case]()
        self._pending = self._make_cases()

    def _run(self, text: str, inputs: list[torch.Tensor], like: torch.Tensor) -> torch.Tensor | str:
        """The result, or else the fault."""
        state = self._model.state_dict()
        output = torch.full(like.shape, 77, dtype=like.dtype)
        tensors = [x.clone() for x in (*inputs, *state.values())] + [output]
        for n, name in enumerate([*state, "out0"], len(inputs)):
            word = re.compile(rf"\b{re.escape(name)}\b")
            text = re.sub(r"(?m)^//.*", lambda line, n=n, word=word: word.sub(f"in{n}", line[0]), text)
        options = _engine.CheckOptions("sm_90a")
        options.step_limit = _STEP_LIMIT
        types = [f"{DTYPES[x.dtype].name}{list(x.shape)}" for x in tensors]
        report = _engine.check_text("k.cu", text.encode(), types, [], options, [x.data_ptr() for x in tensors])
        if report.outcome != "clean":
            return "hangs" if report.outcome == "undecided" else "faults"
        kept = all(x.isclose(y, 0, 0, True).all() for x, y in zip([*inputs, *state.values()], tensors, strict=False))
        return output if kept else "faults"

    def _shapes(self) -> Iterator[list[list[int]]]:
        """Each size of the example at each of SIZES, with the others at 3 or as they are."""
        own = sorted({size for x in self._example for size in x.shape})
        for size, varied in itertools.product(SIZES, own):
            for others in itertools.product(*[[size] if each == varied else [3, each] for each in own]):
                shapes = [[dict(zip(own, others, strict=True))[each] for each in x.shape] for x in self._example]
                try:
                    self._model(*self._drawn(shapes))
                except (RuntimeError, IndexError):
                    continue
                yield shapes
                break

    def _drawn(self, shapes: list[list[int]], scale: float = 1, offset: float = 0) -> list[torch.Tensor]:
        """Integers are labels of the first input's columns."""
        return [
            (torch.randn(shape) * scale + offset).to(x.dtype)
            if x.is_floating_point()
            else torch.randint(0, shapes[0][-1], shape)
            for x, shape in zip(self._example, shapes, strict=True)
        ]

    def _inputs(self) -> Iterator[tuple[str, list[torch.Tensor]]]:
        own = [list(x.shape) for x in self._example]
        if math.prod(own[0]) > 1 << 17:
            own[0] = [5000]
        for scale, offset in ((1, 0), (1e-3, 0), (20, 0), (1, -200), (1, 3)):
            yield f"{own} of mean {offset} and spread {scale}", self._drawn(own, scale, offset)
        for letters in (ALPHABET[1:-2], ALPHABET[:-2], ALPHABET):
            inputs = self._drawn(own)
            inputs[0] = torch.tensor(letters)[torch.randint(0, len(letters), own[0])].to(inputs[0].dtype)
            yield f"{own} of {letters}", inputs
        if len(own) == 1 and len(own[0]) == 2:
            for length in (1, 2, 3):
                rows = torch.tensor(list(itertools.product(ALPHABET, repeat=length)))
                yield f"every row of {length} from the alphabet", [rows.to(self._example[0].dtype)]
        for shapes in self._shapes():
            yield str(shapes), self._drawn(shapes)

    def _make_cases(self) -> Iterator[Case]:
        for name, inputs in self._inputs():
            try:
                original = self._run(self._original, inputs, self._model(*inputs))
            except (_engine.InputError, RuntimeError):
                if not self._cases:
                    raise
                continue  # outside its domain, or the problem's
            if isinstance(original, str):
                raise RuntimeError(f"the original {original} on {name}")
            exact = self._wide(*[x.double() if x.is_floating_point() else x for x in inputs])
            self._cases.append(Case(name, inputs, exact.double(), original))
            yield self._cases[-1]

    def _is_wrong(self, result: torch.Tensor, case: Case) -> bool:
        got, original, exact = result.double(), case.original.double(), case.exact
        if not result.is_floating_point():
            return bool(((got != original) & (got != exact)).any())
        if ((_kinds(got) != _kinds(original)) & (_kinds(got) != _kinds(exact))).any():
            return True
        finite = got.isfinite() & original.isfinite() & exact.isfinite()
        got, original, exact = got[finite], original[finite], exact[finite]
        if not finite.any():
            return False
        allowed = 8 * (original - exact).abs().max() + self._rounding * (exact.abs() + exact.square().mean().sqrt())
        return bool(((got - exact).abs() > allowed + 1e-30).any())

    def label(self, mutant: str) -> tuple[str, str]:
        """One of "invalid", "same", "rounding", "wrong", "faults" and "hangs", with the case that shows it."""
        label = "same"
        for n, case in enumerate(itertools.chain(list(self._cases), self._pending)):
            try:
                result = self._run(mutant, case.inputs, case.original)
            except _engine.InputError:
                return "invalid" if n == 0 else "faults", case.name
            if isinstance(result, str):
                return result, case.name
            if not result.isclose(case.original, 0, 0, True).all():
                label = "rounding"
                if self._is_wrong(result, case):
                    return "wrong", case.name
        return label, ""
