"""A linear layer before a loss makes its gradients in the forward pass, and saves no logits."""

import functools

import pytest
import torch
import torch.nn.functional as F

from support import assert_same, compiled, needs_gpu
from warpsmith import _engine
from warpsmith.training import late_scaling

TOKENS, WORDS, WIDTH = 40, 136, 8


@pytest.fixture(autouse=True)
def small_logits_count(monkeypatch):
    monkeypatch.setattr(late_scaling, "count_waves", functools.partial(_engine.count_waves, wave_bytes=1))


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.01, 0.01)


def capped(logits, target):
    return F.cross_entropy(torch.tanh(logits / 3) * 3, target, label_smoothing=0.1)


def with_z_loss(logits, target):
    return F.cross_entropy(logits, target) + 0.1 * logits.logsumexp(-1).square().mean()


def masked(logits, target):
    counts = target % 3 != 0
    return (F.cross_entropy(logits, target, reduction="none") * counts).sum() / counts.sum()


def step(loss, run, target, dtype=torch.float32, gradient=0.37):
    """The loss and the gradients, and the most elements in a saved tensor."""
    torch.manual_seed(0)
    leaves = [torch.randn(s).to(dtype).requires_grad_() for s in ((2, TOKENS // 2, WIDTH), (WORDS, WIDTH), (WORDS,))]
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        result = run(lambda x, w, b, t: loss(F.linear(x, w, b).flatten(0, 1).float(), t))(*leaves, target)
    return (result, torch.autograd.grad(result, leaves, torch.full_like(result, gradient))), max(sizes)


def targets():
    return (torch.arange(TOKENS) * 7 % WORDS).index_fill(0, torch.tensor([3, 17]), -100)


@pytest.mark.parametrize("loss", [F.cross_entropy, capped, with_z_loss, masked])
def test_the_logits_are_not_saved(loss):
    got, most_saved = step(loss, compiled, targets())
    assert_same(got, step(loss, lambda f: f, targets())[0])
    assert most_saved < TOKENS * WORDS


def by_count(logits, target):
    return F.cross_entropy(logits, target, reduction="sum") / (target != -100).sum()


def by_mask(logits, target):
    counts = target > 0
    return (F.cross_entropy(logits, target, reduction="none") * counts).sum() / counts.sum()


@pytest.mark.parametrize("loss", [F.cross_entropy, by_count, by_mask, capped])
def test_a_batch_with_no_target_has_gradients_of_zero(loss):
    (result, gradients), most_saved = step(loss, compiled, torch.full([TOKENS], -100))
    assert result.isnan() and most_saved < TOKENS * WORDS
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("loss", [F.cross_entropy, by_mask])
def test_gradients_are_finite_just_where_eager_modes_are(loss):
    all_masked = targets().clamp(max=0)
    for target, gradient in ((targets(), torch.inf), (targets(), torch.nan), (all_masked, 1.0)):
        found = (step(loss, run, target, gradient=gradient)[0][1] for run in (compiled, lambda f: f))
        assert_same(*([x.where(x.isfinite(), torch.nan) for x in gradients] for gradients in found))


@pytest.mark.parametrize(
    ("loss", "dtype"),
    [
        (lambda logits, target: F.cross_entropy(Clipped.apply(logits), target), torch.float32),
        (functools.partial(F.cross_entropy, reduction="none"), torch.float32),
        (F.cross_entropy, torch.float16),
    ],
    ids=["not linear", "a loss for each token", "needs the loss scale"],
)
def test_other_gradients_wait_for_the_backward_pass(loss, dtype):
    got, most_saved = step(loss, compiled, targets(), dtype)
    assert_same(got, step(loss, lambda f: f, targets(), dtype)[0], tolerance=4e-3 if dtype == torch.float16 else None)
    assert most_saved == TOKENS * WORDS


def test_sums_that_are_known_without_a_second_pass():
    def function(x, place, value):
        one_hot = torch.where(place[:, None] == torch.arange(x.shape[1]), value[:, None], 0)
        return (x - x.amax(1, keepdim=True)).exp().sum(1), one_hot.sum(1)

    x = torch.randn(5, 1 << 14)
    x[0], x[1, 5], x[2, 9], x[3, :99] = -torch.inf, torch.inf, torch.nan, -torch.inf
    inputs = x, torch.tensor([-1, 0, 7, len(x[0]) - 1, len(x[0])]), torch.tensor([1.0, torch.inf, -2, 3, torch.nan])
    assert_same(compiled(function)(*inputs), function(*inputs))


@needs_gpu
def test_large_logits_are_never_whole():
    torch.manual_seed(0)
    x = torch.randn(8000, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    w, b = (torch.randn(s, device="cuda").div(8).bfloat16().requires_grad_() for s in ((131073, 128), (131073,)))
    target = torch.randint(len(w), (len(x),), device="cuda")

    def loss(x, w, b):
        return F.cross_entropy(F.linear(x, w, b).float(), target)

    run = torch.compile(loss, backend="warpsmith", options={"fallback": False, "budget": 2})
    torch.autograd.grad(run(x, w, b), (x, w, b))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    got = torch.autograd.grad(run(x, w, b), (x, w, b))
    assert torch.cuda.max_memory_allocated() - before < len(x) * len(w) * x.itemsize
    for ours, theirs in zip(got, torch.autograd.grad(loss(x, w, b), (x, w, b)), strict=True):
        assert (ours.float() - theirs.float()).norm() < 0.01 * theirs.float().norm()
