"""Edges together with their opposites."""

import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.runtime.modes import require

_CHUNK_EDGES = 1 << 22
_ODD_MULTIPLIER = -0x61C8864680B583EB


def undirected(graph: Graph) -> tuple[Graph, Graph]:
    """One edge each way between joined nodes, and a graph from the old edges to the new."""
    nodes, edges = graph.num_nodes, graph.endpoints().long()
    both = torch.cat([edges, edges.flip(0)], dim=1)
    pairs, merged = (both[0] * nodes + both[1]).unique(return_inverse=True)
    originals = torch.arange(edges.shape[1], device=edges.device).repeat(2)
    return (
        Graph(torch.stack([pairs // max(nodes, 1), pairs % max(nodes, 1)]), nodes),
        Graph(torch.stack([originals, merged]), (edges.shape[1], pairs.shape[0])),
    )


def both_ways(graph: Graph) -> Graph:
    """The edges in order, and then each again the other way. Nothing is merged or sorted."""

    def build() -> Graph:
        edges = graph.endpoints()
        return graph._with_edges(torch.cat([edges, edges.flip(0)], dim=1), None)

    return graph.derive("both_ways", build)


def is_symmetric(graph: Graph) -> bool:
    """Whether each edge has an opposite, going by a 64-bit checksum of either direction."""

    def checksum(sources: Tensor, targets: Tensor) -> int:
        mixed = (sources << 32 | targets) * _ODD_MULTIPLIER
        for _ in range(2):
            mixed = (mixed ^ (mixed >> 29)) * _ODD_MULTIPLIER
        return int(mixed.sum())

    chunks = (chunk.long() for chunk in graph.endpoints().split(_CHUNK_EDGES, dim=1))
    return sum(checksum(a, b) - checksum(b, a) for a, b in chunks) % 2**64 == 0


def opposites(graph: Graph) -> Graph:
    """A graph on the edges, from each one's opposite to itself."""

    def build() -> Graph:
        sources, targets = graph.edge_index
        forward, order = (sources << 32 | targets).sort(stable=True)
        backward, partners = (targets << 32 | sources).sort(stable=True)
        require(forward == backward, "every edge needs an opposite; see GraphData.to_undirected")
        return Graph(torch.stack([partners, order]), order.shape[0])

    return graph.derive("opposites", build)
