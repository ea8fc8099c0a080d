"""Hands traced ATen operators to the engine's table, through PyTorch's decompositions where the table has no row."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith import _engine
from warpsmith._engine import Graph, TensorSpec, Unsupported, Value
from warpsmith.frontend.assertions import ASSERTIONS
from warpsmith.frontend.control_flow import ControlFlow
from warpsmith.frontend.formulas import Formulas
from warpsmith.frontend.symbols import is_symbolic, symbols_in
from warpsmith.frontend.tracing import (
    NOT_FOLDED,
    fake_tensor,
    named_arguments,
    new_fake_mode,
    placeholders,
    results,
    trace,
)
from warpsmith.tensors import DTYPES, hint, is_dense, obstacle, spec_of

_LOWERED = frozenset(_engine.lowered_operators())
_DEEPEST_DECOMPOSITION = 8
# Their second and third results are an LU factorisation, whose form differs between releases of PyTorch.
_KEEPING_FACTORS = ("aten._linalg_det", "aten._linalg_solve_ex")


class Tf32(NamedTuple):
    """PyTorch's two switches that let float32 matmuls and convolutions use TF32."""

    matmul: bool = False
    convolution: bool = False

    @staticmethod
    def current() -> "Tf32":
        backends: Any = torch.backends
        return Tf32(backends.cuda.matmul.fp32_precision == "tf32", backends.cudnn.conv.fp32_precision == "tf32")


@functools.cache
def _release() -> tuple[bool, bool]:
    """The engine's `Release`: whether this PyTorch's casts to e4m3 saturate, and whether its clamp ignores NaN."""
    with _disable_current_modes():
        large = torch.tensor([1e3], device="cpu")
        return bool(large.to(torch.float8_e4m3fn).float().isfinite()), bool(large.clamp(min=torch.nan).isfinite())


