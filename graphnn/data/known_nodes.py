"""Finding again, in a later graph, the nodes that a model has learned one by one."""

from dataclasses import dataclass
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.row_keys import content_keys, packed, unpacked


@dataclass(frozen=True, repr=False)
class KnownNodes:
    """Another graph may use the same ids, so a node must also keep its features or a neighbour.

    Attributes:
        features: a hash of each node's.
        neighbours: the position of one for each node, or else the node's own.
    """

    ids: list[Any]
    features: str
    neighbours: str

    @staticmethod
    def of(data: GraphData) -> "KnownNodes":
        neighbours = numpy.arange(data.graph.num_dst)
        ends, others = _both_ways(data)
        neighbours[ends[ends != others]] = others[ends != others]
        return KnownNodes(plain_ids(data), packed(content_keys(data.x)), packed(neighbours))  # type: ignore[arg-type]

    def positions_in(self, data: GraphData) -> Tensor:
        """[nodes]: where each node of `data` stands in `ids`, or -1."""
        found = positions_among(self.ids, data).numpy()
        is_same = unpacked(self.features)[found] == content_keys(data.x)  # type: ignore[arg-type]
        if not is_same.all():
            ends, others = _both_ways(data)
            expected = unpacked(self.neighbours).astype(numpy.int64)[found]
            is_same[ends[(expected[ends] == found[others]) & (ends != others)]] = True
        return torch.from_numpy(numpy.where(is_same, found, -1))


def positions_among(ids: list[Any], data: GraphData) -> Tensor:
    """[nodes]: where the id of each node of `data` stands in `ids`, or -1."""
    own = plain_ids(data)
    if own == ids:
        return torch.arange(len(ids), device="cpu")
    places = {str(name): at for at, name in enumerate(ids)}
    return torch.tensor(
        [places.get(str(name), -1) for name in own], dtype=torch.int64, device="cpu"
    )


def is_far_from(is_known: Tensor, data: GraphData) -> Tensor:
    """bool [nodes]: those that are over two edges from any known node."""
    is_near = is_known.numpy().copy()
    if not is_near.all():
        ends, others = _both_ways(data)
        for _ in range(2):
            is_near[ends[is_near[others]]] = True
    return torch.from_numpy(~is_near)


def plain_ids(data: GraphData) -> list[Any]:
    ids = range(data.graph.num_dst) if data.node_ids is None else data.node_ids
    return [name if type(name) is int else str(name) for name in ids]


def _both_ways(data: GraphData) -> tuple[ndarray, ndarray]:
    edges = data.graph.endpoints().numpy(force=True)
    return edges.ravel(), edges[::-1].ravel()
