"""Graphs with their features and labels, and the named data sets."""

from graphnn.data.graph_data import GraphData
from graphnn.data.planetoid import load

__all__ = ["GraphData", "load"]
