"""Lays a checkpoint's tensors out as src/apps/generate/llama.h names them."""

from collections.abc import Callable

import torch

from warpsmith import _engine
from warpsmith.llama.config import Config

Weights = dict[str, torch.Tensor]
_ROWS_AT_ONCE = 4096


def quantized(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """int8, and for each row the scale that takes 127 to its largest magnitude."""
    scale = (matrix.abs().amax(1).float() / 127).clamp_min(torch.finfo(torch.float32).tiny)
    parts = zip(matrix.split(_ROWS_AT_ONCE), scale.split(_ROWS_AT_ONCE), strict=True)
    return torch.cat([(rows / by[:, None]).round().to(torch.int8) for rows, by in parts]), scale


def lay_out(config: Config, take: Callable[..., torch.Tensor], int8: bool) -> Weights:
    """`take` gives a bfloat16 tensor, by its name in Transformers and its sizes."""
    width, mlp_width = config.width, config.mlp_width
    queries, keys = config.heads * config.head_width, config.key_heads * config.head_width
    weights: Weights = {}

    def add_matrix(name: str, matrix: torch.Tensor) -> None:
        if int8:
            matrix, weights[f"{name}.scale"] = quantized(matrix)
        weights[name] = matrix

    stacks = {
        "qkv": (width, {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}),
        "out": (queries, {"self_attn.o_proj": width}),
        "gate_up": (width, {"mlp.gate_proj": mlp_width, "mlp.up_proj": mlp_width}),
        "down": (mlp_width, {"mlp.down_proj": width}),
    }
    weights["embedding"] = take("model.embed_tokens.weight", config.vocabulary, width)
    for layer in range(config.layers):
        ours, theirs = f"layer{layer}", f"model.layers.{layer}"
        weights[f"{ours}.qkv.norm"] = take(f"{theirs}.input_layernorm.weight", width)
        weights[f"{ours}.gate_up.norm"] = take(f"{theirs}.post_attention_layernorm.weight", width)
        for name, (depth, parts) in stacks.items():
            matrices = [take(f"{theirs}.{part}.weight", rows, depth) for part, rows in parts.items()]
            add_matrix(f"{ours}.{name}", torch.cat(matrices))
            if name in config.biased:
                biases = [take(f"{theirs}.{part}.bias", rows) for part, rows in parts.items()]
                weights[f"{ours}.{name}.bias"] = torch.cat(biases)
    weights["head.norm"] = take("model.norm.weight", width)
    add_matrix("head", weights["embedding"] if config.tied else take("lm_head.weight", config.vocabulary, width))
    return weights


def engine_model(config: Config, weights: Weights) -> _engine.Llama:
    """The caller keeps `weights` alive."""
    sizes = (config.layers, config.width, config.mlp_width, config.heads, config.key_heads, config.head_width)
    addresses = {name: tensor.data_ptr() for name, tensor in weights.items()}
    return _engine.Llama(*sizes, config.vocabulary, config.context, config.norm_epsilon, config.frequencies, addresses)
