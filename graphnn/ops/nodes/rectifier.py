"""torch's ReLU, written to huge pages. On a large graph, new memory is most of its time."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphnn.ops.nodes.pointwise_steps import suits_kernel
from graphnn.ops.routes.limits import FRESH_BYTES
from graphnn.runtime.memory import empty
from graphnn.runtime.modes import has_memory, is_plain_eager

RELUS = (functional.relu, torch.relu, Tensor.relu)


def is_large(x: Any) -> bool:
    return suits_kernel(x) and x.nbytes >= FRESH_BYTES


def relu(x: Tensor) -> Tensor:
    """max(x, 0), for an `x` that `is_large`. As torch's does, it keeps only its result."""
    return _Relu.apply(x)


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out = torch.clamp_min(x, 0, out=empty(x.shape, x.dtype, x.device))
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (out,), masked = ctx.saved_tensors, torch.ops.aten.threshold_backward
        if torch.is_grad_enabled() or not (is_plain_eager() and has_memory(grad)):
            return masked(grad, out, 0)
        return masked(grad, out, 0, grad_input=empty(out.shape, out.dtype, out.device))
