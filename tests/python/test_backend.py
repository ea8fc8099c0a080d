"""torch.compile's backend, on the simulator and, where there is one, on the GPU."""

import copy
import logging
import warnings
from typing import Any
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import warpsmith
from support import assert_same, compiled, needs_gpu
from warpsmith.backend import FallbackWarning, compile_graph, parts


@pytest.fixture(autouse=True)
def graphs(monkeypatch: pytest.MonkeyPatch) -> list[Any]:
    """Every graph that the test has tuned."""
    tuned, tune = [], parts.tune
    monkeypatch.setattr(parts, "tune", lambda graph, *rest: tuned.append(graph) or tune(graph, *rest))
    return tuned


def test_a_function_is_compiled_once(device, graphs):
    def add_rmsnorm(x, residual, gain):
        total = x + residual
        return F.rms_norm(total.float(), (40,)).to(x.dtype) * gain, total

    fast = compiled(add_rmsnorm)
    for _ in range(2):
        inputs = torch.randn(5, 40).bfloat16(), torch.randn(5, 40).bfloat16(), torch.randn(40).bfloat16()
        assert_same(fast(*inputs), add_rmsnorm(*inputs))
    assert len(graphs) == 1


def test_each_new_shape_is_specialised_when_it_is_called(device, graphs):
    def function(x):
        return (x.flatten() / x.shape[0]).view(x.shape[1], -1).sum(1)

    fast = compiled(function, dynamic=False)
    for rows in (3, 5, 7, 5, 7):
        x = torch.randn(rows, 4)
        assert_same(fast(x), function(x))
    assert len(graphs) == 3


def test_python_numbers_may_change_between_calls(device):
    def function(x, factor, count):
        return x * factor + count

    fast, x = compiled(function), torch.randn(6)
    for factor, count in ((0.5, 2), (1.5, 3), (2.5, 4)):
        assert_same(fast(x, factor, count), function(x, factor, count))


def test_strided_and_misaligned_inputs(device, graphs):
    fast, memory = compiled(lambda x: x * 2), torch.randn(200)
    layouts = [memory[:64].view(8, 8), memory[1:65].view(8, 8), memory[:64].view(8, 8).mT]
    layouts += [memory[:128].view(8, 16)[:, ::2], memory[:8].expand(8, 8)]
    for x in layouts:
        assert_same(fast(x), x * 2)
    assert [graph.inputs[0].alignment for graph in graphs[:2]] == [16, 4]


def test_inputs_are_mutated_as_in_eager_mode(device):
    def function(cache, row):
        cache[2] = row
        row.mul_(2)
        return cache.sum(0) + row, row

    ours = torch.randn(4, 6), torch.randn(6)
    theirs = copy.deepcopy(ours)
    results = compiled(function)(*ours)
    assert_same((results, ours), (function(*theirs), theirs))
    assert results[1] is ours[1]


def test_a_mutation_is_seen_through_another_input(device):
    def function(a, b):
        a.add_(1)
        return b * 2

    ours = torch.randn(8)
    theirs = ours.clone()
    assert_same(compiled(function)(ours[:6], ours[2:]), function(theirs[:6], theirs[2:]))
    assert_same(ours, theirs)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_batch_norm_updates_its_statistics(device, mode):
    def function(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True)

    with mode():
        ours = torch.randn(4, 3, 5), torch.zeros(3), torch.ones(3)
        theirs = copy.deepcopy(ours)
        assert_same((compiled(function)(*ours), ours), (function(*theirs), theirs))


