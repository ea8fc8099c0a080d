"""The race between warpsmith and PyTorch's library for one operator, with a clock that needs no GPU."""

import torch
import torch.nn.functional as F

from support import CPU, assert_same, evaluate, gradients_of
from warpsmith.backend import library
from warpsmith.backend.options import Options
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Partition
from warpsmith.frontend.tracing import fake_like, new_fake_mode, trace


def runner(part):
    return lambda *inputs: evaluate(part.graph(inputs, Tf32()), *inputs)


def raced(function, inputs):
    mode = new_fake_mode()
    module = trace(function, [fake_like(x, mode) for x in inputs], mode).module
    return Partition(module, CPU, library.LibraryRaces(module, CPU, Options().tuning).reason_to_leave)


def test_a_gemm_stays_with_the_library_only_where_that_wins(monkeypatch):
    def forward(x, w):
        y = F.conv2d(x, w).relu()
        return F.scaled_dot_product_attention(y, y, y).sum((0, 1)) @ w[0, 0]

    results = {}

    def microseconds(function, arguments, calls, device):
        """The library is the faster at everything but a matmul."""
        results.setdefault(id(arguments), (arguments, {}))[1][id(function)] = function(*arguments)
        is_library = "part0" not in function.code
        return calls * (100.0 if is_library and "aten.mm" not in function.code else 900.0)

    monkeypatch.setattr(library, "_microseconds", microseconds)
    function, inputs = gradients_of(forward, [True, True]), [torch.randn(2, 3, 6, 5), torch.randn(2, 3, 3, 3)]
    partition = raced(function, inputs)

    assert [fallback.operator.removeprefix("aten.") for fallback in partition.fallbacks] == [
        "convolution",
        "_scaled_dot_product_flash_attention_for_cpu",
        "_scaled_dot_product_flash_attention_for_cpu_backward",
        "convolution_backward",
    ]
    assert partition.fallbacks[0].reason == "PyTorch's library takes 100 us and warpsmith 900 us"
    for _, outputs in results.values():
        first, *others = outputs.values()
        for other in others:
            assert_same(first, other, strides=False)
    assert_same(partition.stitch(runner)(*inputs), function(*inputs))


def test_warpsmith_sees_into_a_mask_that_the_library_is_handed(monkeypatch):
    def attend(x):
        places = torch.arange(6)
        return [F.scaled_dot_product_attention(x, x, x, places <= places[:, None] + reach) for reach in (0, 2)]

    seen = {}

    def microseconds(function, arguments, calls, device):
        seen[function] = function(*arguments)[0], F.scaled_dot_product_attention(*[arguments[0]] * 3, arguments[1])
        return calls * 100.0

    monkeypatch.setattr(library, "_microseconds", microseconds)
    assert not raced(attend, [torch.randn(1, 2, 6, 8)]).fallbacks
    # Each mask has a race of its own, in which only the library reads it.
    assert [len(each.graph.find_nodes(op="placeholder")[1].users) for each in seen] == [0, 1, 0, 1]
    for got, expected in seen.values():
        assert_same(got, expected, strides=False)
