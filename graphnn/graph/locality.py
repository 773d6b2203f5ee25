"""Has CPU kernels visit a large graph's targets by community, so that their sources are in cache.

Only the order of the targets changes. Rows stay where they are, and each target keeps its edges in
their order, so every result keeps its bits. The order can therefore wait until a graph has been
used often enough to repay it.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphnn.graph.csr import Csr, Segments, sort_by_row, split_hubs
from graphnn.graph.graph import Graph
from graphnn.graph.views import Reversed
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import empty

MIN_NODES = 1 << 15
MIN_BYTES = 16 << 20  # of the rows that a pass gathers. Fewer stay in cache in any order
FREE_PASSES = 4  # which a graph gets before it is ordered, since that costs about one

WINDOW, NUM_WINDOWS = 1 << 16, 16  # stretches of edges, in which a source counts as one miss
FEW_MISSES = 0.3  # per edge
WORTHWHILE = 0.75  # the share of its misses that an order may leave


@dataclass(eq=False)
class Ordered:
    """A graph's segments, with the targets in the order of `nodes` [N]."""

    segments: Segments
    nodes: Tensor

    @cached_property
    def renumbered(self) -> Segments:
        """The same for sources whose rows have been `gathered`."""
        sources = self.segments.neighbour
        places = _inverse(self.nodes)
        return replace(self.segments, neighbour=_take(places, sources))

    def gathered(self, rows: Tensor) -> Tensor:
        """A copy of contiguous `rows` [N, ...], in which a community lies on few pages."""
        return _take(rows, self.nodes)


def may_be_ordered(graph: Graph) -> bool:
    return graph.num_src == graph.num_dst >= MIN_NODES and graph.device.type == "cpu"


def ordered(graph: Graph, num_bytes: int) -> Ordered | None:
    """For a pass that gathers from `num_bytes` of rows; None if the order of the ids will do."""
    forward = graph.reversed() if isinstance(graph, Reversed) else graph
    if not forward.has_form("communities"):
        if num_bytes < MIN_BYTES or next(forward.derive("passes", itertools.count)) < FREE_PASSES:
            return None
    nodes = forward.derive("communities", lambda: by_community(forward.csr()))
    return None if nodes is None else graph.derive("ordered", lambda: _in_order(graph, nodes))


def by_community(csr: Csr) -> Tensor | None:
    """All nodes [N], those that share sources together; None if no order can save much."""
    offsets, sources, _ = csr
    num_nodes = len(offsets) - 1
    if len(sources) < WINDOW:
        return None
    misses = _misses(sources)
    # At best each node is missed once as a source, and once as a target.
    if misses < FEW_MISSES or 2 * num_nodes / len(sources) > WORTHWHILE * misses:
        return None
    kernels = _kernels()
    marks, turn, medians = _ids(3, num_nodes).zero_()
    candidates = _ids(kernels.LEVELS, kernels.ROOM)
    kernels.tour((), 1, offsets, sources, num_nodes, marks, candidates, turn)
    kernels.median_turns((), _num_tasks(num_nodes), offsets, sources, num_nodes, turn, medians)
    return sort_by_row(torch.stack([medians, medians]), 1, num_nodes).edge


def _in_order(graph: Graph, nodes: Tensor) -> Ordered | None:
    """None unless the order saves enough misses. If it does, it replaces that of the ids."""
    csr = graph.csr()
    degrees = _take(csr.offsets.diff(), nodes)
    offsets = pad(degrees.cumsum(0, dtype=torch.int32), (1, 0))
    starts = _take(offsets, _inverse(nodes))

    def moved(values: Tensor) -> Tensor:
        out = _ids(len(values))
        tasks = _num_tasks(len(nodes))
        _kernels().move_rows((), tasks, csr.offsets, values, len(nodes), starts, out)
        return out

    sources = moved(csr.neighbour)
    target_misses = len(nodes) / len(sources)
    if _misses(sources) + target_misses > WORTHWHILE * _misses(csr.neighbour):
        return None
    segments = split_hubs(Csr(offsets, sources, moved(csr.edge)))
    hubs = segments.hubs and replace(segments.hubs, row=_take(nodes, segments.hubs.row))
    graph.forget("csr", "segments")
    rows = _take(nodes, segments.row)
    return Ordered(replace(segments, row=rows, hubs=hubs, is_scattered=True), nodes)


def _misses(sources: Tensor) -> float:
    """An estimate of the share of edges whose source is not in cache."""
    ids = sources.numpy()
    starts = numpy.linspace(0, len(ids) - WINDOW, NUM_WINDOWS, dtype=int)
    windows = numpy.sort([ids[start : start + WINDOW] for start in starts])
    return numpy.count_nonzero(numpy.diff(windows)) / windows.size


def _inverse(nodes: Tensor) -> Tensor:
    places = numpy.empty(len(nodes), numpy.int32)
    places[nodes.numpy()] = numpy.arange(len(nodes))
    return torch.from_numpy(places)


def _take(rows: Tensor, ids: Tensor) -> Tensor:
    out = empty((len(ids), *rows.shape[1:]), rows.dtype, rows.device)
    width = rows.shape[1:].numel()
    _kernels().take_rows((), _num_tasks(len(ids)), rows, ids, len(ids), width, out)
    return out


def _ids(*shape: int) -> Tensor:
    return empty(shape, torch.int32, torch.device("cpu"))


def _num_tasks(num_rows: int) -> int:
    return -(-num_rows // _kernels().TASK_ROWS)


def _kernels() -> Any:
    return import_whole("graphnn.graph.touring")
