"""Thirty architectures from Transformers and timm, unchanged but for their sizes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers as hf

BATCH, LENGTH, VOCABULARY, CLASSES = 2, 9, 37, 5
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = {**TOKENS, **LAYERS, "max_position_embeddings": 16}
DECODER = {**ENCODER, "num_key_value_heads": 1, "head_dim": 8, "use_cache": False}
BOTH = {
    "d_model": 16,
    **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in (("layers", 1), ("ffn_dim", 24))},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
}
# Dynamo cuts Wav2Vec2 and Deformable DETR into several graphs. Each has its own key, so eager mode can't be given
# their masks.
NO_DROPOUT: dict[str, Any] = dict.fromkeys(
    ("dropout", "hidden_dropout", "activation_dropout", "attention_dropout"), 0.0
)
PATCHES = {**LAYERS, "image_size": 16, "patch_size": 4}


class Case(NamedTuple):
    model: torch.nn.Module
    inputs: dict[str, Any]
    results: tuple[str, ...] = ("loss",)  # fields of Transformers' output; none for a model that returns a tensor


def tokens(length: int = LENGTH) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (BATCH, length))


def images(side: int) -> torch.Tensor:
    return torch.randn(BATCH, 3, side, side)


def language(model: Any) -> Case:
    """The second sequence is padded."""
    mask = (torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 2]])).long()
    return Case(model, {"input_ids": tokens(), "attention_mask": mask, "labels": tokens()})


def gpt2() -> Case:
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**TOKENS, n_positions=16, n_embd=16, n_layer=1, n_head=2, use_cache=False))
    model.loss_type = "ForCausalLM"  # or Transformers logs a warning, which breaks the graph
    return language(model)


def t5() -> Case:
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(**TOKENS, **sizes, decoder_start_token_id=0, use_cache=False)
    return language(hf.T5ForConditionalGeneration(config))


def deberta() -> Case:
    config = hf.DebertaV2Config(**ENCODER, relative_attention=True, position_buckets=4, pos_att_type=["p2c", "c2p"])
    return language(hf.DebertaV2ForMaskedLM(config))


def mixtral() -> Case:
    config = hf.MixtralConfig(**DECODER, num_local_experts=4, router_jitter_noise=0.1, output_router_logits=True)
    return language(hf.MixtralForCausalLM(config))


def qwen3_moe() -> Case:
    config = hf.Qwen3MoeConfig(**DECODER, moe_intermediate_size=8, num_experts=4, num_experts_per_tok=2)
    config._experts_implementation = "batched_mm"
    return language(hf.Qwen3MoeForCausalLM(config))


def deepseek_v3() -> Case:
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
    latent = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8}
    sizes = {"num_key_value_heads": 2, "moe_intermediate_size": 8, "first_k_dense_replace": 0, "use_cache": False}
    return language(hf.DeepseekV3ForCausalLM(hf.DeepseekV3Config(**ENCODER, **experts, **latent, **sizes)))


def gpt_oss() -> Case:
    sizes = {**DECODER, "max_position_embeddings": 131072}  # which its YaRN settings assume
    config = hf.GptOssConfig(**sizes, num_local_experts=4, num_experts_per_tok=2, sliding_window=4)
    return language(hf.GptOssForCausalLM(config))


def mamba2() -> Case:
    sizes = {"hidden_size": 16, "num_heads": 4, "head_dim": 8, "state_size": 4, "n_groups": 1, "chunk_size": 4}
    return language(hf.Mamba2ForCausalLM(hf.Mamba2Config(**TOKENS, **sizes, num_hidden_layers=1, use_cache=False)))


def whisper() -> Case:
    sizes = {"num_mel_bins": 8, "max_source_positions": 8, "max_target_positions": 16}
    config = hf.WhisperConfig(**TOKENS, **BOTH, **sizes, decoder_start_token_id=1, use_cache=False)
    inputs = {"input_features": torch.randn(BATCH, 8, 16), "labels": tokens()}
    return Case(hf.WhisperForConditionalGeneration(config), inputs)


def wav2vec2() -> Case:
    convolutions = {"conv_dim": (8, 8), "conv_stride": (3, 2), "conv_kernel": (6, 3), "num_conv_pos_embeddings": 4}
    settings = {"num_conv_pos_embedding_groups": 2, "mask_time_prob": 0.0, "layerdrop": 0.0, "classifier_proj_size": 8}
    config = hf.Wav2Vec2Config(**LAYERS, **convolutions, **settings, **NO_DROPOUT)
    model = hf.Wav2Vec2ForSequenceClassification(config)
    return Case(model, {"input_values": torch.randn(BATCH, 64), "labels": torch.tensor([0, 1])})


def clip() -> Case:
    model = hf.CLIPModel(hf.CLIPConfig(text_config=ENCODER, vision_config=PATCHES, projection_dim=8))
    return Case(model, {"input_ids": tokens(), "pixel_values": images(16), "return_loss": True})


def vit_mae() -> Case:
    decoder = {f"decoder_{name}": value for name, value in LAYERS.items()}
    return Case(hf.ViTMAEForPreTraining(hf.ViTMAEConfig(**PATCHES, **decoder)), {"pixel_values": images(16)})


def dinov2() -> Case:
    """The image is not of the configured size, so the positions' embeddings are interpolated."""
    model = hf.Dinov2ForImageClassification(hf.Dinov2Config(**PATCHES, drop_path_rate=0.2))
    return Case(model, {"pixel_values": images(12), "labels": torch.tensor([0, 1])})


