#!/usr/bin/env python3
"""Whole models in bf16, with random weights, under torch.compile's default backend and warpsmith's. One JSON line each.

  inference NAME...   a forward pass in a CUDA graph
  training            a GPT-2 small step with AdamW under autocast, and its loss over 100 steps beside eager's
  attention           the backward pass, beside each of PyTorch's kernels

`fallback_share` is the part of the GPU's time in kernels that are not warpsmith's.
It needs transformers and torchvision.
"""

import argparse
import copy
import functools
import json
import re
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from stopwatch import captured, empty_caches, microseconds, warm_up, with_warpsmith
from torch.nn.attention import SDPBackend, sdpa_kernel

NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
DECODER = {"hidden_size": 2048, "num_hidden_layers": 16, "num_key_value_heads": 8, "use_cache": False}
# At ten times this, the loss is chaotic after 30 steps, and Inductor's too parts from eager's.
LEARNING_RATE = 3e-5
BACKENDS = ("inductor", "warpsmith")


def vision(name: str) -> Any:
    import torchvision

    model = torchvision.models.get_model(name)
    # ViT's last layer starts at zero, which would hide any error.
    *_, last = (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear))
    last.reset_parameters()
    return model


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(30000, shape)


def images(count: int) -> torch.Tensor:
    return torch.randn(count, 3, 224, 224, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)


MODELS: dict[str, Callable[[], tuple[Any, torch.Tensor]]] = {
    "gpt2": lambda: (hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), tokens(8, 1024)),
    "bert": lambda: (hf.BertModel(hf.BertConfig()), tokens(32, 512)),
    "llama": lambda: (
        hf.LlamaForCausalLM(
            hf.LlamaConfig(vocab_size=128256, intermediate_size=8192, num_attention_heads=32, **DECODER)
        ),
        tokens(2, 2048),
    ),
    "qwen": lambda: (
        hf.Qwen3ForCausalLM(
            hf.Qwen3Config(vocab_size=151936, intermediate_size=6144, num_attention_heads=16, **DECODER)
        ),
        tokens(2, 2048),
    ),
    "resnet50": lambda: (vision("resnet50").to(memory_format=torch.channels_last), images(128)),
    "vit": lambda: (vision("vit_b_16"), images(64)),
}


def fallback_share(call: Callable[[], Any]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    times = {event.key: event.self_device_time_total for event in profile.key_averages()}
    ours = re.compile(r"(map|product|attention|chain|running|sum|prod|max|min|arg|softmax|moments)\w*_kernel")
    return round(sum(taken for name, taken in times.items() if not ours.fullmatch(name)) / sum(times.values()), 3)


def inference(name: str) -> dict[str, Any]:
    with torch.device("cuda"):
        model, x = MODELS[name]()
    model = model.bfloat16().eval()

    def forward(x: torch.Tensor) -> torch.Tensor:
        result = model(x)
        return result if isinstance(result, torch.Tensor) else result[0]

    results, graphs = {}, []
    with torch.no_grad():
        expected = forward(x).float()
        for backend in BACKENDS:
            torch.compiler.reset()
            fast, began = torch.compile(forward, backend=backend, dynamic=False), time.perf_counter()
            graphs.append(captured(fast, [(x,)]))
            results[backend] = {"seconds": round(time.perf_counter() - began, 1)}
            results[backend]["error"] = round(float((fast(x) - expected).norm() / expected.norm()), 4)
    for backend, taken in zip(BACKENDS, microseconds(graphs, 1), strict=True):
        results[backend]["microseconds"] = round(taken)
    return {"model": name, **results, "fallback_share": fallback_share(graphs[-1].replay)}


def train(original: Any, batches: torch.Tensor, backend: str | None) -> dict[str, Any]:
    torch.compiler.reset()
    model = copy.deepcopy(original).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)

    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return model(batch, labels=batch).loss

    compiled = (
        functools.partial(torch.compile, backend=backend, dynamic=False) if backend else lambda function: function
    )
    forward, update = compiled(loss_of), compiled(optimizer.step)

    def step(batch: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss = forward(batch)
        loss.backward()
        update()
        return loss.item()

    losses, seconds = [], []
    for number, batch in enumerate(batches):
        if number == 2:
            torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        losses.append(step(batch))
        seconds.append(time.perf_counter() - began)
    result = {"first_step_seconds": round(seconds[0], 1), "milliseconds": round(1e3 * statistics.median(seconds), 2)}
    result |= {"peak_mib": torch.cuda.max_memory_allocated() >> 20, "losses": losses}
    return result | ({"fallback_share": fallback_share(lambda: step(batches[0]))} if backend == "warpsmith" else {})


def training() -> dict[str, Any]:
    model = hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False, **NO_DROPOUT))
    model.loss_type = "ForCausalLM"  # or Transformers logs a warning, which breaks the graph
    # Runs of consecutive tokens, which the model can learn.
    batches = ((torch.randint(500, (100, 8, 1)) + torch.arange(1024)) % 500).cuda()
    results = {backend or "eager": train(model, batches, backend) for backend in (None, *BACKENDS)}
    expected = results["eager"]["losses"]
    for result in results.values():
        losses = result.pop("losses")
        gap = max(abs(ours - theirs) for ours, theirs in zip(losses, expected, strict=True))
        result |= {"last_loss": round(losses[-1], 4), "largest_gap_from_eager": round(gap, 4)}
    return {"model": "gpt2 training", **results}


def attention(*shape: int) -> dict[str, Any]:
    inputs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    torch.compiler.reset()
    outputs = {"warpsmith": with_warpsmith(attend)(*inputs)}
    for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(kernel):
            outputs[kernel.name] = attend(*inputs)
    results = {}
    for name, output in outputs.items():
        backward = functools.partial(torch.autograd.grad, output, inputs, torch.randn_like(output), retain_graph=True)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for number in range(40):
            if number == 10:
                start.record()
            backward()
        end.record()
        end.synchronize()
        results[name] = round(start.elapsed_time(end) * 1e3 / 30, 1)
    return {"attention backward": shape, "microseconds": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["inference", "training", "attention"])
    parser.add_argument("names", nargs="*", help=f"among {', '.join(MODELS)} (default: all)")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    torch.manual_seed(0)
    warm_up("cuda")
    jobs = {
        "inference": [functools.partial(inference, name) for name in args.names or MODELS],
        "training": [training],
        "attention": [functools.partial(attention, *shape) for shape in [(4, 16, 4096, 128), (32, 12, 1024, 64)]],
    }
    for job in jobs[args.job]:
        print(json.dumps({**job(), "gpu": torch.cuda.get_device_name()}), flush=True)


if __name__ == "__main__":
    with empty_caches():
        main()
