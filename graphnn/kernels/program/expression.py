"""What one edge or one target computes, as a small expression.

Only `spread` and `sum_to` change a value's shape, and only at its last axes. A value is a number
or an edge's id. A truth value is the number 0 or 1.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

Shape = tuple[int, ...]
NO_EDGE = 2**31 - 1
COMPARISONS = {"gt": ">", "ge": ">=", "eq": "=="}


class Expr:
    """An operation on `operands`, or a leaf with a `detail`. Equal expressions are one object."""

    __slots__ = ("detail", "is_id", "op", "operands", "shape")

    def __init__(
        self, op: str, operands: tuple["Expr", ...], shape: Shape, detail: Any, is_id: bool
    ) -> None:
        self.op, self.operands, self.shape = op, operands, shape
        self.detail, self.is_id = detail, is_id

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


make = cache(Expr)

THIS_EDGE = make("edge", (), (), None, True)
FIRST_EDGE = make("first_edge", (), (), None, True)
"""The first of the edges that are being folded, or `NO_EDGE`."""


def operand(position: int, shape: Shape, is_id: bool = False) -> Expr:
    """The program's input at `position`."""
    return make("operand", (), shape, position, is_id)


def random(position: int, shape: Shape) -> Expr:
    """24 random bits for each number of each edge, from the seed at `position`."""
    return make("random", (), shape, position, False)


def variable(name: str, shape: Shape, is_id: bool = False) -> Expr:
    """The present value of the program's variable of this name."""
    return make("variable", (), shape, name, is_id)


def saved(name: str, shape: Shape, is_id: bool = False) -> Expr:
    """The target's row of the program's output of this name, for a derivative to read."""
    return make("saved", (), shape, name, is_id)


def spread(x: Any, shape: Shape, is_id: bool = False) -> Expr:
    """`x`, a number or an expression, repeated along new last axes."""
    if not isinstance(x, Expr):
        return make("constant", (), shape, int(x) if is_id else float(x), is_id)
    assert shape[: len(x.shape)] == x.shape
    return x if x.shape == shape else make("spread", (x,), shape, None, x.is_id)


def sum_to(x: Expr, shape: Shape) -> Expr:
    """The sum over the last axes, which leaves `shape`."""
    return x if x.shape == shape else make("sum", (x,), shape, None, False)


def apply(op: str, *operands: Any) -> Expr:
    """A pointwise operation. Its operands are spread to the longest of their shapes."""
    shape = max((x.shape for x in operands if isinstance(x, Expr)), key=len)
    conditions, values = (operands[:1], operands[1:]) if op == "where" else ((), operands)
    on_ids = any(isinstance(x, Expr) and x.is_id for x in values)
    parts = (*(spread(x, shape) for x in conditions), *(spread(x, shape, on_ids) for x in values))
    return make(op, parts, shape, None, on_ids and op not in COMPARISONS)


def where(condition: Expr, yes: Any, no: Any) -> Expr:
    return apply("where", condition, yes, no)


def equal(a: Any, b: Any) -> Expr:
    return apply("eq", a, b)


def unary(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, x)


total, largest, smallest = map(unary, ("total", "largest", "smallest"))
"""Over the partial results that a merge joins. The last two must not be given NaN."""


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Every part of `roots`, each after its operands."""
    found: dict[Expr, None] = {}
    waiting = [*roots][::-1]
    while waiting:
        if missing := [x for x in waiting[-1].operands if x not in found]:
            waiting += reversed(missing)
        else:
            found[waiting.pop()] = None
    return list(found)


def rebuilt(x: Expr, operands: tuple[Expr, ...], shape: Shape | None = None) -> Expr:
    """`x` on other operands, or in another shape."""
    return make(x.op, operands, x.shape if shape is None else shape, x.detail, x.is_id)


def rewriter(rule: Callable[[Expr, tuple[Expr, ...]], Expr]) -> Callable[[Expr], Expr]:
    """A function that puts `rule(part, its new operands)` in the place of every part."""
    found: dict[Expr, Expr] = {}

    def rewrite(root: Expr) -> Expr:
        for x in in_order([root]):
            if x not in found:
                found[x] = rule(x, tuple(found[each] for each in x.operands))
        return found[root]

    return rewrite


def substituting(replacements: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
    return rewriter(lambda x, operands: replacements.get(x) or rebuilt(x, operands))


def positions_in(roots: Iterable[Expr]) -> list[int]:
    """The inputs that `roots` read, in the order of their first use."""
    reads = (x.detail for x in in_order(roots) if x.op in ("operand", "random"))
    return list(dict.fromkeys(reads))
