"""Networks that cross one edge per layer, and so run on sampled blocks or a layer at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Proxy

from graphnn.graph import Graph
from graphnn.graph.sampling.block import per_layer
from graphnn.models.base import Model
from graphnn.ops.nodes.sparse_features import Features, as_features, sparse_if_faster
from graphnn.runtime.transfers import sent


class Layered(Model, ABC):
    """`edge_index` is a graph, or a block per layer. Edge data is always the whole graph's."""

    num_layers: int
    takes_sparse_features = True
    supports_edge_weight = False
    supports_edge_attr = False

    @property
    def takes_blocks(self) -> bool:
        """Whether its layers are all there is to it. A subclass's own `forward` may do more."""
        return type(self).forward is Layered.forward

    @abstractmethod
    def layer(self, depth: int, h: Features, graph: Graph | Tensor, **edge_data: Tensor) -> Tensor:
        """The targets' input to the next layer, or their result, from the sources' input."""

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor | Sequence[Graph],
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        h, graphs = self._read(x, edge_index, edge_weight, edge_attr)
        for depth, (graph, given) in enumerate(graphs):
            h = self.layer(depth, h, graph, **given)
        return h

    def _read(
        self, x: Any, edges: Any, edge_weight: Tensor | None, edge_attr: Tensor | None
    ) -> tuple[Any, list[tuple[Any, dict[str, Tensor]]]]:
        """The first layer's input, and each layer's graph with its edge data."""
        graphs = per_layer(edges, self.num_layers)
        is_sampled = graphs is edges
        if isinstance(x, Proxy):  # PyG's `to_hetero` gives a stand-in for every argument
            edge_weight = edge_weight if self.supports_edge_weight else None
            edge_attr = edge_attr if self.supports_edge_attr else None
        elif self.takes_sparse_features and not is_sampled:
            x = sparse_if_faster(x)
        else:
            x = as_features(x)
        return x, [(g, edge_data(g, is_sampled, edge_weight, edge_attr)) for g in graphs]


def edge_data(
    graph: Graph, is_sampled: bool, edge_weight: Tensor | None, edge_attr: Tensor | None
) -> dict[str, Tensor]:
    """Those that are given, by name, and cut down to a sampled block's own edges."""
    given = {"edge_weight": edge_weight, "edge_attr": edge_attr}
    return {
        name: sent(rows[sent(graph.edge_ids, rows.device)], graph.device) if is_sampled else rows  # type: ignore[attr-defined]
        for name, rows in given.items()
        if rows is not None
    }
