"""Edges grouped by relation for a GPU, where one relation's rows make one matrix product."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphnn.graph.checks import check_relations
from graphnn.graph.graph import Graph


class Blocks(NamedTuple):
    """Runs of rows that share a relation. A pair has a row for each sample of a batch."""

    to_relations: Graph  # an edge from each block to its relation
    spans: Tensor  # [T, 3]: the relation, the first row, and the row after the last


class Pairs(NamedTuple):
    """The edges with one relation and one target are a pair. Pairs are sorted by relation."""

    from_sources: Graph  # the edges in their order, each led to its pair
    to_targets: Graph  # an edge from each pair to its target
    offsets: Tensor  # [R + 1], the pairs of each relation
    source: Tensor | None  # [P], if each pair has one edge

    @property
    def total(self) -> int:
        return self.to_targets.num_src

    def blocks(self, batch: int, size: int) -> Blocks:
        """Of at most `size` rows."""

        def build() -> Blocks:
            ends = self.offsets * batch
            counts = (ends.diff() + (size - 1)) // size
            relation = torch.repeat_interleave(counts)
            earlier = (counts.cumsum(0) - counts)[relation]
            first = ends[relation] + (_ids(relation) - earlier) * size
            stop = torch.minimum(first + size, ends[1:][relation])
            return Blocks(_each_to(relation, len(counts)), torch.stack([relation, first, stop], 1))

        return self.to_targets.derive(("blocks", batch, size), build)


def find_pairs(graph: Graph, relations: Tensor, count: int) -> Pairs:
    check_relations(relations, count)
    sources, targets = graph.endpoints()
    keys, pair = (relations.long() * graph.num_dst + targets).unique(return_inverse=True)
    edges = torch.stack([sources, pair.int()])
    firsts = torch.arange(count + 1, device=graph.device) * graph.num_dst
    are_single = len(keys) == len(sources)
    return Pairs(
        from_sources=Graph.trusting(edges, graph.num_src, len(keys), True, False),
        to_targets=_each_to(keys % max(graph.num_dst, 1), graph.num_dst),
        offsets=torch.searchsorted(keys, firsts),
        source=torch.empty_like(sources).scatter_(0, pair, sources) if are_single else None,
    )


def _each_to(targets: Tensor, count: int) -> Graph:
    """An edge from node `i` to `targets[i]`."""
    edges = torch.stack([_ids(targets), targets]).int()
    return Graph.trusting(edges, len(targets), count, True, False)


def _ids(like: Tensor) -> Tensor:
    return torch.arange(len(like), device=like.device)
