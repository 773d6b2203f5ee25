"""Layers that map a node with one matrix, and its neighbours with another."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.graph.base import (
    Channels,
    GraphLayer,
    Nodes,
    Size,
    dense,
    nodes_first,
    nodes_last,
    pair,
)
from graphnn.nn.graph.projection import Projection, is_plain_map, projection
from graphnn.ops import SparseFeatures, messages
from graphnn.ops.adjacency import edge_weights
from graphnn.ops.aggregation import Aggr
from graphnn.ops.mapped_sums import SparseMatrix, mapped_sums
from graphnn.ops.nodes.sparse_features import Features
from graphnn.ops.unused_nodes import with_used_sources


class _NeighboursAndSelf(GraphLayer):
    out_channels: int

    def mapped_neighbours(
        self,
        graph: Graph,
        src: Any,
        dst: Features | None,
        weight: Tensor | None,
        lin: Projection,
        lin_own: Projection | None,
    ) -> Tensor:
        """lin_own(dst_i) + lin(aggr over edges e = (j, i) of weight_e src_j)"""
        lin_own = None if dst is None else lin_own
        maps = [lin] if lin_own is None else [lin, lin_own]
        are_all_used = lin_own is not None and dst is src
        if (lin_own is None or dst is src) and self.can_join(graph, src, weight, maps, lin.bias):
            sparse, matrices = SparseMatrix(graph, weight=weight), [each.weight for each in maps]
            src = src if are_all_used else _used(graph, src)
            return mapped_sums(sparse, self.reduction, src, lin.bias, *matrices)
        own = None if lin_own is None else lin_own(dst)
        if self._maps_first(graph, src, lin):
            h = lin(src if are_all_used else _used(graph, src), add_bias=False)
            out = self._reduced(graph, h, weight, own)
            return out if lin.bias is None else out + lin.bias.to(out.dtype)
        h = self._reduced(graph, dense(src), weight)
        if own is None:
            return lin(h)
        # A hook must see the result of `lin` alone.
        return lin(h, plus=own) if is_plain_map(lin) else lin(h) + own

    def _maps_first(self, graph: Graph, src: Features, lin: Projection) -> bool:
        """`lin` commutes with sums and means, so the narrower side of it can cross the edges."""
        is_narrowed = isinstance(src, SparseFeatures) or (
            self.out_channels < src.shape[-1] and graph.num_src <= graph.num_dst
        )
        commutes = is_plain_map(lin) and self.reduction.is_linear and not self.has_message_hooks
        return is_narrowed and commutes

    def _reduced(
        self, graph: Graph, h: Tensor, weight: Tensor | None, plus: Tensor | None = None
    ) -> Tensor:
        send, message = self.sender(graph), messages.copy if weight is None else messages.scaled
        plus = None if plus is None else nodes_first(plus)
        out = send(graph, message, self.reduction, src=nodes_first(h), edge=weight, plus=plus)
        return nodes_last(out)


def _used(graph: Graph, src: Any) -> Any:
    if isinstance(src, SparseFeatures):
        return src
    return nodes_last(with_used_sources(graph, nodes_first(src)))


class SAGEConv(_NeighboursAndSelf):
    """x'_i = W_l aggr over edges (j, i) of x_j + b + W_r x_i

    `project` first replaces x_j by relu(W x_j + c); `normalize` scales x'_i to length 1. This is
    GraphSAGE (Hamilton, Ying and Leskovec, 2017).

    Shapes: x [..., N, in_channels], or a pair for sources and targets -> [..., N, out_channels].
    """

    joins_reductions = True

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: Aggr = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(aggr, **options)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        src_channels, dst_channels = pair(in_channels)
        if project and src_channels == -1:
            raise ValueError("SAGEConv needs in_channels to project")
        self.lin = projection(src_channels, src_channels) if project else None
        count = 1 if isinstance(aggr, str) or src_channels == -1 else len(aggr)
        self.lin_l = projection(count * src_channels, out_channels, bias)
        self.lin_r = projection(dst_channels, out_channels, bias=False) if root_weight else None

    def forward(self, x: Nodes, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        graph, src, dst = self.read(x, edge_index, size)
        if self.lin is not None:
            src = self.lin(src).relu()
        out = self.mapped_neighbours(graph, src, dst, None, self.lin_l, self.lin_r)
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out


class GraphConv(_NeighboursAndSelf):
    """x'_i = W_rel aggr over edges e = (j, i) of w_e x_j + b + W_root x_i

    From Morris et al. (2019).

    Shapes: x [..., N, in_channels], or a pair for sources and targets; edge_weight [E]
    -> [..., N, out_channels].
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: str = "add",
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(aggr, **options)
        self.in_channels, self.out_channels = in_channels, out_channels
        src_channels, dst_channels = pair(in_channels)
        self.lin_rel = projection(src_channels, out_channels, bias)
        self.lin_root = projection(dst_channels, out_channels, bias=False)

    def forward(
        self,
        x: Nodes,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        graph, src, dst = self.read(x, edge_index, size)
        weight = edge_weights(graph, edge_weight, src.dtype)
        return self.mapped_neighbours(graph, src, dst, weight, self.lin_rel, self.lin_root)
