"""What to do with a trace: which parts leave the edges, and the kernel for the rest if any."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from graphnn.kernels.generated import expression as ex
from graphnn.kernels.generated.op import Program
from graphnn.ops.tracing.lowering import Lowering, NotFused
from graphnn.ops.tracing.splitting import is_one_sided, with_split_layers
from graphnn.ops.tracing.terms import DST, EDGE, SRC, NotTraced, Term, parts_of, replaced, terms_in

_LETTERS = {SRC: "s", DST: "d", EDGE: "e", 0: "p"}
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class Kernels(NamedTuple):
    leaves: list[tuple[Term, Any]]
    dtype: torch.dtype
    program: Program
    peak: Program | None  # under softmax, the pass that finds the largest score first


class Plan(NamedTuple):
    result: Any  # a term, or a tuple of them
    kernels: Kernels | None
    obstacle: str  # to a kernel
    hoisted: list[Term]  # what the edges need: node terms, edge inputs and constants
    node_inputs: list[Term]  # the inputs that node terms are computed from
    may_raise: bool  # whether a node's values could make them raise, as an index can
    width: int  # of the widest value on an edge
    edge_growth: int  # the numbers per edge that a kernel would need stored first


def _leaves_the_edges(term: Term) -> bool:
    return type(term.dtype) is not tuple and (term.function is None or term.side in (0, SRC, DST))


@lru_cache(maxsize=1 << 12)
def plan_of(result: Any, reduce: str | None, drops: bool) -> Plan:
    """`reduce` is None to keep a row for each edge; `drops` is whether a softmax has dropout."""
    with suppress(NotTraced):
        result = replaced(result, with_split_layers)
    parts = parts_of(result, _leaves_the_edges)
    hoisted = [term for term in parts if _leaves_the_edges(term)]
    computed = tuple(term for term in hoisted if term.side and term.function is not None)
    on_nodes = [term for term in parts_of(computed) if term.side]
    node_inputs = [term for term in on_nodes if term.function is None]
    may_raise = any(term.dtype in _INTEGERS for term in on_nodes)
    on_edges = [term for term in parts if term.side and type(term.dtype) is not tuple]
    width = max(math.prod(term.shape) for term in on_edges)
    try:
        kernels, obstacle = _kernels(list(terms_in(result)), reduce, drops), ""
    except NotFused as error:
        kernels, obstacle = None, f"{error} has no kernel"
    stored = (
        parts_of(tuple(term for term, _ in kernels.leaves if term.side == EDGE)) if kernels else []
    )
    sizes = [
        (math.prod(t.shape), t.function) for t in stored if t.side and type(t.dtype) is not tuple
    ]
    given = sum(size for size, function in sizes if function is None)
    growth = max([size for size, function in sizes if function and size > 2 * given], default=0)
    return Plan(result, kernels, obstacle, hoisted, node_inputs, may_raise, width, growth)


def _kernels(roots: list[Term], reduce: str | None, drops: bool) -> Kernels | None:
    if reduce != "softmax" and all(map(is_one_sided, roots)):
        return None  # the ordinary gather does that
    lower = Lowering()
    values = [(lower if reduce == "softmax" else lower.root)(root) for root in roots]
    leaves = list(lower.leaves)
    sides = "".join("n" if term.shape is None else _LETTERS[term.side] for term, _ in leaves)
    is_double = any(term.dtype == torch.float64 and term.side for term in parts_of(tuple(roots)))
    dtype, value, peak = torch.float64 if is_double else torch.float32, values[-1], None
    if reduce is None:
        program = Program(sides, tuple((each, "e") for each in values))
    elif reduce == "softmax":
        score, (heads, row) = values[0], (root.shape for root in roots)
        if (
            len(heads) > len(row)
            or not heads[: len(score.shape)] == row[: len(score.shape)] == score.shape
        ):
            raise NotFused("weighting values by scores of another shape")
        peak = Program(sides, ((score, "max"),))
        weight = ex.exp(score - ex.operand(len(sides), score.shape))
        kept = weight * ex.operand(len(sides) + 1, score.shape) if drops else weight
        program = Program(sides + "de"[: 1 + drops], ((value * kept, "d"), (weight, "d")))
    elif reduce == "mean":
        program = Program(sides + "d", ((value * ex.operand(len(sides), ()), "d"),))
    else:
        program = Program(
            sides, ((-value if reduce == "min" else value, "d" if reduce == "sum" else "max"),)
        )
    return Kernels(leaves, dtype, program, peak)
