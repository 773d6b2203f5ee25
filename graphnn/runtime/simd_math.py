"""Elementary functions, as LLVM code on vectors."""

import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from graphnn.runtime.simd import FUSE, constant

_FORMATS = {32: (23, 127), 64: (52, 1023)}  # the bits of the mantissa, and the exponent's bias
_ERF_TAIL = [0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
_ERF_SERIES = [
    (-1) ** n * 2 / (math.sqrt(math.pi) * math.factorial(n) * (2 * n + 1)) for n in range(8)
]


def _split_exp(builder: Any, x: Any, bits: int, offset: int, gain: int = 1) -> tuple[Any, Any]:
    """gain exp(x) / 2^n by a Taylor series, to rounding error; and words ending in n + offset."""
    mantissa, degree = _FORMATS[bits][0], 7 if bits == 32 else 15
    ln2_high, ln2_low = 0.693145751953125, 1.4286068203094173e-06

    def multiply_add(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=FUSE), c, flags=FUSE)

    # Adding this leaves round(x / ln 2) + offset in the low bits of the sum.
    shift = constant(x.type, 1.5 * 2.0**mantissa + offset)
    shifted = multiply_add(x, constant(x.type, 1 / math.log(2)), shift)
    n = builder.fsub(shifted, shift)
    rest = multiply_add(n, constant(x.type, -ln2_high), x)
    rest = multiply_add(n, constant(x.type, -ln2_low), rest)
    # Estrin's scheme: pairs of terms are joined in rounds, so few steps wait on each other.
    terms = [constant(x.type, gain / math.factorial(power)) for power in range(degree + 1)]
    while len(terms) > 1:
        terms = [
            multiply_add(high, rest, low) for low, high in zip(terms[::2], terms[1::2], strict=True)
        ]
        rest = builder.fmul(rest, rest)
    return terms[0], builder.bitcast(shifted, ir.VectorType(ir.IntType(bits), x.type.count))


def _scaled(builder: Any, x: Any, biased_exponent: Any, bits: int) -> Any:
    power = builder.shl(biased_exponent, constant(biased_exponent.type, _FORMATS[bits][0]))
    return builder.fmul(x, builder.bitcast(power, x.type))


def _exp_of_negative(builder: Any, x: Any, bits: int) -> Any:
    """`_quick_exp`, short of where it overflows."""
    bias = _FORMATS[bits][1]
    # Twice 2^(n - 1), since the largest results have an n with no power of its own.
    series, exponent = _split_exp(builder, x, bits, bias - 1, gain=2)
    underflows = builder.fcmp_ordered("<", x, constant(x.type, (2 - bias) * math.log(2)))
    return builder.select(underflows, x.type(None), _scaled(builder, series, exponent, bits))


def _quick_exp(builder: Any, x: Any, bits: int) -> Any:
    """The smallest results are zero. That is no loss in a sum that also has a 1."""
    limit = constant(x.type, (_FORMATS[bits][1] + 2) * math.log(2))
    value = _exp_of_negative(builder, x, bits)
    return builder.select(builder.fcmp_ordered(">", x, limit), constant(x.type, math.inf), value)


def _exp(builder: Any, x: Any, bits: int) -> Any:
    """2^n may not exist at the ends of the range, so it is applied in two halves."""
    mantissa, bias = _FORMATS[bits]
    series, exponents = _split_exp(builder, x, bits, 2 * bias)
    half = builder.lshr(exponents, constant(exponents.type, 1))
    value = _scaled(builder, series, half, bits)
    value = _scaled(builder, value, builder.sub(exponents, half), bits)
    limit = (bias + mantissa + 1) * math.log(2)  # past it, either way, all is zero or infinite
    underflows = builder.fcmp_ordered("<", x, constant(x.type, -limit))
    overflows = builder.fcmp_ordered(">", x, constant(x.type, limit))
    value = builder.select(underflows, x.type(None), value)
    return builder.select(overflows, constant(x.type, math.inf), value)


