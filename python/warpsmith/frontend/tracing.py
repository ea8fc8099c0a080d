"""Runs a function on fake tensors and records its ATen operators, with nothing allocated."""

import contextlib
import gc
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx._lazy_graph_module import _LazyGraphModule, _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from warpsmith.frontend import assertions, bincounts, control_flow, guards, recurrent, symbols
from warpsmith.frontend.lossy_writes import lossy_write
from warpsmith.frontend.symbols import Sizes, is_symbolic
from warpsmith.tensors import hint, obstacle, same_strides, span_of, storage_of

aten = torch.ops.aten
# To a value's own type, it asks for the bits that the other pass of a training step has.
PIN = torch.ops.prims.convert_element_type.default
# The key in a node's meta of the reason why its control flow stays with PyTorch.
NOT_FOLDED = "warpsmith_not_folded"
_ATTENTIONS = ("aten::_scaled_dot_product_", "warpsmith::_scaled_dot_product_")


@dataclass(frozen=True)
class Trace:
    """A graph with no mutation. It returns the function's flattened results, then the new value of each argument in
    `mutated`. Every node's meta["val"] is its fake result."""

    module: fx.GraphModule
    result_structure: pytree.TreeSpec
    mutated: list[int]
    fault: str | None = None  # why it does not do what the function does, if that is known


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """A trace makes many objects that all stay alive, which sets the collector walking the whole heap in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def new_fake_mode() -> FakeTensorMode:
    # The shape environment lets a size depend on data, so that such an operator can stay with PyTorch.
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)


def fake_like(value: Any, mode: FakeTensorMode, device: torch.device | None = None) -> Any:
    """A fake tensor with `value`'s layout and a storage of its own; anything else is returned as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_neg() or value.is_conj():
        return mode.from_tensor(value)
    return fake_tensor(mode, value.shape, value.stride(), value.storage_offset(), value.dtype, device or value.device)


def fake_tensor(
    mode: FakeTensorMode, shape: Sequence[Any], strides: Sequence[Any], offset: Any, dtype: torch.dtype, device: Any
) -> torch.Tensor:
    with mode, torch.inference_mode(False):
        if type(offset) is int and not offset:
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)
        memory = torch.empty(offset + span_of(shape, strides), dtype=dtype, device=device)
        return memory.as_strided(shape, strides, offset)


def module_of(graph: fx.Graph, root: Any = None) -> fx.GraphModule:
    """Its code is made only if it is run. `root` holds its constants."""
    return _LazyGraphModule({} if root is None else root, graph)


def placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def results(module: fx.GraphModule) -> list[Any]:
    return pytree.tree_leaves(module.graph.output_node().args[0])


