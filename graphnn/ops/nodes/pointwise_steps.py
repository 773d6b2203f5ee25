"""Activations, dropout and a residual, one after another, as one generated kernel."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph.structured.rows import rows_of
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.dropout.reference import draw_seed, gain, threshold
from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.op import evaluate
from graphnn.kernels.program.program import EDGE, NUMBER, SHARED, Input, Output, Program
from graphnn.ops.nodes.dropout import check_probability
from graphnn.ops.routes import limits
from graphnn.ops.routes.backend import chosen
from graphnn.ops.tracing.lowering import POINTWISE
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import has_memory, is_plain_eager, unwatched

SLOW_IN_TORCH = ("elu", "selu", "silu", "mish", "softplus")
"""Steps that a kernel takes faster even alone."""


class Step(NamedTuple):
    """A function of x, by its name in torch, and its further arguments.

    Besides those there are "dropout" (seed, threshold, gain) and "scaled" (centre, scale, shift),
    which is (x - centre) * scale + shift. A tensor is shaped like x or like one of its rows.
    """

    name: str
    arguments: tuple[Any, ...] = ()


def are_constants(options: Sequence[Any]) -> bool:
    """Whether a step can take them. torch also takes a tensor for a number."""
    return all(isinstance(each, int | float | str) for each in options)


def dropout_step(p: float) -> Step:
    """It draws the mask that `dropout` would."""
    check_probability(p)
    return Step("dropout", (draw_seed(torch.device("cpu")), float(threshold(p)), gain(p)))


def suits_kernel(x: Any) -> bool:
    """Whether `x` is a matrix on the CPU, large enough to repay a launch, and nothing traces it."""
    if not is_plain_eager():
        return False
    with unwatched():
        if not (has_memory(x) and x.numel() >= limits.FUSED_NUMBERS and x.dim() == 2):
            return False
        return x.is_cpu and x.dtype in FLOATS and x.is_contiguous() and chosen() == "auto"


def repays_kernel(x: Tensor, num_steps: int) -> bool:
    """For steps that are cheap in torch, and for an `x` that `suits_kernel`."""
    return x.numel() * num_steps >= limits.FUSED_WORK


def run_steps(x: Tensor, steps: Sequence[Step]) -> Tensor:
    """[N, F] -> [N, F], for an `x` that `suits_kernel`."""
    with unwatched():
        program, inputs = program_of(x, steps)
        return evaluate(rows_of(*x.shape), program, *inputs)[0]


def program_of(x: Tensor, steps: Sequence[Step]) -> tuple[Program, list[Any]]:
    """Its inputs are `x` and then the steps' tensors and numbers, in order."""
    dtype, forms = accumulator(x.dtype), []
    inputs: list[Any] = [x]
    for name, arguments in steps:
        given = [each for each in arguments if not isinstance(each, str)]
        inputs += [each if isinstance(each, Tensor) else float(each) for each in given]
        forms.append((name, *[_layout(each, dtype) for each in arguments]))
    return _program(_layout(x, dtype), tuple(forms)), inputs


def _layout(x: Tensor | float | str, dtype: torch.dtype) -> Any:
    if isinstance(x, Tensor):
        return Input(EDGE if x.dim() == 2 else SHARED, (x.shape[-1],), x.dtype)
    return x if isinstance(x, str) else Input(NUMBER, (), dtype)


@cache
def _program(rows: Input, forms: tuple[Any, ...]) -> Program:
    inputs: list[Input] = []

    def read(layout: Any) -> Any:
        if isinstance(layout, str):
            return layout
        inputs.append(layout)
        if layout.dtype == torch.int32:  # a seed
            return ex.random(len(inputs) - 1, rows.row)
        return ex.operand(len(inputs) - 1, layout.row)

    value = read(rows)
    for name, *layouts in forms:
        value = _RULES[name](value, *map(read, layouts))
    return Program(accumulator(rows.dtype), (*inputs,), (Output(*rows, value),))


_RULES = POINTWISE | {
    "dropout": lambda x, bits, least, factor: x * ex.where(bits >= least, factor, 0),
    "scaled": lambda x, centre, scale, shift: (x - centre) * scale + shift,
}
