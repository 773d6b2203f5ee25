"""The sparse linear map and its weight gradient, which are each other's derivatives."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import VERSIONS, version
from graphnn.runtime.modes import has_memory, is_plain_eager

_TYPES = (torch.float32, torch.float64)


def suits_kernels(graph: Graph, x: Tensor, *others: Tensor | None) -> bool:
    """Whether the kernels can read these tensors."""
    return (
        is_plain_eager()
        and not graph.is_traced()
        and VERSIONS["cpu"] == "cpu"
        and x.dtype in _TYPES
        and x.numel() * graph.num_edges > 0
        and all(
            t is None or (t.is_cpu and t.dtype == x.dtype and has_memory(t) and not t.is_neg())
            for t in (x, *others)
        )
    )


def sparse_linear(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """out[b, i] = bias[i] + sum over e = (j, i) of weight[e] * x[b, j]"""
    if suits_kernels(graph, x, weight, bias):
        return _Linear.apply(graph, x, weight, bias)
    sources, targets = graph.edge_index
    terms = x.index_select(1, sources) * weight
    out = terms.new_zeros(len(x), graph.num_dst).index_add(1, targets, terms)
    return out if bias is None else out + bias


def _outer(graph: Graph, x: Tensor, y: Tensor) -> Tensor:
    """out[e] = sum over b of x[b, j] * y[b, i], for each edge e = (j, i)"""
    if suits_kernels(graph, x, y):
        return _Outer.apply(graph, x, y)
    sources, targets = graph.edge_index
    return (x.index_select(1, sources) * y.index_select(1, targets)).sum(0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.graph, needed = graph, ctx.needs_input_grad
        ctx.save_for_backward(x if needed[2] else None, weight if needed[1] else None)
        dense = (t if t is None else t.contiguous() for t in (x, weight, bias))
        return version("cpu_only.panels", x).multiply(graph.csr(), *dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            None,
            sparse_linear(ctx.graph.reversed(), grad, weight, None) if needed[1] else None,
            _outer(ctx.graph, x, grad) if needed[2] else None,
            grad.sum(0) if needed[3] else None,
        )


class _Outer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, x: Tensor, y: Tensor) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(x, y)
        return version("cpu_only.panels", x).correlate(graph.csr(), x.contiguous(), y.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, y), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            None,
            sparse_linear(ctx.graph.reversed(), y, grad, None) if needed[1] else None,
            sparse_linear(ctx.graph, x, grad, None) if needed[2] else None,
        )
