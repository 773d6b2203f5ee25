"""Edges together with their opposites."""

import numpy
import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.runtime.modes import is_tracing
from graphnn.runtime.transfers import require

_CHUNK_EDGES = 1 << 22
_ODD_MULTIPLIER = -0x61C8864680B583EB


def undirected(graph: Graph) -> Graph:
    """One edge each way between joined nodes, sorted by source and then by target."""
    keys = numpy.sort(_keys_both_ways(graph))
    keys = keys[numpy.diff(keys, prepend=-1) != 0]
    edges = torch.from_numpy(numpy.stack([keys >> 32, keys & 0xFFFFFFFF]))
    return Graph(edges.to(graph.device), graph.num_nodes)


def lacks_opposite(graph: Graph) -> Tensor:
    """bool [E]: the edges that no edge runs against."""
    forward, backward = _keys_both_ways(graph).reshape(2, -1)
    return torch.from_numpy(~numpy.isin(backward, forward)).to(graph.device)


def merging(graph: Graph, kinds: Tensor | None = None) -> tuple[Graph, Tensor]:
    """A graph from the edges to the undirected edges that they become, and the first of each.

    That first is a position among the edges and then their opposites. Edges whose `kinds` [E]
    differ stay apart. An opposite is only added for a kind where no edge runs that way already.
    """
    keys, count = _keys_both_ways(graph), graph.num_edges
    origins = numpy.tile(numpy.arange(count), 2)
    if kinds is not None:
        is_kept = numpy.append(numpy.ones(count, bool), lacks_opposite(graph).numpy(force=True))
        pairs = numpy.unique(keys, return_inverse=True)[1]
        found, ranks = kinds.unique(return_inverse=True)
        keys = pairs * len(found) + ranks.numpy(force=True)[origins]
        is_kept |= numpy.isin(keys, keys[:count])
        keys, origins = keys[is_kept], origins[is_kept]
    _, firsts, merged = numpy.unique(keys, return_index=True, return_inverse=True)
    if kinds is not None:
        firsts = is_kept.nonzero()[0][firsts]
    edges = torch.from_numpy(numpy.stack([origins, merged])).to(graph.device)
    return Graph(edges, (count, len(firsts))), torch.from_numpy(firsts).to(graph.device)


def _keys_both_ways(graph: Graph) -> numpy.ndarray:
    ends = graph.endpoints().numpy(force=True).astype(numpy.int64)
    return (ends << 32 | ends[::-1]).ravel()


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

    def compare() -> bool:
        chunks = (chunk.long() for chunk in graph.endpoints().split(_CHUNK_EDGES, dim=1))
        return sum(checksum(a, b) - checksum(b, a) for a, b in chunks) % 2**64 == 0

    return graph.derive("is_symmetric", compare)


def opposites(graph: Graph) -> Graph:
    """A graph on the edges, from each one's opposite to itself."""

    def build() -> Graph:
        if not is_tracing() and graph.origin() is not graph:
            return opposites(graph.origin()).to(graph.device)
        sources, targets = graph.edge_index
        forward, order = (sources << 32 | targets).sort(stable=True)
        backward, partners = (targets << 32 | sources).sort(stable=True)
        are_paired = (forward == backward).all()
        require(
            are_paired if is_tracing() else are_paired.cpu(),  # a GPU is waited for below anyway
            "every edge needs an opposite; see GraphData.to_undirected",
        )
        return Graph(torch.stack([partners, order]), order.shape[0])

    return graph.derive("opposites", build)
