"""Runs a PyTorch model for the engine, and reports what it sees. In a candidate's process, none of it is trusted."""

import contextlib
import dis
import functools
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from warpsmith._engine import CallReport, Candidate, Device, InputError, Signature, Undecided, python_candidate
from warpsmith.judging.calling import GRADIENT, Convention, InputName, gradients, results_of, tensors_in
from warpsmith.judging.state import ModelState
from warpsmith.judging.watching import has_own_backward, note_kernels, poisoned_allocations
from warpsmith.problems.dropout import without_dropout
from warpsmith.problems.state import Model
from warpsmith.simulating.triton_launches import noting_launches
from warpsmith.tensors import DTYPES, torch_device
from warpsmith.user_code import blamed_on

Spans = Sequence[torch.Tensor | None]


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _source_of(error: BaseException) -> tuple[str, bool]:
    """The innermost file that it passed through, and whether a `raise` or an `assert` there made it."""
    place = error.__traceback__
    assert place is not None
    while place.tb_next:
        place = place.tb_next
    code = place.tb_frame.f_code
    return code.co_filename, dis.opmap["RAISE_VARARGS"] in code.co_code[place.tb_lasti :][:1]


@contextlib.contextmanager
def candidate_step(origin: str, step: str, device: torch.device, failure: str = "runtime") -> Iterator[None]:
    """Any exception is the candidate's failure, with this code, unless it comes of there being no GPU."""
    try:
        with blamed_on(origin, step, lambda error: _source_of(error)[0].startswith(_PACKAGE)):
            yield
    except InputError as error:
        cause = error.__cause__ if error.__cause__ and error.__cause__.__traceback__ else error
        error.failure = failure
        if _source_of(cause) == (origin, True):
            raise
        # PyTorch, its libraries and Triton have no codes for these.
        evidence = f"{type(cause).__name__} {cause}".lower()
        if device.type == "cpu" and any(word in evidence for word in ("cuda", "gpu", "driver")):
            raise Undecided(f"it seems to need a GPU: {error}") from error
        if "memory" in evidence:
            error.symptoms = (*error.symptoms, "out-of-memory")
        raise


def _shares_memory(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    def span(of: torch.Tensor) -> range:
        storage = of.untyped_storage()
        return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())

    own = span(tensor)
    return any(max(own.start, other.start) < min(own.stop, other.stop) for other in map(span, others))


