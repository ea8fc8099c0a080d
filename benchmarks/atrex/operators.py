"""The operators of a checkout of Atrex-Bench, at their own shapes or at ones that the simulator can run."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rewritten import REWRITTEN, TRIMMED

from warpsmith.suite.atrex import atrex_operators, importance_of, portable_source

Function = Callable[..., Any]

# In place of the arguments of these names. The lengths fill no tile or chunk, and the sequences are uneven.
_SMALL: dict[str, Any] = {
    **dict.fromkeys(("token_count", "num_tokens", "total_tokens", "rows", "seq_len", "m"), 70),
    **dict.fromkeys(("hidden_size", "intermediate_size", "out_features", "n", "k"), 256),
    **dict.fromkeys(("num_heads", "num_query_heads", "head_num", "num_v_heads", "nhead"), 4),
    **dict.fromkeys(("num_kv_heads", "kv_head_num", "num_q_heads", "num_k_heads", "state_count", "top_k"), 2),
    **dict.fromkeys(("key_dim", "value_dim", "dim"), 32),
    "seq_lens": [70, 5, 33],
    "num_seqs": 3,
    "ctx_len": 40,
    "num_experts": 8,
}
_SMALL_SHAPES = {"reshape_and_cache": [70, 2, 32], "layer_norm": [70, 256], "silu_and_mul": [70, 256]}


@dataclass(frozen=True)
class Case:
    """An operator at one shape."""

    folder: Path
    key: str
    weight: float  # of the operator
    settings: dict[str, Any]
    sizes: dict[str, Any]

    @property
    def operator(self) -> str:
        return self.folder.name

    @property
    def name(self) -> str:
        return f"{self.operator}/{self.key}"

    def small(self) -> "Case":
        small = _SMALL | {"shape": _SMALL_SHAPES.get(self.operator)}
        settings, sizes = ({k: small.get(k, v) for k, v in given.items()} for given in (self.settings, self.sizes))
        return Case(self.folder, "small", self.weight, settings, sizes)

    def work(self) -> tuple[dict[str, int], int]:
        """The suite's own count of the operations of each type, and of the bytes."""
        counts = json.loads((self.folder / "roofline.json").read_text())["shapes"][self.key]
        return counts["semantic_W_flops"], counts["semantic_Q_read_bytes"] + counts["semantic_Q_write_bytes"]

    def inputs(self, device: str) -> dict[str, torch.Tensor]:
        torch.manual_seed(0)
        with torch.device(device):
            inputs = _defined_in(self.folder / "input.py")["_make_inputs"](**self.sizes)
            return _irregular(inputs) if self.key == "small" else inputs

    def reference(self) -> torch.nn.Module:
        return _defined_in(self.folder / "reference.py")["Reference"](**self.settings).eval()

    def traceable(self) -> Function:
        """What a compiler is given."""
        rewritten = REWRITTEN.get(self.operator)
        return functools.partial(rewritten, self.reference()) if rewritten else self.reference()

    def through(self, compiler: Callable[[Function], Function]) -> Function:
        """A function that must give what the reference gives."""
        function, reference, trim = compiler(self.traceable()), self.reference(), TRIMMED.get(self.operator)
        return (lambda **inputs: trim(reference, function(**inputs))) if trim else function


def _irregular(inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The suite's tables are in order, its lengths are equal, and its recurrences forget within a chunk. A function
    that ignored them would pass."""

    def shuffled(table: torch.Tensor) -> torch.Tensor:
        return torch.randperm(len(inputs["k_cache"]), dtype=table.dtype)[table]

    changes: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "block_table": shuffled,
        "block_tables": shuffled,
        "seq_lens": lambda x: x // (1 + torch.arange(len(x), dtype=x.dtype)),
        "seqused_k": lambda x: x + 9 * (torch.arange(len(x), dtype=x.dtype) % 2),
        "slot_mapping": lambda x: torch.randperm(len(x)) - 5,
        "key_cache": torch.randn_like,
        "initial_state_indices": lambda x: x + 1,
    }
    if "initial_state" in inputs:
        changes |= {"A_log": lambda x: x - 4, "g": lambda x: x / 64, "k": lambda x: x * 8, "w": lambda x: x * 8}
    return {name: changes[name](x) if name in changes else x for name, x in inputs.items()}


@functools.cache
def _defined_in(path: Path) -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(compile(portable_source(path), str(path), "exec"), names)
    return names


def cases_in(suite: Path) -> dict[str, list[Case]]:
    """By operator, the weightiest first."""
    cases = {}
    for folder in sorted(atrex_operators(suite), key=importance_of, reverse=True):
        weight, shapes = importance_of(folder), json.loads((folder / "shapes.json").read_text())
        cases[folder.name] = [
            Case(folder, key, weight, shape.get("init_kwargs") or {}, shape["input_kwargs"])
            for key, shape in shapes.items()
        ]
    return cases
