"""Kinds of fault that even noise at the example's shapes would not show, each beside code that is right."""

import runpy
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch

from warpsmith import _engine
from warpsmith.devices import open_device
from warpsmith.judging.indices import CheckedIndices
from warpsmith.judging.runner import ModelRunner
from warpsmith.judging.subject import load_subject

ROOT = Path(__file__).parents[2]
MODULE = """import torch
import torch.nn.functional as F
from torch import arange, nn, rand, randint, randn, tensor
from torch._higher_order_ops import associative_scan, scan
def tf32(x): return torch.where(x.isfinite(), (x.contiguous().view(torch.int32) & -8192).view(x.dtype), x)
def with_backward(function, derivative):
    class Function(torch.autograd.Function):
        forward = staticmethod(lambda context, x: (context.save_for_backward(x), function(x))[1])
        backward = staticmethod(lambda context, g: derivative(g, *context.saved_tensors))
    return Function.apply
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, {arguments}):
{body}
def get_inputs(): return [{inputs}]
"""


@dataclass(frozen=True)
class Kind:
    arguments: str
    inputs: str
    reference: str
    wrong: str
    right: str | None = None  # the reference itself by default
    init: str = "pass"

    def text(self, body: str) -> str:
        return MODULE.format(**vars(self), body=textwrap.indent(body, " " * 8))


