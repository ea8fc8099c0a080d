"""Models that draw random numbers or assign their own tensors, in `optimize`."""

import copy
import functools
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.checkpoint import checkpoint

import warpsmith
from support import assert_same
from warpsmith._engine import InputError, Unsupported
from warpsmith.frontend.partition import FallbackWarning
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import from_callable


def test_with_fallback_off_each_call_draws_from_a_new_key(tmp_path: Path) -> None:
    def noisy(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x * torch.randn(x.shape), x * torch.randn_like(x)

    x = torch.ones(2048)
    assert from_callable(noisy, x).fallbacks
    fast = warpsmith.optimize(noisy, x, fallback=False)
    assert fast.verdict.accepted
    torch.manual_seed(0)
    first, second = fast(x), fast(x)
    torch.manual_seed(0)
    assert_same(fast(x), first, 0)
    draws = torch.stack([*first, *second])
    assert stats.kstest(draws.flatten(), "norm").pvalue > 1e-3
    assert (draws.corrcoef() - torch.eye(4)).abs().max() < 0.1
    with pytest.raises(Unsupported, match="draws random numbers"):
        fast.export(tmp_path)


def checkpointed(x: torch.Tensor) -> torch.Tensor:
    def inner(x: torch.Tensor) -> torch.Tensor:
        return checkpoint(nn.Dropout(0.3), x * torch.rand_like(x), use_reentrant=False)

    return checkpoint(inner, checkpoint(inner, x * torch.randn_like(x) * 8, use_reentrant=False), use_reentrant=False)


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize("noise", [lambda x: x * torch.randn_like(x), nn.Dropout(0.3), checkpointed])
def test_the_backward_pass_draws_the_same_numbers(noise, fallback) -> None:
    x = torch.ones(8, 32, requires_grad=True)
    fast = warpsmith.optimize(lambda x: noise(x * 2) + x.sgn() - 1, x, fallback=fallback)
    y, other = fast(x), fast(x)
    assert y.std() > 0.3 and not torch.equal(y, other)
    for _ in range(2):
        assert_same(torch.autograd.grad(y.sum(), x, retain_graph=True)[0], y)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_reentrant_checkpoint_may_wrap_a_result_and_is_an_error_inside() -> None:
    x = torch.ones(64, requires_grad=True)
    y = checkpoint(warpsmith.optimize(checkpointed, x, fallback=False), x, use_reentrant=True)
    y.sum().backward()
    assert_same(x.grad, y)
    inside = warpsmith.optimize(lambda x: checkpoint(nn.Dropout(), x, use_reentrant=True), x, fallback=False)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        inside(x).sum().backward()


def forked(x: torch.Tensor) -> torch.Tensor:
    with torch.random.fork_rng([]):
        return x * torch.rand_like(x)


def set_back(x: torch.Tensor) -> torch.Tensor:
    state, first = torch.get_rng_state(), torch.rand_like(x)
    torch.set_rng_state(state)
    return x + first - torch.rand_like(x)


def seeded(x: torch.Tensor) -> torch.Tensor:
    torch.manual_seed(3)
    return x * torch.rand_like(x)


@pytest.mark.parametrize("function", [forked, set_back, seeded])
def test_code_that_sets_the_generator_is_left_to_pytorch(function) -> None:
    x, found = torch.ones(8), []
    torch.manual_seed(3)
    with pytest.raises(Unsupported, match="sets the state of PyTorch's generator"):
        warpsmith.optimize(function, x, fallback=False)
    with pytest.warns(FallbackWarning, match="sets the state"):
        for call in (function, warpsmith.optimize(function, x)):
            torch.manual_seed(0)
            found.append([call(x), call(x), torch.rand(1)])
    assert_same(*found, 0)


def test_a_file_has_no_dropout_between_recurrent_layers(tmp_path: Path) -> None:
    (path := tmp_path / "problem.py").write_text(
        "import torch\nModel = lambda: torch.nn.GRU(4, 4, 2, dropout=0.5)\n"
        "get_inputs = lambda: [torch.randn(3, 2, 4)]\n"
    )
    problem = load_problem(path)
    assert problem.has_dropout and not problem.fallbacks


class Cell(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear, self.hidden = nn.Linear(8, 8), torch.ones(3, 8)
        self.register_buffer("before", torch.zeros(3, 8))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        oldest = self.before
        self.before, self.hidden = self.hidden, (x + self.linear(self.hidden)).tanh()
        return self.hidden * 2, oldest


@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_tensor_that_the_model_assigns_is_state(with_gradients: bool) -> None:
    ours, theirs, steps = Cell(), Cell(), torch.randn(3, 3, 8)
    theirs.load_state_dict(ours.state_dict())
    fast, first = warpsmith.optimize(ours, steps[0], fallback=False), ours.hidden
    assert fast.verdict.accepted
    with torch.set_grad_enabled(with_gradients):
        results = [[model(x) for x in steps] for model in (fast, theirs)]
    assert_same([results[0], ours.hidden, ours.before], [results[1], theirs.hidden, theirs.before])
    assert (first == 1).all()
    if with_gradients:
        assert_same(*(torch.autograd.grad(model.hidden.sum(), model.linear.weight) for model in (ours, theirs)))


def test_state_that_grows_is_refused() -> None:
    class Growing(Cell):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            self.hidden = torch.cat([self.hidden, x])
            return self.hidden.sum(0)

    with pytest.raises(Unsupported, match="it reads hidden, and replaces it"):
        warpsmith.optimize(Growing(), torch.ones(1, 8))


class Holder(nn.Module):
    def __init__(self, step, held) -> None:
        super().__init__()
        self.step, self.h, self.w = step, copy.deepcopy(held), nn.Parameter(torch.arange(4.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.step(self, x * self.w) * 2


def in_tuple(m, x):
    m.h = (m.h[1] + x, m.h[0] * 2)
    return m.h[0]


def in_new_list(m, x):
    m.h = [m.h[0] + x]
    return m.h[0]


def in_nested_dict(m, x):
    m.h["a b"][0] = m.h["a b"][0] + x
    return m.h["a b"][0]


def records(m, x):
    m.h = (x + 1, {"sum": x.sum()})
    return x


ONES = torch.ones(4)


@pytest.mark.parametrize("with_gradients", [False, True])
@pytest.mark.parametrize(
    ("step", "held"),
    [(in_tuple, (ONES, -ONES)), (in_new_list, [ONES]), (in_nested_dict, {"a b": [ONES]}), (records, None)],
)
def test_tensors_in_containers_and_records_are_assigned(step, held, with_gradients: bool) -> None:
    ours, theirs = Holder(step, held), Holder(step, held)
    firsts, fast = (ours.h, theirs.h), warpsmith.optimize(ours, ONES, fallback=False)
    assert fast.verdict.accepted and ours.h is firsts[0]
    with torch.set_grad_enabled(with_gradients):
        for x in torch.randn(3, 4):
            assert_same([fast(x), ours.h, firsts[0]], [theirs(x), theirs.h, firsts[1]])
        ours.eval()
        y, expected = fast(ONES), theirs(ONES)
    if with_gradients:
        assert_same(torch.autograd.grad(y.sum(), ours.w), torch.autograd.grad(expected.sum(), theirs.w))


def test_a_recurrent_layer_carries_its_hidden_state() -> None:
    def step(m, x):
        y, m.h = m.lstm(x, m.h)
        return y

    ours, x = Holder(step, (torch.zeros(1, 2, 3), torch.zeros(1, 2, 3))), torch.randn(2, 2, 4)
    ours.lstm = nn.LSTM(4, 3)
    theirs, fast = copy.deepcopy(ours), warpsmith.optimize(ours, x, fallback=False)
    assert ours.lstm._flat_weights[0] is ours.lstm.weight_ih_l0
    with torch.no_grad():
        assert_same([fast(x), fast(x), ours.h], [theirs(x), theirs(x), theirs.h])
    ours.h = None
    with pytest.raises(InputError, match=r"no longer holds the tensor h\.0"):
        fast(x)


def test_a_cache_is_computed_by_the_kernels() -> None:
    def step(m, x):
        if m.h is None:
            m.h = torch.arange(4.0).cos() + torch.tensor([1.0, 2, 3, 4]) + m.w.new_ones(4) + torch.ones_like(m.w)
        return x * m.h

    fast = warpsmith.optimize(model := Holder(step, None), ONES, fallback=False)
    assert model.h is None
    assert_same([fast(ONES), fast(-ONES)], [model(ONES), model(-ONES)])


def caches_weights(m, x):
    m.h = m.w * 2 if m.h is None else m.h
    return x * m.h


def caches_beside_a_record(m, x):
    m.h = {"last": x, "kept": m.h["kept"] if m.h else m.w * 2}
    return x * m.h["kept"]


def caches_a_global(m, x):
    m.h = ONES * 2 if m.h is None else m.h
    return x * m.h


@pytest.mark.parametrize("step", [caches_weights, caches_beside_a_record, caches_a_global])
def test_a_cache_of_tensors_that_may_change_is_filled_first_and_then_stays(step) -> None:
    ours, theirs = Holder(step, None), Holder(step, None)
    with pytest.raises(Unsupported, match=r"its first call fills h .* Call the model once"):
        warpsmith.optimize(ours, ONES)
    with torch.no_grad():
        ours(ONES), theirs(ONES)
        fast = warpsmith.optimize(ours, ONES, fallback=False)
        ours.w.add_(1), theirs.w.add_(1)
        assert_same(fast(ONES), theirs(ONES))


def starts_as_none(m, x):
    m.h = x if m.h is None else m.h + x
    return m.h


def appears(m, x):
    m.h2 = getattr(m, "h2", 0) + x
    return m.h2


def grows(m, x):
    m.h.append(x)
    return sum(m.h)


def draws_once(m, x):
    m.h = torch.randn(4) if m.h is None else m.h
    return x * m.h


def counts(m, x):
    m.h += 1
    return x * m.h


def warms_up(m, x):
    m.h += 1
    return x * 3 if m.h > 3 else x


def remembers(m, x):
    y = x * 3 if m.h else x
    m.h.add("called")
    return y


def in_object(m, x):
    m.h.total = m.h.total + x
    return m.h.total


@pytest.mark.parametrize(
    ("step", "held"),
    [
        (starts_as_none, None),
        (appears, None),
        (grows, []),
        (draws_once, None),
        (counts, 1),
        (warms_up, 0),
        (remembers, set()),
        (in_object, SimpleNamespace(total=0)),
    ],
)
def test_other_state_is_refused_and_left_as_it_was(step, held) -> None:
    model = Holder(step, held)
    with pytest.raises(Unsupported, match="depends on what it leaves in h"):
        warpsmith.optimize(model, ONES, fallback=False)
    assert model.h == held and not hasattr(model, "h2")


def test_a_dict_that_is_reordered_is_refused() -> None:
    def step(m, x):
        first = next(iter(m.h))
        m.h[first] = m.h.pop(first)
        return x + m.h[first]

    with pytest.raises(Unsupported, match=r"it reads h\.a, and replaces it or its container"):
        warpsmith.optimize(Holder(step, {"a": ONES, "b": ONES * 2}), ONES)


@pytest.mark.filterwarnings("ignore::warpsmith.frontend.partition.FallbackWarning")
@pytest.mark.parametrize("writes", [False, True])
def test_a_tensor_that_is_assigned_twice_stays_one(writes: bool) -> None:
    def step(m, x):
        if writes:
            m.h[0].add_(1)
        m.h = [m.h[1] + x] * 2
        return m.h[0]

    ours, theirs = (Holder(step, [ONES, ONES * 2]) for _ in range(2))
    fast = warpsmith.optimize(ours, ONES)
    with torch.no_grad():
        for x in torch.randn(3, 4):
            assert_same([fast(x), ours.h[0] is ours.h[1]], [theirs(x), True])


@pytest.mark.parametrize("wrapped", [lambda m: m.forward, lambda m: lambda x: m(x), functools.partial])
def test_a_module_behind_a_function_is_left_as_it_was_and_watched(wrapped) -> None:
    with pytest.raises(Unsupported, match=r"depends on what it leaves in \w+\.h"):
        warpsmith.optimize(wrapped(model := Holder(in_new_list, [ONES])), ONES)
    assert type(model.h[0]) is torch.Tensor
    fast = warpsmith.optimize(wrapped(model := Holder(lambda m, x: x + sum(m.h), [ONES])), ONES)
    model.h.append(ONES)
    with pytest.warns(FallbackWarning, match=r"\.h"):
        assert_same(fast(ONES), model(ONES))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
def test_a_script_module_keeps_its_weights() -> None:
    model = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
    expected = model(ONES)
    fast = warpsmith.optimize(model, ONES)
    assert_same([fast(ONES), model(ONES)], [expected, expected])
