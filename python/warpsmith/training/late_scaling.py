"""Lets a forward pass make the gradients of a linear layer before a loss, so that its logits are never saved.

Those gradients are linear in the loss's own, which is one number. They are computed for 1, and multiplied by that
number afterwards. The partitioner then finds them cheaper to save than the logits, and the engine makes them in waves.
"""

import math
from collections.abc import Iterable

import torch
from torch import fx

from warpsmith._engine import count_waves
from warpsmith.frontend.steps import is_alias
from warpsmith.frontend.tracing import aten
from warpsmith.training.cheaper_saves import beside, is_fixed

_MEAN, _SUM = 1, 2  # as a loss's `reduction`
# In float16, a gradient needs the loss scale to stay in range.
_WIDE_RANGE = (torch.bfloat16, torch.float32, torch.float64)

_LINEAR_IN_FIRST = (
    aten._to_copy.default,
    aten._unsafe_view.default,
    aten.clone.default,
    aten.div.Scalar,
    aten.div.Tensor,
    aten.mul.Scalar,
    aten.neg.default,
    aten.nll_loss_backward.default,
    aten.sum.dim_IntList,
)
_LINEAR_IN_EITHER = (aten.mm.default, aten.mul.Tensor)
_LINEAR_IN_BOTH = (aten.add.Tensor, aten.sub.Tensor)


def scale_gradients_late(joint: fx.GraphModule, tangents: Iterable[fx.Node]) -> set[fx.Node]:
    """Gives the steps that no longer need a gradient."""
    matmuls = [node for node in joint.graph.nodes if node.target in (aten.mm.default, aten.addmm.default)]
    sizes = {node.meta["val"].numel() for node in matmuls if _is_taken_in_waves(node)}
    for loss in joint.graph.find_nodes(op="call_function", target=aten.nll_loss_backward.default):
        if _size_of(loss) in sizes and loss.args[3] is None and loss.args[4] == _MEAN:
            _divide_first(loss)
    sources, early = set(tangents), set[fx.Node]()
    backward = _made_from(sources, joint.graph.nodes)
    for matmul in matmuls:
        for operand in matmul.all_input_nodes:
            if operand in backward and _size_of(operand) in sizes and (found := _linear_work(operand, backward)):
                _scale_late(*found, _size_of(operand))
                backward = _made_from(sources, joint.graph.nodes)
                early |= found[1]
    return early


def _made_from(sources: Iterable[fx.Node], nodes: Iterable[fx.Node]) -> set[fx.Node]:
    """The `sources`, and those of the `nodes`, which are in order, that depend on them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _size_of(node: fx.Node) -> int | None:
    value = node.meta.get("val")
    return value.numel() if isinstance(value, torch.Tensor) and is_fixed(value) else None


def _is_taken_in_waves(matmul: fx.Node) -> bool:
    result, right = matmul.meta["val"], matmul.all_input_nodes[-1].meta["val"]
    return (
        is_fixed(result)
        and is_fixed(right)
        and count_waves(len(result), result.shape[1], len(right), result.itemsize) > 1
    )


def _divide_first(loss: fx.Node) -> None:
    """The count of a mean joins the loss's gradient, so that no wave waits for it."""
    add, (gradient, *_, count) = beside(loss), loss.args
    with loss.graph.inserting_before(loss):
        share = add(aten.div.Tensor, gradient, count)
        loss.update_arg(0, add(aten.masked_fill.Scalar, share, add(aten.eq.Scalar, count, 0), 0))
    loss.update_arg(4, _SUM)


def _is_linear(node: fx.Node, backward: set[fx.Node]) -> bool:
    """In its arguments that come from a gradient."""
    places = [place for place, x in enumerate(node.args) if isinstance(x, fx.Node) and x in backward]
    if getattr(node.meta.get("val"), "dtype", None) not in _WIDE_RANGE or node.kwargs.get("rounding_mode"):
        return False
    if node.target is aten.where.self:
        return len(places) == 1 and places != [0] and _is_zero(node.args[3 - places[0]])
    if node.target is aten.masked_fill.Scalar:
        return places == [0] and node.args[2:] == (0,)
    if node.target in _LINEAR_IN_EITHER:
        return len(places) == 1
    if node.target in _LINEAR_IN_BOTH:
        return places == [0, 1]
    return places == [0] and (node.target in _LINEAR_IN_FIRST or is_alias(node))


