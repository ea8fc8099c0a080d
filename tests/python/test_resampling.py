"""`grid_sample` and `interpolate`, with their gradients."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from support import assert_same, compiled, evaluate, gradients_of, on_evaluator, on_simulator
from warpsmith.frontend.lowering import Tf32, lower
from warpsmith.frontend.tracing import aten, fake_like, new_fake_mode, trace
from warpsmith.tensors import spec_of

PADDINGS = ("zeros", "border", "reflection")


def with_gradients(function, count):
    return lambda *xs: (function(*xs), *gradients_of(function, [True] * count)(*xs))


@pytest.mark.parametrize(
    ("mode", "lengths"),
    [("bilinear", (4, 5)), ("nearest", (4, 5)), ("bicubic", (4, 5)), ("bicubic", (1, 2)), ("bilinear", (3, 1, 4))],
)
def test_every_padding_and_alignment_of_a_grid(mode, lengths):
    x, grid = torch.randn(2, 3, *lengths), torch.randn(2, *[3] * len(lengths), len(lengths)) * 2
    for padding, corners in itertools.product(PADDINGS, (False, True)):
        function = with_gradients(lambda x, grid, p=padding, c=corners: F.grid_sample(x, grid, mode, p, c), 2)
        assert_same(on_evaluator(function, x, grid), function(x, grid))


@pytest.mark.parametrize(("mode", "padding"), list(zip(("bilinear", "nearest", "bicubic"), PADDINGS, strict=True)))
def test_kernels_of_a_grid(device, mode, padding):
    function = with_gradients(lambda x, grid: F.grid_sample(x, grid, mode, padding, False), 2)
    arguments = torch.randn(2, 3, 4, 5), torch.randn(2, 6, 3, 2)
    assert_same(on_simulator(function, *arguments), function(*arguments))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_sample_outside_the_image_reads_none_of_it(mode):
    x, grid = torch.full((1, 1, 3, 3), torch.inf), torch.tensor([[[[5.0, 0.0], [0.0, -7.0], [1e30, 0.0]]]])
    (samples,) = on_evaluator(lambda x, grid: F.grid_sample(x, grid, mode, align_corners=False), x, grid)
    assert samples.tolist() == [[[[0, 0, 0]]]]


def test_cudnns_operators_are_the_linear_aligned_sampler():
    function = with_gradients(lambda x, grid: F.grid_sample(x, grid, align_corners=True), 2)
    arguments, mode = (torch.randn(2, 3, 4, 5), torch.randn(2, 6, 3, 2)), new_fake_mode()
    module = trace(function, [fake_like(x, mode) for x in arguments], mode).module
    # With no GPU they can't be traced.
    for node in module.graph.find_nodes(op="call_function", target=aten.grid_sampler_2d.default):
        node.target, node.args = aten.cudnn_grid_sampler.default, node.args[:2]
    (node,) = module.graph.find_nodes(op="call_function", target=aten.grid_sampler_2d_backward.default)
    node.target, node.args = aten.cudnn_grid_sampler_backward.default, (*node.args[1:3], node.args[0])
    graph = lower(module, [spec_of(f"in{n}", x) for n, x in enumerate(arguments)], ["y", "dx", "dgrid"], Tf32())
    assert_same(evaluate(graph, *arguments), function(*arguments))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    "settings",
    [
        {"size": (4, 3)},
        {"size": (20, 11)},
        {"size": (1, 30), "align_corners": True},
        {"size": (5, 6), "align_corners": True},
        {"scale_factor": (0.37, 1.7)},
    ],
    ids=str,
)
def test_antialiasing(mode, settings):
    function = with_gradients(lambda x: F.interpolate(x, mode=mode, antialias=True, **settings), 1)
    x = torch.randn(2, 2, 13, 11)
    assert_same(on_evaluator(function, x), function(x))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_warp_between_interpolations_trains_at_any_batch_size(device, mode):
    def warp(x, theta):
        small = F.interpolate(x, (5, 4), mode=mode, antialias=True)
        warped = F.grid_sample(small, F.affine_grid(theta, small.shape, False), align_corners=False)
        return F.interpolate(warped, scale_factor=2, mode="bilinear")

    torch.compiler.reset()
    fast = compiled(warp)
    for batch in (2, 3):
        arguments = [torch.randn(shape, requires_grad=True) for shape in ((batch, 2, 9, 8), (batch, 2, 3))]
        results = [f(*arguments) for f in (fast, warp)]
        assert_same(*((y, torch.autograd.grad(y.square().sum(), arguments)) for y in results))
