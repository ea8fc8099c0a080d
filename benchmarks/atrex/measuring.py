"""Holds a contender to the suite's own reference, and times it. It runs in a process that run.py can replace."""

import functools
import gc
import math
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
from operators import Case, Function
from rewritten import REWRITTEN
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith.devices import open_device
from warpsmith.problems.problem import from_callable
from warpsmith.user_code import first_line

# The suite's own test. Many of its results are smaller than that absolute tolerance, so their 2-norm is held too.
ABSOLUTE, RELATIVE = 1e-2, 5e-2
MOST_ERROR = 2e-2
_PIECE = 1 << 24
_SLOW_SECONDS = 0.05
_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32, "fp8_e4m3": torch.float8_e4m3fn}


def difference(got: Any, expected: Any) -> str | None:
    """How a result fails to be the reference's, if it does."""
    ours, theirs = ({pytree.keystr(k): x for k, x in pytree.tree_leaves_with_path(each)} for each in (got, expected))
    if ours.keys() != theirs.keys():
        return f"its results are {sorted(ours)}, not {sorted(theirs)}"
    for key, wanted in theirs.items():
        found, outside, error, size = ours[key], 0, 0.0, 0.0
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            return f"result{key} is {found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        tolerance = (RELATIVE, ABSOLUTE) if wanted.is_floating_point() else (0, 0)
        for pair in zip(found.flatten().split(_PIECE), wanted.flatten().split(_PIECE), strict=True):
            x, y = (piece.double() for piece in pair)
            outside += int((~torch.isclose(y, x, *tolerance)).sum())
            error += float(torch.where(x == y, 0, x - y).square().sum())
            size += float(y.nan_to_num(0, 0, 0).square().sum())
        if outside or not error <= MOST_ERROR**2 * size:
            norm = math.sqrt(error / size) if size else math.inf
            return f"result{key} is off by {norm:.2g} in norm; {outside} of {wanted.numel()} are out of tolerance"
    return None


def microseconds(call: Callable[[], Any]) -> float:
    """By the suite's own timer, which empties L2 before each call. It makes eight calls or more, too many if slow."""
    from triton.testing import do_bench

    torch.cuda.synchronize()
    began = time.perf_counter()
    call()
    torch.cuda.synchronize()
    if (seconds := time.perf_counter() - began) > _SLOW_SECONDS:
        return seconds * 1e6
    return 1e3 * do_bench(call, warmup=10, rep=40, return_mode="median")


@functools.cache
def _rates(device: str, dtype: str) -> tuple[float, float]:
    """The card's peak bytes and operations in a microsecond, as the judge's roofline has them."""
    x = torch.empty(256, 256, dtype=_TYPES[dtype], device="cpu")
    graph = from_callable(lambda a, b: a.float() @ b.float().mT if x.itemsize == 1 else a @ b, (x, x.clone())).graph
    roofline = _engine.roofline_of(graph, open_device(device))
    moving, multiplying = roofline["memory_microseconds"], roofline["compute_microseconds"]
    return (2 * x.nbytes + x.numel() * (4 if x.itemsize == 1 else x.itemsize)) / moving, 2 * 256**3 / multiplying


def roofline_microseconds(case: Case, device: str) -> float:
    flops, moved = case.work()
    return max(moved / _rates(device, "bf16")[0], sum(n / _rates(device, dtype)[1] for dtype, n in flops.items()))


@functools.lru_cache(maxsize=1)
def _room_for(_name: str) -> dict[str, Any]:
    """What a case's contenders share. The last case's goes before the next one's is made."""
    return {}


def _functions(case: Case, contender: str, device: str, budget: float) -> list[Function]:
    """The fastest that is right counts."""
    if contender == "eager":
        both_forms = case.operator in REWRITTEN and device == "cuda"
        return [case.through(lambda function: function), *[case.reference()] * both_forms]
    torch.compiler.reset()
    ours = {"backend": "warpsmith", "options": {"fallback": False, "device": device, "budget": budget}}
    settings = {"fullgraph": True, **ours} if contender == "warpsmith" else {}
    return [case.through(functools.partial(torch.compile, dynamic=False, **settings))]


def measure(case: Case, contender: str, device: str, budget: float) -> dict[str, Any]:
    """Nothing is timed on the simulator."""
    shared = _room_for(case.name)
    gc.collect()
    torch.cuda.empty_cache()
    if not shared:
        try:
            inputs = case.inputs("cpu" if device == "sim" else device)
            shared |= {"expected": case.reference()(**inputs), "inputs": inputs}
        except Exception as error:
            return {"failed": f"the reference fails with {first_line(error)}"}
    times, failures = [], []
    for function in _functions(case, contender, device, budget):
        call = functools.partial(function, **shared["inputs"])
        try:
            if wrong := difference(call(), shared["expected"]):
                failures.append(wrong)
            else:
                times.append(microseconds(call) if device == "cuda" else None)
        except Exception as error:
            failures.append(first_line(getattr(error, "inner_exception", error))[:400])
    if not times:
        return {"failed": failures[0]}
    return {"microseconds": min(times), "roofline": roofline_microseconds(case, device)} if device == "cuda" else {}


def serve(channel: Connection, device: str, budget: float) -> None:
    """Names the card, and then answers each task with its result and whether it can take another."""
    torch.set_grad_enabled(False)
    channel.send(_engine.card_of(open_device(device))[0])
    while True:
        result = measure(*channel.recv(), device, budget)
        try:
            if device == "cuda":
                torch.cuda.synchronize()
        except RuntimeError:  # a kernel has ended the context
            channel.send((result, False))
            return
        channel.send((result, True))
