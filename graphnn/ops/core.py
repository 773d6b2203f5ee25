"""A layer is a graph, a message and a reduction; `propagate` runs it."""

from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured.bands import Band
from graphnn.graph.structured.stencils import Window
from graphnn.ops import fused, messages
from graphnn.ops.checks import Operand, check_messages, checked_graph
from graphnn.ops.edge_data import EdgeData, Matrix
from graphnn.ops.reductions import (
    Reduction,
    Softmax,
    as_reduction,
    softmax_weights,
)
from graphnn.ops.routes import dense_grids, dense_matrices
from graphnn.ops.routes.backend import WALK, chosen, note, use_kernels
from graphnn.ops.rows import Message, as_written, on_rows, steps_on, traced
from graphnn.ops.sites import layouts
from graphnn.ops.sites.signal import Signal
from graphnn.runtime.modes import uncompiled
from graphnn.runtime.torchscript import not_scriptable


@not_scriptable
def propagate(
    graph: Graph | Tensor,
    message: Message = messages.copy,
    reduce: Reduction = "sum",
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
        reduce: "sum", "mean", "max", "min", "softmax" or a `Softmax`. Under softmax the
            message returns `(score, value)`. A node without messages gets zeros.
        src, dst, edge: tensors, or tuples of them, with num_src, num_dst and E rows.
        plus: a bias or a node's own term, shaped like the result or like one row of it.
        node_dim: the axis of `src`, `dst` and the result that has the nodes. The message still
            gets rows. If it is not 0, `plus` broadcasts against the result.

    On a graph between grids, `src` and `dst` may be `Signal`s, and `plus` a bias per channel.
    `edge` may be a `Matrix`.

    Returns:
        A tensor of shape [num_dst, ...], with the messages' dtype; a `Signal` for a `Signal`.
    """
    if reduce != "sum":
        reduce = as_reduction(reduce)
    if type(src) is Signal:
        run = _on_masked_signals if src.grid.is_masked else _on_signals
        return run(graph, message, reduce, src, dst, edge, plus)
    if node_dim:
        return _on_axis(graph, message, reduce, src, dst, edge, plus, node_dim)
    if type(graph) is Band and graph.is_pairing and chosen() != "reference":
        out = _on_pairs(graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            return out
    elif chosen() == "auto" and isinstance(graph, Band | Window):
        out = _dense_on_rows(graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            note(graph, message, reduce, "dense")
            return out
    return on_rows(graph, message, reduce, src, dst, edge, plus)


def _on_signals(
    graph: Any, message: Message, reduce: Reduction,
    src: Signal, dst: Any, edge: Any, plus: Tensor | None,
) -> Signal:  # fmt: skip
    grids = getattr(graph, "grids", None)
    if grids is None or src.grid is not grids[0] or dst is not None:
        layouts.check_grids(grids, src, dst)
    if chosen() == "auto" and dst is None:
        out = dense_grids.propagate(graph, message, reduce, src, edge, plus)
        if out is not None:
            note(graph, message, reduce, "dense")
            return out
    x, dst = src.rows(), dst.rows() if isinstance(dst, Signal) else dst
    plus = None if plus is None else plus.expand(x.shape[1], -1)
    rows = on_rows(graph, message, reduce, x, dst, edge, plus)
    if rows.dim() != 3 or rows.shape[1] != x.shape[1]:
        raise ValueError(f"on a Signal, a message is [E, B, C], not [E, *{list(rows.shape[1:])}]")
    return Signal.from_rows(
        graph.grids[1], rows.to(x.dtype) if isinstance(edge, EdgeData) else rows
    )


# A compiled call would list the edges of a masked grid anew each time.
_on_masked_signals = uncompiled(_on_signals)


def _on_axis(
    graph: Any, message: Message, reduce: Reduction,
    src: Any, dst: Any, edge: Any, plus: Tensor | None, node_dim: int,
) -> Tensor:  # fmt: skip
    is_dense = chosen() == "auto" or (chosen() == WALK and node_dim == -1 and type(edge) is Matrix)
    if is_dense and isinstance(graph, Graph):
        out = dense_matrices.propagate(graph, message, reduce, src, dst, edge, plus, node_dim)
        if out is not None:
            note(graph, message, reduce, "dense")
            return out
    if node_dim == -1 and isinstance(graph, Graph) and dst is None and use_kernels(graph.device):
        out = fused.along_last_axis(graph, message, reduce, src, edge, plus)
        if out is not None:
            note(graph, message, reduce, "fused")
            return out
    src, dst = layouts.nodes_to_front(src, node_dim), layouts.nodes_to_front(dst, node_dim)
    out = layouts.nodes_to_axis(on_rows(graph, message, reduce, src, dst, edge, None), node_dim)
    return out if plus is None else out + plus.to(out.dtype)


def _dense_on_rows(
    graph: Band | Window, message: Message, reduce: Reduction,
    src: Any, dst: Any, edge: Any, plus: Tensor | None,
) -> Tensor | None:  # fmt: skip
    checked_graph(graph, src, dst, None if isinstance(edge, EdgeData) else edge)
    if isinstance(graph, Band):
        out = dense_matrices.propagate(graph, message, reduce, src, dst, edge, None, 0)
    else:
        out = dense_grids.convolve_rows(graph, message, reduce, src, edge)
    return None if out is None else fused.add(graph, out, plus)


def _on_pairs(
    graph: Band, message: Message, reduce: Reduction,
    src: Any, dst: Any, edge: Any, plus: Tensor | None,
) -> Tensor | None:  # fmt: skip
    """Where node i has just one edge, from source i, the nodes' rows are the edges' rows."""
    if isinstance(reduce, Softmax) or isinstance(message, messages.Relational):
        return None
    if isinstance(edge, EdgeData) or not callable(message):
        return None
    checked_graph(graph, src, dst, edge)
    values = message(src, dst, edge)
    check_messages(graph, values, "the message")
    note(graph, message, reduce, "edgewise")
    return values.clone() if plus is None else fused.add(graph, values, plus)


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
    steps = steps_on(checked_graph(graph, src, dst, edge))
    out = fused.map_edges(steps.graph, message, src, dst) if steps.use_kernels else None
    route, how = "fused", ""
    if out is None:
        out, how = traced(steps, message, None, src, dst, edge)
        route = "traced" if how else "edgewise"
    note(steps.graph, message, "none", route, how)
    return as_written(steps, message, None, src, dst, edge) if out is None else out


@not_scriptable
def edge_softmax(graph: Graph | Tensor, scores: Tensor, dropout: float = 0.0) -> Tensor:
    """The weights of the softmax reduction: [E, ...] -> [E, ...], summing to 1 at each target.

    Where every score is -inf, every weight is 0.
    """
    steps = steps_on(checked_graph(graph, None, None, None))
    check_messages(steps.graph, scores, "scores")
    return softmax_weights(steps, Softmax(dropout), scores).to(scores.dtype)


@not_scriptable
def readout(graph: Graph, x: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce the nodes of each graph in a batch: [num_nodes, ...] -> [num_graphs, ...].

    A graph with no nodes gets zeros, and a `Graph` that is not a batch gets one row.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"readout needs a Graph or a batch of them, not {type(graph).__name__}")
    return propagate(graph.membership(), messages.copy, reduce, src=x)
