"""Numba versions, which take a chunk of a group's rows at a time.

A source is read where it lies, unless it must first be scaled or summed with others.
"""

from typing import NamedTuple

import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.nn.functional import pad

from graphnn.graph.relations import Groups
from graphnn.kernels.relation.cpu_blocks import (
    MIN_LANES,
    copy_row,
    correlate,
    count_panels,
    lanes_for,
    multiply,
    panel_start,
)
from graphnn.kernels.relation.cpu_weights import in_panels
from graphnn.runtime.jit import Body, Kernel, Pointer, stack
from graphnn.runtime.memory import empty, reshaped
from graphnn.runtime.simd import ELEMENTS, Tile, arange, load, store

DEPTH = 144  # the most terms that a block of results sums at a time
WIDTH = 144  # the most output columns in a task
ROOM = 48 * 144  # numbers in a chunk of rows, which stays in the first cache
CHUNK = 192  # the most rows in one
LINE = 16  # numbers in a cache line
WHOLE_BLOCKS = 24  # rows that blocks of any height fill
SAMPLES = 4  # whose rows are located at once
TABLE = CHUNK + SAMPLES
BUNDLE = 9  # the most relations at a time
TABLES = BUNDLE * TABLE
MAX_SLICES = 16
SLICE_NUMBERS = 1 << 20
CROWDED_BYTES = 512  # rows a multiple of this apart share a few cache sets
COPY_REPAID = 40  # by this many products with each number

_SAMPLES = Tile(torch.int64, 1, SAMPLES)


@register_jitable(forceinline=True)
def _locate(
    at: int, sample: int, count: int, batch: int, nodes: Pointer, stride: int,
    starts: Pointer, row: int,
) -> None:  # fmt: skip
    """Note from `starts[row]` on where `count` rows start, from this `sample` of `nodes[at]` on."""
    if batch == 1:
        for each in range(count):
            starts[row + each] = nodes[at + each] * stride
        return
    steps, end = arange(_SAMPLES) * stride, row + count
    while row < end:
        start, stop = (nodes[at] * batch + sample) * stride, min(row + batch - sample, end)
        while row < stop:
            store(steps + start, starts, row, SAMPLES)
            start, row = start + SAMPLES * stride, row + SAMPLES
        at, sample, row = at + 1, 0, stop


@register_jitable
def _gather(
    first: int, count: int, batch: int, offsets: Pointer, sources: Pointer,
    edges: Pointer, scale: Pointer, x: Pointer, stride: int, column: int, depth: int,
    copies: bool, packed: Pointer, pitch: int, starts: Pointer,
) -> tuple[Pointer, int]:  # fmt: skip
    """The summed sources of `count` rows: a pointer and an offset, with `starts` filled in."""
    pair, sample, end = first // batch, first % batch, (first + count - 1) // batch + 1
    if scale is None and not copies and offsets[end] - offsets[pair] == end - pair:
        _locate(offsets[pair], sample, count, batch, sources, stride, starts, 0)
        return x, column
    for row in range(count):
        starts[row] = row * pitch
        k = offsets[pair]
        start = (sources[k] * batch + sample) * stride + column
        factor = 1.0 if scale is None else scale[edges[k]]
        copy_row(False, depth, factor, (x, start), (packed, row * pitch))
        for k in range(offsets[pair] + 1, offsets[pair + 1]):
            start = (sources[k] * batch + sample) * stride + column
            factor = 1.0 if scale is None else scale[edges[k]]
            copy_row(True, depth, factor, (x, start), (packed, row * pitch))
        sample += 1
        if sample == batch:
            pair, sample = pair + 1, 0
    return packed, 0


