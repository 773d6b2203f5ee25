"""Edges grouped by the row that they are reduced into, and that work cut into even pieces."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphnn.runtime.memory import empty

# These depend on the device type alone, so that sums keep their order on any thread count.
SEGMENT_EDGES = {"cpu": 1024, "cuda": 256}
TASK_COST = 2048
ROW_COST = 4  # in edges


class Csr(NamedTuple):
    """Row `r` owns positions `offsets[r]:offsets[r + 1]`, in the caller's edge order."""

    offsets: Tensor  # [rows + 1]
    neighbour: Tensor  # [E], the node at the other end
    edge: Tensor  # [E], the edge's id


class Segments(NamedTuple):
    """A `Csr` whose long rows, the hubs, are cut into several segments.

    A kernel reduces each segment on its own. A whole row goes straight to the output. A piece
    of a hub goes to its slot in a scratch tensor, which is then reduced over `hubs`.
    """

    tasks: Tensor  # [T + 1], the segments that a CPU thread takes at a time
    offsets: Tensor  # [S + 1]
    row: Tensor  # [S]
    slot: Tensor  # [S], -1 for a whole row
    neighbour: Tensor  # [E]
    edge: Tensor  # [E]
    slot_row: Tensor  # [slots], the hub that each piece belongs to
    hubs: "Segments | None"

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """What every kernel takes first."""
        return self.offsets, self.row, self.slot, self.neighbour, self.edge

    @property
    def num_tasks(self) -> int:
        return self.tasks.shape[0] - 1

    @property
    def num_slots(self) -> int:
        return self.slot_row.shape[0]


def sort_by_row(rows: Tensor, neighbours: Tensor, num_rows: int) -> Csr:
    """Group edges, given as int32 ids of shape [E], by `rows` with a stable sort."""
    if not rows.is_cpu:
        ordered, edge = rows.sort(stable=True)
        offsets = torch.searchsorted(ordered, _ids(num_rows + 1, rows), out_int32=True)
        return Csr(offsets, neighbours[edge], edge.int())
    from graphnn.graph.counting_sort import counting_sort

    offsets = rows.new_zeros(num_rows + 2)
    neighbour, edge = (empty(rows.shape, rows.dtype, rows.device) for _ in range(2))
    counting_sort((), 1, rows, neighbours, rows.shape[0], num_rows, offsets, neighbour, edge)
    return Csr(offsets[:-1], neighbour, edge)


def split_hubs(csr: Csr) -> Segments:
    """Cut every row into segments of bounded length."""
    limit = SEGMENT_EDGES[csr.offsets.device.type]
    degree = csr.offsets.diff()
    rows = _ids(degree.shape[0], degree)
    if csr.edge.shape[0] <= limit or int(degree.max()) <= limit:
        return _whole_rows(csr, rows)
    pieces = ((degree - 1) // limit + 1).clamp_(min=1)
    row = rows.repeat_interleave(pieces)
    first = pieces.cumsum(0, dtype=torch.int32) - pieces
    starts = csr.offsets[row] + (_ids(row.shape[0], row) - first[row]) * limit
    offsets = torch.cat([starts, csr.offsets[-1:]])
    is_hub = pieces > 1
    is_piece = is_hub[row]
    slot = torch.where(is_piece, is_piece.cumsum(0, dtype=torch.int32) - 1, -1)
    slot_row = row[is_piece].long()
    slots = _ids(slot_row.shape[0], row)
    hub_offsets = torch.cat([slots[:1], pieces[is_hub].cumsum(0, dtype=torch.int32)])
    hubs = _whole_rows(Csr(hub_offsets, slots, slots), rows[is_hub])
    return Segments(_tasks(offsets), offsets, row, slot, csr.neighbour, csr.edge, slot_row, hubs)


def _whole_rows(csr: Csr, rows: Tensor) -> Segments:
    slot = torch.full_like(rows, -1)
    return Segments(
        _tasks(csr.offsets), csr.offsets, rows, slot, csr.neighbour, csr.edge, rows[:0], None
    )


def _tasks(offsets: Tensor) -> Tensor:
    if not offsets.is_cpu:
        return offsets[:1]
    cost = torch.arange(0, offsets.shape[0] * ROW_COST, ROW_COST, device="cpu").add_(offsets)
    total = int(cost[-1])
    marks = torch.arange(0, total + TASK_COST, TASK_COST, device="cpu").clamp_(max=total)
    return torch.searchsorted(cost, marks, out_int32=True)


def _ids(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)
