"""What the layers on grids share: a plain tensor is a signal on a grid with every site."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from graphnn.graph.structured import shared
from graphnn.ops import Signal

Sites = Tensor | Signal
"""[B, C, *size] or [C, *size], or a `Signal`."""


def read(x: Any, dims: int, build: Callable[..., Any], *options: Any) -> tuple[Any, Signal]:
    """The graph `build(grid, *options)` for the grid of `x`, and `x` as a signal."""
    if type(x) is Signal:
        if len(x.grid.size) != dims:
            raise ValueError(f"the layer is for grids of {dims} axes, not for {x.grid}")
        return shared.on_grid(x.grid, build, options), x
    shape = (*x.shape,)
    if len(shape) != dims + 2:
        if len(shape) != dims + 1:
            raise ValueError(
                f"the layer takes [B, C, *size] or [C, *size] with {dims} axes in the size, "
                f"not shape {list(x.shape)}"
            )
        x = x.unsqueeze(0)
    graph, grid = shared.on_full_grid(shape[-dims:], x.device, build, options)
    return graph, Signal(grid, x)


def like(x: Sites, out: Signal) -> Any:
    """`out` in the form that `x` has."""
    if type(x) is Signal:
        return out
    return out.values if out.values.ndim == x.ndim else out.values.squeeze(0)
