"""Sites on a surface. A kernel lies in the tangent plane, upright as seen from outside."""

import math
from copy import copy
from functools import cached_property
from typing import Self

import numpy
from numpy import ndarray

from graphnn.graph.meshes import triangles
from graphnn.graph.meshes.level import (
    REACH,
    Level,
    centred,
    covering_size,
    fitted_image,
    kernel_offsets,
)
from graphnn.graph.meshes.triangles import Read, Triangles
from graphnn.graph.structured.grid import Size
from graphnn.graph.structured.resampling import Scaling
from graphnn.graph.structured.stencils import Sliding

_LYING = 0.7  # the part of the mean normal's direction along z, from which y is up instead
_OPEN = 0.3  # the length of the mean normal, below which a surface has no front
_OWN = 0.5  # in spacings: how far beyond the boundary its sites stand for the signal
_FITTED = 12  # neighbours, for a normal


class Surface(Level):
    """`basis` has three rows: towards the viewer, to the right, and up."""

    def __init__(self, points: ndarray, normals: ndarray, basis: ndarray) -> None:
        super().__init__()
        self.points, self.normals, self.basis = points, normals, basis

    @staticmethod
    def of(points: ndarray, faces: ndarray | None, spacing: float | None) -> "Surface":
        normals = _fitted_normals(points) if faces is None else _normals_of_faces(points, faces)
        # They point outwards; or on an open, flat surface, along an axis and not against it.
        outwards = (normals * (points - points.mean(0))).sum(1).mean() / points.std(0).max()
        mean = normals.mean(0)
        normals *= numpy.sign(outwards if abs(outwards) > 0.05 else mean[abs(mean).argmax()]) or 1
        level = Surface(points, normals, basis_for(normals))
        if faces is not None:
            level.triangles = Triangles(points, faces)
        return level.measured(spacing)

    def measured(self, spacing: float | None) -> Self:
        flat = self.flat()
        self.size, step = fitted_image(flat, self.triangles.spacing(), self.triangles.areas.sum())
        if spacing is not None:
            self.size, step = covering_size(flat, spacing), spacing
        self.spacing, self.middle = numpy.full(2, step), centred(flat)
        return self

    @cached_property
    def triangles(self) -> Triangles:
        return triangles.on_surface(self.points, self.normals)

    @property
    def chart(self) -> ndarray:  # type: ignore[override]
        return (self.flat() - self.middle) / self.spacing + (numpy.array(self.size) - 1) / 2

    def flat(self) -> ndarray:
        """[N, 2]: down and across, as the viewer sees the sites."""
        return self.points @ numpy.stack([-self.basis[2], self.basis[1]], axis=1)

    def coarser(self, size: Size, stride: tuple[float, ...], offsets: Size) -> "Surface":
        if min(stride) < 1:
            raise ValueError(
                "on a surface, a signal returns only to a mesh that it came from; "
                "upsample by a scale_factor, or to the size of an earlier signal"
            )
        shift = offsets + (numpy.multiply(size, stride) - self.size) / 2
        spacing, middle = self.spacing * stride, self.middle + shift * self.spacing
        level = copy(self) if max(stride) == 1 else self._thinned(size, spacing, middle)
        level.size, level.spacing, level.middle = size, spacing, middle
        return level

    def window(self, target: "Surface", rule: Sliding, rows: slice) -> Read:
        """A target lies in the middle of its block, as in the plane."""
        middle = rule.offsets(self.size, target.size) + (numpy.array(rule.stride) - 1) / 2
        offsets = (kernel_offsets(rule) - rule.before - middle) * self.spacing
        reach = _OWN if rule.padding_mode == "zeros" else math.inf
        return self._around(target, rows, offsets, reach)

    def transposed(self, target: "Surface", rule: Sliding, size: Size, rows: slice) -> Read:
        """Every entry reaches every site, with the share that it has on a grid."""
        offsets = kernel_offsets(rule)
        found = self._around(target, rows, (offsets[-1] / 2 - offsets) * target.spacing, REACH)
        return Read(found.sites, found.weights / math.prod(rule.stride))

    def resized(self, target: "Surface", rule: Scaling, rows: slice) -> Read:
        if rule.mode == "nails":
            raise ValueError("a bed of nails needs a grid or a mesh in the plane")
        ratios = target.spacing / self.spacing if rule.mode == "area" else numpy.ones(2)
        offsets = numpy.indices([max(round(ratio), 1) for ratio in ratios]).reshape(2, -1).T
        return self._around(target, rows, (offsets - offsets[-1] / 2) * self.spacing, math.inf)

    def at_pixels(self, pixels: ndarray) -> Read:
        """Each takes the nearest site in the view."""
        distances, sites = triangles.tree_of(self.chart).query(pixels)
        return Read.of(numpy.where(distances <= 2 * REACH, sites, -1))

    def frames(self, rows: slice) -> ndarray:
        """[rows, 2, 3]: the unit vectors down and across. At a pole, any will do."""
        normals = self.normals[rows]
        across = numpy.cross(self.basis[2], normals)
        across[numpy.linalg.norm(across, axis=1) < 1e-9] = self.basis[1]
        across = unit(across)
        return numpy.stack([numpy.cross(across, normals), across], axis=1)

    def moved(self, points: ndarray, normals: ndarray, steps: ndarray) -> tuple[ndarray, ndarray]:
        """The places that tangent `steps` lead to, and the normals along which they are sought."""
        return points + steps, numpy.broadcast_to(normals, steps.shape)

    def _around(self, target: "Surface", rows: slice, offsets: ndarray, reach: float) -> Read:
        points, count = target.points[rows], len(offsets)
        steps = offsets @ target.frames(rows)
        places, normals = self.moved(points[:, None], target.normals[rows, None], steps)
        anchors = self.triangles.nearest(points).repeat(count)
        flat = places.reshape(-1, 3), normals.reshape(-1, 3)
        found = self.triangles.read(*flat, anchors, reach * self.spacing.max())
        return Read(*(part.reshape(len(points), count, 3) for part in found))

    def _thinned(self, size: Size, spacing: ndarray, middle: ndarray) -> "Surface":
        """One site from each cube, and from each side of a thin sheet: that nearest its middle."""
        places = (self.points - self.points.min(0)) / spacing.prod() ** 0.5
        facing = abs(self.normals).argmax(1)
        sides = self.normals[numpy.arange(len(places)), facing] > 0
        cubes = numpy.column_stack([places.astype(numpy.int64), sides])
        order = numpy.square(places % 1 - 0.5).sum(1).argsort(kind="stable")
        kept = order[numpy.unique(cubes[order], axis=0, return_index=True)[1]]
        return Surface(self.points[kept], self.normals[kept], self.basis)


