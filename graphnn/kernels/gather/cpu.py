"""Numba versions. A tile of the output row stays in registers while its edges stream past."""

import math
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.csr import Segments
from graphnn.kernels.cpu_tiles import cover, lookahead
from graphnn.kernels.layout import head_shape
from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.memory import accumulator
from graphnn.runtime.simd import Tile, full, load, prefetch, store, where


@Kernel
def _gather_sum(dtype: torch.dtype, parts: int, lanes: int) -> Body:
    tile, ids = Tile(dtype, parts, lanes), Tile(torch.int32, parts, lanes)
    distance = lookahead(parts * lanes)

    def body(
        task: int, tasks: Pointer, offsets: Pointer, rows: Pointer, slots: Pointer,
        neighbours: Pointer, edges: Pointer, last: int, heads: int, width: int, span: int,
        x: Pointer, weight: Pointer, src_scale: Pointer, dst_scale: Pointer,
        src_winner: Pointer, dst_winner: Pointer, plus: Pointer, plus_stride: int,
        out: Pointer, pieces: Pointer,
    ) -> None:  # fmt: skip
        stride = heads * width
        for head in range(heads):
            for start in range(0, width, span):
                column = head * width + min(start, width - span)
                for segment in range(tasks[task], tasks[task + 1]):
                    row = rows[segment]
                    total = full(tile, 0.0)
                    for k in range(offsets[segment], offsets[segment + 1]):
                        source, ahead = neighbours[k], neighbours[min(k + distance, last)]
                        prefetch(tile, x, ahead * stride + column)
                        value = load(tile, x, source * stride + column, span)
                        if weight is not None:
                            value = value * weight[edges[k] * heads + head]
                        if src_scale is not None:
                            value = value * src_scale[source]
                        if src_winner is not None:
                            prefetch(ids, src_winner, ahead * stride + column)
                            winner = load(ids, src_winner, source * stride + column, span)
                            value = where(winner == edges[k], value, 0.0)
                        if dst_winner is not None:
                            winner = load(ids, dst_winner, row * stride + column, span)
                            value = where(winner == edges[k], value, 0.0)
                        total += value
                    if dst_scale is not None:
                        total = total * dst_scale[row]
                    if slots[segment] >= 0:
                        store(total, pieces, slots[segment] * stride + column, span)
                        continue
                    if plus is not None:
                        total += load(tile, plus, row * plus_stride + column, span)
                    store(total, out, row * stride + column, span)

    return body


@Kernel
def _gather_extreme(dtype: torch.dtype, parts: int, lanes: int) -> Body:
    tile, ids = Tile(dtype, parts, lanes), Tile(torch.int32, parts, lanes)
    distance = lookahead(parts * lanes)

    def body(
        task: int, tasks: Pointer, offsets: Pointer, rows: Pointer, slots: Pointer,
        neighbours: Pointer, edges: Pointer, last: int, heads: int, width: int, span: int,
        x: Pointer, weight: Pointer, sign: float,
        out: Pointer, winner: Pointer, pieces: Pointer, piece_winner: Pointer,
    ) -> None:  # fmt: skip
        stride = heads * width
        for head in range(heads):
            for start in range(0, width, span):
                column = head * width + min(start, width - span)
                for segment in range(tasks[task], tasks[task + 1]):
                    first, stop = offsets[segment], offsets[segment + 1]
                    best, best_edge = full(tile, 0.0), full(ids, -1)
                    if first < stop:
                        best, best_edge = full(tile, -math.inf), full(ids, edges[first])
                        for k in range(first, stop):
                            ahead = neighbours[min(k + distance, last)]
                            prefetch(tile, x, ahead * stride + column)
                            value = load(tile, x, neighbours[k] * stride + column, span) * sign
                            if weight is not None:
                                value = value * weight[edges[k] * heads + head]
                            # The first of equals wins, and so does the first NaN.
                            wins = (best == best) & ((best >= value) ^ (best == best))
                            best = where(wins, value, best)
                            best_edge = where(wins, edges[k], best_edge)
                        best = best * sign
                    if slots[segment] >= 0:
                        store(best, pieces, slots[segment] * stride + column, span)
                        store(best_edge, piece_winner, slots[segment] * stride + column, span)
                    else:
                        store(best, out, rows[segment] * stride + column, span)
                        store(best_edge, winner, rows[segment] * stride + column, span)

    return body


def _launch(kernel: Kernel, segments: Segments, x: Tensor, *operands: Any) -> None:
    heads, width = head_shape(x, operands[0])
    parts, lanes, span = cover(width)
    sizes = segments.edge.shape[0] - 1, heads, width, span
    constants = accumulator(x.dtype), parts, lanes
    kernel(constants, segments.num_tasks, segments.tasks, *segments.arrays, *sizes, x, *operands)


def gather_sum(segments: Segments, x: Tensor, *operands: Tensor | int | None) -> None:
    _launch(_gather_sum, segments, x, *operands)


def gather_extreme(segments: Segments, x: Tensor, *operands: Tensor | float | None) -> None:
    _launch(_gather_extreme, segments, x, *operands)
