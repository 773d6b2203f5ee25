"""The variance of a node's messages, over their number, and its root.

Both are taken about a value among the messages, since the squares of large ones would cancel.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.expression import Expr, equal, where
from graphnn.kernels.program.operations import sqrt
from graphnn.kernels.program.program import Variable
from graphnn.ops.reductions.base import NAMED, Draft, Reduction, Result, Steps, narrowed, widened
from graphnn.ops.reductions.sums import MEAN, inverse


@dataclass(frozen=True)
class Var(Reduction):
    name = "var"

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        x = widened(messages)
        estimate = steps.from_targets(steps.reduce(MEAN, x.detach()))
        offsets = x - estimate
        deviations = offsets - steps.from_targets(steps.reduce(MEAN, offsets))
        return narrowed(steps.reduce(MEAN, deviations.square()), messages)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        return [Result(messages, *_variance(draft, draft.read(messages, flat=True)))]


@dataclass(frozen=True)
class Std(Reduction):
    """A variance up to `least` has a root of zero, with no slope."""

    name = "std"
    least: float = 0.0

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        variance = steps.reduce(VAR, widened(messages))
        is_flat = variance <= self.least
        root = torch.where(is_flat, 1.0, variance).sqrt()
        return narrowed(torch.where(is_flat, 0.0, root), messages)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        term, variance = _variance(draft, draft.read(messages, flat=True))
        std, name = where(variance <= self.least, 0, sqrt(variance)), f"1 / std above {self.least}"
        scale = ex.saved(name, std.shape)
        draft.save(name, inverse(std), term * (-0.5 * scale * scale * scale))
        return [Result(messages, term * (0.5 * scale), std)]


def _variance(draft: Draft, x: Expr) -> tuple[Expr, Expr]:
    """The term and the value. The sums are of the offsets from the first message."""
    count, zero = draft.count(), ex.spread(0, x.shape)
    centre, total, squares = (ex.variable(name, x.shape) for name in ("centre", "sum", "squares"))
    first = where(equal(count, 0), x, centre)
    offset = x - first
    # Parts are moved to their common mean, as nearly as a number can hold it.
    any_centre = ex.largest(
        where(count > 0, where(equal(centre, centre), centre, 0), -float("inf"))
    )
    drift = ex.total(where(count > 0, total + count * (centre - any_centre), 0))
    common = where(ex.total(count) > 0, any_centre + drift / ex.total(count), 0)
    shift = where(count > 0, centre - common, 0)
    draft.keep(
        Variable(centre, zero, first, common),
        Variable(total, zero, total + offset, ex.total(total + count * shift)),
        Variable(
            squares,
            start=zero,
            step=squares + offset * offset,
            merge=ex.total(squares + shift * (2 * total + count * shift)),
        ),
    )
    mean_offset = total * inverse(count)
    variance = squares * inverse(count) - mean_offset * mean_offset
    share = draft.save("share", inverse(count))
    deviation = x - draft.save("centre", centre) - draft.save("offset", mean_offset, x * share)
    return deviation * deviation * share, where(variance < 0, 0, variance)


VAR = Var()
NAMED.update(var=VAR, std=Std())
