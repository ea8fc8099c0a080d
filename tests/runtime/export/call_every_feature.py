"""Calls the export of every_feature.cu that is in the current folder."""

import runpy

import torch

model = runpy.run_path("model_new.py")["ModelNew"]()
x = torch.arange(64.0, device="cuda")
for _ in range(2):
    assert torch.equal(model(x), 2.5 * x.roll(32) + 3)
