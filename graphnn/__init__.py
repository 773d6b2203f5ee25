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
from graphnn.interop import lift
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
from graphnn.training import densify, l1_penalty, prune, prune_channels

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
    "densify",
    "edge_softmax",
    "explain",
    "l1_penalty",
    "lift",
    "map_edges",
    "messages",
    "models",
    "nn",
    "propagate",
    "prune",
    "prune_channels",
    "readout",
    "receptive_field",
    "sliding_window",
    "sweep",
    "tree",
]
