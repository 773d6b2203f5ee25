"""A layer is a graph, a message and a reduction; `propagate` runs it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.edgewise import Edgewise
from graphnn.ops import fused, messages
from graphnn.ops.checks import Operand, check_messages, check_rows, checked_graph
from graphnn.ops.reductions import Reduction, Softmax, as_reduction, reduce_values, softmax_weights
from graphnn.ops.routing import use_kernels

Message = Callable[[Any, Any, Any], Any]


def propagate(
    graph: Graph | Tensor,
    message: Message = messages.copy,
    reduce: Reduction = "sum",
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    plus: Tensor | None = None,
) -> Tensor:
    """out[i] = plus[i] + reduce over edges e = (j, i) of message(src[j], dst[i], edge[e])

    Args:
        graph: a `Graph`, or a raw [2, E] `edge_index`.
        message: any torch function of three arguments, each with one row per edge.
        reduce: "sum", "mean", "max", "min", "softmax" or a `Softmax`. Under softmax the
            message returns `(score, value)`. A node without messages gets zeros.
        src, dst, edge: tensors, or tuples of them, with num_src, num_dst and E rows.
        plus: a bias or a node's own term, shaped like the result or like one row of it.

    Returns:
        A tensor of shape [num_dst, ...], with the messages' dtype.
    """
    reduce = as_reduction(reduce)
    steps = _steps(checked_graph(graph, src, dst, edge))
    if steps.use_kernels:
        out = fused.propagate(steps.graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            return out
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
    return message(_each(steps.from_sources, src), _each(steps.from_targets, dst), edge)


def _each(function: Callable[[Tensor], Tensor], operand: Operand) -> Operand:
    if isinstance(operand, tuple):
        return tuple(_each(function, item) for item in operand)
    return None if operand is None else function(operand)
