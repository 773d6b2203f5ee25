"""Graphs from the sites of one grid to those of another, given axis by axis."""

import math
from collections.abc import Hashable
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.graph.structured.bands import Structured
from graphnn.graph.structured.grid import Grid, PerAxis, Size, per_axis
from graphnn.graph.structured.sites import Sites
from graphnn.graph.structured.strays import Strays, reading_pairs, strays_among
from graphnn.runtime.modes import recent

PADDING_MODES = ("zeros", "circular", "reflect", "replicate")
_CPU = torch.device("cpu")


class Stencil(Structured):
    """Each site of `target` reads the sites of `source` at every combination of its `taps`.

    An edge's relation numbers that combination. `rule` is all else that the taps depend on.
    """

    def __init__(self, source: Grid, target: Grid, rule: Any, owner: Grid | None = None) -> None:
        self.source, self.target, self.rule = source, target, rule
        self.grids = source, target
        # The grid that the other was made from keeps the edges.
        name = type(self).__name__, rule, source.size, target.size, owner is target
        forms: dict[Hashable, Any] = (owner or source).derive(name, dict)
        is_bipartite = source is not target
        self.is_unedited = not source.is_edited
        super().__init__(source.num_sites, target.num_sites, is_bipartite, source.device, forms)

    def taps(self, axis: int) -> Tensor:
        """[target length, taps]: the positions that each position reads, or -1 for none."""
        raise NotImplementedError

    @property
    def num_edges(self) -> int:
        if self.source.is_masked:
            return self.endpoints().shape[1]
        return self.derive(
            "num_edges", lambda: math.prod(int((taps >= 0).sum()) for taps in self._all_taps())
        )

    def endpoints(self) -> Tensor:
        return self.derive("listed", self._list)[0]

    def relation_ids(self) -> Tensor:
        return self.derive("listed", self._list)[1]

    def nearest(self) -> Graph:
        """With one edge for each tap, as a maximum needs."""
        return self

    def per_target(self, factors: list[Tensor]) -> Tensor:
        """[num_dst]: the product over the axes of `factors[axis][the target's position]`."""
        positions = self.target.coordinates()[1:]
        return math.prod(f[at] for f, at in zip(factors, positions, strict=True))  # type: ignore[return-value]

    def to(self, device: torch.device | str) -> Graph:
        source, target = self.source.to(device), self.target.to(device)
        return self if source is self.source else _rebuild(type(self), source, target, self.rule)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._with_edges(self.endpoints(), self.relation_ids()).__reduce__()

    def _all_taps(self) -> list[Tensor]:
        return [self.taps(axis) for axis in range(len(self.source.size))]

    def _positions(self, axis: int) -> Tensor:
        return torch.arange(self.target.size[axis], device=self.device).unsqueeze(1)

    def _list(self) -> tuple[Tensor, Tensor]:
        all_taps = self._all_taps()
        self._check_room(self._num_dst * math.prod(taps.shape[1] for taps in all_taps))
        sample, *positions = self.target.coordinates()
        places, is_inside = sample.int().unsqueeze(1), sample.new_ones((1, 1), dtype=torch.bool)
        for taps, position, length in zip(all_taps, positions, self.source.size, strict=True):
            read = taps.int().index_select(0, position).unsqueeze(1)
            places = (places.unsqueeze(2) * length + read.clamp(min=0)).flatten(1)
            is_inside = (is_inside.unsqueeze(2) & (read >= 0)).flatten(1)
        sources = self.source.sites_at(places)
        found = (is_inside & (sources >= 0)).flatten().nonzero().squeeze(1).int()
        targets = found.div(places.shape[1], rounding_mode="trunc")
        edges = torch.stack([sources.flatten().index_select(0, found), targets])
        return edges, found - targets * places.shape[1]


def _rebuild(kind: type[Stencil], source: Grid, target: Grid, rule: Any) -> Stencil:
    return kind(source, target, rule, Grid(1))  # an owner of its own, so that nothing is shared


