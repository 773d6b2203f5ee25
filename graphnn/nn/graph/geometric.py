"""Layers for nodes that have positions in space."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Sequential, SiLU

from graphnn.graph import Graph
from graphnn.nn.graph.base import GraphLayer
from graphnn.ops.checks import check_rows


class CFConv(GraphLayer):
    """x'_i = b + W_2 sum over e = (j, i) of W_1 x_j * nn(z_e) * (cos(pi d_e / cutoff) + 1) / 2

    SchNet's continuous-filter convolution (Schütt et al., 2017). The edge weight d is a distance,
    and z is its expansion in some basis. An edge longer than `cutoff` sends zeros.

    Shapes: x [N, in_channels]; edge_weight [E]; edge_attr [E, what `nn` maps to num_filters]
    -> [N, out_channels].
    """

    def __init__(
        self, in_channels: int, out_channels: int, num_filters: int, nn: torch.nn.Module,
        cutoff: float, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        self.lin1, self.lin2 = (
            Linear(in_channels, num_filters, False),
            Linear(num_filters, out_channels),
        )
        self.nn, self.cutoff = nn, cutoff
        self._draw_own_weights()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._draw_own_weights()

    def _draw_own_weights(self) -> None:
        for layer in self.lin1, self.lin2:
            torch.nn.init.xavier_uniform_(layer.weight)
        torch.nn.init.zeros_(self.lin2.bias)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor, edge_attr: Tensor
    ) -> Tensor:
        graph, src, _ = self.read_both(x, edge_index)
        send = self.sender(graph)
        return self.lin2(
            send(graph, self.message, self.reduction, src=src, edge=(edge_weight, edge_attr))
        )

    def message(self, x_j: Tensor, x_i: None, edge: tuple[Tensor, Tensor]) -> Tensor:
        distance, z = edge
        angle = distance.clamp(max=self.cutoff) * (math.pi / self.cutoff)
        fade = 0.5 * (torch.cos(angle) + 1)
        return self.lin1(x_j) * self.nn(z) * fade.reshape(-1, 1)


class EGNNConv(GraphLayer):
    """The E(n)-equivariant layer of Satorras, Hoogeboom and Welling (2021):

        m_e = phi_e([h_i, h_j, |p_i - p_j|^2, z_e]), for each edge e = (j, i)
        p'_i = p_i + mean over e of (p_i - p_j) phi_p(m_e)
        h'_i = h_i + phi_h([h_i, sum over e of m_e])

    Shapes: x [N, channels]; pos [N, D]; edge_attr [E, edge_dim] -> the new x and pos.
    """

    reductions = ("sum", "add")

    def __init__(
        self, channels: int, hidden_channels: int | None = None, edge_dim: int = 0, **options: Any
    ) -> None:
        super().__init__(**options)
        self.edge_dim, width = edge_dim, hidden_channels or channels

        def network(before: int, after: int, bias: bool = True) -> Sequential:
            return Sequential(Linear(before, width), SiLU(), Linear(width, after, bias))

        self.phi_e = network(2 * channels + 1 + edge_dim, width).append(SiLU())
        self.phi_p, self.phi_h = network(width, 1, False), network(channels + width, channels)
        self._draw_small_moves()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._draw_small_moves()

    def _draw_small_moves(self) -> None:
        # The nodes barely move at first, which keeps deep stacks stable.
        torch.nn.init.xavier_uniform_(self.phi_p.get_parameter("2.weight"), gain=1e-3)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, pos: Tensor, edge_attr: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        graph, x, _ = self.read_both(x, edge_index)
        check_rows(graph, pos, "pos", graph.num_nodes, "nodes")
        z = self.read_edge_features(graph, edge_attr, self.edge_dim)
        send = self.sender(graph)
        total = send(graph, self.message, "sum", src=(x, pos), dst=(x, pos), edge=z)
        m, moves = total.tensor_split([-pos.shape[1]], 1)
        degree = graph.in_degree().clamp(min=1).unsqueeze(1)
        return x + self.phi_h(torch.cat([x, m], 1)), pos + moves / degree

    def message(self, src: Any, dst: Any, z: Tensor | None) -> Tensor:
        (h_j, p_j), (h_i, p_i) = src, dst
        gap = p_i - p_j
        edge = [] if z is None else [z]
        m = self.phi_e(torch.cat([h_i, h_j, gap.square().sum(-1, keepdim=True), *edge], -1))
        return torch.cat([m, gap * self.phi_p(m)], -1)
