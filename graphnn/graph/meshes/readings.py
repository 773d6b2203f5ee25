"""The graphs of layers on a mesh. An edge has a kernel's entry and an interpolation's weight."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.graph.meshes.mesh import Mesh
from graphnn.graph.meshes.triangles import Read, tree_of
from graphnn.graph.structured import resampling, stencils
from graphnn.graph.structured.bands import Structured
from graphnn.graph.structured.grid import Grid, PerAxis, Size
from graphnn.graph.structured.resampling import AXES_OF_MODE
from graphnn.graph.structured.sites import Sites
from graphnn.graph.structured.stencils import Sliding

_TAPS_AT_ONCE = 1 << 19


class Reading(Structured):
    """Each site of `target` has so many `taps`, each of which reads `source` between its sites.

    `read(rows)` finds those for some targets. If it `takes_nearest`, a tap is one edge.
    """

    def __init__(
        self,
        source: Mesh,
        target: Sites,
        rule: Any,
        taps: int,
        read: Callable[[slice], Read],
        takes_nearest: bool = False,
        name: Hashable = None,
    ) -> None:
        self.source, self.target, self.grids = source, target, (source, target)
        self.rule, self.taps, self._read, self._takes_nearest = rule, taps, read, takes_nearest
        # The newer of two levels keeps the edges, and is kept by the other.
        self._name, depth = name, target.depth if isinstance(target, Mesh) else 0
        owner: Any = target if depth > source.depth else source
        key = name, rule, source.depth, depth, target.size, takes_nearest, source.device
        forms: dict[Hashable, Any] = owner.level.derive(key, dict)
        counts = source.num_sites, target.num_sites
        super().__init__(*counts, source is not target, source.device, forms)

    def endpoints(self) -> Tensor:
        return self.derive("listed", self._list)[0]

    def relation_ids(self) -> Tensor:
        return self.derive("listed", self._list)[1]

    def weights(self) -> Tensor:
        """[E] in float64."""
        return self.derive("listed", self._list)[2]

    def own_weights(self, dtype: torch.dtype) -> Tensor | None:
        def build() -> Tensor | None:
            return None if (self.weights() == 1).all() else self.weights().to(dtype)

        return self.derive(("own weights", dtype), build)

    def count_taps(self, counts_padding: bool) -> Tensor:
        """[num_dst]: those that read something; or all, if the window has padding that counts."""
        present = self.nearest().in_degree()
        is_padded = counts_padding and any(self.rule.before)
        return torch.full_like(present, self.taps) if is_padded else present

    def nearest(self) -> "Reading":
        return Reading(self.source, self.target, self.rule, self.taps, self._read, True, self._name)

    def to(self, device: torch.device | str) -> Graph:
        source, target = self.source.to(device), self.target.to(device)
        target = source if self.target is self.source else target
        return Reading(
            source, target, self.rule, self.taps, self._read, self._takes_nearest, self._name
        )

    def __repr__(self) -> str:
        return f"{self.source} read at {self.taps} place(s) for each of {self.num_dst} sites"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("store the Mesh, and take its window again")

    def _list(self) -> tuple[Tensor, ...]:
        self._check_room(3 * self.num_dst * self.taps)
        step = _TAPS_AT_ONCE // self.taps + 1
        parts = [self._edges_into(slice(at, at + step)) for at in range(0, self.num_dst, step)]
        joined = (numpy.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        return tuple(torch.from_numpy(each).to(self.device) for each in joined)

    def _edges_into(self, rows: slice) -> tuple[numpy.ndarray, ...]:
        sites, weights = (part.reshape(-1, part.shape[-1]) for part in self._read(rows))
        if self._takes_nearest:
            heaviest = weights.argmax(1)[:, None]
            sites = numpy.take_along_axis(sites, heaviest, 1)
            weights = 1.0 * weights.any(1, keepdims=True)
        found = numpy.flatnonzero(weights)
        targets, relations = numpy.divmod(
            (found // weights.shape[1]).astype(numpy.int32), self.taps
        )
        edges = numpy.stack(
            [sites.ravel()[found], targets + rows.start], dtype=numpy.int32, casting="unsafe"
        )
        return edges, relations, weights.ravel()[found]


def window(mesh: Mesh, *arguments: Any) -> Reading:
    return window_of(mesh, *stencils.sliding(2, *arguments))


def window_of(mesh: Mesh, *fields: Any) -> Reading:
    """What undoes a padding, or makes up for a rounded size, returns to the earlier mesh."""
    size = stencils.coarse_size(mesh, rule := Sliding(*fields))
    target = mesh.finer(size) if max(rule.stride) == 1 else None
    if target is None or not numpy.allclose(target.spacing, mesh.spacing, rtol=0.2, atol=0):
        target = mesh.coarser(size, rule.stride, rule.offsets(mesh.size, size))
    read = partial(mesh.level.window, target.level, rule)
    return Reading(mesh, target, rule, math.prod(rule.kernel_size), read)


def pooling_window(mesh: Mesh, *arguments: Any) -> Reading:
    """A window that falls between the sites takes the nearest, so that no zero is made up."""
    plain = stencils.checked_pooling(window(mesh, *arguments))

    def read(rows: slice) -> Read:
        sites, weights = mesh.level.window(plain.target.level, plain.rule, rows)
        if len(empty := numpy.flatnonzero(~weights.any((1, 2)))):
            tree = mesh.level.derive("tree", partial(tree_of, mesh.level.points))
            nearest = tree.query(plain.target.level.points[rows][empty])[1]
            sites[empty, 0, 0], weights[empty, 0, 0] = nearest, 1
        return Read(sites, weights)

    return Reading(mesh, plain.target, plain.rule, plain.taps, read, name="pooling")


def refined(mesh: Mesh, rule: Sliding, size: Size, fills_windows: bool = False) -> Mesh:
    return _resized(mesh, size, rule.stride)


def _resized(mesh: Mesh, size: Size, factors: Any) -> Mesh:
    """Scattered points have no size of their own, so a factor returns to them despite rounding."""
    earlier = mesh.finer(size) or (mesh.refined_by(factors) if factors else None)
    return earlier or mesh.coarser(size, _ratios(mesh.size, size))


def transposed_window(mesh: Mesh, *arguments: Any) -> Reading:
    rule, size = stencils.transposed_rule(mesh.size, *arguments)
    target = refined(mesh, rule, size)
    read = partial(mesh.level.transposed, target.level, rule, size)
    return Reading(mesh, target, rule, math.prod(rule.kernel_size), read, name=("up", size))


def interpolation(mesh: Mesh, *arguments: Any) -> Reading:
    size, rule = resampling.scaling(mesh, *arguments)
    target = _resized(mesh, size, rule.scale)
    read, copies = partial(mesh.level.resized, target.level, rule), rule.mode not in AXES_OF_MODE
    taps = mesh.level.derive(("taps", rule, target.size), lambda: read(slice(1)).sites.shape[1])
    return Reading(mesh, target, rule, taps, read, copies)


def adaptive(mesh: Mesh, output_size: PerAxis) -> Reading:
    """Its target is a plain `Grid`. A single block has all the sites, and others their pixels."""
    blocks = resampling.adaptive(Grid(mesh.size, device="cpu"), output_size)
    target = Grid(blocks.target.size, device=mesh.device)
    if target.num_sites == 1:
        every = Read.of(numpy.arange(mesh.num_sites)[None])
        return Reading(mesh, target, "all", mesh.num_sites, lambda rows: every)
    down, across = (blocks.taps(axis).numpy() for axis in (0, 1))

    def read(rows: slice) -> Read:
        row, column = numpy.divmod(numpy.arange(target.num_sites)[rows], target.size[1])
        pixels = numpy.broadcast_arrays(down[row, :, None], across[column, None])
        found = mesh.level.at_pixels((places := numpy.stack(pixels, axis=3).reshape(-1, 2)).clip(0))
        return Read(found.sites, found.weights * (places >= 0).all(1, keepdims=True))

    return Reading(mesh, target, "blocks", down.shape[1] * across.shape[1], read, True)


def to_image(mesh: Mesh) -> Reading:
    target = Grid(mesh.size, device=mesh.device)

    def read(rows: slice) -> Read:
        pixels = numpy.divmod(numpy.arange(*rows.indices(target.num_sites)), mesh.size[1])
        return mesh.level.at_pixels(numpy.stack(pixels, axis=1))

    return Reading(mesh, target, "image", 1, read)


def _ratios(old: Size, new: Size) -> tuple[float, ...]:
    return tuple(a / b for a, b in zip(old, new, strict=True))


VERSIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    stencils.window: window,
    stencils.window_of: window_of,
    stencils.pooling_window: pooling_window,
    stencils.transposed_window: transposed_window,
    stencils.refined: refined,
    resampling.interpolation: interpolation,
    resampling.adaptive: adaptive,
    resampling.to_image: to_image,
}
"""For each function that makes a graph on a `Grid`, the one for a `Mesh`."""
