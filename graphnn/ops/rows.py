"""Message passing over listed edges: by a fused kernel, a generated one, or a row for each edge."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.edgewise import Edgewise
from graphnn.ops import fused, messages
from graphnn.ops.checks import Operand, check_messages, check_rows, checked_graph
from graphnn.ops.edge_data import EdgeData
from graphnn.ops.reductions import (
    SIGNS,
    Reduction,
    Softmax,
    reduce_values,
    softmax_weights,
)
from graphnn.ops.relational import with_relations
from graphnn.ops.routes import few_edges
from graphnn.ops.routes.backend import WALK, chosen, note, use_kernels
from graphnn.ops.sites import layouts
from graphnn.ops.sites.layouts import each
from graphnn.ops.tracing import refusals, running

Message = Callable[[Any, Any, Any], Any]


def on_rows(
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
    if chosen() == WALK and reduce in SIGNS:
        reduce = "sum"
    if few_edges.suits(graph, message, reduce, src, dst):
        note(shown, message, reduce, "few edges")
        values = few_edges.send(graph, message, src, dst, edge)
        out = few_edges.total(graph, reduce, values, plus)  # type: ignore[arg-type]
        return (
            fused.add(graph, _reduce(reduce, steps_on(graph), values), plus) if out is None else out
        )
    steps = steps_on(graph)
    if steps.use_kernels:
        out = fused.propagate(graph, message, reduce, src, dst, edge, plus)
        if out is not None:
            note(shown, message, reduce, "fused")
            return out
    out, how = traced(steps, message, reduce, src, dst, edge)
    note(shown, message, reduce, "traced" if how else "edgewise", how)
    if out is None:
        out = as_written(steps, message, reduce, src, dst, edge)
    return fused.add(graph, out, plus)


def traced(
    steps: Edgewise, message: Message, reduce: Reduction | None, *operands: Operand
) -> tuple[Any, str]:
    """The result if a trace of the message gives one, and what became of the message."""
    is_plain = message is messages.copy_edge or message is messages.copy
    if is_plain or not (steps.use_kernels and callable(message)) or chosen() == WALK:
        return None, ""
    return running.run(steps.graph, message, reduce, operands, partial(_reduce, reduce))


def _reduce(reduce: Reduction | None, steps: Edgewise, values: Any) -> Any:
    if reduce is None:
        check_rows(steps.graph, values, "the message", steps.graph.num_edges, "edges")
        return values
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
        return steps.weighted_sum(softmax_weights(steps, reduce, scores), values)
    check_messages(steps.graph, values, "the message")
    return reduce_values(steps, reduce, values)


def steps_on(graph: Graph) -> Edgewise:
    return Edgewise(graph, use_kernels(graph.device))


def as_written(
    steps: Edgewise,
    message: Message,
    reduce: Reduction | None,
    src: Operand,
    dst: Operand,
    edge: Operand,
) -> Any:
    if not callable(message):
        raise TypeError(f"the message must be a function of (src, dst, edge), not {message!r}")
    try:
        values = message(each(steps.from_sources, src), each(steps.from_targets, dst), edge)
        return _reduce(reduce, steps, values)
    except BaseException:
        refusals.forget(message, (src, dst, edge))
        raise
