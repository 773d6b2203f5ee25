"""The innermost loops of both products, as LLVM code. A block of results stays in registers.

Columns are cut into panels of one to three vectors, and the rows of a panel into blocks as tall
as the registers allow. There is a loop for each shape, so nothing is padded: the last vector of
a row moves back to fit, and gives the same numbers where it overlaps the one before it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from graphnn.runtime.simd import FUSE
from graphnn.runtime.vectors import I64, REGISTER_BYTES, load, loop, splat, store

REGISTERS = 32 if REGISTER_BYTES == 64 else 16  # Arm's 32 narrow ones work as 16 pairs
PANEL_VECTORS = 3
MIN_LANES = 4  # narrower results are padded, since each size of vector is compiled apart
MAX_HEIGHT = 8  # each row's address takes a general register

Address = Callable[..., Any]


def lanes_for(dtype: torch.dtype, width: int) -> int:
    """The widest vector that does not overhang `width` numbers."""
    return min(REGISTER_BYTES // dtype.itemsize, 1 << (width.bit_length() - 1))


def count_panels(width: int, lanes: int) -> int:
    return -(-width // (PANEL_VECTORS * lanes))


@register_jitable(forceinline=True)
def panel_start(panel: int, panels: int, width: int, lanes: int) -> int:
    """Its first column. The cuts are even, so a vector that moves back stays in its panel."""
    return min(panel * -(-width // lanes) // panels * lanes, width)


@intrinsic(prefer_literal=True)
def multiply(typing_context: Any, lanes: Any, sizes: Any, x: Any, y: Any, out: Any) -> Any:
    """out[i, :span] += sum over r < count and k < depth of x[r, i, k] * y[r, k, :span]

    sizes: (height, span, count, depth), with i < height
    x: (pointer, offset, starts, pitch), with row [r, i] at offset + starts[r * pitch + i]
    y: (pointer, offset, stride of r), with rows that are padded to whole vectors
    out: (pointer, offset, starts)
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = lanes.literal_value
        height, span, count, depth = cgutils.unpack_tuple(builder, values[1])
        x_row, out_row = _listed(builder, values[2]), _listed(builder, values[4])
        pitch, panel = builder.extract_value(values[2], 3), _strided(builder, values[3])
        for vectors, starts in _vectors(builder, span, size):
            for top, rows in _blocks(builder, height, vectors):
                totals = _Totals(builder, _element(values[4]), size, rows, starts)
                with loop(builder, I64(0), count) as r:
                    first = builder.add(builder.mul(r, pitch), top)
                    x_rows = [x_row(builder.add(first, I64(row))) for row in range(rows)]
                    y_first = panel(r)
                    with loop(builder, I64(0), depth) as k:
                        y_row = builder.gep(y_first, [builder.mul(k, I64(vectors * size))])
                        totals.add([builder.gep(row, [k]) for row in x_rows], y_row)
                totals.add_to([out_row(builder.add(top, I64(row))) for row in range(rows)])
        return context.get_dummy_value()

    return types.none(lanes, types.UniTuple(types.int64, 4), x, y, out), emit


