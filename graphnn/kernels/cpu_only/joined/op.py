"""out = (P x) W' + b + x V', for a sparse P, with no pass over the nodes between the steps.

The gradients come from H = P' G in the same way: H W + G V for x, and H' x for W.
So P x is never stored, unless x needs no gradient and H would be an extra sum.
"""

from functools import cache, reduce
from operator import mul
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.cpu_only.linear import products
from graphnn.kernels.cpu_only.linear.op import is_final, sum_rows
from graphnn.kernels.operator import readable
from graphnn.kernels.program import expression
from graphnn.kernels.program.op import evaluate
from graphnn.kernels.program.program import EDGE, SOURCE, TARGET, Input, Output, Program
from graphnn.runtime.gradients import wanted_gradients
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import empty
from graphnn.runtime.modes import unwatched

MAX_WIDTH = 256  # of wider rows, the product is nearly all of the time


class SparseMatrix(NamedTuple):
    """P[i, j] = dst_scale[i] * weight[e] * src_scale[j], for each edge e = (j, i) of `graph`.

    A factor that is None is 1. The others are constants, in float32.
    """

    graph: Graph
    src_scale: Tensor | None = None
    dst_scale: Tensor | None = None
    weight: Tensor | None = None

    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self.graph.reversed(), self.dst_scale, self.src_scale, self.weight)

    def times(self, x: Tensor) -> tuple[Program, list[Tensor]]:
        """The program for P x, and its inputs."""
        factors = zip((SOURCE, TARGET, EDGE), self[1:], strict=True)
        given = {side: factor for side, factor in factors if factor is not None}
        return _scaled_sum(x.shape[1], tuple(given)), [x, *given.values()]


@cache
def _scaled_sum(width: int, sides: tuple[str, ...]) -> Program:
    row, dtype = (width,), torch.float32
    term = expression.operand(0, row)
    if sides:
        factors = [expression.operand(at + 1, ()) for at in range(len(sides))]
        term = term * expression.spread(reduce(mul, factors), row)
    inputs = Input(SOURCE, row, dtype), *(Input(side, (), dtype) for side in sides)
    return Program(dtype, inputs, (Output(TARGET, row, dtype, term),))


def mapped_sums(
    sparse: SparseMatrix, x: Tensor, weight: Tensor, bias: Tensor | None, own_weight: Tensor | None
) -> Tensor:
    """For x [N, F] and weights [F, F]."""
    with unwatched():
        # `wanted_gradients` can ask about these views, and not about the parameters themselves.
        views: Any = [each if each is None else each.t() for each in (weight, bias, own_weight)]
        if not torch.is_grad_enabled():
            return _run(sparse, x, *views)[0]
        return _Joined.apply(x, *views, *sparse)


def _run(
    sparse: SparseMatrix,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    own_matrix: Tensor | None,
    keeps: bool = False,
) -> tuple[Tensor, Any]:
    """The result; and P x, at least if it `keeps` that."""
    bands = sparse.graph.bands()
    if bands is None:  # a huge hub is summed in pieces, by several threads
        sums = _sums(sparse, x)
        plus = None if own_matrix is None else products.multiply(x, own_matrix, None, None)
        return products.multiply(sums, matrix, bias, plus), sums
    kernels = import_whole("graphnn.kernels.cpu_only.joined.cpu")
    program, inputs = sparse.times(x)
    inputs = [*map(readable, inputs)]
    own = None if own_matrix is None else (inputs[0], own_matrix)
    out, kept = _like(x), _like(x) if keeps else None
    kernels.multiply_sums(bands, program, inputs, matrix, bias, own, kept, out)
    return out, kept


def _like(x: Tensor) -> Tensor:
    return empty(x.shape, x.dtype, x.device)


def _sums(sparse: SparseMatrix, x: Tensor) -> Tensor:
    """P x, in any mode."""
    program, inputs = sparse.times(x)
    return evaluate.on_gradients(sparse.graph, program, [], inputs)[0]


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Tensor, bias: Any, own_matrix: Any, *parts: Any
    ) -> Tensor:
        for_x, for_matrix, _, for_own = ctx.needs_input_grad[:4]
        keeps = for_matrix and not for_x
        out, sums = _run(SparseMatrix(*parts), x, matrix, bias, own_matrix, keeps)
        needs_x = for_own or (for_x and for_matrix)
        matrices = (matrix, own_matrix) if for_x else (None, None)
        ctx.graph = parts[0]
        ctx.save_for_backward(
            x if needs_x else None, sums if keeps else None, *matrices, *parts[1:]
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, sums, matrix, own_matrix, *factors = ctx.saved_tensors
        for_x, for_matrix, for_bias, for_own = wanted_gradients(ctx)[:4]
        back = SparseMatrix(ctx.graph, *factors).transposed()
        grad_x = grad_matrix = grad_bias = grad_own = gathered = None
        if for_x:
            grad_x, gathered = _input_gradient(back, grad, matrix, own_matrix, for_matrix)
        if for_matrix and sums is not None:
            grad_matrix, grad_bias = _correlated(grad, sums, for_bias)
        elif for_matrix:
            gathered = _sums(back, grad) if gathered is None else gathered
            grad_matrix, _ = _correlated(gathered, x, False)
        if for_own:
            grad_own, grad_bias = _correlated(grad, x, for_bias)
        if for_bias and grad_bias is None:
            grad_bias = sum_rows(grad)
        return grad_x, grad_matrix, grad_bias, grad_own, None, None, None, None


def _input_gradient(
    back: SparseMatrix, grad: Tensor, matrix: Tensor, own_matrix: Tensor | None, keeps: bool
) -> tuple[Tensor, Tensor | None]:
    """The gradient of x; and H, at least if it `keeps`."""
    own = None if own_matrix is None else own_matrix.T
    if is_final(grad):
        return _run(back, grad, matrix.T, None, own, keeps)
    gathered = _sums(back, grad)
    found = gathered @ matrix.T
    return found if own is None else found + grad @ own, gathered


def _correlated(a: Tensor, b: Tensor, with_sums: bool) -> tuple[Tensor, Tensor | None]:
    """b.T @ a; and perhaps a.sum(0), if it is asked for."""
    if not is_final(a, b):
        return b.T @ a, None
    found, sums = products.correlate(a, b, with_sums)
    return found.T, sums
