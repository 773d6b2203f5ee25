"""The sites of a mesh at one resolution, whatever they lie on."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy
from numpy import ndarray

from graphnn.graph.forms import KeepsForms
from graphnn.graph.meshes.triangles import Read, Triangles
from graphnn.graph.structured.grid import Size
from graphnn.graph.structured.resampling import Scaling
from graphnn.graph.structured.stencils import Sliding

REACH = 0.9
"""In spacings. A place that is so near the boundary reads the value there."""
_FULL, _EVEN = 0.85, 0.15  # of a rectangle; between two estimates of the spacing


class Level(KeepsForms, ABC):
    """It stands for an image of `size`, whose pixels are `spacing` [2] apart.

    A method that reads gives [targets, taps, n], for some `rows` of the `target`'s sites.
    """

    size: Size
    spacing: ndarray
    points: ndarray
    """[N, 2] or [N, 3]"""
    chart: ndarray
    """[N, 2]: where the sites lie in that image, in pixels."""
    wraps = is_lattice = False

    def __init__(self) -> None:
        self._forms = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_forms": {}}

    @cached_property
    @abstractmethod
    def triangles(self) -> Triangles: ...

    @abstractmethod
    def coarser(self, size: Size, stride: tuple[float, ...], offsets: Size) -> "Level":
        """Its pixel 0 stands for a block of `stride` pixels, from `offsets` on."""

    @abstractmethod
    def window(self, target: Any, rule: Sliding, rows: slice) -> Read:
        """What each entry of a kernel reads."""

    @abstractmethod
    def transposed(self, target: Any, rule: Sliding, size: Size, rows: slice) -> Read:
        """The same for a transposed convolution, to a `target` of about that `size`."""

    @abstractmethod
    def resized(self, target: Any, rule: Scaling, rows: slice) -> Read:
        """What an interpolation reads."""

    @abstractmethod
    def at_pixels(self, pixels: ndarray) -> Read:
        """[Q, n], for whole pixels [Q, 2] of its image."""


def kernel_offsets(rule: Sliding) -> ndarray:
    """[taps, 2], in row-major order from the kernel's first entry."""
    return numpy.indices(rule.kernel_size).reshape(2, -1).T * rule.dilation


def fitted_image(flat: ndarray, spacing: float, area: float) -> tuple[Size, float]:
    """The size and the spacing of the image that points `flat` [N, 2] over an `area` stand for.

    Points that fill a rectangle evenly make as many pixels, which a `Linear` may later count on.
    """
    extent = numpy.ptp(flat, axis=0).clip(1e-9 * spacing)
    height = max(
        round((len(flat) * (extent[0] + spacing / 2) / (extent[1] + spacing / 2)) ** 0.5), 1
    )
    size = height, max(round(len(flat) / height), 1)
    step = float((extent / (numpy.array(size) - 0.5)).mean())
    if area >= _FULL * extent.prod() and abs(step / spacing - 1) < _EVEN:
        return size, step
    return covering_size(flat, spacing), spacing


def covering_size(flat: ndarray, spacing: Any) -> Size:
    return tuple((numpy.ptp(flat, axis=0) / spacing + 1).astype(int).tolist())


def centred(flat: ndarray) -> ndarray:
    """[2]: the middle of the points' box."""
    return (flat.min(0) + flat.max(0)) / 2
