"""Numba version. torch's own transposing copy takes several times as long."""

from typing import Any

import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from graphnn.runtime.jit import Body, Kernel, Pointer, stack
from graphnn.runtime.simd import ELEMENTS
from graphnn.runtime.vectors import I64, load, shuffled, store

ROWS = 256  # in a task
COLUMNS = 64  # the least in a task
SIDE = 8  # of a square that is transposed in registers


@intrinsic
def _transpose(typing_context: Any, source: Any, to: Any) -> Any:
    """Copy a square, with rows for columns. Each is (pointer, offset, stride)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def addresses(square: Any) -> list[Any]:
            pointer, offset, stride = (builder.extract_value(square, at) for at in range(3))
            first = builder.gep(pointer, [offset])
            return [builder.gep(first, [builder.mul(stride, I64(row))]) for row in range(SIDE)]

        rows = [load(builder, address, SIDE, None) for address in addresses(values[0])]
        for bit in (4, 2, 1):  # trade this bit of the row's number for that of the lane's
            low = [SIDE + lane - bit if lane & bit else lane for lane in range(SIDE)]
            high = [lane + bit for lane in low]
            rows = [
                shuffled(builder, rows[row & ~bit], high if row & bit else low, rows[row | bit])
                for row in range(SIDE)
            ]
        for row, address in zip(rows, addresses(values[1]), strict=True):
            store(builder, row, address, None)
        return context.get_dummy_value()

    return types.none(source, to), emit


@Kernel
def _move(is_to_rows: bool) -> Body:
    index = ELEMENTS[torch.int64]

    def body(
        task: int,
        count: int,
        width: int,
        area: int,
        cuts: int,
        places: Pointer,
        planes: Pointer,
        rows: Pointer,
    ) -> None:
        starts, runs = stack(index, ROWS), stack(index, ROWS)
        first, cut = task // cuts * ROWS, task % cuts
        height = min(ROWS, count - first)
        sample = 0
        for row in range(height):
            place = first + row if places is None else places[first + row]
            if not 0 <= place - sample * area < area:  # dividing costs as much as a narrow row
                sample = place // area
            starts[row] = place + sample * area * (width - 1)
            # How many sites up to this one lie side by side in the planes.
            runs[row] = runs[row - 1] + 1 if row and starts[row] == starts[row - 1] + 1 else 1
        right = width if cut == cuts - 1 else (cut + 1) * COLUMNS
        for left in range(cut * COLUMNS, right, SIDE):
            column = max(min(left, right - SIDE), 0)  # the last square moves back to fit
            for top in range(0, height, SIDE):
                bottom = min(top + SIDE, height)
                if width >= SIDE and runs[bottom - 1] >= SIDE:
                    in_planes = planes, starts[bottom - SIDE] + column * area, area
                    in_rows = rows, (first + bottom - SIDE) * width + column, width
                    if is_to_rows:
                        _transpose(in_planes, in_rows)
                    else:
                        _transpose(in_rows, in_planes)
                    continue
                for row in range(top, bottom):
                    in_plane, in_row = starts[row] + column * area, (first + row) * width + column
                    for each in range(SIDE):  # a constant count, so that it is unrolled
                        if each == width:
                            break
                        if is_to_rows:
                            rows[in_row + each] = planes[in_plane + each * area]
                        else:
                            planes[in_plane + each * area] = rows[in_row + each]

    return body


def move(is_to_rows: bool, places: Tensor | None, planes: Tensor, rows: Tensor) -> None:
    count, width = rows.shape
    cuts = max(width // COLUMNS, 1)
    tasks = -(-count // ROWS) * cuts
    _move((is_to_rows,), tasks, count, width, planes.shape[2], cuts, places, planes, rows)
