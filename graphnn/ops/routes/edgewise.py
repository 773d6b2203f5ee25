"""Any message, as it is written, at the cost of one row for each edge."""

from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.dropout import op as dropout_kernel
from graphnn.kernels.dropout import reference as dropout_reference
from graphnn.ops import messages
from graphnn.ops.edge_data import EdgeData
from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.base import narrowed, widened
from graphnn.ops.reductions.extremes import Max
from graphnn.ops.reductions.several import KEEP, Keep
from graphnn.ops.reductions.sums import Mean, Sum
from graphnn.ops.routes import built_in
from graphnn.ops.routes.call import Call
from graphnn.ops.sites.layouts import each
from graphnn.ops.tracing import refusals
from graphnn.ops.tracing.terms import DST, SRC

HOW = "the message runs as written, with a row per edge"


class Edgewise:
    """Moves data between the nodes and the edges of a graph, by kernels or in plain torch."""

    def __init__(self, graph: Graph, use_kernels: bool) -> None:
        self.graph, self.use_kernels = graph, use_kernels

    def from_sources(self, x: Tensor) -> Tensor:
        """[num_src, ...] -> [E, ...]"""
        return self._spread(x, 0, Call(self.graph, messages.copy, KEEP, src=x))

    def from_targets(self, x: Tensor) -> Tensor:
        """[num_dst, ...] -> [E, ...]"""
        return self._spread(x, 1, Call(self.graph, messages.copy_target, KEEP, dst=x))

    def to_edges(self, side: int, x: Any) -> Any:
        """A traced value of any side, with a row for each edge if it has rows."""
        return self.from_sources(x) if side == SRC else self.from_targets(x) if side == DST else x

    def _spread(self, x: Tensor, end: int, call: Call) -> Tensor:
        if self.use_kernels and x.dtype in FLOATS and type(out := built_in.run(call)) is not str:
            return out
        # Wide, so that the gradient of a half type is summed in 32 bits.
        wide = widened(x) if x.requires_grad and x.dtype in FLOATS else x
        return narrowed(wide.index_select(0, self.graph.endpoint_rows()[end]), x)

    def reduce(self, reduction: Reduction, values: Any) -> Any:
        """[E, ...] -> [num_dst, ...]"""
        if self.use_kernels and type(reduction) is not Keep:
            out = built_in.run(Call(self.graph, messages.copy_edge, reduction, edge=values))
            if type(out) is not str:
                return out
        return reduction.reference(self, values)

    def drop(self, x: Tensor, seed: Tensor, p: float) -> Tensor:
        return (dropout_kernel if self.use_kernels else dropout_reference).drop(x, seed, p)

    def finish(self, reduction: Reduction, values: Any) -> Any:
        """`reduce`, for what a user's message returned."""
        reduction.check(self.graph, values)
        return self.reduce(reduction, values)


def run(call: Call) -> Any:
    return _as_written(call, Edgewise(call.graph, use_kernels=True))


def in_torch(call: Call) -> Any:
    return _as_written(call, Edgewise(call.graph, use_kernels=False))


def _as_written(call: Call, steps: Edgewise) -> Any:
    try:
        values = call.messages
        if isinstance(call.traced, str):
            call.tell(f"it runs whole, as written, because {call.traced}")
        if values is None:
            src, dst = each(steps.from_sources, call.src), each(steps.from_targets, call.dst)
            values = send(call, src, dst)
        return call.with_plus(steps.finish(call.reduction, values))
    except BaseException:
        refusals.forget(call.message, (call.src, call.dst, call.edge))
        raise


def send(call: Call, src: Any, dst: Any) -> Any:
    """The messages, from operands that have a row for each edge."""
    if not callable(call.message):
        raise TypeError(f"the message must be a function of (src, dst, edge), not {call.message!r}")
    return call.message(src, dst, call.edge)


def on_pairs(call: Call) -> Tensor | str:
    """Where node i has just one edge, from source i, the nodes' rows are the edges' rows."""
    if not call.graph.is_pairing:
        return "its nodes are not joined one to one"
    keeps_one = type(call.reduction) in (Sum, Mean) or isinstance(call.reduction, Max)
    if not keeps_one or isinstance(call.message, messages.Relational):
        return "it needs a sum, mean, max or min, and no relations"
    if isinstance(call.edge, EdgeData):
        return "its edge data is not listed"
    values = send(call, call.src, call.dst)
    call.reduction.check(call.graph, values)
    return values.clone() if call.plus is None else call.with_plus(values)
