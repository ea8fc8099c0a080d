"""Reads problem files: KernelBench's Python, torch.export's .pt2 and graphs in text form."""

import contextlib
import itertools
import os
import sys
import types
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from warpsmith._engine import InputError, parse_graph
from warpsmith.files import read_bytes, read_source
from warpsmith.problems.declarations import declared_in
from warpsmith.problems.problem import Problem, Source, needs_real_model, trace_problem
from warpsmith.problems.reads import modules_beside
from warpsmith.problems.state import Model
from warpsmith.problems.triton_kernels import adopt_kernels
from warpsmith.problems.varying import Varying, from_exported
from warpsmith.user_code import blamed_on, first_line

_SEED = 0
_module_numbers = itertools.count()


def load_problem(path: str | os.PathLike[str], device: torch.device | str = "cpu", keyed: bool = False) -> Problem:
    """Traces the problem for PyTorch's `device`, which is the CPU for the simulator. It allocates no inputs."""
    origin, device = os.fspath(path), torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_available() else 0)
    name = Path(origin).stem
    if source := load_source(origin, device):
        source, inputs = replace(source, keyed=keyed), source.sketch_inputs()
        problem = trace_problem(name, source, source.sketch_model(), inputs, device)
        if needs_real_model(problem):
            problem = trace_problem(name, source, source.make_model(), inputs, device)
        return replace(problem, varying=source.varying())
    return Problem(name, device, [parse_graph(read_source(origin), origin)])


@dataclass(frozen=True, kw_only=True)
class FileSource(Source):
    """The sketches have fake tensors where the file allows."""

    sketch_model: Callable[[], Model]
    sketch_inputs: Callable[[], Sequence[Any]]
    init_arguments: Callable[[], Sequence[Any]] = tuple
    varying: Callable[[], Varying | None] = lambda: None
    has_triton: bool = False


def load_source(origin: str, device: torch.device) -> FileSource | None:
    """The PyTorch code in a problem file, untraced; None for a graph."""
    load = {".py": _load_kernelbench, ".pt2": _load_exported}.get(Path(origin).suffix.lower())
    return load(origin, device) if load else None


def run_file(origin: str) -> types.ModuleType:
    """Runs a Python file as a module of its own, and writes no bytecode beside it."""
    text = read_source(origin)
    module = types.ModuleType(f"_warpsmith_file_{next(_module_numbers)}")
    module.__file__ = origin
    sys.modules[module.__name__] = module
    with blamed_on(origin, "loading the file"):
        exec(compile(text, origin, "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _seeded(device: torch.device, seed: int = _SEED) -> Iterator[None]:
    """A file gives the same weights and example every time, and the caller's random state is left alone."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), device:
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield


def _moved(tree: Any, device: torch.device) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)


def _load_kernelbench(origin: str, device: torch.device) -> FileSource:
    with modules_beside(origin):
        file = run_file(origin)
    for needed in ("Model", "get_inputs"):
        if not callable(getattr(file, needed, None)):
            raise InputError(f"{origin} defines no {needed}; a problem needs Model, get_inputs() and get_init_inputs()")

    def arguments_from(function: str, *given: int) -> Sequence[Any]:
        with blamed_on(origin, f"{function}({', '.join(map(str, given))})"):
            arguments: object = getattr(file, function, list)(*given)
        if not isinstance(arguments, list | tuple):
            raise InputError(f"{origin}: {function}() must return a list of arguments, not {type(arguments).__name__}")
        return arguments

    def build() -> Any:
        arguments = arguments_from("get_init_inputs")
        with blamed_on(origin, "Model(*get_init_inputs())"):
            return file.Model(*arguments)

    def make_model() -> Any:
        with _seeded(device):
            model = build()
        return model.to(device) if isinstance(model, nn.Module) else model

    def make_inputs() -> Any:
        with _seeded(device):
            return _moved(arguments_from("get_inputs"), device)

    def draw(seed: int) -> Any:
        with _seeded(device, seed):
            return _moved(arguments_from("draw_inputs", seed), device)

    return FileSource(
        origin,
        make_model,
        make_inputs,
        without_dropout=True,
        sketch_model=lambda: _faked(build, make_model),
        sketch_inputs=lambda: _faked(lambda: arguments_from("get_inputs"), make_inputs),
        init_arguments=lambda: arguments_from("get_init_inputs"),
        declared=declared_in(file, origin, draw),
        has_triton=adopt_kernels(file),
    )


def _faked(make: Callable[[], Any], make_real: Callable[[], Any]) -> Any:
    """What `make` gives with fake tensors. Code that reads its tensors' values, or is broken, runs for real."""
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            return make()
    except InputError:
        return make_real()


def _load_exported(origin: str, device: torch.device) -> FileSource:
    from torch.export.passes import move_to_device_pass

    read_bytes(origin, 0)
    with blamed_on(origin, "torch.export.load"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        try:
            program = move_to_device_pass(torch.export.load(origin), device)
        except (RuntimeError, zipfile.BadZipFile) as error:
            # PyTorch's own message only points at its log.
            raise InputError(
                f"{origin} can't be loaded: it is damaged, is not from torch.export.save, or needs an operator or a"
                f" device that this PyTorch lacks ({first_line(error.__context__ or error)})"
            ) from error
        module = program.module()
    if program.example_inputs is None:
        raise InputError(f"{origin} holds no example inputs, so the problem has no shapes")
    # These assert the traced dtypes, and the reference runs in float64.
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        module.graph.erase_node(node)
    module.recompile()
    args, kwargs = program.example_inputs
    model: Model = _KeywordsLast(module, list(kwargs)) if kwargs else module
    inputs = (*args, *kwargs.values())
    return FileSource(
        origin,
        lambda: model,
        lambda: _moved(inputs, device),
        without_dropout=True,
        sketch_model=lambda: model,
        sketch_inputs=lambda: inputs,
        varying=lambda: from_exported(program, inputs),
    )


class _KeywordsLast(nn.Module):
    def __init__(self, model: nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model = model
        self._keywords = keywords

    def forward(self, *inputs: Any) -> Any:
        split = len(inputs) - len(self._keywords)
        return self.model(*inputs[:split], **dict(zip(self._keywords, inputs[split:], strict=True)))
