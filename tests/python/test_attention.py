"""Attention that reads only what is live, through torch.compile."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention
from torch.nn.attention.varlen import varlen_attn

from support import assert_same, compiled, first_schedule, on_evaluator
from warpsmith._engine import Error
from warpsmith.backend import parts

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


@pytest.fixture
def plans(monkeypatch):
    """The descriptions of those that the backend chooses."""
    logged = []
    monkeypatch.setattr(parts._log, "info", lambda *arguments: logged.append(arguments[-1]))
    return logged


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def launches(function, *arguments):
    lines = first_schedule(function, *arguments).splitlines()
    return [line.split()[1].partition("_")[0] for line in lines if line.startswith("launch ")]


def test_a_subnormal_weight_keeps_an_infinite_value_infinite():
    def attend(q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    # The key that outweighs the others by e^95 comes in a later tile than one infinity, and in the tile of another.
    q, k, v = torch.zeros(2, 16, 32), torch.zeros(2, 256, 32), torch.ones(2, 256, 32)
    q[..., 0], k[:, -1, 0], v[:, 0, 0], v[:, -2, 1] = 1, 95, math.inf, -math.inf
    assert launches(attend, q, k, v)[0] == "attention"
    assert compiled(attend)(q, k, v)[1, 0, :3].tolist() == [math.inf, -math.inf, 1]

    for gap in (88, 92):
        k[:, -1, 0], v = gap, torch.zeros_like(v)
        v[:, 0, 0], v[:, -2, 1] = 1e38, 1e38
        assert_same(compiled(attend)(q, k, v), attend(q, k, v))


def paged(q, key_pages, value_pages, table, length):
    k, v = (pages[table].flatten(1, 2).transpose(1, 2) for pages in (key_pages, value_pages))
    live = torch.arange(k.shape[2], device=q.device) < length[:, None]
    return F.scaled_dot_product_attention(q, k, v, live[:, None, None], enable_gqa=True)


def test_only_live_pages_are_read(device):
    q, pages = normal(3, 2, 1, 16), [normal(100, 16, 1, 16) for _ in range(2)]
    table, length = torch.randperm(96).view(3, 32), torch.tensor([40, 0, 512])
    table[2, 3] = -1
    expected, function = paged(q, *pages, table, length), compiled(paged)
    assert_same(function(q, *pages, table, length), expected, strides=False)
    pages[1][table[0, 16:]] = math.nan
    table[0, -1] = 1000
    assert_same(function(q, *pages, table, length), expected, strides=False)
    if device.type == "cpu":
        table[0, 2] = 100
        with pytest.raises(Error, match="trap"):
            function(q, *pages, table, length)


def test_a_single_query_for_each_head_reads_only_live_pages(device):
    q, pages = normal(2, 2, 1, 16), [normal(64, 16, 2, 16) for _ in range(2)]
    table, length = torch.randperm(64).view(2, 32), torch.tensor([40, 500])
    expected = paged(q, *pages, table, length)
    pages[1][table[0, 16:]] = math.nan
    assert_same(compiled(paged, dynamic=False)(q, *pages, table, length), expected, strides=False)


def test_layers_classify_their_mask_once():
    def layers(x, keys, length):
        live = torch.arange(512) < length[:, None, None, None]
        for k in keys.unbind():
            x = F.scaled_dot_product_attention(x, k.neg(), k.neg(), live)
        return x

    names = launches(layers, normal(2, 2, 4, 16), normal(3, 2, 2, 512, 16), torch.tensor([1, 2]))
    assert (names.count("classify"), names.count("attention")) == (1, 3)


def with_sinks(q, k, v, mask, sinks):
    scores = q @ k.mT * 0.25 + mask
    scores = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    return (scores - scores.max(-1, keepdim=True).values).softmax(-1)[..., :-1] @ v


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sinks_and_a_mask_of_the_types_minimum(device, dtype):
    hidden = torch.arange(300) < torch.tensor([[290], [300]])
    mask = torch.zeros(1, 1, 2, 300, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)
    arguments = [x.to(dtype) for x in (normal(1, 2, 2, 16), normal(1, 2, 300, 16), normal(1, 2, 300, 16))]
    arguments += [mask, normal(2).to(dtype)]
    assert launches(with_sinks, *(x.cpu() for x in arguments))[:2] == ["classify", "attention"]
    assert_same(compiled(with_sinks)(*arguments), with_sinks(*arguments))


def test_a_query_that_sees_only_a_faint_sink_gives_zeros(device):
    mask = torch.full((1, 1, 2, 20), -math.inf, dtype=torch.bfloat16)
    arguments = [x.bfloat16() for x in (normal(1, 2, 2, 16), normal(1, 2, 20, 16), normal(1, 2, 20, 16))]
    sinks = torch.tensor([-80.0, -200.0]).bfloat16()
    assert not compiled(with_sinks)(*arguments, mask, sinks).any()


def test_an_infinity_in_an_added_mask_is_not_skipped(device):
    mask = torch.zeros(1, 333, dtype=torch.bfloat16)
    mask[0, 3] = math.inf
    arguments = [x.bfloat16() for x in (normal(1, 1, 2, 16), normal(1, 1, 333, 16), normal(1, 1, 333, 16))]
    assert compiled(lambda q, k, v, mask: (q @ k.mT + mask).softmax(-1) @ v)(*arguments, mask).isnan().all()


def test_the_weights_of_sinks_are_kept():
    def weights(scores, sinks):
        return torch.cat([scores, sinks], -1).softmax(-1)

    scores, sinks = torch.randn(4, 20), torch.randn(4, 2)
    scores[0], sinks[1], sinks[2, 0], scores[3, 5] = -math.inf, -math.inf, 200, math.nan
    assert_same(on_evaluator(weights, scores, sinks), [weights(scores, sinks)])


@pytest.mark.parametrize("modified", [False, True])
def test_flex_attention(device, modified, plans):
    def attend(q, k, v, document, slopes):
        def visible(batch, head, i, j):
            return (document[i] == document[j]) & (i <= j)

        def capped(score, batch, head, i, j):
            return 5 * torch.tanh(score / 5) + slopes[head] * (i - j)

        mask = create_block_mask(visible, None, None, q.shape[2], k.shape[2], device=q.device)
        if not modified:
            return flex_attention(q, k, v, block_mask=mask, enable_gqa=True)
        result, more = flex_attention(q, k, v, capped, mask, enable_gqa=True, return_aux=AuxRequest(lse=True))
        return result * torch.sigmoid(more.lse - 1)[..., None].to(result.dtype)

    arguments = normal(1, 9, 2, 16).transpose(1, 2), normal(1, 1, 300, 16), normal(1, 1, 300, 16)
    arguments += (torch.arange(4, 304) // 10, torch.rand(2))
    assert_same(compiled(attend, dynamic=False)(*arguments), attend(*arguments))
    assert any("only live tiles" in plan for plan in plans)


@pytest.mark.parametrize("window", [(-1, -1), (20, 0)])
def test_variable_length_attention(device, window, plans):
    def attend(q, k, v, query_starts, key_starts):
        return varlen_attn(q, k, v, query_starts, key_starts, 7, 200, window_size=window)

    q, k, v = normal(12, 2, 16), normal(300, 2, 16), normal(300, 2, 16)
    starts = [0, 7, 7, 12], [0, 200, 230, 300]
    expected = []
    for queries, keys in zip(*(map(slice, each, each[1:]) for each in starts), strict=True):
        mask = torch.ones(len(q[queries]), len(k[keys]), dtype=torch.bool)
        if window[0] >= 0:
            diagonal = mask.shape[1] - mask.shape[0]
            mask = mask.tril(diagonal).triu(diagonal - window[0])
        operands = (x.transpose(0, 1) for x in (q[queries], k[keys], v[keys]))
        expected.append(F.scaled_dot_product_attention(*operands, mask).transpose(0, 1))
    arguments = q, k, v, *(torch.tensor(each, dtype=torch.int32) for each in starts)
    assert_same(compiled(attend, dynamic=False)(*arguments), torch.cat(expected))
    assert any("only live tiles" in plan for plan in plans)
    if device.type == "cuda":
        assert_same(attend(*arguments), torch.cat(expected))


def test_one_program_serves_tables_of_many_sizes(plans):
    function, pages = compiled(paged, dynamic=True), [normal(100, 16, 1, 16) for _ in range(2)]
    for batch, width in [(3, 24), (4, 19), (3, 31)]:
        table, length = torch.randint(100, (batch, width)), torch.randint(16 * width, (batch,))
        arguments = normal(batch, 2, 1, 16), *pages, table, length
        assert_same(function(*arguments), paged(*arguments), strides=False)
    assert not any("softmax" in plan for plan in plans), "a program was compiled for one size"