def segformer() -> Case:
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "num_attention_heads": [1, 2]}
    patches = {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2]}
    config = hf.SegformerConfig(**stages, **patches, num_encoder_blocks=2, decoder_hidden_size=8, num_labels=CLASSES)
    inputs = {"pixel_values": images(16), "labels": torch.randint(CLASSES, (BATCH, 16, 16))}
    return Case(hf.SegformerForSemanticSegmentation(config), inputs)


def deformable_detr() -> Case:
    """Its loss matches boxes with SciPy, so the gradients are those of its predictions."""
    stages = {"hidden_sizes": [8, 8], "depths": [1, 1], "out_features": ["stage1", "stage2"]}
    backbone = hf.ResNetConfig(**stages, embedding_size=8, layer_type="basic")
    sizes = {**BOTH, "d_model": 32, "num_queries": 3, "num_feature_levels": 2, "decoder_layers": 2}
    model = hf.DeformableDetrForObjectDetection(
        hf.DeformableDetrConfig(backbone_config=backbone, **sizes, **NO_DROPOUT)
    )
    return Case(model, {"pixel_values": images(16)}, ("logits", "pred_boxes"))


def from_timm(name: str, side: int, **sizes: Any) -> Callable[[], Case]:
    """`name` is a class in a module of timm.models."""

    def case() -> Case:
        import timm

        model = functools.reduce(getattr, name.split("."), timm.models)
        return Case(model(**sizes, num_classes=CLASSES), {"x": images(side)}, ())

    return case


def resnet() -> Case:
    from timm.models import resnet

    sizes = {
        "layers": (1, 1, 1, 1),
        "channels": (4, 4, 4, 4),
        "stem_width": 8,
        "stem_type": "deep",
        "zero_init_last": False,
    }
    model = resnet.ResNet(resnet.Bottleneck, **sizes, num_classes=CLASSES, drop_path_rate=0.2)
    return Case(model, {"x": images(64)}, ())


def searched(name: str, blocks: list[list[str]], **settings: Any) -> Callable[[], Case]:
    """A network whose blocks are given in EfficientNet's notation."""

    def case() -> Case:
        import timm
        from timm.models._efficientnet_builder import decode_arch_def

        sizes = {"stem_size": 8, "num_features": 16, "num_classes": CLASSES, "drop_rate": 0.2, "drop_path_rate": 0.2}
        return Case(getattr(timm.models, name)(decode_arch_def(blocks), **sizes, **settings), {"x": images(16)}, ())

    return case


def nfnet() -> Case:
    from timm.models import nfnet

    sizes = {"depths": (1, 1), "channels": (16, 16), "stem_chs": 8, "group_size": 4, "bottle_ratio": 0.5}
    config = nfnet.NfCfg(**sizes, attn_layer="eca", attn_kwargs={}, act_layer="silu", stem_type="3x3")
    return Case(nfnet.NormFreeNet(config, num_classes=CLASSES, drop_path_rate=0.2), {"x": images(16)}, ())


def maxvit() -> Case:
    from timm.models import maxxvit

    attention = maxxvit.MaxxVitTransformerCfg(dim_head=8, partition_ratio=8, expand_ratio=2)
    config = maxxvit.MaxxVitCfg((16,), (1,), ("M",), stem_width=8, transformer_cfg=attention)
    return Case(maxxvit.MaxxVit(config, img_size=16, num_classes=CLASSES), {"x": images(16)}, ())


VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 16, "drop_path_rate": 0.2}
ARCHITECTURES: dict[str, Callable[[], Case]] = {
    "bert": lambda: language(hf.BertForMaskedLM(hf.BertConfig(**ENCODER))),
    "deberta": deberta,
    "gpt2": gpt2,
    "llama": lambda: language(hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER))),
    "gemma2": lambda: language(hf.Gemma2ForCausalLM(hf.Gemma2Config(**DECODER, sliding_window=4))),
    "bloom": lambda: language(hf.BloomForCausalLM(hf.BloomConfig(**TOKENS, **LAYERS, use_cache=False))),
    "t5": t5,
    "mixtral": mixtral,
    "qwen3_moe": qwen3_moe,
    "deepseek_v3": deepseek_v3,
    "gpt_oss": gpt_oss,
    "mamba2": mamba2,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "clip": clip,
    "vit_mae": vit_mae,
    "dinov2": dinov2,
    "segformer": segformer,
    "deformable_detr": deformable_detr,
    "resnet": resnet,
    "densenet": from_timm("densenet.DenseNet", 16, growth_rate=4, block_config=(2, 1), bn_size=2, proj_drop_rate=0.1),
    "efficientnet": searched(
        "EfficientNet", [["ds_r1_k3_s1_e1_c8_se0.25"], ["ir_r1_k5_s1_e2_c8_se0.25"]], act_layer="silu", pad_type="same"
    ),
    "mobilenet_v3": searched("MobileNetV3", [["ir_r2_k3_s2_e2_c8"]], act_layer=torch.nn.Hardswish),
    "nfnet": nfnet,
    "convnext_v2": from_timm(
        "convnext.ConvNeXt", 32, depths=(1, 0, 0, 1), dims=(8, 8, 8, 8), use_grn=True, drop_path_rate=0.2, patch_size=2
    ),
    "vit": from_timm("vision_transformer.VisionTransformer", 16, **VIT, depth=2, num_heads=2, patch_drop_rate=0.25),
    "swin": from_timm(
        "swin_transformer.SwinTransformer", 16, **VIT, depths=(2, 1), num_heads=(2, 2), window_size=2, mlp_ratio=1
    ),
    "eva02": from_timm("eva.Eva", 16, **VIT, depth=1, num_heads=2, use_rot_pos_emb=True, swiglu_mlp=True),
    "maxvit": maxvit,
    "mlp_mixer": from_timm("mlp_mixer.MlpMixer", 16, **VIT, num_blocks=1),
}
