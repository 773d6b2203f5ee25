"""Computes terms that no one kernel can: products by `project`, and what lies between by kernels.

A stage is a run of pointwise terms, with the gathers that feed it. It takes one pass.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from graphnn.graph import Graph
from graphnn.graph.structured.rows import rows_of
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.program import program as programs
from graphnn.kernels.program.expression import Expr
from graphnn.kernels.program.op import evaluate as run_program
from graphnn.kernels.program.program import Output, Program
from graphnn.ops.nodes.pointwise_steps import SLOW_IN_TORCH
from graphnn.ops.routes import limits
from graphnn.ops.routes.backend import chosen
from graphnn.ops.tracing.leaves import as_input
from graphnn.ops.tracing.lowering import POINTWISE, Leaf, Lowering
from graphnn.ops.tracing.terms import DST, SRC, NotFused, Term, applied, parts_of
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import is_plain_eager

_ENDS = (SRC, DST)
_LEAST_TERMS = 3  # counting the gathers; torch is as quick at fewer
_NOT_VECTORISED = ("sin", "cos")


class Stage(NamedTuple):
    program: Program
    leaves: list[Leaf]
    gathers: bool  # whether it goes over the graph's edges, and not over rows in their order


class Evaluation:
    """The values of terms, each with a row for each of its side. `known` gains all that it finds.

    `to_edges(side, x)` is for terms that mix the sides.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Any,
        known: dict[Term, Any],
        to_edges: Callable[[int, Any], Any] | None = None,
    ) -> None:
        self.graph, self.inputs, self.known, self.to_edges = graph, inputs, known, to_edges
        self._gathered: dict[Term, Any] = {}
        self._has_stages = is_plain_eager() and graph.device.type == "cpu" and chosen() == "auto"

    def of(self, term: Term) -> Any:
        if term not in self.known:
            if term.function is None:
                return self.inputs[term.position]
            self.known[term] = self._compute(term)
        return self.known[term]

    def on_edges(self, term: Term) -> Any:
        if term.side not in _ENDS:
            return self.of(term)
        if term not in self._gathered:
            assert self.to_edges is not None
            self._gathered[term] = self.to_edges(term.side, self.of(term))
        return self._gathered[term]

    def _compute(self, term: Term) -> Any:
        stage = _stage_of(term) if self._has_stages and term.side else None
        if stage is not None and self._count(term) * math.prod(term.shape) >= limits.FUSED_NUMBERS:
            return self._run(stage, term)
        return applied(term, self.of if term.side in _ENDS else self.on_edges)

    def _count(self, term: Term) -> int:
        graph = self.graph
        return {SRC: graph.num_src, DST: graph.num_dst}.get(term.side, graph.num_edges)

    def _run(self, stage: Stage, term: Term) -> Any:
        graph = self.graph if stage.gathers else rows_of(self._count(term), math.prod(term.shape))
        values = [
            as_input(graph, self.of(leaf.term), leaf, layout)
            for leaf, layout in zip(stage.leaves, stage.program.inputs, strict=True)
        ]
        return run_program(graph, stage.program, *values)[0]


@lru_cache(maxsize=1 << 12)
def _stage_of(root: Term) -> Stage | None:
    """The stage that ends in `root`, if it would be faster than torch."""

    def is_outside(term: Term) -> bool:
        is_alike = (term.shape, term.dtype) == (root.shape, root.dtype) and term.dtype in FLOATS
        has_rows = term.side == root.side or term.side not in (0, *_ENDS)
        is_pointwise = term.name in POINTWISE and term.name not in _NOT_VECTORISED
        return not (is_alike and has_rows and is_pointwise)

    parts = parts_of(root, is_outside)
    inside = [term for term in parts if not is_outside(term)]
    gathered = [term for term in parts if term.side in _ENDS and term.side != root.side]
    is_slow = any(term.name in SLOW_IN_TORCH for term in inside)
    if not (is_slow or len(inside) + len(gathered) >= _LEAST_TERMS):
        return None
    lowering = _StageLowering(accumulator(root.dtype), set(inside), bool(gathered))
    try:
        result = Output(programs.EDGE, root.shape, root.dtype, lowering.read(root))
    except NotFused:
        return None
    program = Program(lowering.dtype, (*lowering.inputs,), (result,))
    return Stage(program, [*lowering.leaves], bool(gathered))


class _StageLowering(Lowering):
    def __init__(self, dtype: torch.dtype, inside: set[Term], gathers: bool) -> None:
        super().__init__(dtype)
        self.inside, self.gathers = inside, gathers

    def read(self, term: Term, flat: bool = False) -> Expr:
        return self._inside(term) if term in self.inside else self._input(term, term.shape, False)

    def side_of(self, term: Term) -> str:
        is_own = not term.side or (self.gathers and term.side in _ENDS)
        return super().side_of(term) if is_own else programs.EDGE
