"""On a handful of edges, sorting them and launching a kernel costs more than the work itself."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import fused, messages
from graphnn.ops.checks import check_messages
from graphnn.ops.degree import degree_power
from graphnn.ops.reductions import SIGNS
from graphnn.ops.routes.backend import chosen
from graphnn.ops.sites.layouts import each
from graphnn.runtime.modes import is_plain_eager

MAX_EDGES, MAX_NUMBERS = 128, 1 << 13
_HALVES = (torch.float16, torch.bfloat16)  # their sums and gradients need a wider type


def suits(graph: Graph, message: Any, reduce: Any, src: Any, dst: Any) -> bool:
    """Attention, relations and plain maxima keep their kernels, which replace many operations."""
    if chosen() != "auto" or type(reduce) is not str or isinstance(message, messages.Relational):
        return False
    if message is messages.copy and reduce in SIGNS:
        return False
    if not is_plain_eager() or graph.num_dst > MAX_EDGES or graph.is_traced():
        return False
    edges = graph.key()[0]  # those before any self-loops, so that nothing is listed to count it
    if edges.shape[1] >= MAX_EDGES or not edges.is_cpu or not callable(message):
        return False
    return _is_narrow(src, edges.shape[1]) and _is_narrow(dst, edges.shape[1])


def _is_narrow(operand: Any, edges: int) -> bool:
    if isinstance(operand, tuple):
        return all(_is_narrow(part, edges) for part in operand)
    return operand is None or (
        operand.dtype not in _HALVES and operand.numel() * edges <= MAX_NUMBERS * operand.shape[0]
    )


def send(graph: Graph, message: Any, src: Any, dst: Any, edge: Any) -> Tensor:
    sources, targets = _ends(graph)
    src = each(lambda x: x.index_select(0, sources), src)
    values = message(src, each(lambda x: x.index_select(0, targets), dst), edge)
    check_messages(graph, values, "the message")
    return values


def total(graph: Graph, reduce: str, values: Tensor, plus: Tensor | None) -> Tensor | None:
    """The sum or the mean, or None for what needs a kernel after all."""
    if reduce not in ("sum", "mean") or values.dtype in _HALVES:
        return None
    out = values.new_zeros((graph.num_dst, *values.shape[1:])).index_add_(
        0, _ends(graph)[1], values
    )
    if reduce == "mean":
        out = out * degree_power(graph, -1.0, values.dtype).view(-1, *[1] * (out.dim() - 1))
    return fused.add(graph, out, plus)


def _ends(graph: Graph) -> tuple[Tensor, ...]:
    return graph.derive("ends", lambda: graph.endpoints().unbind())
