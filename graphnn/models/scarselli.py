"""The graph neural network model of Scarselli et al. (2009), in its linear form."""

import math
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, as_graph
from graphnn.models.base import Model
from graphnn.models.perceptron import MLP
from graphnn.nn.graph.base import edge_features
from graphnn.nn.graph.pyg_tools import RefusesMasks
from graphnn.ops import map_edges, messages, propagate


class ScarselliGNN(Model, RefusesMasks):
    """y_i = g(s_i, x_i), at the fixed point of s_i = b(x_i) + sum over edges e = (j, i) of s_j A_e

    A_e = contraction / (state_channels * out_degree_j) * tanh(phi(x_i, z_e, x_j)), where phi, b and
    g are small networks. That scale makes the map a contraction, so the fixed point is unique and
    iteration finds it. Its gradient is a second fixed point, on the reversed graph, so memory does
    not grow with the iterations.

    Args:
        tolerance: the iteration stops when the states change by less than this share.

    Shapes: x [N, in_channels]; edge_attr [E, edge_dim] -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, state_channels: int, out_channels: int, edge_dim: int = 0,
        hidden_channels: int = 32, contraction: float = 0.9, tolerance: float = 1e-5,
    ) -> None:  # fmt: skip
        super().__init__()
        if not (0 < contraction < 1 and 0 < tolerance < 1):
            raise ValueError("contraction and tolerance must be between 0 and 1")
        self.state_channels, self.edge_dim = state_channels, edge_dim
        self.contraction, self.tolerance = contraction, tolerance

        def network(before: int, after: int) -> MLP:
            return MLP([before, hidden_channels, after], torch.nn.Tanh)

        self.transition = network(2 * in_channels + edge_dim, state_channels**2)
        self.forcing = network(in_channels, state_channels)
        self.output = network(state_channels + in_channels, out_channels)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        return self.output(torch.cat([self.states(x, edge_index, edge_attr), x], 1))

    def states(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        """The fixed point, of shape [N, state_channels]."""
        graph, size = as_graph(edge_index, x.shape[0]), self.state_channels
        if edge_attr is not None and not self.edge_dim:
            raise ValueError("edge_attr was given, but the model was built without edge_dim")
        z = edge_features(graph, edge_attr) if self.edge_dim else x.new_zeros(graph.num_edges, 0)
        scale = self.contraction / (size * graph.out_degree().clamp(min=1).to(x.dtype))

        def matrix(src: Any, dst: Tensor, edge: Tensor) -> Tensor:
            entries = self.transition(torch.cat([dst, edge, src[0]], 1)).tanh()
            return messages.weighted(entries, None, src[1]).unflatten(1, (size, size))

        matrices = map_edges(graph, matrix, src=(x, scale), dst=x, edge=z)
        most = math.ceil(math.log(self.tolerance * (1 - self.contraction), self.contraction))
        return _FixedPoint.apply(graph, matrices, self.forcing(x), self.tolerance, most)


class _FixedPoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, graph: Graph, matrices: Tensor, forcing: Tensor, tolerance: float, most: int
    ) -> Tensor:
        state = forcing
        for _ in range(most):
            last = state
            state = propagate(graph, messages.edge_matrix, src=last, edge=matrices, plus=forcing)
            if not (state - last).abs().sum() > tolerance * state.abs().sum():
                break
        ctx.graph, ctx.limits = graph, (tolerance, most)
        ctx.save_for_backward(matrices, state)
        return state

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        matrices, state = ctx.saved_tensors
        total = _FixedPoint.apply(ctx.graph.reversed(), matrices.mT, grad, *ctx.limits)
        return None, map_edges(ctx.graph, _outer, src=state, dst=total), total, None, None


def _outer(src: Tensor, dst: Tensor, edge: None) -> Tensor:
    return src.unsqueeze(2) * dst.unsqueeze(1)
