"""The part of a graph of tokens that one call of attention has."""

import torch

from graphnn.graph.graph import Graph
from graphnn.graph.structured import shared
from graphnn.graph.structured.bands import Band


def among_tokens(
    graph: Graph, keys: int, queries: int, is_causal: bool, is_masked: bool, skipped: int = 0
) -> Graph:
    """The edges among the first `keys` tokens, less the `skipped` ones, into the last `queries`.

    A graph with those two counts is taken whole. As in torch, causal queries are the first.
    """
    is_whole = (graph.num_src, graph.num_dst) == (keys, queries) and not skipped
    # A text grows token by token. Other calls with too few tokens are a mistake.
    may_grow = isinstance(graph, Band) or is_causal or is_masked or queries < keys or keys == 1
    if not (is_whole or (may_grow and queries <= keys <= graph.num_src == graph.num_dst)):
        raise ValueError(f"{graph} does not fit attention from {keys} keys to {queries} queries")
    offset = 0 if is_whole or is_causal else keys - queries
    if isinstance(graph, Band):
        least = max(graph.least or 0, 0) if is_causal else graph.least
        least, most = (n if n is None else n - offset + skipped for n in (least, graph.most))
        keys -= skipped
        return shared.band(keys, queries, least, most, keys != queries, graph.device)
    if is_whole and not is_causal:
        return graph

    def build() -> Graph:
        sources, targets = graph.edge_index
        is_kept = (
            (sources >= skipped)
            & (sources < keys)
            & (targets >= offset)
            & (targets < offset + queries)
        )
        is_kept &= (sources <= targets) | (not is_causal)
        edges = torch.stack([sources - skipped, targets - offset])
        return Graph(edges[:, is_kept], (keys - skipped, queries))

    return graph.derive("causal part", build) if is_whole else build()


def count_unread(graph: Graph, keys: int, queries: int, is_causal: bool) -> int:
    """How many cached keys lie before the window of every query."""
    is_cached = not is_causal and graph.num_src == graph.num_dst
    if not (is_cached and isinstance(graph, Band) and graph.most is not None):
        return 0
    return max(keys - queries - max(graph.most, 0), 0)
