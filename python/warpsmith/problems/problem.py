"""A problem: what to compute, on what inputs, and its graph."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import Device, Graph, InputError, Unsupported, size_ranges, specialize
from warpsmith.frontend.assertions import assertions_in
from warpsmith.frontend.assumptions import read_as_storage
from warpsmith.frontend.counters import KeyedDraws, new_key
from warpsmith.frontend.formulas import Formulas
from warpsmith.frontend.generators import GeneratorWatch, has_draws
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.packing import KnownLengths, batch_sizes_among
from warpsmith.frontend.partition import Fallback, Partition
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.symbols import Sizes, is_symbolic
from warpsmith.frontend.tracing import constant_of, fake_like, new_fake_mode, placeholders, results, trace
from warpsmith.problems.declarations import Declared
from warpsmith.problems.dropout import WithoutDropout, without_dropout
from warpsmith.problems.outlines import are_equal, computes_as
from warpsmith.problems.second_call import second_call
from warpsmith.problems.state import (
    Model,
    Path,
    Snapshot,
    call_with_state,
    install,
    is_within,
    modes_of,
    name_of,
    paths_of,
    preserved,
    state_of,
    value_at,
)
from warpsmith.problems.varying import Varying
from warpsmith.tensors import engine_device, hint, is_dense, obstacle, spec_of
from warpsmith.user_code import blamed_on

KEY = "random.key"
SETS_GENERATOR = "it sets the state of PyTorch's generator, as manual_seed, set_rng_state and fork_rng do"


@dataclass(frozen=True)
class Source:
    """The user's own code. Nothing is allocated until `make_model` or `make_inputs` is called."""

    origin: str
    make_model: Callable[[], Model]
    make_inputs: Callable[[], Sequence[Any]]
    without_dropout: bool = False
    keyed: bool = False  # whether its random numbers may come from a key, in place of PyTorch's operators
    recorded: tuple[Path, ...] = ()  # places in the model whose tensors after a call count as results
    is_shared: bool = False  # whether the model is the user's own object, which they may change between calls
    declared: Declared | None = None

    def call(self, model: Model, inputs: Sequence[Any], state: dict[str, torch.Tensor] | None = None) -> Any:
        """Runs `model` as the problem defines it, with `state` in place of its own parameters and buffers."""
        with without_dropout(self.without_dropout):
            return call_with_state(model, inputs, state or {})

    def records_in(self, model: Model) -> list[Any]:
        return [value_at(model, path) for path in self.recorded]


@dataclass(frozen=True)
class _Known:
    """A result that follows from the lengths of packed sequences alone."""

    tensor: torch.Tensor


