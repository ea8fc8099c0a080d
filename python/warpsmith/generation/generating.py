import contextlib
import functools
import numbers
import operator
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal

import torch

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.devices import open_device
from warpsmith.generation.checkpoint import Checkpoint, optional_module
from warpsmith.generation.loading import context_of, load_model, read_config, reading
from warpsmith.generation.settings import stop_tokens, with_checkpoint_settings
from warpsmith.generation.stepping import Step
from warpsmith.tensors import torch_device

# A text, its tokens, or the messages of a chat.
Prompt = str | Sequence[int] | torch.Tensor | Sequence[Mapping[str, Any]]

_SCHEDULES = {name.lower(): value for name, value in _engine.Launching.__members__.items()}
_FRACTIONS = ("temperature", "top_p", "min_p", "repetition_penalty")
_WHOLE_BITS = {"max_new_tokens": 31, "top_k": 31, "seed": 64}


def _whole(name: str, value: Any, bits: int) -> int:
    with contextlib.suppress(TypeError):
        if 0 <= (number := operator.index(value)) < 1 << bits:
            return number
    raise InputError(f"{name} must be a whole number from 0 to {(1 << bits) - 1}, not {value!r}")


def _listed(items: Any, rule: str) -> list[Any]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping | Set):
        raise InputError(f"{rule}, not {type(items).__name__}")
    return list(items)


def _tokens_of(prompt: Any) -> list[int]:
    tokens = _listed(prompt.tolist() if hasattr(prompt, "tolist") else prompt, "a prompt is a text or a list of tokens")
    if tokens and all(isinstance(row, list) for row in tokens):
        if len(tokens) > 1:
            raise InputError(f"a prompt is one row of tokens, not {len(tokens)}; give a batch as a list of prompts")
        tokens = tokens[0]  # A tokenizer returns a batch of one.
    return [_whole("a token", token, 31) for token in tokens]


def _checked(name: str, value: Any) -> Any:
    if name in _WHOLE_BITS:
        return _whole(name, value, _WHOLE_BITS[name])
    if name not in _FRACTIONS:
        raise InputError(f"there is no setting {name}; there are {', '.join([*_FRACTIONS, *_WHOLE_BITS])}")
    if not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number, not {value!r}")
    return float(value)


def _compiler(load: Callable[[], Step]) -> Callable[[_engine.StepShape, _engine.TuneOptions], _engine.Step]:
    step = functools.cache(load)
    return lambda shape, options: step().tuned(shape, options)


def _load_step(
    checkpoint: Checkpoint, config: Any, int8: bool, device: _engine.Device, progress: Callable[[str], None]
) -> Step:
    progress(f"reading {checkpoint.name}")
    return Step(checkpoint.name, load_model(checkpoint, config, torch_device(device), int8), device.name)


