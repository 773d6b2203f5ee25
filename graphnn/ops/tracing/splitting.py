"""Splits a linear layer over a concatenation into a part for each side, to leave the edges."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphnn.ops.tracing.joins import is_one_sided, joined_parts, with_join_moved
from graphnn.ops.tracing.rowwise import term_of, with_operands
from graphnn.ops.tracing.terms import DST, EDGE, SRC, Term

MAX_COLUMNS = 4  # of edge features that a kernel multiplies out itself


@lru_cache(maxsize=1 << 12)
def with_split_layers(term: Term, for_kernel: bool) -> Term:
    """W cat([a, b]) + c becomes (W_a a + c) + W_b b.

    A kernel has no matrix product, so `for_kernel` writes the narrow ones as products and sums.
    """
    if is_one_sided(term):
        return term
    term = with_join_moved(with_operands(term, lambda x: with_split_layers(x, for_kernel)))
    if term.kwargs or term.name not in ("linear", "matmul") or not term.args[0].side:
        return term
    x, weight, *bias = term.args
    if weight.side or any(each.side for each in bias if each):
        return term
    if len(weight.shape) == 1:
        is_dot = for_kernel and not any(bias)
        return _in_type(_dot(x, weight, keepdim=False), term.dtype) if is_dot else term
    if len(weight.shape) > 2:
        return term
    if term.name == "matmul":
        weight = term_of(torch.t, (weight,))
    return _in_type(_split(for_kernel, x, weight, *bias), term.dtype)


def _dot(x: Term, vector: Term, keepdim: bool) -> Term:
    return term_of(torch.sum, (term_of(torch.mul, (x, vector)), -1, keepdim))


def retyped(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, where a kernel may leave out the rounding."""
    return x.to(dtype)


def _in_type(x: Term, dtype: torch.dtype) -> Term:
    """Under autocast, a product with one column is not cast as the whole layer would be."""
    return x if x.dtype == dtype else Term(x.side, x.shape, dtype, -1, retyped, (x, dtype))


def _split(for_kernel: bool, x: Term, weight: Term, bias: Term | None = None) -> Term:
    parts, start = joined_parts(x), 0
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
        elif _widens_edges(part):  # W (V z + d) is (W V) z + W d
            narrow, inner, *inner_bias = part.args
            add(narrow, term_of(torch.matmul, (columns, inner)))
            for each in filter(None, inner_bias):
                bias = term_of(linear, (each, columns, bias))
        else:
            add(part, columns)
    total: Any = None
    for part in sorted(weights, key=lambda part: (not is_one_sided(part), part.side)):
        may_expand = for_kernel and part.side not in (SRC, DST)
        if may_expand and part.shape[-1] <= (MAX_COLUMNS if part.side == EDGE else 1):
            terms = [_times_column(part, weights[part], at) for at in range(part.shape[-1])]
        elif may_expand and weight.shape[0] == 1 and not is_one_sided(part):
            terms = [_dot(part, term_of(Tensor.select, (weights[part], 0, 0)), keepdim=True)]
        else:
            terms, bias = [term_of(linear, (part, weights[part], bias))], None
        for term in terms:
            total = term if total is None else term_of(torch.add, (total, term))
    return total if bias is None else term_of(torch.add, (total, bias))


def _widens_edges(part: Term) -> bool:
    """Whether it is a linear layer on edge features, with no fewer outputs than inputs."""
    if part.function is not linear or part.kwargs or part.side != EDGE:
        return False
    _, weight, *bias = part.args
    is_usual = len(weight.shape) == 2 and all(x.shape == weight.shape[:1] for x in bias if x)
    are_shared = not any(each.side for each in part.operands()[1:])
    return is_usual and are_shared and weight.shape[1] <= weight.shape[0]


def _times_column(x: Term, weight: Term, at: int) -> Term:
    entry = x if x.shape[-1] == 1 else term_of(Tensor.narrow, (x, -1, at, 1))
    return term_of(torch.mul, (entry, term_of(Tensor.select, (weight, 1, at))))


def _is_like(end: Any, part: Term) -> bool:
    return type(end) is Term and end.side > 0 and (end.shape, end.dtype) == (part.shape, part.dtype)
