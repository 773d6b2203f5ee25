"""Chebyshev spectral graph convolution (Defferrard, Bresson and Vandergheynst, 2016)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter

from graphnn.graph import Graph
from graphnn.nn.graph.base import GraphLayer, dense, nodes_first, nodes_last
from graphnn.nn.graph.projection import projection
from graphnn.ops import SparseFeatures, messages
from graphnn.ops.laplacian import NORMALIZATIONS, scaled_laplacian
from graphnn.ops.members.membership import Members, members_of
from graphnn.ops.nodes.sparse_features import Features

Step = Callable[[int, Tensor, Tensor | None], Tensor]
"""factor, h, plus -> factor S h + plus"""


class ChebConv(GraphLayer):
    """x' = b + sum over k < K of T_k W_k, where T_0 = x, T_1 = S x and T_k = 2 S T_(k-1) - T_(k-2)

    S = 2 L / lambda_max - I. Self-loops are left out of the Laplacian L, which is
    I - D^-1/2 A D^-1/2 for `normalization="sym"`, I - D^-1 A for "rw", and D - A for None.
    `lambda_max` is one number, or one for each graph of the batch. By default it is twice L's
    largest entry: 2 if L is normalised, and otherwise a number that depends on the whole batch.

    Shapes: x [..., N, in_channels], edge_weight [E] -> [..., N, out_channels].
    """

    reductions = ("sum", "add", "mean")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if K < 1:
            raise ValueError(f"K must be at least 1, not {K}")
        if normalization not in NORMALIZATIONS:
            raise ValueError(
                f"normalization must be one of {NORMALIZATIONS}, not {normalization!r}"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalization = normalization
        self.lins = ModuleList(
            projection(in_channels, out_channels, bias=False, is_glorot=True) for _ in range(K)
        )
        self.bias = Parameter(torch.zeros(out_channels)) if bias else None

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        graph, x = self.read_one_set(x, edge_index)
        if graph.is_bipartite:
            raise ValueError(f"ChebConv repeats its step within one node set, so not on {graph}")
        first = self.lins[0](x)
        step = self._step(graph, edge_weight, lambda_max, members_of(edge_index, batch), first)
        is_narrowed = isinstance(x, SparseFeatures) or self.out_channels < x.shape[-1]
        if is_narrowed and not self.has_message_hooks:
            out = self._mapped_first(step, x, first)
        else:
            out = self._mapped_last(step, dense(x), first)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _step(
        self, graph: Graph, weight: Tensor | None, lambda_max: Any, batch: Members, like: Tensor
    ) -> Step:
        is_reversed = self.flow == "target_to_source"  # but L is that of the edges as given
        given = graph.reversed() if is_reversed else graph
        looped, entries = scaled_laplacian(
            given, weight, self.normalization, lambda_max, batch, nodes_first(like)
        )
        looped = looped.reversed() if is_reversed else looped
        send = self.sender(graph, renews_loops=True)

        def step(factor: int, h: Tensor, plus: Tensor | None) -> Tensor:
            own = None if plus is None else nodes_first(plus)
            edge = entries if factor == 1 else factor * entries
            src = nodes_first(h)
            out = send(looped, messages.scaled, self.reduction, src=src, edge=edge, plus=own)
            return nodes_last(out)

        return step

    def _mapped_last(self, step: Step, x: Tensor, out: Tensor) -> Tensor:
        """The recurrence as it is written."""
        before, term = None, x
        for lin in list(self.lins)[1:]:
            following = step(1, term, None) if before is None else step(2, term, -before)
            before, term = term, following
            out = lin(term, plus=out)
        return out

    def _mapped_first(self, step: Step, x: Features, first: Tensor) -> Tensor:
        """Clenshaw's recurrence gives the same sum, with the narrower rows crossing the edges."""
        terms = [first, *(lin(x) for lin in list(self.lins)[1:])]
        after, total = None, terms.pop()
        while terms:
            own = terms.pop() if after is None else terms.pop() - after
            after, total = total, step(2 if terms else 1, total, own)
        return total

    def extra_repr(self) -> str:
        return f"normalization={self.normalization!r}"