class Generator:
    """A causal model of Transformers', from a folder or the hub, that continues one prompt or one batch at a time.

    `weights="int8"` quantizes the linear layers as they are read. `schedule="auto"` times the megakernel and the CUDA
    graph, and uses the faster. The files are read, and the kernels compiled, when a prompt first needs them.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        weights: Literal["bf16", "int8"] = "bf16",
        schedule: Literal["auto", "megakernel", "graph"] = "auto",
        device: str = "auto",
        progress: Callable[[str], None] | None = None,
    ) -> None:
        if weights not in ("bf16", "int8"):
            raise InputError(f"weights must be 'bf16' or 'int8', not {weights!r}")
        if schedule not in _SCHEDULES:
            raise InputError(f"schedule must be 'auto', 'megakernel' or 'graph', not {schedule!r}")
        self._checkpoint = checkpoint = Checkpoint(model)
        config = read_config(checkpoint)
        self._stops = stop_tokens(checkpoint, config)
        self._device = open_device(device)
        options = _engine.DecoderOptions()
        options.launching, options.progress = _SCHEDULES[schedule], progress or (lambda _: None)
        # The engine holds this, so it must not hold the generator, which could then never be freed.
        load = functools.partial(
            _load_step, checkpoint, config, weights == "int8", self._device, progress or (lambda _: None)
        )
        with reading(f"{checkpoint.name}: config.json"):
            vocabulary = operator.index(config.get_text_config(decoder=True).vocab_size)
            self._context = context_of(config)
            causal = _engine.CausalModel(vocabulary, self._context, self._stops, _compiler(load))
        self._decoder = _engine.Decoder(causal, self._device, options)
        self._sequence = 0

    @functools.cached_property
    def _tokenizer(self) -> Any:
        tokenizers, path = optional_module("tokenizers"), self._checkpoint.path("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower type.
            raise InputError(f"{self._checkpoint.name}: tokenizer.json is damaged: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @functools.cached_property
    def _templating(self) -> Any:
        """Transformers renders a template in Jinja's sandbox."""
        checkpoint, transformers = self._checkpoint, optional_module("transformers")
        for file in ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"):
            checkpoint.find(file)
        with reading(f"{checkpoint.name}: its tokenizer"):
            folder = checkpoint.path("tokenizer.json").parent
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder, trust_remote_code=False)
        if not tokenizer.chat_template:
            raise InputError(f"{checkpoint.name} has no chat template")
        return tokenizer

    def _encode(self, prompt: Prompt, chat: bool = False) -> list[int]:
        if chat:
            rule = "a chat's prompt is a text, or a list of messages with a role and a content"
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else _listed(prompt, rule)
            if not messages or not all(isinstance(message, Mapping) for message in messages):
                raise InputError(rule)
            with reading(f"{self._checkpoint.name}: its chat template"):
                text = self._templating.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
        if isinstance(prompt, str):
            return list(self._tokenizer.encode(prompt).ids)
        return _tokens_of(prompt)

    def _start(
        self, prompts: list[list[int]], generation_config: bool = False, **given: Any
    ) -> Iterator[list[int | None]]:
        """Each step's tokens, with None for a sequence that has ended."""
        settings = {name: value for name, value in given.items() if value is not None}
        if generation_config:
            longest = max(map(len, prompts), default=0)
            settings = with_checkpoint_settings(self._checkpoint, settings, longest, self._context)
        settings = {"seed": secrets.randbits(64)} | {name: _checked(name, value) for name, value in settings.items()}
        count = settings.pop("max_new_tokens", None)
        self._sequence += 1
        self._decoder.start(prompts, count, _engine.Sampling(**settings))
        return self._continue(self._sequence)

    def _continue(self, sequence: int) -> Iterator[list[int | None]]:
        while sequence == self._sequence:
            if not (tokens := self._decoder.next()):
                return
            yield tokens
        raise InputError("a later prompt has taken this generator's cache; finish one text before the next")

    def tokens(
        self, prompt: Prompt, max_new_tokens: int | None = None, *, chat: bool = False, **settings: Any
    ) -> Iterator[int]:
        """The new tokens as they come, up to and with one that ends the text. By default there are at most 128, or as
        many as the context has room for.

        `chat` puts the prompt in the checkpoint's chat template. The settings are `temperature` (0, which is greedy),
        `top_k`, `top_p`, `min_p`, `repetition_penalty` and `seed`. With `generation_config=True`, those that are not
        given come from generation_config.json.
        """
        steps = self._start([self._encode(prompt, chat)], max_new_tokens=max_new_tokens, **settings)
        return (token for (token,) in steps if token is not None)

    def batch_tokens(
        self, prompts: Iterable[Prompt], max_new_tokens: int | None = None, *, chat: bool = False, **settings: Any
    ) -> list[list[int]]:
        """The new tokens of each prompt. They run together, and may differ in length."""
        given = self._encode_all(prompts, chat)
        steps = list(self._start(given, max_new_tokens=max_new_tokens, **settings))
        return [[token for step in steps if (token := step[row]) is not None] for row in range(len(given))]

    def _encode_all(self, prompts: Iterable[Prompt], chat: bool) -> list[list[int]]:
        if getattr(prompts, "ndim", 1) != 1:
            raise InputError("a batch is a list of prompts, not an array, whose padding would be taken for tokens")
        return [self._encode(prompt, chat) for prompt in _listed(prompts, "a batch is a list of prompts")]

    def _pieces(self, prompt: list[int], tokens: Iterator[int]) -> Iterator[str]:
        """A token's text depends on those before it, and a character may take several."""
        known, shown = list(prompt), self._tokenizer.decode(prompt)
        for token in tokens:
            if token not in self._stops:
                known.append(token)
            text = self._tokenizer.decode(known)
            if len(text) > len(shown) and not text.endswith("\ufffd"):
                yield text[len(shown) :]
                known = known[-8:]
                shown = self._tokenizer.decode(known)
        if rest := self._tokenizer.decode(known)[len(shown) :]:
            yield rest

    def stream(
        self, prompt: Prompt, max_new_tokens: int | None = None, *, chat: bool = False, **settings: Any
    ) -> Iterator[str]:
        """The new text, piece by piece. The arguments are those of `tokens`."""
        given = self._encode(prompt, chat)
        return self._pieces(given, self.tokens(given, max_new_tokens, **settings))

    def generate(self, prompt: Prompt, max_new_tokens: int | None = None, **settings: Any) -> str:
        """The new text. The arguments are those of `tokens`."""
        return "".join(self.stream(prompt, max_new_tokens, **settings))

    def batch(
        self, prompts: Iterable[Prompt], max_new_tokens: int | None = None, *, chat: bool = False, **settings: Any
    ) -> list[str]:
        """The new text of each prompt. The arguments are those of `batch_tokens`."""
        given = self._encode_all(prompts, chat)
        made = self.batch_tokens(given, max_new_tokens, **settings)
        return ["".join(self._pieces(prompt, iter(tokens))) for prompt, tokens in zip(given, made, strict=True)]


def generate(model: str | os.PathLike[str], prompt: Prompt, max_new_tokens: int | None = None, **options: Any) -> str:
    """The text that `model` adds to `prompt`. `options` are those of `Generator` and of its `tokens`."""
    own = {name: options.pop(name) for name in ("weights", "schedule", "device", "progress") if name in options}
    return Generator(model, **own).generate(prompt, max_new_tokens, **options)
