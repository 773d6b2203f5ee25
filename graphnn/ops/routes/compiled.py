"""The way through `torch.compile`. Dynamo cannot follow stand-ins, and need not.

It records the functions below whole. AOTAutograd then runs them again as plain Python, and that
is when a message is traced and its one operator is recorded.
"""

import dataclasses
from types import FunctionType
from typing import Any, cast

import torch

from graphnn.graph import Graph
from graphnn.graph.graph import Key
from graphnn.graph.lookup import from_key
from graphnn.ops import messages
from graphnn.ops.reductions.base import CLASSES, Reduction
from graphnn.ops.routes import built_in as built_in_route
from graphnn.ops.routes import edgewise, traced
from graphnn.ops.routes.call import Call
from graphnn.ops.sites.layouts import each
from graphnn.ops.tracing import replaying
from graphnn.ops.tracing.terms import RANDOM, terms_in
from graphnn.ops.tracing.tracer import as_constant
from graphnn.runtime.modes import is_transforming


def built_in(call: Call) -> Any:
    message, reduction = _as_constants(call.message), _as_constants(call.reduction)
    return _built_in(call.graph.key(), message, reduction, call.src, call.dst, call.edge, call.plus)


def users(call: Call) -> Any:
    """The message runs as written, so the tracer sees all that it reads and does.

    If a kernel takes its place, the rows for each edge are dead code, which the compiler drops.
    """
    graph, reduction, key = call.graph, _as_constants(call.reduction), call.graph.key()
    listed = key
    if "n" in key[-1]:  # the number of edges without loops depends on the ids, so it is found once
        listed = from_key(*key).endpoints(), graph.num_src, graph.num_dst, graph.shared_ids, ""
    for _ in range(1):  # Dynamo never ends a graph within a loop, so the two stay in one
        src, dst = _spread(listed, call.src, call.dst)
        values = edgewise.send(call, src, dst)
        operands = call.src, call.dst, call.edge, call.plus
        out = _reduce(key, listed, reduction, values, *operands)
    return out


@torch.compiler.allow_in_graph
def _built_in(key: Key, message: Any, reduction: Any, *operands: Any) -> Any:
    call = Call(from_key(*key), _rebuilt(message), _rebuilt(reduction), *operands)
    out = built_in_route.run(call)
    return edgewise.run(call) if isinstance(out, str) else out


@torch.compiler.allow_in_graph
def _spread(key: Key, src: Any, dst: Any) -> tuple[Any, Any]:
    steps = edgewise.Edgewise(from_key(*key), use_kernels=True)
    src, dst = each(steps.from_sources, src), each(steps.from_targets, dst)
    replaying.start(src, dst)
    return src, dst


@torch.compiler.allow_in_graph
def _reduce(key: Key, listed: Key, reduction: Any, values: Any, *operands: Any) -> Any:
    recording = replaying.stop()
    call = Call(from_key(*listed), None, _rebuilt(reduction), *operands)
    call.reduction.check(call.graph, values)
    if recording is not None:
        message = recording.message(call.edge, values)
        out = _replaced(Call(from_key(*key), message, call.reduction, *operands), call.graph)
        if not isinstance(out, str):
            return out
    return call.with_plus(edgewise.Edgewise(call.graph, True).reduce(call.reduction, values))


def _replaced(call: Call, listed: Graph) -> Any:
    """The result by the routes of eager mode, or why the rows that were made must be used."""
    found = traced.planned(call, listed.num_edges)
    if isinstance(found, str):
        return found
    plan = found.plan
    if any(term.side & RANDOM for term in terms_in(plan.result)):
        return "it has drawn its random numbers"
    if not (is_transforming() or torch.compiler.is_exporting()):
        found = found._replace(edges_to_chunk=call.graph.num_given_edges())
    call.traced = found
    if not isinstance(out := traced.by_kernel(call), str):
        return out
    call.graph = listed
    return traced.per_node(call) if isinstance(out := traced.in_chunks(call), str) else out


def _as_constants(thing: Any) -> Any:
    """A built-in message or a reduction, as the nested lists that a graph can hold."""
    if isinstance(thing, tuple):
        return tuple([_as_constants(part) for part in thing])
    if isinstance(thing, FunctionType):
        return [thing.__name__]
    if isinstance(thing, (Reduction, *messages.CLASSES)):
        fields = [
            _as_constants(getattr(thing, each.name))
            for each in dataclasses.fields(cast(Any, thing))
        ]
        return [type(thing).__name__, *fields]
    return thing


def _rebuilt(constants: Any) -> Any:
    if isinstance(constants, tuple):
        return tuple(map(_rebuilt, constants))
    if not isinstance(constants, list):
        return as_constant(constants)
    name, *fields = constants
    kind: Any = CLASSES.get(name) or messages.BUILT_IN[name]
    return kind(*map(_rebuilt, fields)) if isinstance(kind, type) else kind
