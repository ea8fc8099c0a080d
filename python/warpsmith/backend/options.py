"""The backend's options, and what they say of the device and of falling back."""

import dataclasses
import functools
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from warpsmith._engine import InputError, Launching, TuneOptions, Unsupported
from warpsmith.devices import check_device_name, is_vulkan
from warpsmith.frontend.partition import Fallback, FallbackWarning

_THOROUGH = {"budget": 600.0, "plans": 96}
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "lite": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {**_THOROUGH, "cuda_graphs": True},
    "max-autotune-no-cudagraphs": _THOROUGH,
}


@dataclasses.dataclass(frozen=True)
class Options:
    device: str = "auto"
    fallback: bool = True
    budget: float = 60.0
    plans: int = 24
    cuda_graphs: bool = False
    schedule: str = "auto"

    @property
    def compiles_noise(self) -> bool:
        """Only PyTorch's own kernels draw eager mode's numbers for a seed, so they do wherever they may."""
        return not self.fallback

    def tuning(self) -> TuneOptions:
        """With PyTorch's switches as they are now."""
        options = TuneOptions()
        options.problem = "torch.compile"
        options.budget_seconds = self.budget
        options.plans_per_region = self.plans
        options.deterministic = torch.are_deterministic_algorithms_enabled()
        options.launching = Launching[self.schedule.upper()]
        options.progress = logging.getLogger("warpsmith").debug
        return options

    @staticmethod
    def parse(mode: str | None, overrides: Mapping[str, Any] | None) -> "Options":
        if mode is not None and mode not in _MODES:
            raise InputError(f"torch.compile has no mode {mode!r}; its modes are {', '.join(_MODES)}")
        given = {**_MODES[mode or "default"], **(overrides or {})}
        known = [field.name for field in dataclasses.fields(Options)]
        if unknown := [key for key in given if key not in known]:
            raise InputError(f"warpsmith has no option {unknown[0]!r}; its options are {', '.join(known)}")
        options = Options(**given)
        check_device_name(options.device, "the option device")
        if options.schedule not in ("auto", "megakernel", "graph"):
            raise InputError(f"the option schedule is 'auto', 'megakernel' or 'graph', not {options.schedule!r}")
        for name in ("fallback", "cuda_graphs"):
            if not isinstance(getattr(options, name), bool):
                raise InputError(f"the option {name} is True or False, not {getattr(options, name)!r}")
        if type(options.plans) is not int or not 0 < options.plans < 1 << 20:
            raise InputError(f"the option plans is a positive number of plans, not {options.plans!r}")
        if not isinstance(options.budget, int | float) or not options.budget >= 0:
            raise InputError(f"the option budget is a number of seconds, not {options.budget!r}")
        return options


def device_of(module: fx.GraphModule, options: Options) -> torch.device | None:
    fakes = pytree.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    gpu = next((fake.device for fake in fakes if isinstance(fake, torch.Tensor) and fake.is_cuda), None)
    if options.device == "sim" and gpu is not None:
        raise InputError(f"the simulator takes tensors on the CPU, and these are on {gpu}")
    if is_vulkan(options.device) and gpu is not None:
        raise InputError(f"a Vulkan device takes tensors on the CPU, and these are on {gpu}")
    if options.device == "cuda" and gpu is None:
        raise InputError("the option device is 'cuda', but the tensors are not on a GPU")
    return gpu if options.device in ("auto", "cuda") else torch.device("cpu")


def report(fallbacks: Sequence[Fallback], options: Options) -> None:
    if fallbacks and not options.fallback:
        raise Unsupported(f"warpsmith can't compile {', '.join(map(str, fallbacks))}, and fallback is off")
    if fallbacks:
        warnings.warn(FallbackWarning(fallbacks), stacklevel=2)


def report_whole(reason: str, options: Options) -> None:
    report([Fallback("the whole graph", reason)], options)


def whole_in_pytorch(module: fx.GraphModule, options: Options) -> Callable[[str, Sequence[Any]], Any]:
    """Runs the graph in eager mode, and reports each reason once."""
    report_once = functools.cache(lambda reason: report_whole(reason, options))

    def run(reason: str, arguments: Sequence[Any]) -> Any:
        report_once(reason)
        return module(*arguments)

    return run
