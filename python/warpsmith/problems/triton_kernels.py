"""Lets a problem's model launch Triton kernels, so that such a kernel can be a reference.

On meta tensors a launch only shows what it touches. In the float64 reference the kernel is compiled for float64. With
no GPU it runs on the simulator.
"""

import contextlib
import os
import sys
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith._engine import Unsupported
from warpsmith.simulating.triton_check import check_triton


@dataclass(frozen=True)
class Launch:
    """With its autotuner and heuristics settled."""

    kernel: Any
    grid: Any
    arguments: dict[str, Any]  # by name, with Triton's options

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, torch.Tensor)}


_recordings: list[list[Launch]] = []


@contextlib.contextmanager
def recording() -> Iterator[list[Launch]]:
    """Gives the launches that are made on meta tensors meanwhile."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def adopt_kernels(file: types.ModuleType) -> bool:
    """Takes over the launches of the kernels in a file and in the modules beside it. Whether there are any."""
    if "triton" not in sys.modules:
        return False
    from triton.runtime import KernelInterface

    folder = os.path.dirname(os.path.abspath(file.__file__ or ""))
    modules = [value for value in vars(file).values() if isinstance(value, types.ModuleType)]
    functions = [value for value in vars(file).values() if isinstance(value, types.FunctionType)]
    scopes = [vars(file), *map(vars, modules), *(function.__globals__ for function in functions)]
    own = [scope for scope in scopes if os.path.dirname(os.path.abspath(scope.get("__file__") or os.sep)) == folder]
    kernels = [value for scope in own for value in scope.values() if isinstance(value, KernelInterface)]
    for kernel in kernels:
        if not isinstance(kernel.run, _Adopted):
            kernel.run = _Adopted(kernel)
    return bool(kernels)


class _Adopted:
    """Takes the place of one kernel's `run`."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._run = kernel, kernel.run
        self._dtypes: dict[str, torch.dtype] = {}  # as the model has them
        self._widens = True

    def __call__(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        # In the float64 reference, even a tensor that is made with no type has that one.
        wide = any(x.dtype == torch.float64 for x in tensors) and torch.empty(0).dtype == torch.float64
        if any(isinstance(tensor, FakeTensor) for tensor in tensors):
            raise Unsupported(
                "the model launches a Triton kernel, which warpsmith's compiler can't read;"
                " `warpsmith optimize` with --llm or --run searches for faster PTX"
            )
        if warmup or not tensors or (tensors[0].is_cuda and not wide):
            return self._run(*args, grid=grid, warmup=warmup, **kwargs)
        launch = self._settled(grid, args, kwargs)
        if tensors[0].is_meta:
            return self._show(launch)
        with _disable_current_modes():
            return self._run_widened(launch) if wide else _execute(launch)

    def _settled(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch:
        from triton.runtime import Autotuner, Heuristics

        kernel, arguments = self._kernel, dict(zip(self._kernel.arg_names, args, strict=False)) | kwargs
        while isinstance(kernel, Autotuner | Heuristics):
            if isinstance(kernel, Autotuner):
                arguments |= getattr(kernel, "best_config", kernel.configs[0]).all_kwargs()
            else:
                for name, heuristic in kernel.values.items():
                    arguments[name] = heuristic(dict(arguments))
            kernel = kernel.fn
        return Launch(kernel, grid, arguments)

    def _show(self, launch: Launch) -> None:
        for name, tensor in launch.tensors().items():
            self._dtypes[name] = tensor.dtype
            # The judge learns from operators which weights count.
            torch.empty_like(tensor)
        for launches in _recordings:
            launches.append(launch)

    def _run_widened(self, launch: Launch) -> None:
        from triton import language

        # Triton would cache the widened build in the place of the model's own.
        if all(self._dtypes.get(name) == tensor.dtype for name, tensor in launch.tensors().items()):
            return _execute(launch)
        if self._widens:
            single, language.float32 = language.float32, language.float64
            try:
                return _execute(launch)
            except torch.OutOfMemoryError:
                raise
            except Exception:
                self._widens = False
            finally:
                language.float32 = single
            with warnings.catch_warnings():
                warnings.simplefilter("always")
                warnings.warn(f"{launch.kernel.__name__} has no float64 form, so it is its own reference", stacklevel=1)
        return self._run_narrowed(launch)

    def _run_narrowed(self, launch: Launch) -> None:
        storages: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        arguments = dict(launch.arguments)
        for name, tensor in launch.tensors().items():
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in storages:
                whole = tensor.as_strided([storage.nbytes() // tensor.itemsize], [1], 0)
                storages[storage.data_ptr()] = whole, whole.to(self._dtypes.get(name, tensor.dtype))
            narrow = storages[storage.data_ptr()][1]
            arguments[name] = narrow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        _execute(Launch(launch.kernel, launch.grid, arguments))
        for whole, narrow in storages.values():
            whole.copy_(narrow)


def _execute(launch: Launch) -> None:
    if any(tensor.is_cuda for tensor in launch.tensors().values()):
        type(launch.kernel).run(launch.kernel, grid=launch.grid, warmup=False, **launch.arguments)
    elif (report := check_triton(launch.kernel, launch.grid, **launch.arguments)).outcome != "clean":
        raise RuntimeError(f"on the simulator, {launch.kernel.__name__} is not clean: {' '.join(str(report).split())}")
