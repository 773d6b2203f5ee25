"""The linear maps inside graph layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import Parameter, UninitializedParameter

from graphnn.nn.classic.linear import Linear
from graphnn.ops.nodes.projection import check_projection, project
from graphnn.ops.nodes.sparse_features import Features
from graphnn.runtime.hooks import is_unhooked


def glorot(weight: Tensor | None) -> None:
    """Uniform within sqrt(6 / (rows + columns)), over the last two dimensions."""
    if weight is not None:
        bound = (6 / (weight.shape[-2] + weight.shape[-1])) ** 0.5
        torch.nn.init.uniform_(weight, -bound, bound)


class Projection(torch.nn.Module):
    """y = x W^T + b: [..., in_channels] -> [..., out_channels], initialised as in PyG."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool, is_glorot: bool) -> None:
        super().__init__()
        self.is_glorot = is_glorot
        self.weight = Parameter(torch.empty(out_channels, in_channels))
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if isinstance(self.weight, UninitializedParameter) or self.weight.numel() == 0:
            return
        bound = self.weight.shape[1] ** -0.5
        if self.is_glorot:
            glorot(self.weight)
        else:
            torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Features, plus: Tensor | None = None, add_bias: bool = True) -> Tensor:
        weight = self.weight
        check_projection(x, weight)
        return project(x, weight, self.bias if add_bias else None, plus)

    def extra_repr(self) -> str:
        shape = (-1, -1) if isinstance(self.weight, UninitializedParameter) else self.weight.shape
        return f"{shape[1]}, {shape[0]}, bias={self.bias is not None}"


def is_plain_map(module: Any) -> bool:
    """Whether it only applies its own `weight` and `bias`, so that a kernel may do so instead."""
    if isinstance(module, LazyModuleMixin):  # torch.compile cannot guard a hook that removes itself
        return False
    is_linear = getattr(type(module), "forward", None) in _LINEAR_FORWARDS
    return is_linear and is_unhooked(module) and "parametrizations" not in module._modules


_LINEAR_FORWARDS = (Projection.forward, Linear.forward, torch.nn.Linear.forward)


class LazyProjection(LazyModuleMixin, Projection):
    """A `Projection` that takes its input width from the first call."""

    cls_to_become = Projection

    def __init__(self, out_channels: int, bias: bool, is_glorot: bool) -> None:
        super().__init__(0, out_channels, bias, is_glorot)
        self.out_channels = out_channels
        self.weight = UninitializedParameter()  # type: ignore[assignment]

    @torch.inference_mode(False)  # or the weights could never be trained
    def initialize_parameters(self, x: Features, *args: Any, **kwargs: Any) -> None:
        if isinstance(self.weight, UninitializedParameter):
            self.weight.materialize((self.out_channels, x.shape[-1]))
            self.reset_parameters()


def projection(
    in_channels: int, out_channels: int, bias: bool = True, is_glorot: bool = False
) -> Projection:
    """A `Projection`; with `in_channels=-1`, a lazy one."""
    if in_channels == -1:
        return LazyProjection(out_channels, bias, is_glorot)
    return Projection(in_channels, out_channels, bias, is_glorot)


class LazyLinear(torch.nn.LazyLinear):
    """torch's, but it trains after a first call in inference mode, and resets after loading."""

    @torch.inference_mode(False)
    def initialize_parameters(self, input: Tensor) -> None:  # type: ignore[override]
        super().initialize_parameters(input)

    def reset_parameters(self) -> None:
        if not isinstance(self.weight, UninitializedParameter) and self.weight.numel():
            torch.nn.Linear.reset_parameters(self)


def linear(
    in_channels: int,
    out_channels: int,
    bias: bool = True,
    kind: type[torch.nn.Linear] = torch.nn.Linear,
) -> torch.nn.Linear:
    """A linear layer of this `kind`; with `in_channels=-1`, one that its first call makes so.

    Unlike a `Projection`, it fuses within a message. Size it before then, by a call on no rows.
    """
    if in_channels != -1:
        return kind(in_channels, out_channels, bias)
    lazy = LazyLinear(out_channels, bias)
    lazy.cls_to_become = kind  # type: ignore[assignment]
    return lazy
