"""Times the graph layers beside PyTorch Geometric's, with the same weights, and compares their results.

    python benchmarks/sparse_layers.py results.jsonl --files edges.csv --generated power_law_1m

PyTorch Geometric's GCN is timed on the list of edges and on compressed rows, both cached, and the faster one counts.
"""

import argparse
import json
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch_geometric.nn as geometric
from sparse_matrices import generate, generators
from torch import nn

from warpsmith import sparse

INPUTS, HIDDEN, CLASSES = 128, 128, 16
HEADS, CHANNELS = 4, 16


class GCN(nn.Module):
    def __init__(self, layers) -> None:
        super().__init__()
        self.first, self.second = (
            layers.GCNConv(INPUTS, HIDDEN, cached=True),
            layers.GCNConv(HIDDEN, CLASSES, cached=True),
        )

    def forward(self, x: torch.Tensor, graph: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x, graph).relu(), graph)


MODELS = {
    "gcn": GCN,
    "gatv2": lambda layers: layers.GATv2Conv(INPUTS, CHANNELS, heads=HEADS),
    "transformer": lambda layers: layers.TransformerConv(INPUTS, CHANNELS, heads=HEADS),
}


def step_of(name: str, model: nn.Module, x: torch.Tensor, graph: torch.Tensor, labels: torch.Tensor) -> Callable:
    """A whole training step of the GCN, and the forward and backward pass of an attention layer."""
    if name != "gcn":
        return lambda: torch.autograd.grad(model(x, graph).square().sum(), [x, *model.parameters()])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> list[torch.Tensor]:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x, graph), labels).backward()
        optimizer.step()
        return [parameter.grad for parameter in model.parameters()]

    return step


def measure(step: Callable, held: int) -> dict:
    """Wall-clock time, and the peak of PyTorch's memory above `held`, which includes warpsmith's tables."""
    first = torch.cat([each.flatten() for each in step()]).cpu()
    if not torch.cuda.is_available():
        return {"gradients": first}
    torch.cuda.reset_peak_memory_stats()
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < 0.5:
        torch.cuda.synchronize()
        before = time.perf_counter()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - before) / 3 * 1e3)
    return {
        "gradients": first,
        "milliseconds": statistics.median(times),
        "bytes": torch.cuda.max_memory_allocated() - held,
    }


def compare(name: str, source: torch.Tensor) -> dict:
    device, nodes = source.device, len(source)
    x = torch.randn(nodes, INPUTS, device=device, requires_grad=name != "gcn")
    labels = torch.randint(CLASSES, (nodes,), device=device)
    weights = MODELS[name](geometric).state_dict()
    forms = [("ours", sparse.nn, False), ("theirs", geometric, False)] + [("rows", geometric, True)] * (name == "gcn")
    # The dense library's workspaces are made now, so that they count for neither side.
    nn.Linear(INPUTS, HIDDEN, device=device)(x.detach().requires_grad_()).sum().backward()
    found = {}
    for label, layers, as_rows in forms:
        held = torch.cuda.memory_allocated() if device.type == "cuda" else 0
        model = MODELS[name](layers).to(device)
        model.load_state_dict(weights)
        graph = source.indices().clone()
        if as_rows:
            graph = torch.sparse_coo_tensor(
                graph.flip(0), torch.ones_like(source.values()), source.shape
            ).to_sparse_csr()
        try:
            found[label] = measure(step_of(name, model, x, graph, labels), held)
        except torch.OutOfMemoryError:
            found[label] = {"error": "out of memory"}
        del model, graph
        sparse.edges._latest.clear()  # frees the kept graphs, with their kernels
    ours, theirs = (found[label].pop("gradients", None) for label in ("ours", "theirs"))
    found.get("rows", {}).pop("gradients", None)
    if ours is not None and theirs is not None:
        found["relative_difference"] = float((ours - theirs).norm() / theirs.norm())
    timed = [found[label] for label in ("theirs", "rows") if "milliseconds" in found.get(label, {})]
    if timed and "milliseconds" in found["ours"]:
        best = min(timed, key=lambda each: each["milliseconds"])
        found["speedup"] = best["milliseconds"] / found["ours"]["milliseconds"]
        found["memory_share"] = found["ours"]["bytes"] / best["bytes"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--generated", nargs="*", default=[], choices=list(generators(1)))
    parser.add_argument("--files", nargs="*", default=[], type=Path, help="an edge list is read as undirected")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--scale", type=float, default=1, help="of the generated graphs' nodes")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    card = torch.cuda.get_device_name() if device.type == "cuda" else "sim"
    lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
    done = {(result["graph"], result["model"]) for result in map(json.loads, lines)}
    for source in [*arguments.files, *arguments.generated]:
        if isinstance(source, Path):
            graph = sparse.read(source, undirected=".mtx" not in source.name, device=device).to_torch().to_sparse_coo()
        else:
            graph = generate(source, arguments.scale, device)
        for name in arguments.models:
            if (Path(source).stem, name) not in done:
                head = {"version": 1, "card": card, "graph": Path(source).stem, "edges": graph._nnz(), "model": name}
                line = json.dumps(head | compare(name, graph))
                print(line, flush=True)
                with arguments.results.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
