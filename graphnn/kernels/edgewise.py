"""Moves data between nodes and edges, by the kernels or by their plain torch references.

Any message can be run with these few steps, at the cost of one row per edge.
"""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.dropout import reference as dropout_reference
from graphnn.kernels.dropout.op import drop
from graphnn.kernels.gather.op import gather_extreme, gather_sum
from graphnn.kernels.gather.reference import first_extreme, scatter_extreme, scatter_sum
from graphnn.kernels.layout import align, as_head_weights
from graphnn.runtime.memory import accumulator


class Edgewise:
    """The steps on one graph. With `use_kernels` false they are all plain torch."""

    def __init__(self, graph: Graph, use_kernels: bool) -> None:
        self.graph, self.use_kernels = graph, use_kernels

    def from_targets(self, x: Tensor) -> Tensor:
        """[num_dst, ...] -> [E, ...]"""
        if self.use_kernels and x.dtype in FLOATS:
            return _sum_over(self.graph.incidence().reversed(), x)
        # Wide, so that the gradient of a half type is summed in 32 bits.
        wide = x.to(accumulator(x.dtype)) if x.dtype in FLOATS and x.requires_grad else x
        return wide.index_select(0, self.graph.edge_index[1]).to(x.dtype)

    def from_sources(self, x: Tensor) -> Tensor:
        """[num_src, ...] -> [E, ...]"""
        return Edgewise(self.graph.reversed(), self.use_kernels).from_targets(x)

    def sum(self, values: Tensor, scale: Tensor | None = None) -> Tensor:
        """[E, ...] -> [num_dst, ...], times `scale` [num_dst] before any rounding."""
        if self.use_kernels:
            return _sum_over(self.graph.incidence(), values, scale)
        total = scatter_sum(values, self.graph.edge_index[1], self.graph.num_dst)
        return (total if scale is None else total * align(scale, total)).to(values.dtype)

    def extreme(self, values: Tensor, sign: float) -> Tensor:
        """[E, ...] -> [num_dst, ...]: the max for sign 1, the min for -1."""
        if not self.use_kernels:
            return scatter_extreme(values, self.graph.edge_index[1], self.graph.num_dst, sign)
        return gather_extreme(self.graph.incidence(), values, None, sign)[0]

    def winners(self, x: Tensor) -> Tensor:
        """[num_src, ...] -> [num_dst, ...]: the first edge from the largest source, or -1."""
        if self.use_kernels:
            return gather_extreme(self.graph, x, None, 1.0)[1]
        edges = self.graph.edge_index
        first = first_extreme(self.from_sources(x), edges[1], self.graph.num_dst, 1.0)
        return torch.where(first < edges.shape[1], first, -1)

    def softmax(self, scores: Tensor) -> Tensor:
        """[E, ...] -> weights in the accumulator's type, which sum to 1 at each target.

        Where every score is -inf, every weight is 0.
        """
        scores = scores.to(accumulator(scores.dtype))
        peak = self.extreme(scores.detach(), 1.0).clamp(min=torch.finfo(scores.dtype).min)
        weights = (scores - self.from_targets(peak)).exp()
        mass = self.sum(weights)
        return weights / self.from_targets(torch.where(mass == 0, 1.0, mass))

    def drop(self, x: Tensor, seed: Tensor | None, p: float) -> Tensor:
        """Dropout with the mask that `seed` gives; none without a seed."""
        if seed is None:
            return x
        return drop(x, seed, p) if self.use_kernels else dropout_reference.drop(x, seed, p)

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        """[E, *heads] and [E, *heads, ...] -> [num_dst, *heads, ...], in the values' type."""
        per_head = as_head_weights(weights, values) if self.use_kernels else None
        if per_head is None:
            return self.sum(align(weights, values) * values).to(values.dtype)
        return gather_sum(self.graph.incidence(), values, per_head, None, None, None, None, None)


def _sum_over(graph: Graph, x: Tensor, scale: Tensor | None = None) -> Tensor:
    return gather_sum(graph, x, None, None, scale, None, None, None)
