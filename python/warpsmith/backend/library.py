"""Finds the GEMMs, convolutions and attentions that PyTorch's own libraries run faster than warpsmith does."""

import functools
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import fx

from warpsmith import _engine
from warpsmith.frontend.lowering import Tf32, operator_name
from warpsmith.frontend.partition import Part, Partition
from warpsmith.frontend.tracing import free_of_inputs, is_attention, named_arguments
from warpsmith.tensors import engine_device, in_layout_of, obstacle, spec_of
from warpsmith.tuning.running import as_function, launcher

Function = Callable[..., Any]

_GEMMS = frozenset(
    f"aten.{name}" for name in ("mm", "bmm", "addmm", "baddbmm", "addbmm", "convolution", "convolution_backward")
)
# More than the host takes to queue one call.
_HEAD_START_CYCLES = 200_000


class LibraryRaces:
    """For those of a traced module. `tuned` gives a part's tuned kernels. Nothing is allocated or compiled for
    an answer that is cached."""

    def __init__(self, module: fx.GraphModule, device: torch.device, tuned: Callable[[Part], Function]) -> None:
        self._module, self._device, self._tuned = module, device, tuned

    def reason_to_leave(self, node: fx.Node) -> str | None:
        """The reason to leave `node` with PyTorch, if there is one."""
        if node not in self._calls:
            return None
        call, device = self._calls[node], self._device
        examples = functools.cache(call.examples)

        def timer(make: Callable[[], Function]) -> Callable[[int], float]:
            made = functools.cache(make)
            return lambda calls: _microseconds(made(), examples(), calls, device)

        return _engine.race_library(
            call.key,
            engine_device(device),
            call.result_bytes,
            timer(lambda: self._first_picks[call.key]),
            timer(lambda: Partition(call.alone(with_known=True), device).stitch(self._tuned)),
            timer(lambda: call.alone(with_known=False)),
        )

    @functools.cached_property
    def _calls(self) -> dict[fx.Node, "_Call"]:
        known = free_of_inputs(self._module.graph)
        return {node: _Call(node, known) for node in self._module.graph.nodes if _is_raced(node, known)}

    @functools.cached_property
    def _first_picks(self) -> dict[str, Function]:
        """Those of all distinct calls, compiled side by side."""
        device, calls = self._device, {call.key: call for call in self._calls.values()}
        partitions = {key: Partition(call.alone(with_known=True), device) for key, call in calls.items()}
        parts = [part for partition in partitions.values() for part in partition.parts]
        graphs = [part.graph([node.meta["val"] for node in part.inputs], Tf32.current()) for part in parts]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            programs = pool.map(functools.partial(_engine.first_pick, device=engine_device(device)), graphs)
        picks = {part.module: program for part, program in zip(parts, programs, strict=True)}

        def runner(part: Part) -> Function:
            return as_function(launcher(picks[part.module], range(len(part.inputs)), device))

        return {key: partition.stitch(runner) for key, partition in partitions.items()}


def _is_raced(node: fx.Node, known: set[fx.Node]) -> bool:
    return operator_name(node) in _GEMMS or (is_attention(node.target) and not _skips_by_data(node, known))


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
        return fx.GraphModule({}, graph)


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
