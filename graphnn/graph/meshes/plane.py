"""Sites in the plane: an image whose pixels need not be where they belong, or all be there."""

import math
from functools import cached_property
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch.nn.functional import pad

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
from graphnn.graph.structured.grid import Grid, Size
from graphnn.graph.structured.resampling import AXES_OF_MODE, Interpolation, Scaling, adaptive
from graphnn.graph.structured.stencils import Sliding

_ON_LATTICE = 1e-2  # of a step, which leaves room for points in float32
_SPARSEST_LATTICE = 4  # pixels for each site
_AROUND = numpy.array([(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b])
_UPRIGHT, _FROM_ABOVE = numpy.eye(2), numpy.array([(0.0, -1, 0), (1, 0, 0)])  # down, and across


class Plane(Level):
    """`origin` is the point of pixel (0, 0). Coarser levels have whole pixels, and so blur less."""

    def __init__(
        self,
        chart: ndarray,
        size: Size,
        origin: ndarray,
        spacing: ndarray,
        axes: ndarray = _UPRIGHT,
    ) -> None:
        super().__init__()
        self.chart, self.size, self.origin, self.spacing = chart, size, origin, spacing
        self.axes, self.is_lattice = axes, chart.dtype.kind == "i"
        self.points = origin + (chart * spacing) @ axes

    @staticmethod
    def level_with(points: ndarray, faces: ndarray | None, spacing: float | None) -> "Plane | None":
        """For points [N, 3] of one height, as files store a flat mesh, seen from above."""
        if numpy.ptp(points[:, 2]) > 1e-9 * numpy.ptp(points, axis=0).max():
            return None
        level = Plane.of(points @ _FROM_ABOVE.T, faces, spacing)
        level.origin = numpy.append((level.origin @ _FROM_ABOVE)[:2], points[0, 2])
        level.points, level.axes = points, _FROM_ABOVE
        return level

    @staticmethod
    def of(points: ndarray, faces: ndarray | None, spacing: float | None) -> "Plane":
        least, steps = points.min(0), _lattice_steps(points)
        if steps is not None and (spacing is None or numpy.allclose(steps, spacing)):
            chart = ((points - least) / steps).round().astype(numpy.int64)
            level = Plane(chart, tuple((chart.max(0) + 1).tolist()), least, steps)
        else:
            flat = _in_space((points - least) / (unit := numpy.ptp(points, axis=0).max()))
            found = triangles.in_plane(flat) if faces is None else Triangles(flat, faces)
            size, step = fitted_image(points, found.spacing() * unit, found.areas.sum() * unit**2)
            if spacing is not None:
                size, step = covering_size(points, spacing), spacing
            origin = centred(points) - (numpy.array(size) - 1) / 2 * step
            level, faces = (
                Plane((points - origin) / step, size, origin, numpy.full(2, step)),
                found.faces,
            )
        if faces is not None:
            level.triangles = Triangles(_in_space(level.chart), faces)
        level.points = points
        return level

    @cached_property
    def triangles(self) -> Triangles:
        return triangles.in_plane(_in_space(self.chart))

    def coarser(self, size: Size, stride: tuple[float, ...], offsets: Size) -> "Plane":
        """A stride below 1 makes it finer."""
        block = numpy.indices([math.ceil(1 / step) for step in stride]).reshape(2, -1).T
        firsts = numpy.floor((self._whole_pixels() - offsets) / stride).astype(numpy.int64)
        pixels = (firsts[:, None] + block).reshape(-1, 2).clip(0, numpy.array(size) - 1)
        pixels = _to_the_borders(pixels, size)
        keys = numpy.unique(numpy.ravel_multi_index(tuple(pixels.T), size))
        for _ in range(0 if self.is_lattice else 2):  # scattered points leave pixels out by chance
            keys = _without_holes(keys, size)
        shift = (offsets + (numpy.array(stride) - 1) / 2) * self.spacing
        origin = self.origin + shift @ self.axes
        return Plane(_pixels(keys, size), size, origin, self.spacing * stride, self.axes)

    def window(self, target: "Plane", rule: Sliding, rows: slice) -> Read:
        places = (target.chart[rows] * rule.stride - rule.before)[:, None] + kernel_offsets(rule)
        last = numpy.array(self.size) - 1
        if rule.padding_mode == "circular":
            places = numpy.where(places < -0.5, places + self.size, places)
            places = numpy.where(places > last + 0.5, places - self.size, places)
        elif rule.padding_mode == "reflect":
            places = numpy.where(
                self._has(places)[..., None], places, last - abs(last - abs(places))
            )
        elif rule.padding_mode == "replicate":
            places = numpy.where(self._has(places)[..., None], places, places.clip(0, last))
        anchors = numpy.arange(len(self.chart))[rows, None] if target is self else None
        return self._read(places, anchors, REACH if rule.padding_mode == "zeros" else math.inf)

    def transposed(self, target: "Plane", rule: Sliding, size: Size, rows: slice) -> Read:
        """Which entries reach a site goes by its pixel."""
        own = numpy.minimum(target._whole_pixels()[rows, None], numpy.array(size) - 1)
        fine = own + rule.before - kernel_offsets(rule)
        places, rests = numpy.divmod(fine, rule.stride)
        return self._read(numpy.where(rests.any(2, keepdims=True), -1, places), None, REACH)

    def resized(self, target: "Plane", rule: Scaling, rows: slice) -> Read:
        copies, grid = rule.mode not in AXES_OF_MODE, Grid(self.size, device="cpu")
        chart = (target._whole_pixels() if copies else target.chart)[rows]
        by_axis = _AtSites(grid, Grid(target.size, device="cpu"), rule, chart)
        if rule.mode == "area":
            blocks = adaptive(grid, target.size)
            down, across = (blocks.taps(axis).numpy()[chart[:, axis]] for axis in (0, 1))
        else:
            down, across = (by_axis.taps(axis).numpy() for axis in (0, 1))
        places = numpy.stack(numpy.broadcast_arrays(down[:, :, None], across[:, None]), axis=3)
        found = self._read(places.reshape(len(chart), -1, 2), None, math.inf)
        if copies:
            return found
        down, across = (by_axis.neighbours(axis)[1].numpy() for axis in (0, 1))
        shares = (down[:, :, None] * across[:, None]).reshape(len(chart), -1, 1)
        return Read(found.sites, found.weights * shares)

    def at_pixels(self, pixels: ndarray) -> Read:
        return self._read(pixels, None, REACH)

    def _whole_pixels(self) -> ndarray:
        return self.chart.round().astype(numpy.int64).clip(0, numpy.array(self.size) - 1)

    def _has(self, places: ndarray) -> ndarray:
        """Whether they lie in its image, or as far out as a site does."""
        least = numpy.minimum(self.chart.min(0), -0.5)
        most = numpy.maximum(self.chart.max(0), numpy.array(self.size) - 0.5)
        down, across = places[..., 0], places[..., 1]
        return (down >= least[0]) & (down <= most[0]) & (across >= least[1]) & (across <= most[1])

    def _read(self, places: ndarray, anchors: Any, reach: float) -> Read:
        """For places [..., 2]. Many taps share a whole pixel, which is then read once."""
        import pandas

        is_inside = self._has(places)
        if places.dtype.kind == "f":
            own = (
                None if anchors is None else numpy.broadcast_to(anchors, is_inside.shape)[is_inside]
            )
            found = self._between(places[is_inside], own, reach)
            rows = numpy.where(is_inside, is_inside.cumsum().reshape(is_inside.shape) - 1, -1)
        else:
            is_inside &= _is_within(places, self.size)
            rows = numpy.full(is_inside.shape, -1)
            rows[is_inside], keys = pandas.factorize((places @ (self.size[1], 1))[is_inside])
            found = self._at_keys(keys, reach)
        return Read(*(numpy.pad(part, ((0, 1), (0, 0)))[rows] for part in found))

    def _at_keys(self, keys: ndarray, reach: float) -> Read:
        sites = self._keys.get_indexer(keys) if self.is_lattice else numpy.full(len(keys), -1)
        found, is_between = Read.of(sites), sites < 0
        if is_between.any():
            found = Read(*(numpy.pad(part, ((0, 0), (0, 2))) for part in found))
            between = self._between(_pixels(keys[is_between], self.size), None, reach)
            found.sites[is_between], found.weights[is_between] = between
        return found

    def _between(self, places: ndarray, anchors: ndarray | None, reach: float) -> Read:
        normals = numpy.tile([0.0, 0.0, 1.0], (len(places), 1))
        return self.triangles.read(_in_space(places), normals, anchors, reach)

    @cached_property
    def _keys(self) -> Any:
        import pandas

        return pandas.Index(self.chart @ (self.size[1], 1))


class _AtSites(Interpolation):
    """torch's rule, for targets that may lie between the pixels."""

    def __init__(self, source: Grid, target: Grid, rule: Scaling, chart: ndarray) -> None:
        super().__init__(source, target, rule)
        self._chart = torch.from_numpy(chart)

    def _positions(self, axis: int) -> torch.Tensor:
        return self._chart[:, axis, None]


def _in_space(flat: ndarray) -> ndarray:
    return pad(torch.from_numpy(flat).double(), (0, 1)).numpy()


def _pixels(keys: ndarray, size: Size) -> ndarray:
    return numpy.stack(numpy.divmod(keys, size[1]), axis=1)


def _to_the_borders(pixels: ndarray, size: Size) -> ndarray:
    """Wide padding makes an image grow. The outermost rows and columns then repeat."""
    for axis, length in enumerate(size):
        first, last = pixels[:, axis].min(), pixels[:, axis].max()
        for edge, beyond in ((first, range(first)), (last, range(last + 1, length))):
            outermost, step = pixels[pixels[:, axis] == edge], numpy.eye(2, dtype=int)[axis]
            pixels = numpy.vstack([pixels, *(outermost + (at - edge) * step for at in beyond)])
    return pixels


def _without_holes(keys: ndarray, size: Size) -> ndarray:
    """With each pixel that lies between two of them, or between one and the border."""
    if len(keys) == math.prod(size):
        return keys
    pixels, found = _pixels(keys, size), [keys]
    for step in _AROUND:
        between, beyond = pixels + step, pixels + 2 * step
        is_hole = numpy.isin(beyond @ (size[1], 1), keys) | ~_is_within(beyond, size)
        found.append(between[is_hole & _is_within(between, size)] @ (size[1], 1))
    return numpy.unique(numpy.concatenate(found))


def _is_within(pixels: ndarray, size: Size) -> ndarray:
    return ((pixels >= 0) & (pixels < size)).all(-1)


def _lattice_steps(points: ndarray) -> ndarray | None:
    """[2], if the points are most of a lattice along the axes."""
    steps = numpy.zeros(2)
    for axis, values in enumerate((points - points.min(0)).T):
        gaps = numpy.diff(numpy.unique(values))
        if len(gaps := gaps[gaps > 1e-6 * values.max()]):
            steps[axis] = values.max() / round(
                values.max() / numpy.median(gaps[gaps < 1.5 * gaps.min()])
            )
    steps = numpy.where(steps > 0, steps, steps.max() or 1.0)
    places = (points - points.min(0)) / steps
    is_dense = (places.max(0) + 1).prod() <= _SPARSEST_LATTICE * len(points)
    if not is_dense or abs(places - places.round()).max() >= _ON_LATTICE:
        return None
    # In a hexagonal lattice no site has a neighbour along an axis.
    width = round(places[:, 1].max()) + 2
    keys = numpy.unique(places.round() @ (width, 1))
    has_neighbours = numpy.isin(keys + 1, keys).any() or numpy.isin(keys + width, keys).any()
    return steps if has_neighbours and len(keys) == len(points) else None