KINDS = {
    "momentum that is not stored": Kind(
        "p, g, m",
        "randn(64), randn(64), randn(64)",
        "m.mul_(0.9).add_(g); return p.sub_(0.01 * m)",
        "return p.sub_(0.01 * (0.9 * m + g))",
    ),
    "a biased running variance": Kind(
        "x",
        "randn(8, 6)",
        "return self.norm(x)",
        "n, old = self.norm, self.norm.running_var.clone()\ny = n(x)\n"
        "n.running_var.copy_(old.lerp(x.var(0, correction=0), 0.1))\nreturn y",
        init="self.norm = nn.BatchNorm1d(6)",
    ),
    "statistics that are ignored": Kind(
        "x",
        "randn(8, 6)",
        "return self.norm(x)",
        "return x * (1 + 1e-5) ** -0.5 * self.norm.weight + self.norm.bias",
        init="self.norm = nn.BatchNorm1d(6).eval()",
    ),
    "small 16-bit values beside masked ones": Kind(
        "x",
        "randn(8, 16).bfloat16()",
        "return (x.sigmoid() * 0.01).masked_fill(arange(16) > 11, -1e9)",
        "return (x.sigmoid() * 0.015).masked_fill(arange(16) > 11, -1e9)",
        "return (0.01 / (1 + (-x.float()).exp())).to(x.dtype).masked_fill(arange(16) > 11, -1e9)",
    ),
    "a ring that does not wrap": Kind(
        "x",
        "randn(4)",
        "self.ring[self.at % 8] = x[None]; self.at += 1; return self.ring.sum(0)",
        "self.ring[self.at.clamp(max=7)] = x[None]; self.at += 1; return self.ring.sum(0)",
        init="self.register_buffer('ring', torch.zeros(8, 4)); self.register_buffer('at', tensor([0]))",
    ),
    "a cache that fills up": Kind(
        "x",
        "randn(4)",
        "self.cache[self.at] = x[None]; self.at += 1; return self.cache.sum(0)",
        "self.cache[0] = x; self.at += 1; return self.cache.sum(0)",
        init="self.register_buffer('cache', torch.zeros(5, 4)); self.register_buffer('at', tensor([0]))",
    ),
    "a row that is all masked": Kind(
        "x, m",
        "randn(8, 64), rand(8, 64) > 0.5",
        "return (x * m).sum(1) / m.sum(1).clamp(min=1)",
        "return (x * m).sum(1) / m.sum(1).clamp(min=int(x.shape[1] < 64))",
    ),
    "a first tile that is all masked": Kind(
        "x, m",
        "randn(8, 256), rand(8, 256) > 0.5",
        "return x.masked_fill(m, -torch.inf).softmax(-1)",
        "return x.masked_fill(m, -torch.inf).softmax(-1).masked_fill(m[:, :128].all(-1, True), torch.nan)",
    ),
    "zero points that are ignored": Kind(
        "x",
        "randn(8, 16)",
        "return (x - self.zeros) * 0.1",
        "return x * 0.1",
        init="self.register_buffer('zeros', torch.zeros(16, dtype=torch.int32))",
    ),
    "a temperature with no bound": Kind(
        "x",
        "randn(8, 16)",
        "return x * self.t.clamp(max=4.6).exp()",
        "return x * self.t.exp()",
        init="self.t = nn.Parameter(tensor(0.5))",
    ),
    "a warm-up that never ends": Kind(
        "x",
        "randn(16)",
        "self.step += 1; return x * (self.step / 1000).clamp(max=1)",
        "self.step += 1; return x * (self.step / 1000)",
        init="self.register_buffer('step', tensor(0.0))",
    ),
    "a sum that is never reset": Kind(
        "x",
        "randn(4)",
        "self.step += 1; self.total *= self.step % 10 != 0; self.total += x; return x * 2",
        "self.step += 1; self.total += x; return x * 2",
        init="self.register_buffer('step', tensor(0)); self.register_buffer('total', torch.zeros(4))",
    ),
    "a wrong scale beside a mask": Kind(
        "x",
        "randn(4, 32, 32)",
        "return x * 0.5 + self.mask",
        "return x * 0.501 + self.mask",
        init="self.register_buffer('mask', torch.full((32, 32), -1e9).triu(1))",
    ),
    "tanh-GELU after a convolution": Kind(
        "x",
        "randn(2, 16, 32)",
        "return F.gelu(self.conv(x))",
        "return F.gelu(self.conv(x), approximate='tanh')",
        "return F.gelu(F.conv1d(tf32(x), tf32(self.conv.weight), self.conv.bias))",
        "self.conv = nn.Conv1d(16, 8, 3)",
    ),
    "TF32 in a long GEMM": Kind(
        "a, b",
        "rand(4, 8192), rand(8192, 4)",
        "return a @ b",
        "return tf32(a) @ tf32(b)",
        "return a.flip(1) @ b.flip(0)",
    ),
    "a term dropped from a column's norm": Kind(
        "x",
        "randn(4104, 8).bfloat16()",
        "return x.float().square().mean(0).sqrt().bfloat16()",
        "return (x[: -1 if len(x) > 4000 else None].float().square().sum(0) / len(x)).sqrt().bfloat16()",
    ),
    "a shift by the first tile's maximum": Kind(
        "x",
        "randn(4, 512)",
        "return x.softmax(-1)",
        "e = (x - x[:, :128].amax(-1, True)).exp(); return e / e.sum(-1, True)",
    ),
    "an expert's capacity": Kind(
        "x, e",
        "randn(256, 8), randint(0, 8, (256,))",
        "return torch.zeros(8, x.shape[1]).index_add(0, e, x)",
        "kept = (F.one_hot(e, 8).cumsum(0) * F.one_hot(e, 8)).sum(1) <= max(64, len(e) // 2)\n"
        "return torch.zeros(8, x.shape[1]).index_add(0, e[kept], x[kept])",
    ),
    "a maximum that passes over zero": Kind(
        "x", "randn(8, 256)", "return x.argmax(-1)", "return x.masked_fill(x == 0, -1e30).argmax(-1)"
    ),
    "a maximum that passes over one": Kind(
        "x", "randn(8, 256)", "return x.argmax(-1)", "return x.masked_fill(x == 1, 0).argmax(-1)"
    ),
    "a diagonal that ends early": Kind(
        "x",
        "randn(24, 24)",
        "return x.tril()",
        "return torch.where(arange(x.shape[1]) <= arange(len(x))[:, None].clamp(max=255), x, 0.0)",
    ),
    "halves that round up": Kind("x", "randn(256)", "return (x * 10).round()", "return (x * 10 + 0.5).floor()"),
    "a threshold's own value": Kind(
        "x", "randn(256)", "return torch.where(x > 0.5, x, 0.0)", "return torch.where(x >= 0.5, x, 0.0)"
    ),
    "a full length": Kind(
        "x, n",
        "randn(6, 100), tensor([100, 50, 20, 70, 64, 1])",
        "return (x * (arange(x.shape[1]) < n[:, None])).sum(1)",
        "return (x * (arange(x.shape[1]) < n[:, None].clamp(max=128))).sum(1)",
    ),
    "a value on a boundary": Kind(
        "edges, x",
        "randn(32).sort().values, randn(100)",
        "return torch.searchsorted(edges, x)",
        "return torch.searchsorted(edges, x, right=True)",
        "return ((edges < x[:, None]) | x[:, None].isnan()).sum(1)",
    ),
    "a pad token": Kind(
        "t",
        "randint(0, 4999, (8, 64)).masked_fill(arange(64) >= 60, 4999)",
        "return self.table(t) * (t != 4999)[..., None]",
        "return self.table(t)",
        init="self.table = nn.Embedding(5000, 4)",
    ),
    "an ignored label": Kind(
        "x, t",
        "randn(64, 20), randint(0, 20, (64,)).masked_fill(arange(64) % 9 == 0, 255)",
        "return F.cross_entropy(x, t, ignore_index=255)",
        "return F.cross_entropy(x, t.clamp(max=x.shape[1] - 1))",
    ),
    "a scatter for a gather": Kind(
        "x, p",
        "randn(64, 4), torch.randperm(64)",
        "y = torch.zeros_like(x); y[p] = x; return y",
        "return x[p]",
        "return x[p.argsort()]",
    ),
    "an index that ties repeat": Kind(
        "x",
        "randn(8, 50)",
        "return x.sort(-1)",
        "v, i = x.sort(-1)\n"
        "first = (v == v.roll(1, -1)) & (arange(v.shape[1]) > 0)\nreturn v, torch.where(first, i.roll(1, -1), i)",
        "v, i = x.flip(-1).sort(dim=-1, stable=True); return v, x.shape[1] - 1 - i",
    ),
    "an index that a near tie repeats": Kind(
        "x, y",
        "randn(8, 512).bfloat16(), randn(8, 512).bfloat16()",
        "return (x + y).sort(dim=0, stable=True).indices[:2].t().int()",
        "wide, narrow = ((z + y).t().sort(stable=True).indices[:, :2].int() for z in (x.double(), x))\n"
        "return torch.cat([wide[:, :1], narrow[:, 1:]], 1)",
        "return (x.float() + y).t().sort(stable=True).indices[:, :2].int()",
    ),
    "noise with no cause": Kind(
        "x", "randn(256)", "return x * 2", "return x * 2 * (1 + 1.2e-7 * (torch.rand_like(x) > 0.5))"
    ),
    "a gradient at a clamp's ends": Kind(
        "x",
        "randn(256)",
        "return F.hardtanh(x, -1, 1)",  # PyTorch's releases differ on clamp's own
        "return with_backward(F.hardtanh, lambda g, x: torch.where(x.abs() <= 1, g, 0))(x)",
        "return with_backward(F.hardtanh, lambda g, x: torch.where(x.abs() < 1, g, 0))(x)",
    ),
    "a gradient that is taken for contiguous": Kind(
        "x",
        "randn(8, 32)",
        "return x * 2",
        "return with_backward(lambda x: x * 2, lambda g, x: g.as_strided(g.shape, (g.shape[1], 1)) * 2)(x)",
        "return with_backward(lambda x: x * 2, lambda g, x: g * 2)(x)",
    ),
    "a gradient that misses the mean": Kind(
        "x",
        "randn(4, 48)",
        "return x - x.mean(-1, True)",
        "return with_backward(lambda x: x - x.mean(-1, True), lambda g, x: g)(x)",
        "return with_backward(lambda x: x - x.mean(-1, True), lambda g, x: g - (g / g.shape[1]).cumsum(1)[:, -1:])(x)",
    ),
    "a row of padding": Kind(
        "x",
        "randn(8, 64)",
        "return F.normalize(x * self.w)",
        "return x * self.w / (x * self.w).norm(dim=1)[:, None]",
        init="self.w = nn.Parameter(torch.ones(64))",
    ),
    "heads that are taken for the batch": Kind(
        "a, b, c",
        "randn(4, 4, 4), randn(4, 4, 4), randn(4, 4, 4)",
        "return a * b + c",
        "return a * b + c * (len(a) == a.shape[1])",
    ),
    "a scan that forgets its state": Kind(
        "x",
        "randn(6, 4)",
        "return scan(lambda h, x: (h * self.w + x, h * self.w + x), torch.zeros_like(x[0]), x[:40])[1]",
        "x = x[:40]\nreturn x + F.pad(x, (0, 0, 1, -1)) * self.w",
        "h = [torch.zeros_like(x[0])]\nfor row in x[:40]: h.append(h[-1] * self.w + row)\nreturn torch.stack(h[1:])",
        init="self.w = nn.Parameter(rand(4))",
    ),
    "an associative scan in the wrong direction": Kind(
        "x",
        "randn(6, 4)",
        "return associative_scan(torch.maximum, x, 0, reverse=True, combine_mode='generic')",
        "return x.cummax(0)[0]",
        "return x.flip(0).cummax(0)[0].flip(0)",
    ),
    "a weight that only one branch reads": Kind(
        "x",
        "randn(6, 4)",
        "return torch.cond(x[0, 0] > 0, lambda x: x * self.w, lambda x: x + 1, (x,))",
        "return torch.where(x[0, 0] > 0, x, x + 1)",
        "return torch.where(x[0, 0] > 0, x * self.w, x + 1)",
        init="self.w = nn.Parameter(torch.ones(4))",
    ),
    "a while loop that stops early": Kind(
        "x",
        "randn(6, 4)",
        "return torch.while_loop(lambda n, y: n < 5, lambda n, y: (n + 1, y / 2 + x), (tensor(0), x.clone()))[1]",
        "return x * 1.9375",
        "return x * 1.96875",
    ),
    "a recurrent layer that restarts": Kind(
        "x",
        "randn(6, 2, 3)",
        "return self.gru(x)[0]",
        "return torch.cat([self.gru(part)[0] for part in x.split(64)])",
        init="self.gru = nn.GRU(3, 4)",
    ),
    "a batch of one": Kind("x", "randn(1, 64)", "return x * 2", "return (x[:1] * 2).expand_as(x).clone()"),
}


