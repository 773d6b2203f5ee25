"""Tiles: values for Numba kernels that live in vector registers.

A `Tile` is `parts` runs of `lanes` numbers. Arithmetic and comparisons work lane by lane.
A scalar operand applies to every lane, and a tile of just `parts` numbers gives one
number to each part, which is how per-head values meet per-channel ones.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from graphnn.runtime import halves

# Numba has no 16-bit floats on the CPU, so two integer types stand for their bits.
_BFLOAT16, _FLOAT16 = types.uint16, types.int16
ELEMENTS = {
    torch.float64: types.float64,
    torch.float32: types.float32,
    torch.bfloat16: _BFLOAT16,
    torch.float16: _FLOAT16,
    torch.int64: types.int64,
    torch.int32: types.int32,
    torch.uint32: types.uint32,
    torch.uint8: types.uint8,
    torch.bool: types.uint8,
}

LANES = 8
_I32 = ir.IntType(32)
_CACHE_LINE = 64
FUSE = ("contract",)  # multiply-add may fuse; NaN, infinity and the order of sums are kept


def lanes_within(width: int) -> int:
    """The widest register that does not overhang `width` numbers."""
    return min(LANES, 1 << (width.bit_length() - 1))


class Tile(types.Type):
    """The Numba type of `parts` runs of `lanes` numbers, all of one `element` type.

    LLVM falls back to scalars on vectors of odd sizes. So a part is held in whole registers of
    `size` lanes, which begin at `starts`; the last overlaps the one before it if it must.
    """

    def __init__(self, element: Any, parts: int, lanes: int) -> None:
        self.element, self.parts, self.lanes = ELEMENTS.get(element, element), parts, lanes
        self.size = lanes_within(lanes)
        self.starts = [min(start, lanes - self.size) for start in range(0, lanes, self.size)]
        super().__init__(f"Tile({self.element}, {parts}, {lanes})")

    def of(self, element: Any) -> "Tile":
        return Tile(element, self.parts, self.lanes)


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        register = ir.VectorType(manager.lookup(tile.element).get_value_type(), tile.size)
        super().__init__(manager, tile, ir.ArrayType(register, tile.parts * len(tile.starts)))


def constant(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, lanes)(None))


def _registers(context: Any, builder: Any, value: Any, kind: Any, tile: Tile) -> list[Any]:
    """`value`, of Numba type `kind`, as the registers of `tile`."""
    per_part = len(tile.starts)
    if not isinstance(kind, Tile):
        scalars = [context.cast(builder, value, kind, tile.element)] * tile.parts
    elif (kind.parts, kind.lanes) == (tile.parts, tile.lanes):
        return cgutils.unpack_tuple(builder, value)
    else:
        assert kind.parts * kind.lanes == tile.parts, f"{kind} does not spread over {tile}"
        held, scalars = cgutils.unpack_tuple(builder, value), []
        for part, lane in itertools.product(range(kind.parts), range(kind.lanes)):
            at = lane // kind.size
            register = held[part * len(kind.starts) + at]
            scalars.append(builder.extract_element(register, _I32(lane - kind.starts[at])))
    return [each for scalar in scalars for each in [_splat(builder, scalar, tile.size)] * per_part]


def _largest(*kinds: Any) -> Tile:
    return max(
        (k for k in kinds if isinstance(k, Tile)), key=lambda k: (k.parts * k.lanes, k.parts)
    )


def lanewise(apply: Callable[..., Any], tile: Tile) -> Callable[..., Any]:
    """Code that calls `apply(builder, *registers)` on each register of the operands in turn."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            _registers(context, builder, *pair, tile)
            for pair in zip(values, signature.args, strict=True)
        ]
        return cgutils.pack_array(
            builder, [apply(builder, *part) for part in zip(*operands, strict=True)]
        )

    return emit


def _define(symbols: list[Any], on_floats: Any, on_integers: Any, result: Any = None) -> None:
    def infer(left: Any, right: Any) -> Tile | None:
        if not isinstance(left, Tile) and not isinstance(right, Tile):
            return None
        tile = _largest(left, right)
        return tile if result is None else tile.of(result)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile = _largest(*signature.args)
        apply = on_floats if isinstance(tile.element, types.Float) else on_integers
        return lanewise(apply, tile)(context, builder, signature, values)

    for symbol in symbols:
        type_callable(symbol)(lambda context: infer)
        for pair in ((Tile, Tile), (Tile, types.Number), (types.Number, Tile)):
            lower_builtin(symbol, *pair)(emit)


def _define_operators() -> None:
    def instruction(name: str, **options: Any) -> Any:
        return lambda builder, a, b: getattr(builder, name)(a, b, **options)

    for name in ("add", "sub", "mul"):
        symbols = [getattr(operator, name), getattr(operator, f"i{name}")]
        _define(symbols, instruction(f"f{name}", flags=FUSE), instruction(name))
    _define([operator.truediv], instruction("fdiv"), None)
    for symbol, name in ((operator.and_, "and_"), (operator.xor, "xor"), (operator.rshift, "lshr")):
        _define([symbol], None, instruction(name))
    for symbol, sign in ((operator.gt, ">"), (operator.ge, ">="), (operator.eq, "==")):
        _define(
            [symbol],
            lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b),
            lambda builder, a, b, sign=sign: builder.icmp_signed(sign, a, b),
            types.boolean,
        )


_define_operators()


@intrinsic
def full(typing_context: Any, shape: Any, value: Any) -> Any:
    """`full(tile, value)`: `value` in every lane."""
    tile = shape.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, _registers(context, builder, values[1], value, tile))

    return tile(shape, value), emit


