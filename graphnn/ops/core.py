"""A layer is a graph, a message and a reduction; `propagate` runs it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages
from graphnn.ops.checks import Operand, check_messages, checked_graph
from graphnn.ops.edge_data import EdgeData
from graphnn.ops.reductions import Reduce, Softmax, as_reduction
from graphnn.ops.reductions.several import KEEP
from graphnn.ops.routes import table
from graphnn.ops.routes.backend import use_kernels
from graphnn.ops.routes.call import AXIS, ROWS, SIGNAL, Call
from graphnn.ops.routes.edgewise import Edgewise
from graphnn.ops.sites.layouts import check_grids
from graphnn.ops.sites.signal import Signal
from graphnn.runtime.modes import uncompiled
from graphnn.runtime.torchscript import not_scriptable

Message = Callable[[Any, Any, Any], Any]


@not_scriptable
def propagate(
    graph: Graph | Tensor,
    message: Message = messages.copy,
    reduce: Reduce = "sum",
    *,
    src: Operand | Signal = None,
    dst: Operand | Signal = None,
    edge: Operand | EdgeData = None,
    plus: Tensor | None = None,
    node_dim: int = 0,
) -> Any:
    """out[i] = plus[i] + reduce over edges e = (j, i) of message(src[j], dst[i], edge[e])

    Args:
        graph: a `Graph`, or a raw [2, E] `edge_index`.
        message: any torch function of three arguments, each with one row per edge.
        reduce: "sum", "mean", "max", "min", "var" or "std"; a list of those, whose results are
            stacked on a new last axis; or "softmax" or a `Softmax`, under which the message
            returns `(score, value)`. A node without messages gets zeros. A variance is over the
            number of messages, not one less.
        src, dst, edge: tensors, or tuples of them, with num_src, num_dst and E rows.
        plus: a bias or a node's own term, shaped like the result or like one row of it.
        node_dim: the axis of `src`, `dst` and the result that has the nodes. The message still
            gets rows. If it is not 0, `plus` broadcasts against the result.

    On a graph between grids, `src` and `dst` may be `Signal`s, and `plus` a bias per channel.
    `edge` may be a `Matrix`.

    Returns:
        A tensor of shape [num_dst, ...], with the messages' dtype; a `Signal` for a `Signal`.
    """
    call = Call(graph, message, as_reduction(reduce), src, dst, edge, plus, node_dim)
    if type(src) is Signal:
        check_grids(getattr(graph, "grids", None), src, dst)
        return (_run_eagerly if src.grid.keeps_rows else table.run)(call, SIGNAL)
    if node_dim:
        return table.run(call, AXIS)
    listed = None if isinstance(edge, EdgeData) else edge
    call.graph = checked_graph(graph, call.src, call.dst, listed)
    return table.run(call)


# A compiled call would list the edges of a masked grid or a mesh anew each time.
_run_eagerly = uncompiled(table.run)


@not_scriptable
def map_edges(
    graph: Graph | Tensor,
    message: Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
) -> Any:
    """out[e] = message(src[j], dst[i], edge[e]) for each edge e = (j, i), in the caller's order.

    The arguments are those of `propagate`. The result is a tensor [E, ...] or a tuple of them.
    """
    graph = checked_graph(graph, src, dst, edge)
    return table.run(Call(graph, message, KEEP, src, dst, edge), ROWS)


@not_scriptable
def edge_softmax(graph: Graph | Tensor, scores: Tensor, dropout: float = 0.0) -> Tensor:
    """The weights of the softmax reduction: [E, ...] -> [E, ...], summing to 1 at each target.

    Where every score is -inf, every weight is 0.
    """
    graph = checked_graph(graph, None, None, None)
    check_messages(graph, scores, "scores")
    steps = Edgewise(graph, use_kernels(graph.device))
    return Softmax(dropout).weights(steps, scores).to(scores.dtype)


@not_scriptable
def readout(graph: Graph, x: Tensor, reduce: Reduce = "sum") -> Tensor:
    """Reduce the nodes of each graph in a batch: [num_nodes, ...] -> [num_graphs, ...].

    A graph with no nodes gets zeros, and a `Graph` that is not a batch gets one row.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"readout needs a Graph or a batch of them, not {type(graph).__name__}")
    return propagate(graph.membership(), messages.copy, reduce, src=x)
