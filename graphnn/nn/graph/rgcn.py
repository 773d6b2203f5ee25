"""The relational graph convolution of Schlichtkrull et al. (2018)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import embedding

from graphnn.graph import Graph
from graphnn.nn.graph.base import Channels, GraphLayer, dense, pair
from graphnn.ops import messages, propagate
from graphnn.ops.nodes.projection import project
from graphnn.ops.relational import by_relation, from_matrix_rows, relation_means, relations_of


class RGCNConv(GraphLayer):
    """x'_i = x_i @ root + b + sum over relations r of (aggr over r's edges (j, i) of x_j) @ W_r

    `num_bases` makes each W_r a mixture of shared matrices, and `num_blocks` block diagonal.
    `edge_type` defaults to the graph's own relations. Integer ids for x stand for one-hot rows,
    and None for the ids of all nodes. The edges may be in any order, whatever `is_sorted` says.

    Shapes: x [N, in_channels], or a pair for sources and targets; edge_type [E]
    -> [N, out_channels].
    """

    def __init__(
        self, in_channels: Channels, out_channels: int, num_relations: int,
        num_bases: int | None = None, num_blocks: int | None = None, aggr: str = "mean",
        root_weight: bool = True, is_sorted: bool = False, bias: bool = True, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(aggr, **options)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        src_channels, dst_channels = pair(in_channels)
        shape: tuple[int, ...] = (num_bases or num_relations, src_channels, out_channels)
        if num_blocks is not None:
            if num_bases is not None or src_channels % num_blocks or out_channels % num_blocks:
                raise ValueError("num_blocks must divide both widths, and excludes num_bases")
            shape = (shape[0], num_blocks, src_channels // num_blocks, out_channels // num_blocks)
        self.weight = Parameter(torch.empty(shape))
        self.comp = Parameter(torch.empty(num_relations, num_bases)) if num_bases else None
        self.root = Parameter(torch.empty(dst_channels, out_channels)) if root_weight else None
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def forward(
        self, x: Any, edge_index: Graph | Tensor, edge_type: Tensor | None = None
    ) -> Tensor:
        graph, src, dst = self.read(self._as_columns(x), edge_index)
        src, count = dense(src), self.num_relations
        relations = relations_of(graph, edge_type)
        weight = self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)
        own: Any = self.bias
        if self.root is not None and dst is not None:
            if dst.dtype.is_floating_point:
                own = project(dst, self.root.T, own)
            else:
                own = embedding(dense(dst)[:, 0], self.root) + (0 if own is None else own)
        message: Any = messages.Relational(weight)
        if not src.is_floating_point():  # each edge reads a row of its relation's matrix
            if self.num_blocks is not None:
                raise ValueError("num_blocks needs float features, not ids")
            rows = from_matrix_rows(graph, src[:, 0], relations, count, weight.shape[1])
            src, message = weight.flatten(0, 1), None
        elif src.dim() != 2:
            raise ValueError(f"RGCNConv takes [nodes, features], not shape {list(src.shape)}")
        send = self.sender(graph)
        if not self.reduction.is_linear:
            to_pairs, onward = by_relation(graph if message else rows, relations, count)
            pooled = send(to_pairs, messages.copy, self.reduction, src=src)
            return propagate(onward, message or messages.copy, src=pooled, plus=own)
        share = relation_means(graph, relations, count, src.dtype) if self.aggr == "mean" else None
        if message is None:
            message = messages.copy if share is None else messages.weighted
            return send(rows, message, src=src, edge=share, plus=own).to(src.dtype)
        return send(graph, message, src=src, edge=(relations, share), plus=own)

    def _as_columns(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            return self._as_columns(x[0]), None if x[1] is None else self._as_columns(x[1])
        if x is None:
            x = torch.arange(pair(self.in_channels)[0], device=self.weight.device)
        return x if x.dtype.is_floating_point or x.dim() != 1 else x.unsqueeze(1)
