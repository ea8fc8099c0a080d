"""Graphs with gradients, mutations or tensor subclasses, which go through AOTAutograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.utils import _pytree as pytree

from warpsmith.backend.aliases import (
    return_views_of_arguments,
    with_eager_detaching,
    with_eager_versions,
    with_eager_views,
)
from warpsmith.backend.dynamic import Unknowns
from warpsmith.backend.options import Options, device_of, report_whole, whole_in_pytorch
from warpsmith.backend.switches import BySwitches
from warpsmith.backend.versions import specializing
from warpsmith.frontend import assumptions
from warpsmith.frontend.tracing import bracket_numbers, placeholders, results, without_collections
from warpsmith.tensors import storage_of

# AOTAutograd's kinds of result that are neither an argument nor a view of one.
_COMPUTED = ("non_alias", "unsafe_view_alias", "alias_of_intermediate_save_as_output")


def needs_aot_autograd(module: fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    """AOTAutograd costs time at the start and at every call, so a graph that needs none of its services skips it."""
    tensors = [example for example in example_inputs if isinstance(example, torch.Tensor)]
    if any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors):
        return True
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    written = assumptions.written_storages(module)
    for node in module.graph.nodes:
        target = node.target
        if node.op == "placeholder":
            if storage_of(node) in written or getattr(node.meta.get("example_value"), "_version", 0) > 0:
                return True
        elif node.op in ("get_attr", "call_module"):
            # Tensors that the graph holds itself, which may be mutated or need gradients.
            return True
        elif isinstance(target, OpOverload | OpOverloadPacket):
            if not str(target).startswith("aten."):
                return True
        elif isinstance(target, HigherOrderOperator) or target in ("item", torch._C._set_grad_enabled):
            return True
    return False


def through_aot_autograd(
    module: fx.GraphModule, example_inputs: Sequence[Any], options: Options
) -> tuple[Callable[..., Any], list[assumptions.Check]]:
    """The compiled function, and what it assumes of a call because it was traced once, with the examples."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor import config as inductor_config

    from warpsmith.backend import scalars, unused
    from warpsmith.backend.passes import Passes
    from warpsmith.backend.retaining import without_partial_gradients
    from warpsmith.training import saving

    written: list[bool] = []
    trains = False
    forwards, unused_results = [module], unused.UnusedResults()
    may_prune, tangents = unused.may_prune(module), dict[int, int]()
    tracked: list[int] = []  # the results that lead to the compiled function's own autograd node
    passes = Passes(lambda reason: report_whole(reason, options))

    def partition(joint: fx.GraphModule, inputs: Any, **more: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        nonlocal trains
        trains = True
        halves = saving.partition(joint, inputs, with_noise=options.compiles_noise, **more)
        tangents.clear()
        tangents.update(unused.places_of_tangents(*halves))
        if device_of(joint, options) is not None:
            passes.expect(*halves, bool(saving.mutated_inputs(joint)))
        return halves

    def compile_forward(traced: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        bracket_numbers(traced)
        metadata = _aot_metadata()
        written.extend(each.mutates_data for each in (metadata.input_info if metadata else ()))
        if metadata and not any(each.requires_grad for each in metadata.input_info):
            first = len(metadata.tokens) + metadata.num_mutated_inp_runtime_indices
            kinds = enumerate((each.output_type.name for each in metadata.output_info), first)
            return_views_of_arguments(traced, [n for n, kind in kinds if kind in ("is_input", "alias_of_input")])
        outputs = enumerate(metadata.output_info if metadata else ())
        tracked[:] = [n for n, each in outputs if each.requires_grad and each.output_type.name in _COMPUTED]
        forwards.append(traced)
        weights = metadata.static_input_indices if metadata else ()
        # A forward pass ends with all that it saves, so its workspace should be gone by then.
        expiring = () if trains else None
        versions = BySwitches(functools.partial(specializing, traced, options, weights, expiring, Unknowns(traced)))
        return _boxed(passes.forward(traced, lambda arguments: versions.current().take(arguments), weights))

    def compile_backward(traced: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        bracket_numbers(traced)
        _aot_metadata()
        has_gradient, unknowns = _depends_on_inputs(forwards[-1], traced), Unknowns(traced)
        expiring = saving.expiring(forwards[-1], traced)

        @functools.cache
        def without(zeros: frozenset[int]) -> Callable[[list[Any]], Any]:
            pruned = unused.without(traced, zeros) if zeros else traced
            compiled = passes.backward(pruned, _compile_backward(options, pruned, unknowns, expiring))
            return unused.with_zeros_for_hooks(compiled, forwards[-1], traced, pruned) if zeros else compiled

        def run(arguments: list[Any]) -> Any:
            # AOTAutograd raises only if it happens to have saved a tensor that needs a gradient.
            creates_graph = torch.is_grad_enabled() or unused_results.creates_graph
            if has_gradient and creates_graph and not any(getattr(x, "requires_grad", False) for x in arguments):
                raise RuntimeError("the gradient of a compiled function has no gradient: create_graph must be False")
            return without(unused_results.take(tangents if may_prune else {}))(arguments)

        return _boxed(run)

    backend = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=compile_backward,
        partition_fn=partition,
        decompositions=scalars.decompositions() | (saving.decompositions() if torch.is_grad_enabled() else {}),
        keep_inference_input_mutations=True,
    )
    # The backward pass is not under the forward's autocast, and a draw that nothing uses still moves the generator on.
    with (
        torch._functorch.config.patch(backward_pass_autocast="off"),
        inductor_config.patch(fallback_random=True),
        without_collections(),
    ):
        compiled = _without_guards_on_intermediates(backend)(module, example_inputs)
    if tangents and tracked:
        compiled = unused_results.watching(compiled, tracked[0])
    for fix in (with_eager_views, with_eager_versions, with_eager_detaching, without_partial_gradients):
        compiled = fix(module, compiled)

    checks = [assumptions.same_offsets(example_inputs)] if any(map(assumptions.reads_offsets, forwards)) else []
    # AOTAutograd puts the module's own tensors first, and makes one argument of several that overlap.
    own = len([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    written = written[own:]
    merged = any(written) and len(written) != len(example_inputs)
    if merged:
        # AOTAutograd adds its guards again when Dynamo calls a piece with fake tensors.
        compiled = _without_guards_on_intermediates(compiled)
        checks = [assumptions.same_aliasing(example_inputs)]
    # Its result for an overlap is right where eager mode has one, but eager mode may refuse the overlap.
    if any(written) and (options.fallback or not merged):
        checks.append(assumptions.apart([True] * len(example_inputs) if merged else written))
    return compiled, checks


def _depends_on_inputs(forward: fx.GraphModule, backward: fx.GraphModule) -> bool:
    """Whether the backward pass reads a value that has a gradient of its own."""
    inputs, gradients = placeholders(forward), results(backward)
    # With effects or subclasses the two need not line up, and then any input may have one.
    moving = {x for n, x in enumerate(inputs) if len(inputs) != len(gradients) or gradients[n] is not None}
    for node in forward.graph.nodes:
        if not moving.isdisjoint(node.all_input_nodes):
            moving.add(node)
    names = {node.name for node in moving}
    saved = (node.meta.get("val") for node in placeholders(backward) if node.name in names)
    return any(isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()) for x in saved)


def _compile_backward(
    options: Options, traced: fx.GraphModule, unknowns: Unknowns, expiring: list[int]
) -> Callable[[list[Any]], Any]:
    tangents = [place for place, node in enumerate(placeholders(traced)) if node.name.startswith("tangents")]
    versions = BySwitches(functools.partial(specializing, traced, options, expiring=expiring, unknowns=unknowns))
    in_pytorch = whole_in_pytorch(traced, options)

    def run(arguments: list[Any]) -> Any:
        # Nothing guards the gradients that autograd hands over.
        for place in tangents:
            arguments[place] = assumptions.materialized(arguments[place])
        if reason := assumptions.any_not_plain([arguments[place] for place in tangents]):
            return in_pytorch(reason, arguments)
        return versions.current().take(arguments)

    return run


def _aot_metadata() -> Any:
    context = torch._guards.TracingContext.try_get()
    metadata = context.fw_metadata if context else None
    if metadata:
        # A saved tensor is written over only if nothing else holds it, so a retained graph may always be run again.
        metadata.bw_donated_idxs = []
    return metadata


def _without_guards_on_intermediates(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under DistributedDataParallel, Dynamo cuts a graph into pieces, and has no source for what one hands to the next.
    It fails on AOTAutograd's guards on how those overlap, which each call is checked for anyway."""

    def run(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        finally:
            if context := torch._guards.TracingContext.try_get():
                guards = context.guards_context.aotautograd_guards
                guards[:] = [guard for guard in guards if None not in pytree.tree_leaves(vars(guard))]

    return run


def _boxed(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    function._boxed_call = True  # type: ignore[attr-defined]
    return function
