"""Finds the `Graph` for a raw `edge_index`, so that it is sorted once and not at every call."""

import weakref
from functools import partial
from typing import Any

from torch import Tensor

from graphnn.graph.checks import as_edge_tensor, without_transforms
from graphnn.graph.graph import OWNERS, Graph
from graphnn.graph.snapshots import Snapshot, is_same, snapshot
from graphnn.graph.views import STEPS
from graphnn.runtime.modes import is_tracing, outside_modes
from graphnn.runtime.transfers import GPUS

_Graphs = dict[tuple[Any, bool], Graph]
"""By the number of nodes, and whether the ids are shared."""

# By the id of the caller's tensor, whose weak reference removes the entry. A `WeakIdKeyDictionary`
# does the same, but takes longer than building a small graph.
_SEEN: dict[int, tuple[Snapshot, _Graphs, weakref.ref[Tensor]]] = {}


def as_graph(
    graph: Any, num_nodes: int | tuple[int, int] | None, shared_ids: bool = False
) -> Graph:
    """`graph` itself, or the `Graph` with these edges and `num_nodes`."""
    if isinstance(graph, Graph):
        return graph
    edges = as_edge_tensor(graph)
    if is_tracing():
        return Graph(edges, num_nodes, shared_ids)
    edges = without_transforms(edges)
    graphs, sizes = _graphs_of(edges), (num_nodes, shared_ids)
    graph = graphs.get(sizes)
    if graph is None:
        if len(graphs) > 3:
            graphs.clear()
        graph = graphs[sizes] = Graph(edges, num_nodes, shared_ids)
    return graph


def raw_edges(graph: Graph) -> Tensor:
    """`graph.edge_index`, which a layer on a GPU will then take without checking it again."""
    edges = graph.edge_index
    if edges.device.type in GPUS and not (graph.is_bipartite or is_tracing()):
        _graphs_of(edges).setdefault(
            (graph.num_dst, False), graph.derive("plain", graph.standalone)
        )
    return edges


def _graphs_of(edges: Tensor) -> _Graphs:
    """Those that were made from this tensor since it last changed."""
    key = id(edges)
    entry = _SEEN.get(key)
    with outside_modes():
        if entry is None or not is_same(entry[0], edges):
            forget = partial(_SEEN.pop, key)  # the dead reference becomes pop's default
            entry = _SEEN[key] = snapshot(edges), {}, weakref.ref(edges, forget)
    return entry[1]


def from_key(edges: Tensor, num_src: int, num_dst: int, shared_ids: bool, steps: str) -> Graph:
    """The inverse of `Graph.key`."""
    graph = None if is_tracing() else OWNERS.get(edges.data_ptr())
    if (
        graph is None
        or graph.key()[1:4] != (num_src, num_dst, shared_ids)
        or not graph.endpoints().is_set_to(edges)
    ):
        graph = as_graph(edges, (num_src, num_dst), shared_ids)
    for step in steps:
        graph = STEPS[step](graph)
    return graph
