"""One call of `propagate` or `map_edges`, and the facts about it that decide its route."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.ops.checks import check_plus
from graphnn.ops.reductions import Reduction
from graphnn.ops.routes.backend import Report

SIGNAL, AXIS, UNLISTED, ROWS = "signal", "axis", "unlisted", "rows"
"""Layouts. Under UNLISTED the nodes come first, but the edges or their data are given by a rule."""


class Call:
    __slots__ = (
        "dst",
        "edge",
        "graph",
        "message",
        "messages",
        "node_dim",
        "plus",
        "reduction",
        "report",
        "src",
        "traced",
    )

    def __init__(
        self,
        graph: Any,
        message: Any,
        reduction: Reduction,
        src: Any = None,
        dst: Any = None,
        edge: Any = None,
        plus: Tensor | None = None,
        node_dim: int = 0,
    ) -> None:
        self.graph, self.message, self.reduction = graph, message, reduction
        self.src, self.dst, self.edge, self.plus, self.node_dim = src, dst, edge, plus, node_dim
        self.traced: Any = None  # the message's trace, or why it has none, once a route has asked
        self.messages: Any = None  # its result for each edge, if it has already run
        self.report: Report | None = None

    def tell(self, how: str) -> None:
        """Say to `explain` how the call runs, where the route's own words are too general."""
        if self.report is not None:
            self.report.how = how

    def with_plus(self, out: Tensor) -> Tensor:
        """For a result with the nodes first, where no kernel has added `plus`."""
        if self.plus is None:
            return out
        check_plus(self.graph, self.plus, out.shape)
        return out + (self.plus if self.plus.dtype == out.dtype else self.plus.to(out.dtype))


class Situation(NamedTuple):
    """All that a route may look at before it runs, so calls that share it share their routes.

    It has no count of nodes or edges: the batches of a loader are one situation.
    """

    backend: str
    mode: str
    layout: str
    graph_type: Any
    message: Any  # a built-in one's function or class, or else None
    reduction: Reduction
    rows: "Rows | None"  # under ROWS


class Rows(NamedTuple):
    device: torch.device
    fewer_edges_than: int  # the next power of two
    operands: Any  # the shape of a row and the type of each tensor, and a built-in's own fields
    setting: Any  # of torch, which the types of results depend on


Runner = Callable[[Call], Any]
"""It gives the result, or as text the reason that it declines after all."""
