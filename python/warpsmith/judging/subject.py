"""A problem file as the judge sees it: PyTorch code to be watched at any shape and run in float64."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith._engine import Device, Error, ExampleInput, Graph, InputError, Role, TensorSpec, Trace, Undecided
from warpsmith.files import sha256_of
from warpsmith.frontend.lowering import Tf32
from warpsmith.judging.calling import GRADIENT, Convention, InputName, gradients, results_of, tensors_in
from warpsmith.judging.declared import declarations_of
from warpsmith.judging.distinct import with_repeats_wrong
from warpsmith.judging.indices import CheckedIndices
from warpsmith.judging.loops import plain_loops
from warpsmith.judging.operators import Watch, contiguous_spec, tensors_among
from warpsmith.judging.reference import Reference
from warpsmith.judging.ties import with_ties_broken
from warpsmith.problems.dropout import WithoutDropout, without_dropout
from warpsmith.problems.loading import FileSource, load_problem, load_source
from warpsmith.problems.state import Model, call_with_state, state_of
from warpsmith.tensors import obstacle, torch_device
from warpsmith.user_code import blamed_on, quiet

_META = torch.device("meta")
_LARGEST_EXAMPLE_ON_CPU = 256 << 20
_MOST_VALUES_SHOWN = 1 << 18
_MOST_REAL_ELEMENTS = 1 << 26

# The candidate's outputs, as specs and spans, and the number of an order for ties.
Answers = tuple[list[TensorSpec], list[torch.Tensor | None], int]


@dataclass(frozen=True)
class Subject:
    problem: _engine.JudgedProblem
    key: str
    convention: Convention
    model: Model | None = None
    tensors: dict[str, torch.Tensor] | None = None  # the inputs in order, mostly without data
    make_inputs: Callable[[], Sequence[Any]] | None = None
    has_triton: bool = False


def graph_subject(path: str, graph: Graph, device: Device, key: str = "") -> Subject:
    convention = Convention(list(map(InputName, _engine.input_names(graph))))
    return Subject(_engine.graph_problem(device, graph, path), key, convention)


def load_subject(path: str, device: Device) -> Subject:
    if (source := load_source(path, torch_device(device))) is None:
        return graph_subject(path, load_problem(path).graph, device, sha256_of(path))
    code = _TracedCode(source, torch_device(device))
    problem = _engine.traced_problem(device, path, code.examples(), Tf32.current(), code.trace)
    if source.declared:
        problem = _engine.with_declarations(
            problem, declarations_of(source.declared, code.convention, torch_device(device))
        )
    return Subject(
        problem, sha256_of(path), code.convention, code.model, code._tensors, source.make_inputs, source.has_triton
    )


def _numbers_of(model: Model) -> list[tuple[str, Any]]:
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    attributes = [
        (f"{path}.{key}".lstrip("."), value) for path, module in modules for key, value in vars(module).items()
    ]
    return [(name, value) for name, value in attributes if type(value) in (int, float)]


class _TracedCode:
    def __init__(self, source: FileSource, device: torch.device) -> None:
        self._source, self._device = source, device
        self.model = source.make_model()
        example = tuple(self._example_inputs())
        leaves, structure = pytree.tree_flatten(example)
        places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        self._tensors = {f"in{k}": leaves[n] for k, n in enumerate(places)} | state_of(self.model)
        for k, n in enumerate(places):
            leaves[n] = InputName(f"in{k}")
        for name, tensor in self._tensors.items():
            if description := obstacle(tensor):
                raise Undecided(f"{source.origin}: the judge can't make inputs like {name}, which is {description}")
        self._state = list(state_of(self.model))
        self.convention = Convention(pytree.tree_unflatten(leaves, structure))
        self._stand_in_device = _META
        self._integers = {
            name: x for name, x in self._tensors.items() if not x.is_floating_point() and not isinstance(x, FakeTensor)
        }
        self._survey()

    def _example_inputs(self) -> Sequence[Any]:
        """Their values tell the range of indices. Without a GPU, gigabytes of floats are not worth making."""
        sketch = self._source.sketch_inputs()
        tensors = tensors_among(sketch)
        large = sum(tensor.numel() * tensor.itemsize for tensor in tensors) > _LARGEST_EXAMPLE_ON_CPU
        has_integers = any(not tensor.is_floating_point() and tensor.dtype != torch.bool for tensor in tensors)
        if self._device.type == "cpu" and large and not has_integers:
            return sketch
        return self._source.make_inputs()

    def _survey(self) -> None:
        """Finds which of the model's tensors count, and whether it can run without data."""
        shapes, dropout = [tensor.shape for tensor in self._tensors.values()], WithoutDropout()
        numbers = _numbers_of(self.model)
        try:
            with dropout:
                watch = self._watched(shapes, False)[2]
        except Exception:
            self._stand_in_device = torch.device("cpu")
            try:
                with blamed_on(self._source.origin, "running the model"), dropout:
                    watch = self._watched(shapes, False)[2]
            except InputError as error:
                raise Undecided(f"the reference is broken: {error}") from error
        asserts = any(call.name.endswith("assert_async") for call in watch.calls)
        self._may_refuse_floats = asserts or self._source.declared is not None
        if watch.random:
            raise Undecided(f"{self._source.origin}: the model calls {watch.random[0]}, so it has no one right answer")
        used = {name for n, name in enumerate(self._tensors) if n in watch.read | watch.written}
        if moving := [name for name, value in _numbers_of(self.model) if (name, value) not in numbers]:
            self._refuse_if_it_counts(moving[0], shapes)
        self._state = [name for name in self._state if name in used]
        unread = state_of(self.model).keys() - self._state
        self._tensors = {name: tensor for name, tensor in self._tensors.items() if name not in unread}
        is_parameter = {name: isinstance(self._tensors[name], torch.nn.Parameter) for name in self._state}
        self.convention = Convention(
            self.convention.arguments,
            self._source.init_arguments(),
            {name: tuple(self._tensors[name].shape) for name in self._state if is_parameter[name]},
            {name: tuple(self._tensors[name].shape) for name in self._state if not is_parameter[name]},
            dropout.met_dropout,
        )

    def _refuse_if_it_counts(self, attribute: str, shapes: Sequence[Sequence[int]]) -> None:
        with WithoutDropout():
            runs = [[(call.name, call.numbers) for call in self._watched(shapes, False)[2].calls] for _ in range(2)]
        if repr(runs[0]) != repr(runs[1]):
            raise Undecided(
                f"{self._source.origin}: the model keeps state in the Python number {attribute}, which the judge can't"
                " set or compare; make it a buffer"
            )

    def examples(self) -> list[ExampleInput]:
        """The example's own tensors are dropped afterwards."""
        found, saved = [], self.model.state_dict().keys() if isinstance(self.model, torch.nn.Module) else ()
        for name, tensor in self._tensors.items():
            role = Role.PARAMETER if name in self.convention.parameters else Role.ARGUMENT
            low, high, size, values, tensor = 0.0, 1.0, 1.0, list[float](), tensor.detach()
            if tensor.numel() and not isinstance(tensor, FakeTensor):
                low, high = map(float, torch.aminmax(tensor.float() if tensor.itemsize == 1 else tensor))
                first = tensor.flatten()[:_MOST_VALUES_SHOWN].double()
                size = float(first[:65536].square().mean().sqrt())
                values = first.tolist() if name in self.convention.buffers or not tensor.is_floating_point() else []
            if name in self.convention.buffers:
                role = Role.BUFFER if name in saved else Role.CONSTANT
                kept = tensor.to(self._device, copy=True).contiguous()
            else:
                kept = torch.empty(tensor.shape, dtype=tensor.dtype, device=_META)
            self._tensors[name] = kept
            found.append(ExampleInput(contiguous_spec(name, kept), role, low, high, size, kept.data_ptr(), values))
        if self._stand_in_device == _META:
            self._integers.clear()
        return found

    def _forward(self, tensors: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        """A tensor that the model assigns in place of one of its own replaces that in `tensors`."""
        with without_dropout(self.convention.has_dropout):
            arguments = self.convention.arguments_from(tensors)
            state = {name: tensors[name] for name in self._state}
            results = results_of(call_with_state(self.model, arguments, state))
            tensors.update(state)
        if any(obstacle(result) for result in results):
            raise TypeError("the model must return tensors of the types that warpsmith knows")
        return results

    def _differentiable(self) -> list[str]:
        names = [name for name, tensor in self._tensors.items() if tensor.is_floating_point()]
        return [name for name in names if name not in self.convention.buffers]

    def _backward(self, tensors: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        leaves = {name: tensors[name].detach().requires_grad_() for name in self._differentiable()}
        tensors.update(leaves)
        with torch.enable_grad():
            return gradients(self._forward(tensors), tensors, list(leaves.values()))

    def _stand_in(self, name: str, shape: Sequence[int]) -> torch.Tensor:
        """Code that reads its integers, such as offsets, gets the example's where they fit."""
        if (
            self._stand_in_device != _META
            and name in self._integers
            and list(self._integers[name].shape) == list(shape)
        ):
            return self._integers[name].to(self._stand_in_device, copy=True)
        return torch.zeros(shape, dtype=self._tensors[name].dtype)

    def _watched(
        self, shapes: Sequence[Sequence[int]], backward: bool
    ) -> tuple[dict[str, torch.Tensor], list[torch.Tensor], Watch]:
        with self._stand_in_device, torch.no_grad(), quiet(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given = {name: self._stand_in(name, shape) for name, shape in zip(self._tensors, shapes, strict=True)}
            if backward:
                with plain_loops(Watch(())):
                    results = enumerate(self._forward(dict(given)))
                given |= {f"{GRADIENT}out{n}": torch.zeros_like(out) for n, out in results if out.is_floating_point()}
            after = dict(given)
            with Watch(given.values()) as watch, plain_loops(watch):
                outputs = (self._backward if backward else self._forward)(after)
        for n, (name, tensor) in enumerate(after.items()):
            if watch.number_of(tensor) != n:
                watch.written.add(n)
            if n in watch.written and tensor.shape != given[name].shape:
                raise ValueError(f"it changes the shape of {name}, so its state can't be compared")
        if not outputs and not watch.written & set(range(len(given))):
            raise TypeError("the model must return a tensor, or change one")
        return given, outputs, watch

    def trace(self, shapes: list[list[int]], backward: bool) -> tuple[Trace, Callable[..., Reference], bool] | None:
        most = max(_MOST_REAL_ELEMENTS, 2 * sum(tensor.numel() for tensor in self._tensors.values()))
        if self._stand_in_device != _META and sum(map(math.prod, shapes)) > most:
            return None
        try:
            return self._traced(shapes, backward)
        except Exception:
            return None

    def _traced(self, shapes: list[list[int]], backward: bool) -> tuple[Trace, Callable[..., Reference], bool]:
        given, results, watch = self._watched(shapes, backward)
        names = [GRADIENT + name for name in self._differentiable()]
        names = names if backward else [f"out{n}" for n in range(len(results))]
        updated = {name: n for n, name in enumerate(given) if n in watch.written}
        outputs = [contiguous_spec(name, result) for name, result in zip(names, results, strict=True)]
        outputs += [contiguous_spec(f"{name}.new", given[name]) for name in updated]
        returns_inputs = any(watch.number_of(result) < len(given) for result in results)
        inputs = [contiguous_spec(name, tensor) for name, tensor in given.items()]
        trace = Trace(inputs, outputs, watch.calls, list(updated.values()), returns_inputs)
        return trace, functools.partial(self._reference, outputs, list(updated), backward), watch.needs_answers

    def _reference(
        self,
        outputs: list[TensorSpec],
        updated: list[str],
        backward: bool,
        inputs: list[TensorSpec],
        answers: Answers | None = None,
    ) -> Reference:
        def run(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            pairs = zip((spec.name for spec in inputs), tensors, strict=True)
            given = {name: tensor.clone() if name in updated else tensor for name, tensor in pairs}
            has_integers = any(tensor.dtype in (torch.int32, torch.int64) for tensor in tensors)
            checked = CheckedIndices() if has_integers or self._may_refuse_floats else contextlib.nullcontext()
            with self._device, checked, plain_loops(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = (self._backward if backward else self._forward)(given)
            return results + [given[name].detach() for name in updated]

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            if answers is None:
                return run(tensors)
            return with_repeats_wrong(lambda: with_ties_broken(lambda: run(tensors), shown, answers[2]), shown)

        shown = list(tensors_in(answers[1], answers[0], self._device).values()) if answers else []

        def axes() -> list[int] | None:
            """How the inputs can be cut into rows, which only the graph tells."""
            with contextlib.suppress(Error):
                graph = load_problem(self._source.origin, self._device).graph
                if not backward and len(graph.outputs) == len(outputs) and (found := _engine.axes_to_slice(graph)):
                    by_name = dict(zip((spec.name for spec in graph.inputs), found, strict=True))
                    return [by_name.get(spec.name, -1) for spec in inputs]
            return None

        return Reference(function, inputs, outputs, self._device, axes)
