"""Triangles between points, and the linear interpolation within them."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy
import torch
from numpy import ndarray

from graphnn.graph.csr import sort_by_row
from graphnn.runtime.interrupts import import_whole

_NEAR, _LONGEST = 6, 3.0  # an edge over so many times the distance to that neighbour spans a gap
_THIN = 0.6
_FAN = 32
_OPEN = 0.8 * numpy.pi  # a place with no site within so wide an angle is outside
_TYPICAL = 8  # times the median area
_NEGLIGIBLE = 1e-7


class Read(NamedTuple):
    """A value is the sum over the last axis of `weights` times the signal at `sites`."""

    sites: ndarray
    weights: ndarray

    @staticmethod
    def of(sites: ndarray) -> "Read":
        """From one site each, or none for -1."""
        return Read(sites.clip(0)[..., None], (sites >= 0)[..., None].astype(float))


class Triangles:
    """`faces` [F, 3] between `points` [N, 3]. They may overlap, and may be wound either way."""

    has_chinks = False
    """Whether some may be missing by chance, so that no boundary lies between near points."""

    def __init__(self, points: ndarray, faces: ndarray, tree: Any = None) -> None:
        self.points = numpy.ascontiguousarray(points, numpy.float64)
        a, b, c = self.points[faces.T]
        areas = numpy.linalg.norm(numpy.cross(b - a, c - a), axis=1) / 2
        is_flat = areas <= 1e-12 * numpy.square(b - a).sum(1)
        self.faces, self.areas = faces[~is_flat], areas[~is_flat]
        if tree is not None:
            self.tree = tree

    @cached_property
    def tree(self) -> Any:
        return tree_of(self.points)

    def spacing(self) -> float:
        """That of a square lattice which is as dense as most of these points."""
        if not len(self.areas):
            raise ValueError("the points of a mesh must not lie on one line")
        is_typical = self.areas <= _TYPICAL * numpy.median(self.areas)
        return float(2 * self.areas[is_typical].mean()) ** 0.5

    def nearest(self, queries: ndarray) -> ndarray:
        """Among the corners, if there are any."""
        tree, sites = self._joined
        return sites[tree.query(queries, workers=torch.get_num_threads())[1]]

    @cached_property
    def _joined(self) -> tuple[Any, ndarray]:
        sites = numpy.flatnonzero(numpy.bincount(self.faces.ravel()))
        if len(sites) in (0, len(self.points)):
            return self.tree, numpy.arange(len(self.points))
        return tree_of(self.points[sites]), sites

    def read(
        self, queries: ndarray, normals: ndarray, anchors: ndarray | None, reach: float
    ) -> Read:
        """[Q, 3], for `queries` near their `anchors`. Those beyond `reach` read nothing."""
        found, misses = self._walk(
            queries, normals, self.nearest(queries) if anchors is None else anchors
        )
        if anchors is not None and len(again := numpy.flatnonzero(misses)):  # a gap may lie between
            starts = self.nearest(queries[again])
            (found.sites[again], found.weights[again]), misses[again] = self._walk(
                queries[again], normals[again], starts
            )
        if self.has_chinks and len(again := numpy.flatnonzero(misses > reach)):
            misses[again[self._is_enclosed(queries[again], normals[again])]] = 0
        found.weights[(found.weights < _NEGLIGIBLE) | ~(misses <= reach)[:, None]] = 0
        return Read(found.sites, found.weights / found.weights.sum(1, keepdims=True).clip(0.5))

    def _is_enclosed(self, queries: ndarray, normals: ndarray) -> ndarray:
        near = self.tree.query(queries, [*range(1, min(_FAN, self.tree.n) + 1)])[1]
        ways = self.points[near] - queries[:, None]
        across = numpy.cross(normals, ways[:, 0])
        along = numpy.cross(across, normals)
        angles = numpy.sort(numpy.arctan2(*(numpy.matvec(ways, axis) for axis in (across, along))))
        return numpy.diff(angles, append=angles[:, :1] + 2 * numpy.pi).max(1) < _OPEN

    def _walk(self, queries: ndarray, normals: ndarray, anchors: ndarray) -> tuple[Read, ndarray]:
        kernels, count = import_whole("graphnn.graph.meshes.cpu"), len(queries)
        sites, weights = numpy.empty((count, 3), numpy.int32), numpy.empty((count, 3))
        misses = numpy.empty(count)
        given = [
            *(_tensor(rows, numpy.float64) for rows in (queries, normals)),
            _tensor(anchors, numpy.int64),
        ]
        own = torch.from_numpy(self.points), *self._corners
        outputs = map(torch.from_numpy, (sites, weights, misses))
        kernels.locate((), -(-count // kernels.TASK_POINTS), *given, count, *own, *outputs)
        return Read(sites, weights), misses

    @cached_property
    def _corners(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each site's triangles start, and the other two corners of each."""
        corners = _tensor(self.faces.ravel(), numpy.int32)
        starts, _, places = sort_by_row(torch.stack([corners, corners]), 1, len(self.points))
        face, corner = numpy.divmod(places.numpy()[:, None], 3)
        return starts, _tensor(self.faces[face, (corner + numpy.arange(1, 3)) % 3], numpy.int32)


