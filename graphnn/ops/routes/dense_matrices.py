"""Complete and banded graphs, and nearly complete ones, by torch's dense operators.

Each rule returns None where it does not apply, or where the kernels would be faster.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphnn.graph import Graph
from graphnn.graph.structured.bands import Band
from graphnn.ops import messages
from graphnn.ops.edge_data import Matrix
from graphnn.ops.reductions import Softmax
from graphnn.ops.routes.banded import attend_by_blocks, keys_per_query
from graphnn.ops.routes.limits import dense_attention_wins, dense_linear_wins
from graphnn.runtime.modes import is_plain_eager


def propagate(
    graph: Graph, message: Any, reduce: Any, src: Any, dst: Any, edge: Any,
    plus: Tensor | None, node_dim: int,
) -> Tensor | None:  # fmt: skip
    """`propagate`, for operands that have their nodes on the axis `node_dim`."""
    if message is messages.weighted and reduce == "sum":
        return weighted_sum(graph, src, edge, plus, node_dim) if dst is None else None
    if type(graph) is not Band:
        return None
    out = None
    if isinstance(reduce, Softmax):
        is_masked = type(message) is messages.MaskedAttention and type(edge) is Matrix
        if is_masked or (edge is None and isinstance(message, _PRODUCTS)):
            mask = edge.values if is_masked else None
            if mask is None or edge.fits(graph):
                out = _attend(graph, src, dst, mask, message.scale, reduce.dropout, node_dim)
    elif message is messages.copy and graph.is_complete and graph.num_src:
        if _has_nodes(src, node_dim, graph.num_src, graph):
            total = getattr(src, reduce)(node_dim, keepdim=True)
            total = total if isinstance(total, Tensor) else total.values
            out = total.repeat_interleave(graph.num_dst, node_dim)
    return out if out is None or plus is None else out + plus.to(out.dtype)


_PRODUCTS = (messages.DotAttention, messages.MaskedAttention)


def _has_nodes(x: Any, node_dim: int, count: int, graph: Graph) -> bool:
    return (
        isinstance(x, Tensor)
        and -x.dim() <= node_dim < x.dim()
        and x.shape[node_dim] == count
        and x.is_floating_point()
        and x.device == graph.device
    )


def _are_finite(*tensors: Tensor) -> bool:
    """A dense operator multiplies absent edges by zero, which would spread NaN along them."""
    return is_plain_eager() and all(math.isfinite(x.detach().sum()) for x in tensors)


def weighted_sum(
    graph: Graph, x: Any, edge: Any, plus: Tensor | None, node_dim: int
) -> Tensor | None:
    is_complete = type(graph) is Band and graph.is_complete
    if is_complete and type(edge) is Matrix:
        matrix = edge.values
        if matrix.shape[-2:] != (graph.num_dst, graph.num_src):
            return None
        if node_dim == -1 and matrix.dim() == 2:  # torch checks the rest, and takes any layout
            return functional.linear(x, matrix, plus)
        if node_dim == -2 and matrix.shape[:-2] == x.shape[:-2] and plus is None:
            return torch.bmm(matrix, x) if x.ndim == 3 else matrix @ x
        return None
    if not (is_complete or node_dim == -1) or not _has_nodes(x, node_dim, graph.num_src, graph):
        return None
    if not isinstance(edge, Tensor) or edge.shape != (graph.num_edges,) or edge.dtype != x.dtype:
        return None
    flat = edge if is_complete else _filled(graph, x, edge)
    if flat is None:
        return None
    out = functional.linear(x.movedim(node_dim, -1), flat.view(graph.num_dst, graph.num_src))
    out = out.movedim(-1, node_dim)
    return out if plus is None else out + plus.to(out.dtype)


def _filled(graph: Graph, x: Tensor, weight: Tensor) -> Tensor | None:
    """The flat weight matrix, with zeros for absent edges."""
    cells, batch = graph.num_src * graph.num_dst, math.prod(x.shape[:-1])
    if not (dense_linear_wins(cells, graph.num_edges, batch, x.device) and _are_finite(x)):
        return None

    def distinct_cells() -> Tensor | None:
        sources, targets = graph.endpoints()
        found = targets.long() * graph.num_src + sources
        is_hit = found.new_zeros(cells, dtype=torch.bool).index_fill_(0, found, True)
        return found if int(is_hit.sum()) == graph.num_edges else None

    found = graph.derive("cells", distinct_cells)
    return None if found is None else weight.new_zeros(cells).scatter_(0, found, weight)


def _attend(
    graph: Band, src: Any, query: Any, mask: Tensor | None, scale: float | None,
    dropout: float, node_dim: int,
) -> Tensor | None:  # fmt: skip
    key, value = messages.as_pair(src)
    counts = (query, graph.num_dst), (key, graph.num_src), (value, graph.num_src)
    if not all(count and _has_nodes(x, node_dim, count, graph) for x, count in counts):
        return None
    if node_dim != -2:
        if node_dim or mask is not None or query.dim() < 2:
            return None
        q, k, v = (x.movedim(0, -2).unsqueeze(0) for x in (query, key, value))
        out = _attend(graph, (k, v), q, None, scale, dropout, -2)
        return None if out is None else out.squeeze(0).movedim(-2, 0).contiguous()
    if not query.dtype == key.dtype == value.dtype or query.shape[-1] != key.shape[-1]:
        return None
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        return None
    is_causal = graph.is_causal and mask is None
    if not (graph.is_complete or is_causal):
        keys = keys_per_query(graph)
        by_blocks = 2 * keys <= graph.num_src and (mask is None or mask.shape[-2] == 1)
        scores = graph.num_dst * (keys if by_blocks else graph.num_src)
        if not graph.is_causal and not (
            dense_attention_wins(scores, graph.num_edges, query.device) and _are_finite(key, value)
        ):
            return None
        if by_blocks:
            return attend_by_blocks(graph, query, key, value, mask, scale, dropout)
        mask = with_band(graph, mask, query)
    return functional.scaled_dot_product_attention(
        query, key, value, mask, dropout, is_causal, scale=scale
    )


def with_band(graph: Band, mask: Tensor | None, like: Tensor) -> Tensor:
    """The additive `mask`, with -inf wherever the graph has no edge."""
    sources, targets = (torch.arange(n, device=like.device) for n in (graph.num_src, graph.num_dst))
    allowed = graph.allows(sources, targets.unsqueeze(1))
    return torch.where(allowed, like.new_zeros(()) if mask is None else mask, -math.inf)
