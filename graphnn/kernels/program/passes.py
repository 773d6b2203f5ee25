"""A program becomes passes over the graph and its reverse. A pass has no sizes in it.

In a pass, a shape is a tuple of the numbers of its axes. The sizes come with each launch, so that
one compiled kernel serves them all.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.expression import Expr, Shape, where
from graphnn.kernels.program.operations import expanded
from graphnn.kernels.program.program import (
    EDGE,
    SHARED,
    SOURCE,
    TARGET,
    Input,
    Program,
    Variable,
    running_sum,
)

_OTHER_END = {SOURCE: TARGET, TARGET: SOURCE}
_OF_TWO: dict[str, Callable[[Expr, Expr], Expr]] = {
    "total": lambda a, b: a + b,
    "largest": lambda a, b: where(a > b, a, b),
    "smallest": lambda a, b: where(a > b, b, a),
}


class Pass(NamedTuple):
    """One visit to every edge, target by target.

    A kernel takes the inputs, a tensor for each store, and one for each variable. The variables
    of a whole row give the stores at its target, and those of a hub's piece are written out.
    """

    sides: tuple[str, ...]  # of the inputs
    at_edges: tuple[Expr, ...]
    at_targets: tuple[Expr, ...]
    variables: tuple[Variable, ...]
    grand_totals: tuple[Variable, ...]  # kept from target to target, and written by each task
    outer: Shape  # axes that nothing sums over, so that each tile of them can go on its own

    def roots(self) -> list[Expr]:
        folds = (x for each in (*self.variables, *self.grand_totals) for x in each)
        return [*self.at_edges, *self.at_targets, *folds]

    def per_edge(self) -> list[Expr]:
        """What is evaluated for each edge."""
        return [*self.at_edges, *(each.step for each in (*self.variables, *self.grand_totals))]

    def shapes(self) -> list[Shape]:
        """Each after the shapes that it begins with."""
        return sorted({x.shape for x in ex.in_order(self.roots())})

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Pass":
        return self._replace(
            at_edges=tuple(map(rewrite, self.at_edges)),
            at_targets=tuple(map(rewrite, self.at_targets)),
            variables=tuple(each.rewritten(rewrite) for each in self.variables),
            grand_totals=tuple(each.rewritten(rewrite) for each in self.grand_totals),
        )


class Visit(NamedTuple):
    """A pass with its place in a program. Positions count the inputs, and then the results."""

    step: Pass
    sizes: tuple[int, ...]  # of its axes
    is_reversed: bool
    reads: list[int]
    writes: list[int]  # its stores
    totals: list[int]  # its grand totals
    join: "Visit | None"  # the pass over the hubs. After all results, it reads the pieces


@cache
def visits(program: Program) -> tuple[list[Visit], list[Input]]:
    """The passes in order, and the layouts of the outputs and of what one pass leaves the next."""
    layouts = [*program.inputs, *(Input(*output[:3]) for output in program.outputs)]
    sides = {output.side for output in program.outputs}
    # Edges and shared tensors can be served from either end, so they join a pass that must run.
    either = SOURCE if SOURCE in sides and TARGET not in sides else TARGET
    variables = [*program.variables]
    results: dict[str, dict[int, Expr]] = {TARGET: {}, SOURCE: {}}
    outputs = dict(enumerate(program.outputs, len(program.inputs)))
    for at, output in outputs.items():
        end = output.side if output.side in results else either
        value = output.value or output.term
        assert value is not None
        if end == SOURCE:
            value = _reading_target_sums(value, program, layouts, results[TARGET])
        if output.value is None and output.side != EDGE:
            variables.append(running_sum(f"sum {at}", value))
            value = variables[-1].current
        if output.plus is not None:
            value = value + ex.operand(output.plus, value.shape)
        results[end][at] = value
    found = [
        _visit(values, variables, layouts, end == SOURCE)
        for end, values in results.items()
        if values
    ]
    return found, layouts[len(program.inputs) :]


def _reading_target_sums(
    term: Expr, program: Program, layouts: list[Input], at_targets: dict[int, Expr]
) -> Expr:
    """A sum within a target's row is left by the pass over targets, and read back as one number."""
    places = {}
    for x in ex.in_order([term]):
        sides = {layouts[at].side for at in ex.positions_in([x])} if x.op == "sum" else None
        if sides == {TARGET} and ex.THIS_EDGE not in ex.in_order([x]):
            if x not in at_targets.values():
                at_targets[len(layouts)] = x
                layouts.append(Input(TARGET, x.shape, program.dtype))
            at = next(at for at, value in at_targets.items() if value is x)
            places[x] = ex.operand(at, x.shape)
    return ex.substituting(places)(term)


