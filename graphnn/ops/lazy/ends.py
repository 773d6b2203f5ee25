"""The edges of a call, and which of the caller's tensors hold the ids of their ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph import Graph, by_value
from graphnn.ops.members.membership import membership
from graphnn.ops.tracing.terms import DST, SRC, NotTraced
from graphnn.runtime.modes import is_tracing, outside_modes

Hold = Callable[[by_value.Known], None]
"""Keeps a graph alive, so that a later call with equal edges need not sort them."""

_RESHAPES = ("view", "reshape", "unsqueeze", "getitem", "contiguous")
_EXPANSIONS = ("expand", "expand_as", "broadcast_to")
FOLLOWED = (*_RESHAPES, *_EXPANSIONS, "unbind")


class Ids(NamedTuple):
    """A tensor that has the ids of one `side` along `axis`, repeated along any other."""

    tensor: Tensor
    side: int
    axis: int


class Ends:
    """For `edges` [2, E], whose sources are in row 0 unless `is_reversed`.

    The numbers of nodes are not given. They are those of the tensors that the code indexes.
    """

    def __init__(self, edges: Tensor, is_reversed: bool, hold: Hold) -> None:
        self.edges, self.hold = edges, hold
        self.num_edges, self.device = edges.shape[1], edges.device
        self.sides = (DST, SRC) if is_reversed else (SRC, DST)  # of the two rows
        self.counts: dict[int, int] = {}
        self._ids: dict[int, Ids] = {}
        self._graphs: dict[tuple[int, int], Graph] = {}
        self._is_stale = False

    def ids_in(self, x: Any) -> Ids | None:
        return self._ids.get(id(x))

    def has_count(self, side: int, count: int) -> bool:
        """Whether that side may have `count` nodes. The first count to be asked for is kept."""
        return bool(self.counts.setdefault(side, count) == count)

    def tensors(self) -> list[Tensor]:
        """Those whose change would make the graph wrong."""
        return [*self.given(), *(ids.tensor for ids in self._ids.values())]

    def given(self) -> list[Tensor]:
        return [self.edges]

    def forget(self) -> None:
        """For when the ids are about to change."""
        self._ids, self._is_stale = {}, True

    def follow(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        """Note the `result` of a call that only looks at the ids in another shape."""
        if args[0] is self.edges and not self._is_stale:
            self._follow_rows(name, args[1:], result)
        elif (ids := self.ids_in(args[0])) is not None:
            self._follow_view(name, args, ids, result)

    def _follow_rows(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        if name == "unbind" and result[0].shape == (self.num_edges,) and not args:
            for row, side in zip(result, self.sides, strict=True):
                self.note(row, side)
        elif name == "getitem" and type(args[0]) is int:
            self.note(result, self.sides[args[0]])

    def _follow_view(self, name: str, args: tuple[Any, ...], ids: Ids, result: Tensor) -> None:
        if name in _EXPANSIONS:
            self.note(result, ids.side, ids.axis + result.dim() - ids.tensor.dim())
            return
        keeps_order = name != "getitem" or _only_adds_axes(args[1])
        is_whole = ids.tensor.dim() == 1 and result.dtype == ids.tensor.dtype
        if name in _RESHAPES and keeps_order and is_whole:
            is_one = [type(size) is int and size == 1 for size in result.shape]
            long_axes = [axis for axis in range(result.dim()) if not is_one[axis]]
            if len(long_axes) == 1:
                self.note(result, ids.side, long_axes[0])

    def note(self, tensor: Tensor, side: int, axis: int = 0) -> None:
        self._ids[id(tensor)] = Ids(tensor, side, axis)

    def graph(self) -> Graph:
        if is_tracing():
            return self._traced_graph()
        counts = self._count(SRC), self._count(DST)
        if counts not in self._graphs:
            try:
                self._graphs[counts] = self._find(counts)
            except ValueError as error:  # torch has its own error, or counts from the end
                raise NotTraced(str(error)) from None
        return self._graphs[counts]

    def _count(self, side: int) -> int:
        """A side that nothing has indexed needs only enough nodes, best as many as the other."""
        if side in self.counts:
            return self.counts[side]
        return max([int(self.edges[self.sides.index(side)].max()) + 1, *self.counts.values()])

    def _find(self, counts: tuple[int, int]) -> Graph:
        is_reversed = self.sides[0] == DST
        nodes = counts[0] if counts[0] == counts[1] else counts[::-1] if is_reversed else counts
        edges: Any = self.edges
        edges = edges if type(edges) is Tensor else edges.as_tensor()  # PyG's EdgeIndex
        graph = self.known((edges,), nodes, lambda: Graph(edges, nodes))
        return graph.reversed() if is_reversed else graph

    def _traced_graph(self) -> Graph:
        """No ids can be read. So a side that nothing has indexed is given those of the other."""
        if len(self.counts) < 2:
            ((side, count),) = self.counts.items()
            return Graph(self.edges[self.sides.index(side)].repeat(2, 1), count)
        graph = Graph(self.edges, (self.counts[self.sides[0]], self.counts[self.sides[1]]))
        return graph.reversed() if self.sides[0] == DST else graph

    def known(self, ids: tuple[Tensor, ...], kind: Any, build: Callable[[], Graph]) -> Graph:
        with outside_modes():
            known = by_value.find(ids, kind, build)
        self.hold(known)
        return known.graph


def _only_adds_axes(index: Any) -> bool:
    items = index if type(index) is tuple else (index,)
    return all(
        item is None or item is ... or (type(item) is slice and item == slice(None))
        for item in items
    )


class MemberEnds(Ends):
    """For PyG's `batch` vector: an edge leads from each node to the graph that it belongs to."""

    def __init__(self, batch: Tensor) -> None:
        super().__init__(batch.expand(2, -1), is_reversed=False, hold=lambda known: None)
        self.batch, self.counts = batch, {SRC: self.num_edges}
        self.note(batch, DST)

    def _find(self, counts: tuple[int, int]) -> Graph:
        return membership(self.batch, self.batch, counts[1])


