"""Batch normalisation over the nodes that are present."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import complete_bipartite
from graphnn.ops import messages
from graphnn.ops.core import propagate
from graphnn.ops.nodes.normalised_steps import can_normalise, normalised
from graphnn.ops.nodes.pointwise_steps import repays_kernel, suits_kernel
from graphnn.ops.routes.backend import chosen
from graphnn.ops.sites.signal import Signal
from graphnn.runtime.memory import accumulator, reshaped


def batch_norm(
    input: Any, running_mean: Tensor | None, running_var: Tensor | None,
    weight: Tensor | None = None, bias: Tensor | None = None, training: bool = False,
    momentum: float = 0.1, eps: float = 1e-5,
) -> Any:  # fmt: skip
    """`torch.nn.functional.batch_norm` for a tensor [N, C, ...] or a `Signal`."""
    arguments = running_mean, running_var, weight, bias, training, momentum, eps
    if type(input) is Signal:
        x = input.values
        if input.grid.keeps_rows:
            return Signal(input.grid, reshaped(batch_norm(x.flatten(0, 1), *arguments), x.shape))
        return Signal(input.grid, batch_norm(x, *arguments))
    if suits_kernel(input) and repays_kernel(input, 1) and can_normalise(input, arguments[:4], eps):
        return normalised(input, (), *arguments)
    if chosen() == "auto":
        return torch.nn.functional.batch_norm(input, *arguments)
    for tensor in arguments[:4]:
        if isinstance(tensor, Tensor) and tensor.shape != input.shape[1:2]:
            raise ValueError(f"the layer has {len(tensor)} channels, not {input.shape[1]}")
    x = input.movedim(1, -1).to(accumulator(input.dtype))
    mean, variance = running_mean, running_var
    if training:
        mean, variance = _statistics(x.flatten(0, -2), running_mean, running_var, momentum)
    assert mean is not None and variance is not None
    out = (x - mean) * (variance + eps).rsqrt()
    out = out if weight is None else out * weight
    out = out if bias is None else out + bias
    return out.to(input.dtype).movedim(-1, 1).contiguous()


def _statistics(
    rows: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> tuple[Tensor, Tensor]:
    count = rows.shape[0]
    if count == 1:
        raise ValueError("batch normalisation needs more than 1 value per channel when training")
    to_one = complete_bipartite(count, 1, rows.device)
    mean = propagate(to_one, messages.copy, "mean", src=rows)[0]
    variance = propagate(to_one, messages.copy, "mean", src=(rows - mean).square())[0]
    if count and running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().to(running_mean.dtype), momentum)
        running_var.lerp_((variance.detach() * count / (count - 1)).to(running_var.dtype), momentum)
    return mean, variance
