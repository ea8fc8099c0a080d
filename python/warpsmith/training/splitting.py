"""A problem's training step as two whole graphs from tensors to tensors, which is what an export can launch."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import CheckpointPolicy

from warpsmith._engine import Unsupported
from warpsmith.frontend.lowering import probe
from warpsmith.frontend.partition import Part, Partition
from warpsmith.frontend.steps import is_alias, viewed
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.symbols import Sizes, formula_of, is_symbolic, size_arguments
from warpsmith.frontend.tracing import (
    add_call,
    aten,
    constant_of,
    fake_like,
    new_fake_mode,
    placeholders,
    results,
    trace,
)
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model
from warpsmith.tensors import obstacle
from warpsmith.training import saving
from warpsmith.training.recomputing import Halves


@dataclass(frozen=True)
class Split:
    """`forward` takes the problem's inputs, and gives its outputs and then the other tensors that are saved."""

    forward: Part
    backward: Part
    saved: list[int]  # what `backward` takes first, as places among the inputs and then the outputs of `forward`
    tangents: list[int]  # the outputs whose gradients it takes next
    gradients: list[int]  # the inputs whose gradients it gives
    sizes: Sizes | None


class Step(nn.Module):
    """The user's code with the results that an export has: each in memory of its own, and state with no gradient.
    With `only_first`, no other result has one either."""

    def __init__(self, problem: Problem, model: Model, only_first: bool = False) -> None:
        super().__init__()
        self._only_first = only_first
        self._function = problem.as_function(model)
        self._is_state = [name in problem.parameter_names for name in problem.mutated]
        self.flows: list[int] = []  # the results that have a gradient

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        with Substituting():
            returned = self._function(*tensors)
        outputs: list[torch.Tensor] = []
        for n, x in enumerate(returned, len(self._is_state) - len(returned)):
            x = x.detach() if (n >= 0 and self._is_state[n]) or (self._only_first and outputs) else x
            is_shared = x._is_view() or not x.requires_grad or any(x is other for other in (*tensors, *outputs))
            outputs.append(x.clone() if is_shared else x)
        self.flows = [n for n, x in enumerate(outputs) if x.requires_grad]
        return outputs


def split(problem: Problem, model: Model, needed: Sequence[bool], only_first: bool = False) -> Split | None:
    """For the gradients of the inputs that are `needed`. None if there are none; Unsupported says why it can't."""
    if problem.read_as_storage:
        raise Unsupported("it uses as_strided")
    mode, step = new_fake_mode(), Step(problem, model, only_first)
    sizes = Sizes(mode.shape_env) if problem.varying else None
    primals = problem.fake_inputs(mode, sizes)
    if (halves := _halves(problem, step, [fake_like(x, mode) for x in primals], needed)) is None:
        return None
    forward, backward = halves
    gradients = [n for n, node in enumerate(results(backward)) if node is not None]
    if not gradients:
        return None
    # Places count the inputs of the forward graph, then the problem's outputs, and then what the partitioner saves.
    made, end = [*placeholders(forward), *results(forward)], len(primals) + len(problem.graph.outputs)
    place_of = {node.name: n for n, node in reversed([*enumerate(made)]) if isinstance(node, fx.Node)}
    tangents = [*filter(saving.is_tangent, placeholders(backward))]
    read = [node for node in placeholders(backward) if node not in tangents and _is_read(node)]
    saved = _with_every_size([place_of[node.name] for node in read], made, sizes)
    returned = [*range(len(primals), end), *(place for place in saved if place >= end)]
    taken = [*read, *(made[place] for place in saved[len(read) :]), *tangents]
    unread = [node for node in placeholders(backward) if node not in taken]

    def forward_pass(*tensors: torch.Tensor) -> list[torch.Tensor]:
        values = [*tensors, *forward(*tensors)]
        return [values[place] for place in returned]

    def backward_pass(*arguments: Any) -> list[torch.Tensor]:
        given = dict(zip((*taken, *unread), arguments, strict=True))
        found = backward(*(given[node] for node in placeholders(backward)))
        return [found[n] for n in gradients]

    tensors, others = [node.meta["val"] for node in taken], [node.meta.get("val") for node in unread]
    return Split(
        _part(forward_pass, primals, [], mode, sizes, problem.device),
        _part(backward_pass, tensors, others, mode, sizes, problem.device),
        [len(primals) + returned.index(place) if place in returned else place for place in saved],
        step.flows,
        gradients,
        sizes,
    )


