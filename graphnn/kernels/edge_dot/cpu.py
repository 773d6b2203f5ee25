"""Numba version."""

import torch
from torch import Tensor

from graphnn.graph.csr import Segments
from graphnn.kernels.cpu_tiles import LOOKAHEAD
from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.simd import (
    Tile,
    arange,
    full,
    lanes_within,
    load,
    part_sums,
    prefetch,
    store,
    where,
)


@Kernel
def _edge_dot(dtype: torch.dtype, lanes: int) -> Body:
    tile, ids = Tile(dtype, 1, lanes), Tile(torch.int32, 1, lanes)

    def body(
        task: int, tasks: Pointer, offsets: Pointer, rows: Pointer, slots: Pointer,
        neighbours: Pointer, edges: Pointer, last: int, heads: int, width: int,
        a: Pointer, b: Pointer, src_scale: Pointer, dst_scale: Pointer,
        src_winner: Pointer, dst_winner: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        stride = heads * width
        for segment in range(tasks[task], tasks[task + 1]):
            row = rows[segment]
            for k in range(offsets[segment], offsets[segment + 1]):
                source, ahead = neighbours[k], neighbours[min(k + LOOKAHEAD, last)]
                for head in range(heads):
                    total = full(tile, 0.0)
                    for start in range(0, width, lanes):
                        # The last vector is moved back to fit; its repeated lanes do not count.
                        repeated = max(start + lanes - width, 0)
                        column = head * width + start - repeated
                        at_source, at_row = source * stride + column, row * stride + column
                        prefetch(tile, a, ahead * stride + column)
                        counts = arange(ids) >= repeated
                        if src_winner is not None:
                            counts = counts & (load(ids, src_winner, at_source, lanes) == edges[k])
                        if dst_winner is not None:
                            counts = counts & (load(ids, dst_winner, at_row, lanes) == edges[k])
                        product = load(tile, a, at_source, lanes) * load(tile, b, at_row, lanes)
                        total += where(counts, product, 0.0)
                    dot = part_sums(total)
                    if src_scale is not None:
                        dot = dot * src_scale[source]
                    if dst_scale is not None:
                        dot = dot * dst_scale[row]
                    store(dot, out, edges[k] * heads + head, 1)

    return body


def edge_dot(segments: Segments, a: Tensor, *operands: Tensor | None, out: Tensor) -> None:
    _, heads, width = a.shape
    sizes = out.shape[0] - 1, heads, width
    constants = out.dtype, lanes_within(width)
    _edge_dot(
        constants, segments.num_tasks, segments.tasks, *segments.arrays, *sizes, a, *operands, out
    )
