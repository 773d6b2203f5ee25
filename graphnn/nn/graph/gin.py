"""Graph isomorphism layers (Xu et al., 2019; with edge features, Hu et al., 2020)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.fusing import fused, opened
from graphnn.nn.graph.base import (
    GraphLayer,
    Nodes,
    Size,
    dense,
    edge_features,
    nodes_first,
    nodes_last,
)
from graphnn.nn.graph.projection import projection
from graphnn.ops.mapped_sums import SparseMatrix, mapped_sums, suits_rows
from graphnn.ops.nodes.projection import update_nodes
from graphnn.ops.own_terms import gather_with_own, own_is_a_loop, own_term


class _Isomorphism(GraphLayer):
    eps: Tensor

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = torch.nn.Parameter(torch.full((1,), float(eps)))
        else:
            self.register_buffer("eps", torch.full((1,), float(eps)))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def _network(self, x: Tensor) -> Tensor:
        return fused(x, self.nn)


class GINConv(_Isomorphism):
    """x'_i = nn((1 + eps) x_i + sum over edges (j, i) of x_j)

    Shapes: x [..., N, F], or a pair for sources and targets -> whatever `nn` makes of [..., N, F].
    """

    def forward(self, x: Nodes, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        graph, src, dst = self.read(x, edge_index, size)
        if dst is src and (out := self._joined(graph, src)) is not None:
            return out
        x_j = nodes_first(dense(src))
        x_i = x_j if dst is src else None if dst is None else nodes_first(dense(dst))
        out = gather_with_own(graph, self.reduction, x_j, x_i, self.eps, self.sender(graph))
        return update_nodes(self._network, nodes_last(out))

    def _joined(self, graph: Graph, x: Any) -> Tensor | None:
        """The result, if the sum can be joined to a linear map that `nn` begins with."""
        if not (suits_rows(x) and own_is_a_loop(graph, self.reduction, self.eps)):
            return None
        parts: list[Any] = [*opened([self.nn])]
        first, *rest = parts or [None]
        bias = getattr(first, "bias", None)
        if not self.can_join(graph, x, None, [first], bias):
            return None
        looped = SparseMatrix(graph.with_self_loops(keep_existing=True))
        out = mapped_sums(looped, self.reduction, x, bias, first.weight)
        return update_nodes(lambda h: fused(h, *rest), out)


class GINEConv(_Isomorphism):
    """x'_i = nn((1 + eps) x_i + sum over edges e = (j, i) of relu(x_j + z_e))

    With `edge_dim`, a linear map first brings z to the width of x.

    Shapes: x [N, F], or a pair; edge_attr [E, F or edge_dim] -> whatever `nn` makes of [N, F].
    """

    def __init__(
        self,
        nn: torch.nn.Module,
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, **options)
        self.lin = None if edge_dim is None else projection(edge_dim, _input_width(nn))

    def forward(
        self,
        x: Nodes,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        graph, src, dst = self.read(x, edge_index, size)
        z = edge_features(graph, edge_attr)
        if self.lin is not None:
            z = self.lin(z)
        if z.shape[1:] != src.shape[1:]:
            raise ValueError(
                f"node features {list(src.shape)} and edge features "
                f"{list(z.shape)} differ in width; set edge_dim"
            )
        own = None if dst is None else own_term(nodes_first(dense(dst)), self.eps)
        send = self.sender(graph)
        out = send(graph, shifted_relu, self.reduction, src=dense(src), edge=z, plus=own)
        return update_nodes(self._network, out)


def shifted_relu(src: Tensor, dst: None, edge: Tensor) -> Tensor:
    return (src + edge).relu_()


def _input_width(nn: torch.nn.Module) -> int:
    first = nn[0] if isinstance(nn, torch.nn.Sequential) else nn
    width = getattr(first, "in_features", getattr(first, "in_channels", None))
    if width is None:
        raise ValueError(
            "with edge_dim, the first layer of nn must have in_features or in_channels"
        )
    return width