@dataclass(frozen=True)
class Problem:
    """The graph's inputs are the example's tensors (in0, in1, ..., numbered among all its leaves), the model's state
    by name, KEY if it draws, and constant0, ... Its outputs are the result's tensors (out0, ...) and the recorded ones,
    then "NAME.new" for each input that the model changes or assigns. Those of dense inputs are written over them, and
    any other has storage of its own."""

    name: str
    device: torch.device
    # One graph, unless there are fallbacks: then the parts between them, each with its own in0, ... and out0, ...
    graphs: list[Graph]
    fallbacks: list[Fallback] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_dropout: bool = False  # which is switched off
    tf32: Tf32 = field(default_factory=Tf32)
    asked_device: str = "auto"  # the engine's
    varying: Varying | None = None  # the graphs are for its example's sizes
    # The rest is empty for a graph in text form.
    source: Source | None = None
    example_inputs: tuple[Any, ...] = ()  # with fake tensors, except for `lengths`
    lengths: list[int] = field(default_factory=list)  # the leaves that give packed sequences their shapes
    draws: list[int] = field(default_factory=list)  # how many numbers each draw takes from the key
    sets_generator: bool = False  # whether it draws, and also seeds PyTorch's generator or sets it back
    parameter_names: list[str] = field(default_factory=list)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    mutated: list[str] = field(default_factory=list)
    assigned: dict[str, Path] = field(default_factory=dict)  # those of them that the model replaces with another tensor
    aliases: dict[str, str] = field(default_factory=dict)  # for those, the input or output that is the same tensor
    written: list[str] = field(default_factory=list)  # those of them that it writes in place
    rebound: list[Path] = field(default_factory=list)  # the lists and dicts around those that it replaces too
    changed: list[Path] = field(default_factory=list)  # where it leaves anything else
    records: tuple[Path, ...] = ()  # those of them where each call leaves tensors that no call reads
    read_as_storage: list[str] = field(default_factory=list)  # inputs under an as_strided
    modes: tuple[bool, ...] = ()
    traced_inputs: dict[str, torch.Tensor] = field(default_factory=dict)  # fake, in the graph's order
    module: fx.GraphModule | None = None  # the trace, from those inputs to the graph's outputs
    partition: Partition | None = None  # joins the graphs again, if there are fallbacks
    # The leaves of the model's result and of what is recorded, with fake tensors, and their structure.
    result_leaves: list[Any] = field(default_factory=list)
    result_structure: pytree.TreeSpec | None = None  # of the result and the records, as a pair
    sized_graph: Callable[[Formulas], Graph] | None = None  # if it was traced with symbols
    fault: str | None = None  # why the trace does not do what the model does, if that is known

    @property
    def engine(self) -> Device:
        return engine_device(self.device, self.asked_device)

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
        now = self._traced_again(model)
        return now is not None and self._has_graphs_of(now) and self._computes_as(now)

    def computes_as_now(self, model: Model) -> bool:
        """The same, except that TF32 may have been switched on or off."""
        now = self._traced_again(model)
        return now is not None and self._computes_as(now)

    def _traced_again(self, model: Model) -> "Problem | None":
        assert self.source is not None
        try:
            return trace_problem(self.name, self.source, model, self.example_inputs, self.device)
        except InputError:
            return None

    def _has_graphs_of(self, other: "Problem") -> bool:
        return [*map(str, other.graphs), *other.fallbacks] == [*map(str, self.graphs), *self.fallbacks]

    def _computes_as(self, other: "Problem") -> bool:
        def around_graph(each: Problem) -> list[Any]:
            literals = [None if isinstance(x, torch.Tensor | _Known) else repr(x) for x in each.result_leaves]
            state = each.mutated, each.assigned, each.aliases, each.rebound
            return [list(each.traced_inputs), literals, each.result_structure, state, each.sets_generator, each.fault]

        # The graphs don't show the arguments of a fallback.
        same_steps = computes_as(self.module, other.module) or (not self.fallbacks and self._has_graphs_of(other))
        same_constants = are_equal(self.constants.values(), other.constants.values())
        return same_steps and same_constants and around_graph(self) == around_graph(other)

    def parameters(self, model: Model) -> dict[str, torch.Tensor]:
        """The graph's inputs that are not the example's, taken from a model that `source` made."""
        state = {**state_of(model), **self.constants}
        return {name: state[name].detach().to(self.device) for name in (*self.parameter_names, *self.constants)}

    def new_key(self) -> dict[str, torch.Tensor]:
        """The input that each call draws afresh, if there is one."""
        return {KEY: new_key(self.device)} if KEY in self.traced_inputs else {}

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
        return self.result_and_records(outputs)[0]

    def result_and_records(self, outputs: Iterable[torch.Tensor]) -> Any:
        assert self.result_structure is not None
        tensors = iter(outputs)
        leaves = [next(tensors) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.result_leaves]
        leaves = [leaf.tensor.clone() if isinstance(leaf, _Known) else leaf for leaf in leaves]
        return pytree.tree_unflatten(leaves, self.result_structure)

    def as_function(self, model: Model, drawing: KeyedDraws | None = None) -> Callable[..., list[torch.Tensor]]:
        """The user's code as a function from the graph's inputs to its outputs. It changes none of them, and
        leaves the model as it was."""
        return preserved(model)(self.as_call(model, drawing))

    def as_call(self, model: Model, drawing: KeyedDraws | None = None) -> Callable[..., list[torch.Tensor]]:
        """The same, but what the model leaves on itself stays."""
        source, names = self.source, list(self.traced_inputs)
        if source is None:
            raise InputError(f"{self.name} is a graph, which has no PyTorch code")

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = {name: t.clone() if name in self.mutated else t for name, t in zip(names, tensors, strict=True)}
            state = {name: given[name] for name in self.parameter_names}
            with drawing or _drawing_from(given) as draws:
                result = source.call(model, self.arguments_from(given), state)
            if draws and draws.sizes != self.draws:
                raise Unsupported(f"{self.name} draws other random numbers in PyTorch than its kernels did")
            pairs = zip(pytree.tree_leaves((result, source.records_in(model))), self.result_leaves, strict=True)
            outputs = [leaf for leaf, traced in pairs if isinstance(traced, torch.Tensor)]
            given |= {name: state[name].to(given[name].dtype) for name in self.assigned}
            return outputs + [given[name] for name in self.mutated]

        return function


