"""The routes in order. A call takes the first that does not decline."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.compiler import is_dynamo_compiling

from graphnn.graph.structured.bands import Band
from graphnn.graph.structured.stencils import Window
from graphnn.ops import messages
from graphnn.ops.edge_data import EdgeData
from graphnn.ops.routes import (
    built_in,
    dense_grids,
    dense_matrices,
    edgewise,
    few_edges,
    panels,
    relational,
    to_rows,
    traced,
    walk,
)
from graphnn.ops.routes.backend import HAS_OPERATOR, WALK, Report, chosen, has_kernels, observer
from graphnn.ops.routes.call import AXIS, ROWS, SIGNAL, UNLISTED, Call, Runner, Situation
from graphnn.runtime.modes import DYNAMO, mode

ANY = ("auto", "sparse", "reference", WALK)
AUTO, FAST, KERNELS = ("auto",), ("auto", "sparse"), ("auto", "sparse", WALK)
_BY_RULE = (Band, Window)
_FUSED = "one fused kernel"


class Route(NamedTuple):
    name: str
    kind: str  # "dense", "sparse" or "reference"; or "" if it only passes the call on
    backends: tuple[str, ...]
    serves: Callable[[Situation], bool]  # the calls that it is meant for
    run: Runner
    how: str = ""  # for `explain`, unless it says so itself
    declines: Callable[[Situation], str | None] = lambda call: None  # before it is run


def _is_walk(call: Situation) -> bool:
    return call.backend == WALK


def _on_grid(call: Situation) -> bool:
    return call.layout == SIGNAL or (call.layout == UNLISTED and call.graph_type is Window)


def _is_linear(call: Situation) -> bool:
    return call.layout == AXIS and call.message is messages.weighted


def _is_matrix(call: Situation) -> bool:
    return _is_linear(call) or (call.layout in (AXIS, UNLISTED) and call.graph_type is Band)


def _on_band(call: Situation) -> bool:
    return call.layout == UNLISTED and call.graph_type is Band


def _not_on_rows(call: Situation) -> bool:
    return call.layout != ROWS


def _on_rows(call: Situation) -> bool:
    return call.layout == ROWS


def _is_relational(call: Situation) -> bool:
    return _on_rows(call) and call.message in messages.RELATIONAL


def _is_built_in(call: Situation) -> bool:
    return _on_rows(call) and call.message not in (None, *messages.RELATIONAL)


def _is_users(call: Situation) -> bool:
    """Relations that their kernel has declined go the same way."""
    return _on_rows(call) and not _is_built_in(call)


def _under_dynamo(call: Situation) -> bool:
    return _is_users(call) and call.mode == DYNAMO


def _to_rows(call: Call) -> Any:
    return to_rows.run(call, lambda on_rows: run(on_rows, ROWS))


ROUTES = (
    Route("walk", "", ANY, _is_walk, walk.run),
    Route("dense grid", "dense", AUTO, _on_grid, dense_grids.run, HAS_OPERATOR),
    Route("dense matrix", "dense", AUTO, _is_matrix, dense_matrices.run, HAS_OPERATOR),
    Route("pairs", "sparse", FAST, _on_band, edgewise.on_pairs, "each node has one edge"),
    Route("panels", "sparse", KERNELS, _is_linear, panels.run, _FUSED),
    Route("to rows", "", ANY, _not_on_rows, _to_rows),
    Route(
        "few edges", "reference", AUTO, _on_rows, few_edges.run, few_edges.HOW, few_edges.declines
    ),
    Route("relations", "sparse", KERNELS, _is_relational, relational.run, _FUSED),
    Route("built-in", "sparse", KERNELS, _is_built_in, built_in.run, _FUSED),
    Route("compiled", "sparse", FAST, _under_dynamo, traced.under_dynamo),
    Route("generated", "sparse", FAST, _is_users, traced.by_kernel, declines=traced.declines),
    Route("chunks", "sparse", FAST, _is_users, traced.in_chunks, declines=traced.declines),
    Route("once per node", "sparse", FAST, _is_users, traced.per_node, declines=traced.declines),
    Route("as written", "sparse", KERNELS, _on_rows, edgewise.run, edgewise.HOW),
    Route("reference", "reference", ANY, _on_rows, edgewise.in_torch, edgewise.HOW),
)


def run(call: Call, layout: str | None = None) -> Any:
    """The result of a call whose graph and rows have been checked, if its nodes come first."""
    is_compiling = is_dynamo_compiling()
    if not is_compiling and get_eval_frame_callback():
        # Dynamo gave up on this call, and would now try each function inside it on its own.
        return torch.compiler.disable(run)(call, layout)
    graph, message = call.graph, call.message
    if layout is None:
        is_unlisted = isinstance(graph, _BY_RULE) or isinstance(call.edge, EdgeData)
        layout = UNLISTED if is_unlisted or isinstance(message, messages.Relational) else ROWS
    now, kind = mode(), messages.kind_of(message)
    rows = call.describe_rows(kind, now) if layout == ROWS else None
    facts: Any = chosen(), now, layout, type(graph), kind, call.reduction, rows
    if observer() is not None:
        return _run_observed(call, Situation(*facts))
    for runner in _willing(facts) if is_compiling else _remembered(facts):
        if type(out := runner(call)) is not str:
            return out
    raise AssertionError("the last route declines nothing")


def _objection(route: Route, situation: Situation) -> str | None:
    """Why a route that serves such calls cannot take this one, if that is known beforehand."""
    rows = situation.rows
    if situation.backend not in route.backends:
        return f"backend {situation.backend!r} was chosen"
    if route.kind == "sparse" and rows and not has_kernels(rows.device, situation.mode):
        return f"there are no kernels for {rows.device.type}"
    return route.declines(situation)


def _willing(facts: tuple[Any, ...]) -> list[Runner]:
    situation = Situation(*facts)
    serving = [route for route in ROUTES if route.serves(situation)]
    return [route.run for route in serving if _objection(route, situation) is None]


_remembered = lru_cache(maxsize=1 << 12)(_willing)
forget = _remembered.cache_clear
"""Choose afresh, after a limit has been changed."""


def _run_observed(call: Call, situation: Situation) -> Any:
    """The same choice, with every reason kept for `explain`."""
    is_first = call.report is None
    report = call.report = call.report or Report(call.graph, call.message, call.reduction.name)
    for route in (each for each in ROUTES if each.serves(situation)):
        report.route, report.how = route.kind, route.how
        if type(out := _objection(route, situation) or route.run(call)) is not str:
            break
        if route.kind:
            report.declined[route.name] = out
    if is_first and (observe := observer()) is not None:
        observe(report)
    return out