def constant_of(module: fx.GraphModule, node: fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(module)


def by_name(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """An operator's arguments, with their defaults."""
    named = {formal.name: formal.default_value for formal in op._schema.arguments}
    return {**named, **dict(zip(named, args, strict=False)), **kwargs}


def named_arguments(node: fx.Node) -> dict[str, Any]:
    return by_name(node.target, node.args, node.kwargs)


def is_attention(target: Any) -> bool:
    return isinstance(target, OpOverload) and target.name().startswith(_ATTENTIONS)


def free_of_inputs(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose values are the same at every call, as a causal mask's is."""
    known: set[fx.Node] = set()
    for node in graph.nodes:
        target = node.target
        if not isinstance(target, OpOverload) or target.namespace not in ("aten", "prims") or node.is_impure():
            continue
        if torch.Tag.nondeterministic_seeded not in target.tags and known.issuperset(node.all_input_nodes):
            known.add(node)
    return known


def add_call(graph: fx.Graph, value: Any, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
    args = fx.node.map_aggregate(args, lambda item: symbols.node_for(graph, item))
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = value
    return node


def _call_method(method: str, receiver: Any, *args: Any) -> Any:
    return getattr(receiver, method)(*args)


def bracket_numbers(module: fx.GraphModule) -> None:
    """A graph's code has no brackets round a negative number, as in `-1 ** n` or `-0.7.__abs__()`."""
    nodes = (node for node in module.graph.nodes if node.op == "call_method" or node.target is operator.pow)
    exposed = [node for node in nodes if type(node.args[0]) in (int, float, complex)]
    for node in exposed:
        method = node.target if node.op == "call_method" else None
        node.op, node.target = "call_function", _call_method if method else pow
        node.args = (method, *node.args) if method else node.args
    if exposed:
        module.recompile()


def trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    mode: FakeTensorMode,
    decompositions: dict[Any, Callable[..., Any]] | None = None,
    sizes: Sizes | None = None,
) -> Trace:
    """`arguments` are fake tensors of `mode`, and numbers. The graph takes the `sizes` in them as further arguments."""
    structures, count = [], len(arguments)
    arguments = [*arguments, *(sizes.numbers if sizes else ())]

    def flat_function(*args: Any) -> list[Any]:
        leaves, structure = pytree.tree_flatten(function(*args[:count]))
        structures.append(structure)
        return leaves

    module = _record(
        flat_function, arguments, mode, {aten.bincount.default: bincounts.bincount, **(decompositions or {})}
    )
    guards.guard_positions(module.graph)
    if sizes:
        guards.guard_arithmetic(module.graph, sizes)
    mutated, eager_results, fault = [], None, None
    if any(map(_mutates, module.graph.nodes)):
        eager_results = [node.meta["val"] if isinstance(node, fx.Node) else node for node in results(module)]
        fault = lossy_write(module.graph)
        with torch._C._DisableAutocast():
            if not _functionalize_last_copies(module.graph, mode):
                module = _record(torch.func.functionalize(module), arguments, mode)
    for node, symbol in zip(placeholders(module)[count:], sizes.symbols if sizes else (), strict=True):
        node.meta["symbol"] = symbol
    if eager_results is not None:
        _restore_strides(module, eager_results)
        mutated = _return_mutations(module)
    _inline_literals(module)
    assertions.fold_error_checks(module.graph)
    _fold_control_flow(module, mode)
    symbols.compute_from_sizes(module.graph)
    module.graph.eliminate_dead_code(_has_effect)
    module.recompile()
    return Trace(module, structures[0], mutated, fault)


def at_sizes(module: fx.GraphModule, values: Sequence[int]) -> fx.GraphModule:
    """A module that was traced with sizes, as if it had been traced at these values of them. Nodes keep their names."""
    named, mode = dict(zip(symbols.size_arguments(module.graph), values, strict=True)), new_fake_mode()

    def fixed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [fixed(item) for item in value]
        if (
            isinstance(value, torch.Tensor)
            and not obstacle(value)
            and symbols.symbols_in([value, value.storage_offset()])
        ):
            shape, strides, offset = fixed([value.shape, value.stride(), value.storage_offset()])
            return fake_tensor(mode, shape, strides, offset, value.dtype, value.device)
        return symbols.value_at(symbols.formula_of(value), named) if is_symbolic(value) else value

    graph, copies = fx.Graph(), dict[fx.Node, Any]()
    for node in module.graph.nodes:
        value = node.meta.get("val")
        if is_symbolic(value) and (node.op == "call_function" or "symbol" in node.meta):
            copies[node] = fixed(value)
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta["val"] = None if node.op == "output" else fixed(value)
    return module_of(graph, module)


def _has_effect(node: fx.Node) -> bool:
    """An operator that returns nothing, such as an assertion, is there for its effect."""
    return node.is_impure() or (isinstance(node.target, OpOverload) and not node.target._schema.returns)


def _record(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    mode: FakeTensorMode,
    decompositions: dict[Any, Callable[..., Any]] | None = None,
) -> fx.GraphModule:
    from torch._dynamo.convert_frame import compile_lock

    # Fresh tensors, because a function may change their strides in place. Python's dispatcher gives batch norm a
    # schema that admits its mutation.
    fresh = [fake_like(argument, mode) for argument in arguments]
    with_gradients = torch.is_grad_enabled()
    # FX keeps a trace's state in globals, so threads take turns, with Dynamo too.
    with (
        compile_lock,
        without_collections(),
        control_flow.states_apart(),
        torch.inference_mode(False),
        torch.set_grad_enabled(with_gradients),
        mode,
        enable_python_dispatcher(),
        _use_lazy_graph_module(True),  # most traces are lowered, and their code is never run
    ):
        module = make_fx(lambda *args: function(*args), decompositions, _error_on_data_dependent_ops=False)(*fresh)
    module.graph.set_codegen(fx.graph.CodeGen())
    bracket_numbers(module)
    module.recompile()
    for node in module.graph.find_nodes(op="get_attr"):
        constant = constant_of(module, node)
        if isinstance(constant, torch.Tensor):
            node.meta["val"] = fake_like(constant, mode)
    return module


def _mutates(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _functionalize_last_copies(graph: fx.Graph, mode: FakeTensorMode) -> bool:
    """Saves a second trace if the only writes are copies into arguments that nothing reads afterwards, as in the
    graphs that AOTAutograd has functionalized."""
    copies: dict[int | None, fx.Node] = {}
    for node in graph.nodes:
        fakes = pytree.tree_leaves([x.meta.get("val") for x in node.all_input_nodes]) if copies else []
        if any(torch.is_tensor(x) and (obstacle(x) or x.untyped_storage()._cdata in copies) for x in fakes):
            return False
        if _mutates(node):
            operands = node.all_input_nodes
            if node.target is not aten.copy_.default or len(operands) != 2 or operands[0].op != "placeholder":
                return False
            if any(obstacle(x.meta["val"]) for x in operands):
                return False
            copies[storage_of(operands[0], "val")] = node
    for node in copies.values():
        old, new = node.all_input_nodes
        with graph.inserting_before(node), torch.inference_mode(False), mode, enable_python_dispatcher():
            value = add_call(graph, aten.copy.default(old.meta["val"], new.meta["val"]), aten.copy.default, old, new)
        node.args = (old, value)
    return True


def _restore_strides(module: fx.GraphModule, eager_results: list[Any]) -> None:
    """An operator that works in place keeps its operand's strides, and its functional form need not."""
    returned = results(module)
    sharers: dict[tuple[int, torch.dtype], list[int]] = {}
    for place, (node, eager) in enumerate(zip(returned, eager_results, strict=True)):
        if isinstance(node, fx.Node) and not obstacle(eager) and 0 not in map(hint, eager.stride()):
            sharers.setdefault((eager.untyped_storage()._cdata, eager.dtype), []).append(place)
    with module.graph.inserting_before(module.graph.output_node()):
        for places in sharers.values():
            pairs = [(returned[place], eager_results[place]) for place in places]
            if not all(same_strides(eager.shape, eager.stride(), node.meta["val"].stride()) for node, eager in pairs):
                for place, node in zip(places, _laid_out_together(module.graph, pairs), strict=True):
                    returned[place] = node
    module.graph.output_node().args = (returned,)


def _laid_out_together(graph: fx.Graph, pairs: list[tuple[fx.Node, Any]]) -> list[fx.Node]:
    """Each node's value with the layout of its eager result, in one storage as those are."""
    node, eager = pairs[0]
    kind = {"dtype": eager.dtype, "device": eager.device}
    if len(pairs) == 1:
        blank = add_call(graph, eager, aten.empty_strided.default, [*eager.shape], eager.stride(), **kind)
        return [add_call(graph, eager, aten.copy.default, blank, node)]
    with eager.fake_mode:
        whole = torch.empty(eager.untyped_storage().nbytes() // eager.itemsize, **kind)
        layouts = [([*eager.shape], [*eager.stride()], eager.storage_offset()) for _, eager in pairs]
        views = [whole.as_strided(*layout) for layout in layouts]
    storage = add_call(graph, whole, aten.zeros.default, [*whole.shape], **kind)
    for (node, _), layout in zip(pairs, layouts, strict=True):
        storage = add_call(graph, whole, aten.as_strided_scatter.default, storage, node, *layout)
    return [
        add_call(graph, view, aten.as_strided.default, storage, *layout)
        for view, layout in zip(views, layouts, strict=True)
    ]


def _return_mutations(module: fx.GraphModule) -> list[int]:
    """Turns the copies into arguments that end a functionalized graph into further results."""
    arguments = placeholders(module)
    mutated, values = [], []
    for node in module.graph.find_nodes(op="call_function", target=aten.copy_.default):
        argument, value = node.args[:2]
        mutated.append(arguments.index(argument))
        values.append(value)
        node.replace_all_uses_with(value)
        module.graph.erase_node(node)
    module.graph.output_node().args = ([*results(module), *values],)
    return mutated


def _fold_control_flow(module: fx.GraphModule, mode: FakeTensorMode) -> None:
    """An operator that can't be folded stays as it is, and so with PyTorch."""
    for node in list(module.graph.nodes):
        kind = control_flow.KINDS.get(node.target)
        if kind is None and node.target not in recurrent.OPERATORS:
            continue
        fakes = [x.meta.get("val") for x in node.all_input_nodes]
        numbers = [n for x in fakes for n in (x.shape if isinstance(x, torch.Tensor) else [x])]
        if any(is_symbolic(n) and hint(n) is not None for n in numbers):
            raise NotImplementedError("a loop needs fixed sizes")
        if kind is not None and (reason := _fold(module, node, kind, mode)):
            node.meta[NOT_FOLDED] = reason


def _fold(
    module: fx.GraphModule, node: fx.Node, kind: type[control_flow.ControlFlow], mode: FakeTensorMode
) -> str | None:
    """Gives the reason if it can't."""
    if unknown := node.kwargs.keys() - kind.keywords:
        return f"it has the argument {min(unknown)}"
    if description := next(filter(None, map(obstacle, node.meta["val"])), None):
        return f"a result is {description}"
    functions = [x for x in node.args if isinstance(x, fx.Node) and _is_function(module, x)]
    groups = [[*x] if isinstance(x, list | tuple) else [x] for x in node.args if x not in functions]
    tensors = [[x for x in group if isinstance(x, fx.Node)] for group in groups]
    # A number that the functions capture becomes part of them.
    if tensors[:-1] != groups[:-1]:
        return "an operand is a Python number"
    if description := next(filter(None, (obstacle(x.meta["val"]) for group in tensors for x in group)), None):
        return f"an operand is {description}"
    try:
        traces = [_trace_function(constant_of(module, x), kind.arguments(*groups), mode) for x in functions]
    except (RuntimeError, ValueError):
        return "its function has a view that needs an operand's own strides"
    if any("as_strided" in str(x.target) for each in traces for x in each.module.graph.nodes):
        return "its function uses as_strided"
    if any(each.mutated for each in traces):
        return "its function changes an operand"
    if any(assertions.assertions_in(each.module) for each in traces):
        return "its function has an assertion"
    if fault := next(filter(None, (each.fault for each in traces)), None):
        return fault
    node.target = kind([each.module for each in traces], [len(group) for group in tensors], **node.kwargs)
    node.args, node.kwargs = tuple(x for group in tensors for x in group), {}
    return None


def _is_function(module: fx.GraphModule, node: fx.Node) -> bool:
    return node.op == "get_attr" and isinstance(constant_of(module, node), fx.GraphModule)


def _trace_function(function: fx.GraphModule, arguments: list[tuple[Any, bool]], mode: FakeTensorMode) -> Trace:
    """On dense tensors, each of which may be a slice of its argument."""

    def with_numbers(*tensors: torch.Tensor) -> Any:
        supply = iter(tensors)
        return function(*(next(supply) if isinstance(x, fx.Node) else x for x, _ in arguments))

    given = [(x.meta["val"], is_sliced) for x, is_sliced in arguments if isinstance(x, fx.Node)]
    with mode:
        fakes = [x.new_empty(x.shape[1:] if is_sliced else x.shape) for x, is_sliced in given]
    with torch._C._DisableAutocast(), torch.no_grad():
        return trace(with_numbers, fakes, mode)


def _inline_literals(module: fx.GraphModule) -> None:
    """torch.tensor(0.5) becomes a number in the graph, zeros become plain, and checks already made are dropped."""
    for node in list(module.graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            module.graph.erase_node(node)
        elif node.target is aten._efficientzerotensor.default:
            node.target = aten.zeros.default  # the other has no memory for a kernel or the judge to read
        elif node.target is aten._to_copy.default and not isinstance(node.args[0], fx.Node):
            # vmap promotes a number so.
            fake = node.meta["val"]
            node.target, node.args = aten.full.default, ([], node.args[0])
            node.kwargs = {"dtype": fake.dtype, "device": fake.device}
        elif node.target is aten.lift_fresh_copy.default and node.args[0].op == "get_attr":
            literal = constant_of(module, node.args[0])
            with torch.utils._python_dispatch._disable_current_modes():
                if literal.numel() == 1:
                    node.target = aten.full.default
                    node.args = (list(literal.shape), literal.item())
                    node.kwargs = {"dtype": literal.dtype, "device": literal.device}
