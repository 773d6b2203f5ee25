"""Edges grouped so that those which share a matrix are multiplied together."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from graphnn.graph.checks import as_count, check_relations
from graphnn.graph.csr import sort_by_row
from graphnn.graph.graph import Graph
from graphnn.graph.lookup import is_same
from graphnn.runtime.modes import is_tracing, outside_modes

T = TypeVar("T")
GROUP_ROWS = 192  # enough to pay for reading a matrix, and few enough to stay in cache
MIN_GROUP_ROWS = 48
MIN_TILES = 8


class Groups(NamedTuple):
    """Edges sorted by tile of targets, then relation, then target.

    The edges with one target and relation are a pair: their sources are summed before the
    product. The pairs with one tile and relation are a group, in which no target repeats.
    """

    groups: Tensor  # [tiles * R + 1], the pairs of each group
    target: Tensor  # [P]
    offsets: Tensor  # [P + 1], the edges of each pair
    source: Tensor  # [E]
    edge: Tensor  # [E]
    num_tiles: int

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """What every kernel takes first."""
        return self[:5]


def group_by_relation(graph: Graph, relations: Tensor, count: int, batch: int) -> Groups:
    """The grouping for `count` relations and features that have `batch` rows for each node."""
    rows_per_target = max(relations.shape[0], 1) * batch / max(graph.num_dst * count, 1)
    wanted = min(GROUP_ROWS / rows_per_target, graph.num_dst / MIN_TILES)
    bits = (int(max(wanted, MIN_GROUP_ROWS / batch, 1)) - 1).bit_length()
    return _derive(graph, relations, (count, bits), lambda: _group(graph, relations, count, bits))


def _group(graph: Graph, relations: Tensor, count: int, tile_bits: int) -> Groups:
    check_relations(relations, count)
    num_tiles = -(-graph.num_dst >> tile_bits)
    num_groups = as_count(num_tiles * count, "groups of edges")
    sources, targets = graph.endpoints()
    by_target = graph.csr().edge
    keys = (targets >> tile_bits).mul_(count).add_(relations.int())
    found = sort_by_row(torch.stack([by_target, keys.index_select(0, by_target)]), 1, num_groups)
    edge = found.neighbour
    targets = targets.index_select(0, edge)
    starts_pair = torch.ones(edge.shape[0] + 1, dtype=torch.bool, device=edge.device)
    torch.ne(targets[1:], targets[:-1], out=starts_pair[1:-1])
    starts_pair[found.offsets] = True
    offsets = starts_pair.nonzero().squeeze(1).int()
    groups = torch.searchsorted(offsets, found.offsets, out_int32=True)
    pair_targets = targets.index_select(0, offsets[:-1])
    return Groups(groups, pair_targets, offsets, sources.index_select(0, edge), edge, num_tiles)


def relation_degree(graph: Graph, relations: Tensor, count: int) -> Tensor:
    """[E]: how many edges have the same target and relation as each. Do not write to it."""
    if is_tracing() or graph.is_traced():
        keys = graph.edge_index[1] * count + relations
        ordered = keys.sort().values
        return torch.searchsorted(ordered, keys, right=True) - torch.searchsorted(ordered, keys)

    def build() -> Tensor:
        found = group_by_relation(graph, relations, count, 1)
        sizes = found.offsets.diff()
        return torch.empty_like(found.edge).index_put_(
            (found.edge,), sizes.repeat_interleave(sizes)
        )

    return _derive(graph, relations, ("degree", count), build)


def _derive(graph: Graph, relations: Tensor, name: Hashable, build: Callable[[], T]) -> T:
    """`build()`, kept for the graph's own relations and for the latest others."""
    kept: dict[bool, tuple[Tensor, dict[Hashable, Any]]] = graph.derive("by_relation", dict)
    is_own = relations is graph.relation_ids()
    with outside_modes():
        seen, forms = kept.get(is_own, (None, {}))
        if seen is None or not (is_own or is_same(seen, torch.func.debug_unwrap(relations))):
            seen, forms = kept[is_own] = relations if is_own else relations.clone(), {}
        if name not in forms:
            forms[name] = build()
    return forms[name]
