"""How a CPU kernel covers rows of any size with a few shapes of tile."""

import math
from itertools import accumulate
from typing import NamedTuple

import torch

from graphnn.kernels.program.expression import in_order
from graphnn.kernels.program.operations import ELEMENTARY
from graphnn.kernels.program.passes import Pass
from graphnn.runtime.vectors import REGISTER_BYTES

MAX_HEADS = 8  # that share the registers of a value per head, so that one exp serves them all
MAX_REGISTERS, MAX_PARTS = 16, 8  # of one head that is summed, and of any other value
MAX_OPERATIONS = 1000  # over all the tiles in a kernel, which sets the time to compile it
MAX_TILED = 512  # numbers in a flat row
_ELEMENTARY_OPERATIONS, _LOOP_OPERATIONS = 20, 25


class Tile(NamedTuple):
    """`parts` vectors of `lanes` numbers along an axis. One alone may be partly used."""

    lanes: int
    parts: int
    exactly: int = 0  # the numbers in it, if other axes follow
    is_open: bool = True  # if not, each use of the axis is a loop, with its variables in memory
    size: int = 0  # of the axis, where that is compiled in
    heads: int = 1  # that lie side by side in one vector

    @property
    def span(self) -> int:
        """The numbers of its axis that one vector covers."""
        return self.exactly or self.lanes


Tiling = tuple[Tile, ...]
"""A tile for each axis."""


def tilings(step: Pass, sizes: tuple[int, ...], dtype: torch.dtype) -> tuple[list[Tiling], int]:
    """The tilings to compile into one kernel, and the one for these sizes.

    A kernel for flat rows has a tiling for every width. One with heads has only its own.
    """
    lanes = REGISTER_BYTES // dtype.itemsize
    if len(sizes) != 1:
        return [_with_heads(step, sizes, lanes)], 0
    is_outer, affordable = bool(step.outer), _affordable_parts(step)
    most = affordable if is_outer else MAX_PARTS
    tiles = [Tile(lanes // 2, 1), Tile(lanes // 2, 2)]
    tiles += [Tile(lanes, parts) for parts in range(1, most + 1)]
    # A very long row is better done edge by edge, unless it is only added up.
    may_loop = not is_outer or bool(step.at_edges) or affordable < MAX_PARTS
    tiles += [Tile(lanes, 1, is_open=False)] if may_loop else []
    is_tiled = is_outer and not (may_loop and sizes[0] > MAX_TILED)
    tile = _last_tile(sizes[0], lanes, lanes // 2, most, is_tiled)
    if affordable < most:  # a summed row needs a tile of its size, so two kernels share them
        narrow, wide = tiles[: MAX_PARTS // 2 + 2], tiles[MAX_PARTS // 2 + 2 :]
        tiles = narrow if tile in narrow else wide
    return [(each,) for each in tiles], tiles.index(tile)


def scratch_size(step: Pass, sizes: tuple[int, ...], tiling: Tiling) -> int:
    """The numbers that a task needs for the variables that have a loop, in whole vectors."""
    total = 0
    for shape in (each.current.shape for each in (*step.variables, *step.grand_totals)):
        if not all(tiling[axis].is_open for axis in shape):
            *before, last = shape
            vectors = -(-sizes[last] // tiling[last].span)
            total += math.prod(sizes[axis] for axis in before) * vectors * tiling[last].lanes
    return -(-total // 16) * 16  # whole cache lines


def _affordable_parts(step: Pass) -> int:
    """A kernel with a tile of every size up to this is still quick to compile."""
    per_tile, per_part = _LOOP_OPERATIONS, 0
    for x in in_order(step.roots()):
        cost = _ELEMENTARY_OPERATIONS if x.op in ELEMENTARY else x.op not in ("constant", "spread")
        per_tile, per_part = (per_tile, per_part + cost) if x.shape else (per_tile + cost, per_part)
    costs = accumulate(per_tile + parts * per_part for parts in range(1, MAX_PARTS + 1))
    return max(sum(cost <= MAX_OPERATIONS for cost in costs), 1)


def _last_tile(size: int, lanes: int, least_lanes: int, most: int, is_outer: bool) -> Tile:
    """For an axis that none follows. An outer one is covered in equal tiles, which may overlap."""
    if size <= lanes:
        whole = max(_power_of_two(size), least_lanes)
        return Tile(whole, 1) if whole in (size, least_lanes) else Tile(whole // 2, 2)
    vectors = -(-size // lanes)
    if vectors > most and not is_outer:
        return Tile(lanes, 1, is_open=False)
    return Tile(lanes, -(-vectors // -(-vectors // most)))


def _with_heads(step: Pass, sizes: tuple[int, ...], lanes: int) -> Tiling:
    shapes = [shape for shape in step.shapes() if shape]
    followed = {axis for shape in shapes for axis in shape[:-1]}
    tiles = {
        axis: _last_tile(
            sizes[axis],
            lanes,
            4,
            MAX_PARTS if axis in step.outer else MAX_REGISTERS,
            axis in step.outer,
        )
        for *_, axis in shapes
        if axis not in followed
    }
    for axis in followed:
        after = [shape[-1] for shape in shapes if shape[-2:-1] == (axis,)]
        heads = 1
        if followed.isdisjoint(after):
            most = min(MAX_HEADS, max(MAX_PARTS // max(tiles[each].parts for each in after), 1))
            heads = max(n for n in range(1, most + 1) if sizes[axis] % n == 0)
        is_open = axis in step.outer or heads == sizes[axis]
        tiles[axis] = Tile(_power_of_two(heads), 1, heads, is_open)
    for *before, axis in shapes:
        if not all(tiles[each].is_open for each in before):
            tiles[axis] = tiles[axis]._replace(parts=1, is_open=False)
        elif before and axis not in followed and tiles[axis].is_open:
            tiles[axis] = _fitted(tiles[axis], sizes[axis], tiles[before[-1]].exactly, lanes)
    return tuple(tiles[axis] for axis in range(len(sizes)))


def _fitted(tile: Tile, size: int, heads: int, lanes: int) -> Tile:
    """The usual heads, a power of two wide, fill their vectors. Narrow ones share them."""
    if size != _power_of_two(size):
        return tile
    together = math.gcd(heads, lanes // size) if size < lanes else 1
    return tile._replace(lanes=min(size * together, lanes), size=size, heads=together)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
