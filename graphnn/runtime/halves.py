"""LLVM code between registers of float32 and the bits of 16-bit floats.

Narrowing rounds to the nearest, and ties to even, as torch does.
"""

from typing import Any

from llvmlite import ir

from graphnn.runtime.processor import CONVERTS_FLOAT16

# float16 has 13 bits less of mantissa than float32, and an exponent that is biased by 112 less.
_DROPPED_BITS = 13
_BIAS_GAP = 112 << 23
_SIGN_16, _SMALLEST_NORMAL_16, _INFINITY_16, _NAN_16 = 0x8000, 0x0400, 0x7C00, 0x7E00
_SIGN_32, _INFINITY_32 = 0x80000000, 0x7F800000
_NAN_BFLOAT16 = 0x7FC0


def widen_bfloat16(builder: Any, stored: Any) -> Any:
    words, floats = _like(stored, ir.IntType(32)), _like(stored, ir.FloatType())
    return builder.bitcast(builder.shl(builder.zext(stored, words), words(16)), floats)


def narrow_bfloat16(builder: Any, value: Any) -> Any:
    words = _like(value, ir.IntType(32))
    rounded = _without_low_bits(builder, builder.bitcast(value, words), 16)
    is_nan = builder.fcmp_unordered("uno", value, value)
    bits = builder.select(is_nan, words(_NAN_BFLOAT16), rounded)
    return builder.trunc(bits, _like(value, ir.IntType(16)))


def widen_float16(builder: Any, stored: Any) -> Any:
    words, floats = _like(stored, ir.IntType(32)), _like(stored, ir.FloatType())
    if CONVERTS_FLOAT16:
        return builder.fpext(builder.bitcast(stored, _like(stored, ir.HalfType())), floats)
    bits = builder.zext(stored, words)
    sign, size = builder.and_(bits, words(_SIGN_16)), builder.and_(bits, words(_SIGN_16 - 1))
    shifted = builder.shl(size, words(_DROPPED_BITS))
    normal = builder.add(shifted, words(_BIAS_GAP))
    not_finite = builder.or_(shifted, words(_INFINITY_32))
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, floats), floats(2.0**-24)), words)
    is_finite = builder.icmp_signed("<", size, words(_INFINITY_16))
    is_subnormal = builder.icmp_signed("<", size, words(_SMALLEST_NORMAL_16))
    wide = builder.select(is_subnormal, subnormal, builder.select(is_finite, normal, not_finite))
    return builder.bitcast(builder.or_(wide, builder.shl(sign, words(16))), floats)


def narrow_float16(builder: Any, value: Any) -> Any:
    halves, words = _like(value, ir.IntType(16)), _like(value, ir.IntType(32))
    if CONVERTS_FLOAT16:
        return builder.bitcast(builder.fptrunc(value, _like(value, ir.HalfType())), halves)
    floats, bits = value.type, builder.bitcast(value, words)
    sign = builder.and_(builder.lshr(bits, words(16)), words(_SIGN_16))
    size_bits = builder.and_(bits, words(_SIGN_32 - 1))
    size = builder.bitcast(size_bits, floats)
    normal = _without_low_bits(builder, builder.sub(size_bits, words(_BIAS_GAP)), _DROPPED_BITS)
    # Just above 0.5, float32 has the spacing of float16's subnormals, so adding does the rounding.
    lifted = builder.bitcast(builder.fadd(size, floats(0.5)), words)
    subnormal = builder.sub(lifted, builder.bitcast(floats(0.5), words))
    narrow = builder.select(builder.fcmp_ordered("<", size, floats(2.0**-14)), subnormal, normal)
    overflows = builder.fcmp_ordered(">=", size, floats(2.0**16))
    narrow = builder.select(overflows, words(_INFINITY_16), narrow)
    narrow = builder.select(builder.fcmp_unordered("uno", size, size), words(_NAN_16), narrow)
    return builder.trunc(builder.or_(narrow, sign), halves)


def _like(register: Any, element: Any) -> Any:
    """The type with as many lanes. Calling it with a number gives that in every lane."""
    return ir.VectorType(element, register.type.count)


def _without_low_bits(builder: Any, bits: Any, count: int) -> Any:
    """`bits >> count`, rounded."""
    words = bits.type
    is_odd = builder.and_(builder.lshr(bits, words(count)), words(1))
    under_half = words((1 << (count - 1)) - 1)
    return builder.lshr(builder.add(builder.add(bits, is_odd), under_half), words(count))
