"""Graph attention (Velickovic et al., 2018) and its second form (Brody, Alon and Yahav, 2022)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from graphnn.graph import Graph
from graphnn.nn.graph.attention import Attended, AttentionLayer, with_weights
from graphnn.nn.graph.base import Channels, Nodes, Size, pair
from graphnn.nn.graph.projection import Projection, glorot, projection
from graphnn.ops import messages, propagate
from graphnn.ops.nodes.heads import additive_attention, mapped_head_dots
from graphnn.ops.nodes.sparse_features import Features
from graphnn.runtime.transfers import sent


class _GraphAttention(AttentionLayer):
    def __init__(
        self, in_channels: Channels, out_channels: int, heads: int, concat: bool,
        negative_slope: float, dropout: float, add_self_loops: bool, edge_dim: int | None,
        fill_value: float | Tensor | str, bias: bool, residual: bool, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(out_channels, heads, concat, dropout, edge_dim, **options)
        self.in_channels, self.negative_slope, self.residual = in_channels, negative_slope, residual
        self.add_self_loops, self.fill_value = add_self_loops, fill_value
        self.lin_edge = None if edge_dim is None else self.to_heads(edge_dim)
        self.res = (
            projection(pair(in_channels)[1], self.out_width, False, is_glorot=True)
            if residual
            else None
        )
        self.bias = Parameter(torch.zeros(self.out_width)) if bias else None

    def to_heads(self, channels: int, bias: bool = False) -> Projection:
        return projection(channels, self.heads * self.out_channels, bias, is_glorot=True)

    def new_vector(self) -> Parameter:
        vector = Parameter(torch.empty(1, self.heads, self.out_channels))
        glorot(vector)
        return vector

    def own_term(self, dst: Features | None) -> Tensor | None:
        if self.res is None or dst is None:
            return self.bias
        return self.res(dst) if self.bias is None else self.res(dst) + self.bias

    def edges_with_loops(self, graph: Graph, edge_attr: Tensor | None) -> Tensor | None:
        """The edge features, with `fill_value` on any fresh self-loops."""
        edge_attr = self.read_edges(graph, edge_attr)
        if edge_attr is None or not (self.add_self_loops and graph.shared_ids):
            return edge_attr
        others, loops = graph.loops()[0], min(graph.num_src, graph.num_dst)
        edge_attr = edge_attr.index_select(0, others)
        if isinstance(self.fill_value, str):
            plain = graph.without_self_loops()
            fill = propagate(plain, messages.copy_edge, self.fill_value, edge=edge_attr)[:loops]
        elif isinstance(self.fill_value, int | float):
            fill = edge_attr.new_full((), self.fill_value)
        else:
            fill = sent(torch.as_tensor(self.fill_value, dtype=edge_attr.dtype), edge_attr.device)
        return torch.cat([edge_attr, fill.expand(loops, edge_attr.shape[1])])


class GATConv(_GraphAttention):
    """x'_i = b + sum over edges e = (j, i) of softmax_i(s_e) W x_j, for each head, where

        s_e = leaky_relu(a_src . W x_j + a_dst . W x_i + a_edge . W_edge z_e)

    Self-loops are added only where a target is also a source.

    Shapes: x [N, in_channels], or a pair for sources and targets; edge_attr [E, edge_dim]
    -> [N, heads * out_channels], or [N, out_channels] without `concat`.
    """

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
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            in_channels, out_channels, heads, concat, negative_slope, dropout,
            add_self_loops, edge_dim, fill_value, bias, residual, **options,
        )  # fmt: skip
        if isinstance(in_channels, int):
            self.lin = self.to_heads(in_channels)
        else:
            self.lin_src, self.lin_dst = (self.to_heads(channels) for channels in in_channels)
        self.att_src, self.att_dst = self.new_vector(), self.new_vector()
        self.att_edge = None if edge_dim is None else self.new_vector()

    def forward(
        self,
        x: Nodes,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        graph, src, dst = self.read(x, edge_index, size)
        edge_attr = self.edges_with_loops(graph, edge_attr)
        lin_src, lin_dst = (
            (self.lin, self.lin)
            if isinstance(self.in_channels, int)
            else (self.lin_src, self.lin_dst)
        )
        value = self.split(lin_src(src))
        if dst is src and lin_dst is lin_src:
            targets: Tensor | None = value
        else:
            targets = None if dst is None else self.split(lin_dst(dst))
        message, keys, queries = additive_attention(
            value, targets, (self.att_src, self.att_dst), self.negative_slope, graph.num_dst
        )
        edge = None
        if edge_attr is not None and self.lin_edge is not None and self.att_edge is not None:
            edge = mapped_head_dots(self.lin_edge, edge_attr, self.att_edge)
        out, weights = self.attend(
            graph, message, self.own_term(dst),
            return_attention_weights, self.add_self_loops, src=keys, dst=queries, edge=edge,
        )  # fmt: skip
        return with_weights(out, weights)


class GATv2Conv(_GraphAttention):
    """x'_i = b + sum over edges e = (j, i) of softmax_i(s_e) W_l x_j, for each head, where

        s_e = a . leaky_relu(W_l x_j + W_r x_i + W_edge z_e)

    Self-loops and shapes are as for `GATConv`.
    """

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
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            in_channels, out_channels, heads, concat, negative_slope, dropout,
            add_self_loops, edge_dim, fill_value, bias, residual, **options,
        )  # fmt: skip
        self.share_weights = share_weights
        self.lin_l = self.to_heads(pair(in_channels)[0], bias)
        self.lin_r = self.to_heads(pair(in_channels)[1], bias)
        if share_weights:  # tied by parameter: torch.func cannot restore a module held twice
            self.lin_r.weight, self.lin_r.bias = self.lin_l.weight, self.lin_l.bias
        self.att = self.new_vector()

    def forward(
        self,
        x: Nodes,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        graph, src, dst = self.read(x, edge_index)
        if dst is None:
            raise ValueError("GATv2Conv needs the targets' features")
        edge_attr = self.edges_with_loops(graph, edge_attr)
        value = self.split(self.lin_l(src))
        query = value if self.share_weights and dst is src else self.split(self.lin_r(dst))
        edge = (
            None
            if edge_attr is None or self.lin_edge is None
            else self.split(self.lin_edge(edge_attr))
        )
        out, weights = self.attend(
            graph, messages.GATv2Attention(self.att, self.negative_slope), self.own_term(dst),
            return_attention_weights, self.add_self_loops, src=value, dst=query, edge=edge,
        )  # fmt: skip
        return with_weights(out, weights)
