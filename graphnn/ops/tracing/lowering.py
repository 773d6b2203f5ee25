"""From torch calls to the expression that a kernel evaluates for each edge."""

import math
from collections.abc import Callable
from typing import Any

import torch

from graphnn.kernels.devices import FLOATS
from graphnn.kernels.generated import expression as ex
from graphnn.kernels.generated.expression import Expr, Shape, where
from graphnn.kernels.generated.op import MAX_WIDTH
from graphnn.ops.tracing.splitting import is_one_sided
from graphnn.ops.tracing.terms import EDGE, Slice, Term, call, parts_of

MAX_TERMS = 200


class NotFused(Exception):
    """Names the operation that no kernel has."""


def _clamp(x: Expr, min: Any = None, max: Any = None) -> Expr:
    if min is None:
        return ex.apply("clamp_max", x, max)
    return ex.apply("clamp_min", x, min) if max is None else ex.apply("clamp", x, min, max)


def _power(x: Expr, exponent: Any) -> Expr:
    if exponent in (0.5, -0.5):
        return ex.sqrt(x) if exponent > 0 else 1 / ex.sqrt(x)
    if exponent in (-1, -2):
        return 1 / x if exponent == -1 else ex.inverse_square(x)
    if exponent not in (1, 2, 3, 4):
        raise NotFused("pow, with that exponent,")
    return math.prod([x] * (int(exponent) - 1), start=x)


def _elu(x: Expr, alpha: Any = 1.0, inplace: bool = False) -> Expr:
    return where(x > 0, x, ex.expm1(where(x > 0, 0, x)) * alpha)


def _gelu(x: Expr, approximate: str = "none") -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (1 + ex.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + ex.erf(x * math.sqrt(0.5)))


def _hardtanh(x: Expr, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False) -> Expr:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def _activation(value: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    return lambda x, inplace=False: value(x)


_BY_NAMES: dict[str, Callable[..., Any]] = {
    "add radd": lambda a, b, alpha=None: a + (b if alpha is None else b * alpha),
    "sub subtract": lambda a, b, alpha=None: a - (b if alpha is None else b * alpha),
    "rsub": lambda a, b: b - a,
    "mul rmul multiply and": lambda a, b: a * b,
    "div truediv divide true_divide": lambda a, b: a / b,
    "rdiv rtruediv": lambda a, b: b / a,
    "neg negative": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "pow": _power,
    "rsqrt": lambda x: 1 / ex.sqrt(x),
    **{name: getattr(ex, name) for name in "exp log log1p sqrt sin cos erf sign detach".split()},
    "abs absolute": ex.absolute,
    "sigmoid": ex.sigmoid,
    "tanh": ex.tanh,
    "clone contiguous": lambda x: x,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "eq": ex.equal,
    "ne": lambda a, b: 1 - ex.equal(a, b),
    "or": lambda a, b: a + b > 0,
    "invert": lambda x: 1 - x,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "clamp clip clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "maximum": lambda a, b: ex.apply("maximum", a, b),
    "minimum": lambda a, b: ex.apply("minimum", a, b),
    "relu": _activation(lambda x: where(x <= 0, 0, x)),
    "relu6": _activation(lambda x: _hardtanh(x, 0, 6)),
    "hardtanh": _hardtanh,
    "leaky_relu": lambda x, negative_slope=0.01, inplace=False: where(x > 0, x, x * negative_slope),
    "elu": _elu,
    "selu": _activation(lambda x: _elu(x, 1.6732632423543772) * 1.0507009873554805),
    "gelu": _gelu,
    "silu": _activation(lambda x: x * ex.sigmoid(x)),
    "mish": _activation(lambda x: x * ex.tanh(ex.softplus(x))),
    "softsign": lambda x: x / (1 + ex.absolute(x)),
    "log_sigmoid": lambda x: -ex.softplus(-x),
    "softplus": lambda x, beta=None, threshold=20: (
        where(x > threshold, x, ex.softplus(x))
        if beta is None
        else where(x * beta > threshold, x, ex.softplus(x * beta) / beta)
    ),
}
_POINTWISE = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}
_VIEWS = ("reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "getitem")
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda x, total, dim=None, keepdim=False: (total(x), dim),
    "mean": lambda x, total, dim=None, keepdim=False: (
        total(x) / total(ex.spread(1, x.shape)),
        dim,
    ),
    "norm": lambda x, total, p=2, dim=None, keepdim=False, dtype=None: (_norm(x, total, p), dim),
    "linalg_norm": lambda x, total, ord=2, dim=None, keepdim=False: (_norm(x, total, ord), dim),
}
_REDUCTIONS["linalg_vector_norm"] = _REDUCTIONS["linalg_norm"]


