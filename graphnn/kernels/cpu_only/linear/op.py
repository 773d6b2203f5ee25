"""A linear map over many rows on the CPU."""

from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.cpu_only.linear import choice, products
from graphnn.runtime.gradients import wanted_gradients
from graphnn.runtime.memory import reshaped
from graphnn.runtime.modes import has_memory, is_plain_eager, is_tracing, is_transforming

MIN_ELEMENTS = 1 << 17  # below this, torch's lower cost per call wins
_PLAIN = (Tensor, torch.nn.Parameter)
_AUTOCAST = (torch.float32, *choice.HALVES)  # the types that autocast converts


def type_if_faster(x: Any, weight: Tensor, bias: Tensor | None) -> torch.dtype | None:
    """The type of torch's result, if `linear` can take the call and would be faster."""
    if type(x) not in _PLAIN or type(weight) not in _PLAIN or is_tracing() or weight.ndim != 2:
        return None
    width, inner = weight.shape
    if x.numel() * width < choice.LEAST_WORK or not x.is_cpu or not inner:
        return None
    is_cast = torch.is_autocast_enabled("cpu") and x.dtype in _AUTOCAST
    dtype = torch.get_autocast_dtype("cpu") if is_cast else x.dtype
    if not choice.beats_torch(x.numel() // inner, inner, width, dtype, torch.is_grad_enabled()):
        return None
    operands = (x, weight) if bias is None else (x, weight, bias)
    allowed = _AUTOCAST if is_cast else (dtype,)
    if is_transforming() or not all(_is_readable(t) and t.dtype in allowed for t in operands):
        return None
    # What does not fit is for torch to broadcast, or to refuse.
    fits = x.ndim >= 2 and x.shape[-1] == inner and (bias is None or bias.shape == (width,))
    return dtype if fits else None


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """x @ weight.T + bias + plus, where `dtype` is the answer of `type_if_faster`."""
    if plus is not None:
        shape = *x.shape[:-1], weight.shape[0]
        if not (are_readable(dtype, plus) and plus.shape == shape):
            return linear(x, weight, bias, None, dtype) + plus
    if x.ndim > 2:
        flat = None if plus is None else plus.flatten(0, -2)
        out = linear(x.flatten(0, -2), weight, bias, flat, dtype)
        return reshaped(out, (*x.shape[:-1], weight.shape[0]))
    if torch.is_autocast_enabled("cpu"):
        x, weight, bias = x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    if not torch.is_grad_enabled():
        return products.multiply(x, weight.T, bias, plus)
    # `wanted_gradients` can ask about these views, and not about the parameters themselves.
    return _Product.apply(x, weight.T, None if bias is None else bias.view(-1), plus)


def _is_readable(x: Any) -> bool:
    """Whether a CPU kernel can read `x` through its pointer and strides."""
    return has_memory(x) and x.is_cpu and not (x.is_nested or x.is_neg())


def are_readable(dtype: torch.dtype, *tensors: Tensor) -> bool:
    return all(_is_readable(each) and each.dtype == dtype for each in tensors)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor | None, plus: Tensor | None
    ) -> Tensor:
        needed = ctx.needs_input_grad
        ctx.save_for_backward(x if needed[1] else None, matrix if needed[0] else None)
        return products.multiply(x, matrix, bias, plus)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, matrix = ctx.saved_tensors
        for_x, for_matrix, for_bias, for_plus = wanted_gradients(ctx)
        grad_matrix = grad_bias = None
        if for_matrix and is_final(grad, x):
            grad_weight, grad_bias = products.correlate(grad, x, for_bias)
            grad_matrix = grad_weight.T
        elif for_matrix:
            grad_matrix = (grad.T @ x).T
        if for_bias and grad_bias is None:
            grad_bias = sum_rows(grad)
        grad_x = _input_gradient(grad, matrix) if for_x else None
        return grad_x, grad_matrix, grad_bias, grad if for_plus else None


def _input_gradient(grad: Tensor, matrix: Tensor) -> Tensor:
    dtype = type_if_faster(grad, matrix, None)
    return grad @ matrix.T if dtype is None else linear(grad, matrix, None, None, dtype)


def is_final(*tensors: Tensor) -> bool:
    """Whether a kernel can read them, and nothing will differentiate or record what it makes."""
    is_watched = torch.is_grad_enabled() or not is_plain_eager()
    return not is_watched and are_readable(tensors[0].dtype, *tensors)


def sum_rows(x: Tensor) -> Tensor:
    """x.sum(0), the gradient of a bias. torch is slow at it unless a row fills whole vectors."""
    if not (is_final(x) and x.numel() >= MIN_ELEMENTS and x.shape[0] >= choice.MIN_ROWS):
        return x.sum(0)
    rows = x.reshape(x.shape[0], -1)
    is_ragged = rows.shape[1] > 1 and rows.shape[1] % 32
    if not (is_ragged and x.dtype == torch.float32 and choice.processor().suits_blocks):
        return x.sum(0)
    return products.maker(choice.NUMBA).sum_rows(rows).view(x.shape[1:])
