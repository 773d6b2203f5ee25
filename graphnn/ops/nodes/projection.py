"""A node's own linear map, which is not message passing but is most of a layer's arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.cpu_only.linear import reference
from graphnn.kernels.cpu_only.linear.choice import MIN_ROWS
from graphnn.kernels.cpu_only.linear.op import MIN_ELEMENTS, linear, type_if_faster
from graphnn.ops.routes.backend import use_kernels
from graphnn.runtime.modes import is_plain_eager, is_tracing
from graphnn.runtime.recomputation import CarriedMode


def project(
    x: Any, weight: Tensor, bias: Tensor | None = None, plus: Tensor | None = None
) -> Tensor:
    """x @ weight.T + bias + plus, where `plus` is shaped like the result."""
    dtype = type_if_faster(x, weight, bias)
    if dtype is not None and use_kernels(weight.device):
        return linear(x, weight, bias, plus, dtype)
    return reference.linear(x, weight, bias, plus)


def _is_short(x: Any) -> bool:
    """Whether `x` is known to have so few rows that the number of calls matters most."""
    return type(x) is Tensor and not is_tracing() and x.dim() == 2 and x.shape[0] < MIN_ROWS


def check_projection(x: Any, weight: Tensor) -> None:
    """Raise, in a layer's own words, unless `weight` can take the features `x`."""
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"the layer takes {weight.shape[1]} features, but got shape {list(x.shape)}"
        )
    if x.dtype != weight.dtype and not (
        x.dtype.is_floating_point and torch.is_autocast_enabled(x.device.type)
    ):
        raise TypeError(f"the features are {x.dtype}, but the layer's weights are {weight.dtype}")
    if x.device != weight.device:
        raise ValueError(
            f"the features are on {x.device}, but the layer's weights are on {weight.device}"
        )


def blend_projected(x: Tensor, matrix: Tensor, share: float) -> Tensor:
    """(1 - share) x + share x @ matrix"""
    if _is_short(x) and type(share) is float and share:
        return torch.addmm(x, x, matrix, beta=1 - share, alpha=share)
    # Blending the matrix with the identity takes no pass over x.
    blended = share * matrix.T
    blended.diagonal().add_(1 - share)
    return project(x, blended)


def update_nodes(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`network(x)`, with the linear layers inside it run by `project`."""
    if not (is_plain_eager() and x.is_cpu and x.numel() >= MIN_ELEMENTS):
        return network(x)
    with _ProjectLinears():
        return network(x)


class _ProjectLinears(CarriedMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and not kwargs and self.carrier.carry():
            return project(*args)
        return function(*args, **(kwargs or {}))
