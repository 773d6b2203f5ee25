"""GraphSAGE (Hamilton, Ying and Leskovec, 2017)."""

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
from graphnn.nn.graph.projection import projection
from graphnn.ops import SparseFeatures, messages, propagate
from graphnn.ops.aggregation import Aggr


class SAGEConv(GraphLayer):
    """x'_i = W_l aggr over edges (j, i) of x_j + b + W_r x_i

    `project` first replaces x_j by relu(W x_j + c); `normalize` scales x'_i to length 1.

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
        lin_l, lin_r = self.lin_l, self.lin_r
        own = None if lin_r is None or dst is None else lin_r(dst)
        # W_l commutes with sums and means, so the narrower side of it can cross the edges.
        is_narrowed = isinstance(src, SparseFeatures) or (
            self.out_channels < src.shape[-1] and graph.num_src <= graph.num_dst
        )
        if is_narrowed and self.reduction.is_linear:
            h = nodes_first(lin_l(src, add_bias=False))
            plus = None if own is None else nodes_first(own)
            out = nodes_last(propagate(graph, messages.copy, self.reduction, src=h, plus=plus))
            if lin_l.bias is not None:
                out = out + lin_l.bias.to(out.dtype)
        else:
            h = propagate(graph, messages.copy, self.reduction, src=nodes_first(dense(src)))
            out = lin_l(nodes_last(h), plus=own)
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out
