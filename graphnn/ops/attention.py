"""The weights of masked dot-product attention, for callers that want to see them."""

import math

import torch
from torch import Tensor

from graphnn.graph import Graph, complete_bipartite
from graphnn.graph.structured.bands import Band
from graphnn.ops import messages
from graphnn.ops.core import edge_softmax, map_edges
from graphnn.ops.edge_data import Matrix
from graphnn.ops.routes.backend import WALK, chosen
from graphnn.ops.routes.dense_matrices import with_band
from graphnn.ops.routes.to_rows import without_masked_edges
from graphnn.ops.routes.walk import without_closed_edges


def weights_by_edge(
    graph: Graph, query: Tensor, key: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """dropout(softmax_i(q_i . k_j / sqrt(C) + mask[..., i, j])) for each edge: [E, *heads].

    Shapes: query [*heads, num_dst, C]; key [*heads, num_src, C]; mask as for `Matrix`.
    """
    scores = map_edges(graph, messages.dot, src=key.movedim(-2, 0), dst=query.movedim(-2, 0))
    listed = None if mask is None else Matrix(mask).listed(graph, query.dtype)
    scores = messages.MaskedAttention().score(scores, query.shape[-1], listed)
    return edge_softmax(graph, scores, dropout)


def weight_matrix(
    graph: Graph, query: Tensor, key: Tensor, mask: Tensor | None, dropout: float
) -> tuple[Graph, Matrix]:
    """A graph with all the non-zero weights, and those as [heads, num_dst, num_src]."""
    if chosen() == "auto" and isinstance(graph, Band):
        mask = mask if graph.is_complete else with_band(graph, mask, query)
        scores = torch.bmm(query * query.shape[-1] ** -0.5, key.mT)
        if mask is not None:
            is_alone = mask.isneginf().all(-1, keepdim=True)
            scores = scores.add_(mask.masked_fill(is_alone, 0.0))
        weights = scores.softmax(-1)
        if mask is not None and (torch.compiler.is_compiling() or is_alone.any()):
            weights = weights.masked_fill(is_alone, 0.0)
        if not graph.is_complete:
            graph = complete_bipartite(graph.num_src, graph.num_dst, graph.device)
        return graph, Matrix(torch.dropout(weights, dropout, True) if dropout else weights)
    without_masked = without_closed_edges if chosen() == WALK else without_masked_edges
    edited = graph if mask is None else without_masked(graph, mask)
    by_edge = weights_by_edge(edited, query, key, mask, dropout).movedim(0, -1)
    sources, targets = edited.edge_index
    shape = graph.num_dst, graph.num_src
    weights = by_edge.new_zeros((*by_edge.shape[:-1], math.prod(shape)))
    weights = weights.index_copy(-1, targets * graph.num_src + sources, by_edge)
    return edited, Matrix(weights.unflatten(-1, shape))