def test_outputs_alias_what_they_alias_in_eager_mode(device):
    def function(x):
        y = x + 1
        return x[1:].mT, y, y[:, ::2], y.clone(), (x * 2).mT, (x * 3)[1], (x * 4).expand(2, 3, 4), x.clone()

    def sharing(x, results):
        storages = [tensor.untyped_storage().data_ptr() for tensor in (x, *results)]
        return [storages.index(storage) for storage in storages], [tensor.storage_offset() for tensor in results]

    x = torch.randn(3, 4)
    ours, theirs = compiled(function)(x), function(x)
    assert_same(ours, theirs)
    assert sharing(x, ours) == sharing(x, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_work_in_place_keep_their_storage(device, dynamic):
    def function(x, places):
        y = x * 3
        y.index_add_(1, places, y.index_select(1, places))
        return y[..., :3], y[..., 1:-1], y[0].t()

    fast = compiled(function, dynamic=dynamic)
    for rows in (5, 7):
        x, places = torch.randn(6, rows, 4).permute(1, 2, 0), torch.tensor([2, 0])
        ours, theirs = fast(x, places), function(x, places)
        for each in (ours, theirs):
            each[0].mul_(2)
        torch.testing.assert_close(ours, theirs, check_stride=True)


def test_work_in_place_keeps_its_strides(device):
    def function(x, y):
        out = torch.zeros(4, 3, device=x.device).mT
        out += x
        out[:, 1:3].mul_(y)
        return out.relu_()

    inputs = torch.randn(3, 4), torch.randn(2)
    assert_same(compiled(function)(*inputs), function(*inputs))


def test_constants_and_numbers_on_the_host(device):
    def function(x, scale):
        limited = torch.minimum(x * scale, torch.tensor(0.5, device="cpu"))
        return limited + torch.tensor([1.0, 2.0, 3.0], device=x.device)

    inputs = torch.randn(2, 3), torch.tensor(1.5, device="cpu")
    assert_same(compiled(function)(*inputs), function(*inputs))


def gradients(model, *inputs):
    model.zero_grad()
    loss = model(*inputs)
    loss.backward()
    return loss, [parameter.grad for parameter in model.parameters()], list(model.buffers())


class TinyTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.qkv = nn.Embedding(11, 16), nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.qkv(self.norm(x)).view(*tokens.shape, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + F.gelu(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return F.cross_entropy(F.linear(x, self.embedding.weight).flatten(0, 1), tokens.flip(1).flatten())


class TinyConvolution(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(2, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))

    def forward(self, x):
        return super().forward(x).square().mean()


@pytest.mark.parametrize(
    ("kind", "make_input"),
    [(TinyTransformer, lambda: torch.randint(11, (2, 5))), (TinyConvolution, lambda: torch.randn(2, 2, 7, 7))],
)
def test_a_training_step(device, graphs, kind, make_input):
    theirs, x = kind(), make_input()
    assert_same(gradients(compiled(copy.deepcopy(theirs)), x), gradients(theirs, x), tolerance=1e-3)
    assert len(graphs) == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_retained_graph_gives_its_gradients_again(device, dynamic):
    def function(x):
        return (x @ x.T).sin().sum()

    fast, x = compiled(function, dynamic=dynamic), torch.randn(5, 4, requires_grad=True)
    expected = torch.autograd.grad(fast(x), x)
    loss = fast(x)
    for _ in range(2):
        assert_same(torch.autograd.grad(loss, x, retain_graph=True), expected)


def test_gradients_at_changing_shapes(device):
    def function(x):
        return x.tanh().mean(0)

    fast = compiled(function, dynamic=True)
    for rows in (3, 5):
        x = torch.randn(rows, 4, requires_grad=True)
        assert_same(*(torch.autograd.grad(f(x).sum(), x) for f in (fast, function)))


def test_verifying_does_not_trip_over_inputs_with_a_narrow_domain(device):
    def function(table, x, y):
        return table[(x * 4).long()], F.binary_cross_entropy(y, x, reduction="none")

    inputs = torch.randn(4), torch.rand(50), torch.rand(50)
    assert_same(compiled(function)(*inputs), function(*inputs))


def test_function_transforms(device):
    function, x = torch.vmap(torch.func.grad(lambda row: row.sin().sum())), torch.randn(3, 4)
    assert_same(compiled(function)(x), x.cos())


def test_a_lazily_negated_input(device):
    x = torch.randn(3, dtype=torch.complex64).conj().imag
    with pytest.warns(FallbackWarning):
        assert_same(compiled(lambda x: x + 1, fallback=True)(x), x + 1)


def test_an_assertion_is_kept():
    def function(x):
        torch._assert_async((x > 0).all())
        return x + 1

    with pytest.warns(FallbackWarning, match="_assert_async"), pytest.raises(RuntimeError, match="nonzero"):
        compiled(function, fallback=True)(torch.zeros(2))


def test_an_optimizer_step(device, graphs):
    ours = [torch.randn(3, 4, requires_grad=True), torch.randn(5, requires_grad=True)]
    theirs = copy.deepcopy(ours)
    optimizers = [torch.optim.AdamW(parameters, lr=0.1, foreach=True) for parameters in (ours, theirs)]
    step = compiled(optimizers[0].step, fullgraph=False)
    for _ in range(2):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        step()
        optimizers[1].step()
    assert_same(ours, theirs)
    assert graphs


def test_autocast(device):
    def function(x, w):
        low = F.linear(x, w)
        with torch.autocast(device.type, enabled=False):
            return low, x @ w

    inputs = torch.randn(3, 8), torch.randn(8, 8)
    with torch.autocast(device.type, torch.bfloat16):
        assert_same(compiled(function)(*inputs), function(*inputs))


def polynomial_between(x):
    scale = x.cos()
    return torch.special.legendre_polynomial_p(x * 2, 2).mT[1:] + scale.mT[1:]


def test_an_unsupported_operator_stays_with_pytorch_and_is_reported(device, graphs):
    x = torch.randn(3, 5)
    with pytest.warns(FallbackWarning) as caught:
        assert_same(compiled(polynomial_between, fallback=True)(x), polynomial_between(x))
    assert [fallback.operator for fallback in caught[0].message.fallbacks] == ["aten.special_legendre_polynomial_p"]
    assert ["cos" in str(graph) for graph in graphs] == [False, True]


def test_with_fallback_off_the_operator_is_named(device):
    with pytest.raises(
        warpsmith.Unsupported, match=r"aten\.special_legendre\w+ \(it has no lowering\), and fallback is off"
    ):
        compiled(polynomial_between)(torch.randn(3, 5))


def test_the_parts_of_a_graph_are_drafted_once_and_not_at_all_when_cached(device):
    def function(x):
        return torch.special.legendre_polynomial_p(polynomial_between(x * 0.731).tanh(), 2).cumsum(1)

    x = torch.randn(3, 5)
    with mock.patch("warpsmith.backend.parts.Draft", wraps=warpsmith._engine.Draft) as draft:
        for _ in range(2):
            torch._dynamo.reset()
            with pytest.warns(FallbackWarning):
                assert_same(compiled(function, fallback=True)(x), function(x))
    assert [len(call.args[0]) for call in draft.call_args_list] == [3]


def test_random_operators_draw_in_their_order(device):
    def function(x):
        return torch.rand_like(x.exp()) + 1, torch.randn(4, device=x.device) * x

    fast, x = compiled(function, fallback=True), torch.randn(4)
    with pytest.warns(FallbackWarning, match="it is random"):
        fast(x)
    drawn = []
    for f in (fast, function):
        torch.manual_seed(1)
        drawn.append(f(x))
    assert_same(*drawn)


def test_dropout_is_compiled_and_follows_the_seed(device):
    fast, x = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25))), torch.ones(100, 200, requires_grad=True)
    torch.manual_seed(1)
    first, second = fast(x)
    assert_same(torch.autograd.grad(first.sum(), x)[0], first.detach())
    assert_same(first.detach().unique(), torch.tensor([0, 4 / 3]))
    # Neighbours, the other mask and the next call's agree as often as chance has it.
    for other in (first.roll(1, 0), first.roll(1, 1), second, fast(x)[0]):
        assert abs(float((first == other).float().mean()) - 0.625) < 0.015
    assert abs(float(first.detach().mean()) - 1) < 0.015
    torch.manual_seed(1)
    assert torch.equal(fast(x)[0], first)


