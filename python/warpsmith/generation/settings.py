"""What generation_config.json says of ending a text and of drawing its tokens."""

from typing import Any

from warpsmith._engine import InputError, Unsupported
from warpsmith.generation.checkpoint import Checkpoint

_FILE = "generation_config.json"
# With what Transformers takes for a field that is left out.
_OF_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0}
_OF_ANY_TEXT = ("repetition_penalty", "max_new_tokens")
# Those that change the tokens, and the value at which each does nothing.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "typical_p", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings"), []),  # noqa: RUF024
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "top_h")),
    **dict.fromkeys(("penalty_alpha", "dola_layers", "force_words_ids", "watermarking_config")),
    **dict.fromkeys(("max_time", "constraints")),
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "token_healing": False,
}


def _fields(checkpoint: Checkpoint) -> dict[str, Any]:
    return {name: value for name, value in checkpoint.json(_FILE).items() if value is not None}


def stop_tokens(checkpoint: Checkpoint, config: Any) -> set[int]:
    origin, value = _FILE, _fields(checkpoint).get("eos_token_id") if checkpoint.find(_FILE) else None
    if value is None:
        origin, value = "config.json", getattr(config.get_text_config(decoder=True), "eos_token_id", None)
    tokens = [] if value is None else value if isinstance(value, list) else [value]
    if any(type(token) is not int or abs(token) >> 31 for token in tokens):
        raise InputError(f"{checkpoint.name}: {origin}: eos_token_id must be a token or a list of them, not {value!r}")
    return set(tokens)


def with_checkpoint_settings(
    checkpoint: Checkpoint, given: dict[str, Any], longest: int, context: int
) -> dict[str, Any]:
    """`given`, which goes first, and the file's settings, for prompts of up to `longest` tokens."""
    origin, fields = f"{checkpoint.name}: {_FILE}", _fields(checkpoint)
    if unsupported := [name for name, idle in _UNSUPPORTED.items() if fields.get(name, idle) != idle]:
        raise Unsupported(f"{origin}: warpsmith does not support the field {unsupported[0]}")
    if fields.get("cache_implementation") == "quantized":
        raise Unsupported(f"{origin}: warpsmith does not support a quantized cache_implementation")
    settings = {name: fields[name] for name in _OF_ANY_TEXT if name in fields}
    if "max_length" in fields and "max_new_tokens" not in settings | given:
        if type(length := fields["max_length"]) is not int or length <= longest:
            raise InputError(
                f"{origin}: max_length must be a whole number above the prompt's {longest} tokens, not {length!r}; "
                "give max_new_tokens instead"
            )
        # At least one, so that a prompt that fills the context is refused.
        settings["max_new_tokens"] = max(min(length, context) - longest, 1)
    if given.get("temperature", fields.get("do_sample") and fields.get("temperature", 1)):
        settings |= {name: fields.get(name, usual) for name, usual in _OF_SAMPLING.items()}
    return settings | given