def from_callable(
    model: Model,
    example_inputs: Sequence[Any] | torch.Tensor,
    name: str | None = None,
    keyed: bool = False,
    recording: bool = False,
) -> Problem:
    """A module, in its present mode and with its own weights, or a function, on the device of its tensors. With
    `recording`, its user goes on with the module, and the tensors that it only records on itself are outputs too."""
    if not callable(model):
        raise InputError(f"the model must be a module or a function, not {type(model).__name__}")
    if not isinstance(example_inputs, torch.Tensor | list | tuple):
        raise InputError(f"the example inputs must be a tuple of arguments, not {type(example_inputs).__name__}")
    inputs = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else tuple(example_inputs)
    name = name or getattr(model, "__name__", type(model).__name__)
    tensors = [leaf for leaf in (*pytree.tree_leaves(inputs), *state_of(model).values()) if torch.is_tensor(leaf)]
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), torch.device("cpu"))
    source = Source(name, lambda: model, lambda: inputs, keyed=keyed, is_shared=recording)
    problem = trace_problem(name, source, model, inputs, device)
    if recording and problem.records and not problem.fault:
        return trace_problem(name, replace(source, recorded=problem.records), model, inputs, device)
    return problem


def trace_problem(
    name: str,
    source: Source,
    model: Model,
    inputs: Sequence[Any],
    device: torch.device,
    symbolic: FakeTensorMode | None = None,
) -> Problem:
    """The tensors of `model` and `inputs` may be fake, and on any device. Those of the mode `symbolic` have sizes."""
    traced = functools.partial(_traced_problem, name, source, model, inputs, device, symbolic)
    lengths = KnownLengths(batch_sizes_among(tuple(inputs)) or None)
    while True:
        try:
            problem = traced(lengths, False)
            break
        except InputError:
            if (more := _with_lacking(lengths, source, inputs)) is None:
                raise
            lengths = more
    if problem.changed and not problem.fault and not symbolic:
        problem = _with_second_call(problem, model, lengths)
    if problem.module is not None and has_draws(problem.module):
        traced(lengths, False, (watch := GeneratorWatch(device)).watching)
        if watch.were_set:
            return replace(problem, sets_generator=True)
    if source.keyed and problem.fallbacks:
        with contextlib.suppress(InputError):  # PyTorch's control flow can't be traced under a dispatch mode
            keyed = traced(lengths, True)
            return replace(keyed, records=problem.records, fault=problem.fault or keyed.fault)
    return problem


def _with_second_call(problem: Problem, model: Model, lengths: KnownLengths) -> Problem:
    call, mode = problem.as_call(model), new_fake_mode()

    def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
        with Substituting(), KnownLengths(lengths.given):
            return call(*tensors)

    fixed = {*problem.parameter_names, *problem.constants} - set(problem.mutated)
    varies = [name not in fixed for name in problem.traced_inputs]
    fakes = problem.fake_inputs(mode, None)
    fault, records, derived = second_call(model, function, fakes, varies, mode, problem.changed)
    # PyTorch keeps such a cache when the weights change, and the kernels would not.
    if derived and problem.source and problem.source.is_shared:
        fault = (
            f"its first call fills {', '.join(map(name_of, derived))} from tensors that may change later."
            " Call the model once before optimize, which then reads the cache as PyTorch does"
        )
    return replace(problem, fault=fault, records=records)


