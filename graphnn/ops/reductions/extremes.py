"""The largest and the smallest. The first of equals wins, and so does the first NaN."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.expression import NO_EDGE, Expr, equal, where
from graphnn.kernels.program.program import Variable
from graphnn.ops.reductions.base import NAMED, Draft, Reduction, Result, Steps, align
from graphnn.ops.tracing.terms import plain_torch


@dataclass(frozen=True)
class Max(Reduction):
    name = "max"
    sign: ClassVar[float] = 1.0

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        winners = _first_best(steps.graph, messages.detach() * self.sign)
        none = messages.new_zeros((1, *messages.shape[1:]))
        return torch.cat([messages, none]).gather(0, winners)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        x = draft.read(messages, flat=True)
        best, winner = _fold(draft, self.name, x * self.sign)
        has_won = equal(draft.save(f"{self.name} edge", winner), ex.THIS_EDGE)
        value = where(equal(draft.count(), 0), 0, best * self.sign)
        return [Result(messages, where(has_won, x, 0), value)]

    def over_axis(self, x: Tensor, dim: int) -> Tensor:
        return getattr(x, self.name)(dim, keepdim=True).values


@dataclass(frozen=True)
class Min(Max):
    name = "min"
    sign = -1.0


@dataclass(frozen=True)
class SharedMax(Max):
    """The maximum with the gradient of torch's `scatter_reduce`, which equals share evenly."""

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        out = messages.new_zeros((steps.graph.num_dst, *messages.shape[1:]))
        index = align(steps.graph.edge_index[1], messages).expand_as(messages)
        return out.scatter_reduce(0, index, messages, f"a{self.name}", include_self=False)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        x = draft.read(messages, flat=True)
        best, winner = _fold(draft, self.name, rank := x * self.sign)
        ties = ex.variable(f"{self.name} ties", x.shape)
        step = where(rank > best, 1, ties + equal(rank, best))
        merge = ex.total(where(equal(best, ex.largest(best)), ties, 0))
        draft.keep(Variable(ties, ex.spread(0, x.shape), step, merge))
        takers = ties + equal(best, 0) if _counts_the_blank() else ties
        share = draft.save(f"{self.name} share", 1 / where(takers > 1, takers, 1))
        # By its id too, since another kernel may round the winning message differently.
        has_won = equal(draft.save(f"{self.name} edge", winner), ex.THIS_EDGE)
        is_tied = equal(draft.save(f"{self.name} rank", best), rank)
        value = where(equal(draft.count(), 0), 0, best * self.sign)
        return [Result(messages, where(has_won + is_tied > 0, x * share, 0), value)]


@dataclass(frozen=True)
class SharedMin(SharedMax):
    name = "min"
    sign = -1.0


@cache
def _counts_the_blank() -> bool:
    """Whether torch also gives a share of a maximum of 0 to the zero that it overwrites."""
    unwatched = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with plain_torch(), torch.inference_mode(False), torch.enable_grad(), unwatched:
        x = torch.zeros(1, device="cpu", requires_grad=True)
        out: Any = x.scatter_reduce(0, x.long(), x, "amax", include_self=False)
        _, share = out.grad_fn(torch.ones_like(x))
    return bool(share < 1)


@dataclass(frozen=True)
class Winner(Reduction):
    """The id of the edge that wins each maximum, or -1."""

    name = "argmax"

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        winners = _first_best(steps.graph, messages.detach())
        return torch.where(winners < messages.shape[0], winners, -1).int()

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        _, winner = _fold(draft, self.name, draft.read(messages, flat=True))
        return [Result(messages, None, where(equal(winner, NO_EDGE), -1, winner))]


def _fold(draft: Draft, name: str, x: Expr) -> tuple[Expr, Expr]:
    """The largest `x`, and its edge. Ids rise along a row, so the least id is the first."""
    best, edge = ex.variable(name, x.shape), ex.variable(f"{name} edge", x.shape, is_id=True)
    is_number = equal(best, best)
    wins = where(best >= x, 0, is_number)
    top = ex.largest(where(is_number, best, -math.inf))
    first_top = ex.smallest(where(equal(best, top), edge, NO_EDGE))
    first_nan = ex.smallest(where(is_number, NO_EDGE, edge))
    has_no_nan = equal(first_nan, NO_EDGE)
    draft.keep(
        Variable(
            best,
            start=ex.spread(-math.inf, x.shape),
            step=where(wins, x, best),
            merge=where(has_no_nan, top, math.nan),
        ),
        Variable(
            edge,
            start=ex.spread(ex.FIRST_EDGE, x.shape),
            step=where(wins, ex.THIS_EDGE, edge),
            merge=where(has_no_nan, first_top, first_nan),
        ),
    )
    return best, edge


def _first_best(graph: Graph, ranks: Tensor) -> Tensor:
    """[E, ...] -> the first edge with each target's highest rank, or E if it has none."""
    shape, count = (graph.num_dst, *ranks.shape[1:]), ranks.shape[0]
    targets, column = graph.edge_index[1], (count, *[1] * (ranks.dim() - 1))
    index = targets.view(column).expand_as(ranks)
    is_nan = ranks.isnan()
    ranks = torch.where(is_nan, math.inf, ranks)
    best = ranks.new_full(shape, -math.inf).scatter_reduce(0, index, ranks, "amax")
    # NaN beats everything, infinity included; `2 * count` stands for no edge.
    order = torch.arange(count, device=ranks.device).view(column)
    order = torch.where(
        is_nan, order, torch.where(ranks == best[targets], order + count, 2 * count)
    )
    first = order.new_full(shape, 2 * count).scatter_reduce(0, index, order, "amin")
    return torch.where(first < count, first, first - count)


MAX, SHARED_MAX, SHARED_MIN = Max(), SharedMax(), SharedMin()
NAMED.update(max=MAX, min=Min())
