"""Edges grouped by the row that they are reduced into, and that work cut into even pieces."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphnn.graph.checks import TINY, as_count
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.modes import outside_modes

# These depend on the device type alone, so that sums keep their order on any thread count.
SEGMENT_EDGES = {"cpu": 1024, "cuda": 64}
TASK_COST = 2048
ROW_COST = 4  # in edges
BAND_ROWS, BAND_EDGES = 24, 1 << 14  # the rows of a task of `in_bands`; the most edges of one

BINNED_EDGES, BIN_EDGES, MAX_BINS = 1 << 19, 1 << 15, 1024

_ROWS = numpy.arange(2 * TINY, dtype=numpy.int32)


class Csr(NamedTuple):
    """Row `r` owns positions `offsets[r]:offsets[r + 1]`, in the caller's edge order."""

    offsets: Tensor  # [rows + 1]
    neighbour: Tensor  # [E], the node at the other end
    edge: Tensor  # [E], the edge's id


@dataclass(eq=False)
class Segments:
    """A `Csr` whose long rows, the hubs, are cut into several segments.

    A kernel reduces each segment on its own. A whole row goes straight to the output. A piece
    of a hub goes to its slot in a scratch tensor, which is then reduced over `hubs`.
    """

    tasks: Tensor  # [T + 1], the segments that a CPU thread takes at a time
    offsets: Tensor  # [S + 1]
    row: Tensor  # [S]; on a GPU, -1 for a spare segment
    slot: Tensor  # [S], -1 for a whole row
    neighbour: Tensor  # [E]
    edge: Tensor  # [E]
    num_slots: int
    hubs: "Segments | None"
    joins_pieces: bool = False  # whether these are the `hubs` of others
    is_scattered: bool = False  # whether `row` jumps about, so that a CPU must prefetch targets

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """What every kernel takes first."""
        return self.offsets, self.row, self.slot, self.neighbour, self.edge

    @cached_property
    def count(self) -> int:
        return self.row.shape[0]

    @cached_property
    def order(self) -> Tensor:
        """For a GPU, which walks segments side by side: the longest first if any row is a hub."""
        with outside_modes():
            if self.hubs is None:
                return _ids(self.count, self.row)
            return self.offsets.diff().short().argsort(descending=True, stable=True).int()

    @cached_property
    def num_tasks(self) -> int:
        return self.tasks.shape[0] - 1

    @cached_property
    def words(self) -> tuple[int, ...]:
        """The same for a CPU kernel, as addresses after that of `tasks`; and then two counts."""
        addresses = [each.data_ptr() for each in (self.tasks, *self.arrays)]
        return *addresses, self.edge.shape[0], self.count if self.is_scattered else 0


def sort_by_row(
    edges: Tensor, by: int, num_rows: int, drops_loops: bool = False, new_loops: int = 0
) -> Csr:
    """Group contiguous int32 `edges` [2, E] by their row `by`, with a stable sort.

    On the CPU it can also leave out the self-loops, and append loops at the first nodes.
    """
    as_count(edges.shape[1] + new_loops, "edges, self-loops included")
    if not edges.is_cpu:
        return sort_with_torch(edges, by, num_rows)
    if max(edges.shape[1], num_rows) < 2 * TINY and not (drops_loops or new_loops):
        return _sort_with_numpy(edges.numpy(), by, num_rows)
    counting_sort = import_whole("graphnn.graph.counting_sort").counting_sort
    num_edges = edges.shape[1]
    offsets = numpy.empty(num_rows + 2, numpy.int32)
    found = [numpy.empty(num_edges + new_loops, numpy.int32) for _ in range(2)]
    outputs = [*map(torch.from_numpy, (offsets, *found))]
    if num_edges < BINNED_EDGES:
        counting_sort((), 1, edges, num_edges, by, num_rows, int(drops_loops), new_loops, *outputs)
    else:
        offsets[0] = 0
        _sort_in_bins(edges, by, num_rows, int(drops_loops), new_loops, *outputs)
    if (count := offsets[num_rows]) < len(found[0]):
        outputs[1:] = (torch.from_numpy(values[:count]) for values in found)
    return Csr(torch.from_numpy(offsets[:-1]), *outputs[1:])


def _sort_with_numpy(edges: numpy.ndarray, by: int, num_rows: int) -> Csr:
    """The same grouping of a few edges, which takes less time than launching a kernel."""
    rows = edges[by]
    order = rows.argsort(kind="stable")
    offsets = rows.take(order).searchsorted(_ROWS[: num_rows + 1])
    return Csr(
        torch.from_numpy(offsets.astype(numpy.int32)),
        torch.from_numpy(edges[1 - by].take(order)),
        torch.from_numpy(order.astype(numpy.int32)),
    )


