"""Attention: values, weighted by the softmax of their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.dropout.reference import draw_seed, gain, threshold
from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.expression import Expr, where
from graphnn.kernels.program.operations import beside_peak
from graphnn.kernels.program.program import NUMBER, SHARED, Input, Variable
from graphnn.ops.checks import check_messages
from graphnn.ops.nodes.dropout import check_probability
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
from graphnn.ops.reductions.extremes import MAX
from graphnn.ops.reductions.sums import SUM, inverse
from graphnn.ops.tracing.terms import NotFused


@dataclass(frozen=True)
class Softmax(Reduction):
    """out[i] = sum over edges e into i of dropout(softmax_i(score)[e]) * value[e]

    The message returns `(score, value)`, with shapes [E, *heads] and [E, *heads, ...].
    `dropout` always applies: pass 0 outside training.
    """

    name = "softmax"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        check_probability(self.dropout)

    def check(self, graph: Any, messages: Any) -> None:
        if not isinstance(messages, tuple) or len(messages) != 2:
            raise TypeError("under softmax, the message must return (score, value)")
        scores, values = messages
        check_messages(graph, scores, "the message's score")
        check_messages(graph, values, "the message's value")
        sizes = zip(scores.shape[1:], values.shape[1:], strict=False)
        if scores.dim() > values.dim() or any(a != b and a != 1 and b != 1 for a, b in sizes):
            raise ValueError(
                f"scores of shape {list(scores.shape)} cannot weight values of "
                f"shape {list(values.shape)}"
            )

    def weights(self, steps: Steps, scores: Tensor) -> Tensor:
        """[E, *heads] -> each edge's weight after dropout, or 0 where every score is -inf."""
        scores = widened(scores)
        peak = steps.reduce(MAX, scores.detach()).clamp(min=torch.finfo(scores.dtype).min)
        weights = (scores - steps.from_targets(peak)).exp()
        mass = steps.reduce(SUM, weights)
        weights = weights / steps.from_targets(torch.where(mass == 0, 1.0, mass))
        if not self.dropout:
            return weights
        return steps.drop(weights, draw_seed(scores.device), float(self.dropout))

    def reference(self, steps: Steps, messages: tuple[Tensor, Tensor]) -> Tensor:
        scores, values = messages
        weighted = align(self.weights(steps, scores), values) * values
        return narrowed(steps.reduce(SUM, weighted), values)

    def inputs(self, device: torch.device) -> Sequence[Any]:
        if not self.dropout:
            return ()
        return draw_seed(device), float(threshold(self.dropout)), gain(self.dropout)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        heads, row = (list(each.shape) for each in messages)
        while heads[-1:] == [1]:
            heads.pop()
        if heads != row[: len(heads)]:
            raise NotFused("weighting values by scores of another shape")
        score, value = map(draft.read, messages)
        kept = self._kept(draft, score) if self.dropout else 1.0
        peak, mass, total = _fold(draft, score, value, kept)
        # Peak and mass are saved apart. As one logarithm, a mass would be lost beside a huge score.
        share, mean = ex.saved("share", score.shape), ex.saved("mean", value.shape)
        weight = beside_peak(score, draft.save("peak", peak)) * share
        term = value * (weight * kept) - mean * weight
        draft.save("share", inverse(mass), -weight * share)
        draft.save("mean", total * inverse(mass), term)
        return [Result(messages[1], term, total * inverse(mass))]

    def _kept(self, draft: Draft, score: Expr) -> Expr:
        """What dropout multiplies each weight by."""
        bits = ex.random(draft.take(Input(SHARED, (2,), torch.int32)), score.shape)
        least, factor = (
            ex.operand(draft.take(Input(NUMBER, (), draft.dtype)), ()) for _ in range(2)
        )
        return where(bits >= least, factor, 0)


def _fold(draft: Draft, score: Expr, value: Expr, kept: Any) -> tuple[Expr, Expr, Expr]:
    """The highest score so far; and beside it, the sums of weights and of weighted values."""
    peak, mass = ex.variable("peak", score.shape), ex.variable("mass", score.shape)
    total = ex.variable("weighted", value.shape)
    # One exp is enough: of the old peak and the new score, one has weight 1.
    rises = score > peak
    new_peak = where(rises, score, peak)
    ratio = beside_peak(where(rises, peak, score), new_peak)
    weight = where(rises, 1 + score * 0, ratio)  # NaN for an infinite score
    fading = where(rises, ratio, 1)
    part = beside_peak(peak, ex.largest(peak))
    draft.keep(
        Variable(
            peak, ex.spread(torch.finfo(draft.dtype).min, peak.shape), new_peak, ex.largest(peak)
        ),
        Variable(mass, ex.spread(0, mass.shape), mass * fading + weight, ex.total(mass * part)),
        Variable(
            total,
            start=ex.spread(0, total.shape),
            step=total * fading + value * (weight * kept),
            merge=ex.total(total * part),
        ),
    )
    return peak, mass, total


NAMED.update(softmax=Softmax())
