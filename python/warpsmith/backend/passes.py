"""Has a compiled forward pass and its backward pass judged together, at the first backward call."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import Error, can_judge_passes
from warpsmith.frontend import recurrent
from warpsmith.frontend.assumptions import reads_offsets
from warpsmith.frontend.tracing import is_attention, named_arguments, placeholders, results
from warpsmith.judging.reference import in_own_precision
from warpsmith.training.pairs import Pair, elements_in
from warpsmith.training.saving import is_tangent

_log = logging.getLogger("warpsmith")

# Takes a list of arguments, and may empty it.
Boxed = Callable[[list[Any]], Any]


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
        self._is_due = can_judge_passes(elements_in(arguments))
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
        return backward([x if is_tangent(node) else saved[node.name] for node, x in given])

    def _fault(self, primals: list[Any], arguments: list[Any]) -> str | None:
        if not can_judge_passes(elements_in(arguments)):
            return None
        pair = Pair(
            self._forward,
            self._backward,
            functools.partial(self._gradients, self._run_forward, self._run_backward),
            lambda way, *given: self._gradients(*self._in_pytorch(way), *given),
            self._weights,
            self._mutates,
        )
        given = zip(placeholders(self._backward), arguments, strict=True)
        verdict = pair.judge(primals, [x if is_tangent(node) else None for node, x in given])
        if verdict.not_judged:
            _log.debug("the two passes are not judged together: %s", verdict.not_judged)
        return verdict.fault


def _is_freed(value: Any) -> bool:
    """Whether its storage was resized to nothing. PyTorch's operators read such a tensor without a check."""
    is_strided = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_strided and value.numel() > 0 and value.untyped_storage().nbytes() == 0


def _versions(values: Iterable[Any]) -> list[int]:
    return [x._version for x in values if isinstance(x, torch.Tensor) and not x.is_inference()]


def _can_repeat(node: fx.Node) -> bool:
    """Whether running it once more has no effect, and gives the same."""
    op = node.target
    if not isinstance(op, OpOverload):
        return not isinstance(op, torch._ops.OperatorBase)
    draws = named_arguments(node).get("dropout_p") if is_attention(op) else torch.Tag.nondeterministic_seeded in op.tags
    return (op.namespace in ("aten", "prims") or op in recurrent.OPERATORS) and not draws
