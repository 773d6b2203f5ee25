"""Triton versions. A program owns a tile of targets, or a block of one matrix: no atomics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphnn.graph.relations import Groups
from graphnn.kernels.cuda_tiles import KEEP_REGISTERS

BLOCK_ROWS = 32
MAX_SLICES = 64
SLICE_NUMBERS = 1 << 23
LAUNCH = {"num_warps": 4, "num_stages": 1, **KEEP_REGISTERS}


@triton.jit
def _read_rows(targets, offsets, first, stop, batch, BLOCK_ROWS: tl.constexpr):
    """The next rows of a group: which are real, their sample, target row and range of edges."""
    rows = first + tl.arange(0, BLOCK_ROWS)
    real = rows < stop
    pairs, samples = rows // batch, rows % batch
    at_targets = tl.load(targets + pairs, real, other=0).to(tl.int64) * batch + samples
    starts = tl.load(offsets + pairs, real, other=0)
    return real, samples, at_targets, starts, tl.load(offsets + pairs + 1, real, other=0)


@triton.jit
def _sum_sources(
    sources, edges, scale, x, starts, ends, samples, batch, columns, inside,
    STRIDE: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    total = tl.zeros((BLOCK_ROWS, BLOCK), x.dtype.element_ty)
    left = tl.max(ends - starts, 0)
    while left > 0:
        real = starts < ends
        rows = tl.load(sources + starts, real, other=0).to(tl.int64) * batch + samples
        mask = real[:, None] & inside[None, :]
        value = tl.load(x + rows[:, None] * STRIDE + columns[None, :], mask, other=0.0)
        if scale is not None:
            ids = tl.load(edges + starts, real, other=0)
            value *= tl.load(scale + ids, real, other=0.0)[:, None]
        total += value
        starts += 1
        left -= 1
    return total


@triton.jit
def _product(
    groups, targets, offsets, sources, edges, batch, count, scale, x, weight, out,
    PARTS: tl.constexpr, INNER: tl.constexpr, WIDTH: tl.constexpr, DIAGONAL: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_INNER: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    PASSES: tl.constexpr = (WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    task = tl.program_id(0).to(tl.int64)
    tile, part = task // (PARTS * PASSES), task // PASSES % PARTS
    columns = task % PASSES * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    inside = columns < WIDTH
    group = tile * count
    while group < (tile + 1) * count:
        matrix = group % count * PARTS + part
        first = tl.load(groups + group).to(tl.int64) * batch
        stop = tl.load(groups + group + 1).to(tl.int64) * batch
        while first < stop:
            real, samples, rows, starts, ends = _read_rows(
                targets, offsets, first, stop, batch, BLOCK_ROWS
            )
            at = out + (rows[:, None] * PARTS + part) * WIDTH + columns[None, :]
            total = tl.load(at, real[:, None] & inside[None, :], other=0.0)
            if DIAGONAL:
                factors = tl.load(weight + matrix * WIDTH + columns, inside, other=0.0)
                total += factors[None, :] * _sum_sources(
                    sources, edges, scale, x, starts, ends, samples, batch, columns, inside,
                    WIDTH, BLOCK_ROWS, BLOCK_WIDTH,
                )  # fmt: skip
            else:
                for top in range(0, INNER, BLOCK_INNER):
                    inner = top + tl.arange(0, BLOCK_INNER)
                    a = _sum_sources(
                        sources, edges, scale, x, starts, ends, samples, batch,
                        part * INNER + inner, inner < INNER, PARTS * INNER, BLOCK_ROWS, BLOCK_INNER,
                    )  # fmt: skip
                    cells = weight + (matrix * INNER + inner[:, None]) * WIDTH + columns[None, :]
                    b = tl.load(cells, (inner < INNER)[:, None] & inside[None, :], other=0.0)
                    total += tl.dot(a, b, input_precision="ieee")
            tl.store(at, total, real[:, None] & inside[None, :])
            first += BLOCK_ROWS
        tl.debug_barrier()  # in the next group, other threads may add to the same rows
        group += 1


@triton.jit
def _outer(
    groups, targets, offsets, sources, edges, batch, count, scale, x, y, tiles, slices, partials,
    PARTS: tl.constexpr, INNER: tl.constexpr, WIDTH: tl.constexpr, DIAGONAL: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_INNER: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    PASSES: tl.constexpr = (WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    DOWNS: tl.constexpr = (INNER + BLOCK_INNER - 1) // BLOCK_INNER
    task = tl.program_id(0).to(tl.int64)
    matrix = task // (DOWNS * PASSES)
    share, relation, part = matrix // (count * PARTS), matrix // PARTS % count, matrix % PARTS
    inner = task // PASSES % DOWNS * BLOCK_INNER + tl.arange(0, BLOCK_INNER)
    columns = task % PASSES * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    inside = columns < WIDTH
    total = tl.zeros((BLOCK_INNER, BLOCK_WIDTH), x.dtype.element_ty)
    tile = share * tiles // slices
    while tile < (share + 1) * tiles // slices:
        first = tl.load(groups + tile * count + relation).to(tl.int64) * batch
        stop = tl.load(groups + tile * count + relation + 1).to(tl.int64) * batch
        while first < stop:
            real, samples, rows, starts, ends = _read_rows(
                targets, offsets, first, stop, batch, BLOCK_ROWS
            )
            at = y + (rows[:, None] * PARTS + part) * WIDTH + columns[None, :]
            b = tl.load(at, real[:, None] & inside[None, :], other=0.0)
            if DIAGONAL:
                b *= _sum_sources(
                    sources, edges, scale, x, starts, ends, samples, batch, columns, inside,
                    WIDTH, BLOCK_ROWS, BLOCK_WIDTH,
                )  # fmt: skip
                total += tl.sum(b, 0)[None, :]
            else:
                a = _sum_sources(
                    sources, edges, scale, x, starts, ends, samples, batch,
                    part * INNER + inner, inner < INNER, PARTS * INNER, BLOCK_ROWS, BLOCK_INNER,
                )  # fmt: skip
                total += tl.dot(tl.trans(a), b, input_precision="ieee")
            first += BLOCK_ROWS
        tile += 1
    cells = partials + (matrix * INNER + inner[:, None]) * WIDTH + columns[None, :]
    tl.store(cells, total, (inner < INNER)[:, None] & inside[None, :])


def _blocks(shape: tuple, dtype: torch.dtype) -> tuple[tuple, int, int]:
    """The kernels' constants, and the blocks down and across all the matrices of a relation."""
    _, parts, inner, width = shape
    is_diagonal = inner == width == 1
    if is_diagonal:
        parts, width = 1, parts
    most = 32 if dtype == torch.float64 else 64
    tall = 1 if is_diagonal else min(max(triton.next_power_of_2(inner), 16), most // 2)
    wide = min(max(triton.next_power_of_2(width), 16), most)
    constants = parts, inner, width, is_diagonal, BLOCK_ROWS, tall, wide
    return constants, triton.cdiv(inner, tall), parts * triton.cdiv(width, wide)


def product(groups: Groups, scale: Tensor | None, x: Tensor, weight: Tensor, out: Tensor) -> None:
    constants, _, across = _blocks(weight.shape, x.dtype)
    _product[groups.num_tiles * across,](
        *groups.arrays, x.shape[1], weight.shape[0], scale, x, weight.contiguous(), out, *constants,
        **LAUNCH,
    )  # fmt: skip


def outer(groups: Groups, scale: Tensor | None, x: Tensor, y: Tensor, shape: tuple) -> Tensor:
    constants, down, across = _blocks(shape, x.dtype)
    tiles = groups.num_tiles
    slices = max(min(tiles, MAX_SLICES, SLICE_NUMBERS // torch.Size(shape).numel()), 1)
    partials = x.new_empty((slices, *shape))
    _outer[slices * shape[0] * down * across,](
        *groups.arrays, x.shape[1], shape[0], scale, x, y, tiles, slices, partials, *constants,
        **LAUNCH,
    )  # fmt: skip
    return partials.sum(0)
