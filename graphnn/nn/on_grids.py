"""What the layers on grids share: a plain tensor is a signal on a grid with every site."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Grid
from graphnn.ops import Signal
from graphnn.runtime.modes import recent

Sites = Tensor | Signal
"""[B, C, *size] or [C, *size], or a `Signal`."""


def read(x: Sites, dims: int, build: Callable[..., Any], *options: Any) -> tuple[Any, Signal]:
    """The graph `build(grid, *options)` for the grid of `x`, and `x` as a signal."""
    if list in map(type, options):
        options = tuple(tuple(item) if type(item) is list else item for item in options)
    if isinstance(x, Signal):
        if len(x.grid.size) != dims:
            raise ValueError(f"the layer is for grids of {dims} axes, not for {x.grid}")
        return build(x.grid, *options), x
    if x.dim() != dims + 2:
        if x.dim() != dims + 1:
            raise ValueError(
                f"the layer takes [B, C, *size] or [C, *size] with {dims} axes in the size, "
                f"not shape {list(x.shape)}"
            )
        x = x.unsqueeze(0)
    graph, grid = _on_full_grid(x.shape[2:], x.device, build, options)
    return graph, Signal(grid, x)


def like(x: Sites, out: Signal) -> Any:
    """`out` in the form that `x` has."""
    if isinstance(x, Signal):
        return out
    return out.values if out.values.dim() == x.dim() else out.values.squeeze(0)


@recent
def _on_full_grid(
    size: torch.Size, device: torch.device, build: Callable[..., Any], options: tuple[Any, ...]
) -> tuple[Any, Grid]:
    grid = Grid(tuple(size), device=device)
    return build(grid, *options), grid