def test_an_optimizer_steps_in_place(device):
    models = [nn.Linear(9, 5)]
    models.append(copy.deepcopy(models[0]))
    ours, theirs = (torch.optim.AdamW(model.parameters(), foreach=True) for model in models)
    step = compiled(ours.step, fullgraph=False)
    for _ in range(3):
        x = torch.randn(4, 9)
        for model in models:
            model.zero_grad()
            model(x).square().sum().backward()
        with torch.profiler.profile() as profile:
            step()
        theirs.step()
    assert_same(*(list(model.parameters()) for model in models))
    assert "aten::copy_" not in {event.name for event in profile.events()}


def test_an_input_that_others_still_read_is_not_overwritten(device):
    def function(x, y):
        x.copy_(x.roll(1) + x.flip(0))
        y.sub_(y.mean())

    ours = torch.randn(3000), torch.randn(40000)
    theirs = copy.deepcopy(ours)
    compiled(function)(*ours)
    function(*theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize(("heads", "length", "causal", "chains"), [(2, 150, True, 1), (1, 72, False, 2)])
def test_attention_never_stores_its_weights_in_training(device, heads, length, causal, chains):
    def function(*qkv):
        return F.scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True)

    inputs = [torch.randn(1, count, length, 32).bfloat16().requires_grad_() for count in (2, heads, heads)]
    seed = torch.randn(1, 2, length, 32).bfloat16()
    with mock.patch.object(logging.getLogger("warpsmith"), "info") as log:
        ours = torch.autograd.grad(compiled(function)(*inputs), inputs, seed)
    assert_same(ours, torch.autograd.grad(function(*inputs), inputs, seed), tolerance=0.1)
    plans = [call.args[2] for call in log.call_args_list]
    # On a GPU the races decide how many chains there are.
    found = [sum(kind in plan for plan in plans) for kind in ("one pass", "a chain")]
    assert found in ([[1, chains]] if device.type == "cpu" else [[1, 1], [1, 2]]), plans


