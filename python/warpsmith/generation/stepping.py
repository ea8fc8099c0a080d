"""One step of a Transformers model as a problem for the compiler: see `Step` in src/apps/generate/decoder.h."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from warpsmith import _engine
from warpsmith._engine import Unsupported
from warpsmith.frontend.tracing import fake_tensor, new_fake_mode
from warpsmith.generation.attention import CACHE_TYPE, PAST, Past, require_same
from warpsmith.generation.checkpoint import optional_module
from warpsmith.generation.loading import context_of, reading
from warpsmith.generation.precision import WideActivations
from warpsmith.generation.states import State, cache_with, has_states, states_in, without_kernel_packages
from warpsmith.problems.problem import Problem, from_callable
from warpsmith.tensors import engine_device, span_of
from warpsmith.tuning.running import rules_from, tune

_NOT_IN_PARTS = "it can't take a prompt in parts"


def _cache_of(result: Any) -> Any:
    return next((x for x in result.values() if isinstance(x, optional_module("transformers").Cache)), None)


@contextlib.contextmanager
def _layer_results(model: Any, visit: Callable[[str, torch.Tensor], None]) -> Iterator[None]:
    """Shows `visit` the hidden states after each of the model's layers, with its name."""

    def hook(name: str, _module: nn.Module, _args: Any, result: Any) -> None:
        visit(name, result if isinstance(result, torch.Tensor) else result[0])

    with contextlib.ExitStack() as stack:
        for name, module in model.named_modules():
            if isinstance(module, optional_module("transformers").GradientCheckpointingLayer):
                stack.enter_context(module.register_forward_hook(functools.partial(hook, name)))
        yield


def _replace_with_same(supply: Iterator[torch.Tensor], name: str, found: torch.Tensor) -> None:
    """So that rounding does not grow from layer to layer."""
    require_same(f"the result of {name}", found, expected := next(supply), _NOT_IN_PARTS)
    found.copy_(expected)


def _lengthen(cache: Any, by: int) -> None:
    """Makes one of Transformers' caches report more positions than it holds."""
    for layer in getattr(getattr(cache, "self_attention_cache", cache), "layers", ()):
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear += by
        if hasattr(layer, "cumulative_length"):
            layer.cumulative_length += by
        elif isinstance(layer, optional_module("transformers").cache_utils.CacheLayerMixin):
            layer.get_seq_length = lambda held=layer.get_seq_length: held() + by


