"""Has a compiled forward pass and its backward pass judged together, at the first backward call."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import Error, GradientErrors, can_judge_passes, judge_passes
from warpsmith.frontend.assumptions import reads_offsets
from warpsmith.frontend.tracing import aten, is_attention, named_arguments, placeholders, results
from warpsmith.judging.reference import in_float64, in_own_precision
from warpsmith.tensors import hint, in_layout_of

_log = logging.getLogger("warpsmith")

# Takes a list of arguments, and may empty it.
Boxed = Callable[[list[Any]], Any]

# The integers that these make of any floats are places within their operand.
_FINDERS = (aten.argmax, aten.argmin, aten.max, aten.min, aten.topk, aten.sort, aten.max_pool2d_with_indices)


class Passes:
    """Stands between AOTAutograd and the two compiled graphs. `refuse` reports why they are left to PyTorch."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        self._refuse = refuse
        self._is_due = self._is_refused = self._mutates = False
        self._calls = 0
        self._primals: list[Any] = []
        self._versions: list[int] = []

    def expect(self, forward: fx.GraphModule, backward: fx.GraphModule, mutates: bool) -> None:
        self._mutates = mutates
        # A trial's inputs have storages of their own.
        self._is_due = all(not reads_offsets(x) and all(map(_can_repeat, x.graph.nodes)) for x in (forward, backward))

    def forward(self, module: fx.GraphModule, run: Boxed, weights: Iterable[int]) -> Boxed:
        self._forward, self._run_forward, self._weights = module, run, frozenset(weights)

        def watched(arguments: list[Any]) -> Any:
            if self._is_refused:
                return in_own_precision(module, arguments)
            if self._is_due:
                self._remember(arguments)
            return run(arguments)

        return watched

    def backward(self, module: fx.GraphModule, run: Boxed) -> Boxed:
        def watched(arguments: list[Any]) -> Any:
            # The last forward call may be another module's, whose weights FSDP has freed until its own backward pass.
            if self._is_due and not any(map(_is_freed, self._primals)):
                self._backward, self._run_backward = module, run
                self._is_due = False
                primals, self._primals = self._primals, []
                with torch.no_grad(), _disable_current_modes():
                    reason = self._fault(primals, arguments)
                if reason:
                    return self._instead(f"the judge did not accept its two passes: {reason}", primals, arguments)
            return in_own_precision(module, arguments) if self._is_refused else run(arguments)

        return watched

    def _remember(self, arguments: list[Any]) -> None:
        self._calls += 1
        self._is_due = can_judge_passes(_elements(arguments))
        self._primals = list(arguments) if self._is_due else []
        self._versions = _versions(self._primals)

    def _instead(self, reason: str, primals: list[Any], arguments: list[Any]) -> Any:
        """What the compiled forward pass saved is of no use, so PyTorch runs that pass again."""
        self._is_refused = True
        self._refuse(reason)
        if self._calls > 1 or self._mutates or _versions(primals) != self._versions:
            raise Error(f"a graph was compiled, but {reason}; run the step again, and PyTorch will compute it")
        return self._gradients(*self._in_pytorch(in_own_precision), primals, arguments)

    def _in_pytorch(self, run: Callable[[fx.GraphModule, list[Any]], Any]) -> tuple[Boxed, Boxed]:
        return lambda given: run(self._forward, given), lambda given: run(self._backward, given)

    def _gradients(self, forward: Boxed, backward: Boxed, primals: list[Any], arguments: Sequence[Any]) -> Any:
        """`arguments` are those of a backward call, of which only the output gradients count."""
        made = zip(results(self._forward), forward(list(primals)), strict=True)
        saved = {node.name: value for node, value in made if isinstance(node, fx.Node)}
        given = zip(placeholders(self._backward), arguments, strict=True)
        return backward([x if _is_tangent(node) else saved[node.name] for node, x in given])

    def _fault(self, primals: list[Any], arguments: list[Any]) -> str | None:
        values = [node.meta.get("val") for module in (self._forward, self._backward) for node in module.graph.nodes]
        if not can_judge_passes(max(_elements(arguments), _elements(pytree.tree_leaves(values)))):
            _log.debug("the two passes are too large to judge together")
            return None
        drawn = [n not in self._weights and _can_draw(x) for n, x in enumerate(primals)]
        if _may_fault(self._forward, drawn) or any(map(_asserts, self._backward.graph.nodes)):
            drawn = [False] * len(primals)

        def run(deviation: float, mean: float, seed: int) -> list[GradientErrors]:
            def gradients(forward: Boxed, backward: Boxed) -> Any:
                inputs = [_copy(x) for x in trial] if self._mutates else trial
                return self._gradients(forward, backward, inputs, seeds)

            generator = functools.cache(lambda device: torch.Generator(device).manual_seed(seed))
            trial = [
                _drawn(x, deviation, mean, generator) if draws else x for x, draws in zip(primals, drawn, strict=True)
            ]
            given = zip(placeholders(self._backward), arguments, strict=True)
            seeds = [_output_gradient(x, generator) if _is_tangent(node) else None for node, x in given]
            exact, eager = (gradients(*self._in_pytorch(way)) for way in (in_float64, in_own_precision))
            found = zip(exact, gradients(self._run_forward, self._run_backward), eager, strict=True)
            return [_errors(*each) for each in found if _is_float(each[0])]

        def attempt(deviation: float, mean: float, seed: int) -> list[GradientErrors]:
            try:
                return run(deviation, mean, seed)
            except Exception as error:
                # Such as a matrix that has no factors, or output gradients from a call with other sizes. What is wrong
                # with the call itself is raised when it runs.
                _log.debug("a trial of the two passes says nothing: %s", error)
                return []

        return judge_passes(attempt, any(drawn))


def _is_tangent(node: fx.Node) -> bool:
    return node.name.startswith("tangents")


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_freed(value: Any) -> bool:
    """Whether its storage was resized to nothing. PyTorch's operators read such a tensor without a check."""
    is_strided = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_strided and value.numel() > 0 and value.untyped_storage().nbytes() == 0


def _elements(values: Iterable[Any]) -> int:
    shapes = (map(hint, x.shape) for x in values if isinstance(x, torch.Tensor))
    return sum(math.prod(1 if size is None else size for size in shape) for shape in shapes)


def _versions(values: Iterable[Any]) -> list[int]:
    return [x._version for x in values if isinstance(x, torch.Tensor) and not x.is_inference()]


def _can_repeat(node: fx.Node) -> bool:
    """Whether running it once more has no effect, and gives the same."""
    op = node.target
    if not isinstance(op, OpOverload):
        return not isinstance(op, torch._ops.OperatorBase)
    draws = named_arguments(node).get("dropout_p") if is_attention(op) else torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace in ("aten", "prims") and not draws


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
