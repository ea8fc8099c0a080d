"""Weights that are decoded from packed integers on their way into a GEMM."""

import pytest
import torch

from support import first_schedule, on_simulator

ROWS, DEPTH = 1000, 576


def words(dtype, columns):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, (ROWS, columns), dtype=dtype)


def shifted(packed, step, bits):
    return (packed[..., None] >> torch.arange(0, 32, step, dtype=packed.dtype) & (1 << bits) - 1).flatten(1)


def halves_of_groups(packed):
    groups = packed.unflatten(1, (-1, 16))
    return torch.cat([groups & 15, groups >> 4], -1).flatten(1)


# The integers' type, the weights in each, and the weights as whole numbers.
FORMATS = {
    "nibbles": (torch.uint8, 2, lambda q: torch.stack([q & 15, q >> 4], -1).flatten(1)),
    "high nibble first": (torch.uint8, 2, lambda q: torch.stack([q >> 4 & 15, q & 15], -1).flatten(1)),
    "halves of groups": (torch.uint8, 2, halves_of_groups),
    "two bits": (torch.uint8, 4, lambda q: torch.stack([q >> at & 3 for at in (0, 2, 4, 6)], -1).flatten(1)),
    "out of order": (torch.uint8, 4, lambda q: torch.stack([q >> at & 3 for at in (0, 4, 2, 6)], -1).flatten(1)),
    "nibbles of words": (torch.int32, 8, lambda q: shifted(q, 4, 4) - 8),
    "six bits of ten": (torch.int32, 3, lambda q: (q[..., None] >> torch.arange(3, 33, 10).int() & 63).flatten(1)),
    "signs": (torch.int32, 32, lambda q: 2 * shifted(q, 1, 1) - 1),
    "bytes of words": (torch.int32, 4, lambda q: shifted(q, 8, 8)),
    "signed bytes": (torch.int8, 1, lambda q: q),
    "signed top bits": (torch.int8, 1, lambda q: q >> 3),
    "bytes": (torch.uint8, 1, lambda q: q),
    "bytes that wrap": (torch.uint8, 1, lambda q: (q & 15) - 8),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", FORMATS)
def test_each_weight_is_exactly_eagers(name, dtype):
    integers, each, whole = FORMATS[name]

    def layer(x, packed, zeros, scales):
        groups = whole(packed).to(dtype).unflatten(1, (-1, 64))
        return x @ ((groups - zeros[..., None]) * scales[..., None]).flatten(1).T

    # A row of x picks one column of the weights, so no sum hides an error.
    x = torch.eye(DEPTH, dtype=dtype)[torch.randperm(DEPTH)[:16]]
    zeros, scales = torch.randint(9, (ROWS, DEPTH // 64)).to(dtype), torch.randn(ROWS, DEPTH // 64).to(dtype)
    inputs = x, words(integers, DEPTH // each), zeros, scales
    assert "unpack" in first_schedule(layer, *inputs)
    assert torch.equal(on_simulator(layer, *inputs)[0], layer(*inputs))