def _with_lacking(lengths: KnownLengths, source: Source, inputs: Sequence[Any]) -> KnownLengths | None:
    """For another trace, if this one failed for want of lengths that the example has."""
    if lengths.lacking is None or (not lengths.lacking and lengths.given is not None):
        return None
    leaves, given = pytree.tree_leaves(tuple(inputs)), lengths.given or {}
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and n not in given]
    wanted = [places[n] for n in lengths.lacking if n < len(places)]
    if len(wanted) < len(lengths.lacking) or any(leaves[n].ndim != 1 for n in wanted):
        return None
    if any(isinstance(leaves[n], FakeTensor) for n in wanted):
        leaves = pytree.tree_leaves(tuple(source.make_inputs()))
    return KnownLengths(given | {n: leaves[n] for n in wanted})


@dataclass
class _Call:
    """What the model did while it was traced."""

    structure: pytree.TreeSpec = field(init=False)  # of its result
    known: dict[int, _Known] = field(default_factory=dict)  # by their places among the result's leaves
    draws: list[int] = field(default_factory=list)
    assigned: dict[str, Path] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    rebound: list[Path] = field(default_factory=list)
    changed: list[Path] = field(default_factory=list)


def _traced_problem(
    name: str,
    source: Source,
    model: Model,
    inputs: Sequence[Any],
    device: torch.device,
    symbolic: FakeTensorMode | None,
    lengths: KnownLengths,
    keyed: bool,
    watching: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
) -> Problem:
    mode, tf32, dropout = symbolic or new_fake_mode(), Tf32.current(), WithoutDropout()
    substituting, known = Substituting(), lengths.given or {}
    leaves, structure = pytree.tree_flatten(tuple(inputs))
    leaves = [known[n] if n in known else fake_like(leaf, mode, device) for n, leaf in enumerate(leaves)]
    paths = {key: places for key, places in paths_of(model).items() if not is_within(places[0], source.recorded)}
    state = {key: fake_like(value, mode, device) for key, value in state_of(model).items() if key in paths}
    arguments = {f"in{n}": leaf for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and n not in known}
    if clash := (arguments.keys() | {KEY}) & state.keys():
        raise InputError(f"{source.origin}: the model's tensor {min(clash)} has the name of an input; rename it")
    with mode:
        arguments |= state | ({KEY: new_key(device)} if keyed else {})
    call = _Call()

    @preserved(model)
    def function(*tensors: torch.Tensor) -> Any:
        given = dict(zip(arguments, tensors, strict=True))
        filled = pytree.tree_unflatten([given.get(f"in{n}", leaf) for n, leaf in enumerate(leaves)], structure)
        install(model, paths, {key: given[key] for key in state})
        before = Snapshot(model)
        switched_off = dropout if source.without_dropout else contextlib.nullcontext()
        with substituting, lengths, switched_off, watching(), _drawing_from(given) as draws:
            returned, call.structure = pytree.tree_flatten((model(*filled), source.records_in(model)))
        call.draws = draws.sizes if draws else []
        call.known = {n: _Known(x) for n, x in enumerate(returned) if lengths.knows(x)}
        changes = before.changes(later := Snapshot(model))
        after = {key: value_at(model, paths[key][0]) for key in state if paths[key][0] in changes}
        call.assigned = {key: paths[key][0] for key, new in after.items() if _can_stand_for(new, given[key])}
        call.rebound = [x for x in before.rebound(later) if any(is_within(y, [x]) for y in call.assigned.values())]
        call.changed = [path for path in changes if path not in call.assigned.values()]
        returned = [None if n in call.known else x for n, x in enumerate(returned)]
        call.aliases = _aliases({key: after[key] for key in call.assigned}, given, returned)
        return returned + [after[key].to(given[key].dtype) for key in call.assigned]

    with blamed_on(source.origin, "running the model"), torch.no_grad():
        traced = trace(function, list(arguments.values()), mode)
    module = traced.module
    names = list(arguments)
    count, made = call.structure.num_leaves, traced.result_structure.num_leaves
    returned = results(module)[:count]
    new_values = {names[place]: node for place, node in zip(traced.mutated, results(module)[made:], strict=True)}
    written = list(new_values)
    new_values |= zip(call.assigned, results(module)[count:made], strict=True)
    mutated = list(new_values)
    if numbers := [x.meta["val"] for x in returned if isinstance(x, fx.Node) and is_symbolic(x.meta["val"])]:
        raise InputError(
            f"{source.origin}: the model returns a {type(hint(numbers[0])).__name__} that depends on a size"
        )
    tensor_count = sum(isinstance(leaf, fx.Node) for leaf in returned)
    if tensor_count + len(mutated) == 0:
        raise InputError(f"{source.origin}: the model returns no tensor")
    module.graph.output_node().args = ([*(x for x in returned if isinstance(x, fx.Node)), *new_values.values()],)

    addressed = [names[place] for place in read_as_storage(module)]
    partition = Partition(module, device)
    ports = {}
    for key, node in zip(names, placeholders(module), strict=True):
        if node.users or key in mutated or (key not in state and key != KEY and not obstacle(node.meta["val"])):
            ports[key] = node
        else:
            module.graph.erase_node(node)
    constants = _lift_constants(module, ports)
    output_names = [f"out{n}" for n in range(tensor_count)] + [f"{key}.new" for key in mutated]
    dense = itertools.takewhile(lambda key: not obstacle(x := ports[key].meta["val"]) and is_dense(x), mutated[::-1])
    updates = [list(ports).index(key) for key in dense][::-1]
    graphs, fallbacks = _graphs(module, partition, ports, output_names, updates, tf32)
    lost = (
        f"it reads {key}, and replaces it or its container with a value of another shape or kind"
        for key in ports
        if key in state and is_within(paths[key][0], call.changed)
    )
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
        assigned=call.assigned,
        aliases={key: x for key, x in call.aliases.items() if x not in written or x not in call.assigned},
        written=written,
        rebound=call.rebound,
        changed=call.changed,
        lengths=list(known),
        draws=call.draws,
        read_as_storage=addressed,
        modes=modes_of(model),
        traced_inputs={key: node.meta["val"] for key, node in ports.items()},
        module=module,
        partition=partition if fallbacks else None,
        result_leaves=[
            x.meta["val"] if isinstance(x, fx.Node) else call.known.get(n, x) for n, x in enumerate(returned)
        ],
        result_structure=call.structure,
        sized_graph=functools.partial(lower, module, graphs[0].inputs, output_names, tf32, updates=updates)
        if symbolic and graphs
        else None,
        fault=traced.fault or substituting.fault or lengths.fault or next(lost, None),
    )


