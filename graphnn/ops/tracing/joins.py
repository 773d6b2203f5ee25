"""Moves selections and stacks towards a message's inputs, where they can leave the edges."""

import torch

from graphnn.ops.pointwise import is_pointwise
from graphnn.ops.tracing.rowwise import DROPOUTS, term_of
from graphnn.ops.tracing.terms import DST, EDGE, SRC, Slice, Term


def is_one_sided(term: Term) -> bool:
    """Whether `term` can be computed without gathering anything."""
    return term.side in (0, SRC, DST, EDGE)


def joined_parts(x: Term) -> tuple[Term, ...]:
    """The tensors that `x` joins along its last axis, or else `x` alone."""
    if x.name in ("cat", "concat", "concatenate"):
        if _axis_of(x) in (-1, len(x.shape)) and all(part.dtype == x.dtype for part in x.args[0]):
            return x.args[0]
    return (x,)


def _axis_of(join: Term) -> int:
    return [*join.args[1:], *dict(join.kwargs).values(), 0][0]


def with_join_moved(term: Term) -> Term:
    if term.function is torch.Tensor.__getitem__:
        return _selection_of_parts(term)
    if term.function is torch.stack:
        return _stacked(term.args[0], _axis_of(term)) or term
    return term


def _selection_of_parts(term: Term) -> Term:
    """cat([a, b], -1)[:, k] becomes cat([a[:, k], b[:, k]], -1)."""
    x, index = term.args
    is_plain = type(index) is tuple and all(type(item) in (int, Slice) for item in index)
    if not is_plain or len(index) > len(x.shape) or len(parts := joined_parts(x)) == 1:
        return term
    return term_of(torch.cat, (tuple(term_of(term.function, (part, index)) for part in parts), -1))


def _stacked(items: tuple[Term, ...], axis: int) -> Term | None:
    """stack([f(a, b), f(c, d)]) becomes f(stack([a, c]), stack([b, d])), for a pointwise f."""
    first = items[0]
    if all(is_one_sided(item) and item.side == first.side for item in items):
        return term_of(torch.stack, (items, axis))
    if not is_pointwise(first.name, first.args) or first.name in DROPOUTS:
        return None
    for item in items:
        is_same_call = (item.function, item.kwargs) == (first.function, first.kwargs)
        are_whole = all(_is_whole(x, first) for x in item.args)
        if not (is_same_call and are_whole and len(item.args) == len(first.args)):
            return None
    columns = [_stacked(column, axis) for column in zip(*(x.args for x in items), strict=True)]
    if None in columns or len(first.operands()) > len(columns):
        return None
    return term_of(first.function, (*columns,), first.kwargs)


def _is_whole(x: object, result: Term) -> bool:
    """Whether an operand meets the others without broadcasting or a change of type."""
    return type(x) is Term and x.side > 0 and (x.shape, x.dtype) == (result.shape, result.dtype)
