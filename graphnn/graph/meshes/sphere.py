"""Sites on a sphere, or on a patch of one. Coarser levels are rings of latitude."""

import math
from functools import cached_property

import numpy
from numpy import ndarray

from graphnn.graph.meshes import triangles
from graphnn.graph.meshes.level import REACH
from graphnn.graph.meshes.surface import Surface, basis_for, unit
from graphnn.graph.meshes.triangles import Read, Triangles
from graphnn.graph.structured.grid import Size

_ROUND, _FLATTEST = 1e-4, 100  # of the radius; that radius over the points' extent
_NEARLY = 0.02  # of the radius, for a whole sphere such as the Earth
_BAND = 1.15
"""Rings whose lengths are this near share their longitudes, so that kernels land on sites."""
_WHOLE = 0.5  # the length of the mean normal of a hemisphere


class Sphere(Surface):
    """The image of a whole sphere is equirectangular, and that of a patch keeps areas."""

    def __init__(
        self, normals: ndarray, centre: ndarray, radius: float, basis: ndarray, wraps: bool
    ) -> None:
        super().__init__(centre + radius * normals, normals, basis)
        self.centre, self.radius, self.wraps = centre, radius, wraps

    @staticmethod
    def through(points: ndarray, faces: ndarray | None, spacing: float | None) -> "Sphere | None":
        """None unless the points lie on a sphere."""
        mean, extent = points.mean(0), numpy.ptp(points, axis=0).max()
        own = (points - mean) / extent
        terms = numpy.column_stack([2 * own, numpy.ones(len(own))])
        centre = mean + extent * numpy.linalg.lstsq(terms, numpy.square(own).sum(1))[0][:3]
        radii = numpy.linalg.norm(points - centre, axis=1)
        radius = float(radii.mean())
        normals = unit(points - centre)
        wraps = bool(numpy.linalg.norm(normals.mean(0)) < _WHOLE + 0.05)
        room = _NEARLY * radius if wraps else _ROUND * min(radius, 10 * extent)
        if numpy.ptp(radii) > room or radius > _FLATTEST * extent:
            return None
        level = Sphere(normals, centre, radius, numpy.eye(3) if wraps else _facing(normals), wraps)
        if faces is not None:
            level.triangles = Triangles(level.points, faces)
        level.measured(spacing)
        if wraps:
            level.spacing = numpy.full(2, spacing or level.triangles.spacing())
            height = max(round(math.pi * radius / level.spacing[0]), 1)
            level.size, level.middle = (height, 2 * height), numpy.zeros(2)
        level.points = points
        return level

    @cached_property
    def triangles(self) -> Triangles:
        places = self.centre + self.radius * self.normals
        found = Triangles(places, triangles.on_sphere(self.normals).faces)
        found.has_chinks = True
        return found

    @property
    def chart(self) -> ndarray:  # type: ignore[override]
        if not self.wraps:
            return super().chart
        south, east = self._angles()
        shares = numpy.stack([south / math.pi, east / (2 * math.pi)], axis=1)
        return (shares + 0.5) * self.size - 0.5

    def flat(self) -> ndarray:
        south, east = self._angles()
        return self.radius * numpy.stack([south, east * numpy.cos(south)], axis=1)

    def at_pixels(self, pixels: ndarray) -> Read:
        if self.wraps:
            south, east = (((pixels + 0.5) / self.size - 0.5) * (math.pi, 2 * math.pi)).T
        else:
            flat = (pixels - (numpy.array(self.size) - 1) / 2) * self.spacing + self.middle
            south, east = flat[:, 0] / self.radius, flat[:, 1] / self.radius
            east = east / numpy.cos(south).clip(1e-9)
        normals = directions(south, east) @ self.basis
        places = self.centre + self.radius * normals
        sites, weights = self.triangles.read(places, normals, None, REACH * self.spacing.max())
        is_near_side = numpy.vecdot(self.normals[sites[:, 0]], normals) > 0.5
        return Read(sites, weights * is_near_side[:, None])

    def moved(self, points: ndarray, normals: ndarray, steps: ndarray) -> tuple[ndarray, ndarray]:
        """Along great circles."""
        angles = numpy.linalg.norm(steps, axis=-1, keepdims=True) / self.radius
        normals = normals * numpy.cos(angles) + unit(steps) * numpy.sin(angles)
        return self.centre + self.radius * normals, normals

    def _angles(self) -> tuple[ndarray, ndarray]:
        front, right, up = self.basis @ self.normals.T
        return -numpy.arcsin(up.clip(-1, 1)), numpy.arctan2(right, front)

    def _thinned(self, size: Size, spacing: ndarray, middle: ndarray) -> "Sphere":
        """The sites of the rings that are nearest to one of these."""
        (down, across), (south, east) = spacing / self.radius, self._angles()
        height, middle = size[0], middle / self.radius
        if self.wraps:
            height, middle = max(round(math.pi / down), 1), numpy.zeros(2)
            down = math.pi / height
        rows = ((south - middle[0]) / down + (height - 1) / 2).round().clip(0, height - 1)
        south = (middle[0] + (rows - (height - 1) / 2) * down).clip(-math.pi / 2, math.pi / 2)
        shrinking = numpy.cos(south).clip(across / math.pi / 2)
        shrinking = _BAND ** (numpy.log(shrinking) / math.log(_BAND)).round()
        if self.wraps:
            counts = (2 * math.pi * shrinking / across).round()
            east = ((east / (2 * math.pi) * counts).round() % counts) * 2 * math.pi / counts
        else:
            columns = (east * shrinking - middle[1]) / across + (size[1] - 1) / 2
            columns = columns.round().clip(0, size[1] - 1) - (size[1] - 1) / 2
            east = (middle[1] + columns * across) / shrinking
        kept = numpy.unique(south + 1j * east)
        normals = directions(kept.real, kept.imag) @ self.basis
        return Sphere(normals, self.centre, self.radius, self.basis, self.wraps)


def _facing(normals: ndarray) -> ndarray:
    """The basis of a patch. z is north, unless the patch has a pole in it."""
    front = unit(normals.mean(0))
    if abs(front[2]) >= (normals @ front).min():
        return basis_for(normals)
    front = unit(front * (1, 1, 0))
    return numpy.stack([front, numpy.cross((0, 0, 1), front), numpy.eye(3)[2]])


def directions(south: ndarray, east: ndarray) -> ndarray:
    """Unit vectors [N, 3], for angles from the equator and from the x axis."""
    flat = numpy.cos(south)
    return numpy.stack([flat * numpy.cos(east), flat * numpy.sin(east), -numpy.sin(south)], axis=1)


def spiral(count: int) -> ndarray:
    """Fibonacci's lattice [count, 3], in which each point has the same area."""
    steps = numpy.arange(count)
    return directions(numpy.arcsin((2 * steps + 1) / count - 1), steps * math.pi * (3 - 5**0.5))
