"""Runs the semantic cases, and one of each kind of kernel, on the first Vulkan device. Names choose among them."""

import sys

import torch
from torch.nn import functional

from support import assert_same, on_vulkan
from test_semantics import CASES, normal
from warpsmith import _engine

SPECIALS = torch.tensor([0, -0.0, 1, -1, 0.5, -2.5, 30, -30, 1e30, -1e30, torch.inf, -torch.inf, torch.nan])
UNARY = [
    "sin",
    "cos",
    "tan",
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "erf",
    "erfc",
    "sqrt",
    "rsqrt",
    "sigmoid",
    "asin",
    "atan",
    "sinh",
    "asinh",
    "round",
    "trunc",
]


def through_narrow_types(x):
    return [x.to(dtype).float() for dtype in (torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)]


KINDS = {
    "functions": (lambda x: [getattr(torch, name)(x) for name in UNARY], SPECIALS),
    "functions_in_float64": (lambda x: [x.exp(), x.log(), x.sin(), x.tanh()], SPECIALS[:8].double()),
    "powers": (lambda x: [x[:, None] ** x, torch.atan2(x[:, None], x)], SPECIALS),
    "narrow_floats": (through_narrow_types, torch.cat([SPECIALS, normal(99), 1e-6 * normal(16)])),
    "gemm": (lambda x, w: (x @ w.T).relu(), normal(70, 100), normal(40, 100)),
    "gemm_of_halves": (torch.matmul, *(normal(*x, dtype=torch.half) for x in [(64, 96), (96, 48)])),
    "convolution": (lambda x, w: functional.conv2d(x, w, padding=1), normal(2, 5, 9, 9), normal(16, 5, 3, 3)),
    "norms": (lambda x: (functional.layer_norm(x, [700]), x.softmax(0)), normal(6, 700, dtype=torch.bfloat16)),
    "scans": (lambda x: (x.cumsum(1), x.cummax(1)), normal(3, 3000)),
    "sorts": (lambda x, y: (x.sort(stable=True), y.topk(5)), normal(5000), normal(4, 300)),
    "atomics": (lambda x, i: x.new_zeros(7).index_add(0, i, x), normal(300), torch.arange(300) % 7),
    "widened_integers": (
        lambda x: [f(y.long(), 3) for y in (x, x.byte(), x.argmin()) for f in (torch.lt, torch.le, torch.eq, torch.ne)],
        torch.arange(-4, 5, dtype=torch.int32),
    ),
    "an_index_into_one_element": (lambda x, i: x.index_fill(0, i, 2), normal(1), torch.tensor([0])),
}

if __name__ == "__main__":
    print(*_engine.describe_vulkan_devices())
    for name, (function, *tensors) in (CASES | KINDS).items():
        if name in sys.argv or len(sys.argv) == 1:
            print(name, flush=True)
            assert_same(on_vulkan(function, *tensors), function(*tensors))