def _halves(problem: Problem, step: Step, primals: list[torch.Tensor], needed: Sequence[bool]) -> Halves | None:
    from torch._dynamo.convert_frame import compile_lock

    with compile_lock, torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as stack:
        stack.enter_context(torch._functorch.config.patch(backward_pass_autocast="off"))
        inputs = tuple(x.requires_grad_(flag) for x, flag in zip(primals, needed, strict=True))
        traced = aot_export_joint_with_descriptors(stack, step, inputs, decompositions=saving.decompositions())
        if not step.flows:
            return None
        joint = traced.graph_module
        _read_constants_from_inputs(joint, problem)
        # A view that a kernel saved would be a copy.
        for node in joint.graph.nodes:
            if viewed(node) is not node or _is_piece(node):
                node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        fakes = [node.meta["val"] for node in placeholders(joint)]
        given = fakes[: len(primals)], fakes[len(primals) :]
        return saving.partition(joint, given, with_noise=False, num_fwd_outputs=len(problem.graph.outputs))


def _is_piece(node: fx.Node) -> bool:
    """Of a split."""
    return is_alias(node) and viewed(source := node.all_input_nodes[0]) is not source


def _read_constants_from_inputs(joint: fx.GraphModule, problem: Problem) -> None:
    inputs = dict(zip(problem.traced_inputs, placeholders(joint), strict=False))
    for node in joint.graph.find_nodes(op="get_attr"):
        if name := problem.name_of_constant(constant_of(joint, node)):
            for copy in [user for user in node.users if user.target is aten.lift_fresh_copy.default]:
                copy.replace_all_uses_with(node)
                joint.graph.erase_node(copy)
            node.replace_all_uses_with(inputs[name])
            joint.graph.erase_node(node)


def _is_read(saved: fx.Node) -> bool:
    """A library's own state, such as its generator's, is saved for operators whose lowerings never read it."""

    def reads(user: fx.Node) -> bool:
        try:
            return user.op == "output" or is_symbolic(user.meta.get("val")) or saved in probe(user).reads
        except Unsupported:
            return True

    fake = saved.meta.get("val")
    return isinstance(fake, torch.Tensor) and (fake.is_floating_point() or any(map(reads, saved.users)))


def _with_every_size(kept: list[int], made: Sequence[fx.Node], sizes: Sizes | None) -> list[int]:
    """A launcher reads each size from the length of an input, so one that has it is saved if need be."""
    for symbol in sizes.symbols if sizes else ():
        having = [n for n, x in enumerate(made) if symbol in map(formula_of, getattr(x.meta.get("val"), "shape", ()))]
        kept = kept if set(kept) & set(having) else [*kept, *having[:1]]
    return kept


def _part(
    function: Callable[..., list[torch.Tensor]],
    tensors: Sequence[torch.Tensor],
    unread: Sequence[Any],
    mode: FakeTensorMode,
    sizes: Sizes | None,
    device: torch.device,
) -> Part:
    """`function` takes both lists, and the part only the first: the other has formulas of the sizes, and blanks."""
    count = len(tensors)
    if strange := [obstacle(x) or f"a tensor on {x.device}" for x in tensors if obstacle(x) or x.device != device]:
        raise Unsupported(f"it saves {strange[0]}")
    with torch.no_grad(), torch._C._DisableAutocast():
        module = trace(function, [*tensors, *unread], mode, sizes=sizes).module
    partition = Partition(module, device)
    if fallbacks := partition.fallbacks or partition.unlowered_views:
        raise Unsupported(f"warpsmith can't compile {', '.join(map(str, fallbacks))}")
    for node in placeholders(module)[count : count + len(unread)]:
        if node.users:
            with module.graph.inserting_before(min(node.users)):
                fake = node.meta["val"]
                blank = add_call(module.graph, fake, aten.zeros.default, [*fake.shape], dtype=fake.dtype, device=device)
            node.replace_all_uses_with(blank)
        module.graph.erase_node(node)
    module.recompile()
    return Part(module, placeholders(module)[:count], results(module), [*size_arguments(module.graph).values()])
