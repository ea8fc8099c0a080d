"""Cuts a traced graph into the parts that warpsmith compiles and the operators that stay with PyTorch."""

import enum
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from warpsmith._engine import Graph, InputError, Unsupported
from warpsmith.frontend.counters import is_key
from warpsmith.frontend.formulas import Formulas
from warpsmith.frontend.lowering import Tf32, lower, operator_name, probe
from warpsmith.frontend.refusals import refusal
from warpsmith.frontend.symbols import formula_of, is_symbolic, size_arguments, symbols_in, value_at
from warpsmith.frontend.tracing import add_call, at_sizes, aten, constant_of, module_of, placeholders, results
from warpsmith.frontend.updates import by_storage, writes_of
from warpsmith.tensors import dense_strides, is_dense, obstacle, same_strides, spec_of, storage_of


@dataclass(frozen=True)
class Fallback:
    operator: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} ({self.reason})"


class FallbackWarning(UserWarning):
    """Some operators of a graph run in PyTorch."""

    def __init__(self, fallbacks: Sequence[Fallback]) -> None:
        self.fallbacks = list(fallbacks)
        super().__init__(self.fallbacks)  # a copy is made from these arguments

    def __str__(self) -> str:
        return f"warpsmith leaves these to PyTorch: {', '.join(map(str, self.fallbacks))}"


@dataclass(frozen=True)
class Part:
    """Operators that become one graph. `module` maps tensors, and then sizes, to a list of tensors, and shares no
    storage with them. The kernels write its last results over the inputs at the places `updates`. Something after
    it uses the inputs that are `outliving`."""

    module: fx.GraphModule
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    sizes: list[fx.Node] = field(default_factory=list)
    updates: list[int] = field(default_factory=list)
    outliving: frozenset[fx.Node] = frozenset()

    def at(self, values: Sequence[int]) -> "Part":
        """With these values for its sizes."""
        if not self.sizes:
            return self
        module = at_sizes(self.module, values)
        return Part(module, placeholders(module), results(module), updates=self.updates)

    def in_pytorch(self, arguments: Sequence[torch.Tensor]) -> Any:
        with torch._C._DisableAutocast():
            return self.module(*arguments)

    def graph(self, arguments: Sequence[torch.Tensor], tf32: Tf32) -> Graph:
        """For the layouts that `arguments` have, which PyTorch's libraries don't always give as they were traced."""
        for node, argument in zip(self.inputs, arguments, strict=True):
            traced = node.meta["val"]
            if (argument.dtype, argument.shape) != (traced.dtype, traced.shape):
                raise InputError(
                    f"{node.name} was traced as {traced.dtype}{list(traced.shape)},"
                    f" but is {argument.dtype}{list(argument.shape)}"
                )
        inputs = [spec_of(f"in{n}", argument) for n, argument in enumerate(arguments)]
        return lower(self.module, inputs, [f"out{n}" for n in range(len(self.outputs))], tf32, updates=self.updates)

    def traced_graph(self, tf32: Tf32) -> Graph:
        return self.graph([node.meta["val"] for node in self.inputs], tf32)

    def sized_graph(
        self, arguments: Sequence[torch.Tensor], values: Sequence[int], tf32: Tf32, formulas: Formulas
    ) -> Graph:
        """For any sizes, with the axes in the order that they have in `arguments`, whose sizes are `values`."""
        named, strides = dict(zip(size_arguments(self.module.graph), values, strict=True)), []
        for node, argument in zip(self.inputs, arguments, strict=True):
            fake = node.meta["val"]
            shape, traced = ([value_at(formula_of(x), named) for x in each] for each in (fake.shape, fake.stride()))
            as_traced = shape == list(argument.shape) and same_strides(shape, traced, argument.stride())
            if fake.dtype != argument.dtype or not (
                as_traced or (shape == list(argument.shape) and is_dense(argument))
            ):
                raise InputError(f"{node.name} does not lie in memory as it was traced")
            strides.append(fake.stride() if as_traced else dense_strides(fake.shape, argument.stride()))
        inputs = [spec_of(f"in{n}", argument) for n, argument in enumerate(arguments)]
        names = [f"out{n}" for n in range(len(self.outputs))]
        return lower(self.module, inputs, names, tf32, formulas, strides, self.updates)


class _Kind(enum.Enum):
    COMPILED = enum.auto()
    # Views, constants made off the device, and arithmetic on numbers that the host holds. Each part that uses one
    # repeats it, and so does PyTorch, which is how a result keeps the device, strides and aliasing of eager mode.
    REPEATED = enum.auto()
    PYTORCH = enum.auto()


