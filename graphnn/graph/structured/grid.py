"""The sites of a signal, an image or a volume."""

import math
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.checks import as_count
from graphnn.graph.forms import KeepsForms
from graphnn.graph.structured.bands import Device, as_device
from graphnn.graph.structured.sites import Sites
from graphnn.graph.structured.strays import Strays
from graphnn.runtime.modes import is_tracing, outside_modes

Size = tuple[int, ...]
PerAxis = int | Sequence[int]


def per_axis(value: Any, dims: int, name: str, least: int = 1) -> Size:
    """`value`, an integer or one for each axis, as a tuple."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    values = values * dims if len(values) == 1 else values
    if is_tracing():
        return values
    try:
        values = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} must be integers, not {value!r}") from None
    if len(values) != dims or min(values) < least:
        raise ValueError(f"{name} must be 1 or {dims} integers of at least {least}, not {value}")
    return values


class Grid(Sites, KeepsForms):
    """Sites on a lattice of one, two or three axes. It has no edges: `window` gives those.

    Args:
        size: the length of each axis.
        mask: True at the sites that are present. Shaped like `size`, or [B, *size] for a mask
            per sample. It is copied.
        wrap: whether the ends of an axis meet, for all axes or for each.

    Present sites are numbered in row-major order, sample after sample if each has a mask.
    """

    def __init__(
        self,
        size: PerAxis,
        mask: Any = None,
        wrap: bool | Sequence[bool] = False,
        device: Device = None,
    ) -> None:
        dims = len(size) if isinstance(size, tuple | list) else 1
        if not 1 <= dims <= 3:
            raise ValueError(f"a grid has 1, 2 or 3 axes, not size {size}")
        self._size = per_axis(size, dims, "the size of a grid")
        wraps = wrap if isinstance(wrap, tuple | list) else (wrap,) * dims
        self._wrap = tuple(map(bool, wraps))
        if len(wraps) != dims or any(each not in (True, False) for each in wraps):
            raise ValueError(f"wrap must be True, False or one for each of {dims} axes, not {wrap}")
        self._mask = None if mask is None else _as_mask(mask, self._size, device)
        self._device = as_device(device) if self._mask is None else self._mask.device
        self.is_masked = mask is not None
        self._finer: Grid | None = None
        self._forms = {}

    @property
    def size(self) -> Size:
        return self._size

    @property
    def wrap(self) -> tuple[bool, ...]:
        return self._wrap

    @property
    def mask(self) -> Tensor | None:
        """A copy of the mask, or None if every site is present."""
        return None if self._mask is None else self._mask.clone()

    @property
    def is_edited(self) -> bool:
        """Whether it has a mask or a wrapped axis, which torch's operators know nothing of."""
        return self.is_masked or any(self._wrap)

    @property
    def num_samples(self) -> int | None:
        """How many masks there are, if each sample has its own."""
        is_shared = self._mask is None or self._mask.dim() == len(self._size)
        return None if self._mask is None or is_shared else self._mask.shape[0]

    @property
    def num_sites(self) -> int:
        """How many sites are present."""
        return math.prod(self._size) if self._mask is None else self.places().shape[0]

    def to(self, device: torch.device | str) -> "Grid":
        """This grid on `device`."""
        target = as_device(device)
        if target == self._device:
            return self
        finer = None if self._finer is None else self._finer.to(target)
        return self.related(target, self._size, lambda mask: mask.to(target), finer, target)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Grid):
            return NotImplemented
        if (self._size, self._wrap, self._device) != (other._size, other._wrap, other._device):
            return False
        if self._mask is None or other._mask is None or self._mask is other._mask:
            return self._mask is other._mask
        return torch.equal(self._mask, other._mask)

    def __hash__(self) -> int:
        return hash((self._size, self._wrap))

    def __repr__(self) -> str:
        text = f"Grid({self._size}"
        if self._mask is not None:
            samples = "" if self.num_samples is None else f" in {self.num_samples} samples"
            text += f", {self.num_sites} of {self._mask.numel()} sites{samples}"
        return text + (f", wrap={self._wrap})" if any(self._wrap) else ")")

    def __reduce__(self) -> tuple[Any, ...]:
        device = self._device if self._mask is None else None
        return Grid, (self._size, self._mask, self._wrap, device), {"_finer": self._finer}

    # What follows is for graphnn's operators: never write to these tensors.

    def places(self) -> Tensor:
        """Each site's position in the flattened mask, of shape [num_sites]."""

        def build() -> Tensor:
            if self._mask is None:
                return torch.arange(self.num_sites, device=self._device)
            return self._mask.flatten().nonzero().squeeze(1)

        return self.derive("places", build)

    def sites_at(self, places: Tensor) -> Tensor:
        """The inverse of `places`, with -1 where no site is."""
        mask = self._mask
        if mask is None:
            return places

        def build() -> Tensor:
            return mask.flatten().cumsum(0, dtype=torch.int32).mul_(mask.flatten()).sub_(1)

        return self.derive("sites", build)[places]

    def coordinates(self) -> list[Tensor]:
        """Each site's sample, and then its position along each axis."""
        rest, found = self.places(), []
        for length in reversed(self._size):
            found.append(rest % length)
            rest = rest // length
        return [rest, *reversed(found)]

    def finer(self, size: Size) -> "Grid | None":
        """The nearest grid of this size among those that this one was coarsened from."""
        grid: Grid | None = self
        while grid is not None and grid._size != size:
            grid = grid._finer
        return grid

    def resampled(
        self,
        name: Hashable,
        size: Size,
        blocks: Callable[[int], Tensor],
        is_coarser: bool,
        strays: Strays = (),
    ) -> "Grid":
        """A grid with a site wherever this one has any in the site's block or among its strays.

        `blocks(axis)` [size[axis], length] are the positions in each block along that axis.
        """

        def build(mask: Tensor) -> Tensor:
            for axis in range(len(size)):
                dim, block = axis - len(size), blocks(axis).clamp(0, self._size[axis] - 1)
                picked = mask.index_select(dim, block.flatten()).unflatten(dim, block.shape)
                present = picked.any(dim)
                if strays:
                    outputs, inputs = strays[axis].to(mask.device)
                    present.index_add_(dim, outputs, mask.index_select(dim, inputs))
                mask = present
            return mask

        return self.related((name, size), size, build, self if is_coarser else self._finer)

    def related(
        self,
        name: Hashable,
        size: Size,
        new_mask: Callable[[Tensor], Tensor],
        finer: "Grid | None",
        device: torch.device | None = None,
    ) -> "Grid":
        """A grid made from this one, once. Only its forms are kept here, so there is no cycle."""
        mask = self._mask
        forms: dict[Hashable, Any] = self.derive(
            name, lambda: {"mask": None if mask is None else new_mask(mask)}
        )
        grid = forms["grid"]() if "grid" in forms else None
        if grid is None:
            grid = Grid(size, None, self._wrap, device or self._device)
            grid._mask, grid._forms, grid._finer = forms["mask"], forms, finer
            grid.is_masked = self.is_masked
            if not is_tracing():
                forms["grid"] = weakref.ref(grid)
        return grid


def _as_mask(mask: Any, size: Size, device: Device) -> Tensor:
    with outside_modes():
        mask = mask if isinstance(mask, Tensor) else torch.as_tensor(mask)
        if mask.dtype != torch.bool:
            raise TypeError(f"a mask must be bool, with True for present, not {mask.dtype}")
        if mask.dim() > len(size) + 1 or mask.shape[-len(size) :] != size:
            raise ValueError(
                f"a mask must have shape {list(size)}, or {['B', *size]} for one per sample, "
                f"not {list(mask.shape)}".replace("'", "")
            )
        as_count(mask.numel(), "sites")
        return mask.to(device or mask.device, copy=True, memory_format=torch.contiguous_format)


torch.serialization.add_safe_globals([Grid])
