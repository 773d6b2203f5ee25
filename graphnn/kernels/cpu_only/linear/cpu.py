"""Numba products in float32, with blocks that are sized for AVX2.

A general matrix library packs both operands first, and makes further passes for a bias and its
gradient. These kernels read the tall operand where it lies, once.
"""

from typing import NamedTuple

import torch
from numba import float32
from torch import Tensor

from graphnn.kernels.cpu_only.linear import blocks
from graphnn.kernels.cpu_only.linear.blocks import BAND_ROWS, USUAL, WIDE, fetch
from graphnn.runtime.jit import Body, Kernel, Pointer, stack
from graphnn.runtime.simd import LANES, lanes_within, store_rows

THREAD_TASKS, MAX_TASK_BANDS = 32, 16  # so that threads end together, and mostly read on
CHUNK_ROWS = 64  # of both operands, in cache while every block of the result visits them
CHUNK_PANEL = CHUNK_ROWS * WIDE
HEIGHT = 4  # of a block of `correlate`
# Parts of the rows are summed apart, so that threads can share a small result.
PART_ROWS, MAX_PARTS, MAX_PARTIAL_NUMBERS = 512, 16, 1 << 18


class _Panels(NamedTuple):
    """How columns are cut: `usual` panels of `lanes`, then a wide one if `total` is one more."""

    lanes: int
    usual: int
    total: int

    @property
    def columns(self) -> int:
        return self.usual * self.lanes + (self.total - self.usual) * WIDE


