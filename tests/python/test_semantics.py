"""Kinds of input that compilers get wrong, against eager PyTorch: first the graph, then its kernels."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import assert_same, gradients_of, on_evaluator, on_simulator
from warpsmith.problems.problem import from_callable

NAN, INF = math.nan, math.inf
ODD = torch.tensor([[1, NAN, 3, NAN], [-INF, -INF, -INF, -INF], [2, 5, 5, -1], [INF, 0, -0.0, INF], [-3, -3, -3, -3]])
SIGNED = torch.tensor([-7, 7, -7, 7, 0, -1, -128, 6]), torch.tensor([2, -2, -2, 2, -3, 5, 3, -3])


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def saturating(length):
    """Rows whose halves have products beyond float64, on opposite sides."""
    x = torch.tensor([[1e30, -1e-30], [1e-30, 1e30], [1e30, 1e30], [-1e-30, 1e30], [1e30, 1e-30], [1e-30, 1e30]])
    x = x.repeat_interleave(length // 2, 1)
    x[2, 0], x[3, -3], x[4, -3], x[5, -3] = 0, 0, 0, INF
    return x


def divisions(a, b):
    return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a // -3, a % -3, -5 % b


def promotions(byte, half, count, flag, wide):
    numbers = byte + 200, byte - 1.5, byte > 100.5, half * 1e5, half == 0.1, count / 2, count**2, flag + 1, flag * 2.5
    return *numbers, flag + flag, half * wide, count * wide, byte + count.sum(), byte.sum(), flag.cumsum(0)


def of_nothing(x):
    reduced = x.sum(0), x.prod(0), x.mean(0), x.logsumexp(0), x.any(0), x.all(0), x.norm(dim=0), x.sum(1), x.cumsum(0)
    return *reduced, x + 1, x.softmax(1), x.mT @ x, torch.cat([x, x.new_ones(2, 3)]), F.pad(x, (0, 0, 1, 1), value=2)


def of_a_number(x, row):
    return x.sum(), x.softmax(0), x.cumsum(0), x.argmax(), x.max(0), x.var(unbiased=False), x * row, row.sum() + x


def masked_attention(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def on_lists(*xs):
    lerped = torch._foreach_lerp(xs, torch._foreach_mul(xs, [2, 3.5]), 0.25)
    return torch._foreach_addcdiv(xs, lerped, torch._foreach_exp(xs), [0.5, 2]), torch._foreach_norm(xs, 1)


CASES = {
    "lists_of_tensors": (on_lists, normal(3), normal(2, 2)),
    "nan_through_extremes": (lambda x: (x.amax(1), x.amin(0), x.max(), x.maximum(x.flip(0)), x.fmin(x.flip(0))), ODD),
    "nan_through_clamps": (lambda x: (x.clamp(0, 2), x.relu(), x.clamp(min=NAN), x.clamp(0, NAN), x.clamp(3, 1)), ODD),
    "nan_and_ties_in_positions": (lambda x: (x.argmax(1), x.argmin(1), x.max(0), x.argmax(), x.cummax(1)), ODD),
    "nan_and_ties_in_pools": (lambda x: F.max_pool2d(x[None, 1:], 2, 1, 1, return_indices=True), ODD),
    "infinite_rows": (lambda x: (x.softmax(1), x.log_softmax(1), x.logsumexp(1), x.logcumsumexp(1)), ODD),
    "infinite_logits": (lambda x, t: F.cross_entropy(x, t, reduction="none"), ODD, torch.tensor([0, 1, 2, -100, 3])),
    "products_stay_at_zero_or_infinity": (lambda x, y: (x.cumprod(1), y.cumprod(1)), saturating(40), saturating(3000)),
    "integer_division": (divisions, *SIGNED),
    "narrow_integer_division": (divisions, *(x.to(torch.int8) for x in SIGNED)),
    "float_division": (divisions, *(x * 0.75 for x in SIGNED)),
    "promotion": (
        promotions,
        torch.tensor([0, 100, 255], dtype=torch.uint8),
        torch.tensor([0.1, 0.001, -0.5], dtype=torch.float16),
        torch.tensor([-3, 4, 1 << 20], dtype=torch.int32),
        torch.tensor([True, False, True]),
        torch.tensor(0.3, dtype=torch.float64),
    ),
    "large_integers": (lambda x: (x + (1 << 60) + 1, x == (1 << 53) + 1), torch.tensor([1 << 53, (1 << 53) + 1])),
    "a_written_cast_rounds": (lambda x: (x - x.bfloat16().float()) * 256, normal(33)),
    "casts_to_integers": (lambda x: ((x * 9).int(), x.bool(), (x * 9).to(torch.int8).abs()), normal(33)),
    "bits": (lambda x: (x.view(torch.int32) >> 23, x.view(torch.uint8), x.view(torch.int64)), normal(3, 4)),
    "empty": (of_nothing, torch.zeros(0, 3)),
    "zero_dimensional": (of_a_number, torch.tensor(2.5), normal(3)),
    "variance_far_from_zero": (lambda x: (x.var(1), F.layer_norm(x.double(), (70,))), normal(3, 70) + 300),
    "output_strides": (
        lambda x, y: (x.permute(2, 0, 3, 1) + 1, F.conv2d(y, x).relu(), y.sum(2), y.contiguous()),
        normal(3, 4, 2, 2),
        normal(2, 4, 5, 5).contiguous(memory_format=torch.channels_last),
    ),
    "negative_and_repeated_indices": (
        lambda x, i: (x[i], x[:, i], x.index_put((i,), x[:4], accumulate=True), x[i, None, i.flip(0)]),
        normal(5, 5),
        torch.tensor([-1, 4, 0, -5]),
    ),
    "transposed_convolution": (
        lambda x, w: (F.conv_transpose2d(x, w, None, (2, 3), 1, 1, 2), F.conv_transpose2d(x, w, None, 2, 0, 0, 1, 2)),
        normal(2, 4, 3, 4).index_fill(3, torch.tensor([1]), 0).index_put((torch.tensor(0),) * 4, torch.tensor(INF)),
        normal(4, 3, 3, 2),
    ),
    "stride_and_dilation_with_a_common_factor": (
        lambda x, w: [F.conv_transpose2d(x, w, None, (2, 4), pad, (1, 0), 1, (4, 2)) for pad in (1, (2, 3))],
        normal(2, 4, 3, 4),
        normal(4, 3, 3, 2),
    ),
    "no_more_taps_than_the_stride": (
        lambda x, w: [
            F.conv_transpose2d(x, w, None, stride, padding, (1, 0), 1, dilation)
            for stride, padding, dilation in [(5, 1, 2), ((3, 4), (2, 0), (2, 1)), ((4, 2), 0, (3, 5)), (6, 3, 4)]
        ],
        normal(2, 4, 3, 4),
        normal(4, 3, 3, 2),
    ),
    "attention_with_a_blank_row": (
        masked_attention,
        normal(1, 4, 3, 8),
        normal(1, 2, 5, 8),
        normal(1, 2, 5, 8).flip(2),
        torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1]]).bool(),
    ),
}


@pytest.mark.parametrize("run", [on_evaluator, on_simulator])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_eager(name, run):
    function, *inputs = CASES[name]
    assert_same(run(function, *inputs), function(*inputs))


def test_a_product_may_pass_beyond_float32_and_come_back():
    x = torch.tensor([[1e30, 1e30, 1e-30, 1e-30, 3], [1e-30, 1e-30, 1e30, 1e30, 3]])
    expected = x.double().cumprod(1).float(), torch.tensor([3.0, 3.0])
    assert_same(on_simulator(lambda x: (x.cumprod(1), x.prod(1)), x), expected)


def test_only_a_cast_that_the_user_wrote_must_round():
    x = normal(4, 8, dtype=torch.bfloat16)
    assert "round_to" in str(from_callable(lambda x: x.float().sin().bfloat16() * x, x).graph)
    assert "round_to" not in str(from_callable(lambda x: F.logsigmoid(F.layer_norm(x, (8,))) * x, x).graph)


def test_more_elements_than_32_bits_can_count_are_traced_without_memory():
    x = torch.zeros(1, dtype=torch.int8).expand(1 << 20, 1 << 20)
    text = str(from_callable(lambda x: (x + 1).flatten()[(1 << 39) + 5 :: 1 << 38], x).graph)
    assert "i0 * 274877906944 + 549755813893" in text


@pytest.mark.parametrize("dtype, divisor", [(torch.bfloat16, 0.0999), (torch.float16, 1e-6)])
def test_a_rounded_division_keeps_its_divisor_wide(dtype, divisor):
    def function(x, number):
        rounded = [torch.div(x, each, rounding_mode="trunc") for each in (divisor, number)]
        return *rounded, x // divisor, x // number

    arguments = (torch.tensor([10.01, 20.02, 30.03, -100.1, 5.005]) * divisor).to(dtype), torch.tensor(divisor)
    assert_same(on_simulator(function, *arguments), function(*arguments), tolerance=0)


@pytest.mark.parametrize(("shape", "axis"), [((4, 3, 5), 0), ((4, 3, 5), 2), ((6, 1), 0)])
def test_the_gradients_of_a_weight_norm(shape, axis):
    v = torch.randn(shape)
    g = torch.randn_like(torch.norm_except_dim(v, 2, axis))
    function = gradients_of(lambda v, g: torch._weight_norm(v, g, axis), [True, True])
    assert_same(on_evaluator(function, v, g), function(v, g))
