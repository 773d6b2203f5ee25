"""The products in float32 by the oneDNN inside torch, as 1x1 convolutions.

Rows are the pixels of channels-last images, which oneDNN reads and writes where they lie. Its
linear operators would copy the operands of a weight's gradient, and take no `out`.
"""

import torch
from torch import Tensor

from graphnn.kernels.cpu_only.linear import blas

IMAGES = 16  # with fewer and one thread, torch gives the gradient of a 1x1 convolution to MKL
IMAGE_WIDTH = 8
SIGNIFICANT_BITS = 5
_PADDING, _STRIDE, _DILATION = (0, 0), (1, 1), (1, 1)


def _head(rows: int) -> int:
    """How many rows oneDNN takes. torch's product does the few that remain.

    oneDNN compiles code for each new shape, and no two batches of graphs have the same size.
    """
    step = max(IMAGES * IMAGE_WIDTH, 1 << max(rows.bit_length() - SIGNIFICANT_BITS, 0))
    return rows - rows % step


def _as_images(rows: Tensor) -> Tensor:
    return rows.contiguous().view(IMAGES, -1, IMAGE_WIDTH, rows.shape[1]).permute(0, 3, 1, 2)


def multiply(
    x: Tensor, matrix: Tensor, bias: Tensor | None, plus: Tensor | None, out: Tensor
) -> None:
    """out = x @ matrix + bias + plus, for at least 128 rows and a contiguous `out`."""
    if bias is not None and plus is not None:
        torch.add(plus, bias, out=out)
    elif (addend := bias if plus is None else plus) is not None:
        out.copy_(addend)
    else:
        out.zero_()
    head, filters = _head(x.shape[0]), matrix.T.contiguous()[:, :, None, None]
    torch.ops.mkldnn._convolution_pointwise_.binary(
        _as_images(out[:head]),
        _as_images(x[:head]),
        filters,
        B=None,
        padding=_PADDING,
        stride=_STRIDE,
        dilation=_DILATION,
        groups=1,
        binary_attr="add",
        alpha=None,
        unary_attr=None,
        unary_scalars=[],
        unary_algorithm=None,
    )
    out[head:].addmm_(x[head:], matrix)


def correlate(a: Tensor, b: Tensor, with_sums: bool) -> tuple[Tensor, Tensor | None]:
    """a.T @ b and a.sum(0), for at least 128 rows."""
    head = _head(a.shape[0])
    out, sums = blas.correlate(a[head:], b[head:], with_sums)
    _, filters, biases = torch.ops.aten.convolution_backward.default(
        _as_images(a[:head]),
        _as_images(b[:head]),
        out[:, :, None, None],  # only its shape is read
        bias_sizes=a.shape[1:],
        stride=_STRIDE,
        padding=_PADDING,
        dilation=_DILATION,
        transposed=False,
        output_padding=_PADDING,
        groups=1,
        output_mask=(False, True, with_sums),
    )
    return out.add_(filters.flatten(1)), None if sums is None else sums.add_(biases)
