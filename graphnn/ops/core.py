"""A layer is a graph, a message and a reduction; `propagate` runs it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.stencils import Window
from graphnn.graph.structured import Band
from graphnn.kernels.edgewise import Edgewise
from graphnn.ops import dense_grids, dense_matrices, fused, layouts, messages
from graphnn.ops.checks import Operand, check_messages, check_rows, checked_graph
from graphnn.ops.edge_data import EdgeData, Matrix
from graphnn.ops.layouts import each
from graphnn.ops.reductions import (
    SIGNS,
    Reduction,
    Softmax,
    as_reduction,
    reduce_values,
    softmax_weights,
)
from graphnn.ops.relational import with_relations
from graphnn.ops.routing import WALK, choice, note, use_kernels
from graphnn.ops.signal import Signal

Message = Callable[[Any, Any, Any], Any]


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
    reduce = as_reduction(reduce)
    if isinstance(src, Signal):
        return _on_signals(graph, message, reduce, src, dst, edge, plus)
    if node_dim:
        return _on_axis(graph, message, reduce, src, dst, edge, plus, node_dim)
    if type(graph) is Band and graph.is_pairing and choice.name != "reference":
        out = _on_pairs(graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            return out
    elif choice.name == "auto" and isinstance(graph, Band | Window):
        out = _dense_on_rows(graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            note(graph, message, reduce, "dense")
            return out
    return _on_rows(graph, message, reduce, src, dst, edge, plus)


def _on_signals(
    graph: Any, message: Message, reduce: Reduction,
    src: Signal, dst: Any, edge: Any, plus: Tensor | None,
) -> Signal:  # fmt: skip
    grid = layouts.target_grid(graph, src, dst)
    if choice.name == "auto" and dst is None:
        out = dense_grids.propagate(graph, message, reduce, src, edge, plus)
        if out is not None:
            note(graph, message, reduce, "dense")
            return out
    x, dst = src.rows(), dst.rows() if isinstance(dst, Signal) else dst
    plus = None if plus is None else plus.expand(x.shape[1], -1)
    rows = _on_rows(graph, message, reduce, x, dst, edge, plus)
    if rows.dim() != 3 or rows.shape[1] != x.shape[1]:
        raise ValueError(f"on a Signal, a message is [E, B, C], not [E, *{list(rows.shape[1:])}]")
    return Signal.from_rows(grid, rows.to(x.dtype) if isinstance(edge, EdgeData) else rows)


def _on_axis(
    graph: Any, message: Message, reduce: Reduction,
    src: Any, dst: Any, edge: Any, plus: Tensor | None, node_dim: int,
) -> Tensor:  # fmt: skip
    is_dense = choice.name == "auto" or (
        choice.name == WALK and node_dim == -1 and type(edge) is Matrix
    )
    if is_dense and isinstance(graph, Graph):
        out = dense_matrices.propagate(graph, message, reduce, src, dst, edge, plus, node_dim)
        if out is not None:
            note(graph, message, reduce, "dense")
            return out
    src, dst = layouts.nodes_to_front(src, node_dim), layouts.nodes_to_front(dst, node_dim)
    out = layouts.nodes_to_axis(_on_rows(graph, message, reduce, src, dst, edge, None), node_dim)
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


def _on_rows(
    graph: Any, message: Message, reduce: Reduction,
    src: Any, dst: Any, edge: Any, plus: Tensor | None,
) -> Tensor:  # fmt: skip
    shown = graph = checked_graph(graph, src, dst, None)
    if isinstance(edge, EdgeData):
        graph, edge = layouts.listed(graph, message, src, edge)
    elif isinstance(message, messages.Relational):
        edge = with_relations(graph, edge, message.matrices().shape[0])
    if edge is not None:
        check_rows(graph, edge, "edge", graph.num_edges, "edges")
    if choice.name == WALK and reduce in SIGNS:
        reduce = "sum"
    steps = _steps(graph)
    if steps.use_kernels:
        out = fused.propagate(graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            note(shown, message, reduce, "fused")
            return out
    note(shown, message, reduce, "edgewise")
    values = _send(steps, message, src, dst, edge)
    if isinstance(reduce, Softmax):
        if not isinstance(values, tuple) or len(values) != 2:
            raise TypeError("under softmax, the message must return (score, value)")
        scores, values = values
        check_messages(steps.graph, scores, "the message's score")
        check_messages(steps.graph, values, "the message's value")
        sizes = zip(scores.shape, values.shape, strict=False)
        if scores.dim() > values.dim() or any(a != b and a != 1 and b != 1 for a, b in sizes):
            raise ValueError(
                f"scores of shape {list(scores.shape)} cannot weight values of "
                f"shape {list(values.shape)}"
            )
        out = steps.weighted_sum(softmax_weights(steps, reduce, scores), values)
    else:
        check_messages(steps.graph, values, "the message")
        out = reduce_values(steps, reduce, values)
    return fused.add(steps.graph, out, plus)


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
    steps = _steps(checked_graph(graph, src, dst, edge))
    out = fused.map_edges(steps.graph, message, src, dst) if steps.use_kernels else None
    if out is None:
        out = _send(steps, message, src, dst, edge)
        check_rows(steps.graph, out, "the message", steps.graph.num_edges, "edges")
    return out


def edge_softmax(graph: Graph | Tensor, scores: Tensor, dropout: float = 0.0) -> Tensor:
    """The weights of the softmax reduction: [E, ...] -> [E, ...], summing to 1 at each target.

    Where every score is -inf, every weight is 0.
    """
    steps = _steps(checked_graph(graph, None, None, None))
    check_messages(steps.graph, scores, "scores")
    return softmax_weights(steps, Softmax(dropout), scores).to(scores.dtype)


def readout(graph: Graph, x: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce the nodes of each graph in a batch: [num_nodes, ...] -> [num_graphs, ...].

    A graph with no nodes gets zeros, and a `Graph` that is not a batch gets one row.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"readout needs a Graph or a batch of them, not {type(graph).__name__}")
    return propagate(graph.membership(), messages.copy, reduce, src=x)


def _steps(graph: Graph) -> Edgewise:
    return Edgewise(graph, use_kernels(graph.device))


def _send(steps: Edgewise, message: Message, src: Operand, dst: Operand, edge: Operand) -> Any:
    if not callable(message):
        raise TypeError(f"the message must be a function of (src, dst, edge), not {message!r}")
    return message(each(steps.from_sources, src), each(steps.from_targets, dst), edge)
