"""Topology, with no features."""

from graphnn.graph.batching import Batch, batch
from graphnn.graph.graph import Graph
from graphnn.graph.lookup import as_graph

__all__ = ["Batch", "Graph", "as_graph", "batch"]
