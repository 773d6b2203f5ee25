"""Edge data given by a rule or a matrix, so that a dense route need never list it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured.bands import Band
from graphnn.runtime.memory import accumulator


class EdgeData:
    __slots__ = ()

    def listed(self, graph: Graph, dtype: torch.dtype) -> Tensor:
        """A row for each edge, to go with features of `dtype`. Do not write to it."""
        raise NotImplementedError


@dataclass(eq=False, slots=True)
class Matrix(EdgeData):
    """The data of the edge from `j` to `i` is `values[..., i, j]`; an axis of `i` may broadcast."""

    values: Tensor

    def fits(self, graph: Graph) -> bool:
        shape = self.values.shape
        return len(shape) > 1 and shape[-1] == graph.num_src and shape[-2] in (graph.num_dst, 1)

    def listed(self, graph: Graph, dtype: torch.dtype) -> Tensor:
        if not self.fits(graph):
            raise ValueError(f"a matrix of shape {list(self.values.shape)} does not fit {graph}")
        full = self.values.expand(*self.values.shape[:-2], graph.num_dst, graph.num_src)
        if isinstance(graph, Band) and graph.is_complete:
            return full.flatten(-2).movedim(-1, 0)
        sources, targets = graph.edge_index
        return full[..., targets, sources].movedim(-1, 0)


@dataclass(eq=False, slots=True)
class Average(EdgeData):
    """One over the number of present sites in a window, or over a given `divisor`."""

    counts_padding: bool
    divisor: int | None

    def listed(self, graph: Graph, dtype: torch.dtype) -> Tensor:
        if self.divisor == 0:
            raise ValueError("divisor_override must not be 0")

        window: Any = graph

        def build() -> Tensor:
            count = window.count_taps(self.counts_padding)
            if self.divisor is not None:
                count = torch.full_like(count, self.divisor)
            shares = count.to(accumulator(dtype)).reciprocal()[graph.endpoints()[1]]
            return shares if (own := graph.own_weights(shares.dtype)) is None else shares * own

        return graph.derive((self.counts_padding, self.divisor, accumulator(dtype)), build)


class Interpolated(EdgeData):
    """The weights of linear or cubic interpolation."""

    def listed(self, graph: Graph, dtype: torch.dtype) -> Tensor:
        wide = accumulator(dtype)
        return graph.derive(("weights", wide), lambda: graph.weights().to(wide))  # type: ignore[attr-defined]
