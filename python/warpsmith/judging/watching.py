"""What a closely watched call adds: poisoned allocations, a profile, and a look at the autograd graph."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from warpsmith._engine import CallReport
from warpsmith.simulating.triton_launches import loaded_kernels


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """In its deterministic mode, PyTorch fills what `torch.empty` gives with NaN or the largest integer."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])


def has_own_backward(differentiate: Callable[[], tuple[list[Any], dict[str, torch.Tensor]]]) -> bool:
    """Whether the autograd graph has a node that the candidate defined, and can be run."""
    try:
        results, leaves = differentiate()
    except Exception:
        return False
    results = [result for result in results if getattr(result, "grad_fn", None) is not None]
    pending, seen = [result.grad_fn for result in results], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    if not any(
        isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name() for node in seen
    ):
        return False
    try:
        torch.autograd.grad(
            results, list(leaves.values()), [torch.ones_like(out) for out in results], allow_unused=True
        )
    except Exception as error:
        return not isinstance(error, NotImplementedError) and "no autograd formula" not in str(error)
    return True


def _calls_atomics(text: str) -> bool:
    """Of an extension's kernels only the source can be seen."""
    code = re.sub(r"/\*.*?\*/|(//|#(?!define))[^\n]*", "", text, flags=re.DOTALL)
    return re.search(r"\b(gpuA|a)tomic[A-Z]\w*\s*\(|\b(atom|red)\.\w+\.\w+|\bfetch_add\s*\(", code) is not None


def note_kernels(run: Callable[[], Any], text: str, report: CallReport) -> None:
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=activities) as profile:
        run()
        torch.cuda.synchronize()
    events = profile.events()
    operators = {k.name: event.name for event in events if event.name.startswith("aten::") for k in event.kernels}
    for event in events:
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation:
            report.add_kernel(event.name, operators.get(event.name, ""), event.time_range.elapsed_us())
    report.uses_atomics = _calls_atomics(text)
    for kernel in loaded_kernels:
        report.add_code(kernel.name, kernel.asm["ptx"], kernel.n_regs, 4 * kernel.n_spills, kernel.metadata.shared)
