"""The same map in plain torch."""

from typing import Any

import torch
from torch import Tensor


def linear(x: Any, weight: Tensor, bias: Tensor | None, plus: Tensor | None) -> Tensor:
    """x @ weight.T + bias + plus"""
    out = torch.nn.functional.linear(x, weight, bias)
    return out if plus is None else out + plus
