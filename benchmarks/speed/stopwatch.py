"""Times functions in turn, each as a CUDA graph over input sets that together overflow L2."""

import contextlib
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

ROTATED_BYTES = 256 << 20
ROUNDS = 11
REPLAYS = 3

Inputs = Sequence[torch.Tensor]


def input_sets(make: Callable[[], Inputs]) -> list[Inputs]:
    first = make()
    count = min(max(ROTATED_BYTES // sum(tensor.nbytes for tensor in first), 1), 31)
    return [first, *(make() for _ in range(count))]


def captured(function: Callable[..., Any], sets: Sequence[Inputs]) -> torch.cuda.CUDAGraph:
    """The first call, which may compile, comes before the capture."""
    function(*sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [function(*inputs) for inputs in sets]
    del outputs
    return graph


def microseconds(graphs: Sequence[torch.cuda.CUDAGraph], calls: int) -> list[float]:
    """The median time of one call in each graph."""

    def once(graph: torch.cuda.CUDAGraph) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        for _ in range(REPLAYS):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / REPLAYS / calls

    rounds = [[once(graph) for graph in graphs] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def with_warpsmith(function: Callable[..., Any]) -> Any:
    return torch.compile(function, dynamic=False, fullgraph=True, backend="warpsmith", options={"fallback": False})


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "WARPSMITH_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[name] = os.path.join(folder, name)
        yield


def warm_up(device: str) -> None:
    """Loads the tracer, so that the backend that comes first does not pay for it."""
    torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(8, device=device))
