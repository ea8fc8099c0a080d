"""Packed sequences in a trace. Their shapes depend on their lengths, so a trace is for one set of those: the tensors
that hold them are real, and what is computed from them alone is computed at once."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith.frontend import recurrent


def batch_sizes_among(arguments: Any) -> dict[int, torch.Tensor]:
    """Those of packed sequences, by their places among the leaves."""
    sequences = pytree.tree_leaves(arguments, lambda x: isinstance(x, PackedSequence))
    wanted = {id(x.batch_sizes) for x in sequences if isinstance(x, PackedSequence) and not is_fake(x.batch_sizes)}
    return {n: x for n, x in enumerate(pytree.tree_leaves(arguments)) if id(x) in wanted}


class KnownLengths(TorchFunctionMode):
    """The code is to get `given`, which copies the example's tensors. With None, the mode only notices that it packs.
    Where it meets lengths that are not known, it raises, and `lacking` has the places of the trace's arguments on
    which they depend."""

    def __init__(self, example: Mapping[int, torch.Tensor] | None) -> None:
        super().__init__()
        self.given = None if example is None else {place: x.detach().clone() for place, x in example.items()}
        self.lacking: set[int] | None = None
        self._example, self._is_on = example or {}, example is not None
        self._known = {id(x): x for x in (self.given or {}).values()}

    @property
    def fault(self) -> str | None:
        is_kept = all(torch.equal(x, self._example[place]) for place, x in (self.given or {}).items())
        return None if is_kept else "it changes the lengths of packed sequences in place"

    def knows(self, x: Any) -> bool:
        return id(x) in self._known

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # as it is for the functions of PyTorch's control flow
            return func(*args, **kwargs)
        if func in (torch._pack_padded_sequence, torch._pad_packed_sequence) or recurrent.is_packed(func, args):
            if not self.knows(args[1]):
                self.lacking = _arguments_behind(args[1])
                raise ValueError("the lengths of packed sequences must come from inputs that are vectors")
            if func in recurrent.STAND_INS:
                return self._layers(func.__name__, *args)
            return (self._packed if func is torch._pack_padded_sequence else self._padded)(*args, **kwargs)
        if self._is_on and self._needs_only_known(func, pytree.tree_leaves((args, kwargs))):
            return self._at_once(func, *args, **kwargs)
        if self._is_on and func is torch.zeros:  # a layer's first state has a size that is a tensor
            args = pytree.tree_map(lambda x: self._at_once(int, x) if self.knows(x) else x, args)
        return func(*args, **kwargs)

    def _needs_only_known(self, func: Callable[..., Any], leaves: list[Any]) -> bool:
        if tensors := [x for x in leaves if isinstance(x, torch.Tensor)]:
            return all(map(self.knows, tensors)) and func is not torch.zeros
        has_floats = any(isinstance(x, float) or (isinstance(x, torch.dtype) and x.is_floating_point) for x in leaves)
        return func in (torch.tensor, torch.as_tensor, torch.arange) and not has_floats

    def _at_once(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            result = func(*args, **kwargs)
        self._known |= {id(x): x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)}
        return result

    def _packed(self, x: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """PyTorch's own operator, on the rows' numbers, says where each goes and names any fault."""

        def of_numbers() -> Any:
            numbers = torch.arange(x.shape[0] * x.shape[1], device="cpu").view(x.shape[:2])
            rows, batch_sizes = torch._pack_padded_sequence(numbers, lengths, batch_first)
            return rows.to(x.device), batch_sizes

        rows, batch_sizes = self._at_once(of_numbers)
        return x.flatten(0, 1)[rows], batch_sizes

    def _places(self, data: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, total_length: int) -> Any:
        """For each place of the padded form, its row of `data` and whether it has one; and then the lengths."""

        def of_numbers() -> Any:
            numbers = torch.arange(len(data), device="cpu")
            rows, lengths = torch._pad_packed_sequence(numbers, batch_sizes, batch_first, -1, total_length)
            return rows.clamp(min=0).to(data.device), (rows >= 0).to(data.device), lengths

        return self._at_once(of_numbers)

    def _padded(
        self, data: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, padding: float, total_length: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, is_there, lengths = self._places(data, batch_sizes, batch_first, total_length)
        return _spread(data, rows, is_there, padding), lengths

    def _layers(self, kind: str, data: torch.Tensor, batch_sizes: torch.Tensor, *rest: Any) -> Any:
        rows, is_there, lengths = self._places(data, batch_sizes, False, len(batch_sizes))
        x = _spread(data, rows, is_there, 0)
        arguments: Any = (x, *rest, False)  # with its steps first
        output, *last = recurrent.by_layers(recurrent.whole, kind, *arguments, mask=is_there)
        return self._packed(output, lengths, False)[0], *last


def _spread(data: torch.Tensor, rows: torch.Tensor, is_there: torch.Tensor, padding: float) -> torch.Tensor:
    return torch.where(is_there.view(*rows.shape, *[1] * (data.ndim - 1)), data[rows], data.new_full((), padding))


def _arguments_behind(x: torch.Tensor) -> set[int]:
    tracer: Any = get_proxy_mode().tracer  # type: ignore[union-attr]
    slot = get_proxy_slot(x, tracer, None)
    seen: set[fx.Node] = set()
    pending = [slot.proxy.node] if slot else []
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.all_input_nodes
    return {place for place, node in enumerate(tracer.graph.find_nodes(op="placeholder")) if node in seen}
