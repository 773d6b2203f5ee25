"""Batch norm and the pointwise steps after it, in two passes forward and two backward."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.structured.rows import rows_of
from graphnn.kernels.program import expression as ex
from graphnn.kernels.program import program as programs
from graphnn.kernels.program.launching import launch
from graphnn.kernels.program.op import evaluate
from graphnn.kernels.program.program import EDGE, SHARED, Input, Output, Program
from graphnn.ops.nodes.pointwise_steps import Step, program_of, run_steps
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import has_memory, unwatched

_SAMPLE = 64  # rows whose mean is the first estimate
_X, _MEAN, _SCALE, _BIAS = range(4)  # the first inputs of the program


def can_normalise(x: Tensor, vectors: Sequence[Tensor | None], eps: float) -> bool:
    """For an `x` that `suits_kernel`. What does not fit is left to torch, which may refuse it."""
    layout = x.shape[1:], accumulator(x.dtype), True
    given = [each for each in vectors if each is not None]
    fits = all(
        has_memory(each) and (each.shape, each.dtype, each.is_cpu) == layout for each in given
    )
    return fits and len(x) > 1 and eps > 0


def normalised(
    x: Tensor,
    steps: Sequence[Step],
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """steps(batch_norm(x, ...)), for x [N, F] and vectors [F] that it `can_normalise`."""
    with unwatched():
        weight = x.new_ones(x.shape[1], dtype=accumulator(x.dtype)) if weight is None else weight
        bias = torch.zeros_like(weight) if bias is None else bias
        if not training:
            assert running_mean is not None and running_var is not None
            scale = weight * (running_var + eps).rsqrt()
            return run_steps(x, [Step("scaled", (running_mean.clone(), scale, bias)), *steps])
        mean, variance = _statistics(x.detach())
        if running_mean is not None and running_var is not None:
            # Through `data`, since torch's own update leaves their versions as they are.
            running_mean.data.lerp_(mean, momentum)
            running_var.data.lerp_(variance * (len(x) / (len(x) - 1)), momentum)
        program, inputs = program_of(x, [Step("scaled", (mean, weight, bias)), *steps])
        return _Normalised.apply(program, eps, (variance + eps).rsqrt_(), *inputs)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sums are of offsets from an estimate of the mean, so that their squares do not cancel."""
    count, width = x.shape
    estimate = x[:: max(count // _SAMPLE, 1)].mean(0, dtype=accumulator(x.dtype))
    offset, square = launch(rows_of(count, width), _moments(width, x.dtype), [x, estimate])
    variance = square.addcmul_(offset, offset, value=-1 / count).div_(count).clamp_(min=0)
    return estimate.add_(offset, alpha=1 / count), variance


@cache
def _moments(width: int, dtype: torch.dtype) -> Program:
    vector = Input(SHARED, (width,), accumulator(dtype))
    offset = ex.operand(0, vector.row) - ex.operand(1, vector.row)
    sums = Output(*vector, offset), Output(*vector, offset * offset)
    return Program(vector.dtype, (Input(EDGE, vector.row, dtype), vector), sums)


class _Normalised(torch.autograd.Function):
    """It takes the inputs of `program`, but with the weight in place of weight / deviation."""

    @staticmethod
    def forward(ctx: Any, program: Program, eps: float, inverse: Tensor, *inputs: Any) -> Tensor:
        # The last gradient is that of the result, so a residual need not be kept.
        ctx.adds_last = program.inputs[-1].side == EDGE
        kept = [*inputs[:-1], None] if ctx.adds_last else inputs
        ctx.call = program, eps, [None if isinstance(x, Tensor) else x for x in kept]
        ctx.save_for_backward(inverse, *(x if isinstance(x, Tensor) else None for x in kept))
        return launch(rows_of(*inputs[_X].shape), program, _scaled(inputs, inverse))[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (program, eps, numbers), (inverse, *tensors) = ctx.call, ctx.saved_tensors
        inputs = [n if x is None else x for n, x in zip(numbers, tensors, strict=True)]
        x = inputs[_X]
        if torch.is_grad_enabled():  # the statistics depend on x, for a further derivative
            variance, inputs[_MEAN] = torch.var_mean(x.to(inverse.dtype), 0, correction=0)
            inverse = (variance + eps).rsqrt()
        rows, values = rows_of(*x.shape), _scaled(inputs, inverse)
        sums, slopes = _derivatives(program)
        to_scale, to_bias = evaluate.on_gradients(rows, sums, values, [grad])
        found: list[Any] = [None] * len(inputs)
        found[_SCALE], found[_BIAS] = to_scale * inverse, to_bias
        if ctx.needs_input_grad[3 + _X]:
            share = values[_SCALE] / -len(x)
            through_statistics = share * to_bias, share * inverse * found[_SCALE]
            (found[_X],) = evaluate.on_gradients(rows, slopes, values, [grad, *through_statistics])
        if ctx.adds_last:
            found[-1] = grad
        return None, None, None, *found


def _scaled(inputs: Sequence[Any], inverse: Tensor) -> list[Any]:
    return [*inputs[:_SCALE], inputs[_SCALE] * inverse, *inputs[_BIAS:]]


@cache
def _derivatives(program: Program) -> tuple[Program, Program]:
    """The gradients of the scale and the bias; and that of x, plus a + b (x - mean).

    The second takes a and b last. They are what x does through the mean and the variance.
    """

    def backward(*positions: int) -> Program:
        needed = tuple(at in positions for at in range(len(program.inputs)))
        return programs.backward(program, (True,), needed)[0]

    direct, vector = backward(_X), program.inputs[_MEAN]
    count, (output,) = len(direct.inputs), direct.outputs
    x, mean, a, b = (ex.operand(at, vector.row) for at in (_X, _MEAN, count, count + 1))
    whole = output._replace(term=output.term + a + b * (x - mean))
    return backward(_SCALE, _BIAS), Program(
        direct.dtype, (*direct.inputs, vector, vector), (whole,)
    )
