"""Knows a softmax over each target's edges when it is written out with scatters and gathers."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch

from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.extremes import MAX
from graphnn.ops.reductions.sums import SUM
from graphnn.ops.tracing.lowering import only_relabels
from graphnn.ops.tracing.rowwise import term_of
from graphnn.ops.tracing.terms import DST, EDGE, SRC, NotTraced, Term

NEGLIGIBLE = 1e-16  # beside the sum of a softmax's weights, which is at least 1


@lru_cache(maxsize=1 << 12)
def among_neighbours(reduction: Reduction, messages: Term) -> Term:
    """Each edge's value is the reduction of the messages that reach its target."""
    shape, dtype = messages.shape, messages.dtype
    return Term(SRC | DST | EDGE, shape, dtype, -1, among_neighbours, (reduction, messages))


def _is_call(term: Any, *names: str) -> bool:
    return type(term) is Term and term.name in names and not term.kwargs


def _reduced(term: Any, reduction: Reduction) -> Term | None:
    """The messages, if `term` is this reduction of them."""
    is_reduced = type(term) is Term and term.function is among_neighbours
    return term.args[1] if is_reduced and term.args[0] == reduction else None


def scores_of_peak(messages: Term) -> Term | None:
    """s, if `messages` are detach(s), as those of a softmax's maximum are."""
    return messages.args[0] if _is_call(messages, "detach") else None


def scores_of_mass(messages: Any) -> Term | None:
    """s, if `messages` are exp(s - max detach(s))."""
    if not (_is_call(messages, "exp") and _is_call(messages.args[0], "sub")):
        return None
    scores, peak = messages.args[0].args
    detached = _reduced(peak, MAX)
    return scores if detached is not None and scores_of_peak(detached) is scores else None


def _scores_of_weights(term: Term) -> Term | None:
    """s, if `term` is e / sum e with e = exp(s - max detach(s))."""
    is_share = _is_call(term, "div", "truediv") and _reduced(term.args[1], SUM) is term.args[0]
    return scores_of_mass(term.args[0]) if is_share else None


class Attention(NamedTuple):
    """A message dropout(softmax(score)) * value."""

    score: Term
    value: Term | None = None  # None stands for 1
    dropout: Term | None = None  # the call
    steps: tuple[Term, ...] = ()  # the terms that this takes the place of, from the weights on

    @property
    def scores_as_given(self) -> Term:
        """The scores before any reshaping of the weights."""
        return self.steps[0].args[0].args[0].args[0]


@lru_cache(maxsize=1 << 12)
def attention_in(messages: Term) -> Attention | None:
    """The factors of `messages`, in any shape with the same numbers, if it has such factors."""
    reshapes = []
    while only_relabels(messages, may_narrow=False):
        reshapes.append(messages)
        messages = messages.args[0]
    try:
        found = _factors(messages)
        if found is None or found.value is None:
            return None
        value = found.value
        if value.shape != messages.shape:
            value = term_of(torch.Tensor.expand, (value, (-1, *messages.shape)))
        if value.dtype != messages.dtype:
            value = term_of(torch.Tensor.to, (value, messages.dtype))
    except NotTraced:
        return None
    return found._replace(value=value, steps=(*found.steps, *reshapes))


def _factors(term: Any) -> Attention | None:
    if type(term) is not Term or term.function is None:
        return None
    if (score := _scores_of_weights(term)) is not None:
        return Attention(score, steps=(term,))
    found = _factors_of_product(term) if _is_call(term, "mul", "rmul") else _factors_of_step(term)
    return found and found._replace(steps=(*found.steps, term))


def _factors_of_product(term: Term) -> Attention | None:
    for weighted, other in (term.args, term.args[::-1]):
        if (found := _factors(weighted)) is not None:
            if found.value is not None:
                return found._replace(value=term_of(torch.mul, (found.value, other)))
            return found._replace(value=other) if type(other) is Term and other.side else None
    return None


def _factors_of_step(term: Term) -> Attention | None:
    """For a reshaping of the weights, or their dropout."""
    is_dropout = term.function is torch.nn.functional.dropout
    if not (is_dropout or only_relabels(term, may_narrow=False)):
        return None
    found = _factors(term.args[0])
    if found is None or found.value is not None:
        return None
    if is_dropout:
        return None if found.dropout else found._replace(dropout=term)
    return found._replace(score=term_of(torch.reshape, (found.score, (-1, *term.shape))))
