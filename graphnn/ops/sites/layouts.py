"""Turns operands in torch.nn's layouts into a row for each node, and results back again."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.structured.sites import Sites
from graphnn.kernels.cpu_only.sites.op import to_planes, to_rows
from graphnn.ops.checks import Operand
from graphnn.ops.sites.signal import Signal
from graphnn.runtime.memory import reshaped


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


def check_grids(grids: tuple[Sites, Sites] | None, src: Signal, dst: Any) -> None:
    """Raise unless the signals are on the `grids` of a graph."""
    if grids is None:
        raise TypeError("a Signal needs a graph such as grid.window(3); or call .dense() on it")
    if src.grid is grids[0] and dst is None:
        return
    for signal, grid in zip((src, dst), grids, strict=True):
        if isinstance(signal, Signal) and signal.grid is not grid and signal.grid != grid:
            raise ValueError(f"the signal is on {signal.grid}, but the graph is on {grid}")
