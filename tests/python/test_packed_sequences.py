"""Packed sequences in `optimize`, against eager mode."""

from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import warpsmith
from support import assert_same, evaluate
from test_loops import LAYERS
from warpsmith._engine import InputError, Unsupported
from warpsmith.backend import FallbackWarning
from warpsmith.problems.examples import examples_of
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import from_callable

LENGTHS = [2, 5, 1, 4]


class Encoder(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor, lengths: Any) -> Any:
        packed, state = self.layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(packed, batch_first=True, padding_value=-2), state


def on_evaluator(model: nn.Module, *inputs: Any) -> Any:
    problem = from_callable(model, inputs)
    return problem.result_of(evaluate(problem.graph, *examples_of(problem, model)))


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_layers_take_packed_sequences_with_their_states(name: str) -> None:
    model, x = LAYERS[name](), torch.randn(5, 4, 6)
    unsorted = pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
    for inputs in ((unsorted,), (unsorted, model(unsorted)[1]), (pack_padded_sequence(x, [5, 3, 3, 1]),)):
        result = on_evaluator(model, *inputs)
        assert isinstance(result[0], PackedSequence)
        assert_same(result, model(*inputs), strides=False)


@pytest.mark.parametrize("lengths", [LENGTHS, torch.tensor(LENGTHS), torch.tensor(LENGTHS, dtype=torch.int32)])
@torch.no_grad()
def test_a_model_may_pack_and_pad(lengths: Any) -> None:
    model, x = Encoder(LAYERS["gru"]()), torch.randn(4, 7, 6)
    x[2, 1:] = torch.nan
    assert_same(on_evaluator(model, x, lengths), model(x, lengths), strides=False)


def test_the_kernels_are_for_the_examples_lengths(tmp_path: Path) -> None:
    model, x, lengths = Encoder(nn.LSTM(6, 8, bidirectional=True)), torch.randn(4, 5, 6), torch.tensor(LENGTHS)
    fast = warpsmith.optimize(model, (x, lengths), fallback=False)
    assert fast.verdict.accepted and "\nloop " in fast.schedule
    x.requires_grad_()
    ours, theirs = fast(x, lengths), model(x, lengths)
    assert_same(ours, theirs, strides=False)
    assert_same(*(torch.autograd.grad(y[0][0].square().sum() + y[1][1].sum(), x) for y in (ours, theirs)))
    lengths[0] = 3
    with pytest.warns(FallbackWarning, match="in1 has others"):
        assert_same(fast(x, lengths), model(x, lengths))
    with pytest.raises(Unsupported, match="lengths"):
        fast.export(tmp_path)


@torch.no_grad()
def test_a_packed_argument_may_have_another_order_or_size() -> None:
    model, x = nn.GRU(6, 8), torch.randn(5, 4, 6)
    given = [pack_padded_sequence(x, each, enforce_sorted=False) for each in (LENGTHS, LENGTHS[::-1], [5, 5, 5, 1])]
    fast = warpsmith.optimize(model, (given[0],), fallback=False)
    assert_same(fast(given[1]), model(given[1]))
    with pytest.warns(FallbackWarning, match="lengths"):
        assert_same(fast(given[2]), model(given[2]))


def test_the_masked_operator_has_the_gradients_of_packed_sequences() -> None:
    layer, x = nn.LSTM(6, 8, 2, bidirectional=True).double(), torch.randn(5, 4, 6).double().requires_grad_()
    states, mask = [torch.randn(4, 4, 8).double() for _ in "hc"], torch.arange(5)[:, None] < torch.tensor(LENGTHS)
    operands = ("lstm", x, states, list(layer.parameters()), True, 2, True, mask)
    ours = torch.ops.warpsmith.recurrent(*operands)[2]
    _, (_, theirs) = layer(pack_padded_sequence(x, LENGTHS, enforce_sorted=False), states)
    assert_same(*([y, torch.autograd.grad(y.sum(), [x, *layer.parameters()])] for y in (ours, theirs)), strides=False)


def test_a_file_gives_its_lengths(tmp_path: Path) -> None:
    (path := tmp_path / "problem.py").write_text(
        "import torch\nfrom torch.nn.utils.rnn import pack_padded_sequence as pack\n"
        "class Model(torch.nn.Module):\n    def forward(self, x, n): return pack(x, n - 1).data\n"
        "def get_inputs(): return [torch.randn(5, 2, 3), torch.tensor([5, 3])]\n"
    )
    assert load_problem(path).graph.outputs[0].shape == [6, 3]


def test_lengths_from_other_data_are_refused() -> None:
    with pytest.raises(InputError, match="lengths of packed sequences must come from"):
        from_callable(lambda x: pack_padded_sequence(x, (x[..., 0] > 0).sum(0)).data, torch.ones(5, 2, 3))
