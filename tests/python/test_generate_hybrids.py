"""Tiny checkpoints with recurrent and convolutional layers, against Transformers."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from packaging.version import Version

import warpsmith
from test_generate import DEVICES, PROMPT, SIZES, assert_follows, expected_of, save, step_of

GATED_DELTA = transformers.Qwen3NextConfig(
    **SIZES,
    layer_types=["linear_attention", "full_attention"],
    mlp_only_layers=[0, 1],
    head_dim=16,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=16,
    linear_value_head_dim=16,
)
SMALL = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "eos_token_id": None}
MAMBA = transformers.MambaConfig(**SMALL, state_size=8)
MAMBA2 = transformers.Mamba2Config(**SMALL, num_heads=4, head_dim=16, state_size=16, n_groups=1, chunk_size=16)
CONVOLUTION = transformers.Lfm2Config(**SIZES, layer_types=["conv", "full_attention"])
IN_PARTS = pytest.mark.skipif(
    Version(transformers.__version__) < Version("5.27"), reason="this Transformers' Mambas can't take a prompt in parts"
)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("config", "schedule"),
    [(GATED_DELTA, "megakernel"), *(pytest.param(each, "graph", marks=IN_PARTS) for each in (MAMBA2, MAMBA))],
    ids=lambda value: getattr(value, "model_type", None),
)
def test_a_hybrid_decodes_token_for_token_and_forgets_the_last_prompt(tmp_path, config, schedule, device):
    model, generator = save(tmp_path, config), warpsmith.Generator(tmp_path, device=device, schedule=schedule)
    assert_follows(generator, model, PROMPT, 5)
    assert_follows(generator, model, PROMPT[5:6], 3)


@pytest.mark.parametrize("device", DEVICES)
def test_states_wait_for_longer_prompts_and_outlast_a_span(tmp_path, device):
    model, prompts = save(tmp_path, CONVOLUTION), [PROMPT[:3], PROMPT + PROMPT[:10], PROMPT[2:]]
    expected = [expected_of(model, prompt, 6)[0] for prompt in prompts]
    assert warpsmith.Generator(tmp_path, device=device).batch_tokens(prompts, 6) == expected


def test_a_state_outside_the_cache_is_refused(tmp_path):
    save(tmp_path, MAMBA2)
    step = step_of(tmp_path)
    norm = step.model.backbone.norm_f
    norm.register_buffer("seen", torch.zeros(()))
    norm.register_forward_hook(lambda module, _, result: result + module.seen.add_(1))
    with pytest.raises(warpsmith.Unsupported, match=r"it keeps a state in .*seen, outside its cache"):
        step.tuned(SimpleNamespace(batch=1, tokens=1, span=32), None)
