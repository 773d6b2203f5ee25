"""Turns operands in torch.nn's layouts into a row for each node, and results back again."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, Grid
from graphnn.graph.structured.bands import Band
from graphnn.kernels.cpu_only.sites.op import to_planes, to_rows
from graphnn.ops.checks import Operand
from graphnn.ops.edge_data import EdgeData, Matrix
from graphnn.ops.messages import MaskedAttention
from graphnn.ops.routes.backend import WALK, chosen
from graphnn.ops.sites.signal import Signal
from graphnn.runtime.memory import reshaped
from graphnn.runtime.modes import is_plain_eager


def each(function: Callable[[Any], Any], operand: Any) -> Any:
    """`function` of an operand's tensors, in the same tuples."""
    if isinstance(operand, tuple):
        return tuple(each(function, item) for item in operand)
    return None if operand is None else function(operand)


def nodes_to_front(operand: Operand, node_dim: int) -> Operand:
    def move(x: Any) -> Any:
        if not isinstance(x, Tensor) or x.layout != torch.strided:
            return x  # for the checks to refuse
        if node_dim != -1 or x.dim() < 2:
            return x.movedim(node_dim, 0)
        planes = x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1])
        return to_rows(planes, None).unflatten(1, x.shape[:-1])

    return each(move, operand)


def nodes_to_axis(rows: Tensor, node_dim: int) -> Tensor:
    if node_dim != -1 or rows.dim() < 2:
        return rows.movedim(0, node_dim)
    planes = to_planes(rows.flatten(1), None, 1, rows.shape[0])
    return reshaped(planes, (*rows.shape[1:], rows.shape[0]))


def check_grids(grids: tuple[Grid, Grid] | None, src: Signal, dst: Any) -> None:
    """Raise unless the signals are on the `grids` of a graph."""
    if grids is None:
        raise TypeError("a Signal needs a graph such as grid.window(3); or call .dense() on it")
    for signal, grid in zip((src, dst), grids, strict=True):
        if isinstance(signal, Signal) and signal.grid is not grid and signal.grid != grid:
            raise ValueError(f"the signal is on {signal.grid}, but the graph is on {grid}")


def listed(graph: Graph, message: Any, src: Any, edge: EdgeData) -> tuple[Graph, Tensor | None]:
    """A row of `edge` for each edge. An attention mask removes edges instead where it can."""
    dtype = src.dtype if isinstance(src, Tensor) else torch.float32
    if type(message) is not MaskedAttention or type(edge) is not Matrix:
        return graph, edge.listed(graph, dtype)
    graph = without_masked_edges(graph, edge.values)
    rows = edge.listed(graph, dtype)
    return graph, None if is_plain_eager() and not (rows.requires_grad or rows.any()) else rows


def without_masked_edges(graph: Graph, mask: Tensor) -> Graph:
    """`graph` less the edges where `mask` [num_dst, num_src] is -inf, if it has that shape."""
    if chosen() == WALK and Matrix(mask).fits(graph):  # there a weight of zero is still an edge
        most_open = mask.reshape(-1, *mask.shape[-2:]).amax(0)
        mask = most_open.expand(graph.num_dst, -1)
    if mask.shape != (graph.num_dst, graph.num_src) or not is_plain_eager():
        return graph
    if isinstance(graph, Band) and graph.is_complete:
        edges = (~mask.isneginf()).nonzero().T.flip(0)
    else:
        edges = graph.edge_index
        edges = edges[:, ~mask[edges[1], edges[0]].isneginf()]
    return Graph(edges, (graph.num_src, graph.num_dst))
