"""Topology, with no features."""

from graphnn.graph.batching.batch import Batch, batch
from graphnn.graph.graph import Graph
from graphnn.graph.lookup import as_graph
from graphnn.graph.meshes.mesh import Mesh
from graphnn.graph.sampling.block import Block
from graphnn.graph.spatial import knn_graph, radius_graph
from graphnn.graph.structured.bands import (
    causal,
    chain,
    complete,
    complete_bipartite,
    sliding_window,
    tree,
)
from graphnn.graph.structured.grid import Grid
from graphnn.graph.typed import TypedGraph

__all__ = [
    "Batch",
    "Block",
    "Graph",
    "Grid",
    "Mesh",
    "TypedGraph",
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
