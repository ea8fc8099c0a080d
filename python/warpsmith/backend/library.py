"""Finds the GEMMs, convolutions and attentions that PyTorch's own libraries run faster than warpsmith does."""

import collections
import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from warpsmith import _engine
from warpsmith._engine import Draft, Graph, TuneOptions, Unsupported
from warpsmith.frontend.lowering import Tf32, operator_name, probe
from warpsmith.frontend.partition import Part, Partition, first_tensor
from warpsmith.frontend.refusals import refusal
from warpsmith.frontend.tracing import free_of_inputs, is_attention, module_of, named_arguments
from warpsmith.tensors import engine_device, in_layout_of, obstacle, prepare_gpu, spec_of
from warpsmith.tuning.running import as_function, launcher

Function = Callable[..., Any]

_GEMMS = frozenset(
    f"aten.{name}" for name in ("mm", "bmm", "addmm", "baddbmm", "addbmm", "convolution", "convolution_backward")
)
# More than the host takes to queue one call.
_HEAD_START_CYCLES = 200_000


class LibraryRaces:
    """For those of a traced module. Nothing is allocated or compiled for an answer that is cached."""

    def __init__(self, module: fx.GraphModule, device: torch.device, options: Callable[[], TuneOptions]) -> None:
        self._device, self._options = device, options
        known = free_of_inputs(module.graph)
        self._calls = {node: _Call(node, known) for node in module.graph.nodes if _is_raced(node, known, device)}
        self._distinct = list({call.key: call for call in self._calls.values()}.values())
        self._ours: dict[int, Function] = {}

    def reason_to_leave(self, node: fx.Node) -> str | None:
        """The reason to leave `node` with PyTorch, if there is one."""
        return self._reasons[self._calls[node].key] if node in self._calls else None

    @functools.cached_property
    def _reasons(self) -> dict[str, str | None]:
        calls = [(call.key, call.result_bytes) for call in self._distinct]
        reasons = _engine.race_library(calls, engine_device(self._device), self._make, self._timers)
        return {call.key: reason for call, reason in zip(self._distinct, reasons, strict=True)}

    def _make(self, places: Sequence[int], tuned: bool) -> None:
        """They run on drawn values alone, so they are not verified."""
        device, options = self._device, self._options()
        partitions = {n: Partition(self._distinct[n].alone(with_known=True), device) for n in places}
        counts = collections.Counter(call.key for call in self._calls.values())
        graphs, place_of = list[Graph](), dict[fx.GraphModule, int]()
        for n, partition in partitions.items():
            for part in partition.parts:
                place_of[part.module] = len(graphs)
                graphs += [part.traced_graph(Tf32.current())] * counts[self._distinct[n].key]
        if not tuned:
            options.budget_seconds = 0
        prepare_gpu(device)
        draft = Draft(graphs, engine_device(device), options)

        def runner(part: Part) -> Function:
            return as_function(
                launcher(draft.load(place_of[part.module]), range(len(part.inputs)), engine_device(device))
            )

        self._ours = {n: partition.stitch(runner) for n, partition in partitions.items()}

    def _timers(self, place: int) -> tuple[Callable[[int], float], Callable[[int], float]]:
        call = self._distinct[place]
        arguments = call.examples()

        def timer(function: Function) -> Callable[[int], float]:
            return lambda calls: _microseconds(function, arguments, calls, self._device)

        return timer(self._ours[place]), timer(call.alone(with_known=False))


def _is_raced(node: fx.Node, known: set[fx.Node], device: torch.device) -> bool:
    is_librarys = is_attention(node.target) and operator_name(node).startswith("aten.")
    if operator_name(node) not in _GEMMS and (not is_librarys or _skips_by_data(node, known)):
        return False
    try:
        probe(node)
    except Unsupported:
        return False
    return first_tensor(node).device == device and not refusal(node)


def _skips_by_data(node: fx.Node, known: set[fx.Node]) -> bool:
    """The time of such an attention goes by its mask's values, so a race on drawn ones would say nothing."""
    named = named_arguments(node)
    mask = named.get("attn_mask") or named.get("attn_bias")
    is_forward = not operator_name(node).endswith("_backward")
    return is_forward and mask is not None and mask not in known and named["query"].meta["val"].itemsize == 2


class _Call:
    """One operator. warpsmith sees into an operand that is `known`, such as a causal mask, and the library is handed
    it ready-made."""

    def __init__(self, node: fx.Node, known: set[fx.Node]) -> None:
        graph = fx.Graph()
        copies = {operand: graph.placeholder(f"operand{n}") for n, operand in enumerate(node.all_input_nodes)}
        for operand, copy in copies.items():
            copy.meta["val"] = operand.meta.get("val")
        sources: dict[fx.Node, fx.Node] = {}

        def source_of(original: fx.Node) -> fx.Node:
            if original not in sources:
                sources[original] = graph.node_copy(original, source_of)
            return sources[original]

        self._made = {copy: source_of(operand) for operand, copy in copies.items() if operand in known}
        self._operands = list(copies.values())
        copies[node] = graph.node_copy(node, copies.__getitem__)
        items = [graph.node_copy(user, copies.__getitem__) for user in node.users if user.target is operator.getitem]
        self._results = [item for item in items or [copies[node]] if not obstacle(item.meta.get("val"))]
        self._graph = graph
        self.result_bytes = sum(item.meta["val"].nbytes for item in self._results)

        places = {each: place for place, each in enumerate(graph.nodes)}
        steps = [(each.target, fx.map_arg((each.args, each.kwargs), places.__getitem__)) for each in places]
        made = [(places[operand], places[source]) for operand, source in self._made.items()]
        # Another build of the engine may make faster kernels.
        versions = torch.__version__, os.path.getmtime(_engine.__file__), Tf32.current()
        self.key = repr((versions, list(map(_layout, self._operands)), steps, made))

    def alone(self, with_known: bool) -> fx.GraphModule:
        return self._giving(self._results, self._made if with_known else {})

    def examples(self) -> list[Any]:
        drawn = [_example(operand.meta["val"]) for operand in self._operands]
        with torch._C._DisableAutocast():
            return list(self._giving(self._operands, self._made)(*drawn))

    def _giving(self, results: list[fx.Node], replaced: dict[fx.Node, fx.Node]) -> fx.GraphModule:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in self._graph.nodes:
            copies[node] = graph.node_copy(node, lambda each: copies[replaced.get(each, each)])
        graph.output([copies[replaced.get(node, node)] for node in results])
        graph.eliminate_dead_code()
        return module_of(graph)


def _layout(node: fx.Node) -> Any:
    fake: Any = node.meta.get("val")
    return obstacle(fake) or (fake.dtype, tuple(fake.shape), fake.stride(), spec_of("", fake).alignment)


def _example(fake: Any) -> Any:
    if not isinstance(fake, torch.Tensor):
        return fake
    values, view = in_layout_of(fake)
    if fake.is_floating_point():
        # Zeros draw less power than real data, and so run faster. A generator of its own leaves the user's alone.
        values.normal_(std=0.1, generator=torch.Generator(fake.device))
    return view


def _microseconds(function: Callable[..., Any], arguments: list[Any], calls: int, device: torch.device) -> float:
    stream = torch.cuda.current_stream(device)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.no_grad(), torch._C._DisableAutocast(), torch.cuda.device(device):
        # The calls queue up behind this, so that the host's time does not count.
        torch.cuda._sleep(_HEAD_START_CYCLES * calls)
        start.record(stream)
        for _ in range(calls):
            function(*arguments)
        end.record(stream)
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3
