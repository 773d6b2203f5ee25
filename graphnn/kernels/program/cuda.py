"""The Triton back end. A program owns a few segments and one tile of the outer axes.

Each value has an axis of edges first, and then one of segments. Every lane of the first folds its
own edges, and the lanes are merged at the end.
"""

import hashlib
import linecache
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
import triton
import triton.language as tl

from graphnn.graph.csr import Segments
from graphnn.kernels import cuda_tiles
from graphnn.kernels.dropout.cuda import random_bits
from graphnn.kernels.program.expression import COMPARISONS, NO_EDGE, Expr, Shape
from graphnn.kernels.program.passes import Pass
from graphnn.kernels.program.program import EDGE, NUMBER, SHARED, SOURCE, TARGET, Variable
from graphnn.kernels.program.writer import PER_TARGET, Action, Writer

MAX_WHOLE = 1024  # the numbers of one edge's value that a program can hold
# By default NVIDIA's logarithm and root take the smallest numbers for zero, unlike torch's.
KEEP_DENORMALS = {} if torch.version.hip else {"enable_reflect_ftz": False}

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_OVER_LANES = {"total": "sum", "largest": "max", "smallest": "min"}
_ROWS = {TARGET: "i", SOURCE: "j", EDGE: "e", SHARED: "0"}
_TASK = "task.to(tl.int64)"
_BY_EDGE, _BY_SEGMENT, _ONCE = "BLOCK_EDGES, BLOCK_ROWS", "1, BLOCK_ROWS", "1, 1"
"""The first two axes of a value."""
_LANES = {"j": _BY_EDGE, "e": _BY_EDGE, "i": _BY_SEGMENT, "slot": _BY_SEGMENT}


