"""The products by torch's own operators, which on x86 are MKL's."""

import torch
from torch import Tensor


def multiply(
    x: Tensor, matrix: Tensor, bias: Tensor | None, plus: Tensor | None, out: Tensor
) -> None:
    """out = x @ matrix + bias + plus"""
    if bias is not None and plus is not None:
        torch.add(plus, bias, out=out).addmm_(x, matrix)
    elif (addend := bias if plus is None else plus) is not None:
        torch.addmm(addend, x, matrix, out=out)
    else:
        torch.mm(x, matrix, out=out)


def correlate(a: Tensor, b: Tensor, with_sums: bool) -> tuple[Tensor, Tensor | None]:
    """a.T @ b and a.sum(0)"""
    out = a.new_empty(a.shape[1], b.shape[1])  # given `out`, autocast leaves a product alone
    return torch.mm(a.T, b, out=out), a.sum(0) if with_sums else None
