"""Message passing: `propagate`, its messages and reductions, and the choice of route."""

from graphnn.ops import messages
from graphnn.ops.core import edge_softmax, map_edges, propagate, readout
from graphnn.ops.reductions import Softmax
from graphnn.ops.routing import backend
from graphnn.ops.sparse_features import SparseFeatures

__all__ = [
    "Softmax",
    "SparseFeatures",
    "backend",
    "edge_softmax",
    "map_edges",
    "messages",
    "propagate",
    "readout",
]
