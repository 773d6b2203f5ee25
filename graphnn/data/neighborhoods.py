"""What a loader yields: the sampled blocks around some seeds, in a plain or a typed graph."""

from copy import copy
from typing import Any, NamedTuple

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph import Block, Graph
from graphnn.graph.sampling.subgraph import Subgraph
from graphnn.graph.typed import EdgeKind, TypedGraph, starts_of
from graphnn.runtime.transfers import sent


class Neighborhood(NamedTuple):
    """`model(x[nodes], blocks)` gives a row for each of `seeds`.

    Around edges, `pairs` [2, P] are positions in `seeds`, and `labels` [P] are 1 for an edge and
    0 for a non-edge.
    """

    blocks: list[Block]
    pairs: Tensor | None = None
    labels: Tensor | None = None

    @property
    def nodes(self) -> Tensor:
        return self.blocks[0].nodes

    @property
    def seeds(self) -> Tensor:
        return self.nodes[: self.blocks[-1].num_dst]

    @property
    def times(self) -> Tensor | None:
        """By time, that of the seed for which each of `nodes` stands."""
        return self.blocks[0].times

    def to(self, device: torch.device | str) -> "Neighborhood":
        """No GPU is waited for. `nodes` and `seeds` stay on the CPU."""
        pairs, labels = (part if part is None else sent(part, device) for part in self[1:])
        return Neighborhood([block.to(device) for block in self.blocks], pairs, labels)

    def subgraph(self) -> tuple[Graph, Tensor]:
        """One graph on `nodes`, for any model, and the ids of its edges in the whole graph.

        Each node keeps the edges drawn when it was first reached. The seeds come first.
        """
        graph = Subgraph.of(self.blocks)
        return graph, graph.block.edge_ids


class TypedNeighborhood:
    """A `Neighborhood` in a `TypedGraph`. Within each kind, the seeds come first.

    Attributes:
        blocks: a `TypedGraph` for each layer, whose targets are the next one's nodes.
        nodes: for each kind, the ids of the first block's nodes.
        times: by time, for each kind, that of the seed for which each of those stands.
        pairs, labels: around edges, each row of `pairs` has positions among its own kind of seed.
    """

    def __init__(self, whole: TypedGraph, sample: Neighborhood) -> None:
        self._whole, self._sample, self._device = whole, sample, torch.device("cpu")
        ids, starts = sample.nodes.numpy(), numpy.array([*whole.starts.values()])
        self._kinds = (starts.searchsorted(ids, side="right") - 1).astype(numpy.uint16)
        self._order = self._kinds.argsort(kind="stable")
        self._ranks = numpy.empty(len(ids), numpy.int32)
        self._ranks[self._order] = numpy.arange(len(ids), dtype=numpy.int32)
        self._ranks -= self._first_places(len(ids))[self._kinds]
        self.blocks = [*map(self._typed, sample.blocks)]
        self.nodes = self.by_kind(torch.from_numpy(ids - starts[self._kinds]))
        self.times = None if sample.times is None else self.by_kind(sample.times)
        self.pairs, self.labels = sample.pairs, sample.labels
        if sample.pairs is not None:
            self.pairs = torch.from_numpy(self._ranks)[sample.pairs].long()

    @property
    def seeds(self) -> dict[str, Tensor]:
        counts = self.blocks[-1].num_targets
        return {kind: ids[: counts[kind]] for kind, ids in self.nodes.items()}

    def to(self, device: torch.device | str) -> "TypedNeighborhood":
        """`nodes`, `seeds` and `times` stay on the CPU."""
        moved = copy(self)
        moved._device, moved.blocks = torch.device(device), [b.to(device) for b in self.blocks]
        if self.pairs is not None and self.labels is not None:
            moved.pairs, moved.labels = sent(self.pairs, device), sent(self.labels, device)
        return moved

    def subgraph(self) -> tuple[TypedGraph, dict[EdgeKind, Tensor]]:
        """One graph on `nodes`, for any model, and for each kind of edge their ids in the whole."""
        joined, ids = self._sample.subgraph()
        graph, firsts = self._typed(joined), starts_of(self._whole.num_edges)  # type: ignore[arg-type]
        by_kind = zip(graph.edge_kinds, graph.edge_ids(), firsts.values(), strict=True)
        return graph.to(self._device), {kind: ids[own] - first for kind, own, first in by_kind}

    def degrees(self) -> dict[str, Tensor]:
        """For each of `nodes`, its edges in the whole graph, less any that are hidden or later."""
        return self.by_kind(self._sample.blocks[0].degrees.sum(0))

    def by_kind(self, rows: Tensor) -> dict[str, Tensor]:
        """From a row for each node, in the order in which they were reached."""
        counts = self._counts(len(rows))
        parts = rows[torch.from_numpy(self._order)].split([*counts.values()])
        return dict(zip(counts, parts, strict=True))

    def _counts(self, reached: int) -> dict[str, int]:
        """Of each kind, among the first so many nodes."""
        names = self._whole.num_nodes
        counts = numpy.bincount(self._kinds[:reached], minlength=len(names))
        return dict(zip(names, counts.tolist(), strict=True))

    def _first_places(self, reached: int) -> ndarray:
        return numpy.array([*starts_of(self._counts(reached)).values()], numpy.int32)

    def _typed(self, block: Graph) -> TypedGraph:
        sizes = block.num_src, block.num_dst
        edges = numpy.empty((2, block.num_edges), numpy.int32)
        for old, new, size in zip(block.endpoints().numpy(), edges, sizes, strict=True):
            places = self._ranks[:size] + self._first_places(size)[self._kinds[:size]]
            places.take(old, out=new, mode="clip")
        is_square = sizes[0] == sizes[1]
        joined = Graph.trusting(torch.from_numpy(edges), *sizes, not is_square, is_square)
        joined._relations = block.relation_ids()
        counts: Any = map(self._counts, sizes)
        return TypedGraph.trusting(joined, self._whole.edge_kinds, *counts)
