"""Edges grouped by relation for a GPU, where one relation's rows make one matrix product."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphnn.graph.checks import check_relations
from graphnn.graph.counts import Counts
from graphnn.graph.csr import Csr
from graphnn.graph.graph import Graph


class Blocks(NamedTuple):
    """Runs of rows that share a relation. A pair has a row for each sample of a batch."""

    to_relations: Graph  # an edge from each block to its relation
    spans: Tensor  # [T, 3]: the relation, the first row, and the row after the last


class Pairs(NamedTuple):
    """The edges with one relation and one target are a pair. Pairs are sorted by relation."""

    from_sources: Graph  # the edges in their order, each led to its pair
    to_targets: Graph  # an edge from each pair to its target, of the pair's relation
    offsets: Tensor  # [R + 1], the pairs of each relation
    source: Tensor | None  # [P], if each pair has one edge

    @property
    def total(self) -> int:
        return self.to_targets.num_src

    def blocks(self, batch: int, size: int) -> Blocks:
        """Of at most `size` rows. Only a bound on their number is known, so some are empty."""

        def build() -> Blocks:
            ends, rows, num_relations = (
                self.offsets * batch,
                self.total * batch,
                len(self.offsets) - 1,
            )
            counts = (ends.diff() + (size - 1)) // size
            after = counts.cumsum(0)
            block = _ids((rows + min(num_relations, rows) * (size - 1)) // size, ends)
            relation = torch.searchsorted(after, block, right=True).clamp_(max=num_relations - 1)
            first = ends[relation] + (block - (after - counts)[relation]) * size
            stop = torch.minimum(first + size, ends[1:][relation])
            spans = torch.stack([relation, torch.minimum(first, stop), stop], 1)
            return Blocks(_each_to(relation, num_relations), spans)

        return self.to_targets.derive(("blocks", batch, size), build)


def count_pairs(edges: Tensor, relations: Tensor, count: int) -> tuple[int, int]:
    """The pairs of a relation with a source, and with a target. It checks them, all in one wait."""
    if not len(relations):
        return 0, 0
    changes = [_keys(ends, relations).sort().values.diff().count_nonzero() for ends in edges]
    bounds = [bound.long() for bound in relations.aminmax()]
    lowest, highest, by_source, by_target = torch.stack([*bounds, *changes]).tolist()
    if lowest < 0 or highest >= count:
        check_relations(relations, count)
    return by_source + 1, by_target + 1


def find_pairs(graph: Graph, relations: Tensor, count: int, total: int) -> Pairs:
    """For checked `relations`, which make `total` pairs with the targets."""
    sources, targets = graph.endpoints()
    keys, edge = _keys(targets, relations).sort(stable=True)
    pair = keys.diff(prepend=keys[:1]).bool().cumsum(0, dtype=torch.int32)
    offsets = torch.searchsorted(pair, _ids(total + 1, pair).int(), out_int32=True)
    grouped = Csr(offsets, sources[edge], edge.int())
    keys = keys[offsets[:-1]]

    edges = torch.stack([sources, torch.empty_like(pair).scatter_(0, edge, pair)])
    from_sources = Graph.trusting(edges, graph.num_src, total, True, False)
    from_sources.derive("csr", lambda: grouped)
    to_targets = _each_to(keys & 0xFFFFFFFF, graph.num_dst)
    to_targets._relations = (keys >> 32).int()
    # A pair has no more edges than its target, and a target no more pairs than edges.
    from_sources.counts = to_targets.counts = Counts(None, (None, graph.most_cuts(1)))
    firsts = torch.searchsorted(keys, _ids(count + 1, keys) << 32)
    return Pairs(
        from_sources, to_targets, firsts, grouped.neighbour if total == len(edge) else None
    )


def _keys(nodes: Tensor, relations: Tensor) -> Tensor:
    return relations.long() << 32 | nodes


def _each_to(targets: Tensor, count: int) -> Graph:
    """An edge from node `i` to `targets[i]`."""
    edges = torch.stack([_ids(len(targets), targets), targets]).int()
    return Graph.trusting(edges, len(targets), count, True, False)


def _ids(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)
