"""Turns a failure in a user's code into one line that says where and why."""

import contextlib
import logging
import os
import traceback
from collections.abc import Callable, Iterator

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from warpsmith._engine import Error, InputError

_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep, contextlib.__file__, "<")


def first_line(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _place(error: BaseException, origin: str) -> str:
    """The innermost line of the file `origin` that the error passed through, or else of any file of the user's."""
    if isinstance(error, SyntaxError) and error.filename == origin:
        return ":".join(str(part) for part in (origin, error.lineno, error.offset) if part)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == origin]
    own = own or [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else origin


def diagnosed(error: Error, *symptoms: str, failure: str = "none") -> Error:
    """With a code and symptoms from docs/judge/verdicts.md."""
    error.failure, error.symptoms = failure, symptoms
    return error


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """PyTorch logs a traceback for some errors before it raises them."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.ERROR))
    try:
        yield
    finally:
        logging.disable(before)


@contextlib.contextmanager
def blamed_on(origin: str, step: str, believed: Callable[[Error], bool] = lambda _: True) -> Iterator[None]:
    """Makes whatever the body raises an InputError, except for an error of warpsmith's that is `believed`."""
    try:
        with quiet():
            yield
    except (GuardOnDataDependentSymNode, DataDependentOutputException) as error:
        raise InputError(
            f"{_place(error, origin)}: the control flow depends on a tensor's values, so it has no single graph;"
            " use torch.where, or torch.compile(backend='warpsmith'), which splits the function there"
        ) from error
    except (Exception, SystemExit) as error:
        if isinstance(error, Error) and believed(error):
            raise
        cause = f"{type(error).__name__}: {error.msg}" if isinstance(error, SyntaxError) else first_line(error)
        raise InputError(f"{_place(error, origin)}: {step} failed with {cause}") from error
