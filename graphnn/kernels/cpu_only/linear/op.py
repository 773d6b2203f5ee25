"""A linear map over many rows on the CPU."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.cpu_only.linear import reference
from graphnn.kernels.devices import version
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import empty, reshaped
from graphnn.runtime.modes import has_memory, is_plain_eager

MIN_ELEMENTS = 1 << 17  # below this, torch's lower cost per call wins
MIN_ROWS = 512
# With more inputs, torch's product is so near the peak that it wins up to four times the size.
_FEW_INPUTS = 16


def linear(
    x: Any, weight: Tensor, bias: Tensor | None = None, plus: Tensor | None = None
) -> Tensor:
    """x @ weight.T + bias + plus, where `plus` is shaped like the result."""
    if plus is None and is_plain_eager() and _has_leading_axes(x):
        rows = x.flatten(0, -2)
        if _is_tall(rows, weight):
            return reshaped(linear(rows, weight, bias), (*x.shape[:-1], weight.shape[0]))
    if _is_tall(x, weight):
        extras = ((bias, weight.shape[:1]), (plus, (x.shape[0], weight.shape[0])))
        if all(t is None or (t.shape == shape and _are_readable(t, x)) for t, shape in extras):
            return _Linear.apply(x, weight, bias, plus)
    return reference.linear(x, weight, bias, plus)


def _has_leading_axes(x: Any) -> bool:
    is_dense = type(x) is Tensor and x.layout == torch.strided and not x.is_nested
    return is_dense and x.dim() > 2 and x.is_contiguous()


def _is_tall(x: Any, weight: Tensor) -> bool:
    return (
        is_plain_eager()
        and type(x) is Tensor
        and x.layout == torch.strided
        and x.dim() == 2 == weight.dim()
        and x.shape[0] >= MIN_ROWS
        and x.shape[0] * max(weight.shape) >= MIN_ELEMENTS * (4 if x.shape[1] > _FEW_INPUTS else 1)
        and x.shape[1] == weight.shape[1]
        and _are_readable(x, weight)
        and not torch.is_autocast_enabled("cpu")
    )


def _are_readable(a: Tensor, b: Tensor) -> bool:
    """Whether one CPU kernel can read both through their pointers."""
    return a.dtype == b.dtype and all(t.is_cpu and has_memory(t) and not t.is_neg() for t in (a, b))


def _suits_kernels(dtype: torch.dtype, *widths: int) -> bool:
    return dtype == torch.float32 and 0 < min(widths) < 256 and max(widths) <= 512 and _pays()


@cache
def _pays() -> bool:
    """Our blocks are sized for AVX2. With AVX-512 they still beat torch's library on AMD."""
    kind = torch.backends.cpu.get_cpu_capability()
    if kind not in ("AVX2", "AVX512"):
        return False
    has_feature = import_whole("graphnn.runtime.processor").has_feature
    is_amd = has_feature("sse4a")
    return has_feature("avx2") and (kind == "AVX2" or is_amd)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None
    ) -> Tensor:
        needed = ctx.needs_input_grad
        ctx.save_for_backward(x if needed[1] else None, weight if needed[0] else None)
        out = empty((x.shape[0], weight.shape[0]), x.dtype, x.device)
        if _suits_kernels(x.dtype, *weight.shape):
            version("cpu_only.linear", x).multiply(*map(_dense, (x, weight.T, bias, plus)), out)
        elif bias is not None and plus is not None:
            torch.add(plus, bias, out=out).addmm_(x, weight.T)
        elif (addend := bias if plus is None else plus) is not None:
            torch.addmm(addend, x, weight.T, out=out)
        else:
            torch.mm(x, weight.T, out=out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        needed = ctx.needs_input_grad
        return (
            linear(grad, weight.T) if needed[0] else None,
            _weight_gradient(grad, x) if needed[1] else None,
            sum_rows(grad) if needed[2] else None,
            grad if needed[3] else None,
        )


def sum_rows(x: Tensor) -> Tensor:
    """x.sum(0), the gradient of a bias. torch is slow at it unless a row fills whole vectors."""
    if not (is_plain_eager() and x.is_cpu and x.numel() >= MIN_ELEMENTS and x.shape[0] >= MIN_ROWS):
        return x.sum(0)
    rows = x.reshape(x.shape[0], -1)
    if rows.shape[1] % 32 == 0 or not _suits_kernels(x.dtype, rows.shape[1]):
        return x.sum(0)
    return _weight_gradient(x.new_ones(x.shape[0], 1), rows).view(x.shape[1:])


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    is_final = is_plain_eager() and not torch.is_grad_enabled() and _are_readable(grad, x)
    if is_final and _suits_kernels(x.dtype, grad.shape[1], x.shape[1]):
        return version("cpu_only.linear", x).correlate(grad.contiguous(), x.contiguous())
    return grad.T @ x
