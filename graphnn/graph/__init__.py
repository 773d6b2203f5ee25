"""Topology, with no features."""

from graphnn.graph.batching import Batch, batch
from graphnn.graph.block import Block
from graphnn.graph.graph import Graph
from graphnn.graph.grid import Grid
from graphnn.graph.lookup import as_graph
from graphnn.graph.spatial import knn_graph, radius_graph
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
    "Block",
    "Graph",
    "Grid",
    "as_graph",
    "batch",
    "causal",
    "chain",
    "complete",
    "complete_bipartite",
    "knn_graph",
    "radius_graph",
    "sliding_window",
    "tree",
]
