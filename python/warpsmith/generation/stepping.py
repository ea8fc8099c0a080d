"""One step of a Transformers model as a problem for the compiler: see `Step` in src/apps/generate/decoder.h."""

import inspect
import math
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
from warpsmith.problems.problem import Problem, from_callable
from warpsmith.tuning.running import rules_from, tune


def _lengthen(cache: Any, by: int) -> None:
    """Makes one of Transformers' caches report more positions than it holds."""
    for layer in getattr(cache, "self_attention_cache", cache).layers:
        if hasattr(layer, "cumulative_length"):
            layer.cumulative_length += by
        elif isinstance(layer, optional_module("transformers").cache_utils.CacheLayerMixin):
            layer.get_seq_length = lambda held=layer.get_seq_length: held() + by


class Step(nn.Module):
    """`model` has warpsmith's attention. It is refused unless that is all that carries one token to the next."""

    def __init__(self, name: str, model: Any) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        self._name, self._device = name, model.get_input_embeddings().weight.device
        self._context = context_of(model.config)
        self._constants: list[torch.Tensor] = []
        for module in model.modules():
            # These keep their first frequencies within the context, and would read each position on the host to see so.
            if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
                module.rope_type = "default"
        with reading(f"{name}: {type(model).__name__} can't be run a step at a time"):
            try:
                self._rows = self._cache_rows()
                self._compare_with_own_cache()
            except Unsupported as error:
                raise Unsupported(f"{name}: {type(model).__name__} is not supported: {error}") from None

    def _cache_rows(self) -> list[torch.Size]:
        """What one position takes of each cache."""
        pasts = [Past(torch.arange(2, device=self._device)[None], 2) for _ in range(2)]
        logits = [self._logits(x.positions.new_tensor([[first, 0]]), x) for first, x in enumerate(pasts)]
        if not pasts[0].seen or not torch.equal(*(each.nan_to_num() for each in logits)):
            raise Unsupported("it has layers with a state other than attention's keys and values")
        return [each[0, :, 0].shape for seen in pasts[0].seen for each in (seen.keys, seen.values)]

    def _compare_with_own_cache(self) -> None:
        """A step gives the model no cache object, so having one must change nothing but which keys and values each
        attention gets: its own earlier ones too. The second token is the context's last, since a model may read the
        cache's length to an effect that begins late."""
        keyword = "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"
        cache, earlier = None, None
        # Two sequences, because one row would have every weight widened.
        for position, tokens in zip((0, self._context - 1), self._some_tokens(2, 2, 1), strict=True):
            ours = Past(torch.full_like(tokens, position), 2)
            logits = self._logits(tokens, ours)
            expected = [x.after(y) for x, y in zip(ours.seen, earlier, strict=True)] if earlier else ours.seen
            if cache is not None:
                _lengthen(cache, position - 1)
            mask = tokens.new_ones(1).expand(len(tokens), position + 1)
            theirs = Past(ours.positions, 2, expected=iter(expected))
            result = self._run(tokens, theirs, attention_mask=mask, use_cache=True, **{keyword: cache})
            require_same("the logits", result.logits[:, -1], logits)
            cache = next((x for x in result.values() if isinstance(x, optional_module("transformers").Cache)), None)
            earlier = ours.seen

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
            with WideActivations(one_row=tokens.numel() == 1):
                # The padding of a prompt's last block may pass the last position that has an embedding.
                positions = past.positions.clamp(max=self._context - 1)
                return self.model(tokens, position_ids=positions, logits_to_keep=1, **given)
        finally:
            PAST.reset(before)

    def _logits(self, tokens: torch.Tensor, past: Past) -> torch.Tensor:
        # Without a mask of padding, Transformers looks in the positions for several sequences in one row.
        result = self._run(tokens, past, attention_mask=torch.ones_like(tokens), use_cache=False)
        logits: torch.Tensor = result.logits[:, -1].float()
        return logits

    def forward(self, tokens: torch.Tensor, first: torch.Tensor, *caches: torch.Tensor) -> torch.Tensor | None:
        positions = first[:, None] + torch.arange(tokens.shape[1], device=first.device)
        logits = self._logits(tokens, Past(positions, caches[0].shape[2], iter(caches)))
        return logits if tokens.shape[1] == 1 else None

    def problem(self, shape: _engine.StepShape) -> Problem:
        def blank(dtype: torch.dtype, *sizes: int) -> torch.Tensor:
            return fake_tensor(mode, sizes, torch.empty(sizes, device="meta").stride(), 0, dtype, self._device)

        mode = new_fake_mode()
        caches = [blank(CACHE_TYPE, shape.batch, heads, shape.span, width) for heads, width in self._rows]
        given = [blank(torch.int64, shape.batch, shape.tokens), blank(torch.int64, shape.batch), *caches]
        return from_callable(self, given, f"{self._name}: {type(self.model).__name__}")

    def tuned(self, shape: _engine.StepShape, options: _engine.TuneOptions) -> _engine.Step:
        problem = self.problem(shape)
        graph, weights = problem.graph, problem.parameters(self)
        self._constants += [weights[name] for name in problem.constants]
        late = max(min(shape.span, self._context) * 3 // 4 - shape.tokens, 0)
        first = (late - torch.arange(shape.batch, device=self._device) * 5) % (late + 1)
        examples = {"in0": self._some_tokens(shape.batch, shape.tokens), "in1": first, **weights}
        names = [spec.name for spec in graph.inputs]
        options.rules = rules_from(graph, [examples.get(x) for x in names], [x in weights for x in names])
        assert problem.module is not None
        tuned = tune(graph, problem.module, self._device, options)
        return _engine.Step(tuned, {name: tensor.data_ptr() for name, tensor in weights.items()})
