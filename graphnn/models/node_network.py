"""A network for the nodes of any graph, which `for_data` sets up in several ways."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, ModuleList

from graphnn.graph import Block, Graph, as_graph
from graphnn.graph.pairing import both_ways
from graphnn.models.layered import Layered
from graphnn.models.scaling import Scaling
from graphnn.nn import APPNP, Dropout, SAGEConv
from graphnn.nn.projection import projection


class NodeNetwork(Layered):
    """An MLP on each node's scaled features, with two optional ways to use the edges.

    Args:
        hops: steps of h += relu(SAGEConv(norm(h))). They keep a node apart from its neighbours,
            and so also suit graphs where linked nodes tend to differ.
        spread: steps of `nn.APPNP` on the result, which suit graphs where they tend to agree.
        is_weighted: whether those take `edge_weight`.
        two_way: sends messages against the edges too. Blocks are taken as they are.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 64, out_channels: int = 1,
        dropout: float = 0.5, *, hops: int = 0, spread: int = 0, is_weighted: bool = False,
        two_way: bool = False, input_dropout: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__()
        width, self.num_layers = hidden_channels, max(hops, 1)
        self.supports_edge_weight, self.two_way = is_weighted and spread > 0, two_way
        self.uses_edges = bool(hops or spread)
        self.scaling = Scaling(in_channels)
        self.input_dropout, self.dropout = Dropout(input_dropout), Dropout(dropout)
        self.embed, self.head = projection(in_channels, width), projection(width, out_channels)
        self.norms = ModuleList(LayerNorm(width) for _ in range(hops))
        self.convs = ModuleList(SAGEConv(width, width) for _ in range(hops))
        self.spread = APPNP(spread, alpha=0.1) if spread else None

    @property
    def takes_blocks(self) -> bool:
        return super().takes_blocks and self.spread is None

    def layer(self, depth: int, h: Any, graph: Graph | Tensor, **edge_data: Tensor) -> Tensor:
        graph, weight = as_graph(graph, h.shape[0]), edge_data.get("edge_weight")
        if self.two_way and not isinstance(graph, Block):
            graph, weight = both_ways(graph), None if weight is None else torch.cat([weight] * 2)
        out = h if depth else self.embed(self.input_dropout(self.scaling(h))).relu_()
        own = out[: graph.num_dst] if graph.is_bipartite else out
        if self.convs:
            own = own + self.convs[depth](self.dropout(self.norms[depth](out)), graph).relu_()
        if depth < self.num_layers - 1:
            return own
        out = self.head(self.dropout(own))
        return out if self.spread is None else self.spread(out, graph, weight)
