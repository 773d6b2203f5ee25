"""Every architecture as message passing on a graph."""

from graphnn import data, models, nn
from graphnn.graph import (
    Batch,
    Graph,
    Grid,
    batch,
    causal,
    chain,
    complete,
    complete_bipartite,
    sliding_window,
    tree,
)
from graphnn.inspection import explain, receptive_field
from graphnn.ops import (
    Matrix,
    Signal,
    Softmax,
    SparseFeatures,
    backend,
    edge_softmax,
    map_edges,
    messages,
    propagate,
    readout,
    sweep,
)

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Graph",
    "Grid",
    "Matrix",
    "Signal",
    "Softmax",
    "SparseFeatures",
    "backend",
    "batch",
    "causal",
    "chain",
    "complete",
    "complete_bipartite",
    "data",
    "edge_softmax",
    "explain",
    "map_edges",
    "messages",
    "models",
    "nn",
    "propagate",
    "readout",
    "receptive_field",
    "sliding_window",
    "sweep",
    "tree",
]
