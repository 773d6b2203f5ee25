"""A program says what a kernel computes over a graph. Its derivatives are programs too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch

from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.expression import Expr, Shape
from graphnn.kernels.program.operations import gradients, tangent

SOURCE, TARGET, EDGE = "source", "target", "edge"
"""Sides: a tensor has a row for each of these."""
SHARED, NUMBER = "shared", "number"
"""Sides without rows: one tensor for all edges, or a Python float."""


class Input(NamedTuple):
    side: str
    row: Shape  # any shape with as many numbers as the expression that reads it
    dtype: torch.dtype


class Variable(NamedTuple):
    """What a target keeps while its edges go by. It begins at `start`, and each takes a `step`.

    A long row is folded in parts, which `merge` joins by `total`, `largest` and `smallest`.
    """

    current: Expr
    start: Expr
    step: Expr
    merge: Expr

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Variable":
        return Variable(*map(rewrite, self))


def running_sum(name: str, term: Expr) -> Variable:
    current = ex.variable(name, term.shape)
    return Variable(current, ex.spread(0, term.shape), current + term, ex.total(current))


class Output(NamedTuple):
    """By default, `term` summed over the edges that each row of `side` has.

    A target's row may be a `value` of the variables instead. Then the sum of `term` need only
    have the same first derivatives while the saved outputs are held still, and a constant has
    no term. The input at `plus` is added last. An output with a `name` is saved for derivatives.
    """

    side: str
    row: Shape
    dtype: torch.dtype
    term: Expr | None
    value: Expr | None = None
    plus: int | None = None
    name: str = ""

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Output":
        term, value = (x and rewrite(x) for x in (self.term, self.value))
        return self._replace(term=term, value=value)


@dataclass(frozen=True, eq=False)
class Program:
    """It computes in `dtype`. For float32, inputs and outputs may also be of a half type."""

    dtype: torch.dtype
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    variables: tuple[Variable, ...] = ()

    @cached_property
    def saved_at(self) -> list[int]:
        return [at for at, output in enumerate(self.outputs) if output.name]

    @cached_property
    def constants_at(self) -> list[int]:
        return [at for at, output in enumerate(self.outputs) if output.term is None]

    @cached_property
    def without_saved(self) -> "Program":
        """For when no derivative will be asked for."""
        return replace(self, outputs=tuple(output for output in self.outputs if not output.name))

    @cached_property
    def one_by_one(self) -> list["Program"]:
        return [replace(self, outputs=(output,)) for output in self.outputs]

    @cached_property
    def copies(self) -> bool:
        """Whether it only moves one input, and sums it where rows meet."""
        _, _, dtype, term, value, plus, _ = self.outputs[0]
        if len(self.outputs) > 1 or term is None or value is not None or plus is not None:
            return False
        return term.op == "operand" and self.inputs[term.detail].dtype == dtype

    def roots(self) -> list[Expr]:
        outputs = (x for output in self.outputs for x in (output.term, output.value) if x)
        return [*outputs, *(x for each in self.variables for x in each)]


def _reading_saved(program: Program) -> tuple[list[Input], list[Output]]:
    """The inputs, followed by the saved outputs; and the outputs, with terms that read those."""
    inputs, places = [*program.inputs], {}
    for output in (program.outputs[at] for at in program.saved_at):
        assert output.value is not None
        layout = output.value.shape, output.value.is_id
        places[ex.saved(output.name, *layout)] = ex.operand(len(inputs), *layout)
        inputs.append(Input(*output[:3]))
    return inputs, [output.rewritten(ex.substituting(places)) for output in program.outputs]


@cache
def backward(
    program: Program, given: tuple[bool, ...], needed: tuple[bool, ...]
) -> tuple[Program, list[int]]:
    """The program for the `needed` gradients, other than through `plus`, and their positions.

    It takes the inputs, the saved outputs, and the gradients of the outputs that are `given`.
    """
    inputs, outputs = _reading_saved(program)
    seeds = []
    for output in (each for each, is_given in zip(outputs, given, strict=True) if is_given):
        if output.term is not None:
            seeds.append((output.term, ex.operand(len(inputs), output.term.shape)))
        inputs.append(Input(*output[:3]))
    found = gradients(seeds)
    positions = [at for at, is_needed in enumerate(needed) if is_needed and at in found]
    results = tuple(Output(*inputs[at], found[at]) for at in positions)
    return Program(program.dtype, tuple(inputs), results), positions


@cache
def forward_mode(program: Program, given: tuple[bool, ...]) -> Program:
    """The program for the tangents of the outputs that have a term.

    It takes the inputs, the saved outputs, and the tangents of the inputs that are `given`.
    """
    inputs, outputs = _reading_saved(program)
    moving = [at for at, is_given in enumerate(given) if is_given]
    places: dict[Any, int] = {at: place for place, at in enumerate(moving, len(inputs))}
    results = tuple(
        Output(*output[:3], tangent(output.term, places), plus=places.get(output.plus))
        for output in outputs
        if output.term is not None
    )
    return Program(program.dtype, (*inputs, *(inputs[at] for at in moving)), results)


@cache
def batched(program: Program, size: int, stacked: tuple[bool, ...]) -> Program:
    """`size` calls as one. The outputs and the `stacked` inputs gain a first axis in each row.

    The other inputs must have one number in a row.
    """

    def widen(x: Expr, operands: tuple[Expr, ...]) -> Expr:
        is_common = x.op in ("edge", "first_edge") or (x.op == "operand" and not stacked[x.detail])
        return ex.spread(x, (size,)) if is_common else ex.rebuilt(x, operands, (size, *x.shape))

    rewrite = ex.rewriter(widen)
    inputs = tuple(
        each._replace(row=(size, *each.row)) if is_stacked else each
        for each, is_stacked in zip(program.inputs, stacked, strict=True)
    )
    outputs = (each.rewritten(rewrite)._replace(row=(size, *each.row)) for each in program.outputs)
    variables = (each.rewritten(rewrite) for each in program.variables)
    return Program(program.dtype, inputs, tuple(outputs), tuple(variables))