def is_readable_matrix(x: Tensor) -> bool:
    is_listed = x.layout == torch.sparse_csr or (x.layout == torch.sparse_coo and x.is_coalesced())
    return is_listed and x.sparse_dim() == 2 == x.dim() - x.dense_dim()


class MatrixEnds(Ends):
    """For a sparse `matrix` in COO or CSR layout, with a row for each target."""

    def __init__(self, matrix: Tensor, hold: Hold) -> None:
        self.matrix, self.hold, self.device = matrix, hold, matrix.device
        self.num_edges = matrix.values().shape[0]
        self.counts = {DST: matrix.shape[0], SRC: matrix.shape[1]}
        self.edges, self.sides = matrix, (DST, SRC)
        self._ids, self._graphs, self._is_stale = {}, {}, False

    def given(self) -> list[Tensor]:
        if self.matrix.layout == torch.sparse_coo:
            return [self.matrix.indices()]
        return [self.matrix.crow_indices(), self.matrix.col_indices()]

    def ids_in(self, x: Any) -> Ids | None:
        """There are many ways to list a matrix's entries, so the ids are known by their values."""
        is_like = type(x) is Tensor and x.shape == (self.num_edges,) and x.device == self.device
        if is_like and id(x) not in self._ids and not (self._is_stale or x.is_floating_point()):
            for side, row in zip((SRC, DST), self.graph().edge_index, strict=True):
                if x.dtype in (torch.int64, torch.int32) and torch.equal(x.long(), row):
                    self.note(x, side)
        return super().ids_in(x)

    def _find(self, counts: tuple[int, int]) -> Graph:
        ids = self.given()

        def build() -> Graph:
            if self.matrix.layout == torch.sparse_coo:
                return Graph(ids[0].flip(0), counts)
            targets = torch.repeat_interleave(ids[0].diff(), output_size=self.num_edges)
            return Graph(torch.stack([ids[1], targets]), counts)

        return self.known((*ids,), (self.matrix.layout, counts), build)