def _drawing_from(inputs: dict[str, torch.Tensor]) -> contextlib.AbstractContextManager[Any]:
    return KeyedDraws(inputs[KEY]) if KEY in inputs else contextlib.nullcontext()


def _aliases(assigned: dict[str, Any], given: dict[str, torch.Tensor], returned: list[Any]) -> dict[str, str]:
    outputs = [x for x in returned if isinstance(x, torch.Tensor)]
    known = {id(x): f"out{n}" for n, x in enumerate(outputs)} | {id(x): key for key, x in given.items()}
    firsts = {key: known.setdefault(id(x), f"{key}.new") for key, x in assigned.items() if x.dtype == given[key].dtype}
    return {key: first for key, first in firsts.items() if first != f"{key}.new"}


def _can_stand_for(new: Any, old: torch.Tensor) -> bool:
    if not isinstance(new, torch.Tensor):
        return False
    return not obstacle(new) and new.shape == old.shape and new.is_floating_point() == old.is_floating_point()


def needs_real_model(problem: Problem) -> bool:
    """Whether a model that was built of fake tensors keeps one where `state_of` can't find it."""
    return any(isinstance(constant, FakeTensor) for constant in problem.constants.values())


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
    # One whole graph can hold its assertions. Among parts they stay with PyTorch.
    conditions = [node.all_input_nodes[0].meta["val"] for node in assertions_in(module)]
    only_asserts = all(each.operator == "aten._assert_async" for each in fallbacks)
    if only_asserts and all(not obstacle(x) and hint(x.numel()) == 1 for x in conditions):
        fallbacks = partition.unlowered_views
    for key, node in (*ports.items(), *zip(output_names, results(module), strict=True)):
        if not fallbacks and (description := obstacle(node.meta["val"])):
            fallbacks = [Fallback(key, f"it is {description}")]
    if not fallbacks:
        inputs = [spec_of(key, node.meta["val"]) for key, node in ports.items()]
        return [lower(module, inputs, output_names, tf32, updates=updates)], []
    return [part.traced_graph(tf32) for part in partition.parts], fallbacks
