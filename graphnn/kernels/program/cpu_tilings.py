"""How a CPU kernel covers rows of any size with a few shapes of tile."""

import math
from typing import NamedTuple

import torch

from graphnn.kernels.program.expression import in_order
from graphnn.kernels.program.operations import ELEMENTARY
from graphnn.kernels.program.passes import Pass
from graphnn.runtime.vectors import REGISTER_BYTES

MAX_HEADS = 8  # that share the registers of a value per head, so that one exp serves them all
MAX_REGISTERS, MAX_PARTS = 16, 8  # of one head that is summed, and of any other value
HEAVY_PARTS, LIGHT_OPERATIONS = 3, 12  # a longer pass has fewer tiles, to compile as quickly
MAX_TILED = 512  # numbers in a flat row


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

    A kernel for flat rows has a tiling for every usual width. One with heads has only its own.
    """
    lanes = REGISTER_BYTES // dtype.itemsize
    if len(sizes) != 1:
        return [_with_heads(step, sizes, lanes)], 0
    (size,), is_outer, is_light = sizes, bool(step.outer), _is_light(step)
    most = HEAVY_PARTS if is_outer and not is_light else MAX_PARTS
    # Only a light fold gains from going over the edges again for each tile.
    goes_by_tiles = is_light and bool(step.variables)
    looped = Tile(lanes, 1, is_open=False)
    tiles = [Tile(lanes // 2, 1), *(Tile(lanes, parts) for parts in range(1, most + 1))]
    if not is_outer:  # a row that is summed needs a tile of its own size
        narrow, wide = tiles[: MAX_PARTS // 2 + 1], tiles[MAX_PARTS // 2 + 1 :]
        families = [[*tiles, looped]] if is_light else [narrow, [*wide, looped]]
    else:
        families = [tiles, [looped]] if goes_by_tiles else [[*tiles, looped]]
    if size <= lanes:
        tile = tiles[size > lanes // 2]
    elif (size > lanes * most and not goes_by_tiles) or (size > MAX_TILED and step.at_edges):
        tile = looped
    else:
        tile = _last_tile(size, lanes, most, is_outer)
    family = next(each for each in families if tile in each)
    return [(each,) for each in family], family.index(tile)


def scratch_size(step: Pass, sizes: tuple[int, ...], tiling: Tiling) -> int:
    """The numbers that a task needs for the variables that have a loop, in whole vectors."""
    total = 0
    for shape in (each.current.shape for each in (*step.variables, *step.grand_totals)):
        if not all(tiling[axis].is_open for axis in shape):
            *before, last = shape
            vectors = -(-sizes[last] // tiling[last].span)
            total += math.prod(sizes[axis] for axis in before) * vectors * tiling[last].lanes
    return -(-total // 16) * 16  # whole cache lines


def _is_light(step: Pass) -> bool:
    """Whether a kernel with a tile of every size is still quick to compile."""
    parts = in_order(step.per_edge())
    on_vectors = [x for x in parts if x.shape and x.op not in ("constant", "spread")]
    return len(on_vectors) <= LIGHT_OPERATIONS and not any(x.op in ELEMENTARY for x in parts)


def _last_tile(size: int, lanes: int, most: int, is_outer: bool) -> Tile:
    """For an axis that none follows. An outer one is covered in equal tiles, which may overlap."""
    if size <= lanes:
        whole = max(_power_of_two(size), 4)
        return Tile(whole, 1) if size < 4 or size == whole else Tile(whole // 2, 2)
    vectors = -(-size // lanes)
    if vectors > most and not is_outer:
        return Tile(lanes, 1, is_open=False)
    passes = -(-vectors // most)
    return Tile(lanes, -(-vectors // passes))


def _with_heads(step: Pass, sizes: tuple[int, ...], lanes: int) -> Tiling:
    shapes = [shape for shape in step.shapes() if shape]
    followed = {axis for shape in shapes for axis in shape[:-1]}
    tiles = {
        axis: _last_tile(
            sizes[axis],
            lanes,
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
