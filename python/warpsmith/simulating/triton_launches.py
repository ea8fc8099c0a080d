"""Runs a candidate's Triton launches on the simulator: in place of a GPU, or beside one to find hazards.

Triton's own runtime specialises and compiles each kernel, so the PTX is what a GPU gets.
"""

import contextlib
import functools
import math
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith import _engine
from warpsmith._engine import CallReport, CheckReport
from warpsmith.simulating.pretending import GPU, is_left_on_host, on_address_taken
from warpsmith.simulating.triton_check import TritonLaunch

# What Triton passes to a launcher between the grid and the kernel's arguments.
_LAUNCHER_ARGUMENTS = 6
# Only the driver counts them. Programs use the count to size a persistent grid.
_STAND_IN_REGISTERS = 64
_BYTES_THAT_CHOOSE = 4096


class _Call(NamedTuple):
    draw: int  # from its inputs
    tries_all: bool  # of an autotuner's configurations
    launches: list[CheckReport]


_calls: list[_Call] = []
loaded_kernels: list[Any] = []
# A kernel may reach these through a table of pointers.
_addressed: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def note_loaded_kernels() -> None:
    """For the rest of this process."""
    from triton.compiler import CompiledKernel

    load = CompiledKernel._init_handles

    def noted(compiled: Any) -> None:
        is_new = compiled.module is None
        load(compiled)
        if is_new:
            loaded_kernels.append(compiled)

    CompiledKernel._init_handles = noted


def _simulate(compiled: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], on_copies: bool) -> None:
    if math.prod(grid) == 0:
        return
    storages: dict[int, torch.UntypedStorage] = {}

    def on_host(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() > 0 and is_left_on_host(tensor):
            raise ValueError(f"{compiled.name} gets a tensor that was made with no device, and so is on the CPU")
        own = tensor.untyped_storage()
        if own.data_ptr() not in storages:
            storages[own.data_ptr()] = torch.UntypedStorage(own.nbytes()).copy_(own) if on_copies else own
        host = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return host.set_(storages[own.data_ptr()], tensor.storage_offset(), tensor.shape, tensor.stride())

    with _disable_current_modes():
        launch = TritonLaunch(compiled, grid, dict(zip(compiled.src.signature, arguments, strict=True)), on_host)
    # A view may be read past its ends, as far as its storage goes.
    names = {address: name for name, address, _ in reversed(launch.tensors)}
    whole = [
        (names.get(own.data_ptr(), "memory"), own.data_ptr(), own.nbytes()) for own in (*storages.values(), *_addressed)
    ]
    copied = sum(own.nbytes() for own in storages.values()) if on_copies else 0
    report = _engine.simulate_launch(f"{compiled.name}.ptx", launch.text(), [*launch.tensors, *whole], copied)
    if _calls:
        _calls[-1].launches.append(report)
    if not on_copies:
        report.raise_unless_clean()


def _launch_on_simulator(compiled: Any, x: int, y: int, z: int, *rest: Any) -> None:
    from triton.runtime import _allocation

    # As on a GPU, this fails if the program has set no allocator.
    if size := compiled.metadata.global_scratch_size:
        _allocation._allocator.get()(size * x * y * z, compiled.metadata.global_scratch_align, 0)
    _simulate(compiled, (x, y, z), rest[_LAUNCHER_ARGUMENTS:], on_copies=False)


class _Driver:
    """What Triton's runtime asks of a GPU."""

    def __init__(self, card: _engine.CheckOptions) -> None:
        self._card, self.utils = card, self

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self._card.capability, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return GPU

    def get_device_properties(self, _: Any) -> dict[str, int]:
        card = self._card
        facts = {"max_shared_mem": card.shared_bytes, "multiprocessor_count": card.multiprocessors}
        return facts | {"max_num_regs": 65536, "warpSize": 32}

    def launcher_cls(self, *_: Any) -> None:
        return None

    def load_binary(self, *_: Any) -> tuple[Any, ...]:
        """The module, the function, its registers and spills, and the most threads."""
        return self, self, _STAND_IN_REGISTERS, 0, 1024


def _tune_by_inputs(run: Callable[..., Any]) -> Callable[..., Any]:
    """Any configuration that fits may win on a GPU, so the trials share them out, and equal inputs get the same one.
    Like a real benchmark, choosing it launches the kernel once more; a closely watched call launches them all."""

    def tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        draw, tries_all = (_calls[-1].draw % len(tuner.configs), _calls[-1].tries_all) if _calls else (0, False)
        tuner.cache = {} if tries_all else vars(tuner).setdefault("caches", {}).setdefault(draw, {})
        tuner.cache_results = False
        tried: list[object] = []

        def prune(given: dict[str, Any]) -> list[Any]:
            configs = list(type(tuner).prune_configs(tuner, given))
            first = draw % len(configs)
            return configs[first:] + configs[:first]

        def bench(call: Callable[[], None], **_: Any) -> list[float]:
            if tries_all or not tried:
                call()
            tried.append(call)
            return [float(len(tried))] * 3

        tuner.prune_configs, tuner.do_bench = prune, bench
        return run(tuner, *args, **kwargs)

    return tuned


def simulate_triton(card: _engine.CheckOptions) -> None:
    """For the rest of this process, which has no GPU."""
    from triton.compiler import CompiledKernel
    from triton.runtime import Autotuner, driver

    def run(compiled: Any) -> Callable[..., None]:
        compiled._init_handles()
        return functools.partial(_launch_on_simulator, compiled)

    driver.set_active(_Driver(card))
    CompiledKernel.run = property(run)
    Autotuner.run = _tune_by_inputs(Autotuner.run)
    on_address_taken(lambda tensor: _addressed.add(tensor.untyped_storage()))


@contextlib.contextmanager
def _shadowing_gpu() -> Iterator[None]:
    from triton.compiler import CompiledKernel
    from triton.runtime import Autotuner

    on_gpu, bench = CompiledKernel.run, Autotuner._bench

    def run(compiled: Any, x: int, y: int, z: int, *rest: Any) -> Any:
        if CompiledKernel.run is not on_gpu:
            _simulate(compiled, (x, y, z), rest[_LAUNCHER_ARGUMENTS:], on_copies=True)
        return on_gpu.__get__(compiled)(x, y, z, *rest)

    shadowed = property(lambda compiled: functools.partial(run, compiled))

    # An autotuner launches each configuration thousands of times.
    def bench_on_gpu(*args: Any, **kwargs: Any) -> Any:
        CompiledKernel.run = on_gpu
        try:
            return bench(*args, **kwargs)
        finally:
            CompiledKernel.run = shadowed

    CompiledKernel.run, Autotuner._bench = shadowed, bench_on_gpu
    try:
        yield
    finally:
        CompiledKernel.run, Autotuner._bench = on_gpu, bench


@contextlib.contextmanager
def noting_launches(
    report: CallReport, inputs: Sequence[torch.Tensor | None], watch_closely: bool, beside_gpu: bool
) -> Iterator[None]:
    """Puts what the simulator sees meanwhile in `report`. A hazard is raised even if the candidate has caught it."""
    heads = [span[:_BYTES_THAT_CHOOSE] for span in inputs if span is not None and span.is_cpu]
    _calls.append(_Call(zlib.crc32(b"".join(bytes(head.tolist()) for head in heads)), watch_closely, []))
    try:
        with _shadowing_gpu() if beside_gpu and loaded_kernels else contextlib.nullcontext():
            yield
    finally:
        report.built_to_flush = any(".ftz" in kernel.asm["ptx"] for kernel in loaded_kernels)
        _engine.add_simulated(report, _calls.pop().launches, beside_gpu)
