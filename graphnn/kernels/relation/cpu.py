"""Numba versions. A chunk of sources is summed onto the stack and multiplied from there."""

import torch
from numba.extending import register_jitable
from torch import Tensor

from graphnn.graph.relations import Groups
from graphnn.kernels.relation.cpu_weights import in_panels
from graphnn.runtime.jit import Body, Kernel, Pointer, stack
from graphnn.runtime.simd import (
    ELEMENTS,
    Tile,
    full,
    load,
    load_at,
    load_rows,
    store,
    store_at,
    store_rows,
)

CHUNK = 48  # rows at a time: a whole number of blocks of any height
DEPTH = 128  # input columns at a time
WIDTH = 128  # output columns in a task
PITCH = DEPTH + 16  # of a row on the stack; a power of two would crowd a few cache sets
ROOM = CHUNK * PITCH
OUTER_HEIGHT = 132  # rows of a matrix in a task of `_outer`
BUNDLE = 9  # relations in a task of `_outer`, which read a tile while it is in cache
MAX_SLICES = 16
SLICE_NUMBERS = 1 << 20


@register_jitable(forceinline=True)
def _copy_row(
    vector: Tile, source: Pointer, start: int, count: int, factor: float, adds: bool,
    to: Pointer, at: int,
) -> None:  # fmt: skip
    whole = count & -8
    for column in range(0, whole, 8):
        value = load(vector, source, start + column, 8) * factor
        if adds:
            value += load(vector, to, at + column, 8)
        store(value, to, at + column, 8)
    for column in range(whole, count):
        to[at + column] = source[start + column] * factor + (to[at + column] if adds else 0)


@register_jitable
def _pack(
    vector: Tile, first: int, count: int, batch: int, targets: Pointer, offsets: Pointer,
    sources: Pointer, edges: Pointer, scale: Pointer, x: Pointer, stride: int, column: int,
    depth: int, packed: Pointer, rows: Pointer, row_stride: int,
) -> None:  # fmt: skip
    """Sum the sources of `count` rows from `first` on, and note where their targets' rows are."""
    pair, sample = first // batch, first % batch
    for row in range(count):
        rows[row] = (targets[pair] * batch + sample) * row_stride
        k = offsets[pair]
        start = (sources[k] * batch + sample) * stride + column
        factor = 1.0 if scale is None else scale[edges[k]]
        _copy_row(vector, x, start, depth, factor, False, packed, row * PITCH)
        for k in range(offsets[pair] + 1, offsets[pair + 1]):
            start = (sources[k] * batch + sample) * stride + column
            factor = 1.0 if scale is None else scale[edges[k]]
            _copy_row(vector, x, start, depth, factor, True, packed, row * PITCH)
        sample += 1
        if sample == batch:
            pair, sample = pair + 1, 0


