"""A model, or one of PyTorch's switches, that changes after `optimize`."""

import contextlib
import copy
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import are_deterministic_algorithms_enabled, get_float32_matmul_precision, is_anomaly_enabled, nn

import warpsmith
from support import assert_same
from warpsmith._engine import InputError
from warpsmith.frontend.partition import FallbackWarning
from warpsmith.problems.problem import Problem

X = torch.arange(16.0).view(4, 4) / 7


@pytest.fixture(autouse=True)
def no_other_fallbacks():
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield


@contextlib.contextmanager
def switched(setter, inside, outside):
    setter(inside)
    try:
        yield
    finally:
        setter(outside)


SWITCHES = {
    "autocast": (lambda x: x @ x, lambda: torch.autocast("cpu")),
    "default dtype": (lambda x: x * torch.ones(4), lambda: switched(torch.set_default_dtype, torch.float64, X.dtype)),
    "deterministic": (
        lambda x: x * torch.tensor([2.0 + are_deterministic_algorithms_enabled()] * 4),
        lambda: switched(torch.use_deterministic_algorithms, True, False),
    ),
    "precision": (
        lambda x: (x * 2, get_float32_matmul_precision()),
        lambda: switched(torch.set_float32_matmul_precision, "high", "highest"),
    ),
    "anomaly": (lambda x: x * (2 + is_anomaly_enabled()), lambda: torch.autograd.set_detect_anomaly(True)),
}


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_that_changes_the_trace_leaves_the_call_to_pytorch(name):
    function, switch = SWITCHES[name]
    fast, indifferent = warpsmith.optimize(function, X), warpsmith.optimize(torch.sin, X)
    with switch():
        assert_same(indifferent(X), X.sin())
        with pytest.warns(FallbackWarning, match=name):
            assert_same(fast(X), function(X))
    assert_same(fast(X), function(X))


def test_the_backward_pass_runs_under_the_calls_autocast():
    def function(x):
        return x * (2 + torch.is_autocast_enabled("cpu"))

    x = X.clone().requires_grad_()
    with torch.autocast("cpu"):
        y = warpsmith.optimize(function, X)(x)
    assert_same(torch.autograd.grad(y.sum(), x)[0], torch.full((4, 4), 3.0), strides=False)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False), nn.ReLU()])
        self.layers[1].weight = self.layers[0].weight
        self.terms, self.named, self.log = [X[0].clone(), X[1].clone()], {"a": X[2].clone()}, []
        self.extra, self.scale, self.config = None, 2, SimpleNamespace(shift=X[3].clone())
        self.sized, self.table, self.flags = torch.zeros(2), None, {"a"}

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(4.0).cos()
        for layer in self.layers:
            x = layer(x)
        x = x + sum(self.terms) + sum(self.named.values()) + self.config.shift + self.table
        return (x if self.extra is None else x + self.extra) * self.scale * len(self.sized) * len(self.flags)


CHANGES = {
    "terms": lambda m: m.terms.append(X[3]),
    "named": lambda m: m.named.update(b=X[3]),
    "extra": lambda m: setattr(m, "extra", X[3]),
    "flags": lambda m: m.flags.add("b"),
    "scale": lambda m: setattr(m, "scale", 3),
    "sized": lambda m: setattr(m, "sized", torch.zeros(3)),
    "config.shift": lambda m: setattr(m.config, "shift", X[1]),
    "layers": lambda m: m.layers.append(nn.Tanh()),
    "layers.2": lambda m: m.layers.__setitem__(2, nn.Tanh()),
    "layers.0": lambda m: setattr(m.layers[0], "bias", nn.Parameter(X[1])),
    "layers.1.weight": lambda m: setattr(m.layers[1], "weight", nn.Parameter(X.clone())),
    "_forward_hooks": lambda m: m.layers[0].register_forward_hook(lambda *_: None),
    "table": lambda m: setattr(m, "table", X[1]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_module_that_holds_something_else_is_left_to_pytorch(name, tmp_path):
    fast = warpsmith.optimize(model := Model(), X)
    CHANGES[name](model)
    with pytest.raises(InputError, match=f"can't be exported: .*{name}"):
        fast.export(tmp_path / "export")
    with pytest.warns(FallbackWarning, match=name):
        assert_same(fast(X), model(X))


def test_a_list_that_is_shortened_is_refused_until_it_is_restored():
    fast = warpsmith.optimize(model := Model(), X)
    model.terms.pop()
    with pytest.raises(InputError, match=r"no longer holds the tensor terms\.1"):
        fast(X)
    model.terms = [*model.terms, X[3]]
    assert_same(fast(X), model(X))


def test_a_cache_that_pytorch_has_filled_keeps_the_kernels_until_it_changes():
    fast = warpsmith.optimize(model := Model(), X)
    expected = model(X)
    assert_same([fast(X), model.eval() and fast(X)], [expected, expected])
    model.table.mul_(2)
    with pytest.warns(FallbackWarning, match="table"):
        assert_same(fast(X), model(X))


def test_what_the_code_never_reads_is_not_traced_at_every_call(monkeypatch):
    fast = warpsmith.optimize(model := Model(), X)
    for step in range(6):
        if step == 3:
            monkeypatch.setattr(Problem, "computes_as_now", None)
        model.log.append(step)
        model.terms[0] = X[0] * step
        assert_same(fast(X), copy.deepcopy(model)(X))
    monkeypatch.undo()
    model.scale = 5
    with pytest.warns(FallbackWarning, match="scale"):
        assert_same(fast(X), model(X))


def test_a_change_between_the_passes_is_refused():
    y = warpsmith.optimize(model := Model(), X)(X)
    model.scale = 3
    with pytest.raises(InputError, match=r"backward pass: .* scale"):
        y.sum().backward()
