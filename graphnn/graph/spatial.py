"""Graphs that join points which lie close together, found with scipy's k-d trees."""

import math
import operator
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph.batching.batch import Batch
from graphnn.graph.checks import MAX_SIZE, as_ids
from graphnn.graph.graph import Graph
from graphnn.runtime.memory import total_memory

_PROBES = 512
_BYTES_PER_EDGE = 40
_ALWAYS_FITS = 1 << 18  # edges; asking for the memory would double the time on a molecule


def knn_graph(points: Tensor, k: int, batch: Any = None, loop: bool = False) -> Graph:
    """An edge into each of `points` [N, D] from its `k` nearest others, nearest first.

    Args:
        batch: a `Batch`, or each point's graph as rising ids [N]. No edge joins two graphs, one
            with too few points is complete, and the result is a `Batch`.
        loop: whether a point counts among its own neighbours.
    """
    if operator.index(k) < 0:
        raise ValueError(f"k must be at least 0, not {k}")
    space = _Space(points, batch)
    count, wanted = len(space.points), min(k + (not loop), space.largest)
    _check_size(count * wanted)
    if not wanted:
        return space.graph(numpy.empty((2, 0), numpy.int64))
    order = space.tree.indices  # neighbours in the tree share their paths through it
    found = numpy.empty((count, wanted), numpy.int64)
    found[order] = space.tree.query(
        space.points[order], [*range(1, wanted + 1)], distance_upper_bound=space.reach,
        workers=torch.get_num_threads(),
    )[1]  # fmt: skip
    targets = numpy.arange(count)[:, None]
    is_self = found == targets
    # Among many points at one place, the point itself may not have been found.
    is_crowded = ~is_self.any(1)
    found[is_crowded, 0], is_self[is_crowded, 0] = targets[is_crowded, 0], True
    is_kept = (found < count) & (loop | ~is_self)
    return space.graph(numpy.stack([found[is_kept], is_kept.nonzero()[0]]))


def radius_graph(points: Tensor, r: float, batch: Any = None, loop: bool = False) -> Graph:
    """An edge each way between all `points` [N, D] that are at most `r` apart, however many.

    `batch` and `loop` are as in `knn_graph`.
    """
    if not r >= 0:
        raise ValueError(f"r must be at least 0, not {r}")
    space = _Space(points, batch)
    count, radius = len(space.points), min(float(r), space.reach)
    most = count * space.largest
    if most > _ALWAYS_FITS and most > _room():
        probes = space.points[:: max(count // _PROBES, 1)]
        _check_size(count * space.tree.query_ball_point(probes, radius, return_length=True).mean())
    pairs = space.tree.query_pairs(radius, output_type="ndarray").T
    loops = numpy.arange(count * loop)[None].repeat(2, 0)
    return space.graph(numpy.hstack([pairs, pairs[::-1], loops]))


class _Space:
    """One tree for all graphs, which an extra coordinate puts further apart than `reach`."""

    def __init__(self, points: Tensor, batch: Any) -> None:
        from scipy.spatial import KDTree

        given = torch.as_tensor(points)
        if given.dim() not in (1, 2) or 0 in given.shape[1:]:
            raise ValueError(f"points must have shape [N, D], not {list(given.shape)}")
        self.device, rows = given.device, given.detach().cpu().double()
        self.points = (rows.unsqueeze(1) if rows.dim() == 1 else rows).numpy()
        if len(faults := (~(abs(self.points) < 1e100)).nonzero()[0]):
            raise ValueError(f"point {faults[0]} is {self.points[faults[0]].tolist()}")
        self.reach = 2 * math.hypot(*numpy.ptp(self.points, axis=0)) + 1 if len(rows) else 1.0
        self.sizes, self.largest = None, len(rows)
        if batch is not None:
            self.sizes = _sizes(batch, len(rows))
            self.largest = max(self.sizes.tolist(), default=0)
            height = torch.repeat_interleave(self.sizes).numpy() * (2 * self.reach)
            self.points = numpy.column_stack([self.points, height])
        self.tree = KDTree(self.points, balanced_tree=False)

    def graph(self, edges: numpy.ndarray) -> Graph:
        graph = Graph(torch.from_numpy(edges).to(self.device), len(self.points))
        return graph if self.sizes is None else Batch(graph, self.sizes)


def _sizes(batch: Any, count: int) -> Tensor:
    if isinstance(batch, Graph):
        sizes = batch.membership().in_degree().cpu()
    else:
        ids = as_ids(batch, "batch").cpu().long()
        if (ids.diff(prepend=ids.new_zeros(1)) < 0).any() or (ids >= MAX_SIZE).any():
            raise ValueError("batch must rise from 0 or more: list the points graph by graph")
        sizes = ids.bincount()
    if sizes.sum() != count:
        raise ValueError(f"batch has {int(sizes.sum())} nodes, but there are {count} points")
    return sizes


def _room() -> int:
    """The most edges that can be built."""
    return min(MAX_SIZE, total_memory(torch.device("cpu")) // _BYTES_PER_EDGE)


def _check_size(edges: float) -> None:
    if edges > (limit := _room()):
        raise ValueError(f"that is about {edges:,.0f} edges, and there is room for {limit:,}")
