"""A stand-in with a row for each target: the zeros that a scatter is about to fill."""

from typing import Any

import torch

from graphnn.ops.tracing.stand_in import StandIn, stand_in
from graphnn.ops.tracing.terms import Term


class Unfilled(StandIn):
    """Zeros of its term's type. If it `holds` a softmax's maximum or sum, that is its term."""

    full_shape: torch.Size
    holds = False
    addend = 0.0  # which only a target without edges would notice

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return self.full_shape if self.actual is None else self.actual.shape


def unfilled(shape: Any, like: Term, owner: Any) -> Unfilled:
    made: Any = stand_in(like, owner, is_aliased=False, kind=Unfilled)
    made.full_shape = torch.Size(shape)
    return made
