"""Computes the terms of a trace when they are needed: reduced, or with a row for each edge."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

from torch import Tensor

from graphnn.ops.lazy.attention import among_neighbours, attention_in, scores_of_peak
from graphnn.ops.lazy.ends import Ends
from graphnn.ops.reductions import Reduction, Softmax
from graphnn.ops.reductions.several import KEEP
from graphnn.ops.reductions.sums import SUM
from graphnn.ops.routes import traced
from graphnn.ops.routes.call import Call
from graphnn.ops.tracing.plans import Plan, best_plan
from graphnn.ops.tracing.rowwise import DROPOUTS, with_operands
from graphnn.ops.tracing.terms import DST, EDGE, NotTraced, Term, call, parts_of, replaced, terms_in
from graphnn.ops.tracing.tracer import Trace, kind_of
from graphnn.runtime.modes import is_tracing

InUse = Callable[[], Collection[Term]]
"""Gives the terms that the caller's code can still reach."""


class Values:
    """No term is computed twice with other random numbers, or twice outside a kernel."""

    def __init__(
        self, trace: Trace, ends: Ends, label: Any, prepare: Callable[[Any], None]
    ) -> None:
        self.inputs, self.new_input = trace.inputs, trace.input
        self.ends, self.label = ends, label
        self.prepare = prepare  # is told of a result before it is computed
        self.used: set[Term] = set()  # those that something has been computed from
        self.rows: dict[Term, Any] = {}  # those that have been given a row for each edge
        self.read_from: dict[Term, Term] = {}  # the input that now holds a term's value
        self.read_positions: set[int] = set()  # of the inputs that a route has been given
        self._drawn: set[Term] = set()  # dropouts whose masks were used and not kept
        self._unfused: set[Term] = set()

    def reduced(self, messages: Term, reduction: Reduction, others: InUse | None = None) -> Tensor:
        """[num_dst, ...]. If all else that is in use is given as `others`, this is the last use."""
        self.prepare(messages)
        self.used.update(parts(messages))
        attention = attention_in(messages) if reduction is SUM else None
        if attention is None or any(step in self.rows for step in attention.steps):
            return self._run(messages, reduction, others)
        if others is not None and attention.steps[0] in parts((*others(),)):
            self._store_if_unfused(attention.scores_as_given)  # the weights will be needed too
        share = 0.0
        if (dropout := attention.dropout) is not None:
            if not _is_private(dropout, others):
                return self._run(messages, reduction, None)
            self._draw(dropout)
            share = self.inputs[dict(dropout.kwargs)["p"].position]
        out = self._run((attention.score, attention.value), Softmax(share), others)
        return out if out.shape[1:] == messages.shape else out.view(-1, *messages.shape)

    def of_edges(self, term: Term, in_use: InUse = tuple) -> Any:
        """[E, ...], which shares memory with what the term is a view of."""
        if term.function is None and term.side in (0, EDGE):
            return self.rows.get(term, self.inputs[term.position])
        if term not in self.rows:
            self.prepare(term)
        if term not in self.rows:
            self.used.update(parts(term)[:-1])
            if term.function is not None and _is_computed_by_torch(term):
                self._draw(term)
                operands = term.args, term.kwargs
                self.store(term, call(term.function, *operands, lambda x: self.of_edges(x, in_use)))
            else:
                terms = self._worth_storing_with(term, in_use)
                found = self._run(terms if len(terms) > 1 else term, KEEP, None)
                for each, value in zip(terms, found if len(terms) > 1 else [found], strict=True):
                    self.store(each, value)
        return self.rows[term]

    def at_targets(self, term: Term) -> Tensor:
        """[num_dst, ...], for a term that was made by `among_neighbours`."""
        if term not in self.read_from:
            reduction, messages = term.args
            self.prepare(messages)
            self.used.update(parts(messages))
            scores = scores_of_peak(messages)
            if scores is not None and self._is_dear(scores):  # a softmax reads them three times
                self.of_edges(scores)
            out = self._run(messages, reduction, None)
            self.read_from[term] = self.new_input(out, DST, term.shape, term.dtype)
        return self.inputs[self.read_from[term].position]

    def forget(self, term: Term) -> None:
        """For a value that is about to be overwritten."""
        self.rows.pop(term, None)
        self.read_from.pop(term, None)

    def store(self, term: Term, value: Any) -> None:
        self.rows[term] = value
        self._drawn.discard(term)
        if isinstance(value, Tensor):
            self.read_from[term] = self.new_input(value, EDGE, term.shape, term.dtype)

    def _draw(self, term: Term) -> None:
        if term in self._drawn:
            raise NotTraced("it uses a message again after dropout")
        if term.name in DROPOUTS:
            self._drawn.add(term)

    def _worth_storing_with(self, term: Term, in_use: InUse) -> tuple[Term, ...]:
        """The term, after those on the way to it that are in use and would be dear to repeat."""
        earlier = set(parts(term)[:-1]).intersection(in_use())
        dear = [
            each
            for each in parts(term)
            if each in earlier and each not in self.rows and _has_product(each)
        ]
        return *[each for each in dear if not _is_computed_by_torch(each)], term

    def _store_if_unfused(self, term: Term) -> None:
        if self._plan(self._ready(term, None), KEEP).kernel is None:
            self.of_edges(term)

    def _is_dear(self, term: Term) -> bool:
        plan = self._plan(self._ready(term, None), KEEP)
        return plan.kernel is None or plan.width > math.prod(term.shape)

    def _run(self, result: Any, reduction: Reduction, others: InUse | None) -> Any:
        ready = self._ready(result, others)
        plan = self._plan(ready, reduction)
        self.read_positions.update(_positions_in(ready))
        if plan.kernel is None and reduction is not KEEP:
            self._unfused.update(terms_in(result))
        graph = self.ends.graph()
        return traced.run_plan(Call(graph, self.label, reduction), plan, self.inputs)

    def _plan(self, result: Any, reduction: Reduction) -> Plan:
        plan = best_plan(result, reduction)
        if isinstance(plan, str):
            raise NotTraced(plan)
        return plan

    def _ready(self, result: Any, others: InUse | None) -> Any:
        """`result` over inputs alone, once whatever it must not compute itself is among them."""
        if self._unfused:
            for term in [each for each in parts(result) if each in self._unfused]:
                self._unfused.discard(term)
                self.of_edges(term)
        for term in _special_parts(result):
            if self.read_from and term not in parts_of(result, self.read_from.__contains__):
                continue  # it lies within a value that has been stored
            if term in self.read_from:
                continue
            if term.function is among_neighbours:
                self.at_targets(term)
            elif _is_as_wide(term, result) and _is_private(term, others):
                self._draw(term)
            else:
                self.of_edges(term)
        return self._substituted(result)

    def _substituted(self, result: Any) -> Any:
        return _substituted(result, (*self.read_from.items(),)) if self.read_from else result


