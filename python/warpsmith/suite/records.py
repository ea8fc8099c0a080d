"""What `report` and `dataset` read, and how they write."""

import contextlib
import os
import warnings
from collections.abc import Sequence

from warpsmith import _engine
from warpsmith._engine import InputError, Record, Results, Undecided


def read_records(paths: Sequence[str], runs: int) -> list[Record]:
    """From results files and stores; with no path, from the newest `runs` of the cache's store."""
    store = os.path.join(_engine.cache_directory(), "store.sqlite")
    if not paths and not os.path.exists(store):
        raise InputError(f"nothing has been run yet, so there is no {store}; name a file of results from `bench`")
    records = []
    for path in {os.path.realpath(path): path for path in paths or [store]}.values():
        if _is_store(path):
            records += _engine.stored_records(path, runs)
            continue
        results = Results(path)
        for warning in results.warnings:
            warnings.warn(ascii(warning)[1:-1], stacklevel=2)
        records += results.records()
    if not records:
        raise InputError(f"there are no results in {', '.join(paths or [store])}")
    return records


def _is_store(path: str) -> bool:
    # What is read from a pipe is gone.
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def check_not_among(output: str, inputs: Sequence[str]) -> None:
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise InputError(f"{output} is read by this command, and would be overwritten")


def write_whole(path: str, content: bytes) -> None:
    """A failure leaves the file that was there."""
    in_place = os.path.exists(path) and not os.path.isfile(path)
    partial = path if in_place else f"{os.path.realpath(path)}.{os.getpid()}.partial"
    try:
        os.makedirs(os.path.dirname(partial) or ".", exist_ok=True)
        with open(partial, "wb") as file:
            file.write(content)
        if not in_place:
            os.replace(partial, os.path.realpath(path))
    except OSError as error:
        if not in_place:
            with contextlib.suppress(OSError):
                os.remove(partial)
        raise Undecided(f"can't write {path}: {error.strerror}") from error
