"""The edge-network layer of Gilmer et al. (2017)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.graph.base import Channels, GraphLayer, Nodes, Size, dense, pair
from graphnn.nn.graph.projection import projection
from graphnn.ops.checks import check_rows
from graphnn.ops.edge_networks import edge_network


class NNConv(GraphLayer):
    """x'_i = W x_i + b + aggr over edges e = (j, i) of x_j @ nn(z_e)

    `nn` maps an edge's features to an in_channels x out_channels matrix. If it is built from
    torch's own row-by-row layers, the CPU runs it once per distinct edge vector.

    Shapes: x [N, in_channels], or a pair for sources and targets; edge_attr [E, ...]
    -> [N, out_channels].
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        nn: Callable[[Tensor], Tensor],
        aggr: str = "add",
        root_weight: bool = True,
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(aggr, **options)
        self.in_channels, self.out_channels, self.root_weight = (
            in_channels,
            out_channels,
            root_weight,
        )
        self.nn = nn
        self.lin = (
            projection(pair(in_channels)[1], out_channels, bias=False) if root_weight else None
        )
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def forward(
        self,
        x: Nodes,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        graph, src, dst = self.read(x, edge_index, size)
        if edge_attr is None:
            raise ValueError("NNConv needs edge_attr")
        check_rows(graph, edge_attr, "edge_attr", graph.num_edges, "edges")
        if src.dim() != 2:
            raise ValueError(
                f"NNConv takes features of shape [nodes, features], not {list(src.shape)}"
            )
        lin, own = self.lin, self.bias
        if lin is not None and dst is not None:
            own = lin(dst) if own is None else lin(dst) + own
        message, edge = edge_network(self.nn, edge_attr, (src.shape[1], self.out_channels))
        send = self.sender(graph)
        return send(graph, message, self.reduction, src=dense(src), edge=edge, plus=own)
