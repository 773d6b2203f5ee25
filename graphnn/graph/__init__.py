"""Topology, with no features."""

from graphnn.graph.batching import Batch, batch
from graphnn.graph.graph import Graph
from graphnn.graph.grid import Grid
from graphnn.graph.lookup import as_graph
from graphnn.graph.structured import (
    causal,
    chain,
    complete,
    complete_bipartite,
    sliding_window,
    tree,
)

__all__ = [
    "Batch",
    "Graph",
    "Grid",
    "as_graph",
    "batch",
    "causal",
    "chain",
    "complete",
    "complete_bipartite",
    "sliding_window",
    "tree",
]
