"""The way through `torch.compile`. Dynamo cannot follow stand-ins, and need not.

It records the functions below whole. AOTAutograd then runs them again as plain Python, and that
is when a message is traced and its one operator is recorded.
"""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.graph import Key
from graphnn.graph.lookup import from_key
from graphnn.ops import messages
from graphnn.ops.reductions.base import CLASSES
from graphnn.ops.routes import built_in as built_in_route
from graphnn.ops.routes import edgewise, traced
from graphnn.ops.routes.call import Call
from graphnn.ops.sites.layouts import each
from graphnn.ops.tracing import replaying
from graphnn.ops.tracing.tracer import as_constant


def built_in(call: Call) -> Any:
    message, reduction = _as_constants(call.message), _as_constants(call.reduction)
    return _built_in(call.graph.key(), message, reduction, call.src, call.dst, call.edge, call.plus)


def users(call: Call) -> Any:
    """The message runs as written, so Dynamo sees all that it reads and does.

    If a kernel takes its place, the rows for each edge are dead code, which the compiler drops.
    """
    graph, reduction = call.graph, _as_constants(call.reduction)
    key, sizes = graph.key(), (graph.num_src, graph.num_dst, graph.shared_ids)
    for _ in range(1):  # Dynamo never ends a graph within a loop, so the two stay in one
        edges, src, dst = _spread(key, call.src, call.dst)
        values = edgewise.send(call, src, dst)
        operands = call.src, call.dst, call.edge, call.plus
        out = _reduce(key, (edges, *sizes, ""), reduction, values, *operands)
    return out


@torch.compiler.allow_in_graph
def _built_in(key: Key, message: Any, reduction: Any, *operands: Any) -> Any:
    call = Call(from_key(*key), _rebuilt(message), _rebuilt(reduction), *operands)
    out = built_in_route.run(call)
    return edgewise.run(call) if isinstance(out, str) else out


@torch.compiler.allow_in_graph
def _spread(key: Key, src: Any, dst: Any) -> tuple[Tensor, Any, Any]:
    graph = from_key(*key)
    edges = graph.endpoints()  # first, so that both ends get the same symbol for their number
    steps = edgewise.Edgewise(graph, use_kernels=True)
    src, dst = each(steps.from_sources, src), each(steps.from_targets, dst)
    replaying.start(edges.shape[1], src, dst)
    return edges, src, dst


@torch.compiler.allow_in_graph
def _reduce(key: Key, listed: Key, reduction: Any, values: Any, *operands: Any) -> Any:
    recording = replaying.stop()
    if recording is not None:
        message = recording.message(operands[2], values)
        call = Call(from_key(*key), message, _rebuilt(reduction), *operands)
        if not isinstance(out := traced.again(call, recording.num_edges), str):
            return out
    is_counted = "n" in key[-1]  # the number of edges without loops depends on the ids
    call = Call(from_key(*(listed if is_counted else key)), None, _rebuilt(reduction), *operands)
    return call.with_plus(edgewise.Edgewise(call.graph, True).finish(call.reduction, values))


def _as_constants(thing: Any) -> Any:
    """A built-in message or a reduction, as the nested lists that a graph can hold."""
    if isinstance(thing, tuple):
        return tuple([_as_constants(part) for part in thing])
    if dataclasses.is_dataclass(thing):
        fields = [_as_constants(getattr(thing, each.name)) for each in dataclasses.fields(thing)]
        return [type(thing).__name__, *fields]
    return [thing.__name__] if callable(thing) else thing


def _rebuilt(constants: Any) -> Any:
    if isinstance(constants, tuple):
        return tuple(map(_rebuilt, constants))
    if not isinstance(constants, list):
        return as_constant(constants)
    name, *fields = constants
    kind: Any = CLASSES.get(name) or messages.BUILT_IN[name]
    return kind(*map(_rebuilt, fields)) if isinstance(kind, type) else kind
