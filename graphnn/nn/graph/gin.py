"""Graph isomorphism layers (Xu et al., 2019; with edge features, Hu et al., 2020)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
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
from graphnn.ops import messages, propagate
from graphnn.ops.nodes.projection import update_nodes
from graphnn.ops.nodes.sparse_features import Features
from graphnn.runtime.modes import is_plain_eager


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

    def own_term(self, dst: Features | None) -> Tensor | None:
        return None if dst is None else nodes_first((1 + self.eps) * dense(dst))


class GINConv(_Isomorphism):
    """x'_i = nn((1 + eps) x_i + sum over edges (j, i) of x_j)

    Shapes: x [..., N, F], or a pair for sources and targets -> whatever `nn` makes of [..., N, F].
    """

    def forward(self, x: Nodes, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        graph, src, dst = self.read(x, edge_index, size)
        if dst is src and graph.shared_ids and self._adds_plain_self():
            graph, dst = graph.with_self_loops(keep_existing=True), None
        out = propagate(
            graph, messages.copy, self.aggr, src=nodes_first(dense(src)), plus=self.own_term(dst)
        )
        return update_nodes(self.nn, nodes_last(out))

    def _adds_plain_self(self) -> bool:
        """Whether x_i is just one more message, which saves two passes over x each way."""
        eps = self.eps
        is_readable = is_plain_eager() and eps.is_cpu and not eps.requires_grad
        return self.aggr in ("sum", "add") and is_readable and eps.item() == 0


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
        out = propagate(
            graph, shifted_relu, self.aggr, src=dense(src), edge=z, plus=self.own_term(dst)
        )
        return update_nodes(self.nn, out)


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
