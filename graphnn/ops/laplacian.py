"""The scaled Laplacian that `ChebConv` multiplies by."""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages
from graphnn.ops.adjacency import edge_weights, inverse_root_degree
from graphnn.ops.core import propagate
from graphnn.ops.members.membership import Members, membership
from graphnn.runtime.memory import accumulator

NORMALIZATIONS = ("sym", "rw", None)


def scaled_laplacian(
    graph: Graph,
    edge_weight: Tensor | None,
    normalization: str | None,
    lambda_max: Tensor | float | None,
    batch: Members,
    like: Tensor,
) -> tuple[Graph, Tensor]:
    """`graph.with_self_loops()`, and the entry of 2 L / lambda_max - I for each of its edges.

    `like` has a row for each node. The graph may keep the result: do not write to it.
    """
    weight, dtype = edge_weights(graph, edge_weight, like.dtype), accumulator(like.dtype)
    plain = graph.without_self_loops()
    looped = plain.with_self_loops(keep_existing=True)
    if weight is not None:
        weight = weight.index_select(0, graph.loops()[0])
        torch._check(weight.shape[0] == plain.num_edges)  # a tracer cannot see that

    def build() -> Tensor:
        between, own = _laplacian(plain, weight, normalization, dtype)
        if lambda_max is None and weight is None and normalization:  # so lambda_max is 2
            return torch.cat([between, own - 1])
        if lambda_max is None:
            largest = 2 * torch.cat([between, own, own.new_zeros(1)]).max()
        else:
            largest = torch.as_tensor(lambda_max, dtype=dtype, device=graph.device)
        scale = 2 * _inverse(_for_each_node(largest, batch, like))
        sources = plain.endpoints()[0]
        return torch.cat([between * scale.index_select(0, sources), own * scale - 1])

    if weight is None and lambda_max is None:
        return looped, graph.derive(("scaled laplacian", normalization, dtype), build)
    return looped, build()


def _laplacian(
    graph: Graph, weight: Tensor | None, normalization: str | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """L's entries for the edges and for the nodes. As in PyG, a degree counts the edges out."""
    sources, targets = graph.endpoints()
    outward, factor = graph.reversed(), -1 if weight is None else -weight
    ones = torch.ones(graph.num_nodes, dtype=dtype, device=graph.device)
    if normalization == "sym":
        root = inverse_root_degree(outward, weight, dtype)
        return root.index_select(0, sources) * root.index_select(0, targets) * factor, ones
    if weight is None:
        degree = outward.in_degree().to(dtype)
    else:
        degree = propagate(outward, messages.copy_edge, edge=weight)
    if normalization == "rw":
        return _inverse(degree).index_select(0, sources) * factor, ones
    return ones.index_select(0, sources) * factor, degree


def _for_each_node(values: Tensor, batch: Members, like: Tensor) -> Tensor:
    """One number, or one for each graph, as [N]."""
    if values.numel() == 1:
        return values.reshape(1).expand(like.shape[0])
    members = None if batch is None else membership(batch, like, values.numel())
    if members is None or members.num_dst != values.numel():
        raise ValueError(
            f"lambda_max has {values.numel()} numbers, so it needs a batch of as many graphs"
        )
    return values.flatten().index_select(0, members.endpoints()[1])


def _inverse(values: Tensor) -> Tensor:
    """1 / values, or 0 where that is 0."""
    is_zero = values == 0
    return torch.where(is_zero, 0.0, torch.where(is_zero, 1.0, values).reciprocal())
