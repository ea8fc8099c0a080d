"""Layers that take the place of PyTorch Geometric's of the same names, and load their state dicts."""

import math
from typing import Any

import torch
from torch import nn

from warpsmith._engine import InputError
from warpsmith.sparse.edges import Edges
from warpsmith.sparse.matrix import Matrix, multiply
from warpsmith.sparse.pattern import Pattern, Values, require_floats, untraced

__all__ = ["GATv2Conv", "GCNConv", "TransformerConv"]

Channels = int | tuple[int, int]
Features = torch.Tensor | tuple[torch.Tensor, torch.Tensor]


class _Layer(nn.Module):
    def reset_parameters(self) -> None:
        for child in self.children():
            assert isinstance(child, nn.Linear)
            child.reset_parameters()
        if (bias := getattr(self, "bias", None)) is not None:
            nn.init.zeros_(bias)


class GCNConv(_Layer):
    """The graph convolution of Kipf and Welling. The normalized graph is kept whatever `cached` says, but is made
    again if the edges change."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if add_self_loops and not normalize:
            raise InputError("GCNConv adds self-loops only while it normalizes")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = _linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    @untraced
    def forward(
        self, x: torch.Tensor, edge_index: torch.Tensor, edge_weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        _require_nodes(x)
        matrix = self._matrix(Edges.of(edge_index), len(x), edge_weight, torch.promote_types(x.dtype, torch.float32))
        # The two matmuls commute, and the sparse one costs less on the narrower side.
        if x.shape[1] >= self.out_channels:
            return multiply(matrix, self.lin(x), self.bias)
        result: torch.Tensor = self.lin(multiply(matrix, x))
        return result if self.bias is None else result + self.bias.to(result.dtype)

    def _matrix(self, edges: Edges, nodes: int, weights: torch.Tensor | None, dtype: torch.dtype) -> Matrix:
        pattern, places = edges.pattern(nodes, nodes, self.add_self_loops)

        def matrix_of(values: torch.Tensor) -> Matrix:
            matrix = Matrix._of(pattern, Values(values))
            if not self.normalize:
                return matrix
            degrees = multiply(matrix, values.new_ones(nodes))
            scales = torch.where(degrees == 0, 0, torch.where(degrees == 0, 1, degrees).rsqrt())
            return matrix.with_values(scales[pattern.rows_of_entries()] * values * scales[pattern.array(1)])

        if weights is None:
            key = (pattern, self.normalize, dtype)
            kept: Matrix = edges.made(
                key, lambda: matrix_of(torch.ones(pattern.entries, dtype=dtype, device=pattern.device))
            )
            return kept
        require_floats("edge_weight", weights)
        if weights.shape != edges.index.shape[1:]:
            raise InputError(
                f"there are {edges.index.shape[1]} edges, but edge_weight has the shape {list(weights.shape)}"
            )

        def weighted(given: torch.Tensor) -> Matrix:
            return matrix_of(torch.cat([given, given.new_full([1], 2 if self.improved else 1)]).to(dtype)[places])

        if weights.requires_grad and torch.is_grad_enabled():
            return weighted(weights)
        held = edges.made("weights", lambda: [None])
        if held[0] is None or held[0].tensor is not weights:
            held[0] = Values(weights)
        derived: Matrix = held[0].derived((pattern, self.normalize, self.improved, dtype), weighted)
        return derived


class _AttentionLayer(_Layer):
    def __init__(
        self, in_channels: Channels, out_channels: int, heads: int, concat: bool, dropout: float, edge_dim: int | None
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.heads, self.concat = in_channels, out_channels, heads, concat
        self.dropout, self.edge_dim = dropout, edge_dim

    def _by_heads(self, linear: Any, rows: torch.Tensor) -> Any:
        return linear(rows).unflatten(1, (self.heads, self.out_channels))

    def _edge_features(self, edge_index: torch.Tensor, edge_attr: torch.Tensor | None) -> torch.Tensor:
        if self.edge_dim is None or edge_attr is None:
            raise InputError("a layer takes edge_attr if it was made with edge_dim, and only then")
        require_floats("edge_attr", edge_attr)
        if edge_attr.dim() not in (1, 2) or len(edge_attr) != edge_index.shape[1]:
            shape = list(edge_attr.shape)
            raise InputError(f"there are {edge_index.shape[1]} edges, but edge_attr has the shape {shape}")
        return edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr

    def _attend(self, pattern: Pattern, name: str, *operands: torch.Tensor | None, **options: float) -> torch.Tensor:
        """The first operand holds the edges' features, if they have any."""
        options["dropout"] = float(self.dropout if self.training else 0)
        out: torch.Tensor = _Attention.apply(pattern, name, options, *operands)
        return out.flatten(1) if self.concat else out.mean(1)


