"""Activations that torch lacks. Each is pointwise, so it takes a tensor or a `Signal`."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Activation = str | Callable[[Tensor], Tensor] | None

_ACTIVATIONS = {
    name.lower(): getattr(torch.nn, name)
    for name in torch.nn.modules.activation.__all__
    if name != "MultiheadAttention"
}


def plain_name(name: str) -> str:
    """As in PyG, "LeakyReLU" and "leaky_relu" are one name."""
    return re.sub("[-_ ]", "", name.lower())


def activation(kind: Any, **options: Any) -> torch.nn.Module:
    """A new activation, from its name or from a function that makes one."""
    if not isinstance(kind, str):
        return kind(**options)
    if plain_name(kind) not in _ACTIVATIONS:
        raise ValueError(f"act={kind!r} is not supported; choose from {list(_ACTIVATIONS)}")
    return _ACTIVATIONS[plain_name(kind)](**options)


def as_activation(
    act: Activation, options: dict[str, Any] | None = None
) -> Callable[[Tensor], Tensor]:
    """A new activation from its name and `options`; a function as it is; or none."""
    if isinstance(act, str):
        return activation(act, **options or {})
    if options:
        raise ValueError("act_kwargs needs an activation that is given by name")
    return torch.nn.Identity() if act is None else act


class ThresholdedReLU(torch.nn.Module):
    """y = max(0, x - threshold)"""

    def __init__(self, threshold: float = 1.0) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, x: Any) -> Any:
        return torch.relu(x - self.threshold)

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}"


class LeakyThresholdedReLU(torch.nn.Module):
    """y = x - threshold above the threshold, and negative_slope * (x - threshold) below it"""

    def __init__(self, threshold: float = 1.0, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.threshold, self.negative_slope = threshold, negative_slope

    def forward(self, x: Any) -> Any:
        return torch.nn.functional.leaky_relu(x - self.threshold, self.negative_slope)

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}, negative_slope={self.negative_slope}"


class Swish(torch.nn.Module):
    """y = x * sigmoid(beta * x), where beta is a parameter if `learnable`"""

    def __init__(self, beta: float = 1.0, learnable: bool = False) -> None:
        super().__init__()
        self.beta = torch.nn.Parameter(torch.tensor(float(beta))) if learnable else beta

    def forward(self, x: Any) -> Any:
        if not isinstance(self.beta, torch.Tensor) and self.beta == 1:
            return torch.nn.functional.silu(x)
        return x * torch.sigmoid(x * self.beta)

    def extra_repr(self) -> str:
        return "learnable=True" if isinstance(self.beta, torch.Tensor) else f"beta={self.beta}"
