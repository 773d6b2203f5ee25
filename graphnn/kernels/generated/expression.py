"""What one edge computes, as a small expression. Each operation and its derivative stand here once.

A value has shape (), (C,) or (H, C). Only `spread` and `sum` change it, at the last axis, and a
truth value is the number 0 or 1.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

Shape = tuple[int, ...]


class Expr:
    """An operation on `operands`, or a leaf with a `detail`. Equal expressions are one object."""

    __slots__ = ("detail", "op", "operands", "shape")

    def __init__(self, op: str, operands: tuple["Expr", ...], shape: Shape, detail: Any) -> None:
        self.op, self.operands, self.shape, self.detail = op, operands, shape, detail

    def __add__(self, other: Any) -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: Any) -> "Expr":
        return apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Expr":
        return apply("sub", other, self)

    def __mul__(self, other: Any) -> "Expr":
        return apply("mul", self, other)

    def __truediv__(self, other: Any) -> "Expr":
        return apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "Expr":
        return apply("div", other, self)

    def __neg__(self) -> "Expr":
        return self * -1.0

    def __gt__(self, other: Any) -> "Expr":
        return apply("gt", self, other)

    def __ge__(self, other: Any) -> "Expr":
        return apply("ge", self, other)

    def __lt__(self, other: Any) -> "Expr":
        return apply("gt", other, self)

    def __le__(self, other: Any) -> "Expr":
        return apply("ge", other, self)

    __radd__, __rmul__ = __add__, __mul__


_make = cache(Expr)


def operand(position: int, shape: Shape) -> Expr:
    """The kernel's argument at `position`."""
    return _make("operand", (), shape, position)


def won(position: int, shape: Shape) -> Expr:
    """Whether the argument at `position`, which holds edge ids, names this edge."""
    return _make("won", (), shape, position)


def spread(x: Any, shape: Shape) -> Expr:
    """`x`, a number or an expression, repeated along new last axes."""
    if not isinstance(x, Expr):
        return _make("constant", (), shape, float(x))
    assert shape[: len(x.shape)] == x.shape
    for size in shape[len(x.shape) :]:
        x = _make("spread", (x,), (*x.shape, size), None)
    return x


def sum_last(x: Expr) -> Expr:
    return _make("sum", (x,), x.shape[:-1], None)


def apply(op: str, *operands: Any) -> Expr:
    shape = max((x.shape for x in operands if isinstance(x, Expr)), key=len)
    return _make(op, tuple(spread(x, shape) for x in operands), shape, None)


def where(condition: Expr, yes: Any, no: Any) -> Expr:
    return apply("where", condition, yes, no)


def _unary(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, x)


exp, log, log1p, sqrt, root = map(_unary, ("exp", "log", "log1p", "sqrt", "root"))
sigmoid, tanh, softplus, absolute = map(_unary, ("sigmoid", "tanh", "softplus", "abs"))
sin, cos, erf, detach = map(_unary, ("sin", "cos", "erf", "detach"))
expm1, inverse_square = map(_unary, ("expm1", "inverse_square"))
quick_exp = _unary("quick_exp")
"""`exp` for a term that is added to 1. A back end may round the smallest results to zero."""


def equal(a: Any, b: Any) -> Expr:
    return apply("eq", a, b)


def sign(x: Expr) -> Expr:
    return (x > 0) - (x < 0)


def _tanh(x: Expr) -> Expr:
    decay, s = quick_exp(absolute(x) * -2.0), x * x
    series = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835)))))
    size = (1 - decay) / (1 + decay)
    return where(s < 0.0025, series, where(x < 0, -size, size))


def _log1p(x: Expr) -> Expr:
    rounded = x + 1  # the quotient undoes that rounding
    exact = where(x > 1, log(rounded), log(rounded) * (x / (rounded - 1)))
    return where(equal(rounded, 1), x, exact)


def _expm1(x: Expr) -> Expr:
    series: Any = 0.0
    for power in range(7, 0, -1):
        series = (series + 1 / math.factorial(power)) * x
    return where(absolute(x) < 1 / 32, series, exp(x) - 1)


def _decay(x: Expr) -> Expr:
    """exp(-|x|), but with a slope at zero."""
    return exp(where(x < 0, x, -x))


def _larger(a: Expr, b: Expr) -> Expr:
    """NaN if either is."""
    return where(equal(b, b), where(a < b, b, a), b)


def _smaller(a: Expr, b: Expr) -> Expr:
    return where(equal(b, b), where(a > b, b, a), b)


