"""Finds the `Graph` for a raw `edge_index`, so that it is sorted once and not at every call."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from graphnn.graph.checks import as_edge_tensor, without_transforms
from graphnn.graph.graph import OWNERS, Graph
from graphnn.graph.views import STEPS
from graphnn.runtime.modes import is_tracing, outside_modes

# An entry lasts as long as the caller's tensor.
_SEEN = WeakIdKeyDictionary()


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
    sizes = num_nodes, shared_ids
    seen_edges, graphs = _SEEN.get(edges, (None, {}))
    with outside_modes():
        # Compare values: a version counter misses writes made through NumPy or `.data`.
        if seen_edges is None or not is_same(seen_edges, edges):
            seen_edges, graphs = _SEEN[edges] = edges.clone(), {}
    if sizes not in graphs:
        if len(graphs) > 3:
            graphs.clear()
        graphs[sizes] = graph = Graph(edges, *sizes)
        return graph
    return graphs[sizes]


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


def is_same(seen: Tensor, edges: Tensor) -> bool:
    if seen.shape != edges.shape or seen.device != edges.device or edges.is_meta:
        return False
    if edges.is_cpu:  # NumPy compares several times faster
        return bool((seen.numpy() == edges.numpy()).all())
    return torch.equal(seen, edges)
