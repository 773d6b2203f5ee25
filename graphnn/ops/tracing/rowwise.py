"""Makes the term for a torch call that treats each edge on its own, and finds its shape."""

import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import torch
from torch import Tensor

from graphnn.ops.tracing.independence import require_independence
from graphnn.ops.tracing.terms import (
    RANDOM,
    NotTraced,
    Term,
    call,
    name_of,
    plain_torch,
    replaced,
    terms_in,
)

ROW_COUNTS = (1, 7)  # two, so that an axis of fixed length cannot pass for that of the edges
DROPOUTS = ("dropout", "alpha_dropout")
_DRAWS = ("rand", "bernoulli", "multinomial", "poisson", "rrelu", "gumbel")


def draws(name: str) -> bool:
    return name == "normal" or name.startswith(_DRAWS)


def term_of(function: Any, args: tuple[Any, ...], kwargs: tuple[Any, ...] = ()) -> Term:
    """The term for a call on terms and constants. It raises unless the call goes row by row."""
    return _term_of(function, kwargs, *args)


@lru_cache(maxsize=1 << 16, typed=True)  # an integer to the power of 2.0 is not one to that of 2
def _term_of(function: Any, kwargs: tuple[Any, ...], *args: Any) -> Term:
    name = name_of(function)
    side = reduce(operator.or_, (operand.side for operand in terms_in((args, kwargs))))
    if name in DROPOUTS:
        return Term(side | RANDOM, args[0].shape, args[0].dtype, -1, function, args, kwargs)
    if draws(name):
        raise NotTraced(f"{name} draws random numbers")
    if side:
        require_independence(name, args, dict(kwargs))
    layouts = {_layout(function, args, kwargs, rows) for rows in (ROW_COUNTS if side else [None])}
    if len(layouts) > 1:
        raise NotTraced(f"{name} mixes the edges")
    shape, dtype = layouts.pop()
    return Term(side, shape, dtype, -1, function, args, kwargs)


@lru_cache(maxsize=1 << 16)
def item_of(several: Term, at: int) -> Term:
    shape, dtype = several.shape[at], several.dtype[at]
    return Term(several.side, shape, dtype, -1, operator.getitem, (several, at))


def with_operands(term: Term, replace: Callable[[Term], Term]) -> Term:
    """The same call, on what `replace` makes of each of its operands."""
    args, kwargs = replaced((term.args, term.kwargs), replace)
    if (args, kwargs) == (term.args, term.kwargs):
        return term
    if term.function is operator.getitem:
        return item_of(*args)
    if term.name.startswith("graphnn."):  # put there by a rewriting, which knew its layout
        return Term(term.side, term.shape, term.dtype, -1, term.function, args, kwargs)
    return term_of(term.function, args, kwargs)


@lru_cache(maxsize=1 << 16)
def input_at(position: int, side: int, shape: Any, dtype: Any, setting: Any, device: Any) -> Term:
    """torch's `setting` is in the key, because the types of later terms depend on it."""
    term = Term(side, shape, dtype, position)
    term.device = device
    return term


def _layout(function: Any, args: Any, kwargs: Any, rows: int | None) -> tuple[Any, Any]:
    """The shape of a row and the type that the call gives, or a tuple of each."""
    name = name_of(function)
    device = torch.device(next(terms_in((args, kwargs))).device)
    with plain_torch(), torch.no_grad():
        result = call(function, args, kwargs, lambda operand: _blank(operand, rows))
    is_several = isinstance(result, tuple | list)
    if is_several and type(result) not in (tuple, list):
        raise NotTraced(f"{name} returns indices as well; amax and amin do not")
    outs = result if is_several else [result]
    if not all(isinstance(out, Tensor) and out.device == device and out.numel() for out in outs):
        raise NotTraced(f"{name} gives no numbers, or moves them to another device")
    if rows and any(out.shape[:1] != (rows,) for out in outs):
        raise NotTraced(f"{name} mixes the edges")
    shapes = tuple(tuple(out.shape[1:] if rows else out.shape) for out in outs)
    types = tuple(out.dtype for out in outs)
    return (shapes, types) if is_several else (shapes[0], types[0])


def _blank(term: Term, rows: int | None) -> Any:
    """A value of the term's shape and type. Zero is an index into anything."""
    if term.shape is None:
        return term.dtype(1)
    shape: Any = (rows, *term.shape) if term.side else term.shape
    return torch.zeros(shape, dtype=term.dtype, device=term.device)
