"""An export's Python module. With no GPU, the simulator takes the place of its calls to the driver."""

import copy
import importlib.util
import itertools
import json
import math
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import warpsmith
from support import assert_same, export_for_simulator
from warpsmith.backend import FallbackWarning
from warpsmith.problems.problem import from_callable
from warpsmith.training import saving
from warpsmith.training.splitting import split
from warpsmith.tuning import exporting

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
Exported = Callable[..., Any]


def imported(folder: Path) -> Any:
    spec = importlib.util.spec_from_file_location("model_new", folder / "model_new.py")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def exported(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Exported]:
    def export(model: Any, *inputs: Any, training: bool = True, **options: Any) -> Any:
        result = warpsmith.optimize(model, inputs, baselines=False, **options)
        simulate = export_for_simulator(result, tmp_path, training=training)
        module = imported(tmp_path)
        launch = simulate if request.param == "cpu" else module._launch
        module.notes, module.launched = result.notes, []

        def counted(program: Any, *more: Any) -> None:
            module.launched.append("inference" if program is module._INFERENCE else program.folder.name)
            launch(program, *more)

        module._launch = counted
        module.make = lambda: module.ModelNew().to(request.param)
        return module

    torch.set_default_device(request.param if request.param == "cuda" else None)
    yield export
    torch.set_default_device(None)


def test_sizes_that_vary(exported: Exported, tmp_path: Path) -> None:
    model = nn.Sequential(nn.Linear(16, 8), nn.Tanh()).bfloat16()
    module = exported(model, torch.randn(3, 16).bfloat16(), dynamic_shapes=[{0: torch.export.Dim("n", max=600)}])
    # PyTorch traces a length of 1 by itself.
    assert len(module.PLAN["members"]) == 3
    for rows in (1, 2, 37, 38, 600):
        x = torch.randn(rows, 16).bfloat16()
        assert_same(module.make()(x), model(x))
        assert_same(gradients(module.make(), x), gradients(model, x), tolerance=0.1)
        assert module.launched[-1] == ("training_backward" if rows > 1 else "inference")
    with pytest.raises(ValueError, match=r"\[601, 16\].*only n from 38 to 600; n from 2 to 37; n = 1 was verified"):
        module.make()(torch.randn(601, 16).bfloat16())
    torch.library.opcheck(module.operator, (x[:5], *(weight.detach() for weight in model.parameters())))
    if shutil.which("nvcc"):
        command = "nvcc -gencode arch=compute_90a,code=compute_90a -Werror all-warnings -c launcher.cu"
        subprocess.run(command.split(), cwd=tmp_path, check=True)


def test_each_branch_on_a_size_has_its_own_gradient(exported: Exported) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return x * (5 if x.shape[0] == 1 else 2 if x.shape[0] < 10 else 3)

    module = exported(function, torch.randn(6, 8), dynamic_shapes=[{0: torch.export.Dim("n", max=40)}])
    for rows, factor in ((1, 5), (6, 2), (9, 2), (10, 3), (40, 3)):
        x = torch.ones(rows, 8, requires_grad=True)
        module.make()(x).sum().backward()
        assert_same(x.grad, torch.full_like(x, factor))
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(module.make(), (torch.ones(6, 8),), (torch.ones(6, 8),))


