"""From torch calls to the expression that a kernel evaluates for each edge."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from graphnn.kernels.devices import FLOATS
from graphnn.kernels.program import expression as ex
from graphnn.kernels.program import operations as op
from graphnn.kernels.program import program
from graphnn.kernels.program.expression import Expr, Shape, where
from graphnn.kernels.program.program import Input
from graphnn.ops.tracing.joins import is_one_sided
from graphnn.ops.tracing.splitting import retyped
from graphnn.ops.tracing.terms import DST, EDGE, SRC, NotFused, Slice, Term, call, parts_of

MAX_TERMS = 200
_SIDES = {SRC: program.SOURCE, DST: program.TARGET, EDGE: program.EDGE, 0: program.SHARED}
_SHARING_TIES = {"clamp_min": "maximum", "clamp_max": "minimum", "clamp": "sharing_clamp"}


def _clamp(x: Expr, min: Any = None, max: Any = None, *, by_numbers: bool) -> Expr:
    """The slope at a bound is torch's: 1 before 2.14, and since then 0, or 1/2 at a tensor."""
    bounds = [bound for bound in (min, max) if bound is not None]
    name = "clamp_max" if min is None else "clamp_min" if max is None else "clamp"
    if torch.__version__ < "2.14":
        return ex.apply(name, x, *bounds)
    if not by_numbers:
        return ex.apply(_SHARING_TIES[name], x, *bounds)
    bounded = op.detach(ex.apply(name, x, *bounds))
    unless_high = x if max is None else where(x < max, x, bounded)
    return unless_high if min is None else where(x > min, unless_high, bounded)


def _power(x: Expr, exponent: Any) -> Expr:
    if exponent in (0.5, -0.5):
        return op.sqrt(x) if exponent > 0 else 1 / op.sqrt(x)
    if exponent in (-1, -2):
        return 1 / x if exponent == -1 else op.inverse_square(x)
    if exponent not in (1, 2, 3, 4):
        raise NotFused("pow, with that exponent,")
    return math.prod([x] * (int(exponent) - 1), start=x)


def _elu(x: Expr, alpha: Any = 1.0, inplace: bool = False) -> Expr:
    curve = where(ex.equal(x, 0), x, op.expm1(where(x > 0, 0, x)))  # torch's is straight at 0
    return where(x > 0, x, curve * alpha)


