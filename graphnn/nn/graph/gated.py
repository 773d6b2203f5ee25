"""Layers whose message is a value times a learned gate."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear
from torch.nn.functional import softplus

from graphnn.graph import Graph
from graphnn.nn.graph.base import Channels, GraphLayer, Nodes, pair
from graphnn.nn.graph.projection import LazyLinear, linear
from graphnn.ops.nodes.projection import project


class ResGatedGraphConv(GraphLayer):
    """x'_i = W_skip x_i + b + sum over edges (j, i) of act(W_key x_i + W_query x_j) * W_value x_j

    From Bresson and Laurent (2017). With `edge_dim`, the edge's features follow each x in the sum.

    Shapes: x [N, in_channels], or a pair; edge_attr [E, edge_dim] -> [N, out_channels].
    """

    def __init__(
        self, in_channels: Channels, out_channels: int,
        act: Callable[[Tensor], Tensor] = torch.sigmoid, edge_dim: int | None = None,
        root_weight: bool = True, bias: bool = True, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.act, self.edge_dim = act, edge_dim
        src_width, dst_width = (
            -1 if -1 in (width, edge_dim) else width + (edge_dim or 0)
            for width in pair(in_channels)
        )
        self.lin_key = linear(dst_width, out_channels)
        self.lin_query, self.lin_value = (linear(src_width, out_channels) for _ in range(2))
        self.lin_skip = linear(pair(in_channels)[1], out_channels, False) if root_weight else None
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def forward(
        self, x: Nodes, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        graph, src, dst = self.read_both(x, edge_index)
        edge = self.read_edge_features(graph, edge_attr, self.edge_dim)
        if isinstance(self.lin_key, LazyLinear) or isinstance(self.lin_query, LazyLinear):
            self.message(src[:0], dst[:0], None if edge is None else edge[:0])
        if isinstance(self.lin_skip, LazyLinear):
            self.lin_skip(dst[:0])
        own = self.bias
        if self.lin_skip is not None:
            own = project(dst, self.lin_skip.weight, own)  # type: ignore[assignment]
        send = self.sender(graph)
        return send(graph, self.message, self.reduction, src=src, dst=dst, edge=edge, plus=own)

    def message(self, x_j: Tensor, x_i: Tensor, z: Tensor | None) -> Tensor:
        if z is not None:
            x_j, x_i = torch.cat([x_j, z], -1), torch.cat([x_i, z], -1)
        return self.act(self.lin_key(x_i) + self.lin_query(x_j)) * self.lin_value(x_j)


class CGConv(GraphLayer):
    """x'_i = x_i + sum over edges e = (j, i) of sigmoid(W_f h + b_f) * softplus(W_s h + b_s)

    Here h = [x_i, x_j, z_e]; from Xie and Grossman (2018). `batch_norm` normalises the sum.

    Shapes: x [N, channels], or a pair; edge_attr [E, dim] -> [N, the targets' channels].
    """

    def __init__(
        self, channels: Channels, dim: int = 0, aggr: str = "add", batch_norm: bool = False,
        bias: bool = True, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(aggr, **options)
        self.channels, self.dim, width = channels, dim, pair(channels)[1]
        self.lin_f, self.lin_s = (Linear(sum(pair(channels)) + dim, width, bias) for _ in range(2))
        self.bn = torch.nn.BatchNorm1d(width) if batch_norm else torch.nn.Identity()

    def forward(
        self, x: Nodes, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        graph, src, dst = self.read_both(x, edge_index)
        edge = self.read_edge_features(graph, edge_attr, self.dim)
        send = self.sender(graph)
        return dst + self.bn(send(graph, self.message, self.reduction, src=src, dst=dst, edge=edge))

    def message(self, x_j: Tensor, x_i: Tensor, z: Tensor | None) -> Tensor:
        h = torch.cat([x_i, x_j] if z is None else [x_i, x_j, z], -1)
        return self.lin_f(h).sigmoid() * softplus(self.lin_s(h))