def test_a_cache_is_updated_in_place_unless_the_operator_is_called(exported: Exported, tmp_path: Path) -> None:
    def step(cache: torch.Tensor, row: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return cache.index_copy_(0, row, x).sum(0)

    cache, row, x = torch.randn(9, 8), torch.tensor([1]), torch.randn(1, 8)
    module = exported(step, cache, row, x, dynamic_shapes=[{0: torch.export.Dim("n", min=4, max=64)}, None, None])
    old, expected = cache.clone(), cache.index_copy(0, row, x)
    assert_same([module.operator(cache, row, x), cache], [(expected.sum(0), expected), old])
    launch, given = module._launch, []
    module._launch = lambda *arguments: given.append(arguments[-1][0].data_ptr()) or launch(*arguments)
    assert_same([module.make()(cache, row, x), cache], [expected.sum(0), expected])
    assert given == [cache.data_ptr()] and cache._version > 0
    transposed = old.t().contiguous().t()
    torch.compile(module.make(), backend="aot_eager", fullgraph=True)(transposed, row, x)
    assert torch.equal(transposed, expected)
    assert "if (out1 != in0) check(cudaMemcpyAsync(out1, in0," in (tmp_path / "launcher.cu").read_text()
    if shutil.which("nvcc"):
        command = "nvcc -gencode arch=compute_90a,code=compute_90a -Werror all-warnings -c launcher.cu"
        subprocess.run(command.split(), cwd=tmp_path, check=True)


def gradients(model: nn.Module, x: torch.Tensor) -> dict[str, torch.Tensor]:
    wanted = {"x": x.detach().requires_grad_(), **dict(model.named_parameters())}
    found = torch.autograd.grad(model(wanted["x"]).sin().sum(), list(wanted.values()))
    return dict(zip(wanted, found, strict=True))


def test_a_module_keeps_its_weights_names_and_gradients(exported: Exported) -> None:
    model, x = nn.Sequential(nn.Linear(12, 8), nn.LayerNorm(8)), torch.randn(5, 12)
    module = exported(model, x)
    new = module.make()
    assert_close(new.state_dict(), model.state_dict())
    assert_close(new.eval()(x), model(x))
    assert_close(gradients(new, x), gradients(model, x), rtol=1e-4, atol=1e-4)

    other = nn.Sequential(nn.Linear(12, 8), nn.LayerNorm(8))
    new.load_state_dict(other.state_dict())
    assert_close(new(x.T.contiguous().T), other(x))
    torch.library.opcheck(module.operator, (x.requires_grad_(), *other.parameters()))


TRAINING = ["training_forward", "training_backward"]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (each.unflatten(2, (2, 8)).transpose(1, 2) for each in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


def test_a_training_step_runs_two_passes_and_inference_neither(exported: Exported, tmp_path: Path) -> None:
    model, x = Block(), torch.randn(2, 5, 16)
    module = exported(model, x)
    new, expected = module.make(), gradients(model, x)
    assert module.MODEL["backward"] == "kernels; the two passes were judged together"
    (tmp_path / "gradients.py").unlink()
    for each in (new, torch.compile(new, backend="aot_eager", fullgraph=True)):
        module.launched.clear()
        assert_close([*gradients(each, x).values()], [*expected.values()], rtol=1e-4, atol=1e-4)
        with torch.no_grad():
            assert_close(each(x), model(x))
        assert module.launched == [*TRAINING, "inference"]
    # No weight is saved by way of a copy, and the three operands of attention are saved as one.
    saved = module._FORWARD.plan["outputs"][1:]
    assert not any(sorted(spec["shape"]) in ([16, 48], [16, 16]) for spec in saved)
    assert [math.prod(spec["shape"]) for spec in saved].count(2 * 5 * 48) == 1
    for folder in TRAINING:
        assert json.loads((tmp_path / folder / "verdict.json").read_text())["outcome"] == "accepted"
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(new(x).sum(), new.out.weight, create_graph=True)


@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def test_pooling_and_a_loss_train_with_saved_indices(exported: Exported) -> None:
    def loss(x: torch.Tensor, w: torch.Tensor, labels: torch.Tensor) -> Any:
        logits = nn.functional.max_pool2d(nn.functional.conv2d(x, w).relu(), 2).flatten(1)
        return nn.functional.cross_entropy(logits, labels), logits.detach(), logits.argmax(1), x

    x, w, labels = torch.randn(3, 2, 6, 6), torch.randn(2, 2, 3, 3, requires_grad=True), torch.tensor([0, 7, 2])
    module = exported(loss, x, w, labels)
    ours, theirs = module.make()(x, w, labels), loss(x, w, labels)
    assert_close([ours, torch.autograd.grad(ours[0], w)], [theirs, torch.autograd.grad(theirs[0], w)])
    assert module.launched == TRAINING and not ours[1].requires_grad


def test_the_state_of_a_gpus_library_is_not_saved() -> None:
    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v)[0]

    problem = from_callable(attention, [*torch.randn(3, 1, 2, 40, 16, dtype=torch.bfloat16)])
    halves = split(problem, attention, [True] * 3)
    assert halves is not None and halves.saved == [0, 1, 2, 3, 4]  # the operands, the result and the logsumexp


def test_a_result_may_be_written_before_the_backward_pass(exported: Exported) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return (x * 3).tanh().clone()

    x = torch.randn(4, 8, requires_grad=True)
    new = exported(function, x).make()
    assert_close(*(torch.autograd.grad(each(x).mul_(2).sum(), x) for each in (new, function)))


def test_a_size_that_no_saved_tensor_has_still_reaches_the_backward_pass(exported: Exported) -> None:
    module = exported(torch.mean, torch.randn(5), dynamic_shapes=[{0: torch.export.Dim("n", min=2, max=20)}])
    x = torch.randn(9, requires_grad=True)
    assert_close(torch.autograd.grad(module.make()(x), x)[0], torch.full_like(x, 1 / 9))
    assert module.launched == TRAINING


def test_pytorch_computes_the_gradients_that_the_kernels_lack(exported: Exported, tmp_path: Path) -> None:
    model, x = nn.Linear(12, 8), torch.randn(5, 12)
    model.bias.requires_grad_(False)
    module = exported(model, x)
    assert_close(gradients(module.make().requires_grad_(), x), gradients(model.requires_grad_(), x))
    assert module.launched == ["inference"]

    module = exported(model, x, training=False)
    assert_close(gradients(module.make(), x), gradients(model, x))
    assert module.MODEL["backward"] == "PyTorch's operators: no kernels for it were asked for"
    assert module.launched == ["inference"] and not (tmp_path / "training_forward").exists()


def test_kernels_with_atomics_give_way_to_deterministic_algorithms(exported: Exported) -> None:
    model, rows = nn.Embedding(50, 8), torch.tensor([3, 7, 3])
    module = exported(model, rows)
    assert module.trains_with_kernels(rows, model.weight)
    torch.use_deterministic_algorithms(True)
    try:
        assert not module.trains_with_kernels(rows, model.weight)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_backward_pass_with_no_lowering_is_pytorchs_and_said_to_be(exported: Exported) -> None:
    class Solved(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)
        backward = staticmethod(lambda _, gradient: torch.linalg.matrix_exp(gradient))

    class Odd(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return Solved.apply(x)

    module = exported(Odd(), x := torch.randn(3, 3))
    assert_close(gradients(module.make(), x), gradients(Odd(), x))
    assert re.match(r"PyTorch's operators: warpsmith can't compile aten\.linalg_matrix_exp", module.MODEL["backward"])
    assert any("backward pass is PyTorch's" in note for note in module.notes)


def test_passes_that_are_right_alone_and_wrong_together_are_refused(
    exported: Exported, monkeypatch: pytest.MonkeyPatch
) -> None:
    partition = saving.partition

    def faulty(*arguments: Any, **options: Any) -> Any:
        forward, backward = partition(*arguments, **options)
        for node in backward.graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
            node.target = torch.ops.aten.sin.default
        backward.recompile()
        return forward, backward

    monkeypatch.setattr(saving, "partition", faulty)
    module = exported(torch.sin, x := torch.randn(4, 8, requires_grad=True))
    assert "the judge did not accept its two passes: with signed inputs" in module.MODEL["backward"]
    assert_close(torch.autograd.grad(module.make()(x).sum(), x)[0], x.cos())


def test_gradients_follow_detach_constants_and_a_custom_backward(exported: Exported) -> None:
    class Rounded(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.round())
        backward = staticmethod(lambda _, gradient: 3 * gradient)

    class Odd(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return Rounded.apply(x) * x.detach() * torch.tensor([1.0, 2.0, 3.0]) + torch.arange(3)

    x = torch.randn(4, 3)
    module = exported(Odd(), x)
    assert_close(gradients(module.make(), x), gradients(Odd(), x))
    assert module.launched == TRAINING


def test_batch_norm_updates_its_statistics_and_keeps_to_its_mode(exported: Exported) -> None:
    model, x = nn.BatchNorm1d(6), torch.randn(8, 6)
    twin, module = copy.deepcopy(model), exported(model, x)
    new = module.make()
    assert model.training
    assert_close(gradients(new, x), gradients(twin, x), rtol=1e-4, atol=1e-4)
    assert_close(new.state_dict(), twin.state_dict())
    assert module.launched == TRAINING
    with pytest.raises(ValueError, match="is in eval mode; only training was verified"):
        new.eval()(x)


def test_state_that_the_kernels_do_not_read_still_loads(exported: Exported) -> None:
    model, x = nn.BatchNorm1d(6).eval(), torch.randn(8, 6)
    new = exported(model, x).make()
    model.running_var.fill_(4)
    new.load_state_dict(model.state_dict())
    assert_close(new(x), model(x))


def test_what_was_not_verified_is_refused_by_name(exported: Exported, tmp_path: Path) -> None:
    def function(named: dict[str, torch.Tensor], power: int) -> Any:
        named["b"].mul_(2)
        return [named["a"] ** power, None], named["b"].argmax(1)

    a, b = torch.randn(4, 6), torch.randn(4, 6)
    new = exported(function, {"a": a, "b": b}, 2).make()
    ours, theirs = {"b": b.clone(), "a": a}, {"a": a, "b": b.clone()}
    assert_close((new(ours, 2), ours), (function(theirs, 2), theirs))
    for arguments, cause in [
        (({"a": a, "b": b[:3]}, 2), r"in1 has the shape \[3, 6\]; only \[4, 6\] was verified"),
        (({"a": a.double(), "b": b}, 2), "in0 is torch.float64; only torch.float32 was verified"),
        (({"a": a, "b": b}, 3), r"arguments\[1\] is 3; only 2 was verified"),
        (({"a": a}, 2), "must be a dict with the keys"),
    ]:
        with pytest.raises(ValueError, match=cause):
            new(*arguments)
    with pytest.raises(ValueError, match=r"runs on an sm_\d+ GPU, and its tensors are on cpu"):
        imported(tmp_path).ModelNew()({"a": a.cpu(), "b": b.cpu()}, 2)


def test_another_kind_of_gpu_is_refused_by_name(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    warpsmith.optimize(torch.relu, torch.ones(2)).export(tmp_path)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A100")
    with pytest.raises(ValueError, match="verified for sm_90, and A100 is sm_80"):
        imported(tmp_path)._kernels(None, torch.device("cuda", 0))


def test_huge_weights_are_left_out_and_said_to_be(exported: Exported, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(exporting, "_MOST_WEIGHT_BYTES", 16)
    model, x = nn.LayerNorm(8), torch.randn(2, 8)
    module = exported(model, x)
    with pytest.warns(UserWarning, match="weight, bias hold NaN"):
        new = module.make()
    new.load_state_dict(model.state_dict())
    assert_close(new(x), model(x))


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_two_exports_build_with_plain_nvcc_into_one_library(tmp_path: Path) -> None:
    def first(x: torch.Tensor) -> torch.Tensor:
        return x.softmax(-1).cumsum(0)

    def second(x: torch.Tensor) -> torch.Tensor:
        return x.softmax(-1).cumsum(0) * 2

    for function in (first, second):
        warpsmith.optimize(function, torch.randn(3, 50, dtype=torch.bfloat16)).export(tmp_path / function.__name__)
    subprocess.run(["nvcc", "-arch=sm_90a", "-c", "first/kernel.cu"], cwd=tmp_path, check=True)
    command = "nvcc -gencode arch=compute_90a,code=sm_90a -shared -Xcompiler -fPIC first/launcher.cu second/launcher.cu"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert b"second_launch" in (tmp_path / "a.out").read_bytes()


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_the_example_exports_a_kernel_that_a_person_can_review(tmp_path: Path) -> None:
    example = Path(__file__).parents[2] / "examples" / "add_rmsnorm.py"
    warpsmith.optimize(example, device="sim").export(tmp_path)
    text = (tmp_path / "kernel.cu").read_text()
    assert len(text.splitlines()) <= 400
    assert "= x[r0, c0] + residual[r0, c0]\n" in text
    assert re.search(r"const ws::bf16\* residual, +// bf16\[8192, 4096\]\n", text)
    subprocess.run(["nvcc", "-Werror", "all-warnings", "-cubin", "kernel.cu"], cwd=tmp_path, check=True)


def test_the_kernels_use_the_models_names_and_these_stay_text(tmp_path: Path) -> None:
    class Awkward(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer('*/ "gain"\n#error \\', torch.randn(8))

        def forward(self, Q: torch.Tensor, float: torch.Tensor, ws: torch.Tensor, more: dict) -> torch.Tensor:
            return (Q * float + ws * more["launch: \n??/"]).softmax(-1) * next(self.buffers())

    model, (a, b, c, d) = Awkward(), torch.randn(4, 3, 8)
    warpsmith.optimize(model, (a, b, c, {"launch: \n??/": d}), baselines=False).export(tmp_path)
    text = (tmp_path / "kernel.cu").read_text()
    parameters = re.findall(r"const float\* (\w+), +// f32", text)
    assert parameters[:4] == ["Q", "ws_name_float", "ws_name_ws", "more_launch_n"]
    assert "\n#error" not in text


ALONE = """
import sys
sys.modules["warpsmith"] = None
import torch
import model_new

model, (x, expected, gradients) = model_new.ModelNew().cuda(), torch.load("case.pt")
with torch.cuda.stream(torch.cuda.Stream()):
    torch.testing.assert_close(model(x), expected)
    assert model_new.trains_with_kernels(x, *model.parameters())
    model(x).square().sum().backward()
    torch.testing.assert_close([each.grad for each in model.parameters()], gradients, rtol=1e-3, atol=1e-2)
graph, static = torch.cuda.CUDAGraph(), torch.zeros_like(x)
with torch.no_grad(), torch.cuda.graph(graph):
    replayed = model(static)
static.copy_(x)
graph.replay()
torch.testing.assert_close(replayed, expected)
torch.testing.assert_close(torch.compile(model, backend="aot_eager")(x), expected)
"""


@needs_gpu
@pytest.mark.parametrize("made_on", ["cuda", "cpu"])
def test_an_export_runs_on_the_gpu_without_warpsmith(tmp_path: Path, made_on: str) -> None:
    model = nn.Sequential(nn.LayerNorm(40000), nn.Softmax(0), nn.LogSoftmax(1)).to(made_on)
    x = torch.randn(6, 40000, device=made_on)
    warpsmith.optimize(model, x, baselines=False).export(tmp_path)
    if json.loads((tmp_path / "plan.json").read_text())["capability"] != int(
        "{}{}".format(*torch.cuda.get_device_capability())
    ):
        pytest.skip("the simulator stands in for another kind of GPU")
    gradients = [each.cuda() for each in torch.autograd.grad(model(x).square().sum(), [*model.parameters()])]
    torch.save((x.cuda(), model(x).detach().cuda(), gradients), tmp_path / "case.pt")
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, check=True)


def by_flag(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y * (2 if x.requires_grad else 3)


def by_mode(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y * (2 if torch.is_grad_enabled() else 3)


def by_two_flags(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y * (2 if (x + 1).requires_grad and not y.requires_grad else 3)


def stops_a_gradient(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    with torch.set_grad_enabled(torch.is_grad_enabled() and y.requires_grad):
        z = x.sin()
    return z + x * y


class ByNeed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x * (2 if ctx.needs_input_grad[0] else 3)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient * 2


def by_need(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return ByNeed.apply(x) * y


def enables_grad(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    with torch.enable_grad():
        return x * y


def asks_in_vain(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    assert {x.requires_grad, torch.is_inference_mode_enabled()} <= {True, False}
    with torch.enable_grad():
        x.cos()
    return torch.utils.checkpoint.checkpoint(torch.mul, x.sin(), y, use_reentrant=False)


def outcome(function: Callable[..., torch.Tensor], grad_mode: bool, *flags: bool) -> list[Any]:
    inputs = [torch.full((4, 8), n + 1.5, requires_grad=flag) for n, flag in enumerate(flags)]
    with torch.set_grad_enabled(grad_mode):
        out = function(*inputs)
    if out.requires_grad:
        out.sum().backward()
    return [out.detach(), *(x.grad for x in inputs)]


STATES = list(itertools.product((False, True), repeat=3))


@pytest.mark.parametrize(
    ("function", "training", "count"),
    [
        (by_flag, True, 4),
        (by_mode, True, 7),
        (by_mode, False, 4),
        (by_two_flags, True, 3),
        (stops_a_gradient, True, 7),
        (by_need, True, 3),
        (enables_grad, True, 5),
    ],
)
def test_a_branch_on_autograds_state_is_followed_or_refused(
    exported: Exported, function: Any, training: bool, count: int
) -> None:
    new, served = exported(function, torch.randn(4, 8), torch.randn(4, 8), training=training).make(), []
    for state in STATES:
        try:
            assert_same(outcome(new, *state), outcome(function, *state))
            served.append(state)
        except ValueError as error:
            assert "the original branches on" in str(error)
    assert len(served) >= count
    assert (False, False, False) in served
    assert ((True, True, True) in served) == training


def test_code_that_only_asks_about_autograds_state_is_never_refused(exported: Exported) -> None:
    new = exported(asks_in_vain, torch.randn(4, 8), torch.randn(4, 8)).make()
    assert_same([outcome(new, *state) for state in STATES], [outcome(asks_in_vain, *state) for state in STATES])


@pytest.mark.parametrize("function", [by_flag, by_mode, by_two_flags, by_need, enables_grad])
def test_a_result_leaves_another_branch_to_pytorch(function: Any) -> None:
    result = warpsmith.optimize(function, (torch.randn(4, 8), torch.randn(4, 8)))
    with pytest.warns(FallbackWarning, match="it branches on"):
        assert_same([outcome(result, *state) for state in STATES], [outcome(function, *state) for state in STATES])


@pytest.mark.parametrize(
    "asks",
    [
        lambda x: torch.is_inference_mode_enabled(),
        lambda x, by_name=torch.is_inference_mode_enabled: by_name(),
        lambda x: (x + 1).is_inference() and not torch.is_inference(x),
    ],
)
def test_a_branch_on_inference_mode_is_left_to_pytorch_and_not_exported(asks: Any, tmp_path: Path) -> None:
    x = torch.ones(4)
    result = warpsmith.optimize(lambda x: x * (2 if asks(x) else 3), x)
    assert_same(result(x), x * 3)
    with torch.inference_mode(), pytest.warns(FallbackWarning, match="is_inference_mode_enabled"):
        assert_same(result(x), x * 2)
    with pytest.raises(warpsmith.Unsupported, match="is_inference_mode_enabled"):
        result.export(tmp_path / "export")


def test_a_branch_on_an_inference_tensor_is_left_to_pytorch_outside_the_mode() -> None:
    result = warpsmith.optimize(lambda x: x * (2 if x.is_inference() else 3), torch.ones(4))
    with torch.inference_mode():
        x = torch.ones(4)
    with pytest.warns(FallbackWarning, match="is_inference"):
        assert_same(result(x), x * 2)


@pytest.mark.parametrize("kind", ["kernels", "PyTorch's operators", "result"])
def test_a_result_needs_a_gradient_only_if_the_originals_does(exported: Exported, kind: str) -> None:
    def function(x: torch.Tensor, y: torch.Tensor, total: torch.Tensor) -> Any:
        total += y
        return x * y, y, x.detach() + y

    def needs(call: Any, *flags: bool) -> list[bool]:
        inputs = [*(torch.ones(4, 8, requires_grad=flag) for flag in flags), torch.zeros(4, 8)]
        return [each.requires_grad for each in (*call(*inputs), inputs[2])]

    examples = [torch.randn(4, 8) for _ in range(3)]
    if kind == "result":
        ours = warpsmith.optimize(function, examples, baselines=False)
    else:
        ours = exported(function, *examples, training=kind == "kernels").make()
    for flags in ((True, False), (False, True)):
        assert needs(ours, *flags) == needs(function, *flags)
