"""LLVM code for loops and for vectors whose last lanes may lie past the end of a row."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from graphnn.runtime.processor import has_feature

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
CACHE_LINE = 64
REGISTER_BYTES = 64 if has_feature("avx512bw") else 32


@contextmanager
def loop(builder: Any, start: Any, stop: Any, step: Any = None) -> Iterator[Any]:
    """`for index in range(start, stop, step)`. Most rows are short, so it is never unrolled."""
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(I64)
    index.add_incoming(start, before)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, step or I64(1), flags=["nsw"]), builder.block)
    builder.branch(test).set_metadata("llvm.loop", _left_as_written(builder.module))
    builder.position_at_end(after)


def _left_as_written(module: Any) -> Any:
    hint = module.add_metadata(["llvm.loop.disable_nonforced"])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, hint)  # LLVM tells loops apart by this reference to itself
    return node


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffled(builder: Any, vector: Any, lanes: list[int], second: Any = None) -> Any:
    return builder.shuffle_vector(vector, second or vector, ir.VectorType(I32, len(lanes))(lanes))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffled(builder, one, [0] * lanes)


def converted(builder: Any, vector: Any, element: Any) -> Any:
    """Between float32 and float64."""
    if vector.type.element == element:
        return vector
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return convert(vector, ir.VectorType(element, vector.type.count))


def counting(lanes: int) -> Any:
    return ir.VectorType(I32, lanes)(list(range(lanes)))


def first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """The mask of the first `count` lanes."""
    return builder.icmp_signed(
        "<", counting(lanes), splat(builder, builder.trunc(count, I32), lanes)
    )


def lane_sums(builder: Any, vectors: list[Any], width: int) -> Any:
    """One vector, with the sum of each run of `width` lanes. All counts are powers of two."""
    while len(vectors) > 1:
        both = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffled(builder, first, both, second) for first, second in pairs]
    (joined,) = vectors
    while width := width // 2:
        lows = [lane for lane in range(joined.type.count) if not lane & width]
        highs = [lane + width for lane in lows]
        joined = builder.fadd(shuffled(builder, joined, lows), shuffled(builder, joined, highs))
    return joined


def load(builder: Any, pointer: Any, lanes: int, count: Any) -> Any:
    """`lanes` numbers, or the first `count` of them and then zeros."""
    kind = ir.VectorType(pointer.type.pointee, lanes)
    address = builder.bitcast(pointer, kind.as_pointer())
    if count is None:
        return builder.load(address, align=1)
    arguments = address, I32(1), first_lanes(builder, count, lanes), kind(None)
    name = f"llvm.masked.load.v{lanes}{kind.element.intrinsic_name}.p0"
    if REGISTER_BYTES == 64 or (has_feature("avx2") and kind.element != ir.IntType(16)):
        return call(builder, name, kind, *arguments)
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed("==", count, I64(lanes))) as (whole, part):
        with whole:  # here a masked load is done lane by lane
            builder.store(builder.load(address, align=1), result)
        with part:
            builder.store(call(builder, name, kind, *arguments), result)
    return builder.load(result)


def store(builder: Any, vector: Any, pointer: Any, count: Any) -> None:
    """All lanes, or the first `count` of them."""
    kind = vector.type
    address = builder.bitcast(pointer, kind.as_pointer())
    if count is None:
        builder.store(vector, address, align=1)
        return
    arguments = vector, address, I32(1), first_lanes(builder, count, kind.count)
    name = f"llvm.masked.store.v{kind.count}{kind.element.intrinsic_name}.p0"
    if REGISTER_BYTES == 64:
        call(builder, name, ir.VoidType(), *arguments)
        return
    with builder.if_else(builder.icmp_signed("==", count, I64(kind.count))) as (whole, part):
        with whole:  # before AVX-512, a masked store is slow
            builder.store(vector, address, align=1)
        with part:
            call(builder, name, ir.VoidType(), *arguments)


def prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


class Words:
    """A vector of uint32, with the operators that a hash needs."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def _apply(self, instruction: Any, other: "Words | int") -> "Words":
        right = other.vector if isinstance(other, Words) else self.vector.type(other)
        return Words(self.builder, instruction(self.vector, right))

    def __add__(self, other: "Words | int") -> "Words":
        return self._apply(self.builder.add, other)

    def __mul__(self, other: "Words | int") -> "Words":
        return self._apply(self.builder.mul, other)

    def __and__(self, other: "Words | int") -> "Words":
        return self._apply(self.builder.and_, other)

    def __xor__(self, other: "Words | int") -> "Words":
        return self._apply(self.builder.xor, other)

    def __rshift__(self, other: "Words | int") -> "Words":
        return self._apply(self.builder.lshr, other)
