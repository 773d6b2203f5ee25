"""Block sizes and small pieces that the Triton kernels share."""

from typing import Any

import torch
import triton
import triton.language as tl

from graphnn.graph.csr import Segments

MAX_COLUMNS = 128
# Left to choose, the assembler spills registers to fit more programs at once.
KEEP_REGISTERS = {} if torch.version.hip else {"maxnreg": 255}


def accumulator_type(dtype: torch.dtype) -> Any:
    return tl.float64 if dtype == torch.float64 else tl.float32


def block_shape(segments: Segments, columns: int, per_thread: int) -> dict[str, int]:
    """Edges per step and warps, for `columns` numbers an edge and `per_thread` in each thread.

    A step covers about one average segment, so that sparse graphs waste few lanes.
    """
    warps = min(max(columns // (32 * per_thread), 1), 8)
    mean_length = segments.edge.shape[0] // max(segments.row.shape[0], 1)
    most = max(32 * warps * per_thread // columns, 1)
    return {"BLOCK_EDGES": min(most, 32 if mean_length > 12 else 8), "num_warps": warps}


@triton.jit
def read_segment(offsets, rows, slots, segment):
    """A segment's range of positions, its row and its slot."""
    row, slot = tl.load(rows + segment).to(tl.int64), tl.load(slots + segment).to(tl.int64)
    return tl.load(offsets + segment), tl.load(offsets + segment + 1), row, slot


@triton.jit
def read_edges(neighbours, edges, start, stop, BLOCK_EDGES: tl.constexpr):
    """The next block of edges: which lanes are real, their neighbours and their ids."""
    positions = start + tl.arange(0, BLOCK_EDGES)
    real = positions < stop
    others = tl.load(neighbours + positions, real, other=0).to(tl.int64)
    return real, others, tl.load(edges + positions, real, other=0).to(tl.int64)
