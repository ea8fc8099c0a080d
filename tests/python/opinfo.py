"""Compares warpsmith with eager PyTorch on PyTorch's own OpInfo samples.

The tests run a seeded subset. The whole sweep is:
    python tests/python/opinfo.py [--simulator | --vulkan] [--backward] [NAME...]
"""

import argparse
import collections
import itertools
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils import _pytree as pytree

import warpsmith
from support import assert_same, gradients_of, on_evaluator, on_simulator, on_vulkan
from warpsmith import Unsupported
from warpsmith.frontend.tracing import fake_like, new_fake_mode
from warpsmith.judging.reference import in_float64
from warpsmith.judging.ties import StableChoices
from warpsmith.problems.dropout import WithoutDropout
from warpsmith.user_code import first_line, quiet

# The import freezes torch.backends' switches, which other tests set; leaving this block undoes that.
with torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import op_db

OPS = {op.full_name: op for op in op_db}
DTYPES = (torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool)

# Their results are uninitialised.
SKIPPED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# The backend's numbers are not eager mode's, so test_noise.py and test_selection.py compare distributions.
SKIPPED |= {"bernoulli", "exponential", "geometric", "log_normal", "multinomial", "uniform"}
SKIPPED |= {name for name in OPS if name.startswith(("rand", "normal"))}
# Its samples take the evaluator minutes each, and nn.functional.grid_sample has small ones of volumes.
SKIPPED |= {"grid_sampler_3d"}
# docs/optimize/operators.md explains these. They are printed and counted, but don't fail the sweep.
KNOWN_TO_DIFFER = re.compile(r"max_unpool2d.* torch.b?float|(bilinear|bicubic) torch.uint8")


def cases(op: Any, dtype: torch.dtype, backward: bool) -> Iterator[tuple[Callable[..., Any], list[torch.Tensor]]]:
    """Each sample as a function of its tensors."""
    for sample in op.sample_inputs("cpu", dtype, requires_grad=backward):
        leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

        def forward(*given: torch.Tensor, leaves: Any = leaves, structure: Any = structure) -> Any:
            supply = iter(given)
            filled = [next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            args, kwargs = pytree.tree_unflatten(filled, structure)
            with WithoutDropout():  # the backend's masks are not eager's; test_backend.py checks them
                return op(*args, **kwargs)

        function = gradients_of(forward, [tensor.requires_grad for tensor in tensors]) if backward else forward
        yield function, [tensor.detach() for tensor in tensors]


def check(function: Callable[..., Any], tensors: list[torch.Tensor], run: Callable[..., Any]) -> str:
    """Gives "agrees", "unsupported", "eager fails", or what went wrong."""

    def fresh() -> list[torch.Tensor]:
        return [_copy(tensor) for tensor in tensors]

    try:
        expected = function(*fresh())
    except Exception:
        return "eager fails"
    try:
        with quiet():
            got = run(function, *fresh())
    except Unsupported:
        return "unsupported"
    except Exception as error:
        in_engine = isinstance(error, warpsmith.Error) or not _fails_with_fake_tensors(function, tensors)
        return f"raises {first_line(error)}" if in_engine else "unsupported"
    try:
        assert_same(got, expected)
    except (AssertionError, ValueError, TypeError) as error:
        return "agrees" if _agrees_in_float64(got, expected, function, fresh()) else " ".join(str(error).split())[:200]
    return "agrees"


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and offset."""
    if tensor.layout != torch.strided:
        return tensor
    return tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _fails_with_fake_tensors(function: Callable[..., Any], tensors: list[torch.Tensor]) -> bool:
    """Then torch.compile breaks the graph there, and no backend sees the operator."""
    mode = new_fake_mode()
    try:
        with quiet(), mode, enable_python_dispatcher():
            function(*(fake_like(tensor, mode) for tensor in tensors))
    except Exception:
        return True
    return False


def _agrees_in_float64(got: Any, expected: Any, function: Callable[..., Any], tensors: list[torch.Tensor]) -> bool:
    """Eager PyTorch rounds after every step, so in 16 bits it may be the one that is off. Among ties it may
    choose any."""
    try:
        with StableChoices():
            exact = pytree.tree_leaves(in_float64(function, tensors))
        assert_same(
            got, [torch.empty_like(e).copy_(x) for e, x in zip(pytree.tree_leaves(expected), exact, strict=True)]
        )
    except Exception:
        return False
    return True


def sweep(name: str, dtype: torch.dtype, run: Callable[..., Any], backward: bool, most: int) -> list[tuple[int, str]]:
    """The outcome of up to `most` samples, chosen with a fixed seed, each with its number."""
    op = OPS[name]
    if name in SKIPPED or dtype not in (
        op.supported_backward_dtypes("cpu") if backward else op.supported_dtypes("cpu")
    ):
        return []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        numbered = list(enumerate(cases(op, dtype, backward)))
        random.Random(0).shuffle(numbered)
        outcomes: list[tuple[int, str]] = []
        for number, (function, tensors) in numbered[:most]:
            outcomes.append((number, check(function, tensors, run)))
            if [outcome for _, outcome in outcomes] == ["unsupported"] * 3:
                break
        return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPS))
    parser.add_argument("--simulator", action="store_true", help="compile the kernels, not only evaluate the graph")
    parser.add_argument("--vulkan", action="store_true", help="the same, for the first Vulkan device")
    parser.add_argument("--backward", action="store_true", help="compare the gradients")
    parser.add_argument("--most", type=int, default=sys.maxsize, help="samples for each operator and dtype")
    parser.add_argument(
        "--dtypes", type=lambda text: [getattr(torch, name) for name in text.split(",")], default=DTYPES
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in OPS]:
        parser.error(f"OpInfo has no operator {unknown[0]!r}")
    run = on_vulkan if options.vulkan else on_simulator if options.simulator else on_evaluator
    counts: collections.Counter[str] = collections.Counter()
    agreeing = set()
    for name, dtype in itertools.product(options.names, options.dtypes):
        outcomes = sweep(name, dtype, run, options.backward, options.most)
        wrong = [(n, outcome) for n, outcome in outcomes if outcome not in ("agrees", "unsupported", "eager fails")]
        differs = "differs, known" if KNOWN_TO_DIFFER.search(f"{name} {dtype}") else "differs"
        counts.update(differs if entry in wrong else entry[1] for entry in outcomes)
        agreeing.update(name for _, outcome in outcomes if outcome == "agrees")
        if wrong:
            print(f"{name} {dtype}: {len(wrong)} of {len(outcomes)}; sample {wrong[0][0]}: {wrong[0][1]}", flush=True)
    print(f"{dict(counts)}; {len(agreeing)} operators have samples that agree")
    if missing := [name for name in options.names if name not in agreeing]:
        print("no sample compiles:", *missing)
    return 1 if counts["differs"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
