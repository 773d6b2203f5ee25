"""Dropout that stores two numbers instead of a mask."""

from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.devices import version
from graphnn.kernels.dropout import reference
from graphnn.runtime.memory import empty
from graphnn.runtime.modes import has_memory, is_plain_eager


def drop(x: Tensor, seed: Tensor, p: float) -> Tensor:
    """`reference.drop`, by a kernel when nothing is tracing or transforming."""
    if is_plain_eager() and has_memory(x) and x.numel() > 0:
        return _Drop.apply(x, seed, p)
    return reference.drop(x, seed, p)


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Tensor, p: float) -> Tensor:
        ctx.seed, ctx.p = seed, p
        out = empty(x.shape, x.dtype, x.device)
        with torch.cuda.device_of(x):
            version("dropout", x).drop(x.resolve_neg().contiguous(), seed, p, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return drop(grad, ctx.seed, ctx.p), None, None
