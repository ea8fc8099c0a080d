"""Tiny random checkpoints on the simulator, which looks for hazards in every launch, against Transformers."""

import json
import shutil

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from typer.testing import CliRunner

import warpsmith
from warpsmith import cli
from warpsmith.generation import loading, settings
from warpsmith.generation.attention import CACHE_TYPE
from warpsmith.generation.checkpoint import Checkpoint
from warpsmith.generation.precision import quantized
from warpsmith.generation.stepping import Step

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
WINDOWS = {"head_dim": 16, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
ONE_LAYER = SIZES | {"num_hidden_layers": 1}
PROMPT = [(7 * n * n + 3) % 96 for n in range(20)]
DEVICES = ["sim", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def save(folder, config, **options):
    """Gives the model in float32, with weights that bfloat16 holds exactly."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        values = parameter.detach() + 0.3 * noise if "norm" in name else 0.15 * noise
        parameter.data = values.bfloat16().float()
    model.save_pretrained(folder, **options)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(96)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    config = transformers.LlamaConfig(**SIZES, rope_parameters=dict(LLAMA3_ROPE), tie_word_embeddings=True)
    return folder, save(folder, config, max_shard_size="100KB")


@pytest.fixture(scope="module")
def generator(tiny):
    return warpsmith.Generator(tiny[0], device="sim")


def expected_of(model, prompt, count, **options):
    given = torch.tensor([prompt])
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, **options)
    return result.sequences[0, len(prompt) :].tolist(), torch.cat(result.logits)


def assert_near(logits, reference):
    # The reference is float32 throughout; the cache and the operands of GEMMs here are bfloat16.
    assert (logits - reference).norm() < 2 * torch.finfo(torch.bfloat16).eps * reference.norm()


def assert_follows(generator, model, prompt, count):
    expected, reference = expected_of(model, prompt, count)
    steps = [(token, generator._decoder.logits()) for token in generator.tokens(prompt, count)]
    assert [token for token, _ in steps] == expected
    # A GPU runs ahead of the tokens that have been read.
    known = count if generator._device.simulated else 1
    assert_near(torch.tensor([logits for _, logits in steps[-known:]]), reference[-known:])
    assert {json.loads(step.verdict)["outcome"] for step in generator._decoder.reports()} == {"accepted"}


@pytest.mark.parametrize("device", DEVICES)
def test_a_megakernel_decodes_token_for_token_from_one_span_to_the_next(tiny, device):
    folder, model = tiny
    assert len(list(folder.glob("*.safetensors"))) > 1
    generator = warpsmith.Generator(folder, device=device, schedule="megakernel")
    length, spans = (30, [32, 128]) if device == "sim" else (250, [256, 512])
    assert_follows(generator, model, [(n * n + 5 * n) % 89 for n in range(length)], 10)
    found = [(step.span, step.launches, step.chains.megakernel) for step in generator._decoder.reports()]
    assert found == [(span, 1, True) for span in spans]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("config", "schedule", "prompt"),
    [
        (transformers.Qwen3Config(**ONE_LAYER, head_dim=16), "megakernel", PROMPT[:4]),
        (transformers.Gemma3TextConfig(**SIZES, **WINDOWS), "graph", PROMPT[:6]),
        (transformers.Phi3Config(**ONE_LAYER), "megakernel", PROMPT[:4]),
        # With these prompts, no choice of experts is so close that rounding to bfloat16 decides it.
        (transformers.MixtralConfig(**SIZES, num_local_experts=4, sliding_window=6), "graph", PROMPT[8:18]),
        (
            transformers.Qwen3MoeConfig(**ONE_LAYER, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=32),
            "megakernel",
            PROMPT[:3],
        ),
    ],
    ids=lambda value: getattr(value, "model_type", None),
)
def test_an_architecture_decodes_token_for_token(tmp_path, config, schedule, prompt, device):
    model = save(tmp_path, config)
    assert_follows(warpsmith.Generator(tmp_path, device=device, schedule=schedule), model, prompt, 6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_of_unequal_prompts_gives_each_its_own_tokens_and_end(tmp_path, device):
    model = save(tmp_path, transformers.Qwen2Config(**SIZES))
    prompts = [PROMPT[:3], PROMPT, PROMPT[7:8]]
    expected = [expected_of(model, prompt, 5)[0] for prompt in prompts]
    stop = expected[0][2]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": stop}))
    expected = [tokens[: tokens.index(stop) + 1] if stop in tokens else tokens for tokens in expected]
    assert len(set(map(len, expected))) > 1
    assert warpsmith.Generator(tmp_path, device=device).batch_tokens(prompts, 5) == expected


def test_int8_weights_with_biases_and_odd_sizes(tmp_path):
    sizes = ONE_LAYER | {"hidden_size": 36, "intermediate_size": 50, "num_attention_heads": 3, "num_key_value_heads": 1}
    model = save(tmp_path, transformers.LlamaConfig(**sizes, head_dim=10, attention_bias=True, mlp_bias=True))
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            steps, scale = quantized(module.weight.data.bfloat16())
            assert ((steps * scale[:, None] - module.weight).abs() <= 0.5001 * scale[:, None]).all()
            module.weight.data = steps * scale[:, None]
    assert_follows(warpsmith.Generator(tmp_path, device="sim", weights="int8"), model, PROMPT[:5], 5)


def test_int8_weights_in_a_model_that_reads_them(tmp_path):
    model = save(tmp_path, transformers.HunYuanMoEV1Config(**ONE_LAYER, head_dim=16, num_experts=2, moe_topk=2))
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            steps, scale = quantized(module.weight.data.bfloat16())
            module.weight.data = steps * scale[:, None]
    assert_follows(warpsmith.Generator(tmp_path, device="sim", weights="int8"), model, PROMPT[:2], 2)


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [9.0] * 8}


LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16, "v_head_dim": 16}
LATENT |= {"qk_rope_head_dim": 16, "qk_nope_head_dim": 16}
ROUTED = {"n_routed_experts": 2, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "moe_intermediate_size": 32}
DEEPSEEK = transformers.DeepseekV3Config(**ONE_LAYER | LATENT, **ROUTED, first_k_dense_replace=0)


def step_of(folder):
    checkpoint = Checkpoint(folder)
    return Step("model", loading.load_model(checkpoint, loading.read_config(checkpoint), torch.device("cpu")))


@pytest.mark.parametrize(
    ("config", "context"),
    [
        (transformers.LlamaConfig(**SIZES, rope_parameters={"rope_type": "linear", "factor": 4.0}), 512),
        (transformers.LlamaConfig(**SIZES, rope_parameters={"rope_type": "dynamic", "factor": 4.0}), 512),
        (transformers.MistralConfig(**SIZES, sliding_window=5), 512),
        (transformers.Phi3Config(**SIZES, original_max_position_embeddings=64, rope_parameters=LONG_ROPE), 64),
        (transformers.Gemma2Config(**SIZES, **WINDOWS, attn_logit_softcapping=0.2, attn_implementation="eager"), 512),
        (transformers.GptOssConfig(**SIZES, **WINDOWS, num_local_experts=2, num_experts_per_tok=2), 512),
        (transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=2, n_head=4, n_positions=20), 20),
        (DEEPSEEK, 512),
    ],
    ids=lambda value: getattr(value, "model_type", None),
)
def test_steps_in_pytorch_give_the_logits_of_a_whole_pass(tmp_path, config, context):
    model, step = save(tmp_path, config), step_of(tmp_path)
    assert step._context == context
    caches = [torch.zeros(1, heads, 32, width, dtype=CACHE_TYPE) for heads, width in step._rows]
    tokens = torch.tensor([PROMPT])
    step(tokens[:, :16], torch.tensor([0]), *caches)
    logits = torch.cat([step(tokens[:, n : n + 1], torch.tensor([n]), *caches) for n in range(16, 20)])
    assert_near(logits, model(tokens).logits[0, 16:].detach())


def test_a_model_that_reads_its_caches_length_is_refused_if_the_context_reaches_the_effect(tmp_path):
    def step(context):
        sizes = ONE_LAYER | {"max_position_embeddings": context, "head_dim": 16, "intermediate_size_mlp": 96}
        scaled = {"no_rope_layers": [0], "attn_temperature_tuning": True, "floor_scale": 8192}
        save(tmp_path / str(context), transformers.Llama4TextConfig(**sizes, **scaled, moe_layers=[]))
        return step_of(tmp_path / str(context))

    step(8191)
    with pytest.raises(warpsmith.Unsupported, match=r"Llama4ForCausalLM is not supported: .* changes the queries"):
        step(8192)


@pytest.mark.skipif("dory" not in transformers.CONFIG_MAPPING, reason="needs a later Transformers")
def test_a_model_whose_loops_share_cached_rows_is_refused(tmp_path):
    def step(mode):
        layers = {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 1, "num_hidden_layers": 3}
        loops = {"n_recurrent_loops": 2, "recurrent_kv_cache_mode": mode}
        save(tmp_path / mode, transformers.DoryConfig(**SIZES | layers, **loops, head_dim=16))
        return step_of(tmp_path / mode)

    step("per_loop")
    with pytest.raises(warpsmith.Unsupported, match=r"DoryForCausalLM is not supported: .* changes the keys"):
        step("last_loop")


def test_a_window_that_only_the_cache_keeps_is_refused(tmp_path):
    save(tmp_path / "masked", transformers.Gemma3TextConfig(**ONE_LAYER, head_dim=16, sliding_window=6))
    step_of(tmp_path / "masked")
    save(tmp_path / "whole", transformers.LlamaConfig(**ONE_LAYER, sliding_window=512))
    step_of(tmp_path / "whole")
    save(tmp_path / "short", transformers.LlamaConfig(**ONE_LAYER, sliding_window=511))
    with pytest.raises(warpsmith.Unsupported, match="cache gives it a sliding window, and its mask does not"):
        step_of(tmp_path / "short")


def test_a_checkpoints_buffers_are_copied_and_checked(tmp_path):
    name, path = "model.layers.0.mlp.gate.e_score_correction_bias", tmp_path / "model.safetensors"
    save(tmp_path, DEEPSEEK)
    tensors = safetensors.torch.load(path.read_bytes())

    def loaded(first, padding=0):
        tensors[name][0] = first
        path.write_bytes(safetensors.torch.save(tensors, {"format": "pt", "padding": "x" * padding}))
        return step_of(tmp_path).model.get_buffer(name)

    # The header's length decides where a tensor lies in the file.
    assert [loaded(1.0, padding).data_ptr() % 16 for padding in (0, 8)] == [0, 0]
    assert loaded(-torch.inf)[0] == -torch.inf
    with pytest.raises(warpsmith.InputError, match=f"{name} is damaged: it holds NaN"):
        loaded(torch.nan)


@pytest.mark.parametrize("device", DEVICES)
def test_a_repetition_penalty_is_that_of_transformers(tiny, device):
    expected = expected_of(tiny[1], PROMPT[:4], 11, repetition_penalty=3.0)[0]
    assert list(warpsmith.Generator(tiny[0], device=device).tokens(PROMPT[:4], 11, repetition_penalty=3.0)) == expected
    assert expected != expected_of(tiny[1], PROMPT[:4], 11)[0]


def test_the_checkpoints_settings_give_way_to_those_that_are_given(tmp_path):
    def merged(fields, **given):
        (tmp_path / "generation_config.json").write_text(json.dumps(fields))
        return settings.with_checkpoint_settings(Checkpoint(tmp_path), given, longest=3, context=20)

    fields = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.1, "num_beams": 1}
    assert merged(fields, top_p=0.5) == {
        "temperature": 0.6,
        "top_k": 50,
        "top_p": 0.5,
        "min_p": 0,
        "repetition_penalty": 1.1,
    }
    assert merged(fields, temperature=0) == {"temperature": 0, "repetition_penalty": 1.1}
    assert merged(fields | {"do_sample": False}) == {"repetition_penalty": 1.1}
    for name, value in {"num_beams": 4, "token_healing": True, "cache_implementation": "quantized"}.items():
        with pytest.raises(warpsmith.Unsupported, match=name):
            merged(fields | {name: value})

    assert merged({"max_length": 8}) == {"max_new_tokens": 5}
    assert merged({"max_length": 99}) == {"max_new_tokens": 17}
    assert merged({"max_length": 2, "max_new_tokens": 9}) == {"max_new_tokens": 9}
    assert merged({"max_length": 2}, max_new_tokens=9) == {"max_new_tokens": 9}
    for length in (3, "8"):
        with pytest.raises(warpsmith.InputError, match="max_length must be a whole number above the prompt's 3"):
            merged({"max_length": length})


def test_the_command_applies_the_chat_template_and_the_checkpoints_settings(tiny, tmp_path):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    arguments = [
        "generate",
        str(folder),
        "--prompt",
        "w5",
        "--chat",
        "--generation-config",
        "--device",
        "sim",
        "--json",
    ]
    assert "has no chat template" in CliRunner().invoke(cli.application(), arguments).stderr
    template = "{% for m in messages %}w1 {{ m.content }} {% endfor %}{% if add_generation_prompt %}w2{% endif %}"
    (folder / "chat_template.jinja").write_text(template)
    (folder / "generation_config.json").write_text(json.dumps({"max_length": 5}))
    fields = json.loads(CliRunner().invoke(cli.application(), arguments).stdout)
    assert (fields["prompt_tokens"], fields["tokens"]) == (3, expected_of(tiny[1], [1, 5, 2], 2)[0])


def test_prompts_may_be_tensors_and_a_batch_any_iterable(tiny, generator):
    expected = expected_of(tiny[1], [1, 2], 2)[0]
    for prompt in (torch.tensor([1, 2]), torch.tensor([[1, 2]]), [[1, 2]]):
        assert list(generator.tokens(prompt, 2)) == expected
        assert generator.batch_tokens(iter([prompt]), 2) == [expected]
    assert generator.batch(iter(["w1 w2"]), 2) == [generator.generate("w1 w2", 2)]
    for prompts in ("w1", None, torch.tensor([[1, 2], [3, 0]])):
        with pytest.raises(warpsmith.InputError, match="a batch is a list of prompts"):
            generator.batch_tokens(prompts, 2)


def test_sampling_follows_its_seed_and_a_new_prompt_ends_the_last(generator):
    def sample(seed):
        return list(generator.tokens([5], 4, temperature=2.0, top_p=0.95, seed=seed))

    unfinished = generator.tokens([5], 2)
    assert sample(1) == sample(1) != sample(2)
    with pytest.raises(warpsmith.InputError, match="a later prompt"):
        next(unfinished)


def test_the_command_prints_the_text_and_stops_at_the_end_token(tiny, generator, tmp_path):
    tokens = list(generator.tokens([5], 3))
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    arguments = ["generate", str(folder), "--prompt", "w5", "--max-new-tokens", "3", "--device", "sim"]
    result = CliRunner().invoke(cli.application(), arguments)
    assert (result.exit_code, result.stdout) == (0, "".join(f" w{token}" for token in tokens) + "\n")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[0]]}))
    fields = json.loads(CliRunner().invoke(cli.application(), [*arguments, "--json"]).stdout)
    assert (fields["tokens"], fields["text"], fields["tokens_per_second"]) == (tokens[:1], "", None)


def test_streaming_holds_back_a_character_until_it_is_whole(tiny):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    generator = warpsmith.Generator(tiny[0], device="sim")
    generator._tokenizer = tokenizer
    text = "é 日本語の文 🙂🙂🙂 end"
    assert list(generator._pieces(tokenizer.encode("Say ").ids, iter(tokenizer.encode(text).ids))) == list(text)


def with_config(**fields):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    return change


def first_shard(folder):
    return min(folder.glob("*.safetensors"))


def with_tensors(tensors):
    def change(folder):
        shard = first_shard(folder)
        safetensors.torch.save_file(safetensors.torch.load(shard.read_bytes()) | tensors, shard)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_config(model_type="own", auto_map={"AutoConfig": "own.Config"}), "never runs a checkpoint's own code"),
        (with_config(architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification"),
        (with_config(model_type="rwkv", architectures=["RwkvForCausalLM"]), "RwkvForCausalLM"),
        (with_config(hidden_act="unheard_of"), "unheard_of"),
        (with_config(quantization_config={"bits": 4}), "the field quantization_config"),
        (with_config(rope_parameters={"rope_type": "unheard_of"}), "unheard_of"),
        (with_config(num_key_value_heads=3), "k_proj.weight is [32, 64], and config.json makes it [48, 64]"),
        (with_config(hidden_size="64"), "hidden_size"),
        (with_config(intermediate_size=128), "down_proj.weight is [64, 96]"),
        (with_config(num_hidden_layers=1), "has the tensor model.layers.1."),
        (with_config(tie_word_embeddings=False), "has no tensor lm_head.weight"),
        (with_config(max_position_embeddings=2), "3 tokens, past the model's context length of 2"),
        (with_config(max_position_embeddings=4), "context length of 4; ask for at most 1"),
        (with_tensors({"lm_head.weight": torch.zeros(96, 64)}), "lm_head.weight differs"),
        (with_tensors({"model.embed_tokens.weight": torch.full([96, 64], torch.nan)}), "holds NaN"),
        (with_tensors({"model.embed_tokens.weight": torch.full([96, 64], torch.inf)}), "holds infinity"),
        (
            lambda folder: first_shard(folder).write_bytes(first_shard(folder).read_bytes()[:-9]),
            "safetensors is damaged",
        ),
        (lambda folder: first_shard(folder).unlink(), "has no model-00001-of"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is damaged"),
        (lambda folder: (folder / "tokenizer.json").write_text("[]"), "tokenizer.json is damaged"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tiny, tmp_path, change, message):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    change(folder)
    arguments = ["generate", str(folder), "--prompt", "w1 w2 w3", "--max-new-tokens", "2", "--device", "sim"]
    result = CliRunner().invoke(cli.application(), arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "no tokens"),
        ([96], {}, "vocabulary of 96"),
        (None, {}, "a text or a list of tokens, not NoneType"),
        ({"input_ids": [1]}, {}, "a text or a list of tokens, not dict"),
        (torch.tensor([[1], [2]]), {}, "one row of tokens, not 2"),
        (torch.tensor([1.5]), {}, "a token must be a whole number"),
        ([1], {"max_new_tokens": torch.tensor(1.5)}, "max_new_tokens"),
        (None, {"chat": True}, "list of messages"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": -1.0}, "temperature"),
        ([1], {"typical_p": 0.5}, "no setting typical_p"),
        ([1], {"chat": True}, "list of messages"),
        ([1], {"top_k": 5}, "give a temperature"),
        ([1], {"temperature": 1.0, "top_p": 0.0}, "top-p"),
    ],
)
def test_bad_arguments_are_named(generator, prompt, options, message):
    with pytest.raises(warpsmith.InputError, match=message):
        generator.tokens(prompt, **options)
