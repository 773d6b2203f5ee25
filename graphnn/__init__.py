"""Every architecture as message passing on a graph."""

from graphnn import data, models, nn
from graphnn.graph import Batch, Graph, batch
from graphnn.ops import (
    Softmax,
    SparseFeatures,
    backend,
    edge_softmax,
    map_edges,
    messages,
    propagate,
    readout,
)

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Graph",
    "Softmax",
    "SparseFeatures",
    "backend",
    "batch",
    "data",
    "edge_softmax",
    "map_edges",
    "messages",
    "models",
    "nn",
    "propagate",
    "readout",
]
