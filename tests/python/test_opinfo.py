"""A seeded subset of PyTorch's OpInfo samples; opinfo.py runs them all."""

import pytest
import torch

from opinfo import OPS, sweep
from support import on_evaluator, on_simulator

ELEMENTWISE = """add sub mul div.floor_rounding remainder pow clamp where lerp round.decimals_3 atan2 sign lt eq
    logical_xor masked_fill xlogy gelu silu mish elu softplus hardswish leaky_relu logsigmoid"""
VIEWS = """reshape permute expand narrow select diagonal split unbind unfold as_strided cat stack flip roll repeat tril
    pad.constant pad.reflect pad.replicate slice_scatter diagonal_scatter as_strided_scatter diag_embed arange
    linspace"""
REDUCTIONS = """sum prod mean amax argmin max.reduction_with_dim var_mean std all linalg.vector_norm logsumexp softmax
    log_softmax cumsum cumprod cummax logcumsumexp layer_norm group_norm batch_norm instance_norm rms_norm
    cross_entropy mse_loss smooth_l1_loss kl_div"""
WINDOWS = """max_pool1d max_pool3d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d interpolate.bilinear"""
LOOKUPS = """gather index_select embedding __getitem__ scatter scatter_add scatter_reduce.amax scatter_reduce.mean
    index_add index_put index_fill masked_scatter"""
MATMULS = "matmul addmm addmv baddbmm einsum linear scaled_dot_product_attention"

SELECTION = "sort argsort topk kthvalue median nanmedian searchsorted bucketize histc nonzero_static"
SMALL_MATRICES = "linalg.inv linalg.det linalg.solve linalg.cholesky cholesky_solve"


def operators(*families):
    return [name if name in OPS else f"nn.functional.{name}" for family in families for name in family.split()]


def assert_agrees(outcomes):
    assert [entry for entry in outcomes if entry[1] not in ("agrees", "unsupported", "eager fails")] == []
    assert "agrees" in [outcome for _, outcome in outcomes]


@pytest.mark.parametrize("name", operators(ELEMENTWISE, VIEWS, REDUCTIONS, WINDOWS, LOOKUPS, MATMULS, SELECTION))
def test_graph(name):
    dtypes = (torch.float32, torch.bfloat16, torch.int64)
    assert_agrees([entry for dtype in dtypes for entry in sweep(name, dtype, on_evaluator, backward=False, most=4)])


@pytest.mark.parametrize("name", operators(SMALL_MATRICES))
def test_small_matrices(name):
    assert_agrees(sweep(name, torch.float32, on_evaluator, backward=False, most=12))


@pytest.mark.parametrize(
    "name",
    operators(
        """gelu silu tanh sigmoid relu softmax log_softmax layer_norm group_norm batch_norm cross_entropy embedding
        narrow select diagonal max_pool3d avg_pool2d adaptive_avg_pool2d conv2d conv_transpose1d gather
        scaled_dot_product_attention sort topk kthvalue median masked_scatter grid_sample"""
    ),
)
def test_gradients(name):
    assert_agrees(sweep(name, torch.float32, on_evaluator, backward=True, most=6))


@pytest.mark.parametrize("name", operators(REDUCTIONS, WINDOWS, LOOKUPS, MATMULS, SELECTION))
def test_kernels(name):
    assert_agrees(sweep(name, torch.float32, on_simulator, backward=False, most=2))
