"""What a training step holds, and when. The tensors are tiny, so any saving is made to count."""

import copy
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled
from warpsmith.backend.options import Options
from warpsmith.tuning import running


class Ledger:
    """The bytes that launchers have allocated and something still holds."""

    def __init__(self) -> None:
        self._storages: list[tuple[StorageWeakRef, int]] = []
        self.history: list[int] = []  # after each allocation

    def add(self, tensor: torch.Tensor) -> torch.Tensor:
        self._storages.append((StorageWeakRef(tensor.untyped_storage()), tensor.untyped_storage().nbytes()))
        self.history.append(self.held())
        return tensor

    def held(self) -> int:
        return sum(size for storage, size in self._storages if not storage.expired())

    def peak_of(self, step: Any) -> int:
        """Of a call after the one that compiles and judges."""
        step()
        self._storages.clear()
        self.history.clear()
        step()
        return max(self.history)


@pytest.fixture(autouse=True)
def ledger(monkeypatch: pytest.MonkeyPatch) -> Ledger:
    ledger, tuning = Ledger(), Options.tuning

    class Watched(running.Launcher):
        def __init__(self, tuned, places, allocator_for, gpu):
            super().__init__(tuned, places, lambda spec: watching(allocator_for(spec)), gpu)

    def watching(allocate):
        return lambda: ledger.add(allocate())

    def with_any_saving(options):
        found = tuning(options)
        found.least_leg_saving = 1
        return found

    torch.compiler.reset()
    monkeypatch.setattr(running, "Launcher", Watched)
    monkeypatch.setattr(Options, "tuning", with_any_saving)
    return ledger


def weight(*shape):
    return (torch.randn(shape) / shape[0] ** 0.5).requires_grad_()


@pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")
@pytest.mark.parametrize("last", [torch.sin, torch.lgamma], ids=["compiled", "left to PyTorch"])
def test_a_backward_pass_frees_what_was_saved_as_it_goes(device, ledger, last):
    def function(x, *weights):
        for each in weights:
            x = (x @ each).tanh()
        return last(x + 2).sum()

    fast, x, weights = compiled(function, fallback=True), torch.randn(24, 24), [weight(24, 24) for _ in range(8)]
    # Eight activations and eight gradients are never all there.
    assert ledger.peak_of(lambda: torch.autograd.grad(fast(x, *weights), weights)) < 11 * x.nbytes
    assert_same(*(torch.autograd.grad(f(x, *weights), weights) for f in (fast, function)), tolerance=1e-3)


def test_legs_go_on_adding_to_a_tied_weights_gradient():
    def function(table, other, tokens):
        return (torch.tanh(torch.tanh(table[tokens] @ other) @ other) @ table.T).square().mean()

    leaves, tokens = [weight(n, 24) for n in (200, 24)], torch.randint(200, (40,))
    found, expected = (torch.autograd.grad(f(*leaves, tokens), leaves) for f in (compiled(function), function))
    assert_same(found, expected, tolerance=1e-3)


def test_a_forward_pass_that_updates_buffers_frees_its_workspace_as_it_goes(device, ledger):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.layers = nn.BatchNorm1d(24), nn.ModuleList(nn.Linear(24, 24) for _ in range(4))

        def forward(self, x, wide):
            x = self.norm(((x @ wide).tanh() @ wide.T).tanh())
            for layer in self.layers:
                x = layer(x).tanh()
            return x.sum()

    theirs, x, wide = Model(), torch.randn(64, 24), torch.randn(24, 96) / 5
    ours = copy.deepcopy(theirs)
    fast = compiled(ours)
    # The wide tensor, of four times x's bytes, has gone before the six that are saved are all there.
    assert ledger.peak_of(lambda: fast(x, wide)) < 8 * x.nbytes
    for _ in range(2):
        theirs(x, wide)
    for model in (fast, theirs):
        model(x, wide).backward()
    assert_same(*([*m.buffers(), *(p.grad for p in m.parameters())] for m in (ours, theirs)), tolerance=1e-3)


def test_a_large_gradient_waits_until_the_saved_tensors_have_gone(device, ledger):
    def function(x, table, *weights):
        for each in weights:
            x = (x @ each.T).tanh()
        return (x.view(4, -1) @ table.T).sin().sum()

    x, leaves = torch.randn(64, 16), [weight(64, 256), *(weight(16, 16) for _ in range(8))]
    fast = compiled(function)
    assert ledger.peak_of(lambda: torch.autograd.grad(fast(x, *leaves), leaves)) < leaves[0].nbytes + 4 * x.nbytes
    assert_same(*(torch.autograd.grad(f(x, *leaves), leaves) for f in (fast, function)), tolerance=1e-3)


def classifier(x, table, labels):
    return F.cross_entropy(x @ table, labels)


def classified():
    return weight(64, 16), weight(16, 256), torch.randint(256, (64,))


LOGIT_BYTES = 64 * 256 * 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_logits_takes_their_place(device, ledger, dynamic):
    fast, inputs = compiled(classifier, dynamic=dynamic), classified()
    assert ledger.peak_of(lambda: torch.autograd.grad(fast(*inputs), inputs[:2])) < 1.8 * LOGIT_BYTES
    assert_same(*(torch.autograd.grad(f(*inputs), inputs[:2]) for f in (fast, classifier)))


def test_nothing_is_written_over_what_something_else_holds(device):
    fast, inputs = compiled(classifier), classified()
    expected, kept = torch.autograd.grad(classifier(*inputs), inputs[:2]), []
    torch.autograd.grad(fast(*inputs), inputs[:2])

    loss = fast(*inputs)
    for retain in (True, True, False):
        assert_same(torch.autograd.grad(loss, inputs[:2], retain_graph=retain), expected)

    holders = [lambda x: x, torch.Tensor.detach, lambda x: x[...]]
    ways = [(hold, lambda x: x) for hold in holders] + [(holders[1], torch.Tensor.detach)]
    ways.append(
        (
            lambda x: (x.new_empty(0), x.untyped_storage(), x.storage_offset(), x.shape, x.stride()),
            lambda held: held[0].clone().set_(*held[1:]),
        )
    )
    if device.type == "cpu":
        ways.append((lambda x: x.detach().numpy().copy(), torch.from_numpy))
    for pack, unpack in ways:

        def packed(tensor, pack=pack, unpack=unpack):
            kept.append((held := pack(tensor), unpack(held).detach().clone()))
            return held

        with torch.autograd.graph.saved_tensors_hooks(packed, unpack):
            loss = fast(*inputs)
        assert_same(torch.autograd.grad(loss, inputs[:2]), expected)
        assert all(torch.equal(unpack(held), before) for held, before in kept)
        kept.clear()


def test_gradients_accumulate_under_a_checkpoint(device):
    fast, inputs, found = compiled(classifier), classified(), []
    for function in (fast, classifier):
        x, table = (leaf.detach().requires_grad_() for leaf in inputs[:2])
        losses = [checkpoint(function, x * n, table, inputs[2], use_reentrant=False) for n in (1, 2, 3)]
        for loss in losses:
            loss.backward()
        found.append((x.grad, table.grad))
    assert_same(*found)
