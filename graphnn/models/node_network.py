"""A network for the nodes of any graph, which `for_data` sets up in several ways."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, ModuleList, Parameter

from graphnn.graph import Block, Graph, as_graph
from graphnn.graph.pairing import both_ways
from graphnn.models.layered import Layered
from graphnn.models.scaling import Scaling
from graphnn.nn import APPNP, Dropout, SAGEConv
from graphnn.nn.graph.projection import projection
from graphnn.ops.nodes.sparse_features import Features, SparseFeatures


class NodeNetwork(Layered):
    """An MLP on each node's scaled features, with two optional ways to use the edges.

    Args:
        hops: steps of h += relu(SAGEConv(norm(h))). They keep a node apart from its neighbours,
            and so also suit graphs where linked nodes tend to differ.
        spread: steps of `nn.APPNP` on the result, which suit graphs where they tend to agree.
        is_weighted: whether those take `edge_weight`.
        two_way: sends messages against the edges too. Blocks are taken as they are.
        has_outliers: squeezes scaled features that lie far out.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 64, out_channels: int = 1,
        dropout: float = 0.5, *, hops: int = 0, spread: int = 0, is_weighted: bool = False,
        two_way: bool = False, input_dropout: float = 0.0,
        has_outliers: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        width, self.num_layers = hidden_channels, max(hops, 1)
        self.supports_edge_weight, self.two_way = is_weighted and spread > 0, two_way
        self.uses_edges = bool(hops or spread)
        self.scaling = Scaling(in_channels, has_outliers)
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
        out = h if depth else self._embedded(h, graph).relu_()
        own = out[: graph.num_dst] if graph.is_bipartite else out
        if self.convs:
            own = own + self.convs[depth](self.dropout(self.norms[depth](out)), graph).relu_()
        if depth < self.num_layers - 1:
            return own
        out = self.head(self.dropout(own))
        return out if self.spread is None else self.spread(out, graph, weight)

    @torch.no_grad()
    def start_at(self, logits: Tensor) -> None:
        """Shift the outputs, so that training need not first learn how rare each class is."""
        self.head.get_parameter("bias").add_(logits.to(self.head.weight))

    def _embedded(self, x: Features, graph: Graph) -> Tensor:
        return self.embed(self.input_dropout(self.scaling(x)))


class IdNetwork(NodeNetwork):
    """A `NodeNetwork` that learns a vector for each node, and takes no notice of the features.

    It starts with no nodes. `fit` gives it those of the graph if the features say too little.
    Called directly, it knows them by position; `predict` finds them by id.
    """

    fallback: Tensor

    def __init__(self, hidden_channels: int = 64, out_channels: int = 1, **options: Any) -> None:
        super().__init__(0, hidden_channels, out_channels, input_dropout=0.5, **options)
        del self.scaling, self.embed
        self.vectors = Parameter(torch.empty(hidden_channels, 0))
        self.bias = Parameter(torch.zeros(hidden_channels))
        # The member of its Choice that predicts the nodes that are far from all known ones.
        self.register_buffer("fallback", torch.tensor(0))

    @property
    def num_nodes(self) -> int:
        return self.vectors.shape[1]

    def resize(self, num_nodes: int) -> None:
        """Forget every node, and make room for so many."""
        bound = max(num_nodes, 1) ** -0.5
        self.vectors.data = self.vectors.new_empty(len(self.vectors), num_nodes).uniform_(
            -bound, bound
        )

    def _embedded(self, x: Features, graph: Graph) -> Tensor:
        if isinstance(x, SparseFeatures) and x.shape[1] == self.num_nodes:  # a flag per known node
            return self.input_dropout(x).linear(self.vectors, self.bias)
        if isinstance(graph, Block):
            return self.vectors.T[graph.nodes] + self.bias
        if x.shape[0] != self.num_nodes:
            raise ValueError(
                f"the model knows {self.num_nodes} nodes by position, not {x.shape[0]}; "
                "graphnn.predict takes other graphs"
            )
        return self.vectors.T + self.bias

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        saved = state.get(prefix + "vectors", self.vectors)
        if saved.dim() == 2 and saved.shape[1] != self.num_nodes:
            self.vectors.data = self.vectors.new_empty(len(self.vectors), saved.shape[1])
        super()._load_from_state_dict(state, prefix, *args)
