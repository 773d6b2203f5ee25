"""The graphs of adaptive pooling, interpolation and unpooling."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph.structured.bands import Structured
from graphnn.graph.structured.grid import Grid, PerAxis, Size, per_axis
from graphnn.graph.structured.sites import Sites
from graphnn.graph.structured.stencils import Sliding, Stencil, fine_size, refined, sliding
from graphnn.graph.structured.strays import Strays, reading_pairs, strays_among
from graphnn.runtime.modes import recent

AXES_OF_MODE = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
COPYING_MODES = ("nearest", "nearest-exact", "nails")
CUBIC = -0.75  # the free parameter of Keys's kernel, as in torch


def _blocks(fine: int, coarse: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """[coarse, taps] positions from floor(i fine / coarse) on, and [coarse, 1] where they stop."""
    positions = torch.arange(coarse, device=device).unsqueeze(1)
    longest = fine // coarse if fine % coarse == 0 else fine // coarse + 2
    stops = ((positions + 1) * fine + coarse - 1) // coarse
    return positions * fine // coarse + torch.arange(longest, device=device), stops


def _overlapped(old: Size, new: Size, device: torch.device, axis: int) -> Tensor:
    """[new length, n]: the old positions that each new one overlaps."""
    taps, stops = _blocks(old[axis], new[axis], device)
    return taps.minimum(stops - 1)


def _resized(grid: Grid, size: Size, rule: "Scaling | None" = None) -> Grid:
    """The grid of `size` that `grid` came from, or else the sites that overlap a present one."""
    strays = _strays(rule, grid.size, size, grid.wrap) if rule and grid.is_masked else ()
    finer = grid.finer(size)
    if finer is not None and not (finer is grid and strays):
        return finer
    blocks = partial(_overlapped, grid.size, size, grid.device)
    is_coarser = math.prod(size) < math.prod(grid.size)
    return grid.resampled(rule if strays else "resized", size, blocks, is_coarser, strays)


@recent
def _strays(rule: "Scaling", old: Size, new: Size, wrap: tuple[bool, ...]) -> Strays:
    cpu = torch.device("cpu")
    full = Interpolation(Grid(old, None, wrap, cpu), Grid(new, None, wrap, cpu), rule)
    return strays_among(
        (_overlapped(old, new, cpu, axis), reading_pairs(full.taps(axis)), length)
        for axis, length in enumerate(old)
    )


class Adaptive(Stencil):
    """Each target reads the block of sources that it overlaps."""

    def taps(self, axis: int) -> Tensor:
        taps, stops = _blocks(self.source.size[axis], self.target.size[axis], self.device)
        return torch.where(taps < stops, taps, -1)

    def __repr__(self) -> str:
        return f"{self.source} in blocks to {self.target.size}"


def adaptive(grid: Grid, output_size: Any) -> Adaptive:
    """The graph of adaptive pooling. An output length of None is the input's."""
    if isinstance(output_size, tuple) and len(output_size) == len(grid.size):
        pairs = zip(output_size, grid.size, strict=True)
        output_size = tuple(length if wanted is None else wanted for wanted, length in pairs)
    size = per_axis(output_size, len(grid.size), "output_size")
    return Adaptive(grid, _resized(grid, size), None)


class Scaling(NamedTuple):
    """How to interpolate. `scale` is the factor per axis, or None for the ratio of the sizes."""

    mode: str
    scale: tuple[float, ...] | None
    align_corners: bool


