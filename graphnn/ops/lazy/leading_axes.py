"""Calls on values whose edges are not on axis 0, such as [batch, E, features].

A term always has its edges first. That changes nothing for a call that is pointwise, or that
works only on the axes after the edges.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from graphnn.ops.tracing.rowwise import term_of
from graphnn.ops.tracing.stand_in import StandIn, stand_in
from graphnn.ops.tracing.terms import NotTraced
from graphnn.ops.tracing.tracer import Kind

_ALONG_AN_AXIS = "cat concat sum mean amax amin softmax log_softmax squeeze unsqueeze".split()
_ON_THE_LAST_AXIS = ("linear", "matmul")


def edges_first(
    kind: Kind, arguments: tuple[Any, dict[str, Any]], on_edges: Callable[[Tensor, int], StandIn]
) -> tuple[Any, int]:
    """The arguments of the same call with the edges first, and the leading axes of its result."""
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, Tensor)]
    lazy = [x for x in tensors if type(x) is StandIn]
    after = len(lazy[0].term.shape) - lazy[0].lead
    is_aligned = all(len(x.term.shape) - x.lead == after for x in lazy)
    if kind.is_in_place or not (is_aligned and _spares_the_edges(kind, *arguments, after)):
        raise NotTraced(f"{kind.name} is not known to keep the edges apart behind a leading axis")
    lead = max(x.dim() for x in (tensors if kind.broadcasts else lazy)) - after - 1

    def moved(x: Tensor) -> Tensor:
        if type(x) is not StandIn:
            axis = x.dim() - after - 1
            if axis < 0 or not kind.broadcasts:
                return x
            if x.shape[axis] == 1:
                return x.squeeze(axis)
            x = on_edges(x, axis)
        term = x.term
        if x.lead < lead:
            term = term_of(torch.reshape, (term, (-1, *[1] * (lead - x.lead), *term.shape)))
        x.is_aliased |= kind.may_alias
        return stand_in(term, x.owner, x.is_aliased)

    return tree_map_only(Tensor, moved, arguments), lead


def _spares_the_edges(kind: Kind, args: Any, kwargs: dict[str, Any], after: int) -> bool:
    if kind.takes_numbers:
        return True
    if kind.name in _ON_THE_LAST_AXIS:
        weights = [x for x in args[1:] if x is not None]
        return (
            after > 0
            and not kwargs
            and all(type(x) is not StandIn for x in weights)
            and (args[1].dim() <= 2)
        )
    axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
    room = after + (kind.name == "unsqueeze")
    return kind.name in _ALONG_AN_AXIS and type(axis) is int and -room <= axis < 0
