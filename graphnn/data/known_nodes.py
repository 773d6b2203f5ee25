"""Finding again, in a later graph, the nodes that a model has learned one by one."""

from dataclasses import dataclass
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.row_keys import content_keys, packed, unique_or_zero, unpacked
from graphnn.graph.pairing import both_ways

_FEWEST_KEPT = 0.25


@dataclass(frozen=True, repr=False)
class KnownNodes:
    """Another graph may use the same ids, so a node must also keep its features or a neighbour.

    Attributes:
        features: a hash of each node's, or 0 where others have the same.
        neighbours: the position of one for each node, or else the node's own.
    """

    ids: list[Any]
    features: str
    neighbours: str

    @staticmethod
    def of(data: GraphData) -> "KnownNodes":
        neighbours, edges = (
            numpy.arange(data.graph.num_dst),
            data.graph.endpoints().numpy(force=True),
        )
        sources, targets = edges[:, edges[0] != edges[1]]
        neighbours[sources], neighbours[targets] = targets, sources
        features = numpy.zeros(0) if data.x is None else unique_or_zero(content_keys(data.x))
        return KnownNodes(plain_ids(data), packed(features), packed(neighbours))

    def positions_in(self, data: GraphData) -> Tensor:
        """[nodes]: where each node of `data` stands in `ids`, or -1."""
        known, own = unpacked(self.features), content_keys(data.x)  # type: ignore[arg-type]
        found = positions_among(self.ids, data).numpy()
        is_same = (found >= 0) & (known[found] == own)
        is_shared = (known[found] == 0) & (len(found) == len(known))  # and so tells nothing
        if is_same.all() or (is_same.any() and (is_same | is_shared & (found >= 0)).all()):
            return torch.from_numpy(found)
        if data.node_ids is None:  # positions shift, and then features are the better guide
            order = known.argsort()
            alike = order[known.searchsorted(own, sorter=order).clip(max=len(known) - 1)]
            if (is_alike := known[alike] == own).mean() > 0.5:
                return torch.from_numpy(numpy.where(is_alike, alike, -1))
        is_same |= self._keep_their_neighbour(found, data)
        is_same &= not self._are_others(found, is_same)
        return torch.from_numpy(numpy.where(is_same, found, -1))

    def is_another_graph(self, data: GraphData) -> bool:
        found = positions_among(self.ids, data).numpy()
        return self._are_others(found, self._keep_their_neighbour(found, data))

    def _are_others(self, found: ndarray, is_same: ndarray) -> bool:
        """Whether so few of the known ids are the same nodes that those few are chance."""
        is_telling = (found >= 0) & (unpacked(self.neighbours).astype(numpy.int64)[found] != found)
        return bool(is_same[is_telling].sum() < _FEWEST_KEPT * is_telling.sum())

    def _keep_their_neighbour(self, found: ndarray, data: GraphData) -> ndarray:
        """bool [nodes]. A node that had none has lost none."""
        expected = unpacked(self.neighbours).astype(numpy.int64)[found]
        is_kept, edges = expected == found, data.graph.endpoints().numpy(force=True)
        for ends, others in (edges, edges[::-1]):
            is_kept[ends[expected[ends] == found[others]]] = True
        return is_kept


def positions_among(ids: list[Any], data: GraphData) -> Tensor:
    """[nodes]: where the id of each node of `data` stands in `ids`, or -1."""
    own = plain_ids(data)
    if own == ids:
        return torch.arange(len(ids), device="cpu")
    places = {str(name): at for at, name in enumerate(ids)}
    return torch.tensor(
        [places.get(str(name), -1) for name in own], dtype=torch.int64, device="cpu"
    )


def is_among_strangers(is_known: Tensor, data: GraphData) -> Tensor:
    """bool [nodes]: those that are new, and whose neighbours are mostly new too."""
    if is_known.all():
        return ~is_known
    ends, others = both_ways(data.graph).endpoints().numpy(force=True)
    known = numpy.bincount(ends, is_known.numpy()[others], len(is_known))
    return ~is_known & torch.from_numpy(2 * known <= numpy.bincount(ends, minlength=len(is_known)))


def is_far_from(is_known: Tensor, data: GraphData) -> Tensor:
    """bool [nodes]: those that are over two edges from any known node."""
    is_near = is_known.numpy().copy()
    if not is_near.all():
        ends, others = both_ways(data.graph).endpoints().numpy(force=True)
        for _ in range(2):
            is_near[ends[is_near[others]]] = True
    return torch.from_numpy(~is_near)


def plain_ids(data: GraphData) -> list[Any]:
    ids = range(data.graph.num_dst) if data.node_ids is None else data.node_ids
    return [name if type(name) is int else str(name) for name in ids]
