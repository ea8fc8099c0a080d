"""Has Transformers read a checkpoint, without its own code, and refuses by name what it would only warn of."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from warpsmith._engine import Error, InputError, Unsupported
from warpsmith.generation.attention import registered_attention
from warpsmith.generation.checkpoint import Checkpoint, optional_module
from warpsmith.generation.precision import quantize
from warpsmith.generation.states import has_states

# A model with no limit of its own, as one without position embeddings has none.
_LONGEST = 1 << 24
_REFUSED_FIELDS = ("quantization_config", "transformers_weights")


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Keeps Transformers' reports off the terminal, and gives its errors, of whatever type, as those of the file."""
    logging = optional_module("transformers").utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    except (Error, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what}: {type(error).__name__}: {' '.join(str(error).split())[:400]}") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def read_config(checkpoint: Checkpoint) -> Any:
    transformers = optional_module("transformers")
    origin, fields = f"{checkpoint.name}: config.json", checkpoint.json("config.json")
    if refused := [name for name in _REFUSED_FIELDS if fields.get(name)]:
        raise Unsupported(f"{origin}: warpsmith does not support the field {refused[0]}")
    family, named = fields.get("model_type"), fields.get("architectures")
    described = f"{origin}: the architecture {named} with model_type {family!r}"
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise Unsupported(f"{described} is not one of Transformers', and warpsmith never runs a checkpoint's own code")
    with reading(origin):
        config = transformers.CONFIG_MAPPING[family].from_dict(fields)
        kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
        if kind is None or config.is_encoder_decoder or (named and kind.__name__ not in named):
            raise Unsupported(f"{described} is not a causal language model")
        # Few hybrids declare the interface. One that does not use it fails the probes of `Step`.
        if not kind.is_backend_compatible() and not has_states(config):
            raise Unsupported(f"{described} does not use Transformers' attention interface, which holds the cache here")
    return config


def _rope_settings(config: Any) -> list[dict[str, Any]]:
    """One for each kind of layer."""
    given = getattr(config, "rope_parameters", None) or {}
    return [each for each in (given, *given.values()) if isinstance(each, dict) and "rope_type" in each]


def context_of(config: Any) -> int:
    """LongRoPE changes the frequencies of all positions once a sequence passes a length, which spoils a cache."""
    text = config.get_text_config(decoder=True)
    switches = [x["original_max_position_embeddings"] for x in _rope_settings(text) if x["rope_type"] == "longrope"]
    return int(min(getattr(text, "max_position_embeddings", None) or _LONGEST, _LONGEST, *switches))


def _refuse_findings(name: str, findings: dict[str, Any]) -> None:
    if mismatched := sorted(findings["mismatched_keys"]):
        tensor, found, wanted = mismatched[0]
        raise InputError(f"{name}: {tensor} is {list(found)}, and config.json makes it {list(wanted)}")
    if missing := sorted(findings["missing_keys"]):
        raise InputError(f"{name} has no tensor {missing[0]}")
    if unknown := sorted(findings["unexpected_keys"]):
        more = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        raise Unsupported(f"{name} has the tensor {unknown[0]}{more}, for which config.json has no place")


def _damage(tensor: torch.Tensor) -> str | None:
    if not tensor.numel() or not tensor.is_floating_point():
        return None
    ends = torch.stack(tensor.data.aminmax())
    if ends.isnan().any():
        return "NaN"
    # In a buffer it may be meant, as the bound of a clamp that is switched off.
    return "infinity" if isinstance(tensor, torch.nn.Parameter) and ends.isinf().any() else None


def load_model(checkpoint: Checkpoint, config: Any, device: torch.device, int8: bool = False) -> Any:
    """In bfloat16, with warpsmith's attention."""
    folder, name = checkpoint.with_weights(), checkpoint.name
    tied = getattr(config, "tie_word_embeddings", False)
    with reading(name):
        model, findings = (
            optional_module("transformers")
            .MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
            .from_pretrained(
                folder,
                config=config,
                dtype=torch.bfloat16,
                attn_implementation=registered_attention(),
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        )
    _refuse_findings(name, findings)
    if tied and not torch.equal(
        *(x.weight.nan_to_num() for x in (model.get_input_embeddings(), model.get_output_embeddings()))
    ):
        raise InputError(f"{name}: tie_word_embeddings is set, but lm_head.weight differs")

    stored = set(model.state_dict())

    def move(path: str) -> None:
        module = model.get_submodule(path)
        for key, tensor in (*module.named_parameters(path, recurse=False), *module.named_buffers(path, recurse=False)):
            # The file's own memory may be misaligned, or change under us.
            tensor.data = tensor.data.to(device, memory_format=torch.contiguous_format, copy=True)
            if key in stored and (damage := _damage(tensor)):
                raise InputError(f"{name}: {key} is damaged: it holds {damage}")

    if int8:
        quantize(model, move)
    else:
        for module, _ in model.named_modules():
            move(module)
    return model
