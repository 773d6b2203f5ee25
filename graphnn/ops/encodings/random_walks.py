"""The random-walk encoding (Dwivedi et al., 2022)."""

from collections.abc import Iterator
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph import Graph, as_graph
from graphnn.graph.checks import as_count
from graphnn.ops import messages
from graphnn.ops.core import propagate
from graphnn.ops.encodings.matrices import components, power_or_zero, ranks, weight_matrix
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import uncompiled

_WALKS = 64  # in each component at a time


@uncompiled
def random_walk_pe(
    edge_index: Graph | Tensor,
    walk_length: int,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """pe[i, t - 1] = (P^t)[i, i]: the chance that a walk from node i is back there after t steps

    P = D^-1 A picks an edge out of a node in proportion to its weight. Memory is linear in the
    graph's size. A node's time follows the number of edges within `walk_length / 2` steps of it.

    Shapes: a graph, a batch, or raw edges with `num_nodes`; edge_weight [E] -> [N, walk_length].
    """
    graph, dtype = as_graph(edge_index, num_nodes), dtype or torch.get_default_dtype()
    shape = graph.num_nodes, as_count(walk_length, "steps")
    out = torch.zeros(shape, dtype=accumulator(dtype), device=graph.device)
    steps = weight_matrix(graph, edge_weight)
    if not (steps.nnz and walk_length):
        return out.to(dtype)
    both_ways = steps + steps.T
    steps.data *= numpy.repeat(power_or_zero(steps.sum(1), -1), numpy.diff(steps.indptr))
    places = numpy.full(graph.num_nodes, -1)
    for starts, columns in _rounds(both_ways):
        # A walk that comes back goes no further than half its length.
        region = _around(both_ways, starts, walk_length // 2, places)
        out[starts] = _returns(steps[region], places, columns, out)
        places[region] = -1
    return out.to(dtype)


def _rounds(both_ways: Any) -> Iterator[tuple[ndarray, ndarray]]:
    """Nodes to start from, and a column for each. Walks in two components can share a column."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    component, position = components(both_ways), None
    if numpy.bincount(component).max() > _WALKS:  # nearby starts share most of their region
        position = reverse_cuthill_mckee(both_ways, symmetric_mode=True).argsort()
    turn, column = numpy.divmod(ranks(component, position), _WALKS)
    for starts in numpy.split(turn.argsort(kind="stable"), numpy.bincount(turn).cumsum()[:-1]):
        yield starts, column[starts]


def _around(both_ways: Any, starts: ndarray, hops: int, places: ndarray) -> ndarray:
    """The `starts`, then the nodes within `hops` of them. It sets their `places` in that list."""
    found, count = [starts], len(starts)
    places[starts] = numpy.arange(count)
    while len(found) <= hops and len(found[-1]):
        reached = both_ways[found[-1]].indices
        new = numpy.unique(reached[places[reached] < 0])
        places[new] = numpy.arange(count, count + len(new))
        found.append(new)
        count += len(new)
    return numpy.concatenate(found)


def _returns(rows: Any, places: ndarray, columns: ndarray, like: Tensor) -> Tensor:
    """[starts, steps], from P's `rows` for a region whose first nodes are the starts."""
    entries, device = rows.tocoo(), like.device
    ends = places[entries.col]
    is_inside = ends >= 0
    edges = torch.from_numpy(numpy.stack([entries.row[is_inside], ends[is_inside]]))
    graph = Graph(edges.to(device), rows.shape[0])
    chance = torch.from_numpy(entries.data[is_inside]).to(like)

    width = int(columns.max()) + 1
    homes = torch.from_numpy(numpy.arange(len(columns)) * width + columns).to(device)
    walks = like.new_zeros(rows.shape[0] * width).index_fill_(0, homes, 1).view(-1, width)
    found = []
    for _ in range(like.shape[1]):
        walks = propagate(graph, messages.weighted, src=walks, edge=chance)
        found.append(walks.take(homes))
    return torch.stack(found, 1)
