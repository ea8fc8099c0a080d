"""Random reads and writes of views of a few tensors. With small integers, eager mode is matched exactly."""

import os
import random
from collections.abc import Callable

import pytest
import torch
from torch import Tensor

from warpsmith.backend import parts
from warpsmith.backend.options import Options
from warpsmith.backend.versions import specializing

SIDE = 12

VIEWS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x,
    lambda x: x.t(),
    lambda x: x[1:],
    lambda x: x[:, ::2],
    lambda x: x[:3],
    lambda x: x[None][0],
    lambda x: x[-1][None],
    lambda x: x.diagonal()[:, None],
    lambda x: x.view(x.shape[1], -1) if x.is_contiguous() else x,
]
# Each takes a view, indices of its rows, and a maker of values in any shape.
WRITES: list[Callable[..., Tensor]] = [
    lambda x, i, value: x.copy_(value(x.shape)),
    lambda x, i, value: x.sub_(value(x.shape)),
    lambda x, i, value: x.neg_(),
    lambda x, i, value: x.index_copy_(0, i, value([len(i), x.shape[1]])),
    lambda x, i, value: x.index_add_(0, i, value([len(i), x.shape[1]])),
    lambda x, i, value: x.index_fill_(0, i, 3),
    lambda x, i, value: x.index_put_((i - len(x), i % x.shape[1]), value([len(i)])),
    lambda x, i, value: x.index_put_((i,), value([len(i), x.shape[1]]), accumulate=True),
    lambda x, i, value: x.scatter_(0, i[:, None], value([len(i), 1])),
    lambda x, i, value: x.scatter_reduce_(0, i[:, None], value([len(i), 1]), "amax"),
]
READS: list[Callable[[Tensor, Tensor], Tensor]] = [
    lambda x, i: x.clone(),
    lambda x, i: x[i],
    lambda x, i: x.flip(0) + 1,
    lambda x, i: x.amax(1),
    lambda x, i: x - x.amin(1, keepdim=True),
    lambda x, i: x.sign() @ x.t().sign(),
    lambda x, i: x.sign().cumsum(1),
]


def program(seed: int) -> Callable[..., list[Tensor]]:
    def function(indices: Tensor, start: Tensor, *tensors: Tensor) -> list[Tensor]:
        draw, read = random.Random(seed), [tensors[0].clone()]

        def value(shape: list[int]) -> Tensor:
            source, count = draw.choice(read).clamp(-3, 3), torch.Size(shape).numel()
            return source.flatten().repeat(-(-count // source.numel()))[:count].view(shape)

        for _ in range(draw.randint(3, 7)):
            x = draw.choice(VIEWS)(draw.choice(VIEWS)(draw.choice(tensors)))
            rising = torch.arange(len(x) // 2) + start if len(x) > 1 else indices[:1] * 0
            if x.numel() == 0:
                continue
            i = draw.choice([indices[:1] % len(x), indices[:3] % len(x), indices % len(x), rising])
            if draw.random() < 0.4:
                read.append(draw.choice(READS)(x, i))
            else:
                draw.choice(WRITES)(x, i, value)
        return [each + draw.choice(tensors).amax() for each in read if draw.random() < 0.6] or [read[-1] * 2]

    return function


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("WARPSMITH_TEST_SEEDS", "16").split(":"))))
def test_random_writes_give_eager_values(seed: int, monkeypatch: pytest.MonkeyPatch) -> None:
    tune = parts.tune

    def without_retreat(graph, function, device, options):
        options.on_retreat = lambda: pytest.fail(f"the judge rejected the first kernels for\n{graph}")
        return tune(graph, function, device, options)

    monkeypatch.setattr(parts, "tune", without_retreat)
    torch.manual_seed(seed)
    dtype = [torch.float32, torch.bfloat16][seed % 2]
    ours = [torch.randint(SIDE, [10]), torch.tensor(1), *torch.randint(-3, 4, [2, SIDE, SIDE]).to(dtype)]
    theirs = [x.clone() for x in ours]
    got = specializing(program(seed), Options(device="sim", fallback=False))(*ours)
    torch.testing.assert_close([*got, *ours], [*program(seed)(*theirs), *theirs], rtol=0, atol=0)
