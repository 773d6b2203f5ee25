"""Sites at scattered points."""

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from graphnn.graph.checks import as_count
from graphnn.graph.graph import Graph
from graphnn.graph.meshes.level import Level
from graphnn.graph.meshes.plane import Plane
from graphnn.graph.meshes.sphere import Sphere, spiral
from graphnn.graph.meshes.surface import Surface
from graphnn.graph.structured.bands import Device, as_device
from graphnn.graph.structured.grid import Size
from graphnn.graph.structured.sites import Sites
from graphnn.runtime.modes import outside_modes

if TYPE_CHECKING:
    from graphnn.ops.sites.signal import Signal

_MOST_CORNERS, _MOST_PIXELS = 32, 1 << 30


class Mesh(Sites):
    """Sites in the plane or on a surface, on which layers for images run as they do on a `Grid`.

    A kernel's entries are `spacing` apart, and each reads the signal at its place by linear
    interpolation. On a surface a kernel is upright as seen from outside, with z as north.

    Args:
        points: [N, 2], in a `Grid`'s order of axes; or [N, 3].
        faces: [F, corners], or lists of any lengths, with the ids of each face's points. By
            default, triangles between near points.
        spacing: by default that of a grid which is as dense as most of the points.
        device: by default that of `points`.
    """

    keeps_rows, wrap = True, (False, False)

    def __init__(
        self, points: Any, faces: Any = None, spacing: float | None = None, device: Device = None
    ) -> None:
        self._device = as_device(device or (points.device if isinstance(points, Tensor) else None))
        if spacing is not None and not 0 < spacing < math.inf:
            raise ValueError(f"spacing must be a number above 0, not {spacing}")
        with outside_modes():
            places = _checked_points(points)
            corners = None if faces is None else _checked_faces(faces, len(places))
            if places.shape[1] == 2:
                level: Level = Plane.of(places, corners, spacing)
            else:
                given = places, corners, spacing
                level = Plane.level_with(*given) or Sphere.through(*given) or Surface.of(*given)
        if math.prod(level.size) > _MOST_PIXELS:
            raise ValueError(
                f"the points span {level.size} pixels at a spacing of {level.spacing.min():.3g}; "
                "look for a stray point, or pass a wider spacing"
            )
        self._levels: tuple[Level, ...] = (level,)

    @staticmethod
    def sphere(num_sites: int, device: Device = None) -> "Mesh":
        """So many sites, spread evenly over the unit sphere from north to south."""
        if as_count(num_sites, "sites") < 12:
            raise ValueError(f"a sphere needs 12 sites or more, not {num_sites}")
        return Mesh(spiral(num_sites), device=device)

    @property
    def size(self) -> Size:
        """That of the image which it stands for, and so that in a `Signal`'s shape."""
        return self.level.size

    @property
    def points(self) -> Tensor:
        """A copy of the sites' coordinates, in float64."""
        return torch.tensor(self.level.points, device=self._device)

    @property
    def spacing(self) -> tuple[float, ...]:
        """Between a kernel's rows, and between its columns, in the points' unit."""
        return tuple(self.level.spacing.tolist())

    @property
    def num_sites(self) -> int:
        return len(self.level.points)

    def from_image(self, images: Tensor) -> "Signal":
        """`images` [B, C, H, W] of any size, read at the sites. The way back is `Signal.image`.

        They cover the points' box; on a whole sphere they are equirectangular.
        """
        if images.dim() != 4 or not images.is_floating_point():
            raise ValueError(
                f"images are floats [B, C, H, W], not {images.dtype} {[*images.shape]}"
            )
        size, level = self.size, self.level
        if images.shape[2] > 1.5 * size[0] and images.shape[3] > 1.5 * size[1]:
            images = interpolate(images, size, mode="bilinear", antialias=True)
        shares = (level.chart + 0.5) / size
        if level.wraps:
            width = images.shape[3]
            images, shares[:, 1] = (
                pad(images, (1, 1, 0, 0), "circular"),
                (shares[:, 1] * width + 1) / (width + 2),
            )
        places = torch.tensor(2 * shares[:, ::-1] - 1).to(images).expand(len(images), 1, -1, 2)
        return self.signal(grid_sample(images, places, "bilinear", "border", False)[:, :, 0])

    def to(self, device: torch.device | str) -> "Mesh":
        """This mesh on `device`."""
        target = as_device(device)
        return self if target == self._device else self._of(self._levels, target)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mesh):
            return NotImplemented
        if (self.size, self._device, self.spacing) != (other.size, other._device, other.spacing):
            return False
        return self.level is other.level or numpy.array_equal(self.level.points, other.level.points)

    def __hash__(self) -> int:
        return hash((self.size, self.num_sites))

    def __repr__(self) -> str:
        return f"Mesh({self.num_sites} sites on a {type(self.level).__name__.lower()}, {self.size})"

    # What follows is for graphnn's operators.

    @property
    def level(self) -> Level:
        return self._levels[-1]

    @property
    def depth(self) -> int:
        return len(self._levels)

    @property
    def dense_size(self) -> Size:
        return (self.num_sites,)

    def version_of(self, build: Callable[..., Graph]) -> Callable[..., Any]:
        from graphnn.graph.meshes.readings import VERSIONS

        return VERSIONS.get(build, build)

    def finer(self, size: Size) -> "Mesh | None":
        """The nearest mesh of this size among those that this one was made from."""
        for count in range(len(self._levels), 0, -1):
            if self._levels[count - 1].size == size:
                return (
                    self
                    if count == len(self._levels)
                    else self._of(self._levels[:count], self._device)
                )
        return None

    def refined_by(self, factors: tuple[float, ...]) -> "Mesh | None":
        """The latest one that is so much finer, and of about that size. A lattice keeps torch's."""
        if self._levels[0].is_lattice or max(factors) <= 1:
            return None
        for level in reversed(self._levels):
            is_near = abs(numpy.multiply(self.size, factors) - level.size) < factors
            if is_near.all() and numpy.allclose(level.spacing * factors, self.spacing, atol=0):
                return self.finer(level.size)
        return None

    def coarser(self, size: Size, stride: tuple[float, ...], offsets: Size = (0, 0)) -> "Mesh":
        """Made once. A level keeps only those made from it, so there is no cycle."""
        name: Hashable = "coarser", size, stride, offsets
        level = self.level.derive(name, lambda: self.level.coarser(size, stride, offsets))
        return self._of((*self._levels, level), self._device)

    @staticmethod
    def _of(levels: tuple[Level, ...], device: torch.device) -> "Mesh":
        mesh = Mesh.__new__(Mesh)
        mesh._levels, mesh._device = levels, device
        return mesh


