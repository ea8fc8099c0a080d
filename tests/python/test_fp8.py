"""8-bit floats: every bit pattern, the edges of rounding, and scaled matmuls."""

import pytest
import torch

import warpsmith
from support import assert_same, first_schedule, on_evaluator, on_simulator
from warpsmith.judging.reference import in_float64

TYPES = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz]


@pytest.mark.parametrize("run", [on_evaluator, on_simulator])
@pytest.mark.parametrize("dtype", TYPES)
def test_conversions_are_those_of_eager(dtype, run):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    ordered = every.float().nan_to_num(1e9).sort().values
    ties = torch.cat([(ordered[1:] + ordered[:-1]) / 2, torch.tensor([464, 248, -61440, torch.inf])])
    near = torch.cat([ties, ties.nextafter(2 * ties), ties.nextafter(0 * ties), every.float()])
    widened, rounded, and_back = run(lambda a, b: (a.float(), b.to(dtype), b.to(dtype).float() * 2), every, near)
    assert rounded.dtype == dtype
    expected = near.to(dtype).float()
    assert_same((widened, rounded.float(), and_back), (every.float(), expected, expected * 2), tolerance=0)


def test_a_layer_that_quantises_its_input_passes_every_gate():
    def layer(x, weight, scale, bias):
        own = x.abs().amax().float().clamp(min=1e-6) / 448
        rows = (x.float() / own).clamp(-448, 448).to(weight.dtype)
        return torch._scaled_mm(rows, weight.t(), own, scale, bias, out_dtype=x.dtype).relu(), rows

    torch.manual_seed(0)
    inputs = (
        torch.randn(16, 32).bfloat16(),
        torch.randn(16, 32).to(TYPES[0]),
        torch.tensor(0.1),
        torch.randn(16).bfloat16(),
    )
    result = warpsmith.optimize(layer, inputs, fallback=False)
    assert result.verdict.accepted, result.verdict.reason
    assert_same([y.bfloat16() for y in result(*inputs)], [y.bfloat16() for y in layer(*inputs)])


def test_scales_for_rows_and_columns():
    torch.manual_seed(0)
    a, b = (torch.randn(rows, 64).to(TYPES[0]) for rows in (32, 48))
    of_a, of_b = torch.rand(32, 1), torch.rand(1, 48)
    got = on_simulator(lambda *xs: torch._scaled_mm(*xs, out_dtype=torch.bfloat16), a, b.t(), of_a, of_b)
    assert_same(got, [(a.float() @ b.float().t() * of_a * of_b).bfloat16()])


@pytest.mark.parametrize(("of_a", "cause"), [((16, 3), "16 scales for 32"), ((32, 2), "2 scales for 384")])
def test_scales_that_fit_neither_lines_nor_blocks_are_refused(of_a, cause):
    a, b = (torch.randn(rows, 384).to(TYPES[0]) for rows in (32, 48))
    # Newer releases of PyTorch refuse them first.
    cause += "|Invalid scaling configuration" if torch.__version__ >= "2.16" else ""
    with pytest.raises(warpsmith.Unsupported, match=cause):
        on_simulator(
            lambda *xs: torch._scaled_mm(*xs, out_dtype=torch.half), a, b.t(), torch.rand(of_a), torch.rand(3, 1)
        )


@pytest.mark.parametrize("rows", [8, 128])
def test_a_type_that_no_tensor_core_takes_is_widened_for_them(rows):
    def layer(x, weight):
        return (x.bfloat16() @ weight.bfloat16().t()), x.float() @ weight.float()[:48].t()

    torch.manual_seed(0)
    inputs = [(torch.randn(count, 64) * 100).clamp(-240, 240).to(torch.float8_e4m3fnuz) for count in (rows, 64)]
    result = warpsmith.optimize(layer, inputs, fallback=False)
    assert result.verdict.accepted, result.verdict.reason
    assert_same(result(*inputs), layer(*inputs))


def quantised(x):
    blocks = x.float().unflatten(1, (-1, 128))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 256
    return (blocks / scale).to(TYPES[0]).flatten(1), scale[..., 0]


def block_scaled(x, of_x, w, of_w):
    x = (x.float().unflatten(1, (-1, 128)) * of_x[..., None]).flatten(1)
    w = (w.float().view(len(of_w), 128, -1, 128) * of_w[:, None, :, None]).view(w.shape)
    return (x @ w.mT).bfloat16()


def test_block_scales_in_plain_pytorch_pass_every_gate(device):
    inputs = [*quantised(torch.randn(256, 512)), torch.randn(128, 512).to(TYPES[0]), torch.rand(1, 4)]
    assert "shared left e4m3" in first_schedule(block_scaled, *(x.cpu() for x in inputs))
    result = warpsmith.optimize(block_scaled, inputs, fallback=False, baselines=False)
    assert result.verdict.accepted, result.verdict.reason
    assert "plain kernels" not in result.verdict.to_json()


def test_block_scales_of_the_library_call_with_the_quantisation_fused():
    def layer(x, w, of_w):
        rows, of_rows = quantised(x)
        return torch._scaled_mm(rows, w.mT, of_rows.mT.contiguous().mT, of_w.mT, out_dtype=x.dtype)

    x, w, of_w = torch.randn(64, 256).bfloat16(), torch.randn(256, 256).to(TYPES[0]), torch.rand(2, 2)
    expected = [block_scaled(*quantised(x), w, of_w)]
    assert_same(on_simulator(layer, x, w, of_w), expected)
    assert_same([y.bfloat16() for y in in_float64(lambda *xs: [layer(*xs)], (x, w, of_w))], expected)
    assert first_schedule(layer, x, w, of_w).count("launch ") == 2