def _is_plain(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided


def _deliver(results: Sequence[Any], outputs: dict[str, torch.Tensor]) -> None:
    for result, output in zip(results, outputs.values(), strict=False):
        if _is_plain(result) and all(getattr(result, x) == getattr(output, x) for x in ("shape", "dtype", "device")):
            output.copy_(result.detach())


def _updated(signature: Signature) -> list[str]:
    inputs = signature.inputs
    return [inputs[n].name for n in signature.updated]


class ModelRunner:
    def __init__(self, origin: str, model: Model, convention: Convention, device: torch.device, text: str = "") -> None:
        self._origin, self._model, self._convention, self._device = origin, model, convention, device
        self._text = text
        self._state = ModelState(model, convention, origin)
        self._earlier: list[torch.Tensor] = []
        self.simulates_too = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with candidate_step(self._origin, "the call", self._device), warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            yield

    def forward(self, tensors: dict[str, torch.Tensor]) -> list[Any]:
        with without_dropout(self._convention.has_dropout):
            return results_of(self._model(*self._convention.arguments_from(tensors)))

    def timed_forward(self, tensors: dict[str, torch.Tensor], updated: Sequence[str]) -> list[Any]:
        """The results, and then the new state."""
        with self._state.lent(tensors, updated) if updated else contextlib.nullcontext():
            return self.forward(tensors) + [tensors[name] for name in updated]

    def _inputs(self, signature: Signature, spans: Spans) -> dict[str, torch.Tensor]:
        tensors = tensors_in(spans, signature.inputs, self._device)
        self._state.load(tensors)
        return tensors

    def _differentiated(self, tensors: dict[str, torch.Tensor]) -> tuple[list[Any], dict[str, torch.Tensor]]:
        """The results with their autograd graph, and its leaves."""
        names = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        leaves = {
            name: (self._state[name] if name in self._state else tensors[name].detach()).requires_grad_()
            for name in names
            if name not in self._convention.buffers and not name.startswith(GRADIENT)
        }
        with torch.enable_grad():
            return self.forward(tensors | leaves), leaves

    def _results(self, tensors: dict[str, torch.Tensor], backward: bool) -> list[Any]:
        if not backward:
            return self.forward(tensors)
        results, leaves = self._differentiated(tensors)
        return gradients(results, tensors, list(leaves.values()))

    def call(self, signature: Signature, inputs: Spans, outputs: Spans, watch_closely: bool) -> CallReport:
        report = CallReport()
        with noting_launches(report, inputs, watch_closely, self.simulates_too), self.running():
            tensors = self._inputs(signature, inputs)
            with poisoned_allocations() if watch_closely else contextlib.nullcontext():
                results = self._results(tensors, signature.backward)
            updated = _updated(signature)
            self._state.store(tensors, updated)
            _deliver(
                results + [tensors[name] for name in updated], tensors_in(outputs, signature.outputs, self._device)
            )
            self._describe(results, list(tensors.values()), report)
            if watch_closely and not signature.backward:
                report.has_backward = "backward" in self._text and has_own_backward(
                    lambda: self._differentiated(tensors)
                )
            if watch_closely and self._device.type == "cuda":
                note_kernels(lambda: self._results(tensors, signature.backward), self._text, report)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return report

    def _describe(self, results: Sequence[Any], inputs: list[torch.Tensor], report: CallReport) -> None:
        report.start_results()
        for result in results:
            if not _is_plain(result):
                report.add_result(f"{type(result).__module__}.{type(result).__name__}", True, "", [], False, False)
                continue
            dtype = DTYPES[result.dtype].name if result.dtype in DTYPES else str(result.dtype)
            aliases = _shares_memory(result, inputs), _shares_memory(result, self._earlier)
            report.add_result("Tensor", result.device == self._device, dtype, result.shape, *aliases)
        # Held, so that the allocator can't give their memory to the next results.
        self._earlier = [result.detach() for result in results if _is_plain(result)]

    def batch(self, signature: Signature, calls: Sequence[Spans], in_graph: bool) -> "Batch | None":
        self._earlier = []
        with self.running():
            batch = Batch(self, signature, [self._inputs(signature, spans) for spans in calls], self._device)
            return batch if not in_graph or batch.capture() else None


class Batch:
    """Calls on inputs that the engine fills anew before each run."""

    def __init__(
        self, runner: ModelRunner, signature: Signature, calls: list[dict[str, torch.Tensor]], device: torch.device
    ) -> None:
        self._runner, self._specs, self._calls, self._device = runner, signature.outputs, calls, device
        self._call = functools.partial(runner.timed_forward, updated=_updated(signature))
        self._results: list[list[Any]] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self.graph_address = 0
        self._call(calls[0])
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        self._call(calls[0])
        self.peak_bytes = torch.cuda.max_memory_allocated(device) - before

    def capture(self) -> bool:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self._device)
        torch.cuda.synchronize(self._device)
        try:
            with torch.cuda.stream(stream):
                # A wait for the GPU would end the capture and leave PyTorch's allocator in the middle of it.
                torch.cuda.set_sync_debug_mode("error")
                try:
                    self._call(self._calls[0])
                finally:
                    torch.cuda.set_sync_debug_mode("default")
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._results = [self._call(tensors) for tensors in self._calls]
                finally:
                    graph.capture_end()
        except Exception:
            return False
        finally:
            torch.cuda.synchronize(self._device)
        self._graph, self.graph_address = graph, graph.raw_cuda_graph_exec()
        return True

    def run(self) -> None:
        """On the default stream, with which the stopwatch's own is in order."""
        self._results = []
        with self._runner.running():
            self._results = [self._call(tensors) for tensors in self._calls]

    def collect(self, call: int, outputs: Spans) -> None:
        with self._runner.running():
            _deliver(self._results[call], tensors_in(outputs, self._specs, self._device))


def function_candidate(device: Device, name: str, function: Model, input_names: Sequence[str]) -> Candidate:
    """Trusted code that runs in this process, such as a baseline. `function` takes the named inputs in order."""
    convention = Convention(list(map(InputName, input_names)))
    return python_candidate(device, ModelRunner(name, function, convention, torch_device(device)))
