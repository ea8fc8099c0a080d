"""The results that `report` and `dataset` read."""

import os
import warnings
from collections.abc import Sequence

from warpsmith import _engine
from warpsmith._engine import InputError, Record, Results
from warpsmith.files import start_of


def read_records(paths: Sequence[str], runs: int) -> list[Record]:
    """From results files and stores; with no path, from the newest `runs` of the cache's store."""
    store = os.path.join(_engine.cache_directory(), "store.sqlite")
    if not paths and not os.path.exists(store):
        raise InputError(f"nothing has been run yet, so there is no {store}; name a file of results from `bench`")
    records = []
    for path in {os.path.realpath(path): path for path in paths or [store]}.values():
        # What is read from a pipe is gone.
        if os.path.isfile(path) and start_of(path, 16) == b"SQLite format 3\0":
            records += _engine.stored_records(path, runs)
            continue
        results = Results(path)
        for warning in results.warnings:
            warnings.warn(ascii(warning)[1:-1], stacklevel=2)
        records += results.records()
    if not records:
        raise InputError(f"there are no results in {', '.join(paths or [store])}")
    return records


def check_not_among(output: str, inputs: Sequence[str]) -> None:
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise InputError(f"{output} is read by this command, and would be overwritten")
