"""Linear recurrences, written step by step. Tokens lie along the first axis, then the batch and the heads."""

import torch
from torch._higher_order_ops.scan import scan


def outer(k, v):
    return k[..., :, None] * v[..., None, :]


def read(q, state):
    return torch.einsum("bhk,bhkv->bhv", q, state)


def linear_attention(state, q, k, v, g, beta):
    state = state + outer(k, v)
    return state, read(q, state)


def gla(state, q, k, v, g, beta):
    state = state * g.exp()[..., None] + outer(k, v)
    return state, (q[..., None] * state).sum(-2)


def mamba2(state, q, k, v, g, beta):
    """The heads share their keys and queries, and the state lies the other way round."""
    state = state.mT * g[..., :1, None].exp() + torch.einsum("bh,bn,bhp->bhpn", beta, k[:, 0], v)
    return state.mT.contiguous(), torch.einsum("bhpn,bn->bhp", state, q[:, 0]) + v


def gated_delta(state, q, k, v, g, beta):
    state = state * g[..., :1, None].exp()
    state = state + outer(k, (v - (state * k[..., None]).sum(-2)) * beta[..., None])
    return state, read(q * 0.25, state)


def kimi_delta(state, q, k, v, g, beta):
    state = state * g.exp()[..., None]
    state = state + (beta[..., None] * k)[..., None] @ (v - read(k, state))[..., None, :]
    return state, read(q, state)


def rwkv6(state, q, k, v, g, beta):
    return g.exp()[..., None] * state + outer(k, v), read(q, state + outer(k, v) * 0.5).tanh()


def rwkv7(state, q, k, v, g, beta):
    state = state * g.exp()[..., None] - outer(k * beta[..., None], read(k, state)) / 2 + outer(q.flip(-1), v)
    return state, read(q, state)


def delta_product(state, q, k, v, g, beta):
    for key in (k, k.flip(-1)):
        state = state - outer(key, read(key, state) - v) * beta[..., None, None]
    return state, read(q, state)


STEPS = [linear_attention, gla, mamba2, gated_delta, kimi_delta, rwkv6, rwkv7, delta_product]


def by_scan(step, **options):
    return lambda state, *tokens: scan(lambda state, token: step(state, *token), state, tokens, **options)


def by_python(step):
    def function(state, *tokens):
        outputs = []
        for token in zip(*tokens, strict=True):
            state, output = step(state, *token)
            outputs.append(output)
        return state, torch.stack(outputs)

    return function


def inputs_for(tokens, batch=1, heads=2, keys=16, values=8):
    """The state, then q, k, v, the logarithm of the decay, and beta."""
    q, k, g = (torch.randn(tokens, batch, heads, keys) for _ in range(3))
    v, beta = torch.randn(tokens, batch, heads, values), torch.rand(tokens, batch, heads)
    return [torch.randn(batch, heads, keys, values), q, torch.nn.functional.normalize(k, dim=-1), v, -g.abs() / 8, beta]
