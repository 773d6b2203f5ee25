"""Checks on the operands of message passing. Kernels rely on them to stay in bounds."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, as_graph
from graphnn.kernels.devices import FLOATS

Operand = Tensor | tuple[Any, ...] | None


def count_rows(operand: Operand) -> int | None:
    while isinstance(operand, tuple) and operand:
        operand = operand[0]
    return operand.shape[0] if isinstance(operand, Tensor) and operand.dim() else None


def checked_graph(graph: Any, src: Operand, dst: Operand, edge: Operand) -> Graph:
    """`graph` as a `Graph`, once each operand has a row per source, target or edge."""
    if not isinstance(graph, Graph):
        num_src, num_dst = count_rows(src), count_rows(dst)
        if num_src is None or num_dst is None:
            graph = as_graph(graph, num_dst if num_src is None else num_src)
        else:
            graph = as_graph(graph, (num_src, num_dst))
    if src is not None:
        check_rows(graph, src, "src", graph.num_src, "source nodes")
    if dst is not None:
        check_rows(graph, dst, "dst", graph.num_dst, "target nodes")
    if edge is not None:
        check_rows(graph, edge, "edge", graph.num_edges, "edges")
    return graph


def check_rows(graph: Graph, operand: Any, name: str, count: int, things: str) -> None:
    """Raise unless every tensor in `operand` is dense, on the graph's device, with `count` rows."""
    if isinstance(operand, tuple):
        for position, item in enumerate(operand):
            if item is not None:
                check_rows(graph, item, f"{name}[{position}]", count, things)
        return
    if not isinstance(operand, Tensor):
        raise TypeError(
            f"{name} must be a tensor or a tuple of tensors, not {type(operand).__name__}"
        )
    if operand.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, not {operand.layout}")
    if torch.compiler.is_dynamo_compiling():
        torch._check(operand.shape[0] == count)  # the count may be unknown until run time
    elif operand.dim() == 0 or operand.shape[0] != count:
        raise ValueError(
            f"{name} has shape {list(operand.shape)}, but the graph has {count} {things}"
        )
    check_device(graph, operand, name)


def check_device(graph: Graph, tensor: Any, name: str) -> None:
    if tensor.device != graph.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but the graph is on {graph.device}; see Graph.to"
        )


def check_messages(graph: Graph, values: Any, name: str) -> None:
    """Raise unless `values` can be reduced."""
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be one tensor, not {type(values).__name__}")
    check_rows(graph, values, name, graph.num_edges, "edges")
    if values.dtype not in FLOATS:
        raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, not {values.dtype}")


def check_plus(graph: Graph, plus: Tensor, shape: tuple[int, ...]) -> None:
    if not isinstance(plus, Tensor) or plus.layout != torch.strided:
        raise TypeError(f"plus must be a dense tensor, not {type(plus).__name__}")
    check_device(graph, plus, "plus")
    # Comparing rows with a width would tie an exported program to their being unequal.
    if plus.shape != (shape if plus.dim() == len(shape) else shape[1:]):
        raise ValueError(
            f"plus must have shape {list(shape)} or {list(shape[1:])}, not {list(plus.shape)}"
        )
