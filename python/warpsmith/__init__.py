"""warpsmith compiles PyTorch functions to verified, tuned CUDA kernels.

Importing it does not import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from warpsmith._engine import Error, InputError, InternalError, Undecided, Unsupported

if TYPE_CHECKING:
    from warpsmith.capturing.applying import with_winners
    from warpsmith.capturing.recording import capture
    from warpsmith.generation.generating import Generator, generate
    from warpsmith.judging.entry import judge
    from warpsmith.simulating.triton_check import check_triton
    from warpsmith.solving.solver import solve
    from warpsmith.tuning.optimizing import optimize
    from warpsmith.tuning.result import Result

__all__ = [
    "Error",
    "Generator",
    "InputError",
    "InternalError",
    "Result",
    "Undecided",
    "Unsupported",
    "capture",
    "check_triton",
    "generate",
    "judge",
    "optimize",
    "solve",
    "with_winners",
]

# The names that need PyTorch, with their modules.
_LAZY = {
    "Generator": "generation.generating",
    "Result": "tuning.result",
    "capture": "capturing.recording",
    "check_triton": "simulating.triton_check",
    "generate": "generation.generating",
    "judge": "judging.entry",
    "optimize": "tuning.optimizing",
    "solve": "solving.solver",
    "with_winners": "capturing.applying",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
    return getattr(importlib.import_module(f"warpsmith.{_LAZY[name]}"), name)
