"""One layer's part of a larger graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.checks import as_ids
from graphnn.graph.csr import Csr
from graphnn.graph.graph import Graph
from graphnn.graph.sampling.rows import Rows


class Block(Graph):
    """Edges into some nodes of a larger graph. Its targets are also its first sources.

    Attributes:
        nodes: the sources' ids in the larger graph, [num_src].
        edge_ids: the edges' ids there, [E].
        degrees: each source's edges in there, from other nodes and from itself, [2, num_src].
            Edges that a `LinkLoader` hides do not count, nor do those that come later.
        times: when sampling by time, that of the seed for which each source stands, [num_src].
    """

    nodes: Tensor
    times: Tensor | None = None
    _find_edge_ids: Callable[[], Tensor]
    _find_degrees: Callable[[], Tensor]

    def __init__(self, graph: Graph, nodes: Tensor, edge_ids: Tensor, degrees: Tensor) -> None:
        sizes = graph.num_src, graph.num_dst
        super().__init__(graph.endpoints(), sizes, True, graph.relation_ids())
        self._locate(as_ids(nodes, "nodes"), edge_ids, degrees)

    def _locate(self, nodes: Tensor, edge_ids: Tensor, degrees: Tensor) -> None:
        self.nodes = nodes
        self._find_edge_ids, self._find_degrees = lambda: edge_ids, lambda: degrees

    @staticmethod
    def of(
        rows: Rows,
        nodes: Tensor,
        times: Tensor | None,
        edges: Tensor,
        offsets: Tensor,
        places: Tensor,
        lost_degrees: Tensor | None,
    ) -> "Block":
        """Takes over a sampler's `edges`, which lay at `places` in its `rows`.

        The first nodes lose `lost_degrees` [2, seeds], which count the edges that are hidden.
        """

        def find_degrees() -> Tensor:
            degrees = rows.degrees(nodes, times)
            if lost_degrees is not None:
                degrees[:, : lost_degrees.shape[1]] -= lost_degrees
            return degrees

        block = Block.trusting(edges, nodes.shape[0], offsets.shape[0] - 1, True, True)
        block.nodes, block.times = nodes, times
        block._find_edge_ids = lambda: rows.edges.index_select(0, places).long()
        block._find_degrees = find_degrees
        block.derive(
            "csr",
            lambda: Csr(
                offsets, edges[0], torch.arange(len(places), dtype=torch.int32, device="cpu")
            ),
        )
        if (relations := rows.graph.relation_ids()) is not None:
            block._relations = relations.index_select(0, block.edge_ids)
        return block

    @property
    def edge_ids(self) -> Tensor:
        return self.derive("edge_ids", self._find_edge_ids)

    @property
    def degrees(self) -> Tensor:
        return self.derive("degrees", self._find_degrees)

    def to(self, device: torch.device | str) -> "Block":
        """The edges on `device`. The ids stay where the whole graph's features are."""
        moved = super().to(device)
        if isinstance(moved, Block):
            return moved
        return Block(moved, self.nodes, self.edge_ids, self.degrees)  # within a trace

    def _moved(self, edges: Tensor) -> "Block":
        moved = self._moved_as(Block, edges)
        moved.nodes, moved.times = self.nodes, self.times
        moved._find_edge_ids, moved._find_degrees = self._find_edge_ids, self._find_degrees
        return moved

    def __repr__(self) -> str:
        return super().__repr__().replace("Graph", "Block")

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self._with_edges(self.endpoints(), self._relations)
        return Block, (graph, self.nodes, self.edge_ids, self.degrees), {"times": self.times}


def per_layer(graph: Any, num_layers: int) -> Sequence[Any]:
    """The graph of each layer, from one graph or from a block per layer."""
    if not (isinstance(graph, list | tuple) and graph and isinstance(graph[0], Graph)):
        return [graph] * num_layers
    if len(graph) != num_layers:
        raise ValueError(f"{num_layers} layers need as many blocks and fanouts, not {len(graph)}")
    return graph


torch.serialization.add_safe_globals([Block])
