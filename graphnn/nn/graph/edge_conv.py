"""The edge convolution of Wang et al. (2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.graph.base import GraphLayer, Nodes
from graphnn.ops.aggregation import Aggr


class EdgeConv(GraphLayer):
    """x'_i = max over edges (j, i) of nn([x_i, x_j - x_i])

    Shapes: x [N, F], or a pair for sources and targets -> [N, what `nn` makes of 2 F].
    """

    joins_reductions = True

    def __init__(self, nn: Callable[[Tensor], Tensor], aggr: Aggr = "max", **options: Any) -> None:
        super().__init__(aggr, **options)
        self.nn = nn

    def forward(self, x: Nodes, edge_index: Graph | Tensor) -> Tensor:
        graph, src, dst = self.read_both(x, edge_index)
        send = self.sender(graph)
        return send(graph, self.message, self.reduction, src=src, dst=dst)

    def message(self, x_j: Tensor, x_i: Tensor, edge: None) -> Tensor:
        return self.nn(torch.cat([x_i, x_j - x_i], -1))
