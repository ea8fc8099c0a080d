"""Copies a search to the store. It does not import PyTorch."""

import warnings

from warpsmith import _engine
from warpsmith._engine import Undecided


def record(run: _engine.Run) -> None:
    """A run that comes back from another machine brings its times, and what they show of skills."""
    try:
        run.record()
    except Undecided as error:
        warnings.warn(f"the run was not copied to the store: {error}", stacklevel=2)
