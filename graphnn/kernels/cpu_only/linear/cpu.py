"""Numba versions for float32 on AVX2. A block of the result stays in registers.

A general matrix library packs both operands first. Below a few hundred columns that costs up
to as much as the product, so these kernels read the tall operand where it lies.
"""

import torch
from torch import Tensor

from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.simd import (
    Tile,
    arange,
    full,
    lanes_within,
    load_rows,
    prefetch,
    store_rows,
    where,
)

TASK_ROWS = 192
CHUNK_ROWS = 64  # of both operands, in cache while every block of the result visits them
MAX_PARTIALS = 16
LINE = 16


@Kernel
def _multiply(height: int, lanes: int) -> Body:
    block, column = Tile(torch.float32, height, lanes), Tile(torch.float32, height, 1)

    def body(
        task: int, rows: int, inner: int, width: int,
        x: Pointer, weight: Pointer, bias: Pointer, plus: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        for top in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, rows), height):
            row = min(top, rows - height)  # the last blocks move back to fit, and overlap
            for left in range(0, width, lanes):
                at = min(left, width - lanes)
                total = full(block, 0.0)
                for k in range(inner):
                    factors = load_rows(column, x, row * inner + k, inner)
                    total += load_rows(block, weight, k * width + at, 0) * factors
                if bias is not None:
                    total += load_rows(block, bias, at, 0)
                if plus is not None:
                    total += load_rows(block, plus, row * width + at, width)
                store_rows(total, out, row * width + at, width)

    return body


@Kernel
def _correlate(height: int, lanes: int) -> Body:
    block, column = Tile(torch.float32, height, lanes), Tile(torch.float32, height, 1)
    ids, line = block.of(torch.int32), Tile(torch.float32, 1, LINE)

    def body(
        task: int, rows: int, task_rows: int, a_width: int, b_width: int,
        a: Pointer, b: Pointer, partials: Pointer,
    ) -> None:  # fmt: skip
        end = min((task + 1) * task_rows, rows)
        lines = CHUNK_ROWS * height * lanes // (LINE * min(a_width, b_width)) + 1
        for start in range(task * task_rows, end, CHUNK_ROWS):
            stop, ahead = min(start + CHUNK_ROWS, end), 0
            for left in range(0, b_width, lanes):
                b_at = min(left, b_width - lanes)
                for top in range(0, a_width, height):
                    a_at = min(top, a_width - height)
                    for _ in range(lines):  # each block fetches its share of the next chunk
                        prefetch(line, a, stop * a_width + min(ahead, CHUNK_ROWS * a_width))
                        prefetch(line, b, stop * b_width + min(ahead, CHUNK_ROWS * b_width))
                        ahead += LINE
                    total = full(block, 0.0)
                    for row in range(start, stop):
                        factors = load_rows(column, a, row * a_width + a_at, 1)
                        total += load_rows(block, b, row * b_width + b_at, 0) * factors
                    # Where a block overlaps an earlier one, that part is already counted.
                    is_new = (arange(ids) >= (top - a_at) * lanes) & (
                        (arange(ids) & (lanes - 1)) >= left - b_at
                    )
                    place = (task * a_width + a_at) * b_width + b_at
                    total = where(is_new, total, 0.0) + load_rows(block, partials, place, b_width)
                    store_rows(total, partials, place, b_width)

    return body


def _lanes(width: int) -> int:
    return 16 if width >= 16 else lanes_within(width)


def multiply(
    x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None, out: Tensor
) -> None:
    """out = x @ weight + bias + plus, for x [N, K] and weight [K, M]; N is at least 12."""
    lanes = _lanes(out.shape[1])
    tasks = -(-x.shape[0] // TASK_ROWS)
    _multiply(
        (6 if lanes == 16 else 12, lanes), tasks, *x.shape, out.shape[1], x, weight, bias, plus, out
    )


def correlate(a: Tensor, b: Tensor) -> Tensor:
    """a.T @ b, for a [N, M] and b [N, K], summed in an order that depends on N alone."""
    (rows, a_width), b_width = a.shape, b.shape[1]
    tasks = min(MAX_PARTIALS, -(-rows // 1024))
    tasks += tasks % 2
    partials = a.new_zeros(tasks, a_width, b_width)
    _correlate(
        (min(a_width, 4), _lanes(b_width)),
        tasks,
        rows,
        -(-rows // tasks),
        a_width,
        b_width,
        a,
        b,
        partials,
    )
    return partials.sum(0)