class _TritonWriter(Writer):
    """Its values are the names of the kernel's local variables."""

    def __init__(self, step: Pass, looped: frozenset[int]) -> None:
        super().__init__(step)
        self.lines: list[str] = []
        self.depth = 1
        self.names = {each.current: f"fold{each.current.detail}" for each in self.folds}
        self.line("task, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles")
        self.line(
            "exists, start, stop, i, slot = "
            "read_segments(order, offsets, rows, slots, count, task, BLOCK_ROWS)"
        )
        for axis in sorted(self.shapes):
            self.line(f"size{axis} = units{axis} * UNIT{axis}")
            if axis in step.outer:
                self.line(f"count{axis} = tl.cdiv(size{axis}, BLOCK{axis})")
                self._open(axis, f"tile % count{axis} * BLOCK{axis}")
                self.line(f"tile = tile // count{axis}")
            elif axis not in looped:
                self._open(axis, "0")
        self._write_segments()

    def _write_segments(self) -> None:
        step = self.step
        self.prepare(step.per_edge(), PER_TARGET)
        self.run([(each.start, partial(self._begin, each)) for each in self.folds])
        turns = "for turn in range(0, tl.max(stop - start), UNROLL * BLOCK_EDGES):"
        with self._block(turns), self._block("for part in tl.static_range(UNROLL):"):
            self.line("at = start + turn + part * BLOCK_EDGES")
            self.line("real, j, e = read_edges(neighbours, edges, at, stop, BLOCK_EDGES)")
            stores = [self._store(x, f"out{at}", "e") for at, x in enumerate(step.at_edges)]
            self.run([*stores, *((each.step, partial(self._advance, each)) for each in self.folds)])
        self.run(
            [(each.merge, partial(self.names.__setitem__, each.current)) for each in self.folds]
        )
        # By masks: Triton 3.6 fails to compile a branch around these stores.
        outs = enumerate(step.at_targets, len(step.at_edges))
        stores = [self._store(x, f"out{at}", "i", "exists & (slot < 0)") for at, x in outs]
        for x in (each.current for each in step.variables):
            stores.append(self._store(x, f"buffer{x.detail}", "slot", "exists & (slot >= 0)"))
        for x in (each.current for each in step.grand_totals):
            stores.append(self._store(x, f"buffer{x.detail}", _TASK))
        self.run(stores)

    def source(self) -> str:
        step, axes = self.step, sorted(self.shapes)
        parameters = [
            "order, offsets, rows, slots, neighbours, edges, count, tiles",
            *(f"units{axis}" for axis in axes),
            *(f"in{at}" + ": tl.float64" * (side == NUMBER) for at, side in enumerate(step.sides)),
            *(f"out{at}" for at in range(len(step.at_edges) + len(step.at_targets))),
            *(f"buffer{at}" for at in range(len(self.folds))),
            *(f"{name}{axis}: tl.constexpr" for name in ("UNIT", "BLOCK") for axis in axes),
            *(f"{name}: tl.constexpr" for name in ("ACC", "BLOCK_ROWS", "BLOCK_EDGES", "UNROLL")),
        ]
        return "\n".join([f"def _generated({', '.join(parameters)}):", *self.lines, ""])

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def _named(self, text: str) -> str:
        name = f"v{len(self.lines)}"
        self.line(f"{name} = {text}")
        return name

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    def _open(self, axis: int, start: str) -> None:
        """The tile is its offsets within a row, and which of them exist; both [1, 1, *blocks]."""
        shape = self.shapes[axis]
        along = self._named(
            f"({start} + tl.arange(0, BLOCK{axis}))[None, {'None, ' * len(shape)}:]"
        )
        offsets, inside = along, f"({along} < size{axis})"
        if len(shape) > 1:
            before, is_inside = (f"tl.expand_dims({each}, -1)" for each in self.tiles[shape[-2]])
            offsets, inside = f"{before} * size{axis} + {along}", f"{is_inside} & {inside}"
        self.tiles[axis] = self._named(offsets), self._named(inside)

    @contextmanager
    def loop(self, axis: int) -> Iterator[None]:
        start = self._named("0")
        with self._block(f"while {start} < size{axis}:"):
            self._open(axis, start)
            yield
            self.line(f"{start} += BLOCK{axis}")

    def _place(self, row: str, shape: Shape) -> tuple[str, str]:
        """The offsets of the tile within a tensor, and which of them exist."""
        offsets, inside = ("tl.zeros((1, 1), tl.int32)", "tl.full((1, 1), 1, tl.int1)")
        if shape:
            offsets, inside = self.tiles[shape[-1]]
        if _LANES.get(row) == _BY_EDGE:
            inside = f"{inside} & {_by_lane('real', shape)}"
        if row in _LANES:
            row = _by_lane(row, shape)
        length = " * ".join(f"size{axis}" for axis in shape) or "1"
        return f"{row} * ({length}) + {offsets}", inside

    def _store(self, x: Expr, tensor: str, row: str, only_if: str = "") -> Action:
        def write(value: str) -> None:
            offsets, inside = self._place(row, x.shape)
            mask = f"{inside} & {_by_lane(f'({only_if})', x.shape)}" if only_if else inside
            block = _block(x.shape, _LANES.get(row, _ONCE))
            if row == _TASK:
                value = f"tl.sum({value}, 1, keep_dims=True)"
            self.line(
                f"tl.store({tensor} + ({offsets}), tl.broadcast_to({value}, {block}), {mask})"
            )

        return x, write

    def _begin(self, fold: Variable, value: str) -> None:
        x = fold.current
        self.line(f"{self.names[x]} = tl.broadcast_to({value}, {_block(x.shape, _BY_EDGE)})")

    def _advance(self, fold: Variable, value: str) -> None:
        name, real = self.names[fold.current], _by_lane("real", fold.current.shape)
        self.line(f"{name} = tl.where({real}, {value}, {name})")

    def compute(self, x: Expr, *operands: str) -> str:
        return self._named(self._operation(x, *operands) if operands else self._leaf(x))

    def _leaf(self, x: Expr) -> str:
        if x.op == "constant":
            value = repr(x.detail) if math.isfinite(x.detail) else f'float("{x.detail}")'
            return f"tl.full({_block(x.shape, _ONCE)}, {value}, {'tl.int32' if x.is_id else 'ACC'})"
        if x.op == "edge":
            return "e.to(tl.int32)"
        if x.op == "first_edge":
            return f"tl.load(edges + start, start < stop, other={NO_EDGE})"
        if x.op == "variable":
            return self.names[x]
        if x.op == "random":
            return f"random_bits({self._place('e', x.shape)[0]}, in{x.detail}).to(ACC)"
        if (side := self.step.sides[x.detail]) == NUMBER:
            return f"tl.full((1, 1), in{x.detail}, ACC)"
        offsets, inside = self._place(_ROWS[side], x.shape)
        return f"tl.load(in{x.detail} + ({offsets}), {inside}, other=0)" + ".to(ACC)" * (
            not x.is_id
        )

    def _operation(self, x: Expr, *operands: str) -> str:
        first = operands[0]
        if x.op == "spread":
            block = _block(x.shape, f"{first}.shape[0], {first}.shape[1]")
            return f"tl.broadcast_to(tl.expand_dims({first}, -1), {block})"
        if x.op == "sum":
            return f"tl.sum({self._inside(x.operands[0], first)}, {len(x.shape) + 2})"
        if x.op in _OVER_LANES:
            return f"tl.{_OVER_LANES[x.op]}({first}, 0, keep_dims=True)"
        if x.op in _INFIX:
            return f" {_INFIX[x.op]} ".join(operands)
        if x.op in COMPARISONS:
            return "(" + f" {COMPARISONS[x.op]} ".join(operands) + ").to(ACC)"
        if x.op == "where":
            return f"tl.where({first} > 0.0, {operands[1]}, {operands[2]})"
        return f"tl.{'exp' if 'exp' in x.op else x.op}({first})"

    def _inside(self, x: Expr, value: str) -> str:
        return f"tl.where({self.tiles[x.shape[-1]][1]}, {value}, 0.0)"

    def sum_in_loop(self, x: Expr) -> str:
        (term,) = x.operands
        lanes = _BY_EDGE if self.pace[x] > PER_TARGET else _BY_SEGMENT
        total = self._named(f"tl.zeros({_block(term.shape, lanes)}, ACC)")
        self.run([(term, lambda value: self.line(f"{total} += {self._inside(term, value)}"))])
        return self._named(f"tl.sum({total}, {len(term.shape) + 1})")


