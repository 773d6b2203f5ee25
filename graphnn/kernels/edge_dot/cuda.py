"""Triton version. A program owns the edges of one segment, for one head."""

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
)


@triton.jit
def _edge_dot(
    offsets, rows, slots, neighbours, edges,
    a, b, src_scale, dst_scale, src_winner, dst_winner, out,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ACC: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):  # fmt: skip
    first, stop, row, _ = read_segment(offsets, rows, slots)
    head = tl.program_id(1)
    while head < HEADS:
        start = first
        while start < stop:
            real, sources, ids = read_edges(neighbours, edges, start, stop, BLOCK_EDGES)
            totals = tl.zeros((BLOCK_EDGES, BLOCK_COLUMNS), ACC)
            for column in range(0, WIDTH, BLOCK_COLUMNS):
                columns = column + tl.arange(0, BLOCK_COLUMNS)
                inside = columns < WIDTH
                mask = real[:, None] & inside[None, :]
                at_sources = (sources[:, None] * HEADS + head) * WIDTH + columns[None, :]
                at_row = (row * HEADS + head) * WIDTH + columns
                product = tl.load(a + at_sources, mask, other=0.0).to(ACC)
                product *= tl.load(b + at_row, inside, other=0.0).to(ACC)[None, :]
                if src_winner is not None:
                    mask &= tl.load(src_winner + at_sources, mask) == ids[:, None]
                if dst_winner is not None:
                    mask &= tl.load(dst_winner + at_row, inside)[None, :] == ids[:, None]
                totals += tl.where(mask, product, 0.0)
            dots = tl.sum(totals, 1)
            if src_scale is not None:
                dots *= tl.load(src_scale + sources, real, other=0.0)
            if dst_scale is not None:
                dots *= tl.load(dst_scale + row)
            tl.store(out + ids * HEADS + head, dots, real)
            start += BLOCK_EDGES
        head += tl.num_programs(1)


def edge_dot(segments: Segments, a: Tensor, *operands: Tensor | None, out: Tensor) -> None:
    _, heads, width = a.shape
    columns = min(triton.next_power_of_2(width), MAX_COLUMNS)
    _edge_dot[segments.row.shape[0], min(heads, 1024)](
        *segments.arrays, a, *operands, out, heads, width, accumulator_type(a.dtype), columns,
        **block_shape(segments, columns, per_thread=16),
    )  # fmt: skip
