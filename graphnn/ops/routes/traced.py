"""The routes of a user's message, which is traced at every call."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.program.launching import fits
from graphnn.ops.reductions.several import Keep
from graphnn.ops.routes import limits
from graphnn.ops.routes.backend import Report, observer
from graphnn.ops.routes.call import Call, Runner, Situation
from graphnn.ops.routes.edgewise import Edgewise
from graphnn.ops.tracing import chunks, compiled_chunks, launching, refusals, tails
from graphnn.ops.tracing.plans import Kernel, Plan, best_plan
from graphnn.ops.tracing.stages import Evaluation
from graphnn.ops.tracing.terms import (
    NotTraced,
    Term,
    replaced,
)
from graphnn.ops.tracing.tracer import KEEPS_A_VALUE, Spread, Trace
from graphnn.runtime.modes import is_plain_eager, is_tracing, is_transforming, setting

_TOO_WIDE = "its edge features grow too wide to store"


class Traced(NamedTuple):
    plan: Plan
    inputs: list[Any]
    edges_to_chunk: Any  # their number, or 0 in a mode that chunks cannot run in


def declines(situation: Situation) -> str | None:
    assert situation.rows is not None
    is_small = situation.rows.fewer_edges_than <= limits.TRACED_EDGES
    return f"below {limits.TRACED_EDGES} edges, tracing would not be repaid" if is_small else None


def under_dynamo(call: Call) -> Any:
    # Imported here, by the tracer, because the module needs torch._dynamo.
    from graphnn.ops.routes.compiled import users

    return users(call)


def _needing_trace(route: Callable[[Call, Traced], Any]) -> Runner:
    """The routes of one call share its trace, and all decline if there is none."""

    def run(call: Call) -> Any:
        traced = call.traced = call.traced or _traced(call)
        if isinstance(traced, str):
            return traced
        if not traced.plan.tail:
            return route(call, traced)
        plus, call.plus = call.plus, None
        out = route(call, traced)
        call.plus = plus
        if isinstance(out, str):
            return out
        out = tails.finish(traced.plan.tail, out, traced.inputs, call.graph, call.reduction)
        return call.with_plus(out)

    return run


@_needing_trace
def by_kernel(call: Call, traced: Traced) -> Any:
    plan = traced.plan
    if plan.kernel is not None and _is_too_large(call, traced, plan.edge_growth):
        return _TOO_WIDE
    call.tell("one fused kernel, generated from it")
    return launching.run_kernel(call, plan, traced.inputs)


@_needing_trace
def in_chunks(call: Call, traced: Traced) -> Any:
    graph, plan = call.graph, traced.plan
    if not _is_too_large(call, traced, plan.width):
        return "a row for each edge is small enough, or must be stored"
    kernel = plan.kernel if plan.kernel and fits(plan.kernel.program, graph.device) else None
    job, why = _job_of(graph, plan, kernel), plan.obstacle or _TOO_WIDE
    values = launching.hoisted_values(graph, kernel or plan, traced.inputs)
    if is_tracing():
        return call.with_plus(compiled_chunks.in_chunks(job, graph, values))
    call.tell(f"it runs in {len(job.chunks(graph))} chunks, with recomputation, because {why}")
    return call.with_plus(chunks.in_chunks(job, graph, values))


@_needing_trace
def per_node(call: Call, traced: Traced) -> Any:
    plan = traced.plan
    call.tell(f"it runs with a row per edge, because {plan.obstacle or _TOO_WIDE}")
    values = launching.hoisted_values(call.graph, plan, traced.inputs)
    return call.with_plus(_on_edges(plan, call.graph, values))


def run_plan(call: Call, plan: Plan, inputs: list[Any]) -> Any:
    """The result for a message that the caller has traced, by the first route that takes it."""
    may_chunk = not (is_transforming() or torch.compiler.is_exporting())
    call.traced = Traced(plan, inputs, call.graph.num_given_edges() if may_chunk else 0)
    if (observe := observer()) is not None:
        call.report = Report(call.graph, call.message, call.reduction.name, "sparse")
    for route in (by_kernel, in_chunks, per_node):
        if type(out := route(call)) is not str:
            break
    if observe is not None and call.report is not None:
        observe(call.report)
    return out


def _job_of(graph: Graph, plan: Plan, kernel: Kernel | None) -> chunks.Job:
    sides = tuple(term.side for term in (kernel or plan).hoisted)
    run = partial(_on_edges, plan) if kernel is None else partial(_by_kernel, plan, kernel)
    size = limits.CHUNK_NUMBERS[graph.device.type] // max(plan.width, 1)
    keeps_edges = type(plan.reduction) is Keep
    return chunks.Job(run, sides, size, setting(graph.device)[1], keeps_edges)


def _is_too_large(call: Call, traced: Traced, width: int) -> bool:
    """Whether a value of this width on every edge is more than should be stored."""
    if not width or (type(call.reduction) is Keep and not _keeps_less(traced.plan, width)):
        return False
    most = limits.STORED_CHUNKS * limits.CHUNK_NUMBERS[call.graph.device.type]
    return bool(traced.edges_to_chunk * width > most)


def _keeps_less(plan: Plan, width: int) -> bool:
    """Whether the rows that `map_edges` must store anyway are far narrower than this."""
    result = plan.result
    is_one_tensor = type(result) is Term and result.dtype in FLOATS and not is_tracing()
    return is_one_tensor and 2 * math.prod(result.shape) < width


def _by_kernel(plan: Plan, kernel: Kernel, graph: Graph, values: Sequence[Any]) -> Any:
    known = dict(zip(kernel.hoisted, values, strict=True))
    return launching.run_kernel(Call(graph, None, plan.reduction), plan, [], known)


def _on_edges(plan: Plan, graph: Graph, values: Sequence[Any]) -> Any:
    steps = Edgewise(graph, use_kernels=True)
    known = dict(zip(plan.hoisted, values, strict=True))
    messages = replaced(plan.result, Evaluation(graph, (), known, steps.to_edges).on_edges)
    return steps.finish(plan.reduction, messages)


def _traced(call: Call) -> Traced | str:
    message, operands = call.message, (call.src, call.dst, call.edge)
    if not callable(message):
        return "it is not a function"
    if why := refusals.recalled(message, operands):
        return why
    traced = planned(call, call.graph.num_edges, Edgewise(call.graph, use_kernels=True).to_edges)
    if isinstance(traced, str) and traced != KEEPS_A_VALUE:
        refusals.remember(message, operands, traced)
    else:
        refusals.forget(message, operands)
    return traced


def planned(call: Call, num_edges: Any, spread: Spread | None = None) -> Traced | str:
    """The plan for the message, or why it must run whole."""
    trace = Trace(num_edges, call.graph.device, spread)
    try:
        trace.run(call.message, call.src, call.dst, call.edge)
    except NotTraced as error:
        return str(error)
    except Exception as error:
        if trace.obstacle:  # it was running on real tensors
            raise
        return f"tracing it raised {type(error).__name__}: {error}"  # as written, it may again
    call.messages = trace.messages
    plan = trace.obstacle or best_plan(trace.result, call.reduction)
    if isinstance(plan, str):
        return plan
    return Traced(plan, trace.inputs, num_edges if is_plain_eager() else 0)
