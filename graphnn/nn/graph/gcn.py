"""Graph convolution (Kipf and Welling, 2017), and deep and light forms of it."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from graphnn.graph import Graph
from graphnn.graph.sampling.subgraph import Subgraph
from graphnn.nn.graph.base import GraphLayer, Nodes, dense, nodes_first, nodes_last
from graphnn.nn.graph.projection import projection
from graphnn.ops.adjacency import Adjacency, TinyAdjacency, adjacency
from graphnn.ops.mapped_sums import SparseMatrix, mapped_sums
from graphnn.ops.nodes.dropout import check_probability
from graphnn.ops.nodes.projection import blend_projected
from graphnn.ops.nodes.sparse_features import Features

_SCALABLE = ("sum", "add", "mean", "max", "min")  # a factor may be moved into their messages


def _with_whole_degrees(graph: Graph, edge_weight: Tensor | None, steps: int = 1) -> Graph:
    """The graph to normalise: a sample's outermost nodes have lost edges that still count.

    Steps that go beyond the sample would fade by those degrees, so they take it as it is.
    """
    if isinstance(graph, Subgraph) and edge_weight is None and steps <= graph.hops:
        return graph.block
    return graph


class _Smoothing(GraphLayer):
    normalize: bool

    def smoothing(
        self, graph: Graph, weight: Tensor | None, like: Tensor, loop_weight: float, steps: int = 1
    ) -> Adjacency | TinyAdjacency:
        """The matrix P that the layer multiplies by."""
        send = self.sender(graph, self.normalize and loop_weight > 0)
        graph = _with_whole_degrees(graph, weight, steps)
        return adjacency(graph, weight, like, self.normalize, loop_weight, send)


class GCNConv(_Smoothing):
    """x'_i = b + sum over edges (j, i) of w_ji / sqrt(d_j d_i) * W x_j, where d_i = sum_j w_ji

    A node without a self-loop gets one of weight 1, or 2 if `improved`. `cached` changes
    nothing, since a `Graph` keeps its own normalisation.

    Shapes: x [..., N, in_channels], edge_weight [E] -> [..., N, out_channels].
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if add_self_loops and not normalize:
            raise ValueError("GCNConv adds self-loops only when it normalises")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = projection(in_channels, out_channels, bias=False, is_glorot=True)
        self.bias = Parameter(torch.zeros(out_channels)) if bias else None

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph, x = self.read_one_set(x, edge_index)
        loop_weight, bias = self.add_self_loops * (1 + self.improved), self.bias
        if self.can_join(graph, x, edge_weight, [self.lin], bias):
            sparse = SparseMatrix(*self.smoothing(graph, edge_weight, dense(x), loop_weight)[:4])
            return mapped_sums(sparse, self.reduction, dense(x), bias, self.lin.weight)
        h = nodes_first(self.lin(x))
        smooth = self.smoothing(graph, edge_weight, h, loop_weight)
        plus = bias if bias is None or h.dim() == 2 else bias.expand(h.shape[1:])
        return nodes_last(smooth(h, self.reduction, plus=plus))


class GCN2Conv(_Smoothing):
    """x' = ((1 - alpha) P x + alpha x_0) ((1 - beta) I + beta W), with P as in `GCNConv`

    beta = log(theta / layer + 1), or 1 without them. Unless `shared_weights`, x_0 has a W of its
    own. This is the layer of GCNII (Chen et al., 2020).

    Shapes: x and x_0 [N, channels], edge_weight [E] -> [N, channels].
    """

    reductions = _SCALABLE

    def __init__(
        self, channels: int, alpha: float, theta: float | None = None, layer: int | None = None,
        shared_weights: bool = True, cached: bool = False, add_self_loops: bool = True,
        normalize: bool = True, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        if (theta is None) != (layer is None):
            raise ValueError("GCN2Conv takes theta and layer together")
        self.channels, self.alpha, self.cached = channels, alpha, cached
        self.beta = 1.0 if theta is None or layer is None else math.log(theta / layer + 1)
        self.add_self_loops, self.normalize = add_self_loops, normalize
        self.weight1 = Parameter(torch.empty(channels, channels))
        self.weight2 = None if shared_weights else Parameter(torch.empty(channels, channels))
        self.reset_parameters()

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph, _ = self.read_one_set(x, edge_index)
        smooth = self.smoothing(graph, edge_weight, x, self.add_self_loops)
        alpha, beta = self.alpha, self.beta
        start = x_0 if x_0.shape[0] == graph.num_dst else x_0[: graph.num_dst]
        if self.weight2 is None:
            return blend_projected(
                smooth.blend(x, start, alpha, self.reduction), self.weight1, beta
            )
        spread = blend_projected(smooth.times(1 - alpha)(x, self.reduction), self.weight1, beta)
        return spread + blend_projected(alpha * start, self.weight2, beta)


class APPNP(_Smoothing):
    """h = (1 - alpha) P h + alpha x, repeated `K` times from h = x, with P as in `GCNConv`

    `dropout` is on the entries of P. Gasteiger, Bojchevski and Guennemann (2019).

    Shapes: x [..., N, F], edge_weight [E] -> [..., N, F].
    """

    reductions = _SCALABLE

    def __init__(
        self, K: int, alpha: float, dropout: float = 0.0, cached: bool = False,
        add_self_loops: bool = True, normalize: bool = True, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        check_probability(dropout)
        self.K, self.alpha, self.dropout, self.cached = K, alpha, dropout, cached
        self.add_self_loops, self.normalize = add_self_loops, normalize

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph, x = self.read_one_set(x, edge_index)
        if graph.is_bipartite:
            raise ValueError(f"APPNP repeats its step within one node set, so not on {graph}")
        h = nodes_first(dense(x))
        smooth = self.smoothing(graph, edge_weight, h, self.add_self_loops, self.K)
        smooth, start = smooth.times(1 - self.alpha), self.alpha * h
        for _ in range(self.K):
            step = smooth.thinned(self.dropout) if self.training and self.dropout else smooth
            h = step(h, self.reduction, plus=start)
        return nodes_last(h)

    def extra_repr(self) -> str:
        return f"K={self.K}, alpha={self.alpha}"


class LGConv(_Smoothing):
    """x'_i = sum over edges (j, i) of w_ji / sqrt(d_j d_i) * x_j, where d_i = sum_j w_ji

    The layer of LightGCN (He et al., 2020), which has no weights and adds no self-loops.

    Shapes: x [..., N, F], edge_weight [E] -> [..., N, F].
    """

    def __init__(self, normalize: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.normalize = normalize

    def forward(
        self, x: Nodes, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph, src, _ = self.read(x, edge_index)
        h = nodes_first(dense(src))
        return nodes_last(self.smoothing(graph, edge_weight, h, 0)(h, self.reduction))
