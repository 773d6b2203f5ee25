"""Graphs that join points which lie close together."""

from graphnn.graph.spatial.builders import knn_graph, radius_graph

__all__ = ["knn_graph", "radius_graph"]
