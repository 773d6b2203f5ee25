"""Block sizes and small pieces that the Triton kernels share."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

MAX_COLUMNS = 128
WARP_COLUMNS = 128  # 32 threads, each with a vector of four
OPTIONS: dict[str, Any] = {"enable_fp_fusion": True}
if not torch.version.hip:
    OPTIONS["maxnreg"] = 255  # left to choose, the assembler spills to fit more programs at once


class Tile(NamedTuple):
    """What one program of a generated kernel takes on."""

    rows: int  # segments, side by side
    edges: int  # of each segment, side by side
    unroll: int  # steps in one turn of the loop
    warps: int


def tile_for(columns: int, is_light: bool, is_join: bool) -> Tile:
    """For `columns` numbers an edge.

    A program has the fewest warps that hold a row. With more, Triton puts barriers in the loop.
    """
    rows, warps = WARP_COLUMNS // max(columns, 4), columns // WARP_COLUMNS
    if is_join:  # few rows, of which some are long
        return Tile(1, min(max(8 * rows, 2), 32), 1, 4)
    return Tile(max(rows, 1), 1, 4 if is_light else 2, min(max(warps, 1), 8))


def accumulator_type(dtype: torch.dtype) -> Any:
    return tl.float64 if dtype == torch.float64 else tl.float32


@triton.jit
def read_segments(order, offsets, rows, slots, count, task, BLOCK_ROWS: tl.constexpr):
    """A task's segments, as [1, BLOCK_ROWS]: which exist, their positions, rows and slots."""
    places = task * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[None, :]
    exists = places < count
    segments = tl.load(order + tl.minimum(places, count - 1))
    start = tl.load(offsets + segments)
    stop = tl.where(exists, tl.load(offsets + segments + 1), start)
    row, slot = tl.load(rows + segments).to(tl.int64), tl.load(slots + segments).to(tl.int64)
    return exists, start, stop, row, slot


@triton.jit
def read_edges(neighbours, edges, start, stop, BLOCK_EDGES: tl.constexpr):
    """The next edges of each segment: which are real, their neighbours and their ids."""
    positions = start + tl.arange(0, BLOCK_EDGES)[:, None]
    real = positions < stop
    others = tl.load(neighbours + positions, real, other=0).to(tl.int64)
    return real, others, tl.load(edges + positions, real, other=0).to(tl.int64)
