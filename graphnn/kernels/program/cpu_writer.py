"""Writes a pass as the LLVM code of a Numba kernel. A value is a list of vector registers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from graphnn.kernels.dropout.reference import random_bits
from graphnn.kernels.program.cpu_tilings import Tiling
from graphnn.kernels.program.expression import COMPARISONS, NO_EDGE, Expr, Shape, in_order
from graphnn.kernels.program.passes import Pass
from graphnn.kernels.program.program import EDGE, NUMBER, SHARED, SOURCE, TARGET, Variable
from graphnn.kernels.program.writer import PER_TARGET, PER_TASK, Action, Writer
from graphnn.runtime import simd, vectors
from graphnn.runtime.simd_math import FUNCTIONS
from graphnn.runtime.vectors import CACHE_LINE, I32, I64

_TARGETS_AT_ONCE = 32
_AHEAD_NUMBERS, _LEAST_AHEAD, _MOST_AHEAD = 2048, 16, 64  # between a prefetch and its use
_TARGETS_AHEAD = 4


class Argument(NamedTuple):
    value: Any
    element: Any  # Numba's type for what a pointer points to


class Segments(NamedTuple):
    """Pointers to the arrays of `graph.csr.Segments`, and its sizes."""

    tasks: Any
    offsets: Any
    row: Any
    slot: Any
    neighbour: Any
    edge: Any
    num_edges: Any
    num_scattered: Any  # all the segments if their targets jump about, or else 0


class _Place(NamedTuple):
    """The numbers of an axis that its tile holds now."""

    start: Any
    count: Any
    offsets: list[Any]  # of each register of a value, within a row
    used: Any  # how many lanes of a register are inside the row, or None for all


_ONE_NUMBER = _Place(I64(0), I64(1), [I64(0)], None)


class CpuWriter(Writer):
    def __init__(
        self,
        builder: Any,
        step: Pass,
        tiling: Tiling,
        number: Any,
        sizes: Sequence[Any],
        arguments: Sequence[Argument],
    ) -> None:
        super().__init__(step)
        self.builder, self.tiling, self.number = builder, tiling, number
        self.sizes = [
            I64(t.size) if t.size else size for t, size in zip(tiling, sizes, strict=True)
        ]
        self.arguments = arguments
        self.buffers = arguments[len(arguments) - len(self.folds) :]
        self.homes: dict[Expr, Any] = {}
        self.rows: dict[str, Any] = {SHARED: I64(0)}
        self.ahead: dict[str, Any] = {}

    def write_task(self, segments: Segments, task: Any, scratch: Any) -> None:
        """A few targets at a time go through all the outer tiles, while their rows are in cache."""
        builder, (first, stop) = self.builder, self._range(segments.tasks, task)
        self.scratch = scratch
        count = I64(NO_EDGE if self.step.grand_totals else _TARGETS_AT_ONCE)
        # A task without targets still goes round once, to write its totals.
        limit = builder.select(
            builder.icmp_signed("<", first, stop), stop, builder.add(first, I64(1))
        )
        with vectors.loop(builder, first, limit, count) as start, ExitStack() as loops:
            for axis, tile in enumerate(self.tiling):
                if tile.is_open and axis in self.step.outer:
                    loops.enter_context(self._overlapping_tiles(axis))
                elif tile.is_open:
                    self._open(axis, I64(0), self.sizes[axis])
            for x in (each.current for each in self.folds):
                self.homes[x] = self._new_home(x)
            self.prepare(self.step.per_edge(), PER_TASK)
            self.run([self._assign(each, each.start) for each in self.step.grand_totals])
            end = self._least(builder.add(start, count), stop)
            with vectors.loop(builder, start, end) as segment, self.scope():
                self._write_segment(segments, segment)
            self.run([self._write_out(each, task) for each in self.step.grand_totals])

    def _write_segment(self, segments: Segments, segment: Any) -> None:
        builder, step = self.builder, self.step
        outs = self.arguments[len(step.sides) :]
        first, stop = self._range(segments.offsets, segment)
        self.rows[TARGET] = self._read(segments.row, segment)
        self._prefetch_target(segments, builder.add(segment, I64(_TARGETS_AHEAD)))
        self.first_edge = partial(self._first_edge, segments, first, stop)
        self.prepare(self.step.per_edge(), PER_TARGET)
        self.run([self._assign(each, each.start) for each in step.variables])
        with vectors.loop(builder, first, stop) as position:
            ahead = self._least(
                builder.add(position, I64(self._distance())),
                builder.sub(segments.num_edges, I64(1)),
            )
            for side, ids in ((SOURCE, segments.neighbour), (EDGE, segments.edge)):
                self.rows[side], self.ahead[side] = (
                    self._read(ids, at) for at in (position, ahead)
                )
            stores = self._stores(step.at_edges, outs, self.rows[EDGE])
            self.run([*stores, *(self._assign(each, each.step) for each in self.folds)])
        slot = self._read(segments.slot, segment)
        with builder.if_else(builder.icmp_signed("<", slot, I64(0)), likely=True) as (whole, piece):
            with whole:
                self.run(
                    self._stores(step.at_targets, outs[len(step.at_edges) :], self.rows[TARGET])
                )
            with piece:
                self.run([self._write_out(each, slot) for each in step.variables])

    def _prefetch_target(self, segments: Segments, segment: Any) -> None:
        """Ask for the rows that it reads and writes, unless the processor can foresee them."""
        builder, step = self.builder, self.step
        operands = [x for x in in_order(step.roots()) if x.op == "operand"]
        reads = [(x, self.arguments[x.detail]) for x in operands if step.sides[x.detail] == TARGET]
        outs = self.arguments[len(step.sides) + len(step.at_edges) :]
        with builder.if_then(builder.icmp_signed("<", segment, segments.num_scattered)):
            row = self._read(segments.row, segment)
            for x, tensor in [*reads, *zip(step.at_targets, outs, strict=False)]:
                if self.is_open(x):
                    self._prefetch(x, tensor, row)

    def _distance(self) -> int:
        """Narrow rows go by quickly, so they must be asked for more edges ahead."""
        numbers = 1
        for tile in self.tiling:
            numbers *= tile.lanes * tile.parts if tile.is_open else _AHEAD_NUMBERS
        return min(max(_AHEAD_NUMBERS // numbers, _LEAST_AHEAD), _MOST_AHEAD)

    def _first_edge(self, segments: Segments, first: Any, stop: Any) -> Any:
        found = cgutils.alloca_once_value(self.builder, I64(NO_EDGE))
        with self.builder.if_then(self.builder.icmp_signed("<", first, stop)):
            self.builder.store(self._read(segments.edge, first), found)
        return self.builder.load(found)

    # Tiles

    @contextmanager
    def _overlapping_tiles(self, axis: int) -> Iterator[None]:
        """The last tile is moved back to fit. Some numbers are then computed twice, alike."""
        tile, size = self.tiling[axis], self.sizes[axis]
        count = (
            I64(tile.exactly) if tile.exactly else self._least(size, I64(tile.lanes * tile.parts))
        )
        with vectors.loop(self.builder, I64(0), size, count) as start:
            start = self._least(start, self.builder.sub(size, count))
            self._open(axis, start, count)
            yield

    @contextmanager
    def loop(self, axis: int) -> Iterator[None]:
        tile, size = self.tiling[axis], self.sizes[axis]
        span = I64(tile.span)
        with vectors.loop(self.builder, I64(0), size, span) as start:
            if self.step.outer and len(self.tiling) == 1:  # a flat row, longer than a vector
                self._open(axis, self._least(start, self.builder.sub(size, span)), span)
                self.tiles[axis] = self.tiles[axis]._replace(used=None)
            else:
                self._open(axis, start, self._least(span, self.builder.sub(size, start)))
            yield

    def _open(self, axis: int, start: Any, count: Any) -> None:
        """Hold `count` numbers of the axis from `start`."""
        builder, tile, shape = self.builder, self.tiling[axis], self.shapes[axis]
        firsts = [I64(0)]
        for before in shape[:-1]:
            heads = range(0, self.tiling[before].exactly, tile.heads if before == shape[-2] else 1)
            firsts = self._along(before, self.tiles[before].start, firsts, [*map(I64, heads)])
        steps, used = [I64(part * tile.lanes) for part in range(tile.parts)], None
        if tile.exactly:
            used = None if tile.exactly == tile.lanes else I64(tile.exactly)
        elif tile.parts > 1 and not tile.size:  # moving the last vector back costs less than a mask
            steps[-1] = builder.sub(count, I64(tile.lanes))
        elif not tile.size:
            used = count
        self.tiles[axis] = _Place(start, count, self._along(axis, start, firsts, steps), used)

    def _along(self, axis: int, start: Any, firsts: list[Any], steps: list[Any]) -> list[Any]:
        """From offsets in the axes before `axis`, those of the `steps` along it."""
        builder = self.builder
        starts = [builder.add(builder.mul(at, self.sizes[axis]), start) for at in firsts]
        return [builder.add(at, step) for at in starts for step in steps]

    def _place(self, x: Expr) -> _Place:
        return self.tiles[x.shape[-1]] if x.shape else _ONE_NUMBER

    def _type(self, x: Expr) -> Any:
        lanes = self.tiling[x.shape[-1]].lanes if x.shape else 1
        return ir.VectorType(I32 if x.is_id else self.number, lanes)

    def _new_home(self, x: Expr) -> Any:
        """A variable's registers; or if it has a loop, its own whole vectors in the scratch."""
        builder, kind = self.builder, self._type(x)
        if self.is_open(x):
            return [cgutils.alloca_once(builder, kind) for _ in self._place(x).offsets]
        home, count = self.scratch, I64(1)
        for axis in x.shape:
            count = builder.mul(count, self._vectors_along(axis, x))
        self.scratch = builder.gep(home, [builder.mul(count, I64(kind.count))])
        return builder.bitcast(home, kind.as_pointer())

    def _vectors_along(self, axis: int, x: Expr) -> Any:
        if axis != x.shape[-1]:
            return self.sizes[axis]
        span = self.tiling[axis].span
        return self.builder.sdiv(self.builder.add(self.sizes[axis], I64(span - 1)), I64(span))

    def _cells(self, x: Expr) -> list[Any]:
        """Where the open tile of a variable is kept."""
        builder, home = self.builder, self.homes[x]
        if isinstance(home, list):
            return home
        found = [I64(0)]
        for axis in x.shape:
            tile, start = self.tiling[axis], self.tiles[axis].start
            is_last = axis == x.shape[-1]
            rounded_up = builder.add(start, I64(tile.span - 1))  # a last tile may have moved back
            first = builder.sdiv(rounded_up, I64(tile.span)) if is_last else start
            firsts = [builder.mul(at, self._vectors_along(axis, x)) for at in found]
            steps = [
                builder.add(first, I64(step)) for step in range(1 if is_last else tile.exactly)
            ]
            found = [builder.add(at, step) for at in firsts for step in steps]
        return [builder.gep(home, [at]) for at in found]

    # Memory

    def _read(self, array: Any, at: Any) -> Any:
        return self.builder.sext(self.builder.load(self.builder.gep(array, [at])), I64)

    def _range(self, bounds: Any, at: Any) -> tuple[Any, Any]:
        return self._read(bounds, at), self._read(bounds, self.builder.add(at, I64(1)))

    def _least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def _row_start(self, row: Any, shape: Shape) -> Any:
        size = I64(1)
        for axis in shape:
            size = self.builder.mul(size, self.sizes[axis])
        return self.builder.mul(row, size)

    def _addresses(self, x: Expr, tensor: Argument, row: Any) -> list[Any]:
        first = self.builder.gep(tensor.value, [self._row_start(row, x.shape)])
        return [self.builder.gep(first, [offset]) for offset in self._place(x).offsets]

    def _load(self, x: Expr, tensor: Argument, row: Any) -> list[Any]:
        builder, kind, used = self.builder, self._type(x), self._place(x).used
        stored = [
            vectors.load(builder, at, kind.count, used) for at in self._addresses(x, tensor, row)
        ]
        widened = [simd.widen(builder, each, tensor.element) for each in stored]
        return [vectors.converted(builder, each, kind.element) for each in widened]

    def _prefetch(self, x: Expr, tensor: Argument, row: Any) -> None:
        builder, lanes = self.builder, self._type(x).count
        addresses = self._addresses(x, tensor, row)
        per_line = max(CACHE_LINE * 8 // (lanes * tensor.element.bitwidth), 1)
        for address in addresses[::per_line]:
            vectors.prefetch(builder, address)
        tile = self.tiling[x.shape[-1]] if x.shape else None
        if tile and tile.is_open and not (tile.size or tile.exactly):  # it may end in another line
            vectors.prefetch(builder, builder.gep(addresses[-1], [I64(lanes - 1)]))

    def _store(self, x: Expr, tensor: Argument, row: Any, value: list[Any]) -> None:
        builder, used = self.builder, self._place(x).used
        number = ir.DoubleType() if tensor.element.bitwidth == 64 else ir.FloatType()
        for each, address in zip(value, self._addresses(x, tensor, row), strict=True):
            each = each if x.is_id else vectors.converted(builder, each, number)
            vectors.store(builder, simd.narrow(builder, each, tensor.element), address, used)

    def _stores(self, values: Sequence[Expr], outs: Sequence[Argument], row: Any) -> list[Action]:
        return [
            (x, partial(self._store, x, out, row)) for x, out in zip(values, outs, strict=False)
        ]

    def _write_out(self, fold: Variable, row: Any) -> Action:
        x = fold.current
        return x, partial(self._store, x, self.buffers[x.detail], row)

    def _assign(self, fold: Variable, value: Expr) -> Action:
        return value, lambda registers: self._set(self._cells(fold.current), registers)

    def _set(self, registers: list[Any], value: list[Any]) -> None:
        for each, register in zip(value, registers, strict=True):
            self.builder.store(each, register, align=4)

    # Operations

    def compute(self, x: Expr, *operands: Any) -> list[Any]:
        if not operands:
            return self._leaf(x)
        if x.op == "spread":
            return self._spread(x, operands[0])
        if x.op == "sum":
            return self._sum_lanes(x, self._used_lanes(x.operands[0], operands[0]))
        return [self._pointwise(x, *registers) for registers in zip(*operands, strict=True)]

    def _leaf(self, x: Expr) -> list[Any]:
        builder = self.builder
        if x.op == "constant":
            return [self._type(x)(x.detail)] * len(self._place(x).offsets)
        if x.op in ("edge", "first_edge"):
            edge = self.rows[EDGE] if x.op == "edge" else self.first_edge()
            return [vectors.splat(builder, builder.trunc(edge, I32), 1)]
        if x.op == "variable":
            return [builder.load(each, align=4) for each in self._cells(x)]
        argument, side = self.arguments[x.detail], self.step.sides[x.detail]
        if x.op == "random":
            return self._random(x, argument.value)
        if side == NUMBER:
            return [vectors.splat(builder, builder.fptrunc(argument.value, self.number), 1)]
        if side == EDGE or (side == SOURCE and x.shape):  # a number per node mostly fits the cache
            self._prefetch(x, argument, self.ahead[side])
        return self._load(x, argument, self.rows[side])

    def _random(self, x: Expr, seed: Any) -> list[Any]:
        builder, kind = self.builder, self._type(x)

        def words(scalar: Any) -> vectors.Words:
            return vectors.Words(
                builder, vectors.splat(builder, builder.trunc(scalar, I32), kind.count)
            )

        keys = [words(self._read(seed, I64(at))) for at in range(2)]
        first = words(self._row_start(self.rows[EDGE], x.shape))
        first += vectors.Words(builder, vectors.counting(kind.count))
        found = [random_bits(first + words(offset), *keys) for offset in self._place(x).offsets]
        return [builder.sitofp(bits.vector, kind) for bits in found]

    def _pointwise(self, x: Expr, *operands: Any) -> Any:
        builder, kind = self.builder, self._type(x)
        if x.op in COMPARISONS:
            compare = builder.icmp_signed if x.operands[0].is_id else builder.fcmp_ordered
            return builder.select(compare(COMPARISONS[x.op], *operands), kind(1.0), kind(0.0))
        if x.op == "where":
            condition, yes, no = operands
            return builder.select(
                builder.fcmp_ordered(">", condition, condition.type(0.0)), yes, no
            )
        if x.op in FUNCTIONS:
            return FUNCTIONS[x.op](builder, *operands, 64 if self.number == ir.DoubleType() else 32)
        # A product may fuse with a sum, but not with a difference, which must be 0 between equals.
        flags = simd.FUSE if x.op in ("add", "mul") else ()
        return getattr(builder, f"f{x.op}")(*operands, flags=flags)

    def _spread(self, x: Expr, value: list[Any]) -> list[Any]:
        tile = self.tiling[x.shape[-1]]
        heads = self.tiling[x.shape[-2]].exactly if len(x.shape) > 1 else 1
        width, found = tile.lanes // tile.heads, []
        for each, first in product(value, range(0, heads, tile.heads)):
            lanes = [first + lane // width for lane in range(tile.lanes)]
            found += [vectors.shuffled(self.builder, each, lanes)] * tile.parts
        return found

    def _used_lanes(self, x: Expr, value: list[Any]) -> list[Any]:
        """`value`, with zeros in the lanes that are past its row or that repeat others."""
        builder, kind = self.builder, self._type(x)
        tile, place = self.tiling[x.shape[-1]], self._place(x)
        if place.used is not None:
            mask = vectors.first_lanes(builder, place.used, tile.lanes)
        elif tile.size or tile.exactly:
            return value
        else:
            repeated = builder.sub(I64(tile.parts * tile.lanes), place.count)
            mask = builder.not_(vectors.first_lanes(builder, repeated, tile.lanes))
        return [
            builder.select(mask, each, kind(0.0)) if (at + 1) % tile.parts == 0 else each
            for at, each in enumerate(value)
        ]

    def _sum_lanes(self, x: Expr, value: list[Any]) -> list[Any]:
        tile = self.tiling[x.operands[0].shape[-1]]
        totals = value[:: tile.parts]
        for part in range(1, tile.parts):
            pairs = zip(totals, value[part :: tile.parts], strict=True)
            totals = [self.builder.fadd(*pair, flags=simd.FUSE) for pair in pairs]
        count = self.tiling[x.shape[-1]].exactly // tile.heads if x.shape else 1
        padding = [totals[0].type(0.0)] * (self._type(x).count // tile.heads - count)
        groups = [totals[at : at + count] + padding for at in range(0, len(totals), count)]
        return [vectors.lane_sums(self.builder, each, tile.lanes // tile.heads) for each in groups]

    def sum_in_loop(self, x: Expr) -> list[Any]:
        builder, (term,) = self.builder, x.operands
        heads = 1
        for axis in x.shape:
            heads *= self.tiling[axis].exactly
        totals = [cgutils.alloca_once_value(builder, self._type(term)(0.0)) for _ in range(heads)]

        def add(value: list[Any]) -> None:
            pairs = zip(map(builder.load, totals), self._used_lanes(term, value), strict=True)
            self._set(totals, [builder.fadd(*pair) for pair in pairs])

        self.run([(term, add)])
        return self._sum_lanes(x, [builder.load(each) for each in totals])
