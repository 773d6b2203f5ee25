"""Edges grouped so that those which share a matrix are multiplied together."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from graphnn.graph.checks import TINY, as_count, check_relations
from graphnn.graph.csr import sort_by_row
from graphnn.graph.graph import Graph
from graphnn.graph.pairs import Pairs, count_pairs, find_pairs
from graphnn.graph.snapshots import Snapshot, is_same, snapshot
from graphnn.graph.views import Reversed
from graphnn.runtime.modes import is_tracing, outside_modes

GROUP_ROWS = 192  # enough to pay for reading a matrix, and few enough to stay in cache
MIN_GROUP_ROWS = 48
MIN_TILES = 8


class Groups(NamedTuple):
    """For the CPU: edges sorted by tile of targets, then relation, then target.

    The edges with one target and relation are a pair: their sources are summed before the
    product. The pairs with one tile and relation are a group, in which no target repeats.

    A target is complete if it has just one edge of each relation, as inside an image. If many are,
    they come first. All the groups of a tile of them have the same targets.
    """

    groups: Tensor  # [tiles * R + 1], the pairs of each group
    target: Tensor  # [P]
    offsets: Tensor  # [P + 1], the edges of each pair
    source: Tensor  # [E]
    edge: Tensor  # [E]
    members: Tensor  # [num_dst], the targets of one tile after another
    tile_size: int
    num_tiles: int
    num_complete_tiles: int

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """What every kernel takes first."""
        return self[:5]


def group_by_relation(graph: Graph, relations: Tensor, count: int, batch: int) -> Groups:
    """The grouping for `count` relations and features that have `batch` rows for each node."""
    rows_per_target = max(relations.shape[0], 1) * batch / max(graph.num_dst * count, 1)
    wanted = min(GROUP_ROWS / rows_per_target, graph.num_dst / MIN_TILES)
    bits = (int(max(wanted, MIN_GROUP_ROWS / batch, 1)) - 1).bit_length()
    group = _group_with_numpy if graph.is_tiny() else _group
    return _derive(graph, relations, (count, bits), lambda: group(graph, relations, count, bits))


def pair_by_relation(graph: Graph, relations: Tensor, count: int) -> Pairs:
    def build() -> Pairs:
        is_reversed = isinstance(graph, Reversed)
        totals = _count_pairs(graph.reversed() if is_reversed else graph, relations, count)
        pairs = find_pairs(graph, relations, count, totals[0 if is_reversed else 1])
        onward: Any = pairs.to_targets  # each of its edges is a pair, whichever way it goes
        _derive(onward, onward.relation_ids(), ("count", count), lambda: (pairs.total,) * 2)
        return pairs

    return _derive(graph, relations, ("pairs", count), build)


def _count_pairs(graph: Graph, relations: Tensor, count: int) -> tuple[int, int]:
    """Once for both directions, and on the host if it has the ids."""

    def build() -> tuple[int, int]:
        if relations is not graph.relation_ids():
            return count_pairs(graph.endpoints(), relations, count)
        origin: Any = graph.origin()
        return count_pairs(origin.endpoints(), origin.relation_ids(), count)

    return _derive(graph, relations, ("count", count), build)


def _count_groups(graph: Graph, count: int, tile_bits: int) -> tuple[int, int]:
    """The number of tiles, and that of groups."""
    num_tiles = -(-graph.num_dst >> tile_bits)
    return num_tiles, as_count(num_tiles * count, "groups of edges")


def _complete_first(graph: Graph, relations: Tensor, count: int) -> tuple[Tensor, int]:
    """The targets in the order of the tiles, and how many complete ones they begin with."""
    cells = graph.num_dst * count
    if not 0 < cells <= 2 * graph.num_edges or graph.num_edges < TINY:
        return torch.arange(graph.num_dst, dtype=torch.int32, device=graph.device), 0
    keys = torch.add(graph.endpoints()[1].long(), relations.long(), alpha=graph.num_dst)
    sizes = keys.bincount(minlength=cells).view(count, graph.num_dst)
    faults = sizes.sub_(1).abs_().sum(0)  # edges that are missing or repeated
    complete, others = (faults == 0).nonzero(), faults.nonzero()
    return torch.cat([complete, others]).squeeze(1).int(), len(complete)


def _group(graph: Graph, relations: Tensor, count: int, tile_bits: int) -> Groups:
    check_relations(relations, count)
    num_tiles, num_groups = _count_groups(graph, count, tile_bits)
    sources, targets = graph.endpoints()
    members, num_complete = _complete_first(graph, relations, count)
    ranks = targets
    if num_complete:
        rank = torch.empty_like(members)
        rank[members] = torch.arange(graph.num_dst, dtype=torch.int32, device=graph.device)
        ranks = rank.index_select(0, targets)
    by_target = graph.csr().edge
    keys = (ranks >> tile_bits).mul_(count).add_(relations.int())
    found = sort_by_row(torch.stack([by_target, keys.index_select(0, by_target)]), 1, num_groups)
    edge = found.neighbour
    targets = targets.index_select(0, edge)
    starts_pair = torch.ones(edge.shape[0] + 1, dtype=torch.bool, device=edge.device)
    torch.ne(targets[1:], targets[:-1], out=starts_pair[1:-1])
    starts_pair[found.offsets] = True
    offsets = starts_pair.nonzero().squeeze(1).int()
    groups = torch.searchsorted(offsets, found.offsets, out_int32=True)
    pair_targets = targets.index_select(0, offsets[:-1])
    arrays = groups, pair_targets, offsets, sources.index_select(0, edge), edge
    return Groups(*arrays, members, 1 << tile_bits, num_tiles, num_complete >> tile_bits)


def _group_with_numpy(graph: Graph, relations: Tensor, count: int, tile_bits: int) -> Groups:
    """The same groups, with cheaper calls."""
    check_relations(relations, count)
    num_tiles, num_groups = _count_groups(graph, count, tile_bits)
    edges = graph.endpoints().numpy()
    targets = edges[1].astype(numpy.int64)
    keys = ((targets >> tile_bits) * count + relations.numpy()) * graph.num_dst + targets
    edge = keys.argsort(kind="stable")
    keys = keys.take(edge)
    starts_pair = numpy.ones(len(edge) + 1, bool)
    starts_pair[1:-1] = keys[1:] != keys[:-1]
    (offsets,) = starts_pair.nonzero()
    group, target = numpy.divmod(keys.take(offsets[:-1]), graph.num_dst)
    groups = group.searchsorted(numpy.arange(num_groups + 1))
    arrays = groups, target, offsets, edges[0].take(edge), edge, numpy.arange(graph.num_dst)
    tensors = [torch.from_numpy(ids.astype(numpy.int32)) for ids in arrays]
    return Groups._make([*tensors, 1 << tile_bits, num_tiles, 0])


def relation_degree(graph: Graph, relations: Tensor, count: int) -> Tensor:
    """[E]: how many edges have the same target and relation as each. Do not write to it."""
    if is_tracing() or graph.is_traced():
        keys = graph.edge_index[1] * count + relations
        ordered = keys.sort().values
        return torch.searchsorted(ordered, keys, right=True) - torch.searchsorted(ordered, keys)

    count_edges = _count_from_groups if graph.device.type == "cpu" else _count_from_pairs
    if graph.is_tiny():
        count_edges = _count_with_numpy
    return _derive(
        graph, relations, ("degree", count), lambda: count_edges(graph, relations, count)
    )


def _count_from_groups(graph: Graph, relations: Tensor, count: int) -> Tensor:
    found = group_by_relation(graph, relations, count, 1)
    sizes = found.offsets.diff()
    return torch.empty_like(found.edge).index_put_((found.edge,), sizes.repeat_interleave(sizes))


def _count_from_pairs(graph: Graph, relations: Tensor, count: int) -> Tensor:
    to_pairs = pair_by_relation(graph, relations, count).from_sources
    return to_pairs.csr().offsets.diff().index_select(0, to_pairs.endpoints()[1])


def _count_with_numpy(graph: Graph, relations: Tensor, count: int) -> Tensor:
    check_relations(relations, count)
    keys = relations.numpy().astype(numpy.int64) * graph.num_dst + graph.endpoints().numpy()[1]
    ordered = numpy.sort(keys)
    sizes = ordered.searchsorted(keys, "right") - ordered.searchsorted(keys)
    return torch.from_numpy(sizes.astype(numpy.int32))


def _derive[T](graph: Graph, relations: Tensor, name: Hashable, build: Callable[[], T]) -> T:
    """`build()`, kept for the graph's own relations and for the latest others."""
    kept: dict[bool, tuple[Snapshot, dict[Hashable, Any]]] = graph.derive("by_relation", dict)
    is_own = relations is graph.relation_ids()
    with outside_modes():
        seen, forms = kept.get(is_own, (None, {}))
        ids = torch.func.debug_unwrap(relations)
        if seen is None or not (is_own or is_same(seen, ids)):
            seen, forms = kept[is_own] = ids if is_own else snapshot(ids), {}
        if name not in forms:
            forms[name] = build()
    return forms[name]