def _panels(width: int) -> _Panels:
    lanes = USUAL if width >= USUAL else lanes_within(width)
    count = -(-width // lanes)
    if width >= WIDE and count * USUAL - width >= LANES:  # the last register would add nothing
        return _Panels(lanes, count - 2, count - 1)
    return _Panels(lanes, count, count)


@Kernel
def _pack(lanes: int) -> Body:
    pack_usual, pack_wide = blocks.packer(lanes), blocks.packer(WIDE)

    def body(
        panel: int,
        usual: int,
        inner: int,
        width: int,
        matrix: Pointer,
        down: int,
        across: int,
        bias: Pointer,
        packed: Pointer,
    ) -> None:
        first = panel * lanes * (inner + 1)
        if panel < usual:
            left = min(panel * lanes, width - lanes)
            pack_usual((matrix, down), across, range(inner), left, (packed, first))
            pack_usual((bias, 0), 1, range(1), left, (packed, first + inner * lanes))
        else:
            pack_wide((matrix, down), across, range(inner), width - WIDE, (packed, first))
            pack_wide((bias, 0), 1, range(1), width - WIDE, (packed, first + inner * WIDE))

    return body


@Kernel
def _multiply(lanes: int) -> Body:
    multiply_band = blocks.band_multiplier(lanes)

    def body(
        task: int,
        task_rows: int,
        usual: int,
        panels: int,
        rows: int,
        inner: int,
        width: int,
        x: Pointer,
        stride: int,
        packed: Pointer,
        plus: Pointer,
        out: Pointer,
    ) -> None:
        for band in range(task * task_rows, min((task + 1) * task_rows, rows), BAND_ROWS):
            top = min(band, rows - BAND_ROWS)
            multiply_band((x, stride), top, inner, packed, (usual, panels), plus, (out, width))

    return body


@Kernel
def _correlate(a_lanes: int, lanes: int) -> Body:
    height, add_rows = min(a_lanes, HEIGHT), blocks.adder(a_lanes)
    pack_usual, pack_wide = blocks.packer(lanes), blocks.packer(WIDE)
    by_usual, by_wide = blocks.correlator(height, lanes), blocks.correlator(height, WIDE)

    def body(
        task: int,
        groups: int,
        usual: int,
        panels: int,
        rows: int,
        part_rows: int,
        a: Pointer,
        a_stride: int,
        a_width: int,
        b: Pointer,
        b_stride: int,
        b_width: int,
        totals: Pointer,
        part_totals: int,
        out: Pointer,
        a_sums: Pointer,
        has_sums: int,
    ) -> None:
        part, group = task // groups, task % groups
        own_panels = range(group * panels // groups, (group + 1) * panels // groups)
        end, tall = min((part + 1) * part_rows, rows), -(-a_width // height) * height
        steps = len(own_panels) * tall // height
        a_share, b_share = CHUNK_ROWS * a_stride // steps + 1, CHUNK_ROWS * b_stride // steps + 1
        packed = stack(float32, CHUNK_PANEL)
        for start in range(part * part_rows, end, CHUNK_ROWS):
            chunk, step = range(start, min(start + CHUNK_ROWS, end)), 0
            is_last = chunk.stop == end
            if has_sums and group == 0:
                add_rows((a, a_stride), a_width, chunk, (a_sums, start // CHUNK_ROWS * a_width))
            for panel in own_panels:
                span = lanes if panel < usual else WIDE
                left = min(panel * lanes, b_width - span)
                if panel < usual:
                    pack_usual((b, b_stride), 1, chunk, left, (packed, 0))
                else:
                    pack_wide((b, b_stride), 1, chunk, left, (packed, 0))
                for block in range(0, tall, height):
                    fetch(a, chunk.stop * a_stride + step * a_share, a_share)  # of the next chunk
                    fetch(b, chunk.stop * b_stride + step * b_share, b_share)
                    step += 1
                    # Blocks that overlap would add twice to `out`, so each has its own totals.
                    place = totals, part * part_totals + panel * lanes * tall + block * span
                    top = min(block, a_width - height)
                    corner = (part * a_width + top) * b_width + left
                    if panel < usual:
                        total = by_usual((a, a_stride), chunk, top, packed, place)
                        if is_last:
                            store_rows(total, out, corner, b_width)
                    else:
                        wide_total = by_wide((a, a_stride), chunk, top, packed, place)
                        if is_last:
                            store_rows(wide_total, out, corner, b_width)

    return body


@Kernel
def _sum_chunks(lanes: int) -> Body:
    add_rows = blocks.adder(lanes)

    def body(task: int, rows: int, width: int, x: Pointer, stride: int, sums: Pointer) -> None:
        for start in range(task * PART_ROWS, min((task + 1) * PART_ROWS, rows), CHUNK_ROWS):
            chunk = range(start, min(start + CHUNK_ROWS, rows))
            add_rows((x, stride), width, chunk, (sums, start // CHUNK_ROWS * width))

    return body


def _by_rows(x: Tensor) -> tuple[Tensor, int]:
    """`x` and the stride of its rows. It is copied unless they are whole and near each other."""
    if x.stride(1) == 1 and x.stride(0) <= 4 * x.shape[1]:
        return x, x.stride(0)
    return x.contiguous(), x.shape[1]


def _chunk_sums(x: Tensor) -> Tensor:
    return x.new_empty(-(-x.shape[0] // CHUNK_ROWS), x.shape[1])


def pack(matrix: Tensor, bias: Tensor | None) -> tuple[_Panels, Tensor]:
    """The panels of a matrix [K, M], each with its part of the bias as a last row."""
    inner, width = matrix.shape
    lanes, usual, count = panels = _panels(width)
    bias = matrix.new_zeros(width) if bias is None else bias.contiguous()
    packed = matrix.new_empty(panels.columns * (inner + 1))
    _pack((lanes,), count, usual, inner, width, matrix, *matrix.stride(), bias, packed)
    return panels, packed


def multiply(
    x: Tensor, matrix: Tensor, bias: Tensor | None, plus: Tensor | None, out: Tensor
) -> None:
    """out = x @ matrix + bias + plus, for x [N, K] and matrix [K, M]; N is at least 12."""
    rows, (inner, width) = x.shape[0], matrix.shape
    (lanes, usual, count), packed = pack(matrix, bias)
    plus = None if plus is None else plus.contiguous()
    bands = -(-rows // (BAND_ROWS * THREAD_TASKS * torch.get_num_threads()))
    task_rows = min(bands, MAX_TASK_BANDS) * BAND_ROWS
    sizes = task_rows, usual, count, rows, inner, width
    _multiply((lanes,), -(-rows // task_rows), *sizes, *_by_rows(x), packed, plus, out)


def correlate(a: Tensor, b: Tensor, with_sums: bool) -> tuple[Tensor, Tensor | None]:
    """a.T @ b and a.sum(0), for a [N, M] and b [N, K], in an order that depends on sizes alone."""
    (rows, a_width), b_width = a.shape, b.shape[1]
    if b_width < LANES <= a_width:  # panels of `b` would fill no register
        return correlate(b, a, False)[0].T.contiguous(), sum_rows(a) if with_sums else None
    most_parts = min(rows // PART_ROWS, MAX_PARTS, MAX_PARTIAL_NUMBERS // (a_width * b_width))
    even_parts = 1 << (max(most_parts, 1).bit_length() - 1)
    part_rows = -(-rows // (even_parts * CHUNK_ROWS)) * CHUNK_ROWS
    parts = -(-rows // part_rows)
    lanes, usual, count = panels = _panels(b_width)
    groups = min(count, -(-torch.get_num_threads() // even_parts))  # they share no sum
    totals = a.new_zeros(parts, panels.columns * (a_width + HEIGHT))
    out = a.new_empty(parts, a_width, b_width)
    a_sums = _chunk_sums(a) if with_sums else totals
    cuts = groups, usual, count, rows, part_rows
    operands = *_by_rows(a), a_width, *_by_rows(b), b_width
    results = totals, totals.shape[1], out, a_sums, int(with_sums)
    _correlate((lanes_within(a_width), lanes), parts * groups, *cuts, *operands, *results)
    return out.sum(0) if parts > 1 else out[0], a_sums.sum(0) if with_sums else None


def sum_rows(x: Tensor) -> Tensor:
    """x.sum(0), for x [N, M]"""
    sums, tasks = _chunk_sums(x), -(-x.shape[0] // PART_ROWS)
    _sum_chunks((lanes_within(x.shape[1]),), tasks, *x.shape, *_by_rows(x), sums)
    return sums.sum(0)
