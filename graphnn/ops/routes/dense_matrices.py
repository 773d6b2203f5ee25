"""Complete and banded graphs, and nearly complete ones, by torch's dense operators.

Each rule gives a result, or as text the reason that it has none.
"""

import math
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured.bands import Band
from graphnn.ops import messages
from graphnn.ops.edge_data import Matrix
from graphnn.ops.nodes.projection import project
from graphnn.ops.reductions import Softmax
from graphnn.ops.reductions.sums import Sum
from graphnn.ops.routes.backend import COSTS_LESS, NO_OPERATOR
from graphnn.ops.routes.banded import attend_by_blocks, dense_attention, keys_per_query
from graphnn.ops.routes.call import Call
from graphnn.ops.routes.limits import dense_attention_wins, dense_linear_wins
from graphnn.runtime.modes import is_plain_eager


def run(call: Call) -> Tensor | str:
    graph, message, reduction, edge = call.graph, call.message, call.reduction, call.edge
    if message is messages.weighted and type(reduction) is Sum and call.dst is None:
        return weighted_sum(call)
    if type(graph) is not Band:
        return NO_OPERATOR
    out: Tensor | str | None = None
    if type(reduction) is Softmax:
        is_masked = type(message) is messages.MaskedAttention and type(edge) is Matrix
        if (is_masked and edge.fits(graph)) or (edge is None and type(message) in _PRODUCTS):
            out = _attend(call, *messages.as_pair(call.src), call.dst, call.node_dim)
    elif message is messages.copy and graph.is_complete and graph.num_src:
        if _has_nodes(call.src, call.node_dim, graph.num_src, graph):
            total = reduction.over_axis(call.src, call.node_dim)
            out = None if total is None else total.repeat_interleave(graph.num_dst, call.node_dim)
    return _with_plus(call, out) if isinstance(out, Tensor) else out or NO_OPERATOR


def _with_plus(call: Call, out: Tensor) -> Tensor:
    if call.plus is None or not call.node_dim:
        return call.with_plus(out)
    return out + call.plus.to(out.dtype)


_PRODUCTS = (messages.DotAttention, messages.MaskedAttention)
_TOO_SPARSE = "so few edges are present that the kernel costs less"
_MAY_SPREAD = "a value may not be finite, and torch's operator would spread it to other nodes"


def _has_nodes(x: Any, node_dim: int, count: int, graph: Graph) -> bool:
    return (
        isinstance(x, Tensor)
        and -x.dim() <= node_dim < x.dim()
        and x.shape[node_dim] == count
        and x.is_floating_point()
        and x.device == graph.device
    )


def _are_finite(*tensors: Tensor) -> bool:
    """A dense operator multiplies absent edges by zero."""
    return is_plain_eager() and all(math.isfinite(x.detach().sum()) for x in tensors)


def weighted_sum(call: Call) -> Tensor | str:
    graph, x, edge, node_dim = call.graph, call.src, call.edge, call.node_dim
    is_complete = type(graph) is Band and graph.is_complete
    if is_complete and type(edge) is Matrix:
        matrix = edge.values
        if matrix.shape[-2:] != (graph.num_dst, graph.num_src):
            return NO_OPERATOR
        if node_dim == -1 and matrix.dim() == 2:  # torch checks the rest, and takes any layout
            return project(x, matrix, call.plus)
        if node_dim == -2 and matrix.shape[:-2] == x.shape[:-2] and call.plus is None:
            return torch.bmm(matrix, x) if x.ndim == 3 else matrix @ x
        return NO_OPERATOR
    if not (is_complete or node_dim == -1) or not isinstance(graph, Graph):
        return NO_OPERATOR
    if not (_has_nodes(x, node_dim, graph.num_src, graph) and isinstance(edge, Tensor)):
        return NO_OPERATOR
    if edge.shape != (graph.num_edges,) or edge.dtype != x.dtype:
        return NO_OPERATOR
    flat = edge if is_complete else _filled(call)
    if isinstance(flat, str):
        return flat
    out = project(x.movedim(node_dim, -1), flat.view(graph.num_dst, graph.num_src))
    return _with_plus(call, out.movedim(-1, node_dim))


def _filled(call: Call) -> Tensor | str:
    """The flat weight matrix, with zeros for absent edges."""
    graph, x, weight = call.graph, call.src, call.edge
    cells, batch = graph.num_src * graph.num_dst, math.prod(x.shape[:-1])
    if not dense_linear_wins(cells, graph.num_edges, batch, x.device):
        return _TOO_SPARSE
    if not _are_finite(x):
        return _MAY_SPREAD

    def distinct_cells() -> Tensor | None:
        sources, targets = graph.endpoints()
        found = targets.long() * graph.num_src + sources
        is_hit = found.new_zeros(cells, dtype=torch.bool).index_fill_(0, found, True)
        return found if int(is_hit.sum()) == graph.num_edges else None

    found = graph.derive("cells", distinct_cells)
    if found is None:
        return "an edge is repeated"
    call.tell(COSTS_LESS)
    return weight.new_zeros(cells).scatter_(0, found, weight)


def _attend(call: Call, key: Any, value: Any, query: Any, node_dim: int) -> Tensor | str:
    graph, mask = call.graph, None if call.edge is None else call.edge.values
    scale, dropout = call.message.scale, call.reduction.dropout  # type: ignore[attr-defined]
    counts = (query, graph.num_dst), (key, graph.num_src), (value, graph.num_src)
    if not all(count and _has_nodes(x, node_dim, count, graph) for x, count in counts):
        return NO_OPERATOR
    if node_dim != -2:
        if node_dim or mask is not None or query.dim() < 2:
            return NO_OPERATOR
        k, v, q = (x.movedim(0, -2).unsqueeze(0) for x in (key, value, query))
        out = _attend(call, k, v, q, -2)
        return out if isinstance(out, str) else out.squeeze(0).movedim(-2, 0).contiguous()
    if not query.dtype == key.dtype == value.dtype or query.shape[-1] != key.shape[-1]:
        return NO_OPERATOR
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        return NO_OPERATOR
    is_causal = graph.is_causal and mask is None
    if not (graph.is_complete or is_causal):
        keys = keys_per_query(graph)
        by_blocks = 2 * keys <= graph.num_src and (mask is None or mask.shape[-2] == 1)
        scores = graph.num_dst * (keys if by_blocks else graph.num_src)
        if not graph.is_causal:
            if not dense_attention_wins(scores, graph.num_edges, query.device):
                return _TOO_SPARSE
            if not _are_finite(key, value):
                return _MAY_SPREAD
            call.tell(COSTS_LESS)
        if by_blocks:
            return attend_by_blocks(graph, query, key, value, mask, scale, dropout)
        mask = with_band(graph, mask, query)
    return dense_attention(query, key, value, mask, dropout, is_causal, scale=scale)


def with_band(graph: Band, mask: Tensor | None, like: Tensor) -> Tensor:
    """The additive `mask`, with -inf wherever the graph has no edge."""
    sources, targets = (torch.arange(n, device=like.device) for n in (graph.num_src, graph.num_dst))
    allowed = graph.allows(sources, targets.unsqueeze(1))
    return torch.where(allowed, like.new_zeros(()) if mask is None else mask, -math.inf)
