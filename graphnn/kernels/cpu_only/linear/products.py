"""The two products of a linear map, each by whoever `choice` names. Autograd sees neither."""

from types import ModuleType

from torch import Tensor
from torch._C import DisableTorchFunction

from graphnn.kernels.cpu_only.linear import choice
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import empty

WIDENED_ROWS = 4096  # at a time, so that the float32 copies are small and stay in cache


def maker(name: str) -> ModuleType:
    return import_whole(f"graphnn.kernels.cpu_only.linear.{name}")


def multiply(x: Tensor, matrix: Tensor, bias: Tensor | None, plus: Tensor | None) -> Tensor:
    """x @ matrix + bias + plus: [N, K] @ [K, M] + [M] + [N, M]"""
    rows, (inner, width) = x.shape[0], matrix.shape
    out = empty((rows, width), x.dtype, x.device)
    name = choice.for_product(rows, inner, width, x.dtype)
    if name != choice.WIDENED:
        with DisableTorchFunction():  # a lifted layer's mode would look at every step
            maker(name).multiply(x, matrix, bias, plus, out)
        return out
    matrix, bias = matrix.float(), None if bias is None else bias.float()
    for part in _parts(rows):
        addend = None if plus is None else plus[part].float()
        out[part] = multiply(x[part].float(), matrix, bias, addend)
    return out


def correlate(a: Tensor, b: Tensor, with_sums: bool) -> tuple[Tensor, Tensor | None]:
    """a.T @ b, for a [N, M] and b [N, K]; and a.sum(0), if it is asked for."""
    name = choice.for_weight_gradient(b.shape[0], b.shape[1], a.shape[1], a.dtype)
    if name != choice.WIDENED:
        return maker(name).correlate(a, b, with_sums)
    first, *others = _parts(a.shape[0])
    out, sums = correlate(a[first].float(), b[first].float(), with_sums)
    for part in others:
        more, more_sums = correlate(a[part].float(), b[part].float(), with_sums)
        out += more
        if sums is not None and more_sums is not None:
            sums += more_sums
    return out.to(a.dtype), None if sums is None else sums.to(a.dtype)


def _parts(rows: int) -> list[slice]:
    return [slice(start, start + WIDENED_ROWS) for start in range(0, rows, WIDENED_ROWS)]
