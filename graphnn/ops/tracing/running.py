"""Runs a message that has no hand-written kernel by the best means that its trace allows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.edgewise import Edgewise
from graphnn.ops.fused import gather
from graphnn.ops.reductions import Reduction, Softmax
from graphnn.ops.tracing import refusals
from graphnn.ops.tracing.chunks import chunks_of, in_chunks
from graphnn.ops.tracing.launching import as_argument, run_kernels
from graphnn.ops.tracing.plans import Plan, plan_of
from graphnn.ops.tracing.terms import (
    DST,
    SRC,
    NotTraced,
    Term,
    evaluate,
    parts_of,
    replaced,
    terms_in,
)
from graphnn.ops.tracing.tracer import Trace
from graphnn.runtime.modes import is_plain_eager

MIN_EDGES = 256  # below this, compiling would never be repaid
CHUNK_NUMBERS = {"cpu": 1 << 20, "cuda": 1 << 25}  # in one value of one chunk
STORED_CHUNKS = 8  # a message is chunked only if it would fill more

Reduce = Callable[[Edgewise, Any], Any]
"""The reduction of the messages on a graph."""


def run(
    graph: Graph, message: Any, reduce: Reduction | None, operands: tuple[Any, ...], finish: Reduce
) -> tuple[Any, str]:
    """The result, or None if the message must run as written; and what happened, for `explain`."""
    if graph.num_edges < max(MIN_EDGES, 2):
        return None, f"it runs as written, which is quickest below {MIN_EDGES} edges"
    if not is_plain_eager() or graph.is_traced() or torch.is_autocast_enabled(graph.device.type):
        return None, "it runs as written under autocast, tracing and torch.func"
    trace, why = _traced(graph, message, operands)
    if trace is None:
        return None, why
    if kept := trace.escaped():
        values = _with_real_values(graph, trace, kept)
        if not why:
            return finish(Edgewise(graph, True), values), "it runs whole, because it keeps a value"
    if why or not _fits(trace.result, reduce):
        return None, why
    name = "softmax" if isinstance(reduce, Softmax) else reduce
    plan = plan_of(trace.result, name, isinstance(reduce, Softmax) and reduce.dropout > 0)
    inputs, budget = _on_used_nodes(graph, plan, trace.inputs), CHUNK_NUMBERS[graph.device.type]
    known: dict[Term, Any] = {}
    is_chunked = reduce is not None and graph.num_edges * plan.width > STORED_CHUNKS * budget
    is_bulky = is_chunked and graph.num_edges * plan.edge_growth > STORED_CHUNKS * budget
    if plan.kernels is not None and not is_bulky:
        values = [
            as_argument(graph, evaluate(term, inputs, known), term, shape, plan.kernels.dtype)
            for term, shape in plan.kernels.leaves
        ]
        out = run_kernels(graph, plan, plan.kernels, reduce, values)
        return out, "one fused kernel, generated from it"
    values = [evaluate(term, inputs, known) for term in plan.hoisted]
    if type(plan.result) is Term and plan.result.side == SRC and isinstance(reduce, str):
        out = gather(graph, reduce, values[0], None, None, None, None)
        return out, "it runs once per node, and is then gathered by one fused kernel"

    def on_edges(graph: Graph, values: Sequence[Any]) -> Any:
        steps = Edgewise(graph, use_kernels=True)
        rows = {t: _to_edges(steps, t, x) for t, x in zip(plan.hoisted, values, strict=True)}
        return finish(steps, replaced(plan.result, lambda term: evaluate(term, (), rows)))

    why = plan.obstacle or (
        "its edge features grow too wide to store" if is_bulky else "it has one side"
    )
    if not is_chunked:
        return on_edges(graph, values), f"it runs with a row per edge, because {why}"
    chunks = chunks_of(graph, 1 << (budget // plan.width or 1).bit_length() - 1)
    out = in_chunks(chunks, on_edges, [term.side for term in plan.hoisted], values)
    return out, f"it runs in {len(chunks)} chunks, with recomputation, because {why}"


def _traced(graph: Graph, message: Any, operands: tuple[Any, ...]) -> tuple[Trace | None, str]:
    """The trace, unless none was tried; and why it failed, if it did."""
    if why := refusals.recalled(message, operands):
        return None, why
    trace = Trace(graph.num_edges, graph.device)
    try:
        trace.run(message, *operands)
        refusals.forget(message, operands)
        return trace, ""
    except NotTraced as error:
        why = f"it runs whole, because {error}"
    except Exception as error:  # if it is the message's own, running as written raises it again
        why = f"it runs whole, because tracing it raised {type(error).__name__}: {error}"
    refusals.remember(message, operands, why)
    return trace, why


def _fits(result: Any, reduce: Reduction | None) -> bool:
    """Whether the reduction can take this result. If not, the usual checks say why."""
    if type(result) is Term:
        return result.dtype in FLOATS and not isinstance(reduce, Softmax)
    terms = list(terms_in(result))
    if not terms or any(term.dtype not in FLOATS for term in terms):
        return False
    if isinstance(reduce, Softmax):
        return len(terms) == 2 and result == tuple(terms)
    return reduce is None


def _to_edges(steps: Edgewise, term: Term, x: Any) -> Any:
    if term.side in (SRC, DST):
        return steps.from_sources(x) if term.side == SRC else steps.from_targets(x)
    return x


def _with_real_values(graph: Graph, trace: Trace, kept: list[Any]) -> Any:
    """Fill in the stand-ins that the message kept, and compute its result from those values."""
    steps, needed = Edgewise(graph, use_kernels=True), (trace.result, *(x.term for x in kept))
    stand_ins = {x.term: x for x in kept}
    rows: dict[Term, Any] = {}
    for term in parts_of(needed):
        if term.function is None:
            rows[term] = _to_edges(steps, term, trace.inputs[term.position])
        value = evaluate(term, (), rows)
        if term in stand_ins:
            for x in [x for x in kept if getattr(x, "term", None) is term]:
                torch.utils.swap_tensors(x, value.clone())
            rows[term] = stand_ins[term]
    return replaced(trace.result, rows.__getitem__)


def _on_used_nodes(graph: Graph, plan: Plan, inputs: list[Any]) -> list[Any]:
    """The inputs, with each node that has no edge standing in for one that has.

    Work that left the edges would otherwise see such nodes, where it may be undefined: the root
    of a degree of zero, whose gradient would be zero times infinity, or the embedding of an id -1.
    """
    if not (torch.is_grad_enabled() or plan.may_raise):
        return inputs
    for term in plan.node_inputs:
        side = graph.reversed() if term.side == SRC else graph

        def build(side: Graph = side) -> tuple[Tensor, Tensor]:
            degree = side.csr().offsets.diff()
            return (degree == 0).nonzero().squeeze(1), degree.argmax().view(1)

        unused, used = side.derive("unused", build)
        if len(unused):
            x = inputs[term.position]
            spare = x.detach()[used].expand(len(unused), *x.shape[1:])
            inputs[term.position] = x.index_copy(0, unused, spare)
    return inputs
