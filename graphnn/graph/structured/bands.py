"""Graphs given by a rule, which list their edges only when asked."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.checks import MAX_SIZE, as_count, as_ids
from graphnn.graph.graph import Graph, Key
from graphnn.runtime.memory import total_memory
from graphnn.runtime.modes import is_tracing
from graphnn.runtime.torchscript import refuse_jit_trace

Device = torch.device | str | None
BYTES_PER_EDGE = 48  # the most that listing an edge and sorting it both ways holds at once


def as_device(device: Device) -> torch.device:
    """`device` as a tensor reports it, with its index; torch's default for None."""
    if isinstance(device, torch.device) and (device.type == "cpu" or device.index is not None):
        return device
    return torch.empty(0, device=device).device


class Structured(Graph):
    """A graph whose edges follow from a few numbers. They are ordered by target."""

    def __init__(
        self,
        num_src: int,
        num_dst: int,
        is_bipartite: bool,
        device: Device,
        forms: dict[Hashable, Any] | None = None,
    ) -> None:
        if not is_tracing():
            num_src, num_dst = as_count(num_src, "nodes"), as_count(num_dst, "nodes")
        self._num_src, self._num_dst, self._device = num_src, num_dst, as_device(device)
        self._is_bipartite, self._shared_ids = is_bipartite, not is_bipartite
        self._forms = None if is_tracing() else {} if forms is None else forms

    def endpoints(self) -> Tensor:
        return self.derive("endpoints", self._list_edges)

    def key(self) -> Key:
        return self.endpoints(), self._num_src, self._num_dst, self._shared_ids, ""

    def _list_edges(self) -> Tensor:
        raise NotImplementedError

    def _check_room(self, count: int) -> None:
        """Refuse to list `count` edges if they cannot fit."""
        if is_tracing():
            return
        most = min(MAX_SIZE, total_memory(self.device) // BYTES_PER_EDGE)
        if count > most:
            raise MemoryError(
                f"{self} is too large to list: {count:,} edges need "
                f"{count * BYTES_PER_EDGE / 2**30:,.0f} GiB, and at most {most:,} fit here"
            )


class Band(Structured):
    """An edge from source `j` to target `i` wherever `least <= i - j <= most`; None is no bound."""

    def __init__(
        self,
        num_src: int,
        num_dst: int,
        least: int | None,
        most: int | None,
        is_bipartite: bool,
        device: Device = None,
    ) -> None:
        super().__init__(num_src, num_dst, is_bipartite, device)
        # A bound that excludes nothing is dropped, so that equal graphs take equal routes.
        self.least = None if least is None or (least < 0 and least <= 1 - num_src) else least
        self.most = None if most is None or (most > 1 and most >= num_dst - 1) else most
        self.is_complete = self.least is None and self.most is None
        self.is_causal = self.least == 0 and self.most is None
        self.is_chain = self.least == self.most == 1
        self.is_pairing = self.least == self.most == 0 and num_src == num_dst

    @property
    def num_edges(self) -> int:
        everything = self._num_src * self._num_dst
        above = everything if self.least is None else self._pairs_from(self.least)
        return above - (0 if self.most is None else self._pairs_from(self.most + 1))

    def allows(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Whether there is an edge between these ids, which broadcast."""
        least = -self._num_src if self.least is None else self.least
        most = self._num_dst if self.most is None else self.most
        return (sources <= targets - least) & (sources >= targets - most)

    def to(self, device: torch.device | str) -> Graph:
        return self if as_device(device) == self.device else Band(*self._rule(), device)

    def __repr__(self) -> str:
        size = self._num_dst if self._num_src == self._num_dst else (self._num_src, self._num_dst)
        if self.is_complete and self._is_bipartite:
            return f"complete_bipartite({self._num_src}, {self._num_dst})"
        if self.is_complete or self.is_causal or self.is_chain:
            name = "complete" if self.is_complete else "causal" if self.is_causal else "chain"
            return f"{name}({size})"
        width = self._num_dst if self.most is None else self.most + 1
        return f"sliding_window({size}, {width}{', causal=True' if self.least == 0 else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Band, (*self._rule(), self.device)

    def _rule(self) -> tuple[int, int, int | None, int | None, bool]:
        return self._num_src, self._num_dst, self.least, self.most, self._is_bipartite

    def _pairs_from(self, offset: int) -> int:
        """How many pairs have `i - j >= offset`: a triangle, less what overhangs the matrix."""

        def triangle(side: int) -> int:
            return max(side, 0) * (max(side, 0) + 1) // 2

        side = self._num_dst - offset
        overhang = triangle(side - self._num_src) + triangle(side - self._num_dst)
        return triangle(side) - overhang + triangle(side - self._num_src - self._num_dst)

    def _list_edges(self) -> Tensor:
        count = self.num_edges
        self._check_room(count)
        nodes = torch.arange(self._num_dst, device=self.device)
        most = self._num_dst if self.most is None else self.most
        least = -self._num_src if self.least is None else self.least
        first = (nodes - most).clamp(0, self._num_src)
        degree = (nodes - least + 1).clamp(0, self._num_src) - first
        targets = torch.repeat_interleave(degree.int(), output_size=count)
        shift = (first + degree - degree.cumsum(0)).int().index_select(0, targets)
        return torch.stack([shift + torch.arange(count, out=torch.empty_like(shift)), targets])


def complete_bipartite(num_src: int, num_dst: int, device: Device = None) -> Graph:
    """An edge from every source to every target: the graph of a `Linear` layer.

    Edge `i * num_src + j` joins `j` to `i`, as in a flattened weight matrix.
    """
    return Band(num_src, num_dst, None, None, True, device)


def complete(num_nodes: int, device: Device = None) -> Graph:
    """An edge from every node to every node, itself included: the graph of self-attention."""
    return Band(num_nodes, num_nodes, None, None, False, device)


def causal(num_nodes: int, device: Device = None) -> Graph:
    """An edge from each node to itself and to every later one."""
    return Band(num_nodes, num_nodes, 0, None, False, device)


def sliding_window(
    num_nodes: int, window: int, causal: bool = False, device: Device = None
) -> Graph:
    """An edge from `j` to `i` wherever `|i - j| < window` and, if `causal`, `j <= i`."""
    if as_count(window, "nodes in a window") < 1:
        raise ValueError("a window must hold at least the node itself, so cannot be 0")
    return Band(num_nodes, num_nodes, 0 if causal else 1 - window, window - 1, False, device)


def chain(num_nodes: int, device: Device = None) -> Graph:
    """An edge from each node to the next: the graph of a recurrent layer."""
    return Band(num_nodes, num_nodes, 1, 1, False, device)


def tree(parents: Any) -> Graph:
    """An edge from each node `i` to `parents[i]`, which is -1 at a root. There may be several."""
    refuse_jit_trace()
    parent = as_ids(parents, "parents").long()
    count, ids = parent.shape[0], parent.cpu().numpy()
    if (wrong := ((ids < -1) | (ids >= count)).nonzero()[0]).size:
        raise ValueError(
            f"node {wrong[0]} has parent {ids[wrong[0]]}, which is neither -1 nor one of "
            f"the {count} nodes"
        )
    ancestor = ids.copy()
    for _ in range(count.bit_length()):  # each round doubles the distance
        ancestor[ancestor >= 0] = ancestor[ancestor[ancestor >= 0]]
    if count and ancestor.max() >= 0:
        raise ValueError(f"the parents form a cycle through node {ancestor.max()}")
    children = (parent >= 0).nonzero().squeeze(1)
    return Graph(torch.stack([children, parent[children]]), count)


torch.serialization.add_safe_globals([Band])
