"""On a handful of edges, sorting them and launching a kernel costs more than the work itself."""

import math
from typing import Any

import torch

from graphnn.ops import messages
from graphnn.ops.routes import limits
from graphnn.ops.routes.call import Call, Situation
from graphnn.ops.routes.edgewise import Edgewise, send
from graphnn.ops.sites.layouts import each
from graphnn.runtime.modes import EAGER

HOW = "there are so few edges that plain torch costs less than a kernel"
_HALVES = (torch.float16, torch.bfloat16)  # their gradients must be summed in a wider type


def declines(situation: Situation) -> str | None:
    rows, is_built_in = situation.rows, situation.message is not None
    assert rows is not None
    if situation.mode != EAGER or rows.device.type != "cpu":
        return "it is for eager calls on the CPU"
    if rows.fewer_edges_than > limits.FEW_EDGES:
        return f"there are {limits.FEW_EDGES} edges or more"
    if situation.message in messages.RELATIONAL or (
        is_built_in and not situation.reduction.is_quick_in_torch
    ):
        return "one kernel does the work of many operations"
    if not _is_narrow(rows.operands[:2], limits.FEW_NUMBERS // rows.fewer_edges_than):
        return "the rows are wide, or of a half type"
    return None


def _is_narrow(layout: Any, most: int) -> bool:
    if layout and isinstance(layout[0], torch.dtype):
        return layout[0] not in _HALVES and math.prod(layout[1]) <= most
    return all(_is_narrow(part, most) for part in layout or ())


def run(call: Call) -> Any:
    graph, reduction = call.graph, call.reduction
    if graph.num_dst > limits.FEW_EDGES or graph.is_traced():
        return f"there are more than {limits.FEW_EDGES} targets"
    sources, targets = graph.endpoint_rows()
    src = each(lambda x: x.index_select(0, sources), call.src)
    values = send(call, src, each(lambda x: x.index_select(0, targets), call.dst))
    return call.with_plus(
        Edgewise(graph, not reduction.is_quick_in_torch).finish(reduction, values)
    )
