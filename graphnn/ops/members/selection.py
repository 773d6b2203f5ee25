"""Keeps the best nodes of each graph, and the edges between them."""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.runtime.memory import accumulator


def best_nodes(members: Graph, score: Tensor, ratio: float) -> Tensor:
    """Graph by graph and best first, ceil(ratio * size) nodes; or `ratio` nodes from 1 up."""
    sizes, by_score = members.in_degree(), score.argsort(descending=True, stable=True)
    graphs, by_graph = members.edge_index[1].index_select(0, by_score).sort(stable=True)
    count = (ratio * sizes.to(accumulator(score.dtype))).ceil().long() if ratio < 1 else int(ratio)
    ends = sizes.cumsum(0) - sizes + count
    is_kept = torch.arange(score.shape[0], device=score.device) < ends.index_select(0, graphs)
    return by_score.index_select(0, by_graph[is_kept])


def nodes_above(members: Graph, score: Tensor, least: float) -> Tensor:
    """In order, the nodes whose score is over `least`, or is the best of their graph."""
    index, score = members.edge_index[1], score.detach().to(accumulator(score.dtype))
    best = score.new_zeros(members.num_dst).scatter_reduce(
        0, index, score, "amax", include_self=False
    )
    # The margin is PyG's. A NaN is kept, so that it shows.
    return (~(score <= (best - 1e-7).clamp(max=least).index_select(0, index))).nonzero().squeeze(1)


def edges_among(graph: Graph, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The edges with both ends in `nodes`, numbered by their places there; and their old ids."""
    places = nodes.new_full((graph.num_nodes,), -1)
    places = places.index_copy(0, nodes, torch.arange(nodes.shape[0], device=nodes.device))
    sources, targets = (places.index_select(0, ends) for ends in graph.endpoints())
    kept = (torch.minimum(sources, targets) >= 0).nonzero().squeeze(1)
    return torch.stack([sources.index_select(0, kept), targets.index_select(0, kept)]), kept
