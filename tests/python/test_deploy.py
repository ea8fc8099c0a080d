"""Exports for Vulkan, run and trained by C programs."""

import copy
import os
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

import warpsmith
from support import assert_same
from vulkan_support import ROOT, needs_vulkan, validated

TRAIN = ROOT / "build" / "example_train"
pytestmark = needs_vulkan
OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.05, 0.9, weight_decay=1e-4),
    "adamw": lambda weights: torch.optim.AdamW(weights, 0.01),
}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Linear(8, 3)
        self.tied, self.unused = self.last, nn.Parameter(torch.ones(2))
        self.register_buffer("scale", torch.tensor(1.5), persistent=False)

    def forward(self, x, labels):
        with torch.no_grad():
            self.first.weight.clamp_(-0.3, 0.3)
        logits = self.tied(self.norm(self.first(x)).tanh()) * self.scale
        # The metric's gradient is infinite, and no part of the loss's.
        return functional.cross_entropy(logits, labels), (0 * logits + 0 * self.unused[0]).sum().sqrt()


@pytest.fixture
def deployed(tmp_path):
    folder, model, batch = tmp_path, Classifier(), (torch.randn(16, 6), torch.arange(16) % 3)
    result = warpsmith.optimize(model, batch, device="vulkan")
    result.export(folder / "export")
    assert not [note for note in result.notes if "export" in note]
    for n, x in enumerate(batch):
        (folder / f"in{n}").write_bytes(x.numpy().tobytes())
    return folder / "export", model, batch, [folder / "in0", folder / "in1"]


def test_a_c_program_trains_saves_resumes_and_follows_pytorch(deployed, tmp_path):
    export, original, batch, files = deployed
    for name, make in OPTIMIZERS.items():
        model, expected = copy.deepcopy(original), []
        optimizer = make(model.parameters())
        for _ in range(12):
            optimizer.zero_grad()
            (loss := model(*batch)[0]).backward()
            optimizer.step()
            expected.append(loss.item())
        output = "".join(validated(TRAIN, export, name, 6, tmp_path / name, *files)[0] for _ in range(2))
        assert list(map(float, output.split())) == pytest.approx(expected, rel=1e-4)
        assert expected[-1] < 0.8 * expected[0]
        saved, restored = load_file(tmp_path / name), Classifier()
        restored.load_state_dict({key: x for key, x in saved.items() if not key.startswith("optimizer.")})
        assert_same(restored.state_dict(), model.state_dict())

    def fails(export, checkpoint, cause, inputs=files):
        assert cause in validated(TRAIN, export, "sgd", 1, checkpoint, *inputs, status=2)[1]

    # A save that is killed halfway, here by the limit on a file's size.
    whole = (tmp_path / "sgd").read_bytes()
    limited = ["prlimit", f"--fsize={len(whole) // 2}", TRAIN, export, "sgd", "1", tmp_path / "sgd", *files]
    assert subprocess.run(limited, env=os.environ | {"MESA_SHADER_CACHE_DISABLE": "1"}, check=False).returncode < 0
    assert (tmp_path / "sgd").read_bytes() == whole

    (tmp_path / "cut").write_bytes(whole[:-3])
    fails(export, tmp_path / "cut", "cut")
    save_file({"first.weight": torch.zeros(2)}, tmp_path / "other")
    fails(export, tmp_path / "other", "first.weight is f32[2], and the model's is f32[8, 6]")
    state = load_file(tmp_path / "adamw")
    for lost in ("optimizer.step", "optimizer.exp_avg_sq.last.bias"):
        save_file({name: x for name, x in state.items() if name != lost}, tmp_path / "part")
        fails(export, tmp_path / "part", f"lacks {lost}")
    save_file(state | {"tied.bias": torch.zeros(3)}, tmp_path / "untied")
    fails(export, tmp_path / "untied", "differ, and are one weight")
    fails(export, tmp_path / "new", "in1 has not been written", files[:1])
    shader = next(shutil.copytree(export, tmp_path / "damaged").glob("deployed/run.*.spv"))
    shader.write_bytes(shader.read_bytes()[:-4])
    fails(tmp_path / "damaged", tmp_path / "new", f"{shader.name} is missing or damaged")

    output, _ = validated(ROOT / "build" / "shared_device", export)
    assert float(output) == pytest.approx(copy.deepcopy(original)(*map(torch.zeros_like, batch))[0].item(), rel=1e-4)


def test_an_export_replaces_only_an_export_and_says_why_it_cannot_train(tmp_path):
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    result = warpsmith.optimize(layer, [x], device="vulkan")
    (tmp_path / "deployed").mkdir()
    with pytest.raises(warpsmith.InputError, match="which no export wrote"):
        result.export(tmp_path)
    (tmp_path / "deployed").rmdir()
    (tmp_path / "weights.safetensors").write_text("the user's")
    for _ in range(2):
        result.export(tmp_path)
    assert (tmp_path / "weights.safetensors").read_text() == "the user's"
    assert result.notes[-1] == "the export can't train: its first output is not one number, the loss"
    assert_same(load_file(tmp_path / "deployed" / "weights.safetensors")["weight"], layer.weight)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))

    def forward(self, x):
        return (x * self.a + self.b).mean()


def test_what_an_export_cannot_follow_is_named(tmp_path):
    def last_note(model, x):
        (result := warpsmith.optimize(model, [x], device="vulkan")).export(tmp_path)
        return result.notes[-1]

    shared, hooked, x = Pair(), Pair(), torch.randn(3, 4)
    shared.b.data = shared.a.data
    hooked.b.register_hook(torch.zeros_like)
    assert "a shares its memory with b" in last_note(shared, x)
    assert "b has a hook" in last_note(hooked, x)
    with pytest.raises(warpsmith.InputError, match="in0 repeats elements"):
        last_note(Pair(), x[:1].expand(3, 4))


def test_the_state_for_float16_weights_is_float32(tmp_path):
    warpsmith.optimize(Pair().half(), [torch.randn(3, 4)], device="vulkan").export(tmp_path)
    (tmp_path / "x").write_bytes(torch.full([3, 4], 1e-3).numpy().tobytes())
    validated(TRAIN, tmp_path, "adamw", 1, tmp_path / "saved", tmp_path / "x")
    squares = load_file(tmp_path / "saved")["optimizer.exp_avg_sq.a"]
    assert squares.tolist() == pytest.approx([1e-3 * (1e-3 / 4) ** 2] * 4, rel=1e-2, abs=0)
