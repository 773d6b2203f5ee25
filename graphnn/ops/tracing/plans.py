"""What to do with a trace: which parts leave the edges, and the kernel for the rest if any."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from graphnn.kernels.devices import FLOATS
from graphnn.kernels.program import program as programs
from graphnn.kernels.program.program import Input, Output, Program
from graphnn.ops.reductions.base import Draft, Reduction
from graphnn.ops.tracing.lowering import Leaf, Lowering
from graphnn.ops.tracing.matrices import without_edge_matrices
from graphnn.ops.tracing.splitting import with_split_layers
from graphnn.ops.tracing.tails import saves_a_product, tail_of
from graphnn.ops.tracing.terms import (
    DST,
    EDGE,
    SRC,
    NotFused,
    NotTraced,
    Term,
    parts_of,
    plain_torch,
    replaced,
    terms_in,
)

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class NodeWork(NamedTuple):
    """What is computed once per node, before the edges are visited."""

    inputs: list[Term]
    may_raise: bool  # whether a node's values could make it raise, as an index can


class Kernel(NamedTuple):
    program: Program
    leaves: list[Leaf]  # its first inputs. The reduction's own follow
    node_work: NodeWork
    positions: list[int] | None  # those of the leaves among the trace's inputs, if they all are
    hoisted: list[Term]  # what a chunk needs to make the leaves: see `Plan`


class Plan(NamedTuple):
    result: Any  # a term, or a tuple of them
    reduction: Reduction
    kernel: Kernel | None
    obstacle: str  # to a kernel
    hoisted: list[Term]  # what the edges need without one: node terms, edge inputs and constants
    node_work: NodeWork
    width: int  # of the widest value on an edge
    edge_growth: int  # the numbers per edge that the kernel would need stored first
    tail: tuple[Term, ...] = ()  # the message's last steps, which follow the reduction of `result`


@lru_cache(maxsize=1 << 12)
def best_plan(result: Any, reduction: Reduction) -> Plan | str:
    """`plan_of`, with a tail if that leaves a kernel for the rest, or fewer products."""
    with suppress(NotTraced):
        result = replaced(result, without_edge_matrices)
    best = plan_of(result, reduction)
    if isinstance(best, str) or best.kernel is not None or not reduction.is_linear:
        return best
    steps = tail_of(result)
    for count in range(1, len(steps) + 1):
        tail = steps[:count]
        plan = plan_of(tail[-1].args[0], reduction)
        if isinstance(plan, str):
            break
        if plan.kernel is not None:
            return plan._replace(tail=(*tail,))
        if saves_a_product(tail):
            best = plan._replace(tail=(*tail,))
    return best


@lru_cache(maxsize=1 << 12)
@plain_torch()
def plan_of(result: Any, reduction: Reduction, hoists: bool = True) -> Plan | str:
    """The plan, or why the reduction cannot take this result."""
    try:
        _check(result, reduction)
    except (TypeError, ValueError) as error:
        return str(error)
    try:
        kernel, obstacle = _kernel(_split(result, for_kernel=True), reduction, hoists), ""
    except NotFused as error:
        kernel, obstacle = None, f"{error} has no kernel"
    result = _split(result, for_kernel=False)
    hoisted = _hoisted(result)
    width = max(math.prod(term.shape) for term in _with_rows(parts_of(result, _leaves_the_edges)))
    growth = 0 if kernel is None else _edge_growth(kernel.leaves)
    if 4 * growth <= width:  # it is little beside the node rows that each chunk would copy
        growth = 0
    return Plan(result, reduction, kernel, obstacle, hoisted, _node_work(hoisted), width, growth)


def _split(result: Any, for_kernel: bool) -> Any:
    try:
        return replaced(result, lambda term: with_split_layers(term, for_kernel))
    except NotTraced:
        return result


def _check(result: Any, reduction: Reduction) -> None:
    if not [*terms_in(result)]:
        raise ValueError("it returns no tensor")
    blanks = replaced(result, lambda x: torch.empty(1, *x.shape, dtype=x.dtype, device="meta"))
    reduction.check(SimpleNamespace(num_edges=1, device=torch.device("meta")), blanks)


def _leaves_the_edges(term: Term) -> bool:
    return type(term.dtype) is not tuple and (term.function is None or term.side in (0, SRC, DST))


def _hoisted(result: Any) -> list[Term]:
    return [term for term in parts_of(result, _leaves_the_edges) if _leaves_the_edges(term)]


def _with_rows(terms: list[Term]) -> list[Term]:
    return [term for term in terms if term.side and type(term.dtype) is not tuple]


def _node_work(terms: list[Term]) -> NodeWork:
    computed = tuple(t for t in terms if t.side in (SRC, DST) and t.function is not None)
    on_nodes = [term for term in parts_of(computed) if term.side]
    inputs = [term for term in on_nodes if term.function is None]
    return NodeWork(inputs, any(term.dtype in _INTEGERS for term in on_nodes))


def _edge_growth(leaves: list[Leaf]) -> int:
    stored = _with_rows(parts_of(tuple(leaf.term for leaf in leaves if leaf.term.side == EDGE)))
    given = sum(math.prod(term.shape) for term in stored if term.function is None)
    sizes = (math.prod(term.shape) for term in stored if term.function is not None)
    return max((size for size in sizes if size > 2 * given), default=0)


def _kernel(result: Any, reduction: Reduction, hoists: bool) -> Kernel:
    if unknown := [term.dtype for term in terms_in(result) if term.dtype not in FLOATS]:
        raise NotFused(f"a result of {unknown[0]}")
    is_double = any(term.dtype == torch.float64 and term.side for term in parts_of(result))
    lowering = Lowering(torch.float64 if is_double else torch.float32, hoists)
    draft = Draft(lowering.dtype, lowering.read, lowering.inputs)
    outputs = [
        Output(side, like.shape, torch.int32 if value and value.is_id else like.dtype, term, value)
        for like, term, value, side in reduction.generated(draft, result)
    ]
    outputs += draft.saved.values()
    program = Program(draft.dtype, (*draft.inputs,), (*outputs,), (*draft.variables.values(),))
    leaves = list(lowering.leaves)
    positions = [leaf.term.position for leaf in leaves if leaf.is_input()]
    are_inputs = len(positions) == len(leaves)
    node_work = _node_work([leaf.term for leaf in leaves])
    hoisted = _hoisted(tuple(leaf.term for leaf in leaves))
    return Kernel(program, leaves, node_work, positions if are_inputs else None, hoisted)


@cache
def with_plus(program: Program, is_shared: bool, dtype: torch.dtype) -> Program:
    """The program, with one more input that is added to its result."""
    result, *saved = program.outputs
    plus = Input(programs.SHARED if is_shared else programs.TARGET, result.row, dtype)
    result = result._replace(plus=len(program.inputs))
    return replace(program, inputs=(*program.inputs, plus), outputs=(result, *saved))
