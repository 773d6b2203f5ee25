"""Which torch calls treat each edge on its own, and the shapes that they give."""

import operator
from functools import lru_cache, reduce
from typing import Any

import torch
from torch import Tensor

from graphnn.ops.pointwise import is_pointwise
from graphnn.ops.tracing.terms import (
    RANDOM,
    NotTraced,
    Slice,
    Term,
    call,
    name_of,
    sample,
    terms_in,
)

ROWS, CHOSEN = 7, [5, 2, 4]
DROPOUTS = ("dropout", "alpha_dropout")
_DRAWS = ("rand", "bernoulli", "multinomial", "poisson", "rrelu", "gumbel")

# These also mix the edges for some arguments, so each new call is tried on samples as well.
_CANDIDATES = frozenset(
    """
    reshape flatten unflatten squeeze unsqueeze expand expand_as repeat repeat_interleave transpose
    permute movedim mT getitem narrow select chunk split unbind cat concat concatenate stack
    sum mean prod amax amin max min var std norm linalg_norm linalg_vector_norm logsumexp cumsum
    softmax log_softmax normalize layer_norm rms_norm group_norm batch_norm glu prelu
    linear bilinear matmul rmatmul mm bmm mv einsum embedding one_hot cross linalg_cross
    linalg_vecdot cosine_similarity pairwise_distance to type_as
    """.split()
)


def draws(name: str) -> bool:
    return name == "normal" or name.startswith(_DRAWS)


@lru_cache(maxsize=1 << 16)
def term_of(function: Any, args: tuple[Any, ...], kwargs: tuple[Any, ...] = ()) -> Term:
    """The term for a call on terms and constants. It raises unless the call goes row by row."""
    name, operands = name_of(function), list(terms_in((args, kwargs)))
    side = reduce(operator.or_, (operand.side for operand in operands))
    if name in DROPOUTS:
        return Term(side | RANDOM, args[0].shape, args[0].dtype, -1, function, args, kwargs)
    if not (is_pointwise(name, args) or name in _CANDIDATES) or draws(name):
        raise NotTraced(f"{name} is not known to treat each edge on its own")
    generator = torch.Generator().manual_seed(0)
    samples = {operand: sample(operand, ROWS, generator) for operand in operands}
    with torch.no_grad():
        whole = call(function, args, kwargs, samples.__getitem__)
        part = call(function, args, kwargs, lambda x: samples[x][CHOSEN] if x.side else samples[x])
    is_several = isinstance(whole, tuple | list)
    if is_several and type(whole) not in (tuple, list):
        raise NotTraced(f"{name} returns indices as well; amax and amin do not")
    wholes, parts = (whole, part) if is_several else ([whole], [part])
    if len(wholes) != len(parts) or (side and not all(map(_agrees, wholes, parts))):
        raise NotTraced(f"{name} mixes the edges")
    if side and name in ("getitem", "split") and _cuts_long_rows(function, args, kwargs, samples):
        raise NotTraced(f"{name} mixes the edges")
    shapes = tuple(tuple(out.shape[1:] if side else out.shape) for out in wholes)
    types = tuple(out.dtype for out in wholes)
    shape, dtype = (shapes, types) if is_several else (shapes[0], types[0])
    return Term(side, shape, dtype, -1, function, args, kwargs)


@lru_cache(maxsize=1 << 16)
def item_of(several: Term, at: int) -> Term:
    shape, dtype = several.shape[at], several.dtype[at]
    return Term(several.side, shape, dtype, -1, operator.getitem, (several, at))


@lru_cache(maxsize=1 << 16)
def input_at(position: int, side: int, shape: Any, dtype: Any) -> Term:
    return Term(side, shape, dtype, position)


def _cuts_long_rows(function: Any, args: Any, kwargs: Any, samples: dict[Term, Any]) -> bool:
    """Whether a bound on the axis of the edges lies beyond the samples, as in `x[:1000]`."""
    if len(samples) > 1:  # an index that is a tensor
        return name_of(function) == "split" or bool(args[0].side and _is_sliced(args[1]))
    rows, (x,) = 2 * _largest_number((args, kwargs)) + ROWS, samples.values()
    out = call(function, args, kwargs, lambda _: x[:1].expand(rows, *x.shape[1:]))
    return len(out[0] if isinstance(out, tuple) else out) != rows


def _is_sliced(index: Any) -> bool:
    first = index[0] if type(index) is tuple else index
    return first != Slice(None, None, None) and first is not Ellipsis


def _largest_number(value: Any) -> int:
    if isinstance(value, tuple):
        return max(map(_largest_number, value), default=0)
    return abs(value) if type(value) is int else 0


def _agrees(whole: Any, part: Any) -> bool:
    if not isinstance(whole, Tensor) or whole.shape[:1] != (ROWS,) or not whole.is_cpu:
        return False
    if part.shape != (len(CHOSEN), *whole.shape[1:]) or not whole.numel():
        return False
    tolerance = torch.finfo(whole.dtype).eps ** 0.5 / 4 if whole.is_floating_point() else 0
    return torch.allclose(whole[CHOSEN], part, tolerance, tolerance, equal_nan=True)