def _sort_in_bins(
    edges: Tensor, by: int, num_rows: int, drops_loops: int, new_loops: int, *outputs: Tensor
) -> None:
    kernels = import_whole("graphnn.graph.counting_sort")
    deal_edges, sort_bins = kernels.deal_edges, kernels.sort_bins
    total, tasks = edges.shape[1] + new_loops, torch.get_num_threads()
    shift = (num_rows // min(max(total // BIN_EDGES, 16), MAX_BINS)).bit_length()
    bins = (num_rows >> shift) + 1
    fixed = edges, edges.shape[1], by, drops_loops, new_loops, -(-total // tasks), shift, bins
    counts = numpy.zeros((tasks, bins), numpy.int64)
    deal_edges((), tasks, *fixed, *[torch.from_numpy(counts)] * 2, None)
    cursors = numpy.ascontiguousarray(counts.T.cumsum().reshape(bins, tasks).T - counts)
    starts, first_ids = (numpy.append(0, counts.sum(axis).cumsum()) for axis in (0, 1))
    dealt = torch.from_numpy(numpy.empty((starts[-1], 3), numpy.int32))
    deal_edges((), tasks, *fixed, torch.from_numpy(cursors), torch.from_numpy(first_ids), dealt)
    sort_bins((), bins, dealt, torch.from_numpy(starts), shift, num_rows, *outputs)


def sort_with_torch(edges: Tensor, by: int, num_rows: int) -> Csr:
    """The same grouping on any device."""
    ordered, edge = edges[by].sort(stable=True)
    offsets = torch.searchsorted(ordered, _ids(num_rows + 1, edges), out_int32=True)
    return Csr(offsets, edges[1 - by][edge], edge.int())


def split_hubs(csr: Csr, most_cuts: int | None = None) -> Segments:
    """Cut every row into segments of bounded length.

    A GPU is asked for no size. It gets room for `most_cuts`, and what is spare has a row of -1.
    """
    limit, count = SEGMENT_EDGES[csr.offsets.device.type], csr.offsets.shape[0] - 1
    num_edges, is_cpu = csr.edge.shape[0], csr.offsets.is_cpu
    if is_cpu and num_edges <= limit and count * ROW_COST <= TASK_COST:
        tasks, rows, slots = _one_task(count)
        return Segments(tasks, csr.offsets, rows, slots, csr.neighbour, csr.edge, 0, None)
    is_short = num_edges <= limit or most_cuts == 0
    if is_short or (is_cpu and numpy.diff(csr.offsets.numpy()).max() <= limit):
        return _whole_rows(csr, _ids(count, csr.offsets))
    cuts = (csr.offsets.diff() - 1).clamp_(min=0) // limit
    if is_cpu:
        return _cut_rows(csr, limit, cuts, int(cuts.sum()), int(cuts.count_nonzero()))
    most_cuts = most_cuts or num_edges // limit
    return _cut_rows(csr, limit, cuts, most_cuts, min(most_cuts, count))


def _cut_rows(csr: Csr, limit: int, cuts: Tensor, most_cuts: int, most_hubs: int) -> Segments:
    """Row `r` becomes `cuts[r] + 1` segments."""
    count, total = len(cuts), len(cuts) + most_cuts
    spare = most_cuts - cuts.sum(0, keepdim=True, dtype=torch.int32)
    pieces = torch.cat([cuts + 1, spare])
    row = torch.repeat_interleave(pieces, output_size=total)
    exists = row < count
    piece = _ids(total, row) - (pieces.cumsum(0, dtype=torch.int32) - pieces)[row]
    offsets = torch.cat([csr.offsets[row] + piece * exists * limit, csr.offsets[-1:]])
    is_piece = exists & (pieces[row] > 1)
    slot = torch.where(is_piece, is_piece.cumsum(0, dtype=torch.int32) - 1, -1)

    hubs = cuts.nonzero_static(size=most_hubs, fill_value=-1).squeeze(1)
    hub_offsets = pad((pieces[hubs] * (hubs >= 0)).cumsum(0, dtype=torch.int32), (1, 0))
    slots = _ids(most_hubs + most_cuts, row)
    join = replace(_whole_rows(Csr(hub_offsets, slots, slots), hubs.int()), joins_pieces=True)
    arrays = offsets, torch.where(exists, row, -1), slot, csr.neighbour, csr.edge
    return Segments(_tasks(offsets), *arrays, len(slots), join)


def in_bands(csr: Csr) -> Segments | None:
    """Whole rows, `BAND_ROWS` to a CPU task and any left over in the last; None if one is huge."""
    ends = csr.offsets.numpy()
    if numpy.diff(ends).max() > BAND_EDGES:
        return None
    count = len(ends) - 1
    tasks = numpy.arange(0, count + 1, BAND_ROWS)
    tasks[-1] = count
    return _whole_rows(csr, _ids(count, csr.offsets), torch.from_numpy(tasks))


@cache
def _one_task(count: int) -> tuple[Tensor, ...]:
    parts = (
        numpy.array([0, count]),
        numpy.arange(count, dtype="int32"),
        numpy.full(count, -1, "int32"),
    )
    return tuple(map(torch.from_numpy, parts))


def _whole_rows(csr: Csr, rows: Tensor, tasks: Tensor | None = None) -> Segments:
    slot, tasks = torch.full_like(rows, -1), _tasks(csr.offsets) if tasks is None else tasks
    return Segments(tasks, csr.offsets, rows, slot, csr.neighbour, csr.edge, 0, None)


def _tasks(offsets: Tensor) -> Tensor:
    if not offsets.is_cpu:
        return offsets[:1]
    cost = numpy.arange(0, offsets.shape[0] * ROW_COST, ROW_COST) + offsets.numpy()
    starts = cost.searchsorted(numpy.arange(0, cost[-1] + TASK_COST, TASK_COST))
    starts[-1] = len(cost) - 1
    return torch.from_numpy(starts)


def _ids(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)
