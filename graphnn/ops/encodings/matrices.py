"""A graph as SciPy's matrix, and its connected components."""

from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops.adjacency import edge_weights


def weight_matrix(graph: Graph, edge_weight: Tensor | None) -> Any:
    """CSR in float64, with the total weight from i to j at [i, j], and no stored zeros."""
    from scipy.sparse import csr_array

    size, weight = graph.num_nodes, edge_weights(graph, edge_weight, torch.float64)
    if weight is not None and weight.requires_grad:
        raise ValueError("an encoding gives no gradient to edge_weight; detach it")
    values = numpy.ones(graph.num_edges) if weight is None else weight.detach().cpu().numpy()
    if not (numpy.isfinite(values) & (values >= 0)).all():
        raise ValueError("an encoding needs edge weights that are finite and at least 0")
    matrix = csr_array((values, tuple(graph.endpoints().cpu().numpy())), shape=(size, size))
    matrix.eliminate_zeros()
    return matrix


def components(matrix: Any) -> ndarray:
    """The connected component of each node, whichever way the edges point."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(matrix, directed=False)[1]


def ranks(groups: ndarray, order: ndarray | None = None) -> ndarray:
    """Each item's place within its group, by `order` and then by position."""
    listed = numpy.lexsort((groups,) if order is None else (order, groups))
    sizes = numpy.bincount(groups)
    found = numpy.empty(len(groups), numpy.int64)
    found[listed] = numpy.arange(len(groups)) - numpy.repeat(sizes.cumsum() - sizes, sizes)
    return found


def power_or_zero(values: ndarray, power: float) -> ndarray:
    return numpy.power(values, power, out=numpy.zeros(len(values)), where=values > 0)
