"""Decoding.

    python benchmarks/decode.py speed [--batch 8]          # a Llama-3.2-1B shape, as a share of copy bandwidth
    python benchmarks/decode.py transformers [--batch 8]   # the same shape in compiled Transformers, static cache
    python benchmarks/decode.py logits MODEL               # a real checkpoint against Transformers in float32

The first two need a GPU, and use random weights. With `--tiny`, they run a small shape on any device, and their times
mean nothing. Each result is one line of JSON. Tuning and compiling are cached, so a run that is cut short goes on.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import warpsmith
from warpsmith import _engine
from warpsmith.devices import open_device
from warpsmith.generation.attention import registered_attention
from warpsmith.generation.precision import quantize
from warpsmith.generation.stepping import Step
from warpsmith.tensors import torch_device

LLAMA_1B: dict[str, Any] = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}
TINY = LLAMA_1B | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 96}
PROMPT = "The three primary colours of light are red,"


def show(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def card(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"


def median_microseconds(step: Callable[[], object], steps: int) -> float:
    """By the wall clock. Each step must wait for its result."""
    times = []
    for _ in range(steps):
        started = time.perf_counter()
        step()
        times.append(1e6 * (time.perf_counter() - started))
    return statistics.median(times)


def copy_bytes_per_microsecond(device: torch.device, size: int) -> float:
    """Bytes read and bytes written both count."""
    source = torch.ones(size, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)

    def copy() -> None:
        for _ in range(16):
            target.copy_(source)
        target[0].item()

    return 2 * 16 * size / median_microseconds(copy, 5)


def random_model(shape: dict[str, Any], device: torch.device, **options: Any) -> Any:
    with device:
        config = transformers.AutoConfig.for_model(**shape)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **options).eval()


def speed(arguments: argparse.Namespace) -> None:
    """The mean of the tokens after the first, as the host receives them."""
    engine, batch = open_device(arguments.device), arguments.batch
    device = torch_device(engine)
    model = random_model(arguments.shape, device, attn_implementation=registered_attention())
    if arguments.weights == "int8":
        quantize(model)
    # A step reads one row of the embedding; the head, which may be the same tensor, is counted under its own name.
    weight_bytes = sum(tensor.nbytes for name, tensor in model.state_dict().items() if "embed_tokens" not in name)
    bandwidth = copy_bytes_per_microsecond(device, 1 << (16 if arguments.tiny else 30))
    options = _engine.DecoderOptions()
    options.progress, options.budget_seconds = progress, arguments.budget
    options.launching = _engine.Launching[arguments.schedule.upper()]
    config = model.config
    causal = _engine.CausalModel(config.vocab_size, config.max_position_embeddings, set(), Step("shape", model).tuned)
    decoder = _engine.Decoder(causal, engine, options)
    for position in arguments.positions:
        prompts = torch.randint(config.vocab_size, [batch, position]).tolist()
        decoder.start(prompts, 1 + arguments.steps, _engine.Sampling())
        decoder.next()
        started = time.perf_counter()
        while decoder.next():
            pass
        microseconds = 1e6 * (time.perf_counter() - started) / arguments.steps
        row_bytes = 2 * config.num_key_value_heads * config.head_dim * 2
        cache_bytes = batch * config.num_hidden_layers * (position + 1) * row_bytes
        step = next(step for step in decoder.reports() if step.span > position)
        show(
            card=card(device),
            weights=arguments.weights,
            batch=batch,
            position=position,
            token_us=microseconds,
            tokens_per_second=1e6 * batch / microseconds,
            copy_gb_per_s=bandwidth / 1e3,
            share_of_copy=(weight_bytes + cache_bytes) / microseconds / bandwidth,
            schedule="megakernel" if step.chains.megakernel else "graph",
            launches=step.launches,
            graph_us=step.chains.graph_microseconds,
            megakernel_us=step.chains.megakernel_microseconds,
            refusal=step.chains.refusal or None,
        )


@torch.no_grad()
def baseline(arguments: argparse.Namespace) -> None:
    """The bare step under CUDA graphs, without the work that `generate` does around it."""
    device = torch_device(open_device(arguments.device))
    model, batch = random_model(arguments.shape, device), arguments.batch
    config = model.config

    def best(tokens: torch.Tensor, cache: Any) -> Any:
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    compiled = torch.compile(best, dynamic=False, fullgraph=True, **arguments.compile)

    def time_at(position: int) -> float:
        cache = transformers.StaticCache(config, max_cache_len=position + arguments.steps + 8)
        token = best(torch.randint(config.vocab_size, [batch, position], device=device), cache)

        def step() -> None:
            torch.compiler.cudagraph_mark_step_begin()
            token.copy_(compiled(token, cache)).tolist()

        median_microseconds(step, 4)
        return median_microseconds(step, arguments.steps)

    for position in arguments.positions:
        microseconds = time_at(position)
        times = {"token_us": microseconds, "tokens_per_second": 1e6 * batch / microseconds}
        show(card=card(device), transformers=transformers.__version__, batch=batch, position=position, **times)


@torch.no_grad()
def logits(arguments: argparse.Namespace) -> None:
    """Fails unless the logits are as near to float32's as twice Transformers' own in bfloat16."""
    generator = warpsmith.Generator(
        arguments.model, device=arguments.device, schedule=arguments.schedule, progress=progress
    )
    prompt = generator._encode(PROMPT)
    steps: list[tuple[int, list[float]]] = []
    # A GPU runs ahead of the tokens that have been read, and keeps only its last logits.
    if generator._device.simulated:
        steps = [(token, generator._decoder.logits()) for token in generator.tokens(prompt, arguments.steps)]
    while not generator._device.simulated and len(steps) < arguments.steps:
        steps.append((list(generator.tokens(prompt, len(steps) + 1))[-1], generator._decoder.logits()))
    tokens, ours = [token for token, _ in steps], torch.tensor([values for _, values in steps])

    def theirs(dtype: torch.dtype) -> Any:
        model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
        return model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].float()

    exact = theirs(torch.float32)
    error, allowed = (float((each - exact).norm() / exact.norm()) for each in (ours, theirs(torch.bfloat16)))
    show(
        model=arguments.model,
        device=generator._device.name,
        text=generator._tokenizer.decode(tokens),
        same_tokens=tokens == exact.argmax(-1).tolist(),
        relative_error=error,
        transformers_bf16_relative_error=allowed,
    )
    sys.exit(0 if error <= 2 * allowed else 1)


def main() -> None:
    jobs = {"speed": speed, "transformers": baseline, "logits": logits}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--schedule", choices=["auto", "megakernel", "graph"], default="auto")
    parser.add_argument("--weights", choices=["bf16", "int8"], default="bf16")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--positions", type=int, nargs="+", default=[128, 2048])
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--budget", type=float, default=20, help="seconds of tuning for each program")
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    arguments.shape = TINY if arguments.tiny else LLAMA_1B
    arguments.compile = {"backend": "eager"} if arguments.tiny else {"mode": "reduce-overhead"}
    if arguments.job != "logits" and not arguments.tiny and open_device(arguments.device).simulated:
        parser.error("times come only from a GPU")
    torch.manual_seed(0)
    jobs[arguments.job](arguments)


if __name__ == "__main__":
    main()
