"""A node's own linear map. It is torch's matrix product, written to huge pages when large."""

from typing import Any

import torch
from torch import Tensor

from graphnn.runtime.memory import LARGE, empty
from graphnn.runtime.modes import has_memory, is_plain_eager


def project(x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, as `torch.nn.functional.linear`."""
    if (
        is_plain_eager()
        and type(x) is Tensor
        and x.dim() == 2
        and x.shape[0] * max(weight.shape) * x.itemsize >= LARGE
        and x.is_cpu
        and has_memory(x)
        and has_memory(weight)
        and x.shape[1] == weight.shape[1]
        and not torch.is_autocast_enabled("cpu")
    ):
        return _Project.apply(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        needed = ctx.needs_input_grad
        ctx.save_for_backward(x if needed[1] else None, weight if needed[0] else None)
        out = empty((x.shape[0], weight.shape[0]), x.dtype, x.device)
        return torch.mm(x, weight.T, out=out) if bias is None else torch.addmm(bias, x, weight.T, out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        needed = ctx.needs_input_grad
        return (
            project(grad, weight.T) if needed[0] else None,
            grad.T @ x if needed[1] else None,
            grad.sum(0) if needed[2] else None,
        )
