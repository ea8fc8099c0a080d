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
from warpsmith.llama.config import read_config
from warpsmith.llama.weights import quantized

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
    "eos_token_id": None,
}
PROMPT = [(7 * n * n + 3) % 96 for n in range(20)]
DEVICES = ["sim", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def save(folder, config, **options):
    """Gives the model in float32, with weights that bfloat16 holds exactly."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        values = 1 + 0.3 * torch.randn_like(parameter) if "norm" in name else 0.15 * torch.randn_like(parameter)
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


def decode(generator, prompt, count):
    steps = [(token, generator._decoder.logits()) for token in generator.tokens(prompt, count)]
    return [token for token, _ in steps], torch.tensor([logits for _, logits in steps])


def assert_follows(generator, model, prompt, count):
    tokens, logits = decode(generator, prompt, count)
    given = torch.tensor([prompt])
    expected = model.generate(
        given,
        attention_mask=torch.ones_like(given),
        max_new_tokens=count,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert tokens == expected.sequences[0, len(prompt) :].tolist()
    reference = torch.cat(expected.logits)
    # The reference is float32 throughout; the cache and the operands of GEMMs here are bfloat16.
    assert (logits - reference).norm() < 2 * torch.finfo(torch.bfloat16).eps * reference.norm()
    return logits


@pytest.mark.parametrize("device", DEVICES)
def test_both_schedules_decode_token_for_token(tiny, device):
    folder, model = tiny
    assert len(list(folder.glob("*.safetensors"))) > 1
    logits = []
    for schedule in ("graph", "megakernel"):
        generator = warpsmith.Generator(folder, device=device, schedule=schedule)
        logits.append(assert_follows(generator, model, PROMPT, 10))
        (step,) = generator._decoder.reports()
        assert step.megakernel == (schedule == "megakernel")
        assert step.launches <= 5 + 6 * SIZES["num_hidden_layers"]
    assert device == "cuda" or torch.equal(*logits)


def test_a_long_sequence_passes_from_one_span_to_the_next(tiny):
    generator = warpsmith.Generator(tiny[0], device="sim", schedule="megakernel")
    assert_follows(generator, tiny[1], [(n * n + 5 * n) % 89 for n in range(127)], 4)
    assert [step.span for step in generator._decoder.reports()] == [128, 512]


def test_int8_weights_with_biases_and_odd_sizes(tmp_path):
    sizes = SIZES | {"hidden_size": 36, "intermediate_size": 50, "num_attention_heads": 3, "num_key_value_heads": 1}
    model = save(tmp_path, transformers.LlamaConfig(**sizes, head_dim=10, attention_bias=True, mlp_bias=True))
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            steps, scale = quantized(module.weight.data.bfloat16())
            assert ((steps * scale[:, None] - module.weight).abs() <= 0.5001 * scale[:, None]).all()
            module.weight.data = steps * scale[:, None]
    assert_follows(warpsmith.Generator(tmp_path, device="sim", weights="int8"), model, PROMPT[:5], 5)


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SIZES, rope_parameters=dict(LLAMA3_ROPE)),
        transformers.LlamaConfig(**SIZES, rope_parameters={"rope_type": "linear", "factor": 4.0, "rope_theta": 99.0}),
        transformers.MistralConfig(**SIZES, sliding_window=100),
        transformers.Qwen2Config(**SIZES),
    ],
    ids=["llama3", "linear", "mistral", "qwen2"],
)
def test_a_family_is_read_as_transformers_reads_it(tmp_path, config):
    model = save(tmp_path, config)
    generator = warpsmith.Generator(tmp_path, device="sim")
    torch.testing.assert_close(
        torch.tensor(generator._config.frequencies), model.model.rotary_emb.inv_freq, rtol=1e-6, atol=0
    )
    assert sum(tensor.numel() for tensor in generator._weights.values()) == model.num_parameters()
    assert generator._config.context == (100 if config.model_type == "mistral" else 512)


def test_the_older_spelling_of_rope_scaling_means_the_same():
    base = SIZES | {"model_type": "llama"}
    old = read_config("old", base | {"rope_theta": 99, "rope_scaling": {"type": "linear", "factor": 4}})
    new = read_config("new", base | {"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 99}})
    assert old == new != read_config("plain", base)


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
        (with_config(model_type="gpt2", architectures=["GPT2LMHeadModel"]), "GPT2LMHeadModel"),
        (with_config(architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification"),
        (with_config(hidden_act="gelu"), "hidden_act is 'gelu'"),
        (with_config(quantization_config={"bits": 4}), "the field quantization_config"),
        (with_config(rope_parameters={"rope_type": "yarn"}), "rope_type is 'yarn'"),
        (with_config(rope_parameters={"beta_fast": 2}), "the field beta_fast"),
        (with_config(num_key_value_heads=3), "num_key_value_heads must be a divisor"),
        (with_config(hidden_size="64"), "hidden_size must be a whole number"),
        (with_config(intermediate_size=128), "gate_proj.weight is [96, 64]"),
        (with_config(num_hidden_layers=1), "has the tensor model.layers.1."),
        (with_config(tie_word_embeddings=False), "has no tensor lm_head.weight"),
        (with_config(max_position_embeddings=2), "3 tokens, past the model's context length of 2"),
        (with_config(max_position_embeddings=4), "context length of 4; ask for at most 1"),
        (with_tensors({"lm_head.weight": torch.zeros(96, 64)}), "lm_head.weight differs"),
        (with_tensors({"model.embed_tokens.weight": torch.full([96, 64], torch.nan)}), "holds NaN"),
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
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": -1.0}, "temperature"),
        ([1], {"top_k": 5}, "give a temperature"),
        ([1], {"temperature": 1.0, "top_p": 0.0}, "top-p"),
    ],
)
def test_bad_arguments_are_named(generator, prompt, options, message):
    with pytest.raises(warpsmith.InputError, match=message):
        generator.tokens(prompt, **options)
