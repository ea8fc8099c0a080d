import os
import tempfile
from collections.abc import Iterator

import pytest
import torch

from support import needs_gpu
from warpsmith import _engine


@pytest.fixture(scope="session", autouse=True)
def private_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["WARPSMITH_CACHE_DIR"] = folder
        yield


@pytest.fixture(scope="session", autouse=True)
def confined_where_possible(private_cache: None) -> None:
    """Some containers have neither namespaces nor Landlock, and the tests' candidates are our own."""
    try:
        _engine.confinement_mechanisms()
    except _engine.Undecided:
        os.environ["WARPSMITH_CONFINEMENT"] = "none"


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def fresh_dynamo() -> None:
    """Dynamo limits the recompilations of a function, and all of `torch.nn`'s modules share one."""
    torch.compiler.reset()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request: pytest.FixtureRequest) -> Iterator[torch.device]:
    """Dynamo does not apply this default to the tensors that a compiled function makes, so those name a device."""
    with torch.device(request.param), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device(request.param)
