"""What the attention layers share."""

from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.graph.base import GraphLayer
from graphnn.ops import Softmax, edge_softmax, map_edges, messages
from graphnn.ops.core import Message
from graphnn.ops.nodes.dropout import check_probability

Attended = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]
"""The output; on request, with the edges [2, E] and the weight [E, heads] used on each."""


class AttentionLayer(GraphLayer):
    """A layer with `heads` softmax reductions, which are concatenated or averaged."""

    reductions = ("sum", "add")

    def __init__(
        self,
        out_channels: int,
        heads: int,
        concat: bool,
        dropout: float,
        edge_dim: int | None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_probability(dropout)
        self.out_channels, self.heads, self.concat = out_channels, heads, concat
        self.dropout, self.edge_dim = dropout, edge_dim
        self.out_width = out_channels * heads if concat else out_channels

    def split(self, x: Tensor) -> Tensor:
        """[N, H * C] -> [N, H, C]"""
        if x.dim() != 2:
            raise ValueError(
                "attention layers take features of shape [nodes, features], "
                f"not {x.dim()} dimensions"
            )
        return x.view(x.shape[0], self.heads, self.out_channels)

    def read_edges(self, graph: Graph, edge_attr: Tensor | None) -> Tensor | None:
        return (
            None if edge_attr is None else self.read_edge_features(graph, edge_attr, self.edge_dim)
        )

    def attend(
        self,
        given: Graph,
        message: Message,
        plus: Tensor | None,
        keep_weights: bool | None,
        renews_loops: bool = False,
        **operands: Any,
    ) -> tuple[Tensor, tuple[Tensor, Tensor] | None]:
        """The joined heads plus `plus` [N or none, out_width], and any kept edges and weights."""
        graph = given.with_self_loops() if renews_loops else given
        dropout = self.dropout if self.training else 0.0
        kept = per_head = None
        if plus is not None and (self.concat or self.heads == 1):
            per_head, plus = plus.unflatten(-1, (self.heads, self.out_channels)), None
        if keep_weights or self.has_message_hooks:
            scores, values = map_edges(graph, message, **operands)
            weights = edge_softmax(graph, scores, dropout)
            send = self.sender(given, renews_loops, alpha=weights)
            out = send(graph, _weighted_edges, edge=(weights, values), plus=per_head)
            kept = (graph.edge_index, weights) if keep_weights else None
        else:
            send = self.sender(given, renews_loops)
            out = send(graph, message, Softmax(dropout), plus=per_head, **operands)
        out = out.flatten(1) if self.concat or self.heads == 1 else out.mean(1)
        return out if plus is None else out + plus.to(out.dtype), kept


def with_weights(out: Tensor, weights: tuple[Tensor, Tensor] | None) -> Attended:
    return out if weights is None else (out, weights)


def _weighted_edges(src: Any, dst: Any, edge: tuple[Tensor, Tensor]) -> Tensor:
    return messages.scaled(edge[1], None, edge[0])
