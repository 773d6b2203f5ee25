"""Dot-product attention on a graph (Shi et al., 2021)."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.graph.attention import Attended, AttentionLayer, with_weights
from graphnn.nn.graph.base import Channels, Nodes, edge_features, pair
from graphnn.nn.graph.projection import LazyProjection, projection
from graphnn.ops import messages


class TransformerConv(AttentionLayer):
    """x'_i = r_i + m_i, where r_i = W_skip x_i and, for each head,

        m_i = sum over edges e = (j, i) of softmax_i(s_e) (W_v x_j + W_edge z_e)
        s_e = W_q x_i . (W_k x_j + W_edge z_e) / sqrt(out_channels)

    With `beta`, x'_i = g r_i + (1 - g) m_i for g = sigmoid(w . [m_i, r_i, m_i - r_i]).

    Shapes: x [N, in_channels], or a pair for sources and targets; edge_attr [E, edge_dim]
    -> [N, heads * out_channels], or [N, out_channels] without `concat`.
    """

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
        **options: Any,
    ) -> None:
        super().__init__(out_channels, heads, concat, dropout, edge_dim, **options)
        self.in_channels, self.root_weight, self.beta = (
            in_channels,
            root_weight,
            beta and root_weight,
        )
        (src_channels, dst_channels), width = pair(in_channels), heads * out_channels
        self.lin_key = projection(src_channels, width, bias)
        self.lin_query = projection(dst_channels, width, bias)
        self.lin_value = projection(src_channels, width, bias)
        self.lin_edge = None if edge_dim is None else projection(edge_dim, width, bias=False)
        self.lin_skip = projection(dst_channels, self.out_width, bias)
        self.lin_beta = projection(3 * self.out_width, 1, bias=False) if self.beta else None

    def forward(
        self,
        x: Nodes,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        graph, src, dst = self.read(x, edge_index)
        if dst is None:
            raise ValueError("TransformerConv needs the targets' features")
        key, value = self.split(self.lin_key(src)), self.split(self.lin_value(src))
        edge = self.read_edges(graph, edge_attr)
        if self.lin_edge is not None:
            edge = self.split(self.lin_edge(edge_features(graph, edge)))
        if isinstance(self.lin_skip, LazyProjection):  # even unused, it needs a size to be saved
            self.lin_skip(dst)
        own = self.lin_skip(dst) if self.root_weight else None
        out, weights = self.attend(
            graph, messages.DotAttention(), None if self.beta else own, return_attention_weights,
            src=(key, value), dst=self.split(self.lin_query(dst)), edge=edge,
        )  # fmt: skip
        if self.lin_beta is not None and own is not None:
            gate = self.lin_beta(torch.cat([out, own, out - own], dim=1)).sigmoid()
            out = gate * own + (1 - gate) * out
        return with_weights(out, weights)
