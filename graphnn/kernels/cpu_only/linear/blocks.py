"""The steps of the Numba products, each for one width of panel.

A panel is `lanes` columns of a matrix, with its rows packed end to end. A block is a few rows of
the result under one panel, and stays in registers. Nothing is masked: the last block and the last
panel move back to fit. They then overlap their neighbours, and store the same bits there.

A `Matrix` is a pointer and the stride between rows. A `Place` is a pointer and an offset.
"""

from collections.abc import Callable
from typing import Any

import torch

from graphnn.runtime.jit import Pointer, helper
from graphnn.runtime.simd import LANES, Tile, full, load_rows, prefetch, store_rows

Matrix = tuple[Pointer, int]
Place = tuple[Pointer, int]
Step = Callable[..., Any]

BLOCK = 96  # numbers in twelve registers, which leaves four for the operands
BAND_ROWS = 12  # a whole number of blocks, whatever their height
USUAL, WIDE = 2 * LANES, 3 * LANES  # of a panel
LINE = 16  # numbers in a cache line

_LINE = Tile(torch.float32, 1, LINE)


def _step(*sizes: int) -> Callable[[Step], Step]:
    """`helper`, under a name that has the sizes.

    Cached kernels are linked by name, and two processes may give two closures the same one.
    """

    def decorate(function: Step) -> Step:
        function.__qualname__ += "".join(f"_{size}" for size in sizes)
        return helper(function)

    return decorate


@helper
def fetch(pointer: Pointer, start: int, count: int) -> None:
    """Ask for `count` numbers that will be needed soon. A request cannot fault."""
    for at in range(start, start + count, LINE):
        prefetch(_LINE, pointer, at)


def adder(lanes: int) -> Step:
    """total = matrix[rows].sum(0)"""
    run = Tile(torch.float32, 1, lanes)

    @_step(lanes)
    def add(matrix: Matrix, width: int, rows: range, total: Place) -> None:
        (values, stride), (sums, first) = matrix, total
        for column in range(0, width, lanes):
            left, found = min(column, width - lanes), full(run, 0.0)
            for row in rows:
                found += load_rows(run, values, row * stride + left, 0)
            store_rows(found, sums, first + left, 0)

    return add


def packer(lanes: int) -> Step:
    """panel = matrix[rows, left : left + lanes], where the columns are `across` apart."""
    run = Tile(torch.float32, 1, lanes)

    @_step(lanes)
    def pack(matrix: Matrix, across: int, rows: range, left: int, panel: Place) -> None:
        (values, stride), (packed, to) = matrix, panel
        for row in rows:
            if across == 1:
                store_rows(load_rows(run, values, row * stride + left, 0), packed, to, 0)
            else:
                for lane in range(lanes):
                    packed[to + lane] = values[row * stride + (left + lane) * across]
            to += lanes

    return pack


def multiplier(lanes: int) -> Step:
    """out = x @ panel[:inner] + panel[inner] + plus, for the band of rows from `top`."""
    height = min(BLOCK // lanes, BAND_ROWS)
    block, column = Tile(torch.float32, height, lanes), Tile(torch.float32, height, 1)

    @_step(lanes)
    def multiply(
        x: Matrix, top: int, inner: int, panel: Place, left: int, plus: Pointer, out: Matrix
    ) -> None:
        (values, stride), (packed, first), (results, width) = x, panel, out
        for row in range(top, top + BAND_ROWS, height):
            for ahead in range(row + BAND_ROWS, row + BAND_ROWS + height):
                prefetch(_LINE, results, ahead * width + left)
                if plus is not None:
                    prefetch(_LINE, plus, ahead * width + left)
            total = full(block, 0.0)
            for k in range(inner):
                factors = load_rows(column, values, row * stride + k, stride)
                total += load_rows(block, packed, first + k * lanes, 0) * factors
            total += load_rows(block, packed, first + inner * lanes, 0)
            if plus is not None:
                total += load_rows(block, plus, row * width + left, width)
            store_rows(total, results, row * width + left, width)

    return multiply


def band_multiplier(lanes: int) -> Step:
    """The same under every panel: `usual` ones of `lanes`, and then perhaps a wide one."""
    by_usual, by_wide = multiplier(lanes), multiplier(WIDE)

    @_step(lanes)
    def multiply_band(
        x: Matrix,
        top: int,
        inner: int,
        packed: Pointer,
        cuts: tuple[int, int],
        plus: Pointer,
        out: Matrix,
    ) -> None:
        (values, stride), (usual, panels), width = x, cuts, out[1]
        share = BAND_ROWS * stride // panels + 1
        for panel in range(panels):
            fetch(values, (top + BAND_ROWS) * stride + panel * share, share)  # of the next band
            place = packed, panel * lanes * (inner + 1)
            if panel < usual:
                by_usual(x, top, inner, place, min(panel * lanes, width - lanes), plus, out)
            else:
                by_wide(x, top, inner, place, width - WIDE, plus, out)

    return multiply_band


def correlator(height: int, lanes: int) -> Step:
    """One block: totals += a[rows, top : top + height].T @ panel, and the result is returned."""
    block, column = Tile(torch.float32, height, lanes), Tile(torch.float32, height, 1)

    @_step(height, lanes)
    def correlate(a: Matrix, rows: range, top: int, panel: Pointer, totals: Place) -> Tile:
        (values, stride), (sums, first) = a, totals
        total, at = full(block, 0.0), 0
        for row in rows:
            factors = load_rows(column, values, row * stride + top, 1)
            total += load_rows(block, panel, at, 0) * factors
            at += lanes
        total += load_rows(block, sums, first, lanes)
        store_rows(total, sums, first, lanes)
        return total

    return correlate
