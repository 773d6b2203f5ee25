"""The same reductions in plain torch, over one row per edge. They run on any device."""

import math

import torch
from torch import Tensor

from graphnn.runtime.memory import accumulator


def scatter_sum(values: Tensor, targets: Tensor, num_dst: int) -> Tensor:
    """out[i] = sum of values[e] where targets[e] = i, in the accumulator's type."""
    values = values.to(accumulator(values.dtype))
    return values.new_zeros((num_dst, *values.shape[1:])).index_add(0, targets, values)


def scatter_extreme(values: Tensor, targets: Tensor, num_dst: int, sign: float) -> Tensor:
    """The max (sign 1) or min (sign -1), or 0 if none. The first of equals gets the gradient."""
    first = first_extreme(values, targets, num_dst, sign)
    return torch.cat([values, values.new_zeros((1, *values.shape[1:]))]).gather(0, first)


def first_extreme(values: Tensor, targets: Tensor, num_dst: int, sign: float) -> Tensor:
    """The first edge that attains each max or min, or E if none."""
    shape, count = (num_dst, *values.shape[1:]), values.shape[0]
    column = (count, *[1] * (values.dim() - 1))
    index = targets.view(column).expand_as(values)
    ranks = values.detach() * sign
    is_nan = ranks.isnan()
    ranks = torch.where(is_nan, math.inf, ranks)
    best = ranks.new_full(shape, -math.inf).scatter_reduce(0, index, ranks, "amax")
    # NaN beats everything, infinity included; `2 * count` names the row of zeros.
    order = torch.arange(count, device=values.device).view(column)
    order = torch.where(
        is_nan, order, torch.where(ranks == best[targets], order + count, 2 * count)
    )
    first = order.new_full(shape, 2 * count).scatter_reduce(0, index, order, "amin")
    return torch.where(first < count, first, first - count)