class Step(nn.Module):
    """`model` has warpsmith's attention. It is refused unless that, and the states in Transformers' cache layers, are
    all that carries one token to the next."""

    def __init__(self, name: str, model: Any, asked_device: str = "auto") -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        self._name, self._device = name, model.get_input_embeddings().weight.device
        self._engine = engine_device(self._device, asked_device)
        self._kept: dict[int, _engine.Promise] = {}
        self._context = context_of(model.config)
        self._keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        self._constants: list[torch.Tensor] = []
        self._states: list[State] = []
        self._takes_blocks = True
        for module in model.modules():
            # These keep their first frequencies within the context, and would read each position on the host to see so.
            if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
                module.rope_type = "default"
        with reading(f"{name}: {type(model).__name__} can't be run a step at a time"):
            try:
                if has_states(model.config):
                    self._find_states()
                self._rows = self._cache_rows()
                self._compare_with_own_cache()
            except Unsupported as error:
                raise Unsupported(f"{name}: {type(model).__name__} is not supported: {error}") from None

    def _cache_rows(self) -> list[torch.Size]:
        """What one position takes of each cache."""
        pasts = [Past(torch.arange(2, device=self._device)[None], 2) for _ in range(2)]
        logits = [self._logits(x.positions.new_tensor([[first, 0]]), x) for first, x in enumerate(pasts)]
        if not self._states and not (pasts[0].seen and torch.equal(*(each.nan_to_num() for each in logits))):
            raise Unsupported("it has layers with a state that Transformers' cache layers do not hold")
        return [each[0, :, 0].shape for seen in pasts[0].seen for each in (seen.keys, seen.values)]

    def _find_states(self) -> None:
        try:
            self._states = self._states_in_parts([2, 2, 1])
        except Unsupported:
            # Some layers start from nothing whenever they are given several tokens.
            self._states, self._takes_blocks = self._states_in_parts([1] * 5), False

    def _states_in_parts(self, parts: list[int]) -> list[State]:
        """Transformers takes a prompt at once, with no past. A step takes it in parts, from states of zeros, and that
        must change no layer's result and no state."""
        tokens, results = self._some_tokens(2, sum(parts)), list[torch.Tensor]()
        positions = torch.arange(tokens.shape[1], device=self._device).expand_as(tokens)
        with _layer_results(self.model, lambda _, x: results.append(x.clone())):
            past = Past(positions, tokens.shape[1])
            whole = _cache_of(self._run(tokens, past, attention_mask=torch.ones_like(tokens), use_cache=True))
        states = states_in(whole)
        tensors = self._zeros(states, len(tokens))
        for part in positions[0].split(parts):
            expected = (x[:, part] for x in results)
            with _layer_results(self.model, functools.partial(_replace_with_same, expected)):
                cache = cache_with(self.model.config, states, tensors)
                self._logits(tokens[:, part], Past(positions[:, part], tokens.shape[1]), cache)
            tensors = [state.held_by(cache) for state in states]
        for state, tensor in zip(states, tensors, strict=True):
            require_same(str(state), tensor, state.held_by(whole), _NOT_IN_PARTS)
        return states

    def _compare_with_own_cache(self) -> None:
        """A step's cache object holds states alone, if it has one. So Transformers' own must change nothing but which
        keys and values each attention gets: its own earlier ones too. The second token is the context's last, since a
        model may read the cache's length to an effect that begins late."""
        config, states, earlier = self.model.config, self._states, None
        # Two sequences, because one row would have every weight widened.
        carried = self._zeros(states, 2)
        cache = cache_with(config, states, self._zeros(states, 2), keeps_rows=True) if states else None
        for position, tokens in zip((0, self._context - 1), self._some_tokens(2, 2, 1), strict=True):
            ours = Past(torch.full_like(tokens, position), 2)
            logits, carried = self._advance(tokens, ours, carried)
            expected = [x.after(y) for x, y in zip(ours.seen, earlier, strict=True)] if earlier else ours.seen
            if position:
                _lengthen(cache, position - 1)
            # Only attention has a past to mask. Mamba would broadcast its one token along it.
            mask = tokens.new_ones(1).expand(len(tokens), position + 1 if self._rows else 1)
            theirs = Past(ours.positions, 2, expected=iter(expected))
            result = self._run(tokens, theirs, attention_mask=mask, use_cache=True, **{self._keyword: cache})
            require_same("the logits", result.logits[:, -1], logits)
            cache, earlier = _cache_of(result), ours.seen

    def _zeros(self, states: list[State], batch: int) -> list[torch.Tensor]:
        return [torch.zeros(batch, *state.shape, dtype=state.dtype, device=self._device) for state in states]

    def _some_tokens(self, *shape: int) -> torch.Tensor:
        places = torch.arange(1, 1 + math.prod(shape), device=self._device).view(shape)
        return places * 7919 % len(self.model.get_input_embeddings().weight)

    def _run(self, tokens: torch.Tensor, past: Past, **given: Any) -> Any:
        if any(hasattr(module, "num_experts") and hasattr(module, "has_gate") for module in self.model.modules()):
            # As Transformers' own `generate` does.
            self.model.set_experts_implementation(
                "batched_mm" if tokens.shape[1] == 1 or past.caches is None else "grouped_mm"
            )
        before = PAST.set(past)
        try:
            with WideActivations(one_row=tokens.numel() == 1), without_kernel_packages(self.model):
                # The padding of a prompt's last block may pass the last position that has an embedding.
                positions = past.positions.clamp(max=self._context - 1)
                return self.model(tokens, position_ids=positions, logits_to_keep=1, **given)
        finally:
            PAST.reset(before)

    def _logits(self, tokens: torch.Tensor, past: Past, cache: Any = None) -> torch.Tensor:
        given = {"use_cache": False} if cache is None else {"use_cache": True, self._keyword: cache}
        # Without a mask of padding, Transformers looks in the positions for several sequences in one row.
        result = self._run(tokens, past, attention_mask=torch.ones_like(tokens), **given)
        logits: torch.Tensor = result.logits[:, -1].float()
        return logits

    def _advance(
        self, tokens: torch.Tensor, past: Past, states: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The logits, and the states after these tokens."""
        cache = cache_with(self.model.config, self._states, [x.clone() for x in states]) if states else None
        return self._logits(tokens, past, cache), [state.held_by(cache) for state in self._states]

    def forward(self, tokens: torch.Tensor, first: torch.Tensor, *held: torch.Tensor) -> torch.Tensor | None:
        caches, states = held[: len(self._rows)], held[len(self._rows) :]
        positions = first[:, None] + torch.arange(tokens.shape[1], device=first.device)
        past = Past(positions, caches[0].shape[2] if caches else 0, iter(caches))
        logits, after = self._advance(tokens.clamp(min=0) if states else tokens, past, states)
        for old, new in zip(states, after, strict=True):
            waits = (tokens[:, 0] < 0).view(-1, *[1] * (old.ndim - 1))
            old.copy_(torch.where(waits, old, new))
        return logits if tokens.shape[1] == 1 else None

    def problem(self, shape: _engine.StepShape) -> Problem:
        def blank(dtype: torch.dtype, *sizes: int) -> torch.Tensor:
            return fake_tensor(mode, sizes, torch.empty(sizes, device="meta").stride(), 0, dtype, self._device)

        mode = new_fake_mode()
        caches = [blank(CACHE_TYPE, shape.batch, heads, shape.span, width) for heads, width in self._rows]
        given = [blank(torch.int64, shape.batch, shape.tokens), blank(torch.int64, shape.batch), *caches]
        given += [blank(state.dtype, shape.batch, *state.shape) for state in self._states]
        return from_callable(self, given, f"{self._name}: {type(self.model).__name__}")

    def tuned(self, shape: _engine.StepShape, options: _engine.TuneOptions) -> _engine.Step:
        problem = self.problem(shape)
        graph, weights = problem.graph, problem.parameters(self)
        if changed := [name for name in problem.mutated if name in weights]:
            raise Unsupported(f"{problem.name} is not supported: it keeps a state in {changed[0]}, outside its cache")
        self._constants += [weights[name] for name in problem.constants]
        late = max(min(shape.span, self._context) * 3 // 4 - shape.tokens, 0)
        first = (late - torch.arange(shape.batch, device=self._device) * 5) % (late + 1)
        tokens = self._some_tokens(shape.batch, shape.tokens)
        if self._states and shape.batch > 1:
            tokens[0] = -1  # so that the judge sees a sequence wait
        examples = {"in0": tokens, "in1": first, **weights}
        names = [spec.name for spec in graph.inputs]
        options.rules = rules_from(graph, [examples.get(x) for x in names], [x in weights for x in names])
        assert problem.module is not None
        for tensor in weights.values():
            if tensor.data_ptr() not in self._kept:
                span = span_of(tensor.shape, tensor.stride()) * tensor.itemsize if tensor.numel() else 0
                self._kept[tensor.data_ptr()] = self._engine.keep(tensor.data_ptr(), span).promise()
        tuned = tune(graph, problem.module, self._engine, options)
        addresses = {name: tensor.data_ptr() for name, tensor in weights.items()}
        return _engine.Step(
            tuned, addresses, {f"in{2 + len(self._rows) + n}" for n in range(len(self._states))}, self._takes_blocks
        )