def _is_zero(value: object) -> bool:
    return isinstance(value, fx.Node) and value.target is aten.scalar_tensor.default and value.args == (0,)


def _linear_work(wide: fx.Node, backward: set[fx.Node]) -> tuple[fx.Node, set[fx.Node]] | None:
    """The one number that `wide` is a multiple of, and the steps from it to the readers of all that is as large."""
    numbers, steps, pending = set[fx.Node](), set[fx.Node](), [wide]
    while pending or len(numbers) > 1:
        if not pending:  # those of two losses have a source in common
            numbers.remove(node := max(numbers))
        elif (node := pending.pop()) in steps:
            continue
        elif _size_of(node) == 1 and node.meta["val"].ndim == 0:
            numbers.add(node)
            continue
        if not _is_linear(node, backward):
            return None
        steps.add(node)
        pending += filter(backward.__contains__, node.all_input_nodes)
        pending += node.users if _size_of(node) == _size_of(wide) else ()
    return numbers.pop(), steps


def _scale_late(number: fx.Node, steps: set[fx.Node], logit_count: int | None) -> None:
    graph, fake, order = number.graph, number.meta["val"], sorted(steps)
    with graph.inserting_before(order[0]), fake.fake_mode:
        one = graph.call_function(aten.scalar_tensor.default, (1,), {"dtype": fake.dtype, "device": fake.device})
        one.meta["val"] = torch.ones_like(fake)
    costly = _made_from((step for step in steps if _size_of(step) == logit_count), order)
    actual = {number: number}  # the steps before the logits' gradient are cheap, and run again on the number itself
    spoiled: list[fx.Node] = []
    for step in order:
        others = [user for user in step.users if user not in steps]
        with graph.inserting_before(step):
            if step not in costly:
                actual[step] = graph.node_copy(step, lambda x: actual.get(x, x))
            elif step.target is aten.nll_loss_backward.default and (gradient := actual.get(step.all_input_nodes[0])):
                spoiled.append(_spoiled_tokens(step, gradient))
        step.replace_input_with(number, one)
        if others:
            with graph.inserting_before(min(others)):
                scaled = actual.get(step) or _scaled(step, number, spoiled)
            for user in others:
                user.replace_input_with(step, scaled)


def _spoiled_tokens(loss: fx.Node, gradient: fx.Node) -> fx.Node:
    """Those that have a target, and a gradient that is not finite."""
    add = beside(loss)
    is_finite = add(aten.lt.Scalar, add(aten.abs.default, gradient), math.inf)
    has_target = add(aten.ne.Scalar, loss.args[2], loss.args[5])
    return add(aten.logical_and.default, has_target, add(aten.logical_not.default, is_finite))


def _scaled(step: fx.Node, number: fx.Node, spoiled: list[fx.Node]) -> fx.Node:
    """Eager mode multiplies nothing for an ignored token, so a zero stays one unless a `spoiled` token adds to it.
    Elsewhere, an infinity meets its negative in eager mode's sums."""
    add, dtype = beside(step), step.meta["val"].dtype
    widened = add(aten._to_copy.default, step, dtype=torch.promote_types(dtype, torch.float32))
    factor = add(aten.masked_fill.Scalar, number, add(aten.isinf.default, number), math.nan)
    stays = add(aten.eq.Scalar, widened, 0)
    for tokens in spoiled:
        by_rows = _has_a_row_for_each(step, tokens)
        reached = add(aten.unsqueeze.default, tokens, 1) if by_rows else add(aten.any.default, tokens)
        stays = add(aten.logical_and.default, stays, add(aten.logical_not.default, reached))
    scaled = add(aten.masked_fill.Scalar, add(aten.mul.Tensor, widened, factor), stays, 0)
    return add(aten._to_copy.default, scaled, dtype=dtype)


def _has_a_row_for_each(step: fx.Node, tokens: fx.Node) -> bool:
    """As the input's gradient has. That of the weights is made from a transposed operand."""
    left = step.all_input_nodes[0].meta["val"]
    return step.target is aten.mm.default and left.shape[:1] == tokens.meta["val"].shape and left.is_contiguous()