def _block(shape: Shape, lanes: str) -> str:
    return f"({', '.join([lanes, *(f'BLOCK{axis}' for axis in shape)])},)"


def _by_lane(numbers: str, shape: Shape) -> str:
    """A number for each edge or segment, shaped to go with a value."""
    return f"{numbers}[:, :{', None' * len(shape)}]" if shape else numbers


@cache
def _kernel(step: Pass, looped: frozenset[int]) -> Any:
    writer = _TritonWriter(step, looped)
    text = writer.source()
    # Triton reads a kernel's source, and keys its own cache on disk by it.
    file = f"<graphnn {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "random_bits": random_bits}
    scope |= {"read_segments": cuda_tiles.read_segments, "read_edges": cuda_tiles.read_edges}
    exec(compile(text, file, "exec"), scope)  # written above from operation names and numbers
    sizes = ["count", "tiles", *(f"units{axis}" for axis in writer.shapes)]
    graph = ["order", "offsets", "rows", "slots", "neighbours", "edges"]
    return triton.jit(scope["_generated"], do_not_specialize=[*graph, *sizes])


class Launcher:
    """Runs one pass at one set of sizes. Only their powers of two are compiled in."""

    def __init__(self, step: Pass, sizes: tuple[int, ...], dtype: torch.dtype) -> None:
        blocks, looped = _blocks(step, sizes)
        folds = (*step.variables, *step.grand_totals)
        self.is_possible = all(looped.isdisjoint(each.current.shape) for each in folds)
        self._kernel = partial(_kernel, step, looped)
        columns = max(math.prod(blocks[axis] for axis in shape) for shape in step.shapes())
        self._tiles = math.prod(triton.cdiv(sizes[axis], blocks[axis]) for axis in step.outer)
        # Triton needs to know that a size is a multiple of a vector to load whole vectors.
        units = [math.gcd(size, 8) for size in sizes]
        self._sizes = [size // unit for size, unit in zip(sizes, units, strict=True)]
        self._constants = (*units, *blocks, cuda_tiles.accumulator_type(dtype))
        is_light = (
            len(step.variables) == 1 and len(sizes) == len(step.outer) and len(step.sides) < 5
        )
        self._keys = [
            cuda_tiles.key_for(kind, columns) for kind in ("light" if is_light else "heavy", "join")
        ]

    def key(self, segments: Segments) -> cuda_tiles.Key:
        return self._keys[segments.joins_pieces]

    def tile(self, segments: Segments) -> cuda_tiles.Tile:
        return cuda_tiles.TILES[self.key(segments)]

    def num_tasks(self, segments: Segments) -> int:
        return -(-segments.count // self.tile(segments).rows)

    def __call__(self, segments: Segments, arguments: list[Any]) -> None:
        tile = self.tile(segments)
        grid = -(-segments.count // tile.rows) * self._tiles, 1, 1
        sizes = segments.count, self._tiles, *self._sizes
        constants = *self._constants, tile.rows, tile.edges, tile.unroll
        options = {"num_warps": tile.warps} | cuda_tiles.OPTIONS | KEEP_DENORMALS
        graph = segments.order, *segments.arrays
        self._kernel()[grid](*graph, *sizes, *arguments, *constants, **options)


def _blocks(step: Pass, sizes: tuple[int, ...]) -> tuple[list[int], frozenset[int]]:
    """The length of each axis' tile, and the axes that are too long to hold whole."""
    blocks, looped = [triton.next_power_of_2(size) for size in sizes], set[int]()
    for shape in step.shapes():
        inner = [axis for axis in shape if axis not in step.outer]
        if math.prod(blocks[axis] for axis in inner) > MAX_WHOLE or looped.intersection(inner):
            looped.add(shape[-1])
            blocks[shape[-1]] = min(blocks[shape[-1]], cuda_tiles.MAX_COLUMNS)
    for axis in reversed(step.outer):
        after = [shape[shape.index(axis) + 1 :] for shape in step.shapes() if axis in shape]
        within = max(math.prod(blocks[each] for each in shape) for shape in after)
        blocks[axis] = min(blocks[axis], max(cuda_tiles.MAX_COLUMNS // within, 1))
    return blocks, frozenset(looped)