def test_a_shape_that_depends_on_data_stays_with_pytorch(device):
    def function(x):
        return x[x.sin() > 0].sum() * x

    x = torch.randn(9)
    with pytest.warns(FallbackWarning, match="depends on data"):
        assert_same(compiled(function, fallback=True)(x), function(x))


def test_a_custom_operator_that_mutates(device):
    with torch.library._scoped_library("warpsmith_test", "DEF") as library:
        library.define("double_(Tensor(a!) x) -> ()")
        library.impl("double_", lambda x: (x.mul_(2), None)[1], "CompositeExplicitAutograd")

        def function(x):
            y = x + 1
            torch.ops.warpsmith_test.double_(y)
            return y.sin()

        x = torch.randn(5)
        with pytest.warns(FallbackWarning):
            assert_same(compiled(function, fallback=True)(x), function(x))


def test_tensors_on_the_cpu_need_the_simulator_to_be_asked_for(graphs):
    x = torch.randn(3)
    with pytest.warns(FallbackWarning, match='"device": "sim"'):
        assert_same(torch.compile(lambda x: x + 1, backend=compile_graph)(x), x + 1)
    assert not graphs


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"fallbak": False}}, "no option 'fallbak'; its options are device, fallback, budget"),
        ({"options": {"device": "tpu"}}, "not 'tpu'"),
        ({"options": {"fallback": "no"}}, "True or False"),
        ({"options": {"budget": float("nan")}}, "number of seconds"),
        ({"options": {"device": "cuda"}}, "not on a GPU"),
        ({"options": {"plans": 0}}, "positive number of plans"),
        ({"mode": "fastest"}, "no mode 'fastest'; its modes are default, "),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend=compile_graph, **settings)(torch.ones(2))


def test_kernels_that_the_judge_rejects_are_never_run(device, monkeypatch):
    tune = parts.tune
    monkeypatch.setattr(parts, "tune", lambda graph, _, *rest: tune(graph, lambda x: [x.sinh()], *rest))
    x = torch.randn(7, 3)
    with pytest.raises(warpsmith.Error, match="the judge did not accept"):
        compiled(lambda x: x.asinh())(x)
    with pytest.warns(FallbackWarning, match="the judge did not accept"):
        assert_same(compiled(lambda x: x.asinh(), fallback=True)(x), x.asinh())


@needs_gpu
def test_a_call_runs_on_the_current_stream_and_can_be_captured():
    def function(x):
        return x.softmax(-1).sum(0)

    with torch.device("cuda"):
        fast, x = compiled(function), torch.randn(4096, 512)
        fast(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = fast(x)
        x.normal_()
        graph.replay()
        assert_same(y, function(x))


@needs_gpu
def test_a_gemm_goes_to_whichever_is_faster():
    def function(x, w):
        return F.linear(x, w).relu()

    with torch.device("cuda"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        inputs = torch.randn(1024, 1024).bfloat16(), torch.randn(1024, 1024).bfloat16()
        assert_same(compiled(function, fallback=True)(*inputs), function(*inputs))
    assert all("library takes" in str(w.message) for w in caught if w.category is FallbackWarning)


@needs_gpu
def test_more_elements_than_32_bits_can_count():
    with torch.device("cuda"):
        x = torch.zeros((1 << 31) + 4096, dtype=torch.int8)
        x[-5] = 3
        largest, position = compiled(lambda x: ((x + 1).amax(), x.argmax()))(x)
    assert (largest.item(), position.item()) == (4, x.numel() - 5)
