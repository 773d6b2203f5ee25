"""Neighbours in few dimensions, from scipy's k-d trees."""

import math
from typing import Any

import numpy
import torch
from numpy import ndarray

_PROBES = 512
_WORTH_A_LOOK = 4096
_FOUND_AT_ONCE = 1 << 22


class Forest:
    """The points [N, D] of graphs with `sizes`, in one tree.

    An extra coordinate puts the graphs further apart than `reach`.
    """

    def __init__(self, points: ndarray, sizes: ndarray, reach: float) -> None:
        from scipy.spatial import KDTree

        if len(sizes) > 1:
            heights = numpy.arange(len(sizes)).repeat(sizes) * (2 * reach)
            points = numpy.column_stack([points, heights])
        self.points, self.reach = points, reach
        self.tree: Any = KDTree(points, balanced_tree=False)

    def nearest(self, wanted: int) -> ndarray:
        """Each point's nearest [N, wanted], by distance and then id. N stands for none."""
        order = self.tree.indices  # neighbours in the tree share their paths through it
        found = numpy.empty((len(order), wanted), numpy.int64)
        found[order] = self._nearest_to(self.points.take(order, 0), wanted, self._spare(wanted))
        return found

    def _spare(self, wanted: int) -> int:
        """One more than the ties that usually follow the last neighbour, as they do on a grid."""
        if len(self.points) < _WORTH_A_LOOK:
            return 1
        probes = self.points[numpy.random.default_rng(0).integers(len(self.points), size=15)]
        distances = self.tree.query(probes, wanted + 24)[0]
        ties = (distances[:, wanted:] == distances[:, wanted - 1 : wanted]).sum(1)
        return int(numpy.median(ties)) + 1

    def _nearest_to(self, places: ndarray, wanted: int, spare: int) -> ndarray:
        """The tree breaks ties as it likes, so `spare` more are fetched to see where they end."""
        rows = max(_FOUND_AT_ONCE // (wanted + spare), 1)
        if len(places) > rows:
            pieces = numpy.split(places, range(rows, len(places), rows))
            return numpy.concatenate([self._nearest_to(piece, wanted, spare) for piece in pieces])
        # Starting a thread takes as long as a few hundred queries.
        workers = min(torch.get_num_threads(), len(places) // 256 + 1)
        distances, ids = self.tree.query(
            places, wanted + spare, distance_upper_bound=self.reach, workers=workers
        )
        is_further = distances[:, 1:] > distances[:, :-1]
        if is_further.all():
            return ids[:, :wanted]
        ranks = numpy.zeros_like(ids)
        is_further.cumsum(1, out=ranks[:, 1:])
        ids = numpy.sort(ranks << 32 | ids)[:, :wanted] & 0xFFFFFFFF
        last = distances[:, wanted - 1]
        is_cut = (last == distances[:, -1]) & (last < math.inf)
        if is_cut.any():
            again, copies = places[is_cut], numpy.arange(is_cut.sum())
            if spare > 1:  # a crowd at one place has one answer
                again, copies = numpy.unique(again, axis=0, return_inverse=True)
            ids[is_cut] = self._nearest_to(again, wanted, 8 * spare)[copies]
        return ids

    def pairs(self, radius: float) -> ndarray:
        """The pairs [2, P] that are at most `radius` apart, each once."""
        return self.tree.query_pairs(radius, output_type="ndarray").T

    def pairs_with(self, other: "Forest", radius: float) -> ndarray:
        """The same, with one of these points and one of `other`'s."""
        found = self.tree.sparse_distance_matrix(other.tree, radius, output_type="ndarray")
        return numpy.stack([found["i"], found["j"]])

    def estimate_pairs(self, other: "Forest", radius: float) -> float:
        """About how many `pairs_with` would give, from a few of `other`'s points."""
        probes = other.points[:: max(len(other.points) // _PROBES, 1)]
        counts = self.tree.query_ball_point(probes, radius, return_length=True)
        return len(other.points) * counts.mean()


def diameter(points: ndarray) -> float:
    """More than any distance between `points`."""
    return 2 * math.sqrt(points.shape[1]) * float(numpy.ptp(points)) + 1 if len(points) else 1.0
