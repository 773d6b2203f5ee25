"""The sum and the mean."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from graphnn.kernels.program.expression import Expr, equal, where
from graphnn.ops.degree import degree_power
from graphnn.ops.reductions.base import (
    NAMED,
    Draft,
    Reduction,
    Result,
    Steps,
    align,
    narrowed,
    widened,
)


@dataclass(frozen=True)
class Sum(Reduction):
    name = "sum"
    is_quick_in_torch = is_linear = True

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        graph, rows = steps.graph, widened(messages)
        total = rows.new_zeros((graph.num_dst, *rows.shape[1:]))
        return narrowed(total.index_add_(0, graph.endpoint_rows()[1], rows), messages)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        return [Result(messages, draft.read(messages, flat=True))]

    def over_axis(self, x: Tensor, dim: int) -> Tensor:
        return x.sum(dim, keepdim=True)


@dataclass(frozen=True)
class Mean(Reduction):
    name = "mean"
    is_quick_in_torch = is_linear = True

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        total = steps.reduce(SUM, widened(messages))
        return narrowed(
            total * align(degree_power(steps.graph, -1.0, total.dtype), total), messages
        )

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        x, share = draft.read(messages, flat=True), inverse(draft.count())
        return [Result(messages, x * draft.save("share", share), draft.sum("total", x) * share)]

    def over_axis(self, x: Tensor, dim: int) -> Tensor:
        return x.mean(dim, keepdim=True)


def inverse(x: Expr) -> Expr:
    """1 / x, or 0 for a target that has nothing to divide."""
    is_zero = equal(x, 0)
    return where(is_zero, 0, 1 / where(is_zero, 1, x))


SUM, MEAN = Sum(), Mean()
NAMED.update(sum=SUM, add=SUM, mean=MEAN)