@intrinsic(prefer_literal=True)
def correlate(typing_context: Any, lanes: Any, sizes: Any, x: Any, y: Any, out: Any) -> Any:
    """out[k, :span] += sum over i < count of x[i, k] * y[i, :span], for k < height

    sizes: (height, span, count)
    x, y: (pointer, offset, starts), with row i at offset + starts[i]
    out: (pointer, offset, stride)
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = lanes.literal_value
        height, span, count = cgutils.unpack_tuple(builder, values[1])
        x_row, y_row = _listed(builder, values[2]), _listed(builder, values[3])
        out_row = _strided(builder, values[4])
        for vectors, starts in _vectors(builder, span, size):
            for top, rows in _blocks(builder, height, vectors):
                totals = _Totals(builder, _element(values[4]), size, rows, starts)
                with loop(builder, I64(0), count) as i:
                    first = builder.gep(x_row(i), [top])
                    totals.add([builder.gep(first, [I64(k)]) for k in range(rows)], y_row(i))
                totals.add_to([out_row(builder.add(top, I64(row))) for row in range(rows)])
        return context.get_dummy_value()

    return types.none(lanes, types.UniTuple(types.int64, 3), x, y, out), emit


@intrinsic(prefer_literal=True)
def copy_row(typing_context: Any, adds: Any, count: Any, factor: Any, x: Any, out: Any) -> Any:
    """out[:count] = factor * x[:count], or += if `adds`. Each is (pointer, offset).

    out is written up to the end of a whole vector.
    """
    element = x[0].dtype
    size = REGISTER_BYTES * 8 // element.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, to = _first(builder, values[3]), _first(builder, values[4])
        factors = splat(builder, values[2], size)

        def copy(at: Any, present: Any) -> None:
            value = load(builder, builder.gep(source, [at]), size, present)
            value, address = builder.fmul(value, factors, flags=FUSE), builder.gep(to, [at])
            if adds.literal_value:
                value = builder.fadd(value, load(builder, address, size, None), flags=FUSE)
            store(builder, value, address, None)

        whole = builder.and_(values[1], I64(-size))
        with loop(builder, I64(0), whole, I64(size)) as at:
            copy(at, None)
        with builder.if_then(builder.icmp_signed("<", whole, values[1])):
            copy(whole, builder.sub(values[1], whole))
        return context.get_dummy_value()

    return types.none(adds, types.int64, element, x, out), emit


class _Totals:
    """A block of sums, which begin at zero: `rows` rows, of a vector at each of the `starts`."""

    def __init__(self, builder: Any, element: Any, lanes: int, rows: int, starts: list) -> None:
        self._builder, self._lanes, self._starts = builder, lanes, starts
        zero = ir.VectorType(element, lanes)(None)
        self._rows = [
            [cgutils.alloca_once_value(builder, zero) for _ in starts] for _ in range(rows)
        ]

    def _load(self, row: Any) -> list[Any]:
        builder = self._builder
        return [load(builder, builder.gep(row, [at]), self._lanes, None) for at in self._starts]

    def add(self, factors: list[Any], row: Any) -> None:
        """Add the outer product of the numbers at `factors` and those in `row`."""
        builder, vectors = self._builder, self._load(row)
        for address, totals in zip(factors, self._rows, strict=True):
            factor = splat(builder, builder.load(address), self._lanes)
            for vector, total in zip(vectors, totals, strict=True):
                term = builder.fmul(factor, vector, flags=FUSE)
                builder.store(builder.fadd(builder.load(total), term, flags=FUSE), total)

    def add_to(self, rows: list[Any]) -> None:
        builder = self._builder
        for row, totals in zip(rows, self._rows, strict=True):
            earlier = self._load(row)  # all before any is written, since two may overlap
            for at, vector, total in zip(self._starts, earlier, totals, strict=True):
                store(
                    builder, builder.fadd(vector, builder.load(total)), builder.gep(row, [at]), None
                )


def _first(builder: Any, matrix: Any) -> Any:
    return builder.gep(builder.extract_value(matrix, 0), [builder.extract_value(matrix, 1)])


def _listed(builder: Any, matrix: Any) -> Address:
    first, starts = _first(builder, matrix), builder.extract_value(matrix, 2)
    return lambda row: builder.gep(first, [builder.load(builder.gep(starts, [row]))])


def _strided(builder: Any, matrix: Any) -> Address:
    first, stride = _first(builder, matrix), builder.extract_value(matrix, 2)
    return lambda row: builder.gep(first, [builder.mul(row, stride)])


def _element(matrix: Any) -> Any:
    return matrix.type.elements[0].pointee


def _cases(builder: Any, value: Any, most: int) -> Iterator[int]:
    """Each number from 1 to `most`. The code written meanwhile runs if `value` is that number."""
    after = builder.append_basic_block()
    switch = builder.switch(value, after)
    for number in range(1, most + 1):
        case = builder.append_basic_block()
        switch.add_case(I64(number), case)
        builder.position_at_end(case)
        yield number
        builder.branch(after)
    builder.position_at_end(after)


def _vectors(builder: Any, span: Any, lanes: int) -> Iterator[tuple[int, list[Any]]]:
    """The number of vectors in a row of `span` numbers, and where each starts."""
    needed = builder.udiv(builder.add(span, I64(lanes - 1)), I64(lanes))
    for vectors in _cases(builder, needed, PANEL_VECTORS):
        whole = [I64(vector * lanes) for vector in range(vectors - 1)]
        yield vectors, [*whole, builder.sub(span, I64(lanes))]


def _blocks(builder: Any, height: Any, vectors: int) -> Iterator[tuple[Any, int]]:
    """The first row and the number of rows of each block in a panel of `vectors`."""
    most = min(MAX_HEIGHT, (REGISTERS - vectors - 1) // vectors)
    position = cgutils.alloca_once_value(builder, I64(0))
    with loop(builder, I64(0), builder.udiv(builder.add(height, I64(most - 1)), I64(most))):
        top = builder.load(position)
        left = builder.sub(height, top)
        # The last two blocks share their rows evenly: a low one would wait for its own sums.
        half = builder.lshr(builder.add(left, I64(1)), I64(1))
        rows = builder.select(builder.icmp_signed("<", half, I64(most)), half, I64(most))
        rows = builder.select(builder.icmp_signed("<=", left, I64(most)), left, rows)
        builder.store(builder.add(top, rows), position)
        for number in _cases(builder, rows, most):
            yield top, number
