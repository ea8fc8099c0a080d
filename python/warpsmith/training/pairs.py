"""Runs a forward pass and its backward pass together, for the judge to compare their gradients with a reference's."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith._engine import GradientErrors, can_judge_passes, judge_passes
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.tracing import aten, placeholders
from warpsmith.judging.reference import in_float64, in_own_precision, with_memory
from warpsmith.tensors import hint, in_layout_of
from warpsmith.user_code import first_line

_log = logging.getLogger("warpsmith")

# The integers that these make of any floats are places within their operand.
_FINDERS = (aten.argmax, aten.argmin, aten.max, aten.min, aten.topk, aten.sort, aten.max_pool2d_with_indices)
_TF32_OPERANDS = {
    aten.convolution: ("convolution", (0, 1)),
    aten.convolution_backward: ("convolution", (0, 1, 2)),
    **dict.fromkeys((aten.mm, aten.bmm), ("matmul", (0, 1))),
    **dict.fromkeys((aten.addmm, aten.baddbmm), ("matmul", (1, 2))),
}


class _UsingTf32(TorchDispatchMode):
    """Eager mode may skip TF32 where it is allowed. Its error is then no measure of the kernels', whose rounding sends
    near ties at a ReLU or a pooling the other way."""

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        switch, operands = _TF32_OPERANDS.get(func.overloadpacket, ("", ()))
        if switch and getattr(Tf32.current(), switch):
            args = [_in_tf32(x) if n in operands and x.dtype == torch.float32 else x for n, x in enumerate(args)]
        return with_memory(func)(*args, **(kwargs or {}))


def _in_tf32(x: torch.Tensor) -> torch.Tensor:
    fraction, exponent = x.frexp()
    return fraction.mul_(2048).round_().div_(2048).ldexp_(exponent)


class PairVerdict(NamedTuple):
    fault: str | None = None
    not_judged: str | None = None  # why, if no trial said anything


@dataclass(frozen=True)
class Pair:
    """`compiled` maps the forward pass's inputs and the outputs' gradients to the inputs' gradients. So does
    `reference`, which first takes `in_float64` or `in_own_precision`."""

    forward: fx.GraphModule
    backward: fx.GraphModule
    compiled: Callable[[list[Any], list[Any]], Sequence[Any]]
    reference: Callable[[Callable[..., Any], list[Any], list[Any]], Sequence[Any]]
    weights: Collection[int]  # the places of the inputs that keep their values
    mutates: bool = False

    def judge(self, primals: Sequence[Any], tangents: Sequence[Any]) -> PairVerdict:
        """On inputs and gradients like these."""
        values = [node.meta.get("val") for module in (self.forward, self.backward) for node in module.graph.nodes]
        if not can_judge_passes(elements_in(pytree.tree_leaves(values))):
            return PairVerdict(not_judged="they are too large")
        drawn = [n not in self.weights and _can_draw(x) for n, x in enumerate(primals)]
        if _may_fault(self.forward, drawn) or any(map(_asserts, self.backward.graph.nodes)):
            drawn = [False] * len(primals)
        failures: list[str | None] = []

        def attempt(deviation: float, mean: float, seed: int) -> list[GradientErrors]:
            generator = functools.cache(lambda device: torch.Generator(device).manual_seed(seed))
            try:
                given = zip(primals, drawn, strict=True)
                inputs = [_drawn(x, deviation, mean, generator) if draws else x for x, draws in given]
                errors = self._trial(inputs, [_output_gradient(x, generator) for x in tangents])
            except Exception as error:
                # Such as a matrix that has no factors, or output gradients from a call with other sizes. What is wrong
                # with the call itself is raised when it runs.
                _log.debug("a trial of the two passes says nothing: %s", error)
                failures.append(f"the trials failed with {first_line(error)}")
                return []
            failures.append(None)
            return errors

        fault = judge_passes(attempt, any(drawn))
        return PairVerdict(fault, failures[0] if all(failures) else None)

    def _trial(self, primals: list[Any], tangents: list[Any]) -> list[GradientErrors]:
        def inputs() -> list[Any]:
            return [_copy(x) for x in primals] if self.mutates else primals

        exact = self.reference(in_float64, inputs(), tangents)
        with _UsingTf32():
            eager = self.reference(in_own_precision, inputs(), tangents)
        found = zip(exact, self.compiled(inputs(), tangents), eager, strict=True)
        return [_errors(*each) for each in found if _is_float(each[0])]


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def elements_in(values: Iterable[Any]) -> int:
    shapes = (map(hint, x.shape) for x in values if isinstance(x, torch.Tensor))
    return sum(math.prod(1 if size is None else size for size in shape) for shape in shapes)


def _asserts(node: fx.Node) -> bool:
    """On a GPU, a failed assertion ends the CUDA context."""
    return any(word in str(node.target) for word in ("_assert_async", "binary_cross_entropy."))


def _may_fault(module: fx.GraphModule, drawn: Sequence[bool]) -> bool:
    """Whether other floats in the inputs `drawn` could give a bad index or fail an assertion."""
    moved = set(itertools.compress(placeholders(module), drawn))
    for node in module.graph.nodes:
        if node.op != "call_function" or moved.isdisjoint(node.all_input_nodes):
            continue
        moved.add(node)
        value = node.meta.get("val")
        is_integer = isinstance(value, torch.Tensor) and not value.is_floating_point() and value.dtype != torch.bool
        # An item of several results is a place, or a library's own state.
        is_made = isinstance(node.target, OpOverload) and node.target.overloadpacket not in _FINDERS
        narrows = node.target is aten._to_copy.default and not _is_float(node.all_input_nodes[0].meta.get("val"))
        if _asserts(node) or (is_integer and is_made and not node.target.is_view and not narrows):
            return True
    return False


def _copy(like: Any) -> Any:
    if not isinstance(like, torch.Tensor) or like.numel() == 0:
        return like
    memory, view = in_layout_of(like)
    memory.copy_(like.as_strided(memory.shape, [1]))
    return view


def _can_draw(value: Any) -> bool:
    """A single number is a setting, such as a temperature."""
    return _is_float(value) and value.numel() > 1


def _drawn(like: Any, deviation: float, mean: float, generator: Callable[[torch.device], torch.Generator]) -> Any:
    if not _can_draw(like):
        return like
    magnitude = like.float().nan_to_num(0, 0, 0).square().mean().sqrt().clamp(max=1).item() or 1
    memory, view = in_layout_of(like)
    normal = torch.randn(memory.shape, generator=generator(like.device), dtype=torch.float32, device=like.device)
    memory.copy_((normal * deviation + mean) * magnitude)
    return view


def _output_gradient(like: Any, generator: Callable[[torch.device], torch.Generator]) -> Any:
    """A loss's own may be a loss scale at which eager mode overflows, and that would leave nothing to compare."""
    return torch.ones_like(like) if _is_float(like) and like.numel() == 1 else _drawn(like, 1, 0, generator)


def _errors(exact: torch.Tensor, ours: torch.Tensor, eager: torch.Tensor) -> GradientErrors:
    counts = exact.isfinite() & eager.isfinite()
    sums = (float(x.abs().where(counts, 0).sum()) for x in (exact, ours.double() - exact, eager.double() - exact))
    return GradientErrors(*sums)
