"""Each operation's value and derivative, once for every back end."""

import math
from collections.abc import Callable
from typing import Any

from graphnn.kernels.program.expression import (
    Expr,
    apply,
    equal,
    in_order,
    operand,
    rebuilt,
    rewriter,
    spread,
    sum_to,
    unary,
    where,
)

ELEMENTARY = ("exp", "quick_exp", "exp_of_negative", "log", "sqrt", "sin", "cos", "erf")
"""The functions that a back end has. Its two other forms of `exp` may round the least to zero."""

exp, quick_exp, exp_of_negative, log, sqrt, sin, cos, erf = map(unary, ELEMENTARY)
sigmoid, tanh, softplus, absolute = map(unary, ("sigmoid", "tanh", "softplus", "abs"))
log1p, expm1, inverse_square = map(unary, ("log1p", "expm1", "inverse_square"))
root, detach = map(unary, ("root", "detach"))


def beside_peak(score: Expr, peak: Expr) -> Expr:
    """exp(score - peak), for a constant peak that no score is above."""
    return apply("beside_peak", score, peak)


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


def _beside_peak(score: Expr, peak: Expr) -> Expr:
    """A score that is computed again may pass its peak by a rounding. Infinity gives NaN."""
    return exp_of_negative(where(score >= peak, score * 0, score - peak))


def _decay(x: Expr) -> Expr:
    """exp(-|x|), but with a slope at zero."""
    return exp(where(x < 0, x, -x))


def _larger(a: Expr, b: Expr) -> Expr:
    """NaN if either is."""
    return where(equal(b, b), where(a < b, b, a), b)


def _smaller(a: Expr, b: Expr) -> Expr:
    return where(equal(b, b), where(a > b, b, a), b)


def _clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    return _smaller(_larger(x, low), high)


def _unless_beaten(g: Expr, own: Expr, other: Expr) -> Expr:
    """The gradient of one operand of a maximum. Equals share it."""
    return where(own < other, 0, where(equal(own, other), g * 0.5, g))


def _clamp_gradients(g: Expr, y: Expr, x: Expr, low: Expr, high: Expr) -> tuple[Expr, ...]:
    return (
        where(x >= low, where(x <= high, g, 0), 0),
        where(x < low, where(low < high, g, 0), 0),
        where(x > high, g, where(low > high, g, 0)),
    )


def _sharing_clamp_gradients(g: Expr, y: Expr, x: Expr, low: Expr, high: Expr) -> tuple[Expr, ...]:
    """As `_clamp_gradients`, but a value at one of its bounds shares the gradient with it."""
    half, unless_crossed = where(low < high, g * 0.5, 0), where(low <= high, g, 0)
    is_outside, is_at_a_bound = (x < low) + (x > high) > 0, equal(x, low) + equal(x, high) > 0
    to_low, to_high = where(equal(x, low), half, 0), where(equal(x, high), half, 0)
    return (
        where(is_outside, 0, where(is_at_a_bound, g - half, g)),
        where(x < low, unless_crossed, to_low),
        where(low > high, g, where(x > high, unless_crossed, to_high)),
    )


COMPOSITES: dict[str, Callable[..., Expr]] = {
    "abs": lambda x: where(x > 0, x, 0 - x),  # unlike -x, that is never -0.0
    "maximum": _larger,
    "minimum": _smaller,
    "clamp_min": _larger,
    "clamp_max": _smaller,
    "clamp": _clamp,
    "sharing_clamp": _clamp,
    "inverse_square": lambda x: 1 / (x * x),
    "expm1": _expm1,
    "beside_peak": _beside_peak,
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
    "spread": lambda g, y, x: (sum_to(g, x.shape),),
    "sum": lambda g, y, x: (spread(g, x.shape),),
    "exp": lambda g, y, x: (g * y,),
    "beside_peak": lambda g, y, score, peak: (g * y, None),
    "expm1": lambda g, y, x: (g * exp(x),),
    "inverse_square": lambda g, y, x: (g * (-2 / (x * x * x)),),
    "maximum": lambda g, y, a, b: (_unless_beaten(g, a, b), _unless_beaten(g, b, a)),
    "minimum": lambda g, y, a, b: (_unless_beaten(g, b, a), _unless_beaten(g, a, b)),
    "clamp_min": lambda g, y, x, low: (where(x >= low, g, 0), where(x < low, g, 0)),
    "clamp_max": lambda g, y, x, high: (where(x <= high, g, 0), where(x > high, g, 0)),
    "clamp": _clamp_gradients,
    "sharing_clamp": _sharing_clamp_gradients,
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


def _expand(x: Expr, operands: tuple[Expr, ...]) -> Expr:
    return expanded(COMPOSITES[x.op](*operands)) if x.op in COMPOSITES else rebuilt(x, operands)


expanded = rewriter(_expand)
"""An expression without composite operations."""


def _add(found: dict[Expr, Expr], x: Expr, part: Expr | None) -> None:
    if part is not None:
        found[x] = found[x] + part if x in found else part


def gradients(seeds: list[tuple[Expr, Expr]]) -> dict[int, Expr]:
    """The gradient of each input by position, from pairs of an expression and its gradient."""
    found: dict[Expr, Expr] = {}
    for x, grad in seeds:
        _add(found, x, grad)
    for y in reversed(in_order(x for x, _ in seeds)):
        if y in found and y.op in DERIVATIVES:
            parts = DERIVATIVES[y.op](found[y], y, *y.operands)
            for x, part in zip(y.operands, parts, strict=True):
                _add(found, x, part)
    return {x.detail: grad for x, grad in found.items() if x.op == "operand"}


def tangent(root: Expr, given: dict[int, int]) -> Expr:
    """The change in `root`, where the input at `given[p]` is the change in the input at `p`."""
    found: dict[Expr, Expr] = {}
    for y in in_order([root]):
        if y.op == "operand" and y.detail in given:
            found[y] = operand(given[y.detail], y.shape)
        for at, x in enumerate(y.operands):
            if x in found and y.op in ("spread", "sum"):
                found[y] = rebuilt(y, (found[x],))
            elif x in found and y.op in DERIVATIVES:  # pointwise, so one rule serves both ways
                _add(found, y, DERIVATIVES[y.op](found[x], y, *y.operands)[at])
    return found.get(root) or spread(0, root.shape)
