"""Operators that PyTorch traces only for CUDA tensors. Fake tensors need no GPU, and the evaluator runs the graphs."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from support import assert_same, evaluate
from warpsmith.frontend.lowering import Tf32
from warpsmith.frontend.partition import Partition
from warpsmith.frontend.tracing import aten, fake_like, new_fake_mode, placeholders, results, trace
from warpsmith.judging.reference import in_float64

GPU = torch.device("cuda", 0)


def traced(function, inputs):
    """Tensors with no axes stay on the host."""
    mode = new_fake_mode()
    return trace(function, [fake_like(x, mode, GPU if x.ndim else None) for x in inputs], mode).module


def check(function, inputs, expected):
    module = traced(function, inputs)
    partition = Partition(module, GPU)
    assert not partition.fallbacks
    (part,) = partition.parts
    given = [inputs[placeholders(module).index(node)] for node in part.inputs]
    places = [part.outputs.index(node) for node in results(module)[: len(expected)]]
    outputs = evaluate(part.graph(given, Tf32()), *given)
    assert_same([outputs[place] for place in places], expected, strides=False)
    return part, given, outputs


def flash(q, k, v, gradient):
    out, rows, *sizes, seed, offset, _ = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)
    backward = aten._scaled_dot_product_flash_attention_backward
    return out, *backward(gradient, q, k, v, out, rows, *sizes, 0.0, True, seed, offset), rows, seed


def efficient(q, k, v, gradient):
    out, rows, *state = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.0, True)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return out, *backward(gradient, q, k, v, None, out, rows, *state, 0.0, [True] * 3 + [False], True)[:3], rows, *state


def cudnn(q, k, v, gradient):
    out, rows, *sizes, seed, offset, _ = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, True)
    backward = aten._scaled_dot_product_cudnn_attention_backward
    return out, *backward(gradient, q, k, v, out, rows, seed, offset, None, *sizes, 0.0, True), rows, seed


@pytest.mark.parametrize("library", [flash, efficient, cudnn])
def test_attention(library):
    *operands, gradient = (torch.randn(2, 3, 5, 8, requires_grad=True) for _ in range(4))
    out = F.scaled_dot_product_attention(*operands, is_causal=True)
    inputs = [tensor.detach() for tensor in (*operands, gradient)]
    expected = [out, *torch.autograd.grad(out, operands, gradient)]
    part, given, outputs = check(library, inputs, expected)
    assert_same([exact.float() for exact in in_float64(traced(library, inputs), inputs)[:4]], expected, strides=False)
    for node in part.module.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", "cpu")
    assert_same([exact.float() for exact in in_float64(part.module, given)], outputs, strides=False)


def test_rms_norm():
    def fused(x, weight, gradient):
        y, rstd = aten._fused_rms_norm(x, [6], weight, None)
        return y, *aten._fused_rms_norm_backward(gradient, x, [6], rstd, weight, [True, True])

    x, weight, gradient = torch.randn(4, 6, requires_grad=True), torch.randn(6, requires_grad=True), torch.randn(4, 6)
    y = F.rms_norm(x, [6], weight)
    check(fused, [x.detach(), weight.detach(), gradient], [y, *torch.autograd.grad(y, (x, weight), gradient)])


def test_batch_norm():
    inputs = [torch.randn(4, 3, 5), torch.randn(3), torch.randn(3), torch.zeros(3), torch.ones(3)]
    expected = F.batch_norm(inputs[0], None, None, *inputs[1:3], training=True)
    check(lambda *tensors: aten.cudnn_batch_norm(*tensors, True, 0.1, 1e-5)[0], inputs, [expected])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, number: x.sin() / (1 - 0.9**number).sqrt().float() + x,
        lambda x, number: torch.minimum(x * number, torch.tensor(0.5)),
        lambda x, number: torch.where(number > torch.tensor(1.0), x, -x),
    ],
)
def test_arithmetic_on_the_hosts_numbers_joins_the_kernels(function):
    inputs = [torch.randn(6), torch.tensor(1.5, dtype=torch.float64)]
    part, given, outputs = check(function, inputs, [function(*inputs)])
    assert_same([exact.float() for exact in in_float64(part.module, given)], outputs, strides=False)


def test_a_float_that_dynamo_passes_as_a_tensor():
    calls = []

    def record(module, _):
        return make_boxed_func(lambda *arguments: calls.append((module, arguments)) or module(*arguments))

    fast = torch.compile(lambda x, factor: x * factor + 2, backend=aot_autograd(fw_compiler=record), fullgraph=True)
    x = torch.randn(6)
    for factor in (0.5, 1.5):
        fast(x, factor)
    module, inputs = calls[-1]
    assert sorted(tensor.ndim for tensor in inputs) == [0, 1]
    check(module, inputs, [x * 1.5 + 2])


def test_a_number_that_is_returned_stays_on_the_host():
    def function(x, step):
        following = step + 1
        return x / following, following

    partition = Partition(traced(function, [torch.randn(6), torch.tensor(2.0)]), GPU)
    assert not partition.fallbacks
    (part,) = partition.parts
    assert [node.meta["val"].device for node in part.outputs] == [GPU]
    assert results(partition.stitch(lambda part: part.module))[1].target is aten.add.Tensor


@pytest.mark.parametrize(
    ("function", "operator"),
    [(lambda x, number: x.sum().cpu() + number, "aten._to_copy"), (lambda x, number: number.repeat(9), "aten.repeat")],
)
def test_other_work_on_the_host_is_reported(function, operator):
    partition = Partition(traced(function, [torch.randn(6), torch.tensor(2.0)]), GPU)
    assert list(map(str, partition.fallbacks)) == [f"{operator} (it runs on cpu)"]
