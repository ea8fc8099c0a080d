"""Records the operators that a problem's code runs, for the engine to learn from."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith._engine import OperatorCall, TensorSpec
from warpsmith.frontend.tracing import by_name
from warpsmith.judging.distinct import gives_distinct_indices
from warpsmith.judging.ties import leaves_ties_open
from warpsmith.tensors import DTYPES


def contiguous_spec(name: str, tensor: torch.Tensor) -> TensorSpec:
    strides = [math.prod(max(size, 1) for size in tensor.shape[d + 1 :]) for d in range(tensor.dim())]
    return TensorSpec(name, DTYPES[tensor.dtype], tensor.shape, strides)


def tensors_among(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor) and leaf.dtype in DTYPES]


def _operands(named: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in named.items():
        items = (
            [(f"{name}.{k}", x) for k, x in enumerate(value)] if isinstance(value, list | tuple) else [(name, value)]
        )
        yield from ((key, x) for key, x in items if isinstance(x, torch.Tensor) and x.dtype in DTYPES)


def _written(func: OpOverload, named: dict[str, Any]) -> list[torch.Tensor]:
    names = [formal.name for formal in func._schema.arguments if formal.alias_info and formal.alias_info.is_write]
    # Batch norm's schema does not admit that it updates its statistics.
    if named.get("training") and "momentum" in named:
        names += ["running_mean", "running_var"]
    return [] if torch.Tag.inplace_view in func.tags else tensors_among([named.get(name) for name in names])


def _check_shapes(name: str, named: dict[str, Any], result: Any) -> None:
    """The checks that a meta tensor is known to be spared."""
    if name == "convolution" and named["transposed"] and named["input"].shape[1] != named["weight"].shape[0]:
        raise ValueError("the input's channels are not the weight's")
    if name == "convolution" and 0 in result.shape[2:]:
        raise ValueError("the input is smaller than the kernel")
    has_source = name in ("index_copy", "index_reduce") and named["source"].dim() > 0
    if has_source and named["self"].index_select(named["dim"], named["index"]).shape != named["source"].shape:
        raise ValueError("the source does not fit the index")
    if name == "index_put" and named["self"].is_meta and all(i is None or i.itemsize > 1 for i in named["indices"]):
        named["values"].expand_as(torch.ops.aten.index(named["self"], named["indices"]))


class Watch(TorchDispatchMode):
    """Storages are numbered as they are met, and those of `inputs` first."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._storages: dict[int, tuple[int, torch.UntypedStorage]] = {}
        self.calls: list[OperatorCall] = []
        self.read: set[int] = set()
        self.written: set[int] = set()
        self.random: list[str] = []
        self.needs_answers = False  # whether the reference depends on what the candidate chose
        self._repeats = 1.0
        for tensor in inputs:
            self.number_of(tensor)

    @contextlib.contextmanager
    def repeating(self, times: float) -> Iterator[None]:
        """Each call meanwhile stands for so many."""
        outside, self._repeats = self._repeats, self._repeats * times
        try:
            yield
        finally:
            self._repeats = outside

    def number_of(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()  # held, or a later one would get its address
        return self._storages.setdefault(storage._cdata, (len(self._storages), storage))[0]

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, named = func.overloadpacket.__name__.rstrip("_"), by_name(func, args, kwargs or {})
        _check_shapes(name, named, result)
        operands, outputs = list(_operands(named)), tensors_among(result)
        reads = [self.number_of(tensor) for _, tensor in operands]
        scalars = {
            f.name for f in func._schema.arguments if any(t in str(f.type) for t in ("number", "float", "Tensor"))
        }
        self.calls.append(
            OperatorCall(
                name,
                [contiguous_spec(*operand) for operand in operands],
                [contiguous_spec("", tensor) for tensor in outputs],
                named["dim"] if type(named.get("dim")) is int else None,
                func.is_view,
                reads,
                [self.number_of(tensor) for tensor in outputs],
                [float(value) for key, value in named.items() if key in scalars and type(value) in (int, float)],
                [key for key, value in named.items() if type(value) in (bool, int, str) and value],
                self._repeats,
            )
        )
        self.read.update(reads)
        self.written.update(map(self.number_of, _written(func, named)))
        self.needs_answers |= leaves_ties_open(func, named) or gives_distinct_indices(func)
        if name.startswith(("rand", "bernoulli", "normal", "uniform", "multinomial", "native_dropout")):
            self.random.append(name)
        return result
