"""Block sizes and small pieces that the Triton kernels share."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

MAX_COLUMNS = 128
OPTIONS: dict[str, Any] = {"enable_fp_fusion": True}
if not torch.version.hip:
    OPTIONS["maxnreg"] = 255  # left to choose, the assembler spills to fit more programs at once


class Tile(NamedTuple):
    """What one program of a generated kernel takes on."""

    rows: int  # segments, side by side
    edges: int  # of each segment, side by side
    unroll: int  # steps in one turn of the loop
    warps: int


Key = tuple[str, int]
"""The kind of a pass, and the numbers that it holds for an edge: a power of two.

A pass is "light" if it only folds one value, "join" if it merges the pieces of hubs, or "heavy".
"""

TABLE = Path(__file__).with_suffix(".csv")
"""`python -m benchmarks.gpu_tiles` fills it in."""


def read_table(path: Path) -> dict[Key, Tile]:
    _, *rows = csv.reader(path.read_text().splitlines())
    return {(kind, int(columns)): Tile(*map(int, tile)) for kind, columns, *tile in rows}


TILES = read_table(TABLE)


def key_for(kind: str, columns: int) -> Key:
    return kind, min(max(columns, 4), 1024)


def accumulator_type(dtype: torch.dtype) -> Any:
    return tl.float64 if dtype == torch.float64 else tl.float32


@triton.jit
def read_segments(order, offsets, rows, slots, count, task, BLOCK_ROWS: tl.constexpr):
    """A task's segments, as [1, BLOCK_ROWS]: which exist, their positions, rows and slots."""
    places = task * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[None, :]
    segments = tl.load(order + tl.minimum(places, count - 1))
    row, slot = tl.load(rows + segments).to(tl.int64), tl.load(slots + segments).to(tl.int64)
    exists = (places < count) & (row >= 0)
    start = tl.load(offsets + segments)
    stop = tl.where(exists, tl.load(offsets + segments + 1), start)
    return exists, start, stop, tl.maximum(row, 0), slot


@triton.jit
def read_edges(neighbours, edges, start, stop, BLOCK_EDGES: tl.constexpr):
    """The next edges of each segment: which are real, their neighbours and their ids."""
    positions = start + tl.arange(0, BLOCK_EDGES)[:, None]
    real = positions < stop
    others = tl.load(neighbours + positions, real, other=0).to(tl.int64)
    return real, others, tl.load(edges + positions, real, other=0).to(tl.int64)
