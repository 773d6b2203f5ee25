"""The way through `torch.compile`, which cannot follow stand-ins.

Dynamo records the code as it is written, between two functions that it does not look into. When
AOTAutograd runs them, the calls between are noted and then made again under `LazyEdges`. The first
run's rows for each edge are dead code, unless something else uses them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator
from torch.utils._pytree import tree_map_only

from graphnn.ops.lazy.edges import LazyEdges
from graphnn.ops.lazy.ends import Ends
from graphnn.ops.lazy.writing import storage_of, written_by
from graphnn.ops.tracing import replaying
from graphnn.ops.tracing.replaying import Step, modes_of, tensors_in
from graphnn.ops.tracing.terms import NotTraced
from graphnn.ops.tracing.tracer import kind_of


def lazily(code: Callable[[], Any], edges: Tensor, is_reversed: bool) -> Any:
    for _ in range(1):  # Dynamo never ends a graph within a loop, so the two stay in one
        _begin(edges)
        out = _finish(edges, is_reversed, code())
    return out


@torch.compiler.allow_in_graph
def _begin(edges: Tensor) -> Tensor:
    replaying.start(None, None)
    return edges


@torch.compiler.allow_in_graph
def _finish(edges: Tensor, is_reversed: bool, out: Any) -> Any:
    recording = replaying.stop()
    if recording is None or not _can_run_again(recording.steps, edges):
        return out
    lazy = LazyEdges(Ends(edges, is_reversed, lambda known: None), None)
    try:
        return lazy.call(lambda: _run_again(recording.steps, out, lazy), {}, ())
    except (NotTraced, Exception):  # the first run has given the result
        return out


def _can_run_again(steps: list[Step], edges: Tensor) -> bool:
    """Whether the steps draw no random numbers and write only to tensors that they made."""
    made: set[int] = set()
    others: set[int | None] = set()
    for function, (args, kwargs), result, modes in steps:
        kind = kind_of(function)
        others.update(storage_of(x) for x in tensors_in((args, kwargs)) if id(x) not in made)
        made.update(map(id, tensors_in(result)))
        is_random = kind.is_random and kwargs.get("training", True) and kwargs.get("p", 1)
        is_seen = any(storage_of(x) in others for x in written_by(kind, args, kwargs))
        is_special = isinstance(function, HigherOrderOperator) or modes != modes_of(edges)
        if is_random or is_seen or is_special:
            return False
    return True


def _run_again(steps: list[Step], out: Any, lazy: LazyEdges) -> Any:
    known: dict[int, Tensor] = {}

    def translated(x: Tensor) -> Tensor:
        if id(x) not in known:
            is_data = x is not lazy.ends.edges and lazy.is_edge_data(x)
            known[id(x)] = lazy.on_edges(x) if is_data else x
        return known[id(x)]

    for function, arguments, result, _ in steps:
        results = tensors_in(result)
        if results or kind_of(function).is_in_place:
            args, kwargs = tree_map_only(Tensor, translated, arguments)
            again = tensors_in(function(*args, **kwargs))
            known.update(zip(map(id, results), again, strict=True))
    out = tree_map_only(Tensor, translated, out)
    known.clear()
    return out
