"""A problem: what to compute, on what inputs, and its graph."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import Graph, InputError, Unsupported, size_ranges, specialize
from warpsmith.frontend.assumptions import read_as_storage
from warpsmith.frontend.formulas import Formulas
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.partition import Fallback, Partition
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.symbols import Sizes, is_symbolic
from warpsmith.frontend.tracing import constant_of, fake_like, new_fake_mode, placeholders, results, trace
from warpsmith.problems.dropout import WithoutDropout, without_dropout
from warpsmith.problems.varying import Varying
from warpsmith.tensors import hint, is_dense, obstacle, spec_of
from warpsmith.user_code import blamed_on

Model = Callable[..., Any]


@dataclass(frozen=True)
class Source:
    """The user's own code. Nothing is allocated until `make_model` or `make_inputs` is called."""

    origin: str
    make_model: Callable[[], Model]
    make_inputs: Callable[[], Sequence[Any]]
    without_dropout: bool = False

    def call(self, model: Model, inputs: Sequence[Any], state: dict[str, torch.Tensor] | None = None) -> Any:
        """Runs `model` as the problem defines it, with `state` in place of its own parameters and buffers."""
        with without_dropout(self.without_dropout):
            return call_with_state(model, inputs, state or {})


@dataclass(frozen=True)
class Problem:
    """The graph's inputs are the example's tensors (in0, in1, ..., numbered among all its leaves), the model's state
    by name, and constant0, ... Its outputs are the result's tensors (out0, ...), then "NAME.new" for each input that
    the model changes in place. Those of dense inputs are written over them, and any other has storage of its own."""

    name: str
    device: torch.device
    # One graph, unless there are fallbacks: then the parts between them, each with its own in0, ... and out0, ...
    graphs: list[Graph]
    fallbacks: list[Fallback] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_dropout: bool = False  # which is switched off
    tf32: Tf32 = field(default_factory=Tf32)
    varying: Varying | None = None  # the graphs are for its example's sizes
    # The rest is empty for a graph in text form.
    source: Source | None = None
    example_inputs: tuple[Any, ...] = ()  # with fake tensors
    parameter_names: list[str] = field(default_factory=list)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    mutated: list[str] = field(default_factory=list)
    read_as_storage: list[str] = field(default_factory=list)  # inputs under an as_strided
    modes: tuple[bool, ...] = ()
    traced_inputs: dict[str, torch.Tensor] = field(default_factory=dict)  # fake, in the graph's order
    module: fx.GraphModule | None = None  # the trace, from those inputs to the graph's outputs
    partition: Partition | None = None  # joins the graphs again, if there are fallbacks
    # The leaves of the model's result, with fake tensors, and their structure.
    result_leaves: list[Any] = field(default_factory=list)
    result_structure: pytree.TreeSpec | None = None
    sized_graph: Callable[[Formulas], Graph] | None = None  # if it was traced with symbols
    fault: str | None = None  # why the trace does not do what the model does, if that is known

    @property
    def graph(self) -> Graph:
        """The whole problem as one graph; Unsupported if an operator has to stay with PyTorch."""
        self.require_whole()
        return self.graphs[0]

    def require_whole(self, why: str = "") -> None:
        if self.fallbacks:
            operators = ", ".join(map(str, self.fallbacks))
            raise Unsupported(f"{self.name}: {why and f'{why}, and '}warpsmith can't compile {operators}")

    def at_sizes(self, sizes: dict[str, int]) -> "Problem":
        """With a value for each symbolic size, which only a graph in text form can have. With no values, its sizes
        vary, and the example is a quarter of the way up their ranges."""
        if self.source is None and not sizes and (limits := size_ranges(self.graph)):
            example = {name: max(low + (high - low) // 4, 1) for name, (low, high) in limits.items()}
            note = "the example has " + ", ".join(f"{name} = {value}" for name, value in example.items())
            varying = Varying(limits, example, graph=self.graph)
            return replace(self, graphs=[specialize(self.graph, example)], varying=varying, notes=[note])
        if self.source is None:
            return replace(self, graphs=[specialize(self.graph, sizes)])
        if sizes:
            raise InputError(f"{self.name} has no symbolic size {min(sizes)}: its shapes are those of its inputs")
        return self

    def describes(self, model: Model) -> bool:
        """Whether the model, as it is now, still has these graphs."""
        assert self.source is not None
        try:
            now = trace_problem(self.name, self.source, model, self.example_inputs, self.device)
        except InputError:
            return False
        return [*map(str, now.graphs), *now.fallbacks] == [*map(str, self.graphs), *self.fallbacks]

    def parameters(self, model: Model) -> dict[str, torch.Tensor]:
        """The graph's inputs that are not the example's, taken from a model that `source` made."""
        state = {**state_of(model), **self.constants}
        return {name: state[name].detach().to(self.device) for name in (*self.parameter_names, *self.constants)}

    def name_of_constant(self, value: Any) -> str | None:
        """The input that stands for a tensor which the code found for itself."""
        with _disable_current_modes():
            alike = ((name, x) for name, x in self.constants.items() if x.dtype == getattr(value, "dtype", None))
            return next((name for name, x in alike if torch.equal(x.cpu(), value.cpu())), None)

    def fake_inputs(
        self, mode: FakeTensorMode, sizes: Sizes | None, at: dict[str, int] | None = None
    ) -> list[torch.Tensor]:
        """The graph's inputs as new fake tensors. The sizes that vary are added to `sizes`, with the values `at`."""
        fakes = {name: fake_like(x, mode, self.device) for name, x in self.traced_inputs.items()}
        if self.varying and sizes:
            at = at or {name: max(value, 2) for name, value in self.varying.example.items()}
            numbers = {name: sizes.add(name, value, True) for name, value in at.items()}
            leaves = pytree.tree_leaves(self.varying.symbolic_inputs(self.example_inputs, mode, numbers))
            fakes |= {f"in{leaf}": leaves[leaf] for leaf, _ in self.varying.lengths}
        return list(fakes.values())

    def arguments_from(self, given: dict[str, torch.Tensor]) -> Any:
        """The model's arguments, with the tensors that are given by the names of the graph's inputs."""
        leaves, structure = pytree.tree_flatten(self.example_inputs)
        return pytree.tree_unflatten([given.get(f"in{n}", leaf) for n, leaf in enumerate(leaves)], structure)

    def result_of(self, outputs: Iterable[torch.Tensor]) -> Any:
        """The graph's outputs, arranged as the model returns them."""
        assert self.result_structure is not None
        tensors = iter(outputs)
        leaves = [next(tensors) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.result_leaves]
        return pytree.tree_unflatten(leaves, self.result_structure)

    def as_function(self, model: Model) -> Callable[..., list[torch.Tensor]]:
        """The user's code as a function from the graph's inputs to its outputs. It changes none of them."""
        source, names = self.source, list(self.traced_inputs)
        if source is None:
            raise InputError(f"{self.name} is a graph, which has no PyTorch code")

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = {name: t.clone() if name in self.mutated else t for name, t in zip(names, tensors, strict=True)}
            result = source.call(
                model, self.arguments_from(given), {name: given[name] for name in self.parameter_names}
            )
            outputs = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            return outputs + [given[name] for name in self.mutated]

        return function


def state_of(model: Model) -> dict[str, torch.Tensor]:
    """Parameters, buffers and tensors kept as plain attributes, by their dotted names."""
    if not isinstance(model, nn.Module):
        return {}
    state: dict[str, torch.Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    for prefix, module in model.named_modules():
        plain = {name: value for name, value in vars(module).items() if isinstance(value, torch.Tensor)}
        state.update({f"{prefix}.{name}".lstrip("."): value for name, value in plain.items()})
    return state


def modes_of(model: Model) -> tuple[bool, ...]:
    """Whether each of its modules is in training mode."""
    return tuple(module.training for module in model.modules()) if isinstance(model, nn.Module) else ()


def from_callable(model: Model, example_inputs: Sequence[Any] | torch.Tensor, name: str | None = None) -> Problem:
    """A module, in its present mode and with its own weights, or a function, on the device of its tensors."""
    if not callable(model):
        raise InputError(f"the model must be a module or a function, not {type(model).__name__}")
    if not isinstance(example_inputs, torch.Tensor | list | tuple):
        raise InputError(f"the example inputs must be a tuple of arguments, not {type(example_inputs).__name__}")
    inputs = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else tuple(example_inputs)
    name = name or getattr(model, "__name__", type(model).__name__)
    tensors = [leaf for leaf in (*pytree.tree_leaves(inputs), *state_of(model).values()) if torch.is_tensor(leaf)]
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), torch.device("cpu"))
    return trace_problem(name, Source(name, lambda: model, lambda: inputs), model, inputs, device)


def trace_problem(
    name: str,
    source: Source,
    model: Model,
    inputs: Sequence[Any],
    device: torch.device,
    symbolic: FakeTensorMode | None = None,
) -> Problem:
    """The tensors of `model` and `inputs` may be fake, and on any device. Those of the mode `symbolic` have sizes."""
    mode, tf32, dropout = symbolic or new_fake_mode(), Tf32.current(), WithoutDropout()
    substituting = Substituting()
    leaves, structure = pytree.tree_flatten(tuple(inputs))
    leaves = [fake_like(leaf, mode, device) for leaf in leaves]
    state = {key: fake_like(value, mode, device) for key, value in state_of(model).items()}
    arguments = {f"in{n}": leaf for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    if clash := arguments.keys() & state.keys():
        raise InputError(f"{source.origin}: the model's tensor {min(clash)} has the name of an input; rename it")
    arguments |= state

    def function(*tensors: torch.Tensor) -> Any:
        given = dict(zip(arguments, tensors, strict=True))
        filled = pytree.tree_unflatten([given.get(f"in{n}", leaf) for n, leaf in enumerate(leaves)], structure)
        with substituting, dropout if source.without_dropout else contextlib.nullcontext():
            return call_with_state(model, filled, {key: given[key] for key in state})

    with blamed_on(source.origin, "running the model"), torch.no_grad():
        traced = trace(function, list(arguments.values()), mode)
    module = traced.module
    names = list(arguments)
    mutated = [names[place] for place in traced.mutated]
    returned = results(module)[: traced.result_structure.num_leaves]
    if numbers := [x.meta["val"] for x in returned if isinstance(x, fx.Node) and is_symbolic(x.meta["val"])]:
        raise InputError(
            f"{source.origin}: the model returns a {type(hint(numbers[0])).__name__} that depends on a size"
        )
    tensor_count = sum(isinstance(leaf, fx.Node) for leaf in returned)
    if tensor_count + len(mutated) == 0:
        raise InputError(f"{source.origin}: the model returns no tensor")
    module.graph.output_node().args = ([node for node in results(module) if isinstance(node, fx.Node)],)

    addressed = [names[place] for place in read_as_storage(module)]
    partition = Partition(module, device)
    ports = {}
    for key, node in zip(names, placeholders(module), strict=True):
        if node.users or key in mutated or (key not in state and not obstacle(node.meta["val"])):
            ports[key] = node
        else:
            module.graph.erase_node(node)
    constants = _lift_constants(module, ports)
    output_names = [f"out{n}" for n in range(tensor_count)] + [f"{key}.new" for key in mutated]
    dense = itertools.takewhile(lambda key: not obstacle(x := ports[key].meta["val"]) and is_dense(x), mutated[::-1])
    updates = [list(ports).index(key) for key in dense][::-1]
    graphs, fallbacks = _graphs(module, partition, ports, output_names, updates, tf32)
    return Problem(
        name=name,
        device=device,
        graphs=graphs,
        fallbacks=fallbacks,
        notes=["dropout is switched off"] if dropout.met_dropout else [],
        has_dropout=dropout.met_dropout,
        tf32=tf32,
        source=source,
        example_inputs=pytree.tree_unflatten(leaves, structure),
        parameter_names=[key for key in ports if key in state],
        constants=constants,
        mutated=mutated,
        read_as_storage=addressed,
        modes=modes_of(model),
        traced_inputs={key: node.meta["val"] for key, node in ports.items()},
        module=module,
        partition=partition if fallbacks else None,
        result_leaves=[leaf.meta["val"] if isinstance(leaf, fx.Node) else leaf for leaf in returned],
        result_structure=traced.result_structure,
        sized_graph=functools.partial(lower, module, graphs[0].inputs, output_names, tf32, updates=updates)
        if symbolic and graphs
        else None,
        fault=traced.fault or substituting.fault,
    )


def needs_real_model(problem: Problem) -> bool:
    """Whether a model that was built of fake tensors keeps one where `state_of` can't find it."""
    return any(isinstance(constant, FakeTensor) for constant in problem.constants.values())


def call_with_state(model: Model, inputs: Sequence[Any], state: dict[str, torch.Tensor]) -> Any:
    if state and isinstance(model, nn.Module):
        return torch.func.functional_call(model, state, tuple(inputs))
    return model(*inputs)


def _lift_constants(module: fx.GraphModule, ports: dict[str, fx.Node]) -> dict[str, torch.Tensor]:
    """Makes an argument of each tensor that the code found for itself."""
    constants: dict[str, torch.Tensor] = {}
    keys: dict[int, str] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(value := constant_of(module, node), torch.Tensor):
            key = keys.setdefault(id(value), f"constant{len(constants)}")
            if key not in constants:
                with module.graph.inserting_before(next(n for n in module.graph.nodes if n.op != "placeholder")):
                    ports[key] = module.graph.placeholder(key)
                ports[key].meta["val"], constants[key] = node.meta["val"], value
            node.replace_all_uses_with(ports[key])
            module.graph.erase_node(node)
    return constants


def _graphs(
    module: fx.GraphModule,
    partition: Partition,
    ports: dict[str, fx.Node],
    output_names: list[str],
    updates: list[int],
    tf32: Tf32,
) -> tuple[list[Graph], list[Fallback]]:
    fallbacks = partition.fallbacks or partition.unlowered_views
    for key, node in (*ports.items(), *zip(output_names, results(module), strict=True)):
        if not fallbacks and (description := obstacle(node.meta["val"])):
            fallbacks = [Fallback(key, f"it is {description}")]
    if not fallbacks:
        inputs = [spec_of(key, node.meta["val"]) for key, node in ports.items()]
        return [lower(module, inputs, output_names, tf32, updates=updates)], []
    return [part.traced_graph(tf32) for part in partition.parts], fallbacks