def _log(builder: Any, x: Any, bits: int) -> Any:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), for x = 2^n m with m within a factor sqrt(2) of 1."""
    (mantissa, bias), terms = _FORMATS[bits], 5 if bits == 32 else 11
    words = ir.VectorType(ir.IntType(bits), x.type.count)

    def number(value: float) -> Any:
        return constant(x.type, value)

    is_tiny = builder.fcmp_ordered("<", x, number(2.0 ** (1 - bias)))
    normal = builder.select(is_tiny, builder.fmul(x, number(2.0**mantissa)), x)
    least = constant(words, ((bias - 1) << mantissa) + int((math.sqrt(2) - 1) * 2**mantissa))
    above = builder.sub(builder.bitcast(normal, words), least)
    n = builder.sitofp(builder.ashr(above, constant(words, mantissa)), x.type)
    n = builder.select(is_tiny, builder.fsub(n, number(mantissa)), n)
    fraction = builder.and_(above, constant(words, (1 << mantissa) - 1))
    m = builder.bitcast(builder.add(fraction, least), x.type)
    s = builder.fdiv(builder.fsub(m, number(1)), builder.fadd(m, number(1)))
    square, series = builder.fmul(s, s), number(2 / (2 * terms - 1))
    for term in reversed(range(terms - 1)):
        product = builder.fmul(series, square, flags=FUSE)
        series = builder.fadd(product, number(2 / (2 * term + 1)), flags=FUSE)
    value = builder.fadd(builder.fmul(n, number(math.log(2))), builder.fmul(series, s))
    is_zero = builder.fcmp_ordered("==", x, number(0))
    value = builder.select(builder.fcmp_ordered("==", x, number(math.inf)), x, value)
    outside = builder.select(is_zero, number(-math.inf), number(math.nan))
    return builder.select(builder.fcmp_ordered(">", x, number(0)), value, outside)


def _erf(builder: Any, x: Any, bits: int) -> Any:
    """In 32 bits, a Taylor series near zero and else 7.1.26 of Abramowitz and Stegun."""
    if bits == 64:
        return _from_library("erf")(builder, x, bits)

    def polynomial(coefficients: list[float], t: Any) -> Any:
        total = constant(x.type, coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            product = builder.fmul(total, t, flags=FUSE)
            total = builder.fadd(product, constant(x.type, coefficient), flags=FUSE)
        return total

    one, square = constant(x.type, 1.0), builder.fmul(x, x)
    is_negative = builder.fcmp_ordered("<", x, x.type(None))
    size = builder.select(is_negative, builder.fneg(x), x)
    tail = polynomial(_ERF_TAIL, builder.fdiv(one, polynomial([1.0, 0.3275911], size)))
    far = builder.fsub(one, builder.fmul(tail, _exp_of_negative(builder, builder.fneg(square), 32)))
    near = builder.fmul(x, polynomial(_ERF_SERIES, square))
    is_near = builder.fcmp_ordered("<", square, constant(x.type, 0.5))
    return builder.select(is_near, near, builder.select(is_negative, builder.fneg(far), far))


def _sqrt(builder: Any, x: Any, bits: int) -> Any:
    kind, name = ir.FunctionType(x.type, [x.type]), f"llvm.sqrt.v{x.type.count}f{bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])


def _from_library(name: str) -> Any:
    """The C library's function, lane by lane."""

    def apply(builder: Any, x: Any, bits: int) -> Any:
        kind = ir.FunctionType(x.type.element, [x.type.element])
        function = cgutils.get_or_insert_function(builder.module, kind, name + "f" * (bits == 32))
        for lane in map(ir.IntType(32), range(x.type.count)):
            value = builder.call(function, [builder.extract_element(x, lane)])
            x = builder.insert_element(x, value, lane)
        return x

    return apply


FUNCTIONS = {
    "exp": _exp,
    "quick_exp": _quick_exp,
    "exp_of_negative": _exp_of_negative,
    "log": _log,
    "sqrt": _sqrt,
    "erf": _erf,
    **{name: _from_library(name) for name in ("sin", "cos")},
}
"""Each takes a builder, a vector, and the bits in one of its numbers."""