def _gelu(x: Expr, approximate: str = "none") -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (1 + op.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + op.erf(x * math.sqrt(0.5)))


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
    "rsqrt": lambda x: 1 / op.sqrt(x),
    **{name: getattr(op, name) for name in "exp log log1p sqrt sin cos erf sign detach".split()},
    "abs absolute": op.absolute,
    "sigmoid": op.sigmoid,
    "tanh": op.tanh,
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
    "clamp_max": lambda x, max, by_numbers: _clamp(x, None, max, by_numbers=by_numbers),
    "maximum": lambda a, b: ex.apply("maximum", a, b),
    "minimum": lambda a, b: ex.apply("minimum", a, b),
    "relu": _activation(lambda x: where(x <= 0, 0, x)),
    "relu6": _activation(lambda x: _hardtanh(x, 0, 6)),
    "hardtanh": _hardtanh,
    "leaky_relu": lambda x, negative_slope=0.01, inplace=False: x * where(x > 0, 1, negative_slope),
    "elu": _elu,
    "selu": _activation(lambda x: _elu(x, 1.6732632423543772) * 1.0507009873554805),
    "gelu": _gelu,
    "silu": _activation(lambda x: x * op.sigmoid(x)),
    "mish": _activation(lambda x: x * op.tanh(op.softplus(x))),
    "softsign": lambda x: x / (1 + op.absolute(x)),
    "log_sigmoid": lambda x: -op.softplus(-x),
    "softplus": lambda x, beta=None, threshold=20: (
        where(x > threshold, x, op.softplus(x))
        if beta is None
        else where(x * beta > threshold, x, op.softplus(x * beta) / beta)
    ),
}
POINTWISE = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}
_VIEWS = ("reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "getitem")
_CASTS = ("to", "type_as", "float", "double", "half", "bfloat16")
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
    return total(op.absolute(x)) if order == 1 or is_one_number else op.root(total(x * x))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _only_slices(index: Any) -> bool:
    """Whether an index keeps the order of what it picks, unlike (1, 0) or a tensor."""
    items = index if type(index) is tuple else (index,)
    return all(item is None or item is ... or type(item) in (int, Slice) for item in items)


def _outgrows_its_inputs(term: Term) -> bool:
    inputs = [each for each in parts_of(term) if each.side and each.function is None]
    return math.prod(term.shape) > max(math.prod(each.shape) for each in inputs)


def _holds(wide: torch.dtype, other: torch.dtype) -> bool:
    return torch.promote_types(wide, other) == wide


def only_relabels(term: Term, may_narrow: bool) -> bool:
    """Whether `term` has the numbers of its first argument, in the same order."""
    first = term.args[0] if term.args else None
    if type(first) is not Term or type(first.dtype) is tuple or first.shape is None:
        return False
    if term.name in _CASTS and first.dtype in FLOATS and term.dtype in FLOATS:
        return may_narrow or _holds(term.dtype, first.dtype)
    if term.name in _VIEWS and math.prod(first.shape) == math.prod(term.shape):
        return term.name != "getitem" or _only_slices(term.args[1])
    return term.function is retyped


class Leaf(NamedTuple):
    """A one-sided term that the kernel reads."""

    term: Term
    shape: Shape | None  # as the kernel sees it
    is_expanded: bool  # whether torch must first broadcast it to that shape

    def is_input(self) -> bool:
        """Whether the kernel can take one of the trace's inputs as it is."""
        term = self.term
        is_readable = term.dtype is float or (term.dtype in FLOATS and (term.side or term.shape))
        return term.function is None and bool(is_readable) and not self.is_expanded


class Lowering:
    def __init__(self, dtype: torch.dtype, hoists: bool = True) -> None:
        self.dtype = dtype
        self.hoists = hoists  # whether work on one end of an edge is done ahead, once per node
        self.leaves: dict[Leaf, int] = {}
        self.inputs: list[Input] = []  # the layout of each leaf
        self._found: dict[Term, Expr] = {}

    def read(self, term: Term, flat: bool = False) -> Expr:
        """If `flat`, it is a result: it may have any shape, and is rounded when it is stored."""
        stored = term.dtype
        while flat and only_relabels(term, may_narrow=_holds(term.dtype, stored)):
            term = term.args[0]
        stays = not self.hoists and term.side and term.function is not None
        if stays or not is_one_sided(term):
            return self._inside(term)
        if term.side == EDGE and _outgrows_its_inputs(term):  # better not stored, if possible
            leaves, found = dict(self.leaves), dict(self._found)
            try:
                return self._inside(term)
            except NotFused:
                self.leaves, self._found = leaves, found
                del self.inputs[len(leaves) :]
        return self._leaf(term, term.shape)

    def side_of(self, term: Term) -> str:
        return _SIDES[term.side]

    def _inside(self, term: Term) -> Expr:
        if term not in self._found:
            if term.dtype not in (*FLOATS, torch.bool) or len(self._found) > MAX_TERMS:
                raise NotFused(term.name)
            try:
                self._found[term] = self._lower(term)
            except TypeError:  # an argument that the rule does not have
                raise NotFused(f"{term.name}, with those arguments,") from None
        return self._found[term]

    def _leaf(self, term: Term, shape: Shape | None) -> Expr:
        is_expanded = shape != term.shape
        while not is_expanded and only_relabels(term, may_narrow=False):
            term = term.args[0]
        return self._input(term, shape, is_expanded)

    def _input(self, term: Term, shape: Shape | None, is_expanded: bool) -> Expr:
        if shape is None:
            layout = Input(program.NUMBER, (), self.dtype)
        elif term.dtype not in (*FLOATS, torch.bool):
            raise NotFused(f"arithmetic on {term.dtype}")
        elif 0 in shape:
            raise NotFused("an empty row")
        else:
            dtype = term.dtype if term.dtype in FLOATS else self.dtype
            layout = Input(self.side_of(term), shape if is_expanded else term.shape, dtype)
        leaf = Leaf(term, shape, is_expanded)
        if leaf not in self.leaves:
            self.leaves[leaf] = len(self.inputs)
            self.inputs.append(layout)
        return ex.operand(self.leaves[leaf], squeezed(shape or ()))

    def _broadcast(self, term: Term, shape: Shape) -> Expr:
        if term.shape is None:
            return ex.spread(self.read(term), squeezed(shape))
        aligned = (*[1] * len(shape), *term.shape)[len(term.shape) :]
        kept = [own for own, size in zip(aligned, shape, strict=True) if size != 1]
        if squeezed(tuple(kept)) == tuple(kept[: len(squeezed(aligned))]):
            return ex.spread(self.read(term), squeezed(shape))
        if is_one_sided(term):
            return self._leaf(term, shape)
        raise NotFused(f"broadcasting {list(term.shape)} to {list(shape)}")

    def _lower(self, term: Term) -> Expr:
        name, first = term.name, term.args[0] if term.args else None
        if only_relabels(term, may_narrow=False):
            return self._reshaped(self.read(term.args[0]), term)
        elif name in _REDUCTIONS and len(term.operands()) == 1 and type(first) is Term:
            return self._reduce(term, first)
        elif name == "where" or name in POINTWISE:
            rule = POINTWISE.get(name, where)
            if term.function is torch.Tensor.where:
                rule = lambda x, condition, other: where(condition, x, other)  # noqa: E731
            elif name.startswith(("clamp", "clip")):
                rule = partial(rule, by_numbers=any(x.shape is None for x in term.operands()))
            if term.dtype != torch.bool or name not in ("add", "radd"):
                return call(rule, term.args, term.kwargs, lambda x: self._broadcast(x, term.shape))
        raise NotFused(name)

    def _reshaped(self, value: Expr, view: Term) -> Expr:
        """Pointwise operations are done in the shape of `view`, on inputs that are read in it."""
        shape, leaves = squeezed(view.shape), list(self.leaves)

        @cache
        def reshape(x: Expr) -> Expr:
            if x.op == "operand" and not leaves[x.detail].is_expanded:
                return self._input(leaves[x.detail].term, view.shape, is_expanded=False)
            if x.op == "spread" and not x.operands[0].shape:
                return ex.spread(x.operands[0], shape)
            if x.op in ("operand", "spread", "sum"):
                raise NotFused(f"{view.name} of a value that was broadcast or summed")
            return ex.rebuilt(x, tuple(map(reshape, x.operands)), shape)

        return value if value.shape == shape else reshape(value)

    def _reduce(self, term: Term, x: Term) -> Expr:
        def total(value: Expr) -> Expr:
            return ex.sum_to(value, value.shape[: len(squeezed(term.shape))])

        value, dim = _REDUCTIONS[term.name](
            self.read(x), total, *term.args[1:], **dict(term.kwargs)
        )
        axes = {axis % (len(x.shape) + 1) - 1 for axis in (dim if type(dim) is tuple else [dim])}
        is_matrix_norm = term.name == "linalg_norm" and len(axes) > 1
        if is_matrix_norm or any(
            n > 1 for a, n in enumerate(x.shape) if a > min(axes) and a not in axes
        ):
            raise NotFused(f"{term.name} over an inner axis")
        return value