def _as_array(values: Any) -> numpy.ndarray:
    if isinstance(values, Tensor):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return numpy.asarray(values)


def _checked_points(points: Any) -> numpy.ndarray:
    places = numpy.array(_as_array(points), numpy.float64)
    if places.ndim != 2 or places.shape[1] not in (2, 3) or len(places) < places.shape[1] + 1:
        raise ValueError(
            f"points must be [N, 2] or [N, 3], with N above that, not {[*places.shape]}"
        )
    if not (is_finite := numpy.isfinite(places).all(1)).all():
        raise ValueError(f"point {is_finite.argmin()} is {places[is_finite.argmin()].tolist()}")
    order = numpy.lexsort(places.T)
    if (is_repeat := (places[order[1:]] == places[order[:-1]]).all(1)).any():
        first, second = order[is_repeat.argmax() :][:2]
        raise ValueError(f"points {first} and {second} are the same; merge them, as with unique")
    return places


def _checked_faces(faces: Any, count: int) -> numpy.ndarray:
    """As triangles [F, 3], each a fan from the first corner of its face."""
    if isinstance(faces, list | tuple) and len(lengths := {len(face) for face in faces}) > 1:
        alike = ([face for face in faces if len(face) == length] for length in lengths)
        return numpy.concatenate([_checked_faces(each, count) for each in alike])
    corners = _as_array(faces)
    if corners.ndim != 2 or not 3 <= corners.shape[1] <= _MOST_CORNERS:
        raise ValueError(
            f"faces must be [F, corners], with 3 to {_MOST_CORNERS} corners, not {[*corners.shape]}"
        )
    if corners.dtype.kind not in "iu":
        raise TypeError(f"faces must be integers, not {corners.dtype}")
    if not len(corners) or corners.min() < 0 or corners.max() >= count:
        raise ValueError(f"faces must hold ids from 0 to {count - 1}")
    fans = [corners[:, [0, at, at + 1]] for at in range(1, corners.shape[1] - 1)]
    return numpy.concatenate(fans).astype(numpy.int64)