def _visit(
    values: dict[int, Expr], variables: list[Variable], layouts: list[Input], is_reversed: bool
) -> Visit:
    sides = [_OTHER_END.get(each.side, each.side) if is_reversed else each.side for each in layouts]
    by_edge, by_target, by_task = (
        {at: x for at, x in values.items() if sides[at] == side} for side in (EDGE, TARGET, SHARED)
    )
    folds = _needed(variables, by_target.values())
    totals = tuple(_needed(variables, [x])[0] for x in by_task.values())
    step = Pass((*sides,), (*by_edge.values(),), (*by_target.values(),), folds, totals, ())
    join = None
    if by_target:
        pieces = _joining(folds, len(sides))
        joined = Pass((*sides, *[SOURCE] * len(folds)), (), step.at_targets, pieces, (), ())
        join = Visit(*_general(joined, False), [*by_target], [], None)
    return Visit(*_general(step, is_reversed), [*by_edge, *by_target], [*by_task], join)


def _needed(variables: list[Variable], roots: Iterable[Expr]) -> tuple[Variable, ...]:
    """The variables that `roots` depend on."""
    parts = set(ex.in_order(roots))
    found = tuple(each for each in variables if each.current in parts)
    further = ex.in_order(x for each in found for x in each)
    return found if parts.issuperset(further) else _needed(variables, [*parts, *further])


def _joining(folds: tuple[Variable, ...], first: int) -> tuple[Variable, ...]:
    """The variables, with a step that merges one piece. The pieces are the inputs from `first`."""
    own: dict[Expr, Expr] = {}
    piece = {
        each.current: ex.operand(at, each.current.shape, each.current.is_id)
        for at, each in enumerate(folds, first)
    }
    for x in ex.in_order(each.merge for each in folds):
        if x.op in _OF_TWO:
            own[x] = piece[x] = _OF_TWO[x.op](own[x.operands[0]], piece[x.operands[0]])
        else:
            own[x] = ex.rebuilt(x, tuple(own[each] for each in x.operands))
            piece.setdefault(x, ex.rebuilt(x, tuple(piece[each] for each in x.operands)))
    without_edges = ex.substituting({ex.FIRST_EDGE: ex.spread(ex.NO_EDGE, (), is_id=True)})
    return tuple(
        each._replace(start=without_edges(each.start), step=own[each.merge]) for each in folds
    )


def _general(step: Pass, is_reversed: bool) -> tuple[Pass, tuple[int, ...], bool, list[int]]:
    """The pass without its sizes, names and positions; and those that it is launched with.

    Axes that are never apart become one, so a row of [B, H, C] is usually a flat one.
    """
    step = step.rewritten(expanded)
    parts, reads = ex.in_order(step.roots()), ex.positions_in(step.roots())
    names = [each.current.detail for each in (*step.variables, *step.grand_totals)]
    shapes = [shape for shape in dict.fromkeys(x.shape for x in parts) if shape]
    axes: dict[Shape, Shape] = {(): ()}
    sizes: list[int] = []
    for shape in sorted(shapes, key=len):
        before = max((each for each in axes if shape[: len(each)] == each), key=len)
        axes[shape] = (*axes[before], len(sizes))
        sizes.append(math.prod(shape[len(before) :]))

    def generalise(x: Expr, operands: tuple[Expr, ...]) -> Expr:
        shape, detail = axes[x.shape], x.detail
        if x.op in ("spread", "sum"):
            return _axis_by_axis(operands[0], shape)
        if x.op in ("operand", "random", "variable"):
            detail = (names if x.op == "variable" else reads).index(detail)
        return ex.make(x.op, operands, shape, detail, x.is_id)

    widest = axes[max((x.shape for x in step.roots()), key=math.prod)]
    step = step.rewritten(ex.rewriter(generalise))
    summed = {x.operands[0].shape[-1] for x in ex.in_order(step.roots()) if x.op == "sum"}
    outer = widest[: min((at for at, axis in enumerate(widest) if axis in summed), default=None)]
    step = step._replace(sides=tuple(step.sides[at] for at in reads), outer=outer)
    return step, tuple(sizes), is_reversed, reads


def _axis_by_axis(x: Expr, shape: Shape) -> Expr:
    """`x`, spread or summed to `shape` one axis at a time."""
    while len(x.shape) < len(shape):
        x = ex.spread(x, shape[: len(x.shape) + 1])
    while len(x.shape) > len(shape):
        x = ex.sum_to(x, x.shape[:-1])
    return x