@Kernel
def _product(dtype: torch.dtype, height: int, lanes: int) -> Body:
    block, column, vector = Tile(dtype, height, lanes), Tile(dtype, height, 1), Tile(dtype, 1, 8)
    element, index = ELEMENTS[dtype], ELEMENTS[torch.int64]

    def body(
        task: int, groups: Pointer, targets: Pointer, offsets: Pointer, sources: Pointer,
        edges: Pointer, batch: int, count: int, parts: int, inner: int, width: int,
        scale: Pointer, x: Pointer, panels: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        packed, rows = stack(element, ROOM), stack(index, CHUNK)
        passes = -(-width // WIDTH)
        tile, part, left = task // (parts * passes), task // passes % parts, task % passes * WIDTH
        for relation in range(count):
            group = tile * count + relation
            stop, matrix = groups[group + 1] * batch, (relation * parts + part) * width
            for first in range(groups[group] * batch, stop, CHUNK):
                size = min(CHUNK, stop - first)
                for top in range(0, inner, DEPTH):
                    depth = min(DEPTH, inner - top)
                    _pack(
                        vector, first, size, batch, targets, offsets, sources, edges, scale,
                        x, parts * inner, part * inner + top, depth, packed, rows, parts * width,
                    )  # fmt: skip
                    # The last row is repeated to fill its block, and is stored the same each time.
                    for row in range(size, -(-size // height) * height):
                        rows[row], last = rows[size - 1], (size - 1) * PITCH
                        _copy_row(vector, packed, last, depth, 1.0, False, packed, row * PITCH)
                    for at in range(left, min(left + WIDTH, width), lanes):
                        panel = (matrix + at) * inner + top * lanes
                        for row in range(0, size, height):
                            total = full(block, 0.0)
                            for k in range(depth):
                                factors = load_rows(column, packed, row * PITCH + k, PITCH)
                                total += load_rows(block, panels, panel + k * lanes, 0) * factors
                            total += load_at(block, out, part * width + at, (rows, row))
                            store_at(total, out, part * width + at, (rows, row))

    return body


@Kernel
def _outer(dtype: torch.dtype, height: int, lanes: int) -> Body:
    block, column, vector = Tile(dtype, height, lanes), Tile(dtype, height, 1), Tile(dtype, 1, 8)
    element, index = ELEMENTS[dtype], ELEMENTS[torch.int64]

    def body(
        task: int, groups: Pointer, targets: Pointer, offsets: Pointer, sources: Pointer,
        edges: Pointer, batch: int, count: int, parts: int, inner: int, width: int,
        scale: Pointer, x: Pointer, y: Pointer, tiles: int, slices: int, partials: Pointer,
    ) -> None:  # fmt: skip
        a, b = stack(element, ROOM), stack(element, ROOM)
        rows = stack(index, CHUNK)
        downs, passes = -(-inner // OUTER_HEIGHT), -(-width // WIDTH)
        bundles, left = -(-count // BUNDLE), task % passes * WIDTH
        top, rest = task // passes % downs * OUTER_HEIGHT, task // (downs * passes)
        share, least, part = (
            rest // (bundles * parts),
            rest // parts % bundles * BUNDLE,
            rest % parts,
        )
        bundle = min(BUNDLE, count - least)
        depth, span = min(OUTER_HEIGHT, inner - top), min(WIDTH, width - left)
        tall, wide = -(-inner // height) * height, -(-width // lanes) * lanes
        for row in range(CHUNK):  # blocks overhang into these columns
            for at in range(0, 16, 8):
                store(full(vector, 0.0), a, row * PITCH + min(depth + at, PITCH - 8), 8)
                store(full(vector, 0.0), b, row * PITCH + span + at, 8)
        for step in range(share * tiles // slices * bundle, (share + 1) * tiles // slices * bundle):
            tile, relation = step // bundle, least + step % bundle
            matrix = (share * count + relation) * parts + part
            stop = groups[tile * count + relation + 1] * batch
            for first in range(groups[tile * count + relation] * batch, stop, CHUNK):
                size = min(CHUNK, stop - first)
                _pack(
                    vector, first, size, batch, targets, offsets, sources, edges, scale,
                    x, parts * inner, part * inner + top, depth, a, rows, parts * width,
                )  # fmt: skip
                for row in range(size):
                    start = rows[row] + part * width + left
                    _copy_row(vector, y, start, span, 1.0, False, b, row * PITCH)
                for at in range(0, span, lanes):
                    for k in range(0, depth, height):
                        total = full(block, 0.0)
                        for row in range(size):
                            factors = load_rows(column, a, row * PITCH + k, 1)
                            total += load_rows(block, b, row * PITCH + at, 0) * factors
                        place = (matrix * tall + top + k) * wide + left + at
                        total += load_rows(block, partials, place, wide)
                        store_rows(total, partials, place, wide)

    return body


@Kernel
def _diagonal(dtype: torch.dtype, is_outer: bool) -> Body:
    """Both products where each matrix is one number, as in a depthwise convolution."""
    vector, element, index = Tile(dtype, 1, 8), ELEMENTS[dtype], ELEMENTS[torch.int64]

    def body(
        task: int, groups: Pointer, targets: Pointer, offsets: Pointer, sources: Pointer,
        edges: Pointer, batch: int, count: int, width: int, tiles: int, slices: int,
        scale: Pointer, x: Pointer, factors: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        packed, rows = stack(element, ROOM), stack(index, CHUNK)
        for group in range(task * tiles // slices * count, (task + 1) * tiles // slices * count):
            stop, matrix = (
                groups[group + 1] * batch,
                (task * count * is_outer + group % count) * width,
            )
            for first in range(groups[group] * batch, stop, CHUNK):
                size = min(CHUNK, stop - first)
                for left in range(0, width, DEPTH):
                    span = min(DEPTH, width - left)
                    _pack(
                        vector, first, size, batch, targets, offsets, sources, edges, scale,
                        x, width, left, span, packed, rows, width,
                    )  # fmt: skip
                    for row in range(size):
                        read, to = (rows[row], matrix) if is_outer else (matrix, rows[row])
                        read, to, own = read + left, to + left, row * PITCH
                        for at in range(0, span & -8, 8):
                            term = load(vector, packed, own + at, 8) * load(
                                vector, factors, read + at, 8
                            )
                            store(term + load(vector, out, to + at, 8), out, to + at, 8)
                        for at in range(span & -8, span):
                            out[to + at] += packed[own + at] * factors[read + at]

    return body


def _block(dtype: torch.dtype, width: int) -> tuple[int, int]:
    """The height and lanes of the block of results that is held in twelve registers."""
    if width <= 4 and dtype == torch.float32:
        return 12, 4
    if dtype == torch.float64:
        return 6, 8
    return (12, 8) if width < 64 and -width % 16 >= 8 else (6, 16)


def product(groups: Groups, scale: Tensor | None, x: Tensor, weight: Tensor, out: Tensor) -> None:
    """Add the products to `out` [num_dst, B, G M]; weight is [R, G, K, M]."""
    (count, parts, inner, width), tiles = weight.shape, groups.num_tiles
    shared: tuple = *groups.arrays, x.shape[1], count, parts
    if inner == width == 1:
        _diagonal(
            (x.dtype, False), tiles, *shared, tiles, tiles, scale, x, weight.contiguous(), out
        )
        return
    height, lanes = _block(x.dtype, width)
    spare, padded = -width % lanes, out
    if spare:
        padded = out.new_zeros((*out.shape[:2], parts, width + spare))
    panels = in_panels(weight, lanes)
    tasks = tiles * parts * -(-(width + spare) // WIDTH)
    _product(
        (x.dtype, height, lanes), tasks, *shared, inner, width + spare, scale, x, panels, padded
    )
    if spare:
        out.unflatten(2, (parts, width)).add_(padded[..., :width])


def outer(groups: Groups, scale: Tensor | None, x: Tensor, y: Tensor, shape: tuple) -> Tensor:
    """The sums of outer products, of `shape` [R, G, K, M], in an order that the sizes fix."""
    (count, parts, inner, width), tiles = shape, groups.num_tiles
    shared: tuple = *groups.arrays, x.shape[1], count, parts
    slices = max(min(tiles, MAX_SLICES, SLICE_NUMBERS // (count * parts * inner * width)), 1)
    if inner == width == 1:
        partials = x.new_zeros((slices, *shape))
        _diagonal((x.dtype, True), slices, *shared, tiles, slices, scale, x, y, partials)
        return partials.sum(0)
    height, lanes = _block(x.dtype, width)
    partials = x.new_zeros((slices, count, parts, inner + -inner % height, width + -width % lanes))
    tasks = slices * -(-count // BUNDLE) * parts * -(-inner // OUTER_HEIGHT) * -(-width // WIDTH)
    _outer(
        (x.dtype, height, lanes), tasks, *shared, inner, width, scale, x, y, tiles, slices, partials
    )
    found = partials[..., :inner, :width]
    return found[0] if slices == 1 else found.sum(0)
