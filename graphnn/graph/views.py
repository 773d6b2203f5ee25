"""Graphs derived from another: reversed, with or without self-loops, and from its edges."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph.checks import TINY
from graphnn.graph.counts import positions
from graphnn.graph.csr import Csr, Segments, sort_by_row
from graphnn.graph.graph import Graph, Key
from graphnn.runtime.modes import is_tracing

_LOOPS = numpy.tile(numpy.arange(TINY, dtype=numpy.int32), (2, 1))


class View(Graph):
    """A graph defined by another, which stores its forms so that the two make no cycle."""

    step: str

    def __init__(self, parent: Graph) -> None:
        self._parent, self._device = parent, parent._device
        self._num_src, self._num_dst = parent._num_src, parent._num_dst
        self._is_bipartite, self._shared_ids = parent._is_bipartite, parent._shared_ids
        self._is_tiny = parent._is_tiny
        if is_tracing() or parent._forms is None:
            self._forms = None
        else:
            self._forms = parent._forms.setdefault(self.step, {})

    def endpoints(self) -> Tensor:
        return self.derive("endpoints", self._list_edges)

    def key(self) -> Key:
        edges, num_src, num_dst, shared_ids, steps = self._parent.key()
        return edges, num_src, num_dst, shared_ids, steps + self.step

    def to(self, device: torch.device | str) -> Graph:
        parent = self._parent.to(device)
        return self if parent is self._parent else type(self)(parent)

    def origin(self) -> Graph:
        parent = self._parent.origin()
        return self if parent is self._parent else type(self)(parent)

    def num_given_edges(self) -> int:
        return self._parent.num_given_edges()

    def membership(self) -> Graph:
        return super().membership() if self._is_bipartite else self._parent.membership()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._with_edges(self.endpoints(), self.relation_ids()).__reduce__()

    def _with_edges(self, edges: Tensor, relations: Tensor | None) -> Graph:
        # By way of the parent, so that a view of a batch stays a batch.
        rebuild = super()._with_edges if self._is_bipartite else self._parent._with_edges
        return rebuild(edges, relations)

    def _list_edges(self) -> Tensor:
        raise NotImplementedError


class Reversed(View):
    step = "r"

    def __init__(self, parent: Graph) -> None:
        super().__init__(parent)
        self._num_src, self._num_dst = parent._num_dst, parent._num_src
        self.grids = parent.grids and (parent.grids[1], parent.grids[0])

    def own_weights(self, dtype: torch.dtype) -> Tensor | None:
        return self._parent.own_weights(dtype)

    @property
    def num_edges(self) -> int:
        return self._parent.num_edges

    def reversed(self) -> Graph:
        return self._parent

    def __repr__(self) -> str:
        return super().__repr__() if self.grids is None else f"{self._parent}.reversed()"

    def relation_ids(self) -> Tensor | None:
        return self._parent.relation_ids()

    def most_cuts(self, by: int, new_loops: int = 0) -> int | None:
        return self._parent.most_cuts(1 - by, new_loops)

    def num_loops(self) -> int | None:
        return self._parent.num_loops()

    def lookup(self) -> Tensor | None:
        return self._parent.targets() if isinstance(self._parent, Incidence) else None

    def _list_edges(self) -> Tensor:
        return self._parent.endpoints().flip(0)

    def _sort(self, by: int) -> Csr:
        return self._parent._sort(1 - by)


class Loopless(View):
    step = "n"
    _traced_edges: Tensor | None = None

    def endpoints(self) -> Tensor:
        if self._forms is not None and not is_tracing():
            return super().endpoints()
        if self._traced_edges is None:
            self._traced_edges = self._list_edges()
        return self._traced_edges

    def relation_ids(self) -> Tensor | None:
        ids = self._parent.relation_ids()
        if ids is None:
            return None
        return self.derive("relation_ids", lambda: ids[self._parent.loops()[0]])

    def most_cuts(self, by: int, new_loops: int = 0) -> int | None:
        return self._parent.most_cuts(by, new_loops)

    def num_loops(self) -> int:
        return 0

    def key(self) -> Key:
        # How many edges remain depends on the ids. Once a trace has asked, its operators must
        # all refer to that one answer.
        if self._traced_edges is None:
            return super().key()
        return self._traced_edges, self._num_src, self._num_dst, self._shared_ids, ""

    def _list_edges(self) -> Tensor:
        edges = self._parent.endpoints()
        if self.is_tiny():
            return torch.from_numpy(_without_loops(edges.numpy()))
        loops = None if is_tracing() else self._parent.num_loops()
        if loops == 0:
            return edges
        is_kept = edges[0] != edges[1]
        if loops is None and not is_tracing() and is_kept.all():
            return edges
        kept = positions(is_kept, None if loops is None else len(is_kept) - loops)
        return torch.stack([edges[0].index_select(0, kept), edges[1].index_select(0, kept)])


class SelfLooped(View):
    step = "l"

    def most_cuts(self, by: int, new_loops: int = 0) -> int | None:
        return self._parent.most_cuts(by, new_loops + 1)

    def num_loops(self) -> int | None:
        before = self._parent.num_loops()
        return None if before is None else before + min(self._num_src, self._num_dst)

    def _sort(self, by: int) -> Csr:
        if self.is_tiny() or self.device.type != "cpu":
            return super()._sort(by)
        # Straight from the original edges, so that most layers never list these.
        original, drops_loops = self._original()
        counts = self._num_src, self._num_dst
        return sort_by_row(original.endpoints(), by, counts[by], drops_loops, min(counts))

    def _list_edges(self) -> Tensor:
        count = min(self._num_src, self._num_dst)
        if self.is_tiny():
            original, drops_loops = self._original()
            ids = original.endpoints().numpy()
            kept = _without_loops(ids) if drops_loops else ids
            return torch.from_numpy(numpy.concatenate([kept, _LOOPS[:, :count]], axis=1))
        edges = self._parent.endpoints()
        nodes = torch.arange(count, dtype=edges.dtype, device=edges.device)
        return torch.cat([edges, nodes.expand(2, -1)], dim=1)

    def _original(self) -> tuple[Graph, bool]:
        """The graph before any change to its loops, and whether those that it has are dropped."""
        if isinstance(self._parent, Loopless):
            return self._parent._parent, True
        return self._parent, False


class Incidence(View):
    step = "i"

    def __init__(self, parent: Graph) -> None:
        super().__init__(parent)
        self._num_src, self._is_bipartite, self._shared_ids = parent.num_edges, True, False

    @property
    def num_edges(self) -> int:
        return self._num_src

    def targets(self) -> Tensor:
        return self._parent.endpoints()[1]

    def segments(self) -> Segments:
        grouped = self._parent.segments()
        return self.derive("segments", lambda: replace(grouped, neighbour=grouped.edge))

    def _list_edges(self) -> Tensor:
        targets = self.targets()
        return torch.stack(
            [torch.arange(targets.shape[0], dtype=targets.dtype, device=self.device), targets]
        )


def _without_loops(edges: numpy.ndarray) -> numpy.ndarray:
    return edges.compress(edges[0] != edges[1], axis=1)


STEPS: dict[str, Callable[[Graph], Graph]] = {
    view.step: view for view in (Reversed, Loopless, SelfLooped, Incidence)
}
