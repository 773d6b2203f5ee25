"""Triton versions. A program owns one segment and a block of columns, so it needs no atomics."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from graphnn.graph.csr import Segments
from graphnn.kernels.cuda_tiles import (
    MAX_COLUMNS,
    accumulator_type,
    block_shape,
    read_edges,
    read_segment,
    store_row,
)
from graphnn.kernels.layout import head_shape


@triton.jit
def _load_weighted(
    x,
    weight,
    sources,
    ids,
    columns,
    mask,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ACC: tl.constexpr,
):
    value = tl.load(x + sources[:, None] * (HEADS * WIDTH) + columns[None, :], mask, other=0.0).to(
        ACC
    )
    if weight is not None:
        value *= tl.load(
            weight + ids[:, None] * HEADS + (columns // WIDTH)[None, :], mask, other=0.0
        )
    return value


@triton.jit
def _gather_sum(
    offsets, rows, slots, neighbours, edges,
    x, weight, src_scale, dst_scale, src_winner, dst_winner, plus, plus_stride, out, pieces,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ACC: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):  # fmt: skip
    STRIDE: tl.constexpr = HEADS * WIDTH
    start, stop, row, slot = read_segment(offsets, rows, slots)
    columns = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    inside = columns < STRIDE
    totals = tl.zeros((BLOCK_EDGES, BLOCK_COLUMNS), ACC)
    while start < stop:
        real, sources, ids = read_edges(neighbours, edges, start, stop, BLOCK_EDGES)
        mask = real[:, None] & inside[None, :]
        value = _load_weighted(x, weight, sources, ids, columns, mask, HEADS, WIDTH, ACC)
        if src_scale is not None:
            value *= tl.load(src_scale + sources, real, other=0.0)[:, None]
        if src_winner is not None:
            winner = tl.load(src_winner + sources[:, None] * STRIDE + columns[None, :], mask)
            value = tl.where(winner == ids[:, None], value, 0.0)
        if dst_winner is not None:
            row_winner = tl.load(dst_winner + row * STRIDE + columns, inside)
            value = tl.where(row_winner[None, :] == ids[:, None], value, 0.0)
        totals += value
        start += BLOCK_EDGES
    total = tl.sum(totals, 0)
    if dst_scale is not None:
        total *= tl.load(dst_scale + row)
    if plus is not None:
        own = tl.load(plus + row * plus_stride + columns, inside, other=0.0).to(ACC)
        total = tl.where(slot < 0, total + own, total)
    store_row(total, out, pieces, row, slot, STRIDE, columns, inside)


@triton.jit
def _gather_extreme(
    offsets, rows, slots, neighbours, edges, x, weight, sign, out, winner, pieces, piece_winner,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ACC: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):  # fmt: skip
    STRIDE: tl.constexpr = HEADS * WIDTH
    NONE: tl.constexpr = 2**31 - 1
    start, stop, row, slot = read_segment(offsets, rows, slots)
    columns = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    inside = columns < STRIDE
    # Each lane keeps its own first best; ids rise along a row, so the least id is the first.
    best = tl.full((BLOCK_EDGES, BLOCK_COLUMNS), -float("inf"), ACC)
    best_id = tl.full((BLOCK_EDGES, BLOCK_COLUMNS), NONE, tl.int32)
    while start < stop:
        real, sources, ids = read_edges(neighbours, edges, start, stop, BLOCK_EDGES)
        mask = real[:, None] & inside[None, :]
        value = _load_weighted(x, weight, sources, ids, columns, mask, HEADS, WIDTH, ACC) * sign
        wins = mask & ((best_id == NONE) | (value > best) | ((value != value) & (best == best)))
        best = tl.where(wins, value, best)
        best_id = tl.where(wins, ids.to(tl.int32)[:, None], best_id)
        start += BLOCK_EDGES
    first_nan = tl.min(tl.where(best != best, best_id, NONE), 0)
    top = tl.max(tl.where(best != best, -float("inf"), best), 0)
    first = tl.min(tl.where(best == top[None, :], best_id, NONE), 0)
    first = tl.where(first_nan == NONE, first, first_nan)
    top = tl.where(first_nan == NONE, top * sign, float("nan"))
    store_row(tl.where(first == NONE, 0.0, top), out, pieces, row, slot, STRIDE, columns, inside)
    store_row(
        tl.where(first == NONE, -1, first), winner, piece_winner, row, slot, STRIDE, columns, inside
    )


def _launch(kernel: Any, per_thread: int, segments: Segments, x: Tensor, *operands: Any) -> None:
    heads, width = head_shape(x, operands[0])
    columns = min(triton.next_power_of_2(heads * width), MAX_COLUMNS)
    kernel[segments.row.shape[0], triton.cdiv(heads * width, columns)](
        *segments.arrays, x, *operands, heads, width, accumulator_type(x.dtype), columns,
        **block_shape(segments, columns, per_thread),
    )  # fmt: skip


def gather_sum(segments: Segments, x: Tensor, *operands: Tensor | int | None) -> None:
    _launch(_gather_sum, 16, segments, x, *operands)


def gather_extreme(segments: Segments, x: Tensor, *operands: Tensor | float | None) -> None:
    _launch(_gather_extreme, 8, segments, x, *operands)
