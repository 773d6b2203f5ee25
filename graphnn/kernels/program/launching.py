"""Runs the passes of a program on a device."""

from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.csr import Segments
from graphnn.kernels.devices import version
from graphnn.kernels.operator import readable
from graphnn.kernels.program import reference
from graphnn.kernels.program.passes import Visit, visits
from graphnn.kernels.program.program import EDGE, SHARED, SOURCE, TARGET, Program
from graphnn.runtime.memory import empty


class _Launch:
    """A visit, with a back end's launcher for it."""

    def __init__(self, visit: Visit, back_end: ModuleType, dtype: torch.dtype) -> None:
        self.visit, self.launcher = visit, back_end.Launcher(visit.step, visit.sizes, dtype)
        self.join = visit.join and _Launch(visit.join, back_end, dtype)
        self.places = [*visit.reads, *visit.writes]
        self.variables, self.grand_totals = (
            [
                ([visit.sizes[axis] for axis in x.shape], torch.int32 if x.is_id else dtype)
                for x, *_ in folds
            ]
            for folds in (visit.step.variables, visit.step.grand_totals)
        )

    def __call__(self, segments: Segments, values: list[Any], device: torch.device) -> None:
        """Fill in this visit's results among the `values`."""
        launcher = self.launcher
        if rows := segments.num_slots + launcher.needs_spare_rows * launcher.num_tasks(segments):
            pieces = [empty((rows, *row), dtype, device) for row, dtype in self.variables]
        else:
            pieces = [_nothing(dtype, device) for _, dtype in self.variables]
        totals = [
            empty((launcher.num_tasks(segments), *row), dtype, device)
            for row, dtype in self.grand_totals
        ]
        launcher(segments, [*[values[at] for at in self.places], *pieces, *totals])
        if segments.hubs is not None and self.join is not None:
            self.join(segments.hubs, [*values, *pieces], device)
        for at, by_task in zip(self.visit.totals, totals, strict=True):
            values[at].copy_(by_task.sum(0).view_as(values[at]))


@cache
def _nothing(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)


@cache
def _launches(program: Program, back_end: ModuleType) -> list[_Launch] | None:
    """None if a row is too wide for this back end to hold."""
    found = [_Launch(visit, back_end, program.dtype) for visit in visits(program)[0]]
    return found if all(each.launcher.is_possible for each in found) else None


def fits(program: Program, graph: Graph) -> bool:
    """Whether the kernels for the graph's device can run the program whole."""
    return _launches(program, version("program", graph)) is not None


def launch(graph: Graph, program: Program, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """The outputs. An input that none of them reads may be None."""
    if program.copies and (copied := _copy(graph, program, inputs)) is not None:
        return (copied,)
    launches = _launches(program, version("program", graph))
    if launches is None:  # only a derivative can get here
        if len(program.outputs) == 1:
            return reference.evaluate(graph, program, inputs)
        return tuple(launch(graph, each, inputs)[0] for each in program.one_by_one)
    device, values = graph.device, [*map(readable, inputs)]
    for side, row, dtype in visits(program)[1]:
        values.append(empty(row if side == SHARED else (count(graph, side), *row), dtype, device))
    for each in launches:
        each((graph.reversed() if each.visit.is_reversed else graph).segments(), values, device)
    return tuple(values[len(inputs) : len(inputs) + len(program.outputs)])


def count(graph: Graph, side: str) -> int:
    return graph.num_dst if side == TARGET else graph.num_src if side == SOURCE else graph.num_edges


def _copy(graph: Graph, program: Program, inputs: Sequence[Any]) -> Tensor | None:
    """Where each row of the output is one row of an input, no edges need be sorted."""
    (output,) = program.outputs
    assert output.term is not None
    x, side = inputs[output.term.detail], program.inputs[output.term.detail].side
    rows: Tensor | None = None
    if output.side == EDGE and side in (SOURCE, TARGET):
        rows = graph.endpoints()[0 if side == SOURCE else 1]
    elif {side, output.side} == {SOURCE, TARGET}:
        rows = (graph if side == SOURCE else graph.reversed()).lookup()
    if rows is None:
        return None
    out = empty((len(rows), *output.row), x.dtype, x.device)
    return torch.index_select(x.reshape(len(x), *output.row), 0, rows, out=out)
