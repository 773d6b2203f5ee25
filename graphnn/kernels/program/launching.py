"""Runs the passes of a program on a device."""

from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, locality
from graphnn.graph.csr import Segments
from graphnn.graph.views import View
from graphnn.kernels.devices import VERSIONS
from graphnn.kernels.operator import readable
from graphnn.kernels.program import reference
from graphnn.kernels.program.passes import Visit, visits
from graphnn.kernels.program.program import EDGE, SHARED, SOURCE, TARGET, Program
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import empty

_MANY_GATHERED = 3  # operands, from which copying them in order costs less than finding their pages


class _Launch:
    """A visit, with a back end's launcher for it."""

    def __init__(self, visit: Visit, back_end: ModuleType, dtype: torch.dtype, device: Any) -> None:
        self.visit, self.launcher = visit, back_end.Launcher(visit.step, visit.sizes, dtype)
        self.join = visit.join and _Launch(visit.join, back_end, dtype, device)
        self.places, self.device = [*visit.reads, *visit.writes], device
        sides = zip(visit.reads, visit.step.sides, strict=True)
        self.gathered = [at for at, side in sides if side == SOURCE]
        self.variables, self.grand_totals = (
            [
                ([visit.sizes[axis] for axis in x.shape], torch.int32 if x.is_id else dtype)
                for x, *_ in folds
            ]
            for folds in (visit.step.variables, visit.step.grand_totals)
        )
        self.no_pieces = [torch.empty(0, dtype=kind, device=device) for _, kind in self.variables]

    def arranged(self, graph: Graph, values: list[Any]) -> tuple[Segments, list[Any]]:
        """The segments in the order that suits the cache, and the values to go with them."""
        # Grand totals are summed from target to target, so another order would change their bits.
        if not locality.may_be_ordered(graph) or self.grand_totals:
            return graph.segments(), values
        ordered = locality.ordered(graph, sum(values[at].nbytes for at in self.gathered))
        if ordered is None:
            return graph.segments(), values
        if len(self.gathered) < _MANY_GATHERED:
            return ordered.segments, values
        copied = [*values]
        for at in self.gathered:
            copied[at] = ordered.gathered(values[at])
        return ordered.renumbered, copied

    def __call__(self, segments: Segments, values: list[Any]) -> None:
        """Fill in this visit's results among the `values`."""
        launcher, pieces, totals = self.launcher, self.no_pieces, []
        if segments.num_slots:
            pieces = self._allocated(self.variables, segments.num_slots)
        if self.grand_totals:
            totals = self._allocated(self.grand_totals, launcher.num_tasks(segments))
        launcher(segments, [values[at] for at in self.places] + pieces + totals)
        if segments.hubs is not None and self.join is not None:
            self.join(segments.hubs, values + pieces)
        for at, by_task in enumerate(totals):
            out = values[self.visit.totals[at]]
            if out.dtype == by_task.dtype:
                torch.sum(by_task, 0, out=out.view(by_task.shape[1:]))
            else:
                out.copy_(by_task.sum(0).view_as(out))

    def _allocated(self, layouts: list[Any], rows: int) -> list[Tensor]:
        return [empty((rows, *row), dtype, self.device) for row, dtype in layouts]


@cache
def _launches(program: Program, device: torch.device, back_end: str) -> list[_Launch] | None:
    """None if a row is too wide for this back end to hold."""
    module = import_whole(f"graphnn.kernels.program.{back_end}")
    found = [_Launch(visit, module, program.dtype, device) for visit in visits(program)[0]]
    return found if all(each.launcher.is_possible for each in found) else None


def fits(program: Program, device: torch.device) -> bool:
    """Whether the device's kernels can run the program whole. Those for the CPU always can."""
    back_end = VERSIONS[device.type]
    return back_end == "cpu" or _launches(program, device, back_end) is not None


def launch(graph: Graph, program: Program, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """The outputs. An input that none of them reads may be None."""
    if program.copies and (copied := _copy(graph, program, inputs)) is not None:
        return (copied,)
    device = graph.device
    launches = _launches(program, device, VERSIONS[device.type])
    if launches is None:  # only a derivative can get here
        if len(program.outputs) == 1:
            return reference.evaluate(graph, program, inputs)
        return tuple(launch(graph, each, inputs)[0] for each in program.one_by_one)
    values = [*map(readable, inputs)]
    for side, row, dtype in visits(program)[1]:
        values.append(empty(row if side == SHARED else (count(graph, side), *row), dtype, device))
    for each in launches:
        each(*each.arranged(graph.reversed() if each.visit.is_reversed else graph, values))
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
    elif isinstance(graph, View) and {side, output.side} == {SOURCE, TARGET}:
        rows = (graph if side == SOURCE else graph.reversed()).lookup()
    if rows is None:
        return None
    out = empty((len(rows), *output.row), x.dtype, x.device)
    return torch.index_select(x.reshape(len(x), *output.row), 0, rows, out=out)
