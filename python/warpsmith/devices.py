"""Opens the engine's devices. It does not import PyTorch."""

import functools
import importlib.util

from warpsmith import _engine


def is_vulkan(name: object) -> bool:
    return isinstance(name, str) and name.partition(":")[0] == "vulkan"


def check_device_name(name: object, what: str = "the device") -> None:
    if name not in ("auto", "cuda", "sim") and not is_vulkan(name):
        raise _engine.InputError(f"{what} is 'auto', 'cuda', 'vulkan' or 'sim', not {name!r}")


@functools.cache
def open_device(name: str) -> _engine.Device:
    """Opens "auto", "cuda", "cuda:N", "vulkan", "vulkan:N" or "sim", with NVIDIA's wheels made known to it."""
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        _engine.add_nvidia_folder(folder)
    return _engine.open_device(name)
