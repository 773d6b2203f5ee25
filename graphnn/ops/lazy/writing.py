"""Which memory a torch call changes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from graphnn.ops.tracing.stand_in import StandIn
from graphnn.ops.tracing.tracer import Kind


def written_by(kind: Kind, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if kind.is_in_place or kwargs.get("inplace"):
        written = args[:1] or kwargs
    elif kind.keeps_statistics and kwargs.get("training", True):
        written = args[1:3]
    else:
        written = kwargs.get("out")
    return [] if written is None else [x for x in tree_leaves(written) if isinstance(x, Tensor)]


def storage_of(x: Any) -> int | None:
    """What a tensor has in common with its views."""
    is_stored = isinstance(x, Tensor) and not isinstance(x, StandIn) and torch._C._has_storage(x)
    return x.untyped_storage()._cdata if is_stored else None