def _unless_beaten(g: Expr, own: Expr, other: Expr) -> Expr:
    """The gradient of one operand of a maximum. Equals share it."""
    return where(own < other, 0, where(equal(own, other), g * 0.5, g))


def _clamp_gradients(g: Expr, y: Expr, x: Expr, low: Expr, high: Expr) -> tuple[Expr, ...]:
    return (
        where(x >= low, where(x <= high, g, 0), 0),
        where(x < low, where(low < high, g, 0), 0),
        where(x > high, g, where(low > high, g, 0)),
    )


COMPOSITES: dict[str, Callable[..., Expr]] = {
    "abs": lambda x: where(x > 0, x, 0 - x),  # unlike -x, that is never -0.0
    "maximum": _larger,
    "minimum": _smaller,
    "clamp_min": _larger,
    "clamp_max": _smaller,
    "clamp": lambda x, low, high: _smaller(_larger(x, low), high),
    "inverse_square": lambda x: 1 / (x * x),
    "expm1": _expm1,
    "sigmoid": lambda x: 1 / (1 + quick_exp(-x)),
    "tanh": _tanh,
    "log1p": _log1p,
    "softplus": lambda x: where(x < 0, 0, x) + log1p(_decay(x)),
    "root": sqrt,
    "detach": lambda x: x,
}
"""The values of the operations that no back end needs to know."""

DERIVATIVES: dict[str, Callable[..., tuple[Expr | None, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    # A quotient of zero does not depend on b, even where g / b overflows.
    "div": lambda g, y, a, b: (g / b, -where(equal(y, 0), g, g / b) * y),
    "where": lambda g, y, condition, a, b: (None, where(condition, g, 0), where(condition, 0, g)),
    "spread": lambda g, y, x: (sum_last(g),),
    "sum": lambda g, y, x: (spread(g, x.shape),),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * exp(x),),
    "inverse_square": lambda g, y, x: (g * (-2 / (x * x * x)),),
    "maximum": lambda g, y, a, b: (_unless_beaten(g, a, b), _unless_beaten(g, b, a)),
    "minimum": lambda g, y, a, b: (_unless_beaten(g, b, a), _unless_beaten(g, a, b)),
    "clamp_min": lambda g, y, x, low: (where(x >= low, g, 0), where(x < low, g, 0)),
    "clamp_max": lambda g, y, x, high: (where(x <= high, g, 0), where(x > high, g, 0)),
    "clamp": _clamp_gradients,
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "sqrt": lambda g, y, x: (g / (y * 2),),
    # The square root in a norm, whose slope at zero torch takes to be zero.
    "root": lambda g, y, x: (where(y <= 0, 0, g / (where(y <= 0, 1, y) * 2)),),
    "abs": lambda g, y, x: (g * sign(x),),
    "sigmoid": lambda g, y, x: (g * (y * (1 - y)),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "softplus": lambda g, y, x: (g * (where(x < 0, _decay(x), 1) / (1 + _decay(x))),),
    "sin": lambda g, y, x: (g * cos(x),),
    "cos": lambda g, y, x: (-g * sin(x),),
    "erf": lambda g, y, x: (g * exp(-x * x) * (2 / math.sqrt(math.pi)),),
}
"""From the gradient g of the result y, those of the operands. Other operations have none."""


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Every part of `roots`, each after its operands."""
    found: dict[Expr, None] = {}

    def visit(x: Expr) -> None:
        if x not in found:
            for each in x.operands:
                visit(each)
            found[x] = None

    for x in roots:
        visit(x)
    return list(found)


@cache
def expanded(x: Expr) -> Expr:
    """`x` without composite operations."""
    operands = tuple(map(expanded, x.operands))
    if x.op in COMPOSITES:
        return expanded(COMPOSITES[x.op](*operands))
    return _make(x.op, operands, x.shape, x.detail)


def gradients(seeds: list[tuple[Expr, Expr]]) -> dict[int, Expr]:
    """The gradient of each operand by position, from pairs of an expression and its gradient."""
    found: dict[Expr, Expr] = {}

    def add(x: Expr, grad: Expr | None) -> None:
        if grad is not None:
            found[x] = found[x] + grad if x in found else grad

    for x, grad in seeds:
        add(x, grad)
    for y in reversed(in_order(x for x, _ in seeds)):
        if y in found and y.op in DERIVATIVES:
            parts = DERIVATIVES[y.op](found[y], y, *y.operands)
            for x, part in zip(y.operands, parts, strict=True):
                add(x, part)
    return {x.detail: grad for x, grad in found.items() if x.op == "operand"}