@Kernel
def _product(dtype: torch.dtype, lanes: int) -> Body:
    vector, element, index = Tile(dtype, 1, lanes), ELEMENTS[dtype], ELEMENTS[torch.int64]

    def body(
        task: int, groups: Pointer, targets: Pointer, offsets: Pointer, sources: Pointer,
        edges: Pointer, batch: int, count: int, parts: int, inner: int, width: int,
        step: int, panels: int, passes: int, chunk: int, pitch: int,
        members: Pointer, tile_size: int, nodes: int, complete_tiles: int, complete_bundle: int,
        scale: Pointer, x: Pointer, weight: Pointer, bias: Pointer, bias_stride: int, out: Pointer,
    ) -> None:  # fmt: skip
        packed, starts, rows = stack(element, ROOM), stack(index, TABLES), stack(index, TABLE)
        tile, part, turn = task // (parts * passes), task // passes % parts, task % passes
        least, most = turn * panels // passes, (turn + 1) * panels // passes
        left = panel_start(least, panels, width, lanes)
        right = panel_start(most, panels, width, lanes)
        stride, padded = parts * width, -(-width // lanes) * lanes
        # The tile starts from the bias here, so that it is in cache when the products are added.
        for member in range(tile * tile_size, min((tile + 1) * tile_size, nodes)):
            for sample in range(batch):
                at = left
                while at < right:
                    column = part * width + min(at, right - lanes)
                    value = load(vector, bias, sample * bias_stride + column, lanes)
                    store(value, out, (members[member] * batch + sample) * stride + column, lanes)
                    at += lanes
        bundle = complete_bundle if tile < complete_tiles else 1
        for relation in range(0, count, bundle):
            group, together = tile * count + relation, min(bundle, count - relation)
            stop, matrix = groups[group + 1] * batch, (relation * parts + part) * padded
            for first in range(groups[group] * batch, stop, chunk):
                size, pair, sample = min(chunk, stop - first), first // batch, first % batch
                _locate(pair, sample, size, batch, targets, stride, rows, 0)
                for other in range(1, together):  # the same pair in each later group
                    edge, table = offsets[pair] + other * tile_size, other * TABLE
                    _locate(edge, sample, size, batch, sources, parts * inner, starts, table)
                for top in range(0, inner, step):
                    depth = min(step, inner - top)
                    summed, offset = _gather(
                        first, size, batch, offsets, sources, edges, scale,
                        x, parts * inner, part * inner + top, depth, False, packed, pitch, starts,
                    )  # fmt: skip
                    at = left
                    for panel in range(least, most):
                        span = panel_start(panel + 1, panels, width, lanes) - at
                        corner = (matrix + at) * inner + top * -(-span // lanes) * lanes
                        multiply(
                            lanes,
                            (size, span, together, depth),
                            (summed, offset, starts, TABLE),
                            (weight, corner, parts * padded * inner),
                            (out, part * width + at, rows),
                        )
                        at += span

    return body


@Kernel
def _outer(dtype: torch.dtype, lanes: int) -> Body:
    element, index = ELEMENTS[dtype], ELEMENTS[torch.int64]

    def body(
        task: int, groups: Pointer, targets: Pointer, offsets: Pointer, sources: Pointer,
        edges: Pointer, batch: int, count: int, parts: int, inner: int, width: int,
        step: int, panels: int, passes: int, chunk: int, pitch: int,
        tiles: int, slices: int, copies_x: int, copies_y: int,
        scale: Pointer, x: Pointer, y: Pointer, partials: Pointer,
    ) -> None:  # fmt: skip
        a, b = stack(element, ROOM), stack(element, ROOM)
        starts, rows = stack(index, TABLE), stack(index, TABLE)
        downs, bundles = -(-inner // step), -(-count // BUNDLE)
        turn, top = task % passes, task // passes % downs * step
        rest = task // (downs * passes)
        share, part = rest // (bundles * parts), rest % parts
        lowest = rest // parts % bundles * BUNDLE
        least, most = turn * panels // passes, (turn + 1) * panels // passes
        left = panel_start(least, panels, width, lanes)
        right = panel_start(most, panels, width, lanes)
        depth = min(step, inner - top)
        for tile in range(share * tiles // slices, (share + 1) * tiles // slices):
            for relation in range(lowest, min(lowest + BUNDLE, count)):
                corner = (((share * count + relation) * parts + part) * inner + top) * width
                stop = groups[tile * count + relation + 1] * batch
                for first in range(groups[tile * count + relation] * batch, stop, chunk):
                    size, pair, sample = min(chunk, stop - first), first // batch, first % batch
                    summed, offset = _gather(
                        first, size, batch, offsets, sources, edges, scale,
                        x, parts * inner, part * inner + top, depth, copies_x > 0, a, pitch, starts,
                    )  # fmt: skip
                    _locate(pair, sample, size, batch, targets, parts * width, rows, 0)
                    others, shift = y, part * width
                    if copies_y:
                        for row in range(size):
                            start = rows[row] + shift + left
                            copy_row(False, right - left, 1.0, (y, start), (b, row * pitch))
                            rows[row] = row * pitch
                        others, shift = b, -left
                    at = left
                    for panel in range(least, most):
                        span = panel_start(panel + 1, panels, width, lanes) - at
                        correlate(
                            lanes,
                            (depth, span, size),
                            (summed, offset, starts),
                            (others, shift + at, rows),
                            (partials, corner + at, width),
                        )
                        at += span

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
        packed, starts, rows = stack(element, ROOM), stack(index, TABLE), stack(index, TABLE)
        for group in range(task * tiles // slices * count, (task + 1) * tiles // slices * count):
            stop, matrix = (
                groups[group + 1] * batch,
                (task * count * is_outer + group % count) * width,
            )
            for first in range(groups[group] * batch, stop, ROOM // DEPTH):
                size = min(ROOM // DEPTH, stop - first)
                _locate(first // batch, first % batch, size, batch, targets, width, rows, 0)
                for left in range(0, width, DEPTH):
                    span = min(DEPTH, width - left)
                    summed, offset = _gather(
                        first, size, batch, offsets, sources, edges, scale,
                        x, width, left, span, False, packed, DEPTH, starts,
                    )  # fmt: skip
                    for row in range(size):
                        read, to = (rows[row], matrix) if is_outer else (matrix, rows[row])
                        read, to, own = read + left, to + left, offset + starts[row]
                        for at in range(0, span & -8, 8):
                            term = load(vector, summed, own + at, 8) * load(
                                vector, factors, read + at, 8
                            )
                            store(term + load(vector, out, to + at, 8), out, to + at, 8)
                        for at in range(span & -8, span):
                            out[to + at] += summed[own + at] * factors[read + at]

    return body


class _Cuts(NamedTuple):
    step: int  # input columns at a time
    panels: int  # of output columns
    passes: int  # tasks that share the panels
    chunk: int  # rows at a time
    pitch: int  # of a row on the stack


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal shares of `count` that do not exceed `most`."""
    return -(-count // -(-count // most))


def _cut(inner: int, width: int, lanes: int) -> _Cuts:
    step, panels = _evenly(inner, DEPTH), count_panels(width, lanes)
    passes = -(-panels // count_panels(WIDTH, lanes))
    lines = -(-max(step, min(width, WIDTH)) // LINE)
    pitch = (lines | 1) * LINE  # an odd number of lines, to use all the cache's sets
    chunk = min(CHUNK, ROOM // pitch // WHOLE_BLOCKS * WHOLE_BLOCKS)
    return _Cuts(step, panels, passes, chunk, pitch)


def _is_worth_copying(x: Tensor, products: int) -> int:
    """Whether `_outer` should bring x's rows together, if each number is in so many `products`."""
    return int(x.shape[2] * x.itemsize % CROWDED_BYTES == 0 and products >= COPY_REPAID)


def _widened(rows: Tensor, parts: int) -> Tensor:
    """[..., G M] -> [..., G MIN_LANES], with zeros."""
    grouped = rows.unflatten(-1, (parts, -1))
    return pad(grouped, (0, MIN_LANES - grouped.shape[-1])).flatten(-2).contiguous()


def product(
    groups: Groups, scale: Tensor | None, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """The products plus `bias` [B, G M], as [num_dst, B, G M]; weight is [R, G, K, M]."""
    (count, parts, inner, width), tiles = weight.shape, groups.num_tiles
    nodes, batch, is_diagonal = len(groups.members), x.shape[1], inner == width == 1
    if width < MIN_LANES and not is_diagonal:
        bias = None if bias is None else _widened(bias, parts)
        wider = product(groups, scale, x, _widened(weight, 1), bias)
        found = wider.unflatten(2, (parts, MIN_LANES))[..., :width]
        found = found.clone(memory_format=torch.contiguous_format)
        return reshaped(found, (nodes, batch, parts * width))
    shared: tuple = *groups.arrays, batch, count, parts
    out = empty((nodes, batch, parts * width), x.dtype, x.device)
    if is_diagonal:
        out = out.zero_() if bias is None else out.copy_(bias)
        _diagonal(
            (x.dtype, False), tiles, *shared, tiles, tiles, scale, x, weight.contiguous(), out
        )
        return out
    lanes = lanes_for(x.dtype, width)
    cuts = _cut(inner, width, lanes)
    # In a complete tile, narrow sources of several relations are summed in the same registers.
    bundle = _evenly(count, min(max(DEPTH // inner, 1), BUNDLE)) if scale is None else 1
    tiling = groups.members, groups.tile_size, nodes, groups.num_complete_tiles, bundle
    start = (out.new_zeros(parts * width), 0) if bias is None else (bias, parts * width)
    operands = scale, x, in_panels(weight, lanes), *start, out
    tasks = tiles * parts * cuts.passes
    _product((x.dtype, lanes), tasks, *shared, inner, width, *cuts, *tiling, *operands)
    return out


def outer(groups: Groups, scale: Tensor | None, x: Tensor, y: Tensor, shape: tuple) -> Tensor:
    """The sums of outer products, of `shape` [R, G, K, M], in an order that the sizes fix."""
    (count, parts, inner, width), tiles = shape, groups.num_tiles
    is_diagonal = inner == width == 1
    if width < MIN_LANES and not is_diagonal:
        return outer(groups, scale, x, _widened(y, parts), (*shape[:3], MIN_LANES))[..., :width]
    shared: tuple = *groups.arrays, x.shape[1], count, parts
    slices = min(tiles, MAX_SLICES, SLICE_NUMBERS // (count * parts * inner * width))
    slices = max(slices - slices % 2, 1)  # threads come in even numbers
    partials = x.new_zeros((slices, *shape))
    if is_diagonal:
        _diagonal((x.dtype, True), slices, *shared, tiles, slices, scale, x, y, partials)
    else:
        lanes = lanes_for(x.dtype, width)
        cuts = _cut(inner, width, lanes)
        tasks = slices * -(-count // BUNDLE) * parts * -(-inner // cuts.step) * cuts.passes
        copies = _is_worth_copying(x, width), _is_worth_copying(y, inner)
        sizes = inner, width, *cuts, tiles, slices, *copies
        _outer((x.dtype, lanes), tasks, *shared, *sizes, scale, x, y, partials)
    return partials[0] if slices == 1 else partials.sum(0)
