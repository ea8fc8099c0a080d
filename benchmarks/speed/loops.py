#!/usr/bin/env python3
"""Times loops beside the libraries that were written for them, and prints a JSON line for each.

Recurrent layers have KernelBench's shapes, in float32, and their peer is cuDNN. Linear recurrences are plain scans over
32 heads of 128 in bf16, and their peer is flash-linear-attention (`pip install fla-core`). `error` is the 2-norm
distance from the peer's results, over their norm.
"""

import argparse
import fnmatch
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from compare import distance
from stopwatch import captured, microseconds, with_warpsmith
from torch import Tensor
from torch._higher_order_ops.scan import scan
from workloads import F32, rand

HEADS, WIDTH = 32, 128
TOKENS = [(1, 8192), (8, 2048), (32, 512)]

Function = Callable[..., Any]


@dataclass(frozen=True)
class Contest:
    ours: Function
    peer: Function
    inputs: list[Tensor]


def recurrent_layers(kind: type[torch.nn.RNNBase], bidirectional: bool) -> Contest:
    layers = kind(128, 256, 6, bidirectional=bidirectional).cuda().requires_grad_(False)
    return Contest(with_warpsmith(lambda x: layers(x)), layers, [rand(512, 10, 128, dtype=F32)])


def added(state: Tensor, k: Tensor, v: Tensor, beta: Tensor | None = None) -> Tensor:
    """With `beta`, the delta rule: the write corrects what the state holds for its key."""
    if beta is not None:
        v = beta[..., None] * (v - (state * k[..., None]).sum(-2))
    return state + k[..., None] * v[..., None, :]


@dataclass(frozen=True)
class Recurrence:
    peer: str  # in fla.ops
    decays: tuple[int, ...] | None  # the shape of a head's
    corrects: bool = False

    def plainly(self, *tokens: Tensor) -> Tensor:
        def step(state: Tensor, token: list[Tensor]) -> tuple[Tensor, Tensor]:
            q, k, v, *gates = (x.float() for x in token)
            if gates:
                state = state * gates[0].exp().view(*q.shape[:2], -1, 1)
            state = added(state, k, v, *gates[1:])
            return state, (state * q[..., None]).sum(-2).bfloat16()

        first = tokens[0].new_zeros(len(tokens[0]), HEADS, WIDTH, WIDTH, dtype=F32)
        return scan(step, first, [x.transpose(0, 1) for x in tokens])[1].transpose(0, 1)

    def by_peer(self, *tokens: Tensor) -> Tensor:
        import fla.ops

        options = {"normalize": False} if self.decays is None else {}
        return getattr(fla.ops, self.peer)(*tokens, scale=1.0, **options)[0]

    def contest(self, batch: int, length: int, backward: bool) -> Contest:
        q, k, v, gradient = (rand(batch, length, HEADS, WIDTH) for _ in range(4))
        inputs = [F.normalize(q, dim=-1), F.normalize(k, dim=-1), v]
        if self.decays is not None:
            inputs.append(F.logsigmoid(rand(batch, length, HEADS, *self.decays, dtype=F32)) / 16)
        if self.corrects:
            inputs.append(rand(batch, length, HEADS).sigmoid())

        def both_passes(function: Function) -> Function:
            def run(*tokens: Tensor) -> Any:
                leaves = [x.detach().requires_grad_() for x in tokens]
                return torch.autograd.grad(function(*leaves), leaves, gradient)

            return run if backward else function

        return Contest(both_passes(with_warpsmith(self.plainly)), both_passes(self.by_peer), inputs)


RECURRENCES = {
    "linear_attention": Recurrence("chunk_linear_attn", None),
    "gla": Recurrence("chunk_gla", (WIDTH,)),
    "mamba2": Recurrence("chunk_simple_gla", ()),
    "gated_delta": Recurrence("chunk_gated_delta_rule", (), corrects=True),
    "kimi_delta": Recurrence("chunk_kda", (WIDTH,), corrects=True),
}


def contests() -> Iterator[tuple[str, Callable[[], Contest]]]:
    for name, kind in {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.items():
        for both in (False, True):
            yield name + "_bidirectional" * both, lambda kind=kind, both=both: recurrent_layers(kind, both)
    for name, recurrence in RECURRENCES.items():
        for backward in (False, True):
            for batch, length in TOKENS:
                sizes = batch, length, backward
                yield f"{name}_{batch}x{length}" + "_train" * backward, lambda r=recurrence, s=sizes: r.contest(*s)


def race(contest: Contest) -> dict[str, float]:
    graphs = [captured(function, [contest.inputs]) for function in (contest.ours, contest.peer)]
    error = distance(contest.ours(*contest.inputs), contest.peer(*contest.inputs))
    ours, peer = microseconds(graphs, 1)
    return {"warpsmith": round(ours, 1), "peer": round(peer, 1), "error": round(error, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="patterns of names, such as 'gla_*_train'")
    args = parser.parse_args()
    torch._dynamo.config.allow_rnn = True
    for name, make in contests():
        if any(fnmatch.fnmatch(name, pattern) for pattern in args.only):
            torch.compiler.reset()
            print(json.dumps({"name": name, "gpu": torch.cuda.get_device_name(), **race(make())}), flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