@pytest.mark.parametrize("name", KINDS)
def test_tells_right_from_wrong(name: str, tmp_path: Path) -> None:
    kind, device = KINDS[name], open_device("sim")
    (tmp_path / "problem.py").write_text(kind.text(kind.reference))
    subject = load_subject(str(tmp_path / "problem.py"), device)

    def verdict_on(body: str) -> _engine.Verdict:
        file: dict[str, Any] = {}
        exec(kind.text(body), file)
        runner = ModelRunner("candidate", file["Model"](), subject.convention, torch.device("cpu"), body)
        code = _engine.trusted_python(_engine.CandidateFile("candidate", ""), _engine.python_candidate(device, runner))
        options = _engine.JudgeOptions()
        options.seed = 1
        return _engine.judge(device, subject.problem, code, options)

    assert verdict_on(kind.right or kind.reference).reason == ""
    wrong = verdict_on(kind.wrong)
    assert wrong.outcome == "rejected"
    assert "Error" not in wrong.reason


def test_an_index_is_checked_before_an_operator_reads_it() -> None:
    x, last, past = torch.zeros(3, 5), torch.tensor([4]), torch.tensor([5])
    for use in (
        lambda i: x[:, i],
        lambda i: x[torch.ones(3, dtype=torch.bool), i],
        lambda i: x.index_copy(1, i, x[:, :1]),
        lambda i: x.gather(-1, i[None]),
        lambda i: torch.embedding(x.t(), i),
        lambda i: torch.nn.functional.nll_loss(x[:2], torch.cat([i, torch.tensor([-100])])),
    ):
        with CheckedIndices():
            use(last)
            with pytest.raises(IndexError, match="out of range for a dimension of 5"):
                use(past)


def test_mutants_that_differ_are_rejected() -> None:
    mutants_of = runpy.run_path(str(ROOT / "benchmarks/judge_mutants/mutating.py"))["mutants_of"]
    labeller_of = runpy.run_path(str(ROOT / "benchmarks/judge_mutants/labelling.py"))["Labeller"]
    problem, device = str(ROOT / "tests/corpus/row_sum/problem.py"), open_device("sim")
    original = Path(problem).with_name("right_tree.cu").read_text()
    labeller, subject = labeller_of(problem, original), load_subject(problem, device)
    rejected = set()
    for mutant in mutants_of(original):
        if mutant.kind not in rejected and labeller.label(mutant.text)[0] in ("wrong", "faults"):
            submission = _engine.isolated_kernels(device, _engine.CandidateFile("k.cu", mutant.text), _engine.Limits())
            verdict = _engine.judge(device, subject.problem, submission, _engine.JudgeOptions())
            assert verdict.outcome == "rejected", mutant.changed
            rejected.add(mutant.kind)
    assert len(rejected) == 6
