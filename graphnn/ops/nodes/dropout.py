"""Dropout for dense tensors and sparse features."""

from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.devices import FLOATS
from graphnn.kernels.dropout import reference
from graphnn.kernels.dropout.op import drop
from graphnn.ops.routes.backend import chosen, use_kernels
from graphnn.runtime.memory import WIDE
from graphnn.runtime.modes import is_plain_eager

_FEW_NUMBERS = 1 << 12


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability must be between 0 and 1, not {p}")


def dropout(x: Any, p: float = 0.5, training: bool = True) -> Any:
    """Zero each element with probability `p`, and divide the others by 1 - p.

    The same distribution as torch's dropout, from a hash instead of a stored mask.
    """
    check_probability(p)
    if not training or p == 0:
        return x
    if not isinstance(x, Tensor):
        return x.dropout(p)
    if x.dtype not in FLOATS or x.layout != torch.strided:
        return torch.nn.functional.dropout(x, p)
    seed, p = reference.draw_seed(x.device), float(p)
    if _suits_stored_mask(x):
        return x * drop(x.new_ones(x.shape), seed, p)
    return (drop if use_kernels(x.device) else reference.drop)(x, seed, p)


def _suits_stored_mask(x: Tensor) -> bool:
    """On a few numbers, torch's own product has a far cheaper backward step than a kernel."""
    is_small = is_plain_eager() and x.is_cpu and x.numel() <= _FEW_NUMBERS
    return is_small and x.requires_grad and x.dtype in WIDE and chosen() == "auto"
