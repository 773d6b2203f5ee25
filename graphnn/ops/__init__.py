"""Message passing: `propagate`, `sweep`, their messages and reductions, and the choice of route."""

from graphnn.ops import messages
from graphnn.ops.core import edge_softmax, map_edges, propagate, readout
from graphnn.ops.edge_data import Matrix
from graphnn.ops.following import using
from graphnn.ops.nodes.sparse_features import SparseFeatures
from graphnn.ops.reductions import Softmax
from graphnn.ops.routes.backend import backend
from graphnn.ops.sites.signal import Signal
from graphnn.ops.sweeps.sweep import sweep

__all__ = [
    "Matrix",
    "Signal",
    "Softmax",
    "SparseFeatures",
    "backend",
    "edge_softmax",
    "map_edges",
    "messages",
    "propagate",
    "readout",
    "sweep",
    "using",
]
