"""Checked points, the graphs that they belong to, and the room for edges between them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.batching.batch import Batch
from graphnn.graph.checks import MAX_SIZE, as_ids
from graphnn.graph.graph import Graph
from graphnn.runtime.memory import total_memory
from graphnn.runtime.modes import outside_modes, uncompiled

FARTHEST = 1e100
"""No coordinate is this large, so that squares have a float64."""

_ALWAYS_FITS = 1 << 16  # edges; asking for the memory would double the time on a molecule


def on_values[F: Callable[..., Any]](search: F) -> F:
    """A search has no derivative and depends on values, so it runs outside torch's transforms."""

    @wraps(search)
    def call(*arguments: Any, **options: Any) -> Any:
        with outside_modes():
            plain_options = {name: _unwrapped(value) for name, value in options.items()}
            return search(*map(_unwrapped, arguments), **plain_options)

    return uncompiled(call)  # type: ignore[return-value]


def _unwrapped(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    inner = torch.func.debug_unwrap(value)
    if inner.dim() != value.dim():
        raise ValueError(
            "vmap cannot map over a search for neighbours: join the points, with batch"
        )
    return inner


class Cloud:
    """`points` [N, D] in float64, graph by graph, and the `sizes` [B] of the graphs, on the CPU."""

    def __init__(self, points: Any, batch: Any) -> None:
        given = torch.as_tensor(points).detach()
        if given.dim() not in (1, 2) or 0 in given.shape[1:]:
            raise ValueError(f"points must have shape [N, D], not {list(given.shape)}")
        self.device, self.dtype, self.count = given.device, given.dtype, len(given)
        rows = given.unsqueeze(1) if given.dim() == 1 else given
        self.points = (rows if rows.is_cuda else rows.cpu()).double()  # Apple's have no float64
        if self.count and not all(abs(float(end)) < FARTHEST for end in self.points.aminmax()):
            fault = int((~(self.points.abs() < FARTHEST)).nonzero()[0, 0])
            raise ValueError(f"point {fault} is {self.points[fault].tolist()}")
        self.is_batch = batch is not None
        self.sizes = _sizes(batch, self.count).numpy()
        self.largest = int(self.sizes.max(initial=0))

    def graph(self, edges: Any) -> Graph:
        """The graph of `edges` [2, E], on the device that the points came from."""
        graph = Graph(torch.as_tensor(edges, device=self.device), self.count)
        return Batch(graph, torch.from_numpy(self.sizes)) if self.is_batch else graph


def _sizes(batch: Any, count: int) -> Tensor:
    if batch is None:
        return torch.tensor([count], device="cpu")
    if isinstance(batch, Graph):
        sizes = batch.membership().in_degree().cpu()
    else:
        ids = as_ids(batch, "batch").cpu().long()
        if (ids.diff(prepend=ids.new_zeros(1)) < 0).any() or (ids >= MAX_SIZE).any():
            raise ValueError("batch must rise from 0 or more: list the points graph by graph")
        sizes = ids.bincount()
    if sizes.sum() != count:
        raise ValueError(f"batch has {int(sizes.sum())} nodes, but there are {count} points")
    return sizes


class Room:
    """The memory on `device`, for edges that each take `edge_bytes` while they are found."""

    def __init__(self, device: torch.device, edge_bytes: int = 40) -> None:
        self.device, self.edge_bytes = device, edge_bytes

    def holds(self, edges: float) -> bool:
        return edges <= _ALWAYS_FITS or edges <= self._most()

    def require(self, edges: float) -> None:
        if not self.holds(edges):
            amount = f"{edges:,.0f}" if edges < 1e15 else f"{edges:.0e}"
            raise ValueError(
                f"that is about {amount} edges, and there is room for {self._most():,}"
            )

    def _most(self) -> int:
        return min(MAX_SIZE, total_memory(self.device) // self.edge_bytes)
