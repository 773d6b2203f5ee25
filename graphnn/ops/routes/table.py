"""The routes in order. A call takes the first that does not decline."""

from collections.abc import Callable, Iterator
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


class Route(NamedTuple):
    name: str
    kind: str  # "dense", "sparse" or "reference"; or "" if it only passes the call on
    backends: tuple[str, ...]
    serves: Callable[[Situation], bool]  # the calls that it is meant for
    offer: Callable[[Situation], Runner | str]  # its runner, or the reason that it declines
    how: str


def _always(runner: Runner) -> Callable[[Situation], Runner]:
    return lambda situation: runner


def _on_grid(call: Situation) -> bool:
    return call.layout == SIGNAL or (call.layout == UNLISTED and call.graph_type is Window)


def _is_matrix(call: Situation) -> bool:
    is_weighted = call.layout == AXIS and call.message is messages.weighted
    return is_weighted or (call.layout in (AXIS, UNLISTED) and call.graph_type is Band)


def _is_linear(call: Situation) -> bool:
    return call.layout == AXIS and call.message is messages.weighted


def _on_band(call: Situation) -> bool:
    return call.layout == UNLISTED and call.graph_type is Band


def _has_no_rows(call: Situation) -> bool:
    return call.layout != ROWS


def _on_rows(call: Situation) -> bool:
    return call.layout == ROWS


def _is_relational(call: Situation) -> bool:
    return call.message in (messages.Relational, messages.Filter)


def _is_built_in(call: Situation) -> bool:
    return call.message is not None and not _is_relational(call)


def _is_users(call: Situation) -> bool:
    return call.message is None


def _under_dynamo(call: Situation) -> bool:
    return call.message is None and call.mode == DYNAMO


def _compiled(call: Call) -> Any:
    # Imported here, by the tracer, because the module needs torch._dynamo.
    from graphnn.ops.routes.compiled import users

    return users(call)


def _on_rows_for(runner: Callable[[Call, Runner], Any]) -> Callable[[Situation], Runner]:
    """For a route that passes a changed call back to the table."""
    return _always(lambda call: runner(call, _run_on_rows))


_FUSED = "one fused kernel"
ROUTES = (
    Route("walk", "", (WALK,), lambda call: True, _always(walk.run), ""),
    Route("dense grid", "dense", AUTO, _on_grid, _always(dense_grids.run), HAS_OPERATOR),
    Route("dense matrix", "dense", AUTO, _is_matrix, _always(dense_matrices.run), HAS_OPERATOR),
    Route("pairs", "sparse", FAST, _on_band, _always(edgewise.on_pairs), "each node has one edge"),
    Route("panels", "sparse", KERNELS, _is_linear, _always(panels.run), _FUSED),
    Route("to rows", "", ANY, _has_no_rows, _on_rows_for(to_rows.run), ""),
    Route("few edges", "reference", AUTO, _on_rows, few_edges.offer, few_edges.HOW),
    Route("relations", "sparse", KERNELS, _is_relational, relational.offer, _FUSED),
    Route("built-in", "sparse", KERNELS, _is_built_in, built_in.offer, _FUSED),
    Route("compiled", "sparse", FAST, _under_dynamo, _always(_compiled), edgewise.HOW),
    Route("generated", "sparse", FAST, _is_users, traced.offer(traced.by_kernel), ""),
    Route("chunks", "sparse", FAST, _is_users, traced.offer(traced.in_chunks), ""),
    Route("once per node", "sparse", FAST, _is_users, traced.offer(traced.once_per_node), ""),
    Route("as written", "sparse", KERNELS, _on_rows, _always(edgewise.run), edgewise.HOW),
    Route("reference", "reference", ANY, _on_rows, _always(edgewise.in_torch), edgewise.HOW),
)


def run(call: Call, layout: str | None = None) -> Any:
    """The result of a call whose graph and rows have been checked, if its nodes come first."""
    if not is_dynamo_compiling() and get_eval_frame_callback():
        # Dynamo gave up on this call, and would now try each function inside it on its own.
        return torch.compiler.disable(run)(call, layout)
    graph, message = call.graph, call.message
    if layout is None:
        is_unlisted = isinstance(graph, _BY_RULE) or isinstance(call.edge, EdgeData)
        layout = UNLISTED if is_unlisted or isinstance(message, messages.Relational) else ROWS
    now, kind = mode(), messages.kind_of(message)
    rows = built_in.rows_of(call, kind, now) if layout == ROWS else None
    situation = Situation(chosen(), now, layout, type(graph), kind, call.reduction, rows)
    if observer() is not None:
        return _run_observed(call, situation)
    for _, runner in _offers(situation) if now == DYNAMO else _remembered(situation):
        if type(runner) is not str and type(out := runner(call)) is not str:  # type: ignore[operator]
            return out
    raise AssertionError("the last route declines nothing")


def _run_on_rows(call: Call) -> Any:
    return run(call, ROWS)


def _offers(situation: Situation) -> Iterator[tuple[Route, Runner | str]]:
    rows = situation.rows
    for route in ROUTES:
        if not route.serves(situation) or (route.backends == (WALK,) != (situation.backend,)):
            continue
        if situation.backend not in route.backends:
            yield route, f"backend {situation.backend!r} was chosen"
        elif route.kind == "sparse" and rows and not has_kernels(rows.device, situation.mode):
            yield route, f"there are no kernels for {rows.device.type}"
        else:
            yield route, route.offer(situation)
        if route.name == "to rows":
            return


@lru_cache(maxsize=1 << 12)
def _remembered(situation: Situation) -> list[tuple[Route, Runner | str]]:
    return [(route, runner) for route, runner in _offers(situation) if type(runner) is not str]


def forget() -> None:
    """Choose afresh, after a limit has been changed."""
    _remembered.cache_clear()


def _run_observed(call: Call, situation: Situation) -> Any:
    """The same choice, with every reason kept for `explain`."""
    is_first = call.report is None
    report = call.report = call.report or Report(call.graph, call.message, call.reduction.name)
    for route, runner in _offers(situation):
        report.route, report.how = route.kind, route.how
        out = runner if isinstance(runner, str) else runner(call)
        if type(out) is not str:
            break
        if route.kind:
            report.declined[route.name] = out
    if is_first and (observe := observer()) is not None:
        observe(report)
    return out
