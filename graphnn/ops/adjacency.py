"""The normalised adjacency matrix that GCN, GCNII and APPNP multiply by."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphnn.graph import Block, Graph
from graphnn.ops import messages
from graphnn.ops.checks import check_rows
from graphnn.ops.core import propagate
from graphnn.ops.degree import degree_power, listed_degree_power
from graphnn.ops.edge_masks import Send
from graphnn.ops.nodes.dropout import dropout
from graphnn.ops.reductions import Reduce
from graphnn.ops.routes.backend import chosen
from graphnn.runtime.memory import WIDE, accumulator
from graphnn.runtime.transfers import require, sent


class Adjacency(NamedTuple):
    """P[i, j] = dst_scale[i] * weight[e] * src_scale[j], for each edge e = (j, i) of `graph`."""

    graph: Graph
    src_scale: Tensor
    dst_scale: Tensor
    weight: Tensor | None
    send: Send = propagate

    def __call__(self, h: Tensor, reduce: Reduce = "sum", plus: Tensor | None = None) -> Tensor:
        """P h + plus: [num_src, ...] -> [num_dst, ...]."""
        return self.send(
            self.graph, messages.normalized, reduce,
            src=(h, self.src_scale), dst=self.dst_scale, edge=self.weight, plus=plus,
        )  # fmt: skip

    def blend(self, h: Tensor, start: Tensor, share: float, reduce: Reduce) -> Tensor:
        """(1 - share) P h + share start"""
        return self.times(1 - share)(h, reduce, plus=share * start)

    def times(self, factor: float) -> "Adjacency":
        return self._replace(dst_scale=self.dst_scale * factor)

    def thinned(self, p: float) -> "Adjacency":
        """With dropout on the entries of P."""
        kept = dropout(self.src_scale.new_ones(self.graph.num_edges), p)
        return self._replace(weight=kept if self.weight is None else kept * self.weight)


class TinyAdjacency(NamedTuple):
    """The same, with each entry multiplied out. That takes memory by the edge, but fewer calls."""

    graph: Graph
    entries: Tensor

    def __call__(self, h: Tensor, reduce: Reduce = "sum", plus: Tensor | None = None) -> Tensor:
        return propagate(self.graph, messages.weighted, reduce, src=h, edge=self.entries, plus=plus)

    def blend(self, h: Tensor, start: Tensor, share: float, reduce: Reduce) -> Tensor:
        is_alike = start.shape == h.shape and start.dtype == h.dtype
        if is_alike and type(share) is float and 0 < share < 1:
            return self(h, reduce).lerp(start, share)
        return self.times(1 - share)(h, reduce, plus=share * start)

    def times(self, factor: float) -> "TinyAdjacency":
        return TinyAdjacency(self.graph, self.entries * factor)

    def thinned(self, p: float) -> "TinyAdjacency":
        return TinyAdjacency(self.graph, dropout(self.entries, p))


def adjacency(
    graph: Graph,
    edge_weight: Tensor | None,
    like: Tensor,
    normalize: bool,
    loop_weight: float,
    send: Send = propagate,
) -> Adjacency | TinyAdjacency:
    """D^-1/2 A D^-1/2, or A itself. A node without a self-loop gets one of `loop_weight`."""
    is_unweighted = edge_weight is None and loop_weight in (0, 1)
    if is_unweighted and normalize and send is propagate and _suits_entries(graph, like.dtype):
        options = bool(loop_weight), like.dtype
        return graph.derive(("adjacency", options), lambda: _tiny(graph, *options))
    weight = edge_weights(graph, edge_weight, like.dtype)
    if not normalize:
        ones = like.new_ones(graph.num_src), like.new_ones(graph.num_dst)
        return Adjacency(graph, *ones, weight, send)
    if isinstance(graph, Block):
        return _sampled(graph, weight, like, loop_weight)._replace(send=send)
    if graph.is_bipartite:
        raise ValueError(f"this layer can normalise only within one node set, not on {graph}")
    graph, weight = _with_loops(graph, weight, like, loop_weight)
    scale = inverse_root_degree(graph, weight, like.dtype)
    return Adjacency(graph, scale, scale, weight, send)


def _suits_entries(graph: Graph, dtype: torch.dtype) -> bool:
    return graph.is_tiny() and not graph.is_bipartite and dtype in WIDE and chosen() == "auto"


def _tiny(graph: Graph, has_loops: bool, dtype: torch.dtype) -> TinyAdjacency:
    looped = (graph.with_self_loops() if has_loops else graph).standalone()
    edges = looped.endpoints().numpy()
    scales = listed_degree_power(edges[1], graph.num_dst, -0.5, dtype).take(edges)
    return TinyAdjacency(looped, torch.from_numpy(scales[0] * scales[1]))


def _sampled(block: Block, weight: Tensor | None, like: Tensor, loop_weight: float) -> Adjacency:
    """Degrees are the whole graph's, and a drawn edge also stands for those that were not."""
    if weight is not None:
        raise ValueError(
            "a block lacks the weighted degrees; normalise the whole graph's weights, and build "
            "the layer with normalize=False"
        )
    others, loops = sent(block.degrees, block.device).to(accumulator(like.dtype))
    targets = block.endpoints()[1]
    weight = ((others + loops)[: block.num_dst] / block.in_degree()).index_select(0, targets)
    graph: Graph = block
    if loop_weight:
        loops = torch.where(loops > 0, 1.0, loop_weight).to(loops)
        weight = torch.cat([weight.index_select(0, block.loops()[0]), loops[: block.num_dst]])
        graph = block.with_self_loops()
    scale = (others + loops).rsqrt().nan_to_num(posinf=0.0)
    return Adjacency(graph, scale, scale[: block.num_dst], weight)


def edge_weights(graph: Graph, weight: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """The caller's `edge_weight` as [E], in a type wide enough to sum `dtype`."""
    if weight is None:
        return None
    check_rows(graph, weight, "edge_weight", graph.num_edges, "edges")
    if weight.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"edge_weight must have one number per edge, not shape {list(weight.shape)}"
        )
    return weight.flatten().to(accumulator(dtype))


def _with_loops(
    graph: Graph, weight: Tensor | None, like: Tensor, loop_weight: float
) -> tuple[Graph, Tensor | None]:
    """A loop that was there keeps its own weight."""
    if not loop_weight:
        return graph, weight
    if weight is None and loop_weight != 1:
        weight = like.new_ones(graph.num_edges, dtype=accumulator(like.dtype))
    if weight is not None:
        others, last_loop = graph.loops()
        own = torch.cat([weight.new_full((1,), loop_weight), weight]).index_select(0, last_loop + 1)
        weight = torch.cat([weight.index_select(0, others), own])
    return graph.with_self_loops(), weight


def inverse_root_degree(graph: Graph, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    """1 / sqrt(the sum of the weights into each node), or 0 where that is 0."""
    if weight is None:
        return degree_power(graph, -0.5, dtype)
    degree = propagate(graph, messages.copy_edge, edge=weight)
    require(
        ~(degree < 0),
        "normalising needs degrees of at least 0, but the edge weights into a node have a "
        "negative sum",
    )
    is_zero = degree == 0
    return torch.where(is_zero, 0.0, torch.where(is_zero, 1.0, degree).rsqrt())
