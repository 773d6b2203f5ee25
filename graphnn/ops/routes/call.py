"""One call of `propagate` or `map_edges`, and the facts about it that decide its route."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.ops.checks import check_plus
from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.base import narrowed
from graphnn.ops.routes.backend import Report
from graphnn.runtime.modes import DYNAMO, EAGER, PLAIN_TORCH, TRANSFORMED, setting

SIGNAL, AXIS, UNLISTED, ROWS = "signal", "axis", "unlisted", "rows"
"""Layouts. Under UNLISTED the nodes come first, but the edges or their data are given by a rule."""
MANY = sys.maxsize  # edges, where their number is not known or must not matter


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
        "rows",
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
        self.rows: Rows | None = None

    def describe_rows(self, kind: Any, mode: str) -> "Rows":
        """For a call on rows, whose message is of this `kind`."""
        graph = self.graph
        if mode == DYNAMO or mode == PLAIN_TORCH:
            return Rows(graph.device, MANY, None, None)
        is_counted = mode == EAGER or mode == TRANSFORMED
        bound = 1 << graph.num_given_edges().bit_length() if is_counted else MANY
        layout = _layout if is_counted else _layout_while_tracing
        operands: tuple[Any, ...] = layout(self.src), layout(self.dst), layout(self.edge)
        if isinstance(kind, type) and hasattr(self.message, "__dict__"):
            fields = vars(self.message).values()
            operands += tuple(
                [(x.dtype, *map(int, x.shape)) if isinstance(x, Tensor) else x for x in fields]
            )
        self.rows = Rows(graph.device, bound, operands, setting(graph.device))
        return self.rows

    def tell(self, how: str) -> None:
        """Say to `explain` how the call runs, where the route's own words are too general."""
        if self.report is not None:
            self.report.how = how

    def with_plus(self, out: Tensor) -> Tensor:
        """For a result with the nodes first, where no kernel has added `plus`."""
        if self.plus is None:
            return out
        check_plus(self.graph, self.plus, out.shape)
        return out + narrowed(self.plus, out)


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


def _layout(operand: Any) -> Any:
    if operand is None:
        return None
    if isinstance(operand, tuple):
        return tuple([_layout(each) for each in operand])
    return operand.dtype, operand.shape[1:]


def _layout_while_tracing(operand: Any) -> Any:
    """A size within a row becomes a constant of the trace."""
    if isinstance(operand, Tensor):
        return operand.dtype, tuple(map(int, operand.shape[1:]))
    return operand and tuple(map(_layout_while_tracing, operand))
