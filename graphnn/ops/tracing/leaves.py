"""Fits the value of a leaf to the layout in which a kernel reads it."""

from typing import Any

import torch

from graphnn.graph import Graph
from graphnn.kernels.program.launching import count
from graphnn.kernels.program.program import NUMBER, SHARED, Input
from graphnn.ops.tracing.lowering import Leaf
from graphnn.runtime.modes import is_tracing


def as_input(graph: Graph, x: Any, leaf: Leaf, layout: Input) -> Any:
    if layout.side == NUMBER:
        return x if isinstance(x, torch.SymInt | torch.SymFloat) else float(x)
    rows = () if layout.side == SHARED else x.shape[:1]
    # The kernel does not check its bounds.
    is_complete = not rows or is_tracing() or rows[0] == count(graph, layout.side)
    if not is_complete or x.shape[len(rows) :] != leaf.term.shape:
        raise ValueError(
            f"the message's {leaf.term.name} gave an unexpected shape, {list(x.shape)}"
        )
    if leaf.is_expanded:
        aligned = (*[1] * len(layout.row), *leaf.term.shape)[len(leaf.term.shape) :]
        x = x.reshape(*rows, *aligned).expand(*rows, *layout.row)
    if x.dtype != layout.dtype or x.device != graph.device:  # a scalar on the CPU meets any device
        x = x.to(graph.device, layout.dtype)
    return x