class Sliding(NamedTuple):
    """How a window moves. Each axis is padded by `before` and `after` sites."""

    kernel_size: Size
    stride: Size
    before: Size
    after: Size
    dilation: Size
    padding_mode: str
    ceil_mode: bool

    def span(self, axis: int) -> int:
        return self.dilation[axis] * (self.kernel_size[axis] - 1) + 1

    def suits_pooling(self) -> bool:
        """Whether no window is all padding."""
        return all(2 * n <= k for n, k in zip(self.before, self.kernel_size, strict=True))

    def offsets(self, fine: Size, coarse: Size) -> Size:
        """Where the block of coarse position 0 begins: at 0 unless the padding moves the edge."""
        return tuple(self._offset(axis, n, coarse[axis]) for axis, n in enumerate(fine))

    def _offset(self, axis: int, fine: int, coarse: int) -> int:
        stride = self.stride[axis]
        if coarse in (fine // stride, -(-fine // stride)):
            return 0
        return max(self.span(axis) - stride, 0) // 2 - self.before[axis]


class Window(Stencil):
    """The graph of a convolution or a pooling; see `Grid.window`."""

    rule: Sliding

    def __init__(
        self, source: Grid, target: Grid, rule: Sliding, owner: Grid | None = None
    ) -> None:
        super().__init__(source, target, rule, owner)
        is_zero_padded = rule.padding_mode == "zeros" and not any(source.wrap)
        self.is_evenly_padded = is_zero_padded and rule.before == rule.after
        least = fine_size(target.size, rule, (0,) * len(rule.stride))
        self.output_padding = tuple(n - m for n, m in zip(source.size, least, strict=True))
        self.is_pooling = rule.suits_pooling()

    def padded_taps(self, axis: int) -> Tensor:
        """The positions that each position reads, counting the padding as part of the axis."""
        rule = self.rule
        steps = torch.arange(rule.kernel_size[axis], device=self.device) * rule.dilation[axis]
        return self._positions(axis) * rule.stride[axis] + steps - rule.before[axis]

    def taps(self, axis: int) -> Tensor:
        padded, length = self.padded_taps(axis), self.source.size[axis]
        mode = "circular" if self.source.wrap[axis] else self.rule.padding_mode
        if mode == "circular":
            taps = padded % length
        elif mode == "reflect":
            taps = length - 1 - (length - 1 - padded.abs()).abs()
        elif mode == "replicate":
            taps = padded.clamp(0, length - 1)
        else:
            taps = torch.where((padded >= 0) & (padded < length), padded, -1)
        return torch.where(padded < length + self.rule.after[axis], taps, -1)

    def count_taps(self, counts_padding: bool) -> Tensor:
        """[num_dst]: the present sites in each window, and perhaps those of zero padding."""
        if not counts_padding:
            return self.in_degree()
        axes = range(len(self.source.size))
        ends = [self.source.size[axis] + self.rule.after[axis] for axis in axes]
        covered = self.per_target([(self.padded_taps(a) < ends[a]).sum(1) for a in axes])
        inside = self.per_target([(taps >= 0).sum(1) for taps in self._all_taps()])
        return self.in_degree() + covered - inside

    def __repr__(self) -> str:
        rule = self.rule
        options = {"stride": (rule.stride, 1), "padding": (rule.before, 0)}
        options["dilation"] = rule.dilation, 1
        shown = [f", {name}={v}" for name, (v, usual) in options.items() if set(v) != {usual}]
        mode = "" if rule.padding_mode == "zeros" else f", padding_mode={rule.padding_mode!r}"
        return f"{self.source}.window({rule.kernel_size}{''.join(shown)}{mode})"


def sliding(
    dims: int, kernel_size: PerAxis, stride: PerAxis, padding: PerAxis | str,
    dilation: PerAxis, padding_mode: str = "zeros", ceil_mode: bool = False,
) -> Sliding:  # fmt: skip
    kernel, strides = per_axis(kernel_size, dims, "kernel_size"), per_axis(stride, dims, "stride")
    gaps = per_axis(dilation, dims, "dilation")
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {PADDING_MODES}, not {padding_mode!r}")
    if padding == "same":
        if set(strides) != {1}:
            raise ValueError("padding='same' needs a stride of 1")
        extra = [gap * (taps - 1) for gap, taps in zip(gaps, kernel, strict=True)]
        before, after = tuple(n // 2 for n in extra), tuple(n - n // 2 for n in extra)
    else:
        before = after = per_axis(0 if padding == "valid" else padding, dims, "padding", least=0)
    return Sliding(kernel, strides, before, after, gaps, padding_mode, ceil_mode)


def window(grid: Grid, *arguments: Any) -> Window:
    """`Grid.window`. A coarse site is present if any site in its block of `stride` is.

    A site that its block's window does not read belongs to the nearest one that does, as well.
    """
    return window_of(grid, *sliding(len(grid.size), *arguments))


def window_of(grid: Grid, *fields: Any) -> Window:
    """The same for the fields of a `Sliding`, whose two sides may be padded differently."""
    rule = Sliding(*fields)
    size = coarse_size(grid, rule)
    strays = _strays(rule, grid.size, size, grid.wrap, False) if grid.is_masked else ()
    if size == grid.size and set(rule.stride) == {1} and not strays:
        return Window(grid, grid, rule)
    blocks = partial(_coarse_blocks, rule, grid.size, size, grid.device)
    name = rule if strays else (rule.stride, rule.offsets(grid.size, size))
    return Window(grid, grid.resampled(name, size, blocks, True, strays), rule)


def _coarse_blocks(
    rule: Sliding, fine: Size, coarse: Size, device: torch.device, axis: int
) -> Tensor:
    """[coarse length, stride]: the fine positions in each block."""
    positions = torch.arange(coarse[axis] * rule.stride[axis], device=device)
    return positions.view(coarse[axis], -1) + rule.offsets(fine, coarse)[axis]


def _fine_blocks(
    rule: Sliding, fine: Size, coarse: Size, device: torch.device, axis: int
) -> Tensor:
    """[fine length, 1]: the block that each fine position is in."""
    positions = torch.arange(fine[axis], device=device).unsqueeze(1)
    return (positions - rule.offsets(fine, coarse)[axis]) // rule.stride[axis]


@recent
def _strays(
    rule: Sliding, fine: Size, coarse: Size, wrap: tuple[bool, ...], is_transposed: bool
) -> Strays:
    def along(axis: int, pairs: Tensor) -> tuple[Tensor, Tensor, int]:
        if is_transposed:
            return _fine_blocks(rule, fine, coarse, _CPU, axis), pairs.flip(0), coarse[axis]
        return _coarse_blocks(rule, fine, coarse, _CPU, axis), pairs, fine[axis]

    return strays_among(starmap(along, enumerate(_reads(rule, fine, coarse, wrap))))


def _reads(rule: Sliding, fine: Size, coarse: Size, wrap: tuple[bool, ...]) -> list[Tensor]:
    """For each axis, [2, n]: each coarse position, and each fine one in its window."""
    full = Window(Grid(fine, None, wrap, _CPU), Grid(coarse, None, wrap, _CPU), rule)
    return [reading_pairs(full.taps(axis)) for axis in range(len(fine))]


def pooling_window(grid: Grid, *arguments: Any) -> Window:
    """`window`, where no window may be all padding."""
    return checked_pooling(window(grid, *arguments))


def checked_pooling(graph: Any) -> Any:
    """A window on a grid or on a mesh."""
    if not graph.rule.suits_pooling():
        raise ValueError(f"the padding of a pooling must be at most half its kernel: {graph}")
    return graph


def coarse_size(grid: Sites, rule: Sliding) -> Size:
    return tuple(_coarse_length(grid, rule, axis) for axis in range(len(grid.size)))


def _coarse_length(grid: Any, rule: Sliding, axis: int) -> int:
    length, stride, before = grid.size[axis], rule.stride[axis], rule.before[axis]
    room = length + before + rule.after[axis] - rule.span(axis)
    count = (room + (stride - 1) * rule.ceil_mode) // stride + 1
    if rule.ceil_mode and (count - 1) * stride >= length + before:
        count -= 1  # as in torch, a window may not start in the padding after the end
    if count < 1:
        raise ValueError(
            f"a window of {rule.span(axis)} sites does not fit axis {axis} of {grid}, "
            f"with padding {before}"
        )
    if rule.padding_mode == "reflect" and rule.after[axis] >= length and not grid.wrap[axis]:
        raise ValueError(f"a reflected padding of {rule.after[axis]} does not fit {grid}")
    return count


def fine_size(size: Size, rule: Sliding, extra: Size) -> Size:
    """The smallest size that `rule` reduces to `size`, plus `extra`."""
    return tuple(
        (n - 1) * rule.stride[a] + rule.span(a) - rule.before[a] - rule.after[a] + extra[a]
        for a, n in enumerate(size)
    )


def refined(grid: Grid, rule: Sliding, size: Size, fills_windows: bool = False) -> Grid:
    """The grid of `size` that `grid` was coarsened from, or else all its sites' blocks.

    Args:
        fills_windows: whether the rest of each site's window is present too.
    """
    size = per_axis(size, len(grid.size), "the size of the output")
    finer = grid.finer(size)
    if finer is not None and (finer is not grid or not grid.is_masked):
        return finer
    strays = _strays(rule, size, grid.size, grid.wrap, True) if grid.is_masked else ()
    if finer is grid and set(rule.stride) == {1} and not strays:
        return grid
    if fills_windows and grid.is_masked:
        strays = tuple(pairs.flip(0) for pairs in _reads(rule, size, grid.size, grid.wrap))
    blocks = partial(_fine_blocks, rule, size, grid.size, grid.device)
    name = (rule, fills_windows) if strays else (rule.stride, rule.offsets(size, grid.size))
    return grid.resampled(("up", name), size, blocks, False, strays)


def transposed_rule(
    size: Size,
    kernel_size: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    output_padding: PerAxis,
) -> tuple[Sliding, Size]:
    """With the size of the output."""
    rule = sliding(len(size), kernel_size, stride, padding, dilation)
    extra = per_axis(output_padding, len(size), "output_padding", least=0)
    if any(n >= max(pair) for n, *pair in zip(extra, rule.stride, rule.dilation, strict=True)):
        raise ValueError(f"output_padding {extra} must be below the stride or the dilation")
    return rule, fine_size(size, rule, extra)


def transposed_window(grid: Grid, *arguments: Any) -> Graph:
    """The reverse of the window that leads to `grid`: the graph of a transposed convolution."""
    rule, size = transposed_rule(grid.size, *arguments)
    return Window(refined(grid, rule, size), grid, rule, owner=grid).reversed()
