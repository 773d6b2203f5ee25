"""What is known of each torch function: with which arguments it treats each edge on its own.

A rule takes the function's own arguments, with terms for the tensors. Axis 0 of a term that has
rows is that of the edges. A rule may leave one thing open, which `rowwise.py` checks for all: that
the result still has the edges on axis 0, and on no other.
"""

from collections.abc import Callable
from typing import Any

import torch

from graphnn.ops.pointwise import is_pointwise
from graphnn.ops.tracing.terms import NotTraced, Slice, Term, terms_in

Rule = Callable[..., bool]
_WHOLE_AXIS = [Slice(start, None, step) for start in (None, 0) for step in (None, 1)]


def _has_rows(x: Any) -> bool:
    return type(x) is Term and x.side != 0


def _rank(x: Term) -> int:
    return len(x.shape) + _has_rows(x)


def _tensors(*args: Any, **kwargs: Any) -> list[Term]:
    return [x for x in terms_in((args, tuple(kwargs.values()))) if x.shape is not None]


def _broadcasts(*args: Any, **kwargs: Any) -> bool:
    """Broadcasting aligns the last axes, so edge meets edge only between equal ranks."""
    return len({_rank(x) for x in _tensors(*args, **kwargs) if _has_rows(x)}) == 1


def _mixes_only_lost_axes(*args: Any, **kwargs: Any) -> bool:
    """An axis that these reduce, cut, repeat or move does not stay in place at its length.

    A second tensor would be an axis or a count whose value is not in the trace.
    """
    return len(_tensors(*args, **kwargs)) == 1


def _extreme(*args: Any, **kwargs: Any) -> bool:
    """`max` and `min` reduce one tensor or compare two."""
    return _mixes_only_lost_axes(*args, **kwargs) or _broadcasts(*args, **kwargs)


def _first_only(input: Term, *args: Any, **kwargs: Any) -> bool:
    """These work within each row of `input`, with weights that all rows share."""
    return _has_rows(input) and not any(map(_has_rows, _tensors(*args, **kwargs)))


def _is_inner(x: Term, dim: Any) -> bool:
    """Whether the axis or axes `dim` are given, and lie within a row of `x`."""
    axes = dim if type(dim) is tuple else (dim,)
    return bool(axes) and all(
        axis is not None and type(axis) is not Term and axis % _rank(x) != 0 for axis in axes
    )


def _along(input: Term, dim: Any, *args: Any, **kwargs: Any) -> bool:
    return _is_inner(input, dim)


def _softmax(input: Term, dim: Any = None, *args: Any, **kwargs: Any) -> bool:
    implicit = 0 if _rank(input) in (1, 3) else 1  # torch's `_get_softmax_dim`
    return _is_inner(input, implicit if dim is None else dim)


def _normalize(input: Term, p: Any = 2, dim: Any = 1, eps: Any = None) -> bool:
    return _is_inner(input, dim)


def _split(input: Term, sizes: Any, dim: Any = 0) -> bool:
    return _is_inner(input, dim) and not _tensors(sizes)


def _join(tensors: tuple[Term, ...], dim: Any = 0) -> bool:
    return type(dim) is not Term and _broadcasts(tensors)


def _cross(input: Term, other: Term, dim: Any = -1) -> bool:
    return _broadcasts(input, other) and _is_inner(max(input, other, key=_rank), dim)


def _cosine_similarity(x1: Term, x2: Term, dim: Any = 1, eps: Any = None) -> bool:
    return _cross(x1, x2, dim)


def _layer_norm(input: Term, normalized_shape: Any, *args: Any, **kwargs: Any) -> bool:
    return len(normalized_shape) < _rank(input) and _first_only(input, *args, **kwargs)


def _batch_norm(input: Term, mean: Any, variance: Any, *, training: bool, **kwargs: Any) -> bool:
    return not training and _first_only(input, mean, variance, **kwargs)


def _embedding(
    input: Term, weight: Term, *, max_norm: Any, scale_grad_by_freq: bool, **kwargs: Any
) -> bool:
    if max_norm is not None:
        raise NotTraced("embedding with max_norm changes its weights")
    return not scale_grad_by_freq and _first_only(input, weight)  # it would count ids over edges


def _one_hot(input: Term, num_classes: Any = -1) -> bool:
    """Without `num_classes`, the largest id on any edge sets the width."""
    return type(num_classes) is not Term and num_classes > 0


def _einsum(equation: str, *operands: Any) -> bool:
    """Every operand with rows must give the same name to the axis of the edges."""
    subscripts = equation.replace(" ", "").partition("->")[0].split(",")
    names = set()
    for letters, x in zip(subscripts, _tensors(operands), strict=True):
        if _has_rows(x):
            named = letters.replace("...", "")
            unnamed_axes = _rank(x) - len(named)
            names.add(unnamed_axes if letters.startswith("...") and unnamed_axes else named[0])
    return len(names) == 1


def _getitem(x: Term, index: Any) -> bool:
    if any(each.dtype in (torch.bool, torch.uint8) for each in _tensors(index)):
        return False  # a mask's values would set the shape
    if not _has_rows(x):  # a look-up in a table
        return _broadcasts(index)
    items = index if type(index) is tuple else (index,)
    indexed_axes = sum(item is not None and item is not Ellipsis for item in items)
    skips_the_edges = items[0] is Ellipsis and indexed_axes < _rank(x)
    return _first_only(x, index) and (skips_the_edges or items[0] in _WHOLE_AXIS)


_BY_NAMES: dict[str, Rule] = {
    "reshape flatten unflatten squeeze unsqueeze expand repeat": _mixes_only_lost_axes,
    "repeat_interleave transpose permute movedim mT narrow select unbind": _mixes_only_lost_axes,
    "sum mean prod amax amin var std logsumexp": _mixes_only_lost_axes,
    "norm linalg_norm linalg_vector_norm": _mixes_only_lost_axes,
    "max min": _extreme,
    "cumsum glu": _along,
    "softmax log_softmax": _softmax,
    "normalize": _normalize,
    "chunk split": _split,
    "cat concat concatenate stack": _join,
    # The axis that a product sums over is lost.
    "linear bilinear matmul rmatmul mm bmm mv pairwise_distance expand_as": _broadcasts,
    "cross linalg_cross linalg_vecdot": _cross,
    "cosine_similarity": _cosine_similarity,
    "einsum": _einsum,
    "layer_norm rms_norm": _layer_norm,
    "group_norm prelu": _first_only,
    "batch_norm": _batch_norm,
    "embedding": _embedding,
    "one_hot": _one_hot,
    "getitem": _getitem,
    "to type_as": lambda input, *args, **kwargs: _has_rows(input),
}
_RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}


def require_independence(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise unless each row of the result can depend only on that row of the operands."""
    rule = _broadcasts if is_pointwise(name, args) else _RULES.get(name)
    if rule is None:
        raise NotTraced(f"{name} is not known to treat each edge on its own")
    options = {"dim" if key == "axis" else key: value for key, value in kwargs.items()}
    try:
        is_independent = rule(*args, **options)
    except TypeError:  # arguments that the rule does not have
        raise NotTraced(f"{name} is not known with those arguments") from None
    if not is_independent:
        raise NotTraced(f"{name} mixes the edges")