class GATv2Conv(_AttentionLayer):
    """The graph attention of Brody, Alon and Yahav."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | torch.Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim)
        self.negative_slope, self.add_self_loops, self.fill_value = negative_slope, add_self_loops, fill_value
        sources, targets = _pair(in_channels)
        width = out_channels * (heads if concat else 1)
        self.lin_l = _linear(sources, heads * out_channels, bias, glorot=True)
        self.lin_r = self.lin_l if share_weights else _linear(targets, heads * out_channels, bias, glorot=True)
        self.att = nn.Parameter(torch.empty(1, heads, out_channels))
        self.lin_edge = None if edge_dim is None else _linear(edge_dim, heads * out_channels, bias=False, glorot=True)
        self.res = _linear(targets, width, bias=False, glorot=True) if residual else None
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None
        _glorot(self.att)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        _glorot(self.att)

    @untraced
    def forward(self, x: Features, edge_index: torch.Tensor, edge_attr: torch.Tensor | None = None) -> torch.Tensor:
        sources, targets = _features(x)
        source = self._by_heads(self.lin_l, sources)
        shared = self.lin_r is self.lin_l and targets is sources
        target = source if shared else self._by_heads(self.lin_r, targets)
        pattern, places = Edges.of(edge_index).pattern(len(sources), len(targets), self.add_self_loops)
        features = None
        if edge_attr is not None:
            features = self._edge_features(edge_index, edge_attr)
            if self.add_self_loops:
                features, places = _with_loops(features, edge_index, pattern, places, self.fill_value)
            features = self._by_heads(self.lin_edge, features[places])
        weight = self.att.view(self.heads, self.out_channels)
        out = self._attend(pattern, "gatv2", features, source, target, weight, slope=float(self.negative_slope))
        if self.res is not None:
            out = out + self.res(targets)
        return out if self.bias is None else out + self.bias


class TransformerConv(_AttentionLayer):
    """The graph transformer of Shi and others."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim)
        self.beta, self.root_weight = beta and root_weight, root_weight
        sources, targets = _pair(in_channels)
        width = out_channels * (heads if concat else 1)
        self.lin_key = _linear(sources, heads * out_channels, bias)
        self.lin_query = _linear(targets, heads * out_channels, bias)
        self.lin_value = _linear(sources, heads * out_channels, bias)
        self.lin_edge = None if edge_dim is None else _linear(edge_dim, heads * out_channels, bias=False)
        self.lin_skip = _linear(targets, width, bias)
        self.lin_beta = _linear(3 * width, 1, bias=False) if self.beta else None

    @untraced
    def forward(self, x: Features, edge_index: torch.Tensor, edge_attr: torch.Tensor | None = None) -> torch.Tensor:
        sources, targets = _features(x)
        query = self._by_heads(self.lin_query, targets)
        key, value = self._by_heads(self.lin_key, sources), self._by_heads(self.lin_value, sources)
        pattern, places = Edges.of(edge_index).pattern(len(sources), len(targets), self_loops=False)
        features = None
        if edge_attr is not None or self.lin_edge is not None:
            features = self._by_heads(self.lin_edge, self._edge_features(edge_index, edge_attr)[places])
        out = self._attend(pattern, "transformer", features, query, key, value)
        if not self.root_weight:
            return out
        root: torch.Tensor = self.lin_skip(targets)
        if self.lin_beta is None:
            return out + root
        share: torch.Tensor = self.lin_beta(torch.cat([out, root, out - root], -1)).sigmoid()
        return share * root + (1 - share) * out


