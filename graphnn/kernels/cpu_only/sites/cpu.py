"""Numba version. torch's own transposing copy takes several times as long."""

import torch
from torch import Tensor

from graphnn.runtime.jit import Body, Kernel, Pointer, stack
from graphnn.runtime.simd import ELEMENTS

ROWS = 64
COLUMNS = 64
PITCH = COLUMNS + 4
ROOM = ROWS * PITCH


@Kernel
def _move(dtype: torch.dtype, is_to_rows: bool) -> Body:
    element, index = ELEMENTS[dtype], ELEMENTS[torch.int64]

    def body(
        task: int,
        count: int,
        width: int,
        area: int,
        places: Pointer,
        planes: Pointer,
        rows: Pointer,
    ) -> None:
        # By way of a block on the stack: rows and planes are often a power of two apart.
        block, starts = stack(element, ROOM), stack(index, ROWS)
        first = task * ROWS
        height = min(ROWS, count - first)
        for row in range(height):
            place = first + row if places is None else places[first + row]
            starts[row] = place // area * width * area + place % area
        for left in range(0, width, COLUMNS):
            span = min(COLUMNS, width - left)
            if is_to_rows:
                for column in range(span):
                    for row in range(height):
                        block[row * PITCH + column] = planes[starts[row] + (left + column) * area]
            for row in range(height):
                at = (first + row) * width + left
                for column in range(span):
                    if is_to_rows:
                        rows[at + column] = block[row * PITCH + column]
                    else:
                        block[row * PITCH + column] = rows[at + column]
            if not is_to_rows:
                for column in range(span):
                    for row in range(height):
                        planes[starts[row] + (left + column) * area] = block[row * PITCH + column]

    return body


def move(is_to_rows: bool, places: Tensor | None, planes: Tensor, rows: Tensor) -> None:
    tasks = -(-rows.shape[0] // ROWS)
    _move((rows.dtype, is_to_rows), tasks, *rows.shape, planes.shape[2], places, planes, rows)