def tree_of(points: ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False)


def in_plane(points: ndarray) -> Triangles:
    """Delaunay's, for points [N, 3] whose last coordinate is 0."""
    from scipy.spatial import Delaunay, QhullError

    try:
        return _without_gaps(points, Delaunay(points[:, :2]).simplices)
    except QhullError:  # a coarse mesh may be one row of sites
        return _without_gaps(points, numpy.zeros((0, 3), int))


def on_sphere(points: ndarray) -> Triangles:
    """The same for unit vectors, whose hull it is. The centre closes that of a patch."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        faces = ConvexHull(numpy.vstack([points, numpy.zeros(3)])).simplices
    except QhullError:
        faces = numpy.zeros((0, 3), int)
    return _without_gaps(points, faces[(faces < len(points)).all(1)])


def on_surface(points: ndarray, normals: ndarray) -> Triangles:
    """Delaunay's around each point, in its own tangent plane."""
    kernels, tree, count = import_whole("graphnn.graph.meshes.cpu"), tree_of(points), len(points)
    near = neighbours(tree, _FAN)[1]
    # Those on another sheet of the surface stand in no triangle.
    own = numpy.arange(count)[:, None]
    near = numpy.where((normals[near] * normals[:, None]).sum(2) > 0, near, near[:, :1])
    thirds = numpy.empty(near.shape, numpy.int64)
    given = (
        _tensor(points, numpy.float64),
        _tensor(normals, numpy.float64),
        _tensor(near, numpy.int64),
    )
    kernels.fans(
        (), -(-count // kernels.TASK_POINTS), *given, count, near.shape[1], torch.from_numpy(thirds)
    )
    faces = numpy.stack(numpy.broadcast_arrays(own, near, thirds), axis=2)[thirds >= 0]
    found = _without_gaps(points, _distinct(numpy.sort(faces, axis=1)), tree)
    found.has_chinks = True
    return found


def neighbours(tree: Any, count: int) -> tuple[ndarray, ndarray]:
    """The distances and the ids [N, at most `count`] of each point's nearest others."""
    ranks = [*range(2, min(count + 1, tree.n) + 1)] or [1]
    return tree.query(tree.data, ranks, workers=torch.get_num_threads())


def _without_gaps(points: ndarray, faces: ndarray, tree: Any = None) -> Triangles:
    """Less those that bridge a hole or a bay."""
    tree = tree or tree_of(points)
    local = neighbours(tree, _NEAR)[0][:, -1]
    sides = points[faces] - points[numpy.roll(faces, 1, axis=1)]
    is_long = numpy.linalg.norm(sides, axis=2).max(1) > _LONGEST * local[faces].max(1)
    # Behind the rim of a hole lie other points. On a survey line, or near a pole, all are on a rim.
    rim, share = numpy.unique(faces[is_long]), numpy.zeros(len(points))
    near = tree.query(points[rim], [*range(1, min(_FAN, tree.n) + 1)])[1]
    share[rim] = numpy.isin(near, rim).mean(1)
    return Triangles(points, faces[~is_long | (share[faces].mean(1) > _THIN)], tree)


def _distinct(rows: ndarray) -> ndarray:
    import pandas

    return pandas.DataFrame(rows).drop_duplicates().to_numpy()


def _tensor(values: ndarray, dtype: Any) -> torch.Tensor:
    return torch.from_numpy(numpy.require(values, dtype, ["C", "W"]))
