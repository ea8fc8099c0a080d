import functools
import operator
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import torch

from warpsmith import _engine
from warpsmith._engine import InputError
from warpsmith.devices import open_device
from warpsmith.llama.checkpoint import Checkpoint, Tensors, optional_module
from warpsmith.llama.config import read_config, stop_tokens
from warpsmith.llama.weights import Weights, engine_model, lay_out
from warpsmith.tensors import prepare_gpu, torch_device

DEFAULT_NEW_TOKENS = 128
_SCHEDULES = {name.lower(): value for name, value in _engine.Launching.__members__.items()}


def _whole(name: str, value: Any, bits: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 1 << bits:
        raise InputError(f"{name} must be a whole number from 0 to {(1 << bits) - 1}, not {value!r}")
    return operator.index(value)


class Generator:
    """A Llama-family checkpoint, from a folder or the hub, that continues one prompt at a time.

    `weights="int8"` quantizes the matrices as they are read. `schedule="auto"` times the megakernel and the CUDA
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
        self._config = read_config(f"{checkpoint.name}: config.json", checkpoint.json("config.json"))
        self._stops = self._config.stop_tokens
        if checkpoint.find("generation_config.json"):
            given = checkpoint.json("generation_config.json").get("eos_token_id")
            self._stops = stop_tokens(f"{checkpoint.name}: generation_config.json", given) or self._stops
        self._int8 = weights == "int8"
        self._device = open_device(device)
        self._progress = progress or (lambda _: None)
        self._options = _engine.DecoderOptions()
        self._options.launching, self._options.progress = _SCHEDULES[schedule], self._progress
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
    def _weights(self) -> Weights:
        self._progress(f"reading {self._checkpoint.name}")
        config, device = self._config, torch_device(self._device)
        tensors = Tensors(self._checkpoint, device)
        weights = lay_out(config, tensors.take, self._int8)
        if "lm_head.weight" in tensors.left:
            head = tensors.take("lm_head.weight", config.vocabulary, config.width)
            if not torch.equal(head, weights["embedding"]):
                raise InputError(f"{self._checkpoint.name}: tie_word_embeddings is set, but lm_head.weight differs")
        tensors.refuse_rest()
        prepare_gpu(device)
        return weights

    @functools.cached_property
    def _decoder(self) -> _engine.Decoder:
        return _engine.Decoder(engine_model(self._config, self._weights), self._device, self._options)

    def _encode(self, prompt: str | Sequence[int]) -> list[int]:
        if isinstance(prompt, str):
            return list(self._tokenizer.encode(prompt).ids)
        return [_whole("a token", token, 31) for token in prompt]

    def tokens(
        self,
        prompt: str | Sequence[int],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The new tokens as they come, up to and with one that ends the text. A temperature of 0 is greedy.

        By default there are at most 128, or as many as the context has room for.
        """
        given = self._encode(prompt)
        if max_new_tokens is None:
            max_new_tokens = max(min(DEFAULT_NEW_TOKENS, self._config.context - len(given)), 1)
        count = _whole("max_new_tokens", max_new_tokens, 31)
        seed = secrets.randbits(64) if seed is None else _whole("seed", seed, 64)
        sampler = _engine.Sampler(temperature, _whole("top_k", top_k, 31), top_p, seed)
        _engine.check_prompt(engine_model(self._config, {}), given, count)
        self._sequence += 1
        self._decoder.start(given, count)
        return self._continue(self._sequence, sampler, count)

    def _continue(self, sequence: int, sampler: _engine.Sampler, count: int) -> Iterator[int]:
        for _ in range(count):
            if sequence != self._sequence:
                raise InputError("a later prompt has taken this generator's cache; finish one text before the next")
            yield (token := self._decoder.next(sampler))
            if token in self._stops:
                return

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

    def stream(self, prompt: str, max_new_tokens: int | None = None, **sampling: Any) -> Iterator[str]:
        """The new text, piece by piece. The arguments are those of `tokens`."""
        given = self._encode(prompt)
        return self._pieces(given, self.tokens(given, max_new_tokens, **sampling))

    def generate(self, prompt: str, max_new_tokens: int | None = None, **sampling: Any) -> str:
        """The new text. The arguments are those of `tokens`."""
        return "".join(self.stream(prompt, max_new_tokens, **sampling))


def generate(model: str | os.PathLike[str], prompt: str, max_new_tokens: int | None = None, **options: Any) -> str:
    """The text that `model` adds to `prompt`. `options` are those of `Generator` and of its `tokens`."""
    sampling = {name: options.pop(name) for name in ("temperature", "top_k", "top_p", "seed") if name in options}
    return Generator(model, **options).generate(prompt, max_new_tokens, **sampling)
