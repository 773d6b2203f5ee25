"""Splits a linear layer over a concatenation into a part for each side, to leave the edges."""

import operator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphnn.ops.tracing.rowwise import item_of, term_of
from graphnn.ops.tracing.terms import DST, EDGE, SRC, Term, replaced

MAX_COLUMNS = 4  # of edge features that a kernel multiplies out itself


def is_one_sided(term: Term) -> bool:
    """Whether `term` can be computed without gathering anything."""
    return term.side in (0, SRC, DST, EDGE)


@lru_cache(maxsize=1 << 12)
def with_split_layers(term: Term) -> Term:
    """W cat([a, b]) + c becomes (W_a a + c) + W_b b."""
    if is_one_sided(term):
        return term
    args, kwargs = replaced((term.args, term.kwargs), with_split_layers)
    if term.function is linear and not kwargs and not any(x.side for x in args[1:] if x):
        if len(args[1].shape) == 2:
            return _in_type(_split(*args), term.dtype)
    if (args, kwargs) == (term.args, term.kwargs):
        return term
    return (
        item_of(*args)
        if term.function is operator.getitem
        else term_of(term.function, args, kwargs)
    )


def retyped(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, where a kernel may leave out the rounding."""
    return x.to(dtype)


def _in_type(x: Term, dtype: torch.dtype) -> Term:
    """Under autocast, a product with one column is not cast as the whole layer would be."""
    return x if x.dtype == dtype else Term(x.side, x.shape, dtype, -1, retyped, (x, dtype))


def _parts(x: Term) -> tuple[Term, ...]:
    if x.name in ("cat", "concat", "concatenate"):
        dim = [*x.args[1:], *dict(x.kwargs).values(), 0][0]
        if dim in (-1, len(x.shape)) and all(part.dtype == x.dtype for part in x.args[0]):
            return x.args[0]
    return (x,)


def _split(x: Term, weight: Term, bias: Term | None = None) -> Term:
    parts, start = _parts(x), 0
    weights: dict[Term, Term] = {}

    def add(part: Term, columns: Term) -> None:
        weights[part] = term_of(torch.add, (weights[part], columns)) if part in weights else columns

    for part in parts:
        columns = term_of(Tensor.narrow, (weight, 1, start, part.shape[-1]))
        start += part.shape[-1]
        # A difference is taken apart only beside one of its own terms, whose size already sets
        # the rounding error. That is the case of EdgeConv's cat([x_i, x_j - x_i]).
        ends = part.args if part.name == "sub" and not part.kwargs else ()
        if any(end in parts for end in ends) and all(_is_like(end, part) for end in ends):
            add(ends[0], columns)
            add(ends[1], term_of(torch.neg, (columns,)))
        else:
            add(part, columns)
    total: Any = None
    for part in sorted(weights, key=lambda part: (not is_one_sided(part), part.side)):
        if part.shape[-1] <= (MAX_COLUMNS if part.side == EDGE else 1) and part.side not in (
            SRC,
            DST,
        ):
            terms = [_times_column(part, weights[part], at) for at in range(part.shape[-1])]
        else:
            terms, bias = [term_of(linear, (part, weights[part], bias))], None
        for term in terms:
            total = term if total is None else term_of(torch.add, (total, term))
    return total if bias is None else term_of(torch.add, (total, bias))


def _times_column(x: Term, weight: Term, at: int) -> Term:
    entry = x if x.shape[-1] == 1 else term_of(Tensor.narrow, (x, -1, at, 1))
    return term_of(torch.mul, (entry, term_of(Tensor.select, (weight, 1, at))))


def _is_like(end: Any, part: Term) -> bool:
    return type(end) is Term and end.side > 0 and (end.shape, end.dtype) == (part.shape, part.dtype)
