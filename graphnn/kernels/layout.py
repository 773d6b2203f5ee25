"""How kernels see a tensor: as rows, each split into heads of equal width."""

import math

from torch import Tensor

from graphnn.runtime.memory import accumulator


def head_shape(x: Tensor, weight: Tensor | None) -> tuple[int, int]:
    """The heads and their width in a row of `x`, given its weights [E, H]."""
    heads = 1 if weight is None else weight.shape[1]
    return heads, math.prod(x.shape[1:]) // max(heads, 1)


def row_stride(plus: Tensor | None, out: Tensor) -> int:
    """The step between the rows of `plus`, which is shaped like `out` or like one row of it."""
    return 0 if plus is None or plus.dim() < out.dim() else math.prod(out.shape[1:])


def align(weight: Tensor, value: Tensor) -> Tensor:
    """`weight` with trailing dimensions of size 1, so that it broadcasts over `value`."""
    return weight.reshape((*weight.shape, *[1] * (value.dim() - weight.dim())))


def as_head_weights(weight: Tensor, x: Tensor) -> Tensor | None:
    """`weight` as [E, H], if it has one number for each of the leading heads in a row of `x`."""
    dims = weight.dim()
    if dims > x.dim():
        return None
    while dims > 1 and weight.shape[dims - 1] == 1:
        dims -= 1
    # A weight per element is as large as the messages, and vectorises better as one of them.
    if weight.shape[1:dims] != x.shape[1:dims] or 1 < dims == x.dim():
        return None
    return weight.reshape(weight.shape[0], math.prod(x.shape[1:dims])).to(accumulator(x.dtype))