# The engine's operands, and the order in which it gives their gradients.
_OPERANDS = {"gatv2": ("source", "target", "weight"), "transformer": ("query", "key", "value")}
_GRADIENTS = {"gatv2": (2, 0, 1), "transformer": (0, 1, 2)}
_FILLS = {"add": "sum", "sum": "sum", "mean": "mean", "min": "amin", "max": "amax", "mul": "prod"}


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, name: str, options: dict[str, Any], edge: torch.Tensor | None, *tensors: Any
    ) -> Any:
        seed = None
        if options["dropout"] != 0:
            seed = torch.randint(2**31 - 1, (), dtype=torch.int32, device=pattern.device)
        out, log_sum = pattern.run(
            name, dict(zip(_OPERANDS[name], tensors, strict=True), edge=edge, seed=seed), **options
        )
        ctx.call = pattern, name, options
        ctx.save_for_backward(*tensors, edge, seed, out, log_sum)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        pattern, name, options = ctx.call
        names = (*_OPERANDS[name], "edge", "seed", "out", "log_sum")
        operands = dict(zip(names, ctx.saved_tensors, strict=True), gradient=gradient)
        if (edge := operands["edge"]) is not None:
            operands["transposed_edge"] = edge[pattern.transposed[1]]
        found = pattern.run(f"{name}_gradient", operands, **options)
        return None, None, None, None if edge is None else found[-1], *(found[place] for place in _GRADIENTS[name])


def _with_loops(
    features: torch.Tensor,
    edge_index: torch.Tensor,
    pattern: Pattern,
    places: torch.Tensor,
    fill: float | torch.Tensor | str,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The edges' features and then those of each node's loop, and each entry's place among them."""
    loops = features.new_zeros(pattern.shape[0], features.shape[1])
    if isinstance(fill, str):
        if fill not in _FILLS:
            raise InputError(f"fill_value is a number, a tensor or one of {', '.join(_FILLS)}, not {fill!r}")
        others = edge_index[0] != edge_index[1]
        targets = edge_index[1, others, None].long().expand(-1, features.shape[1])
        loops = (loops + (fill == "mul")).scatter_reduce(0, targets, features[others], _FILLS[fill], include_self=False)
    else:
        loops = loops + torch.as_tensor(fill).to(features)
    rows = pattern.rows_of_entries()
    return torch.cat([features, loops]), torch.where(rows == pattern.array(1), len(features) + rows, places)


class _GlorotLinear(nn.Linear):
    def reset_parameters(self) -> None:
        super().reset_parameters()
        _glorot(self.weight)


class _LazyGlorotLinear(nn.LazyLinear):
    cls_to_become = _GlorotLinear

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if not self.has_uninitialized_params() and self.in_features != 0:
            _glorot(self.weight)


def _linear(inputs: int, outputs: int, bias: bool, glorot: bool = False) -> nn.Linear:
    """With -1 inputs, their number is taken from the first call or state dict."""
    if inputs < 0:
        return (_LazyGlorotLinear if glorot else nn.LazyLinear)(outputs, bias)
    return (_GlorotLinear if glorot else nn.Linear)(inputs, outputs, bias)


def _glorot(weight: torch.Tensor) -> None:
    bound = math.sqrt(6 / max(weight.shape[-2] + weight.shape[-1], 1))
    nn.init.uniform_(weight, -bound, bound)


def _pair(channels: Channels) -> tuple[int, int]:
    return (channels, channels) if isinstance(channels, int) else channels


def _features(x: Features) -> tuple[torch.Tensor, torch.Tensor]:
    sources, targets = x if isinstance(x, tuple | list) else (x, x)
    for nodes in (sources, targets):
        _require_nodes(nodes)
    return sources, targets


def _require_nodes(x: torch.Tensor) -> None:
    require_floats("x", x)
    if x.dim() != 2:
        raise InputError(f"x must have a row of features for each node, not the shape {list(x.shape)}")