def _is_computed_by_torch(term: Term) -> bool:
    """Whether it may be a view, which must share its memory, or draws random numbers."""
    if term.function is among_neighbours:
        return False
    return kind_of(term.function).may_alias or term.name in DROPOUTS


def _is_private(dropout: Term, others: InUse | None) -> bool:
    """Whether nothing else will need this mask."""
    return not (others is None or is_tracing() or dropout in parts((*others(),)))


def _is_as_wide(term: Term, result: Any) -> bool:
    """A narrower dropout is cheap to store, and would stand in the way of a kernel."""
    return math.prod(term.shape) >= max(math.prod(each.shape) for each in terms_in(result))


def _has_product(term: Term) -> bool:
    return any(each.name in ("linear", "matmul") for each in parts(term))


parts = lru_cache(maxsize=1 << 12)(parts_of)


@lru_cache(maxsize=1 << 12)
def _positions_in(result: Any) -> list[int]:
    return [each.position for each in parts(result) if each.function is None]


@lru_cache(maxsize=1 << 12)
def _special_parts(result: Any) -> list[Term]:
    """The reductions and dropouts in it, the outermost first."""
    found = parts(result)[::-1]
    return [each for each in found if each.function is among_neighbours or each.name in DROPOUTS]


@lru_cache(maxsize=1 << 12)
def _substituted(result: Any, pairs: tuple[tuple[Term, Term], ...]) -> Any:
    found = dict(pairs)

    def visit(term: Term) -> Term:
        if term not in found:
            is_leaf = term.function is None or term.function is among_neighbours
            found[term] = term if is_leaf else with_operands(term, visit)
        return found[term]

    return replaced(result, visit)