def _norm(x: Expr, total: Callable[[Expr], Expr], order: Any) -> Expr:
    if order not in (1, 2, "fro", None):
        raise NotFused("a norm of that order")
    is_one_number = total(x) is x  # whose square could leave the range
    return total(ex.absolute(x)) if order == 1 or is_one_number else ex.root(total(x * x))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _only_slices(index: Any) -> bool:
    """Whether an index keeps the order of what it picks, unlike (1, 0) or a tensor."""
    items = index if type(index) is tuple else (index,)
    return all(item is None or item is ... or type(item) in (int, Slice) for item in items)


def _outgrows_its_inputs(term: Term) -> bool:
    inputs = [each for each in parts_of(term) if each.side and each.function is None]
    return math.prod(term.shape) > max(math.prod(each.shape) for each in inputs)


class Lowering:
    """`leaves` are the one-sided terms that the kernel reads, with any shape to expand to."""

    def __init__(self) -> None:
        self.leaves: dict[tuple[Term, Shape | None], int] = {}
        self._found: dict[Term, Expr] = {}

    def __call__(self, term: Term) -> Expr:
        if not is_one_sided(term):
            return self._inside(term)
        if term.side == EDGE and _outgrows_its_inputs(term):  # better not stored, if possible
            before = dict(self.leaves), dict(self._found)
            try:
                return self._inside(term)
            except NotFused:
                self.leaves, self._found = before
        return self._leaf(term, term.shape)

    def _inside(self, term: Term) -> Expr:
        if term not in self._found:
            if term.dtype not in (*FLOATS, torch.bool) or len(self._found) > MAX_TERMS:
                raise NotFused(term.name)
            try:
                self._found[term] = self._lower(term)
            except TypeError:  # an argument that the rule does not have
                raise NotFused(f"{term.name}, with those arguments,") from None
        return self._found[term]

    def root(self, term: Term) -> Expr:
        """A result may have any shape that has the same numbers in the same order."""
        while not is_one_sided(term) and term.name in _VIEWS[:-1]:
            term = term.args[0]
        return self(term)

    def _leaf(self, term: Term, shape: Any) -> Expr:
        size = () if shape is None else squeezed(shape)
        if shape is not None and term.dtype not in (*FLOATS, torch.bool):
            raise NotFused(f"arithmetic on {term.dtype}")
        if len(size) > 2 or math.prod(size) > MAX_WIDTH:
            raise NotFused(f"a row of shape {list(shape)}")
        position = self.leaves.setdefault(
            (term, None if shape == term.shape else shape), len(self.leaves)
        )
        return ex.operand(position, size)

    def _broadcast(self, term: Term, shape: Shape) -> Expr:
        if term.shape is None:
            return ex.spread(self(term), squeezed(shape))
        aligned = (*[1] * len(shape), *term.shape)[len(term.shape) :]
        kept = [own for own, size in zip(aligned, shape, strict=True) if size != 1]
        if squeezed(tuple(kept)) == tuple(kept[: len(squeezed(aligned))]) and len(kept) < 3:
            return ex.spread(self(term), squeezed(shape))
        if is_one_sided(term):
            return self._leaf(term, shape)
        raise NotFused(f"broadcasting {list(term.shape)} to {list(shape)}")

    def _lower(self, term: Term) -> Expr:
        name, first = term.name, term.args[0] if term.args else None
        if name in _VIEWS and type(first) is Term and type(first.dtype) is not tuple:
            is_same = squeezed(first.shape) == squeezed(term.shape)
            if is_same and (name != "getitem" or _only_slices(term.args[1])):
                return self(first)
        elif name in _REDUCTIONS and len(term.operands()) == 1 and type(first) is Term:
            return self._reduce(term, first)
        elif name == "where" or name in _POINTWISE:
            rule = _POINTWISE.get(name, where)
            if term.function is torch.Tensor.where:
                rule = lambda x, condition, other: where(condition, x, other)  # noqa: E731
            if term.dtype != torch.bool or name not in ("add", "radd"):
                return call(rule, term.args, term.kwargs, lambda x: self._broadcast(x, term.shape))
        raise NotFused(name)

    def _reduce(self, term: Term, x: Term) -> Expr:
        def total(value: Expr) -> Expr:
            while len(value.shape) > len(squeezed(term.shape)):
                value = ex.sum_last(value)
            return value

        value, dim = _REDUCTIONS[term.name](self(x), total, *term.args[1:], **dict(term.kwargs))
        axes = {axis % (len(x.shape) + 1) - 1 for axis in (dim if type(dim) is tuple else [dim])}
        is_matrix_norm = term.name == "linalg_norm" and len(axes) > 1
        if is_matrix_norm or any(
            n > 1 for a, n in enumerate(x.shape) if a > min(axes) and a not in axes
        ):
            raise NotFused(f"{term.name} over an inner axis")
        return value