@intrinsic
def arange(typing_context: Any, shape: Any) -> Any:
    """`arange(tile)`: 0, 1, 2, ... through the lanes of each part in turn."""
    tile = shape.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.get_value_type(tile)
        starts = [part * tile.lanes + at for part in range(tile.parts) for at in tile.starts]
        return array([array.element(list(range(at, at + tile.size))) for at in starts])

    return tile(shape), emit


@intrinsic
def where(typing_context: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`where(mask, yes, no)`, as in torch. One of `yes` and `no` must be a tile."""
    tile = _largest(yes, no)
    emit = lanewise(lambda builder, *operands: builder.select(*operands), tile)
    return tile(mask, yes, no), emit


@intrinsic
def part_sums(typing_context: Any, tile: Any) -> Any:
    """`part_sums(tile)`: one part whose lane `p` is the sum of part `p`."""
    result = Tile(tile.element, 1, tile.parts)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers, per_part = cgutils.unpack_tuple(builder, values[0]), len(tile.starts)
        vector, scalar = registers[0].type, registers[0].type.element
        name = f"llvm.vector.reduce.fadd.v{tile.size}f{tile.element.bitwidth}"
        add_lanes = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(scalar, [scalar, vector]), name
        )
        repeated = per_part * tile.size - tile.lanes
        is_new = ir.VectorType(ir.IntType(1), tile.size)(
            [int(lane >= repeated) for lane in range(tile.size)]
        )
        sums = []
        for part in range(tile.parts):
            *whole, last = registers[part * per_part : (part + 1) * per_part]
            total = builder.select(is_new, last, vector(None))
            for register in whole:
                total = builder.fadd(total, register, flags=FUSE)
            sums.append(builder.call(add_lanes, [scalar(-0.0), total], fastmath=("reassoc",)))
        packed = [context.get_value_type(result).element(None)] * len(result.starts)
        for (at, start), lane in itertools.product(enumerate(result.starts), range(result.size)):
            packed[at] = builder.insert_element(packed[at], sums[start + lane], _I32(lane))
        return cgutils.pack_array(builder, packed)

    return result(tile), emit


def widen(builder: Any, stored: Any, element: Any) -> Any:
    if element == _BFLOAT16:
        return halves.widen_bfloat16(builder, stored)
    return halves.widen_float16(builder, stored) if element == _FLOAT16 else stored


def narrow(builder: Any, value: Any, element: Any) -> Any:
    if element == _BFLOAT16:
        return halves.narrow_bfloat16(builder, value)
    return halves.narrow_float16(builder, value) if element == _FLOAT16 else value


def _side_by_side(builder: Any, tile: Tile, span: Any) -> list[Any]:
    starts = [span.type(part * tile.lanes) for part in range(tile.parts - 1)]
    return [*starts, builder.sub(span, span.type(tile.lanes))]


def _strided(builder: Any, tile: Tile, stride: Any) -> list[Any]:
    return [builder.mul(stride, stride.type(part)) for part in range(tile.parts)]


def _access(layout: Callable[..., list[Any]]) -> tuple[Any, Any]:
    """The load and store intrinsics for parts that start where `layout` says."""

    def addresses(builder: Any, tile: Tile, pointer: Any, offset: Any, extent: Any) -> list[Any]:
        vector = ir.VectorType(pointer.type.pointee, tile.size).as_pointer()
        first = builder.gep(pointer, [offset])
        parts = [builder.gep(first, [start]) for start in layout(builder, tile, extent)]
        return [
            builder.bitcast(builder.gep(part, [_I32(at)]), vector)
            for part in parts
            for at in tile.starts
        ]

    def widened(extent: Any) -> Any:
        return types.int64 if isinstance(extent, types.Integer) else extent

    def read(typing_context: Any, shape: Any, pointer: Any, offset: Any, extent: Any) -> Any:
        tile = shape.instance_type

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = [builder.load(at, align=1) for at in addresses(builder, tile, *values[1:])]
            return cgutils.pack_array(
                builder, [widen(builder, part, pointer.dtype) for part in stored]
            )

        return tile(shape, pointer, types.int64, widened(extent)), emit

    def write(typing_context: Any, tile: Any, pointer: Any, offset: Any, extent: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = _registers(context, builder, values[0], tile, tile)
            for part, at in zip(parts, addresses(builder, tile, *values[1:]), strict=True):
                builder.store(narrow(builder, part, pointer.dtype), at, align=1)
            return context.get_dummy_value()

        return types.none(tile, pointer, types.int64, widened(extent)), emit

    return intrinsic(read), intrinsic(write)


load, store = _access(_side_by_side)
"""`load(tile, pointer, offset, span)` and `store(value, ...)` touch exactly `span` numbers.

If `span` is short of the tile's size, the last part overlaps the one before it. That covers
any width without masks and without touching memory past the row.
"""

load_rows, store_rows = _access(_strided)
"""`load_rows(tile, pointer, offset, stride)` and `store_rows(value, ...)`: a part per row."""


@intrinsic
def prefetch(typing_context: Any, shape: Any, pointer: Any, offset: Any) -> Any:
    """`prefetch(tile, pointer, offset)`: asks for the cache lines that a `load` will read."""
    tile = shape.instance_type
    size = tile.parts * tile.lanes * pointer.dtype.bitwidth // 8

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        request = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        first = builder.bitcast(builder.gep(values[1], [values[2]]), cgutils.voidptr_t)
        straddles = [size - 1] if size % _CACHE_LINE and _CACHE_LINE % size else []
        for byte in [*range(0, size, _CACHE_LINE), *straddles]:
            builder.call(request, [builder.gep(first, [_I32(byte)]), _I32(0), _I32(3), _I32(1)])
        return context.get_dummy_value()

    return types.none(shape, pointer, types.int64), emit
