"""One step of a Transformers model as a problem for the compiler: see `Step` in src/apps/generate/decoder.h."""

from typing import Any

import torch
from torch import nn

from warpsmith import _engine
from warpsmith._engine import Unsupported
from warpsmith.frontend.tracing import fake_tensor, new_fake_mode
from warpsmith.generation.attention import CACHE_TYPE, PAST, Past
from warpsmith.generation.loading import context_of, reading
from warpsmith.generation.precision import WideActivations
from warpsmith.problems.problem import Problem, from_callable
from warpsmith.tuning.running import rules_from, tune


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
            self._rows = self._cache_rows()

    def _cache_rows(self) -> list[torch.Size]:
        """What one position takes of each cache."""
        pasts = [Past(torch.arange(2, device=self._device)[None], 2, None, []) for _ in range(2)]
        try:
            logits = [self._logits(x.positions.new_tensor([[first, 0]]), x) for first, x in enumerate(pasts)]
            if not pasts[0].seen or not torch.equal(*(each.nan_to_num() for each in logits)):
                raise Unsupported("it has layers with a state other than attention's keys and values")
        except Unsupported as error:
            raise Unsupported(f"{self._name}: {type(self.model).__name__} is not supported: {error}") from None
        return [each[0, :, 0].shape for each in pasts[0].seen]

    def _logits(self, tokens: torch.Tensor, past: Past) -> torch.Tensor:
        if any(hasattr(module, "num_experts") and hasattr(module, "has_gate") for module in self.model.modules()):
            # As Transformers' own `generate` does.
            self.model.set_experts_implementation(
                "batched_mm" if tokens.shape[1] == 1 or past.caches is None else "grouped_mm"
            )
        before = PAST.set(past)
        try:
            with WideActivations(one_row=tokens.numel() == 1):
                # Without a mask of padding, Transformers looks in the positions for several sequences in one row.
                given = {"attention_mask": torch.ones_like(tokens), "use_cache": False, "logits_to_keep": 1}
                # The padding of a prompt's last block may pass the last position that has an embedding.
                result = self.model(tokens, position_ids=past.positions.clamp(max=self._context - 1), **given)
        finally:
            PAST.reset(before)
        logits: torch.Tensor = result.logits[:, -1].float()
        return logits

    def forward(self, tokens: torch.Tensor, first: torch.Tensor, *caches: torch.Tensor) -> torch.Tensor | None:
        positions = first[:, None] + torch.arange(tokens.shape[1], device=first.device)
        logits = self._logits(tokens, Past(positions, caches[0].shape[2], iter(caches), []))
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
        vocabulary = len(self.model.get_input_embeddings().weight)
        tokens = torch.arange(1, 1 + shape.batch * shape.tokens, device=self._device) * 7919 % vocabulary
        late = max(min(shape.span, self._context) * 3 // 4 - shape.tokens, 0)
        first = (late - torch.arange(shape.batch, device=self._device) * 5) % (late + 1)
        examples = {"in0": tokens.view(shape.batch, -1), "in1": first, **weights}
        names = [spec.name for spec in graph.inputs]
        options.rules = rules_from(graph, [examples.get(x) for x in names], [x in weights for x in names])
        assert problem.module is not None
        tuned = tune(graph, problem.module, self._device, options)
        return _engine.Step(tuned, {name: tensor.data_ptr() for name, tensor in weights.items()})