class Interpolation(Stencil):
    """Each target reads the 1, 2 or 4 nearest sources along each axis, with fixed weights."""

    rule: Scaling

    def taps(self, axis: int) -> Tensor:
        length = self.source.size[axis]
        if self.rule.mode == "nails":
            at, step = self._positions(axis), self.target.size[axis] // length
            return torch.where(at % step == 0, at // step, -1)
        if self.rule.mode in COPYING_MODES:
            return self._nearest(axis).clamp(max=length - 1)
        taps = self.neighbours(axis)[0]
        return taps % length if self.source.wrap[axis] else taps.clamp(0, length - 1)

    def weights(self) -> Tensor:
        """[E] in float64, for the modes that do not copy."""
        weights, rest = torch.ones((), dtype=torch.float64), self.relation_ids()
        positions, targets = self.target.coordinates()[1:], self.endpoints()[1]
        for axis in reversed(range(len(positions))):
            table = self.neighbours(axis)[1]
            weights = weights * table[positions[axis][targets], rest % table.shape[1]]
            rest = rest // table.shape[1]
        return weights

    def __repr__(self) -> str:
        return f"{self.source} by {self.rule.mode} to {self.target.size}"

    def _step(self, axis: int) -> float:
        fine, coarse = self.target.size[axis], self.source.size[axis]
        if self.rule.align_corners:
            return (coarse - 1) / (fine - 1) if fine > 1 else 0.0
        return coarse / fine if self.rule.scale is None else 1 / self.rule.scale[axis]

    def _nearest(self, axis: int) -> Tensor:
        at = self._positions(axis) + (0.5 if self.rule.mode == "nearest-exact" else 0.0)
        # In float32 like torch, whose rounding decides between two equally near sources.
        return (at.float() * self._step(axis)).floor().long()

    def neighbours(self, axis: int) -> tuple[Tensor, Tensor]:
        shift = 0.0 if self.rule.align_corners else 0.5
        at = (self._positions(axis).double() + shift) * self._step(axis) - shift
        is_cubic = self.rule.mode == "bicubic"
        if not is_cubic and self.source.size[axis] == self.target.size[axis]:
            at = self._positions(axis).double()  # torch copies such an axis whatever the scale
        reach = 2 if is_cubic else 1
        taps = at.floor().long() + torch.arange(1 - reach, 1 + reach, device=self.device)
        t = (taps - at).abs()
        if not is_cubic:
            return taps, 1 - t
        near, far = ((CUBIC + 2) * t - CUBIC - 3) * t * t + 1, CUBIC * (((t - 5) * t + 8) * t - 4)
        return taps, torch.where(t <= 1, near, far)


def interpolation(grid: Grid, *arguments: Any) -> Stencil:
    """The graph of `torch.nn.functional.interpolate`; "nails" fills the new sites with zeros."""
    size, rule = scaling(grid, *arguments)
    if rule.mode == "area":
        return adaptive(grid, size)
    return Interpolation(grid, _resized(grid, size, rule), rule)


def to_image(grid: Grid) -> None:
    """The graph to the pixels of an image. A grid's sites are those already."""


def scaling(
    grid: Sites,
    size: PerAxis | None,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
) -> tuple[Size, Scaling]:
    """The size of the output, and the rule."""
    dims, scale = len(grid.size), None
    if mode not in (*AXES_OF_MODE, *COPYING_MODES, "area"):
        raise ValueError(f"mode must be one of {(*COPYING_MODES, *AXES_OF_MODE, 'area')}: {mode!r}")
    if AXES_OF_MODE.get(mode, dims) != dims:
        raise ValueError(f"mode {mode!r} is for {AXES_OF_MODE[mode]} axes, not for {grid}")
    if align_corners is not None and mode not in AXES_OF_MODE:
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if size is None:
        scale = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,) * dims
        if len(scale) != dims:
            raise ValueError(f"scale_factor {scale_factor} does not fit {grid}")
        size = tuple(math.floor(n * factor) for n, factor in zip(grid.size, scale, strict=True))
    size = per_axis(size, dims, "the size of the output")
    if mode == "nails" and any(new % old for new, old in zip(size, grid.size, strict=True)):
        raise ValueError(f"a bed of nails needs a whole multiple of {grid.size}, not {size}")
    return size, Scaling(mode, None if recompute_scale_factor else scale, bool(align_corners))


class Unpooling(Structured):
    """From each number in a pooled signal to the place that it was pooled from.

    Channels differ in that, so a node here is one number: one site, sample and channel.
    `indices` [B, C, *source.size] are positions in the flattened `target`.
    """

    def __init__(self, source: Grid, target: Grid, rule: Sliding, indices: Any) -> None:
        self.source, self.target, self.rule, self.indices = source, target, rule, indices
        self.is_unedited = not (source.keeps_rows or source.is_edited)
        batch, channels = indices.shape[:2]
        self.width = channels * (batch if source.num_samples is None else 1)
        counts = source.num_sites * self.width, target.num_sites * self.width
        super().__init__(*counts, True, source.device)

    def __repr__(self) -> str:
        return f"{self.source} by pooled indices to {self.target.size}"

    def _list_edges(self) -> Tensor:
        area, places = math.prod(self.target.dense_size), self.indices.rows().flatten(1)
        if places.numel() and not 0 <= int(places.min()) <= int(places.max()) < area:
            raise ValueError(f"indices must be from 0 to {area - 1} for a size {self.target.size}")
        samples = self.source.places() // math.prod(self.source.dense_size)
        sites = self.target.sites_at(samples.unsqueeze(1) * area + places)
        targets = sites * self.width + torch.arange(self.width, device=self.device)
        sources = (sites >= 0).flatten().nonzero().squeeze(1)
        return torch.stack([sources, targets.flatten()[sources]]).int()


def unpooling(
    indices: Any, kernel_size: PerAxis, stride: PerAxis, padding: PerAxis, output_size: Any
) -> Unpooling:
    """The graph of `MaxUnpool`, for a `Signal` of indices."""
    grid, dims = indices.grid, len(indices.grid.size)
    rule = sliding(dims, kernel_size, stride, padding, 1)
    size = usual = fine_size(grid.size, rule, (0,) * dims)
    if output_size is not None:
        size = tuple(output_size)[-dims:]
        fits = len(output_size) in (dims, dims + 1, dims + 2) and all(
            abs(n - m) < step for n, m, step in zip(size, usual, rule.stride, strict=True)
        )
        if not fits:
            raise ValueError(f"output_size {output_size} must be within a stride of {usual}")
    return Unpooling(
        grid, grid.version_of(refined)(grid, rule, size, fills_windows=True), rule, indices
    )
