"""Graph convolution (Kipf and Welling, 2017)."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.base import GraphLayer, nodes_first, nodes_last
from graphnn.nn.projection import projection
from graphnn.ops import messages, propagate
from graphnn.ops.checks import check_rows
from graphnn.ops.degree import degree_power
from graphnn.ops.sparse_features import Features
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import require


class GCNConv(GraphLayer):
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
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        if isinstance(x, tuple | list):
            raise ValueError("GCNConv takes one node set; SAGEConv and GATConv take two")
        graph, x, _ = self.read(x, edge_index)
        if self.normalize and graph.is_bipartite:
            raise ValueError(f"GCNConv can normalise only within one node set, not on {graph}")
        h = nodes_first(self.lin(x))
        weight = _edge_weights(graph, edge_weight, h)
        if self.add_self_loops:
            if weight is None and self.improved:
                weight = h.new_ones(graph.num_edges, dtype=accumulator(h.dtype))
            if weight is not None:
                weight = _looped_weights(graph, weight, 2.0 if self.improved else 1.0)
            graph = graph.with_self_loops()
        if self.normalize:
            src_scale = dst_scale = _inverse_root_degree(graph, weight, h.dtype)
        else:
            src_scale, dst_scale = h.new_ones(graph.num_src), h.new_ones(graph.num_dst)
        bias = self.bias if self.bias is None or h.dim() == 2 else self.bias.expand(h.shape[1:])
        out = propagate(
            graph,
            messages.normalized,
            self.aggr,
            src=(h, src_scale),
            dst=dst_scale,
            edge=weight,
            plus=bias,
        )
        return nodes_last(out)


def _edge_weights(graph: Graph, weight: Tensor | None, h: Tensor) -> Tensor | None:
    if weight is None:
        return None
    check_rows(graph, weight, "edge_weight", graph.num_edges, "edges")
    if weight.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"edge_weight must have one number per edge, not shape {list(weight.shape)}"
        )
    return weight.flatten().to(accumulator(h.dtype))


def _looped_weights(graph: Graph, weight: Tensor, fill: float) -> Tensor:
    """The weights on `graph.with_self_loops()`: a loop that was there keeps its own."""
    others, last_loop = graph.loops()
    own = torch.cat([weight.new_full((1,), fill), weight]).index_select(0, last_loop + 1)
    return torch.cat([weight.index_select(0, others), own])


def _inverse_root_degree(graph: Graph, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    if weight is None:
        return degree_power(graph, -0.5, dtype)
    degree = propagate(graph, messages.copy_edge, edge=weight)
    require(
        ~(degree < 0),
        "GCNConv needs degrees of at least 0, but the edge weights into a node have a negative sum",
    )
    is_zero = degree == 0
    return torch.where(is_zero, 0.0, torch.where(is_zero, 1.0, degree).rsqrt())