class _Opaque:
    """Stands for a value that a graph can't hold. The engine quotes it if an operator reads it."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __str__(self) -> str:
        return self.description


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device


class Probe(NamedTuple):
    """What a trial lowering of one node found."""

    reads: list[fx.Node]
    blank_results: list[int]


def operator_name(node: fx.Node) -> str:
    target = node.target
    return str(target.overloadpacket) if isinstance(target, OpOverload) else getattr(target, "__name__", str(target))


def lower(
    module: fx.GraphModule,
    inputs: Sequence[TensorSpec],
    output_names: Sequence[str],
    tf32: Tf32,
    formulas: Formulas | None = None,
    strides: Sequence[Sequence[Any]] | None = None,
    updates: Sequence[int] = (),
) -> Graph:
    """The graph of a traced module that maps tensors to tensors. With `formulas`, it has sizes: its inputs then have
    the shapes that they were traced with, and those strides unless others are given. Its last results are written
    over the inputs at the places `updates`, and take no names."""
    lowering = _Lowering(tf32, formulas or Formulas())
    arguments: list[Any] = [node.meta["val"] for node in placeholders(module)]
    for n, (spec, fake) in enumerate(zip(inputs, arguments, strict=False)):
        layout = (fake.shape, strides[n] if strides else fake.stride()) if formulas else (spec.shape, spec.strides)
        arguments[n] = lowering.input(spec, fake, *layout)
    values = lowering.module(module, arguments, 0)
    count = len(values) - len(updates)
    if lowering.conditions:
        # An update that waited for them could not be made in place.
        fakes = [node.meta["val"] for node in results(module)]
        costs = [(not fake.numel(), n >= count, hint(fake.numel()), n) for n, fake in enumerate(fakes)]
        cheapest = min(costs)[-1]
        values[cheapest] = lowering.asserted(values[cheapest], fakes[cheapest])
    for name, node, value in zip(output_names[:count], results(module)[:count], values[:count], strict=True):
        fake = node.meta["val"]
        lowering.graph.output(name, value.node, lowering.indices(fake.stride() if is_dense(fake) else []))
    for place, value in zip(updates, values[count:], strict=True):
        lowering.graph.update(arguments[place].node, value.node)
    return lowering.graph.pruned()


def probe(node: fx.Node) -> Probe:
    """Lowers `node` by itself. Raises Unsupported, with the reason."""
    if not isinstance(node.target, OpOverload | ControlFlow):
        raise Unsupported(node.meta.get(NOT_FOLDED, "it is not an ATen operator"))
    lowering = _Lowering(Tf32(), Formulas())
    values: dict[fx.Node, Any] = {}
    inputs = []
    for operand in node.all_input_nodes:
        fake: Any = operand.meta.get("val")
        if is_symbolic(fake):
            values[operand] = fake
        elif description := obstacle(fake):
            values[operand] = _Opaque(description)
        else:
            values[operand] = lowering.input(spec_of(operand.name, fake), fake, fake.shape, fake.stride())
            inputs.append(operand)
    lowered = lowering.call(node, values, 0)
    blank = []
    for place, value in enumerate(lowered if isinstance(lowered, list) else [lowered]):
        if isinstance(value, Value):
            lowering.graph.output(f"result {place}", value.node, [])
        else:
            blank.append(place)
    return Probe([operand for operand, read in zip(inputs, lowering.graph.inputs_read(), strict=True) if read], blank)


class _Lowering:
    def __init__(self, tf32: Tf32, formulas: Formulas) -> None:
        self.graph = Graph()
        self.conditions: list[Value] = []  # of the code's own assertions
        self._tf32 = tf32
        self._formulas = formulas
        for size in formulas.sizes.values():
            self.graph.declare(size)

    def indices(self, numbers: Sequence[Any]) -> list[Any]:
        return list(map(self._formulas.index, numbers))

    def input(self, spec: TensorSpec, fake: torch.Tensor, shape: Sequence[Any], strides: Sequence[Any]) -> Value:
        node = self.graph.input(spec.name, spec.dtype, self.indices(shape), self.indices(strides), spec.alignment)
        return self._value(node, fake)

    def _value(self, node: int, fake: torch.Tensor) -> Value:
        return Value(node, self.indices(fake.stride()), self._formulas.index(fake.storage_offset()))

    def asserted(self, value: Value, fake: torch.Tensor) -> Value:
        """The same elements, whose kernel stops unless all the conditions hold."""
        if hint(fake.numel()) == 0:
            raise Unsupported("an assertion needs a result with elements")
        types = [(DTYPES[fake.dtype], self.indices(fake.shape))]
        for condition in self.conditions:
            arguments = {"self": condition, "dep_token": value}
            nodes = _engine.lower(
                self.graph, "aten._functional_assert_async", arguments, types, False, self._tf32, _release()
            )
            value = self._value(nodes[0], fake)
        return value

    def module(self, module: fx.GraphModule, arguments: Sequence[Any], depth: int) -> list[Any]:
        values = dict(zip(placeholders(module), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                raise Unsupported("it needs a constant tensor")
            if node.op == "call_function" and is_symbolic(node.meta.get("val")):
                values[node] = node.meta["val"]
            elif node.target is operator.getitem:
                values[node] = values[node.args[0]][node.args[1]]
            elif node.target in ASSERTIONS and depth == 0:
                self.conditions.append(values[node.all_input_nodes[0]])
            elif node.op == "call_function" and node.users:
                values[node] = self._inner_call(node, values, depth)
        return [values[result] if isinstance(result, fx.Node) else result for result in results(module)]

    def _inner_call(self, node: fx.Node, values: dict[fx.Node, Any], depth: int) -> Any:
        fake = node.meta.get("val")
        if not node.all_input_nodes and (description := obstacle(fake)):
            return _Opaque(description)
        try:
            return self.call(node, values, depth)
        except Unsupported as error:
            relation = "it decomposes into " if depth == 1 else ""
            raise Unsupported(str(error) if depth > 1 else f"{relation}{operator_name(node)}: {error}") from None

    def call(self, node: fx.Node, values: dict[fx.Node, Any], depth: int) -> Any:
        """A value, or a list of them if the operator gives several."""
        op, fake = node.target, node.meta.get("val")
        if isinstance(op, ControlFlow):
            return self._control_flow(op, node, values)
        if not isinstance(op, OpOverload) or op._schema.is_mutable or fake is None:
            raise Unsupported("it is not a pure function of tensors")
        several = isinstance(fake, list | tuple)
        fakes = list(fake) if several else [fake]
        if description := obstacle(next((item for item in fakes if item is not None), None)):
            raise Unsupported(f"its result is {description}")
        name = operator_name(node)
        if name in _KEEPING_FACTORS and any(item.users and item.args[1] in (1, 2) for item in node.users):
            raise Unsupported("its LU factors are used, as they are by its gradient")
        if name in _LOWERED:
            types = [None if obstacle(item) else (DTYPES[item.dtype], self.indices(item.shape)) for item in fakes]
            arguments = self._arguments(node, values)
            nodes = _engine.lower(self.graph, name, arguments, types, depth > 0, self._tf32, _release())
        else:
            nodes = self._decomposed(op, node, fakes, values, depth)
        lowered = [self._value(n, item) if n >= 0 else _Opaque("blank") for n, item in zip(nodes, fakes, strict=True)]
        return lowered if several else lowered[0]

    def _control_flow(self, op: ControlFlow, node: fx.Node, values: dict[fx.Node, Any]) -> list[Value]:
        operands: Any = fx.map_arg(node.args, values.__getitem__)
        functions = []
        for function in op.functions:
            inputs = [spec_of(f"in{n}", x.meta["val"]) for n, x in enumerate(placeholders(function))]
            functions.append(lower(function, inputs, [f"out{n}" for n in range(len(results(function)))], self._tf32))
        nodes = op.lower(self.graph, functions, [operand.node for operand in operands])
        return [self._value(each, fake) for each, fake in zip(nodes, node.meta["val"], strict=True)]

    def _decomposed(
        self, op: OpOverload, node: fx.Node, fakes: list[Any], values: dict[fx.Node, Any], depth: int
    ) -> list[int]:
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Unsupported("it is random")
        leaves, structure = pytree.tree_flatten((node.args, dict(node.kwargs)))
        operands = [leaf for leaf in leaves if isinstance(leaf, fx.Node)]
        if op not in decomposition_table or depth >= _DEEPEST_DECOMPOSITION:
            raise Unsupported("it has no lowering")
        for operand in operands:
            if not is_symbolic(operand.meta.get("val")) and (description := obstacle(operand.meta.get("val"))):
                raise Unsupported(f"an operand is {description}")
        given = [leaf.meta["val"] if isinstance(leaf, fx.Node) else leaf for leaf in leaves]
        module = _decomposition(op, structure, given, next(fake for fake in fakes if fake is not None).fake_mode)
        arguments = [
            values[x] if isinstance(x, fx.Node) else x for x in leaves if isinstance(x, fx.Node) or is_symbolic(x)
        ]
        lowered = self.module(module, arguments, depth + 1)
        for fake, result in zip(fakes, results(module), strict=True):
            if fake is not None and (obstacle(fake) or result is None or _type(result.meta["val"]) != _type(fake)):
                raise Unsupported("its decomposition gives a result of another type")
        return [-1 if fake is None else value.node for fake, value in zip(fakes, lowered, strict=True)]

    def _arguments(self, node: fx.Node, values: dict[fx.Node, Any]) -> dict[str, Any]:
        def convert(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [convert(item) for item in argument]
            if is_symbolic(argument := values[argument] if isinstance(argument, fx.Node) else argument):
                return self._formulas.argument(argument, self.graph)
            return DTYPES.get(argument, argument) if isinstance(argument, torch.dtype) else argument

        return {name: convert(argument) for name, argument in named_arguments(node).items()}


def _type(fake: torch.Tensor) -> tuple[torch.dtype, list[int]]:
    return fake.dtype, list(map(hint, fake.shape))


def _layout(fake: torch.Tensor, number: Callable[[Any], Any]) -> _Layout:
    shape, strides = tuple(map(number, fake.shape)), tuple(map(number, fake.stride()))
    return _Layout(shape, strides, number(fake.storage_offset()), fake.dtype, fake.device)


def _decomposition(op: OpOverload, structure: pytree.TreeSpec, leaves: list[Any], mode: Any) -> fx.GraphModule:
    """PyTorch's decomposition of one call, as a function of its tensors and symbolic numbers. A model repeats few
    different calls. The keys are texts, which tell apart what compares equal, such as 1 and 1.0, or 0.0 and -0.0."""

    def described(number: Callable[[Any], Any]) -> tuple[Any, ...]:
        return tuple(_layout(leaf, number) if isinstance(leaf, torch.Tensor) else number(leaf) for leaf in leaves)

    def at_traced_values() -> fx.GraphModule:
        return _fixed_decomposition(op, structure, described(hint), f"{described(hint)} {torch.get_default_dtype()}")

    offsets = [leaf.storage_offset() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if not any(map(is_symbolic, leaves)) and not symbols_in([leaves, offsets]):
        return at_traced_values()
    # Its guards join those of the graph, so it lives as long as they do.
    known = vars(mode).setdefault("warpsmith_decompositions", {})
    if (key := (op, structure, str(described(lambda number: number)))) not in known:
        try:
            known[key] = _traced_decomposition(op, structure, leaves, mode)
        except Unsupported as error:
            at_traced_values()
            raise NotImplementedError(f"{op} needs fixed sizes: {error}") from error
    module: fx.GraphModule = known[key]
    return module


@functools.lru_cache(maxsize=1024)
def _fixed_decomposition(
    op: OpOverload, structure: pytree.TreeSpec, leaves: tuple[Any, ...], _key: str
) -> fx.GraphModule:
    mode = new_fake_mode()
    return _traced_decomposition(
        op, structure, [fake_tensor(mode, *x) if isinstance(x, _Layout) else x for x in leaves], mode
    )


def _traced_decomposition(op: OpOverload, structure: pytree.TreeSpec, leaves: list[Any], mode: Any) -> fx.GraphModule:
    def is_argument(leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor) or is_symbolic(leaf)

    def decomposed(*arguments: Any) -> Any:
        supply = iter(arguments)
        args, kwargs = pytree.tree_unflatten([next(supply) if is_argument(x) else x for x in leaves], structure)
        result = decomposition_table[op](*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError("PyTorch has none for these arguments")
        return result

    try:
        with torch._C._DisableAutocast():
            return trace(decomposed, list(filter(is_argument, leaves)), mode).module
    except Exception as error:
        raise Unsupported(f"its decomposition fails: {str(error).partition(chr(10))[0]}") from error
