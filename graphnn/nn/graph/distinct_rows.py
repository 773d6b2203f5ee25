"""Finds when a network may run on the distinct rows of its input instead of on all of them."""

from typing import Any

import torch
from torch import Tensor, nn

from graphnn.nn.classic.linear import Linear
from graphnn.runtime.modes import is_plain_eager

_ROWWISE = (
    nn.Sequential, nn.Linear, nn.Identity, nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU,
    nn.GELU, nn.SiLU, nn.Mish, nn.Softplus, nn.Sigmoid, nn.Tanh, Linear,
)  # fmt: skip
_MIN_ROWS = 32  # searching fewer costs more than it saves


def is_rowwise(network: Any) -> bool:
    """Whether equal rows surely give equal results, whatever other rows come with them.

    Only these classes are trusted: a subclass or a hook may do anything.
    """
    return isinstance(network, nn.Module) and all(_is_rowwise(part) for part in network.modules())


def _is_rowwise(part: nn.Module) -> bool:
    if part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part):
        return False
    if type(part) is nn.Dropout:
        return not part.training or part.p == 0
    if type(part) is nn.BatchNorm1d:
        return not part.training and part.track_running_stats
    if type(part) is nn.LayerNorm:
        return len(part.normalized_shape) == 1
    return type(part) in _ROWWISE


def distinct_rows(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The distinct rows [R, F] of `x` [E, F] and each row's index among them, if R is small."""
    if not is_plain_eager() or x.dim() != 2 or x.numel() == 0 or x.is_meta:
        return None
    if x.shape[0] < _MIN_ROWS:
        return None
    if x.requires_grad and torch.is_grad_enabled():  # each row needs its own gradient
        return None
    # Sorting one number per row is far faster than sorting rows. A collision is caught below.
    mix = torch.arange(1, x.shape[1] + 1, dtype=torch.float32, device=x.device).square().sin()
    keys, index = (x.float() * mix).sum(1).unique(return_inverse=True)
    if 2 * keys.shape[0] > x.shape[0]:
        return None
    positions = torch.arange(x.shape[0], device=x.device)
    rows = x[torch.zeros_like(keys, dtype=torch.int64).scatter_reduce_(0, index, positions, "amax")]
    return (rows, index) if torch.equal(rows.index_select(0, index), x) else None
