"""Mixtures of experts: grouped matmuls, and weights that are indexed by routing."""

import itertools
import logging

import pytest
import torch
import torch.nn.functional as F

import warpsmith
from support import assert_same, compiled, first_schedule, on_evaluator, on_simulator
from warpsmith._engine import KernelFault
from warpsmith.judging.reference import in_float64

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def ends(*values):
    return torch.tensor(values, dtype=torch.int32)


def normal(*shape, dtype=BF16):
    return torch.randn(shape).to(dtype)


def gated_experts(x, order, offsets, gate_up, down):
    gate, up = torch._grouped_mm(x[order // 2], gate_up.mT, offsets).chunk(2, -1)
    return torch._grouped_mm(F.silu(gate) * up, down.mT, offsets)


def weights_gradient(x, gradient, offsets):
    return torch._grouped_mm(x.mT, gradient, offsets)


def in_float(function, *arguments):
    return [y.to(BF16) for y in in_float64(lambda *xs: [function(*xs)], arguments)]


@pytest.mark.parametrize(
    ("left", "right", "offsets"),
    [
        ((24, 16), (4, 16, 8), (0, 17, 17, 24)),
        ((1, 16), (4, 16, 8), (0, 0, 1, 1)),
        ((3, 8, 16), (16, 32), (8, 8, 32)),
        ((3, 8, 16), (3, 16, 8), None),
        ((8, 48), (48, 16), (0, 40, 40, 48)),
        ((8, 48), (48, 16), (8, 24, 32)),
        ((8, 16), (16, 8), (16,)),
    ],
)
def test_groups_of_rows_of_columns_and_of_a_batch(left, right, offsets):
    arguments = (normal(*left), normal(*right), *([ends(*offsets)] if offsets else []))
    expected = [torch._grouped_mm(*arguments)]
    assert_same(on_evaluator(torch._grouped_mm, *arguments), expected)
    assert_same(in_float(torch._grouped_mm, *arguments), expected)


@pytest.mark.parametrize("offsets", [(0, 0, 0, 37), (1, 2, 3, 37), (11, 22, 33, 34), (0, 0, 0, 0)])
def test_a_weights_gradient_sums_its_own_rows_however_uneven_the_groups(offsets):
    x, gradient = normal(37, 8), normal(37, 16)
    x[offsets[-1] :] = gradient[offsets[-1] :] = torch.nan
    x[0, 0] = torch.inf
    spans = itertools.pairwise((0, *offsets))
    expected = torch.stack([x[start:end].mT @ gradient[start:end] for start, end in spans])
    found = on_simulator(weights_gradient, x, gradient, ends(*offsets))
    assert_same(found, [expected])


def test_a_weights_gradient_may_be_planned_as_a_megakernel():
    arguments = normal(24, 16), normal(24, 16), ends(3, 20, 24)
    options = {"device": "sim", "fallback": False, "schedule": "megakernel"}
    got = torch.compile(weights_gradient, backend="warpsmith", options=options)(*arguments)
    assert_same(got, weights_gradient(*arguments))


def test_a_large_weights_gradient_is_a_gemm():
    x, gradient = torch.empty(4096, 512, dtype=BF16), torch.empty(4096, 1024, dtype=BF16)
    schedule = first_schedule(weights_gradient, x, gradient, ends(*range(8)))
    assert schedule.count("launch gemm") == 1
    assert "group_mma" in schedule
    assert [line.split()[2] for line in schedule.splitlines() if line.startswith("scratch")] == ["i32[9]"]


def test_a_weights_gradient_is_accepted_though_it_is_too_large_to_simulate():
    arguments = (normal(4096, 256), normal(4096, 256), ends(0, 1000, 1001, 4096))
    result = warpsmith.optimize(weights_gradient, arguments, fallback=False)
    assert "too large to simulate" in result.verdict.to_json()
    assert "plain kernels" not in result.verdict.to_json()
    assert_same([result(*arguments)], in_float(weights_gradient, *arguments))


def test_a_weights_gradient_for_any_number_of_tokens(monkeypatch):
    log = []
    monkeypatch.setattr(logging.getLogger("warpsmith"), "info", lambda text, *parts: log.append(text % parts))
    function = compiled(weights_gradient)
    for tokens in (900, 770, 1000):
        x, gradient, offsets = normal(tokens, 64), normal(tokens, 72), ends(tokens // 7, tokens - 9, tokens - 1)
        x[-1] = gradient[-1] = torch.nan
        for each in (x, gradient):
            torch._dynamo.mark_dynamic(each, 0)
        assert_same(function(x, gradient, offsets), weights_gradient(x, gradient, offsets))
    assert len(log) == 1
    assert "one schedule serves" in log[0]


def test_a_training_step_saves_no_copy_of_the_weights():
    x, w = normal(24, 16).requires_grad_(), normal(3, 8, 16).requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        compiled(lambda x, w, offsets: torch._grouped_mm(x, w.mT, offsets))(x, w, ends(5, 5, 24))
    assert [tensor.data_ptr() for tensor in saved if tensor.ndim == 3] == [w.data_ptr()]


def test_rows_past_the_last_group_are_zero():
    x, w = normal(24, 16), normal(2, 16, 8)
    x[20:] = torch.nan
    assert_same(on_simulator(torch._grouped_mm, x, w, ends(20, 20)), [torch.cat([x[:20] @ w[0], x.new_zeros(4, 8)])])


@pytest.mark.parametrize("offsets", [(30, 10, 60), (-1, 10, 60)])
@pytest.mark.parametrize("first, dtype", [((), torch.int32), ((0,), torch.int32), ((), torch.int64)])
def test_offsets_that_fall_trap(offsets, first, dtype):
    x, w = normal(60, 16), normal(3, 16, 8)
    function = compiled(lambda x, w, given: torch._grouped_mm(x, w, given[len(first) :].int()), dynamic=False)
    torch.compiler.reset()
    assert_same(function(x, w, ends(*first, 10, 30, 60).to(dtype)), torch._grouped_mm(x, w, ends(10, 30, 60)))
    with pytest.raises(KernelFault):
        function(x, w, ends(*first, *offsets).to(dtype))


def test_scales_for_the_rows_and_each_group_s_columns():
    x, w, of_x, of_w = normal(32, 16, dtype=FP8), normal(2, 16, 16, dtype=FP8), torch.rand(32), torch.rand(2, 16)
    group = (torch.arange(32) >= 10).long()
    expected = (w.float()[group] @ x.float()[..., None])[..., 0] * of_x[:, None] * of_w[group]

    def scaled(x, w, *rest):
        return torch._scaled_grouped_mm(x, w.mT, *rest, out_dtype=BF16)

    assert_same(on_simulator(scaled, x, w, of_x, of_w, ends(10, 32)), [expected.to(BF16)])
    assert_same(in_float(scaled, x, w, of_x, of_w, ends(10, 32)), [expected.to(BF16)])


def test_a_gated_layer_is_accepted_with_its_rows_grouped(device):
    x, gate_up, down = normal(200, 512), normal(4, 256, 512) / 16, normal(4, 32, 128) / 8
    arguments = (x, torch.randperm(400), ends(0, 270, 271, 400), gate_up, down)
    assert "copiers" in first_schedule(gated_experts, *(x.cpu() for x in arguments))
    result = warpsmith.optimize(gated_experts, arguments, fallback=False, baselines=False)
    assert result.verdict.accepted, result.verdict.reason
    assert "plain kernels" not in result.verdict.to_json()
    assert_same([result(*arguments)], in_float(gated_experts, *arguments))


def test_a_layer_with_its_routing_is_accepted_though_it_is_too_large_to_simulate():
    def layer(x, logits, gate_up, down):
        shares, chosen = logits.softmax(-1).topk(2)
        experts, order = chosen.flatten().sort()
        offsets = torch.histc(experts.float(), 16, 0, 15).cumsum(0, dtype=torch.int32)
        rows = gated_experts(x, order, offsets, gate_up, down)[order.argsort()]
        return (rows.unflatten(0, (-1, 2)) * shares[..., None]).sum(1).to(x.dtype)

    arguments = (normal(256, 256), torch.randn(256, 16), normal(16, 256, 256) / 16, normal(16, 256, 128) / 12)
    result = warpsmith.optimize(layer, arguments, fallback=False)
    assert "too large to simulate" in result.verdict.to_json()
    exact = in_float64(lambda *xs: [layer(*xs)], arguments)[0]
    assert (result(*arguments) - exact).norm() <= 1.1 * (layer(*arguments) - exact).norm()


def test_a_large_layer_stores_neither_its_tokens_nor_its_gate():
    x, gate_up, down = (torch.empty(shape, dtype=BF16) for shape in ((2048, 1024), (16, 1024, 1024), (16, 1024, 512)))
    schedule = first_schedule(gated_experts, x, torch.arange(4096), ends(*range(16)), gate_up, down)
    assert schedule.count("copiers") == 2
    assert [line.split()[2] for line in schedule.splitlines() if line.startswith("scratch") and "bf16" in line] == [
        "bf16[4096,"
    ]


def test_any_number_of_tokens():
    def layer(x, weights, offsets):
        return torch._grouped_mm(x, weights.mT, offsets).relu()

    weights, function = normal(3, 256, 512) / 16, compiled(layer)
    for tokens in (900, 770, 1000):
        x, offsets = normal(tokens, 512), ends(tokens // 7, tokens - 1, tokens)
        torch._dynamo.mark_dynamic(x, 0)
        assert_same(function(x, weights, offsets), layer(x, weights, offsets))


def test_weights_indexed_by_routing():
    def indexed(x, experts, weights, biases):
        return torch.bmm(weights[experts], x[..., None])[..., 0] + biases[experts]

    arguments = (normal(30, 64), torch.randint(-4, 4, [30]), normal(4, 48, 64) / 8, normal(4, 48))
    assert_same(on_simulator(indexed, *arguments), [indexed(*arguments)])


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_transformers_experts_compile_whole_with_their_gradients(implementation, dtype):
    from transformers.models.qwen3_moe import Qwen3MoeConfig, modeling_qwen3_moe

    config = Qwen3MoeConfig(hidden_size=32, moe_intermediate_size=16, num_experts=8, num_experts_per_tok=2)
    config._experts_implementation = implementation
    experts = modeling_qwen3_moe.Qwen3MoeExperts(config).to(dtype)
    for weight in experts.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    shares, chosen = torch.randn(12, 8).softmax(-1).topk(2)
    x, shares = normal(12, 32, dtype=dtype).requires_grad_(), shares.to(dtype).requires_grad_()
    seed = normal(12, 32, dtype=dtype)

    def step(layer, dtype):
        y = layer(x.to(dtype), chosen, shares.to(dtype))
        return y.detach(), *torch.autograd.grad(y, (x, shares, *layer.parameters()), seed.to(dtype))

    torch.compiler.reset()
    ours, eager = step(compiled(experts), dtype), step(experts, dtype)
    assert_same(ours[0], eager[0])
    config._experts_implementation = "eager"
    for found, theirs, exact in zip(ours, eager, step(experts.double(), torch.float64), strict=True):
        assert (found - exact).norm() <= 2 * (theirs - exact).norm()