def unit(vectors: ndarray) -> ndarray:
    return vectors / numpy.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


def basis_for(normals: ndarray) -> ndarray:
    """The viewer faces what there is of the surface. z is up, unless it faces that way."""
    front = normals.mean(0)
    front = unit(front) if numpy.linalg.norm(front) > _OPEN else numpy.eye(3)[0]
    right = unit(numpy.cross(numpy.eye(3)[1 if abs(front[2]) > _LYING else 2], front))
    return numpy.stack([front, right, numpy.cross(front, right)])


def _normals_of_faces(points: ndarray, faces: ndarray) -> ndarray:
    """Files differ in their winding, so only each face's plane counts."""
    a, b, c = points[faces.T]
    own = numpy.cross(b - a, c - a)
    moments = numpy.zeros((len(points), 3, 3))
    numpy.add.at(moments, faces, (unit(own)[:, :, None] * own[:, None])[:, None])
    edges = numpy.stack([faces.ravel(), numpy.roll(faces, 1, axis=1).ravel()])
    return _agreeing(numpy.linalg.eigh(moments)[1][:, :, 2], edges, points)


def _fitted_normals(points: ndarray) -> ndarray:
    near = triangles.neighbours(triangles.tree_of(points), _FITTED)[1]
    around = points[near] - points[near].mean(1, keepdims=True)
    edges = numpy.stack([numpy.arange(len(points)).repeat(near.shape[1]), near.ravel()])
    return _agreeing(numpy.linalg.eigh(around.mT @ around)[1][:, :, 0], edges, points)


def _agreeing(normals: ndarray, edges: ndarray, points: ndarray) -> ndarray:
    """Each turned to agree with the last, along the flattest ways (Hoppe et al., 1992)."""
    from scipy.sparse import coo_array, csgraph

    count, edges = len(normals), numpy.unique(numpy.sort(edges, axis=0), axis=1)
    bends = 2 - abs((normals[edges[0]] * normals[edges[1]]).sum(1))
    # A further root leads to the outermost site of each part, whose normal points outwards.
    ways = points - points.mean(0)
    lengths = numpy.linalg.norm(ways, axis=1)
    costs = numpy.append(bends, 4 - lengths / lengths.max())
    edges = numpy.hstack([edges, [numpy.full(count, count), numpy.arange(count)]])
    tree = csgraph.minimum_spanning_tree(coo_array((costs, tuple(edges)), (count + 1,) * 2))
    parents = csgraph.breadth_first_order(tree, count, directed=False)[1][:count]
    guides = numpy.where((parents == count)[:, None], ways, normals[parents.clip(max=count - 1)])
    signs = numpy.append(numpy.where((normals * guides).sum(1) < 0, -1, 1), 1)
    parents = numpy.append(parents, count)
    while (parents != count).any():  # each round doubles the distance
        signs, parents = signs * signs[parents], parents[parents]
    return normals * signs[:count, None]
