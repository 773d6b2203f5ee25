"""A network for the nodes of any graph, which `for_data` sets up in several ways."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, ModuleList, Parameter
from torch.nn.functional import normalize

from graphnn.graph import Block, Graph, as_graph
from graphnn.graph.pairing import both_ways
from graphnn.models.layered import Layered
from graphnn.models.scaling import Scaling
from graphnn.nn import APPNP, BatchNorm1d, Dropout, GCNConv, SAGEConv, fused
from graphnn.nn.graph.projection import projection
from graphnn.ops import messages, propagate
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
        alpha: the share of its own result that a node gets back at each of the `spread` steps.
        unit_rows: scales each node's features to length 1, as suits words.
        recipe: what `fit` changes in its defaults for a whole graph, such as `{"lr": 0.03}`.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 64, out_channels: int = 1,
        dropout: float = 0.5, *, hops: int = 0, spread: int = 0, is_weighted: bool = False,
        two_way: bool = False, input_dropout: float = 0.0,
        has_outliers: bool = False, alpha: float = 0.1, unit_rows: bool = False,
        recipe: dict[str, Any] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.unit_rows, self.recipe = unit_rows, recipe or {}
        width, self.num_layers = hidden_channels, max(hops, 1)
        self.supports_edge_weight, self.two_way = is_weighted and spread > 0, two_way
        self.uses_edges = bool(hops or spread)
        self.scaling = Scaling(in_channels, has_outliers)
        self.input_dropout, self.dropout = Dropout(input_dropout), Dropout(dropout)
        self.embed, self.head = projection(in_channels, width), projection(width, out_channels)
        self.norms = ModuleList(LayerNorm(width) for _ in range(hops))
        self.convs = ModuleList(SAGEConv(width, width) for _ in range(hops))
        self.spread = APPNP(spread, alpha) if spread else None

    @property
    def takes_blocks(self) -> bool:
        return super().takes_blocks and self.spread is None

    def layer(self, depth: int, h: Any, graph: Graph | Tensor, **edge_data: Tensor) -> Tensor:
        graph, weight = self._followed(as_graph(graph, h.shape[0]), edge_data.get("edge_weight"))
        out = h if depth else self._embedded(h, graph).relu_()
        own = out[: graph.num_dst] if graph.is_bipartite else out
        if self.convs:
            own = own + self.convs[depth](self.dropout(self.norms[depth](out)), graph).relu_()
        if depth < self.num_layers - 1:
            return own
        out = self.head(self.dropout(own))
        return out if self.spread is None else self.spread(out, graph, weight)

    @property
    def label(self) -> str:
        """What a report calls it."""
        if self.spread is not None:
            pulled = " with consistency" * bool(self.recipe.get("consistency"))
            return f"{self.spread.K} smoothing steps{pulled}"
        return f"{len(self.convs)} hops" if self.convs else "no edges"

    def smoothed(self, h: Tensor, graph: Graph, weight: Tensor | None) -> Tensor:
        """The input `h` of its head, spread over the graph as the head's result is."""
        return h if self.spread is None else self.spread(h, *self._followed(graph, weight))

    def _followed(self, graph: Graph, weight: Tensor | None) -> tuple[Graph, Tensor | None]:
        if not self.two_way or isinstance(graph, Block):
            return graph, weight
        return both_ways(graph), None if weight is None else torch.cat([weight] * 2)

    @torch.no_grad()
    def start_at(self, logits: Tensor) -> None:
        """Shift the outputs, so that training need not first learn how rare each class is."""
        self.head.get_parameter("bias").add_(logits.to(self.head.weight))

    def _embedded(self, x: Features, graph: Graph) -> Tensor:
        x = self.scaling(x)
        return self.embed(self.input_dropout(_with_unit_rows(x) if self.unit_rows else x))


def _with_unit_rows(x: Features) -> Features:
    if isinstance(x, Tensor):
        return normalize(x, dim=1)
    squares = propagate(x.graph, messages.copy_edge, edge=x.values.square())
    factors = squares.clamp(min=1e-24).rsqrt().index_select(0, x.graph.endpoints()[1])
    return SparseFeatures(x.graph, x.values * factors)


class DeepNodeNetwork(NodeNetwork):
    """Many steps of h = dropout(relu(norm(GCNConv(h) + W h))), with batch norm (Luo et al., 2024).

    It suits graphs where linked nodes tend to differ, and labels that depend on distant nodes.
    """

    takes_blocks = False

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 64,
        out_channels: int = 1,
        dropout: float = 0.2,
        *,
        depth: int = 10,
        **options: Any,
    ) -> None:
        super().__init__(in_channels, hidden_channels, out_channels, dropout, **options)
        width, self.num_layers, self.uses_edges = hidden_channels, depth, True
        self.convs = ModuleList(GCNConv(width, width, bias=False) for _ in range(depth))
        self.skips = ModuleList(projection(width, width, bias=False) for _ in range(depth))
        self.norms = ModuleList(BatchNorm1d(width) for _ in range(depth))

    def layer(self, depth: int, h: Any, graph: Graph | Tensor, **edge_data: Tensor) -> Tensor:
        graph, _ = self._followed(as_graph(graph, h.shape[0]), None)
        h = h if depth else self._embedded(h, graph)
        h = self.skips[depth](h, plus=self.convs[depth](h, graph))
        h = fused(h, self.norms[depth], torch.relu, self.dropout)
        return h if depth < self.num_layers - 1 else self.head(h)


class IdNetwork(NodeNetwork):
    """A `NodeNetwork` that learns a vector for each node, and takes no notice of the features.

    It starts with no nodes. `fit` gives it those of the graph if the features say too little.
    Called directly, it knows them by position; `predict` finds them by id.
    """

    fallback: Tensor
    label = "a vector for each node"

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
