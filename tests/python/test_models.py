"""Unchanged Hugging Face models through the backend, with no fallback."""

import copy

import pytest
import torch
import transformers as hf

from support import first_schedule
from warpsmith.backend import compile_graph

SIZES = {"vocab_size": 67, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {**SIZES, "num_key_value_heads": 1, "head_dim": 16, "use_cache": False, "initializer_range": 0.2}


def gpt2():
    sizes = {"vocab_size": 67, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, **tokens, use_cache=False, initializer_range=0.2))
    model.loss_type = "ForCausalLM"  # or Transformers logs a warning, which breaks the graph
    return model


MODELS = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**SIZES, initializer_range=0.2)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)),
    "qwen": lambda: hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER)),
}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return torch.device(request.param)


def compiled(function, device):
    options = {"device": "sim" if device.type == "cpu" else "auto", "fallback": False}
    return torch.compile(function, backend=compile_graph, options=options, fullgraph=True)


def error(found, exact):
    return float((found.detach().double() - exact.detach()).norm() / exact.detach().norm())


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_inference_agrees_with_float64(device, name):
    model, tokens = MODELS[name]().eval().to(device), torch.randint(67, (2, 13), device=device)
    exact = copy.deepcopy(model).double()(tokens)[0]
    assert error(compiled(lambda tokens: model(tokens)[0], device)(tokens), exact) < 1e-5


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
def test_gradients_of_gpt2_are_as_good_as_eagers(device, autocast):
    model, tokens = gpt2().eval().to(device), torch.randint(67, (2, 13), device=device)

    def loss_of(model):
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            return model(tokens, labels=tokens).loss

    def gradients(function, model):
        return torch.autograd.grad(function(model), list(model.parameters()))

    exact = gradients(loss_of, copy.deepcopy(model).double())
    eager, ours = gradients(loss_of, model), gradients(compiled(loss_of, device), model)
    for (name, _), found, theirs, expected in zip(model.named_parameters(), ours, eager, exact, strict=True):
        assert error(found, expected) < 2 * error(theirs, expected) + 1e-6, name


def test_training_saves_neither_a_mask_of_positions_nor_log_probabilities(device):
    def loss_of(x, weight, labels):
        places = torch.arange(x.size(0), device=x.device)
        earlier = (places[:, None] >= places).to(x.dtype)
        return torch.nn.functional.cross_entropy(earlier @ x @ weight, labels)

    x, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in [(13, 8), (8, 29)])
    arguments, saved = (x, weight, torch.randint(29, (13,), device=device)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        loss = compiled(loss_of, device)(*arguments)
    assert not [tensor for tensor in saved if tensor.shape == (13, 13)]
    (logits,) = [tensor for tensor in saved if tensor.shape == (13, 29)]
    torch.testing.assert_close(logits, x.cumsum(0) @ weight, atol=1e-4, rtol=1e-4)
    expected = torch.autograd.grad(loss_of(*arguments), (x, weight))
    torch.testing.assert_close(torch.autograd.grad(loss, (x, weight)), expected, atol=1e-4, rtol=1e-4)


def test_a_mask_that_transformers_builds_from_positions_is_never_stored():
    model = hf.GPT2Model(hf.GPT2Config(n_layer=2, n_embd=128, n_head=2, use_cache=False))
    model = model.bfloat16().eval()
    schedule = first_schedule(lambda tokens: model(tokens)[0], torch.randint(100, (2, 512)))
    assert schedule.count("launch attention") == 2
    assert "512, 512]" not in schedule


def test_no_gemm_is_computed_again_for_each_channel_of_the_next():
    def block(x, widen, narrow, skip):
        return torch.conv2d(torch.conv2d(x, widen).relu(), narrow, stride=2) + skip

    shapes = [(32, 64, 56, 56), (256, 64, 1, 1), (512, 256, 1, 1), (32, 512, 28, 28)]
    schedule = first_schedule(block, *(torch.empty(shape, dtype=torch.bfloat16) for shape in shapes))
    assert schedule.count("launch gemm") == 2