class Partition:
    """`prefer_pytorch` may give a reason to leave an operator that warpsmith could compile with PyTorch. The module's
    last results are the new values of the arguments `mutated`; where it is safe, a part writes them in place."""

    def __init__(
        self,
        module: fx.GraphModule,
        device: torch.device,
        prefer_pytorch: Callable[[fx.Node], str | None] | None = None,
        mutated: Sequence[int] = (),
    ) -> None:
        writes = writes_of(module, mutated)
        self.fallbacks: list[Fallback] = []
        # PyTorch makes these with no kernel, so they are fallbacks only for a caller that needs a single graph.
        self.unlowered_views: list[Fallback] = []
        self._module = module
        self.device = device
        self._kinds: dict[fx.Node, _Kind] = {}
        for node in list(module.graph.nodes):
            if node not in self._kinds:
                self._kinds[node] = self._classify(node, prefer_pytorch)
        self._stages = self._assign_stages()
        self._absorb_last_views()
        sharers = by_storage(module) if writes else {}
        self._updates = {new: old for new, old in writes.items() if self._may_update(old, new, sharers)}
        self._parts = {stage: self._extract(stage) for stage in sorted(set(self._stages.values()))}
        self.parts = [part for part in self._parts.values() if part.outputs]

    def uses_pytorch(self) -> bool:
        return any(map(self._runs_in_pytorch, self._stages))

    def stitch(self, runner: Callable[[Part], Callable[..., Any]], boxed: bool = False) -> fx.GraphModule:
        """The whole graph, with each part replaced by a call of `runner(part)`. If `boxed`, the graph and the runners
        each take one list of arguments and empty it, so that a tensor can be freed after its last use."""
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        attributes: dict[str, Any] = {}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
                if node.op == "get_attr":
                    attributes[str(node.target)] = constant_of(self._module, node)
            return copies[node]

        def on_device(node: fx.Node) -> fx.Node:
            if node.meta["val"].device == self.device:
                return copy_of(node)
            if node.op != "get_attr":
                return graph.call_method("to", (copy_of(node), self.device))
            attributes[f"{node.name}_moved"] = constant_of(self._module, node).to(self.device)
            return graph.get_attr(f"{node.name}_moved")

        if boxed:
            box = graph.placeholder("arguments")
            for place, node in enumerate(placeholders(self._module)):
                copies[node] = graph.call_function(operator.getitem, (box, place))
            graph.call_method("clear", (box,))
        for node in placeholders(self._module):
            copy_of(node)
        for stage, part in self._parts.items():
            if part.outputs:
                attributes[f"part{stage}"] = runner(part)
                inputs = (*map(on_device, part.inputs), *map(copy_of, part.sizes))
                call = graph.call_module(f"part{stage}", (graph.call_function(list, (inputs,)),) if boxed else inputs)
                for place, node in enumerate(part.outputs):
                    copies[node] = graph.call_function(operator.getitem, (call, place))
            for node in self._nodes_at(stage, _Kind.PYTORCH):
                if node.op == "call_function":
                    copy_of(node)
        copy_of(self._module.graph.output_node())
        return fx.GraphModule(attributes, graph)

    def _classify(self, node: fx.Node, prefer_pytorch: Callable[[fx.Node], str | None] | None) -> _Kind:
        if node.target is operator.getitem:
            return self._kinds[node.all_input_nodes[0]]
        if node.op != "call_function":
            return _Kind.PYTORCH
        if is_symbolic(node.meta.get("val")):
            return _Kind.REPEATED
        is_view = isinstance(node.target, OpOverload) and (
            node.target.is_view or node.target is aten._unsafe_view.default
        )
        is_view = is_view and node.target is not aten.lift_fresh_copy.default
        try:
            found = probe(node)
            if is_view:
                return _Kind.REPEATED
            if first_tensor(node).device != self.device:
                on_numbers = all(map(_is_host_number, (node, *node.all_input_nodes)))
                if (on_numbers or all(map(self._is_constant, found.reads))) and not found.blank_results:
                    return _Kind.REPEATED
                raise Unsupported(f"it runs on {first_tensor(node).device}")
            if reason := refusal(node) or (prefer_pytorch and prefer_pytorch(node)):
                raise Unsupported(reason)
        except Unsupported as error:
            fallback = Fallback(operator_name(node), str(error))
            listed = self.unlowered_views if is_view else self.fallbacks
            if _launches_kernels(node) and not is_key(node) and fallback not in listed:
                listed.append(fallback)
            return _Kind.PYTORCH
        self._detach_blanks(node, found.reads, found.blank_results)
        return _Kind.COMPILED

    def _is_constant(self, node: fx.Node) -> bool:
        repeated = self._kinds[node] is _Kind.REPEATED
        return (
            node.op == "get_attr"
            or is_symbolic(node.meta.get("val"))
            or (repeated and all(map(self._is_constant, node.all_input_nodes)))
        )

    def _detach_blanks(self, node: fx.Node, reads: list[fx.Node], blank_results: list[int]) -> None:
        """Operands that an operator never reads, and results that it never writes, need no place in a part."""
        graph = self._module.graph

        def blank(like: fx.Node, maker: OpOverload) -> Any:
            fake = like.meta.get("val")
            if not isinstance(fake, torch.Tensor):
                return fake
            with graph.inserting_before(node):
                made = add_call(graph, fake, maker, list(fake.shape), dtype=fake.dtype, device=fake.device)
            self._kinds[made] = _Kind.REPEATED
            return made

        def replace(user: fx.Node, old: fx.Node, new: Any) -> None:
            user.args, user.kwargs = fx.map_arg((user.args, user.kwargs), lambda item: new if item is old else item)

        for operand in node.all_input_nodes:
            fake = operand.meta.get("val")
            if operand not in reads and not is_symbolic(fake) and (obstacle(fake) or fake.device != self.device):  # type: ignore[union-attr]
                replace(node, operand, blank(operand, aten.zeros.default))
        for item in list(node.users):
            if item.target is operator.getitem and item.args[1] in blank_results:
                substitute = blank(item, aten.empty.memory_format)
                for user in list(item.users):
                    replace(user, item, substitute)
                self._kinds[item] = _Kind.REPEATED
                graph.erase_node(item)

    def _assign_stages(self) -> dict[fx.Node, int]:
        """Stage n is a part, then the operators of PyTorch that can run after it, in their order."""
        stages: dict[fx.Node, int] = {}
        latest = 0
        for node in self._module.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                stages[node] = 0
                continue
            waits = self._kinds[node] is _Kind.COMPILED
            sources = list(self._sources(node))
            stage = max((stages[s] + (waits and self._runs_in_pytorch(s)) for s in sources), default=0)
            if self._runs_in_pytorch(node):
                stage = latest = max(stage, latest)
            stages[node] = stage
        # Work that needs no result of PyTorch's, such as the cast of a weight, waits for the part that uses it.
        needed: dict[fx.Node, int] = {}
        for node in reversed(self._module.graph.nodes):
            if self._kinds[node] is _Kind.COMPILED and stages[node] == 0 and node.target is not operator.getitem:
                stages[node] = needed.get(node, 0)
            for source in self._sources(node) if self._kinds[node] is not _Kind.REPEATED else ():
                if node.op != "output" and not (node.target is operator.getitem and source is node.args[0]):
                    source = source.args[0] if source.target is operator.getitem else source
                    needed[source] = min(needed.get(source, stages[node]), stages[node])
        for node in self._module.graph.find_nodes(op="call_function", target=operator.getitem):
            if self._kinds[node] is _Kind.COMPILED:
                stages[node] = stages[node.args[0]]
        return stages

    def _runs_in_pytorch(self, node: fx.Node) -> bool:
        return self._kinds[node] is _Kind.PYTORCH and node.op == "call_function"

    def _sources(self, node: fx.Node) -> Iterable[Any]:
        """The operands of `node`, seen through the repeated ones."""
        for operand in node.all_input_nodes:
            if is_symbolic(operand.meta.get("val")) and size_arguments(node.graph):
                continue
            yield from self._sources_of(operand)

    def _sources_of(self, operand: fx.Node) -> Iterable[Any]:
        return self._sources(operand) if self._kinds[operand] is _Kind.REPEATED else [operand]

    def _nodes_at(self, stage: int, kind: _Kind) -> list[fx.Node]:
        return [node for node, at in self._stages.items() if at == stage and self._kinds[node] is kind]

    def _exits(self, node: fx.Node, stage: int) -> list[fx.Node]:
        """`node` and its views, as far as something outside the part at `stage` uses them."""
        exits = []
        for user in node.users:
            if self._kinds[user] is _Kind.REPEATED:
                exits += self._exits(user, stage)
            elif self._kinds[user] is _Kind.PYTORCH or self._stages[user] != stage:
                exits.append(node)
        return list(dict.fromkeys(exits))

    def _outlives(self, node: fx.Node, stage: int) -> bool:
        """Whether it, or a view of it, is used after the part at `stage`."""
        return any(
            self._outlives(user, stage)
            if self._kinds[user] is _Kind.REPEATED
            else user.op == "output" or self._stages[user] + self._runs_in_pytorch(user) > stage
            for user in node.users
        )

    def _absorb_last_views(self) -> None:
        """A part writes a view directly if nothing else outside it sees the same storage and the view fills it."""
        for node in [node for node in self._stages if self._kinds[node] is _Kind.COMPILED]:
            exits = self._exits(node, self._stages[node])
            if len(exits) != 1 or exits[0] is node or exits[0].target is operator.getitem:
                continue
            view, whole = exits[0].meta["val"], node.meta["val"]
            fills = statically_known_true(view.numel() * view.itemsize == whole.numel() * whole.itemsize)
            if fills and is_dense(view) and statically_known_true(view.storage_offset() == 0):
                self._kinds[exits[0]] = _Kind.COMPILED
                self._stages[exits[0]] = self._stages[node]

    def _may_update(self, old: fx.Node, new: fx.Node, sharers: dict[int | None, list[fx.Node]]) -> bool:
        """Whether the part that makes `new` is the last to read the argument `old`, and has no other way to it."""
        if self._kinds[new] is not _Kind.COMPILED or old.meta["val"].device != self.device:
            return False

        def is_in_time(alias: fx.Node, user: fx.Node) -> bool:
            in_part = self._kinds[user] is _Kind.COMPILED and [*self._sources_of(alias)] == [old]
            is_lazy = self._kinds[user] is _Kind.REPEATED
            return is_lazy or (user.op != "output" and self._stages[user] < self._stages[new] + in_part)

        return all(is_in_time(alias, user) for alias in sharers[storage_of(old, "val")] for user in alias.users)

    def _extract(self, stage: int) -> Part:
        members = self._nodes_at(stage, _Kind.COMPILED)
        inputs = sorted({source for node in members for source in self._sources(node)} - set(members))
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node, copy in copies.items():
            copy.meta["val"] = node.meta["val"]
        arguments = size_arguments(self._module.graph)
        copies |= {node: graph.node_copy(node) for node in arguments.values()}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for node in members:
            copy_of(node)
        outputs = [node for node in members if self._exits(node, stage)]
        places = {result: place for place, result in enumerate(results(self._module)) if isinstance(result, fx.Node)}
        outputs.sort(key=lambda node: (node in self._updates, places.get(node, len(self._kinds))))
        graph.output([copies[node] for node in outputs])
        fakes = pytree.tree_leaves(
            [node.meta.get("val") for node in graph.nodes if "symbol" not in node.meta or node.users]
        )
        used = symbols_in([fakes, [x.storage_offset() for x in fakes if not obstacle(x)]]) if arguments else set()
        sizes = [node for symbol, node in arguments.items() if symbol in used or copies[node].users]
        for node in set(arguments.values()) - set(sizes):
            graph.erase_node(copies[node])
        numbers = {node: place for place, node in enumerate(inputs)}
        updates = [numbers[self._updates[node]] for node in outputs if node in self._updates]
        outliving = frozenset(node for node in inputs if self._outlives(node, stage))
        return Part(module_of(graph), inputs, outputs, sizes, updates, outliving)


def first_tensor(node: fx.Node) -> Any:
    fake = node.meta.get("val")
    return next((item for item in fake if item is not None), None) if isinstance(fake, list | tuple) else fake


def _is_host_number(node: fx.Node) -> bool:
    """A CPU tensor with no axes may meet tensors of any device. Dynamo passes a float that changes as one."""
    fake = node.meta.get("val")
    return is_symbolic(fake) or (isinstance(fake, torch.Tensor) and fake.is_cpu and fake.ndim == 0)


def _launches_kernels(node: fx.Node) -> bool:
    """Arithmetic on sizes, and checks of them, do not."""
    about_sizes = operator_name(node).startswith(("aten.sym_", "aten._assert_scalar"))
    touched = [first_tensor(item) for item in (node, *node.all_input_nodes)]
    return not about_sizes and any(isinstance(item, torch.Tensor) for item in touched)
