"""Reads the torch calls that gather or scatter. Each reader takes its function's own arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.extremes import SHARED_MAX, SHARED_MIN
from graphnn.ops.reductions.sums import MEAN, SUM

_REDUCTIONS = {"sum": SUM, "mean": MEAN, "amax": SHARED_MAX, "amin": SHARED_MIN}


class Gather(NamedTuple):
    """table.index_select(axis, index)"""

    table: Tensor
    axis: int
    index: Any


class Scatter(NamedTuple):
    """The `messages` are reduced along `axis` into `out`, by an `index` of one axis or of all."""

    out: Any
    axis: int
    index: Any
    messages: Tensor
    reduction: Reduction | None
    adds: bool  # whether it adds to what `out` holds, or else replaces it
    has_full_index: bool


def _scatter_reduce(
    input: Tensor, dim: int, index: Any, src: Tensor, reduce: str, *, include_self: bool = True
) -> Scatter:
    reduction = _REDUCTIONS.get(reduce) if reduce == "sum" or not include_self else None
    return Scatter(input, dim, index, src, reduction, include_self, has_full_index=True)


def _index_reduce(
    input: Tensor, dim: int, index: Any, source: Tensor, reduce: str, *, include_self: bool = True
) -> Scatter:
    scatter = _scatter_reduce(input, dim, index, source, reduce, include_self=include_self)
    return scatter._replace(has_full_index=False)


_READERS: dict[str, Callable[..., Gather | Scatter]] = {
    "index_select": lambda input, dim, index: Gather(input, dim, index),
    "getitem": lambda input, index: Gather(input, 0, index),
    "scatter_add": lambda input, dim, index, src: _scatter_reduce(input, dim, index, src, "sum"),
    "index_add": lambda input, dim, index, source: _index_reduce(input, dim, index, source, "sum"),
    "scatter_reduce": _scatter_reduce,
    "index_reduce": _index_reduce,
}


def read(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Gather | Scatter | None:
    """What the call does, with its axis counted from the front, if it is one of those above."""
    if (reader := _READERS.get(name)) is None:
        return None
    try:
        found = reader(*args, **kwargs)
    except TypeError:  # an argument that the reader does not have
        return None
    rank = found[0].dim()
    if type(found.axis) is not int or not -rank <= found.axis < rank:
        return None
    return found._replace(axis=found.axis % rank) if found.axis < 0 else found
