"""Networks that reach far across a graph without smoothing every node into the same vector."""

from torch import Tensor
from torch.nn import ModuleList

from graphnn import nn
from graphnn.graph import Graph, as_graph
from graphnn.models.base import Model
from graphnn.nn.graph.projection import projection
from graphnn.ops.nodes.sparse_features import Features, sparse_if_faster


class GCNII(Model):
    """A linear layer, `num_layers` of `GCN2Conv` that each see its output, and a linear layer.

    The defaults are those of Chen et al. (2020) for Cora.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 64, num_layers: int = 64,
        out_channels: int | None = None, dropout: float = 0.6,
        *, alpha: float = 0.1, theta: float = 0.5, shared_weights: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.embed, self.dropout = projection(in_channels, hidden_channels), nn.Dropout(dropout)
        self.convs = ModuleList(
            nn.GCN2Conv(hidden_channels, alpha, theta, depth + 1, shared_weights)
            for depth in range(num_layers)
        )
        self.head = projection(hidden_channels, out_channels or hidden_channels)

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        h = start = self.embed(self.dropout(sparse_if_faster(x))).relu_()
        graph = as_graph(edge_index, h.shape[0])
        for conv in self.convs:
            h = conv(self.dropout(h), start, graph, edge_weight).relu_()
        return self.head(self.dropout(h))


class APPNP(Model):
    """Predicts from each node's own features, then spreads that by personalised PageRank.

    `num_layers` counts the linear layers. `edge_dropout` is the `dropout` of `nn.APPNP`.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 64, num_layers: int = 2,
        out_channels: int | None = None, dropout: float = 0.5,
        *, K: int = 10, alpha: float = 0.1, edge_dropout: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        hidden = [hidden_channels] * (num_layers - 1)
        outputs = [*hidden, out_channels or hidden_channels]
        self.lins = ModuleList(map(projection, [in_channels, *hidden], outputs))
        self.dropout, self.spread = nn.Dropout(dropout), nn.APPNP(K, alpha, edge_dropout)

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        h = self.lins[0](self.dropout(sparse_if_faster(x)))
        for lin in self.lins[1:]:
            h = lin(self.dropout(h.relu_()))
        return self.spread(h, edge_index, edge_weight)
