"""The graphs that layers make from sizes. Calls with equal sizes share one, and what it derives."""

from collections.abc import Callable
from typing import Any

import torch

from graphnn.graph.graph import Graph
from graphnn.graph.structured import bands
from graphnn.graph.structured.grid import Grid
from graphnn.graph.structured.sites import Sites
from graphnn.runtime.modes import recent, uncompiled

Build = Callable[..., Any]
"""Makes a graph from a grid and a layer's options."""

band = recent(bands.Band)
chain = recent(bands.chain)
complete_bipartite = recent(bands.complete_bipartite)


@recent
def binary_tree(depth: int, device: torch.device) -> Graph:
    """Edges from each node n to its children 2 n + 1 and 2 n + 2."""
    parents = torch.arange(-1, 2 ** (depth + 1) - 2, device=device) // 2
    return bands.tree(parents).reversed()


@uncompiled
def on_grid(grid: Sites, build: Build, options: tuple[Any, ...]) -> Any:
    """`build(grid, *options)`. The grid keeps its forms, which compiled code would make anew."""
    return grid.version_of(build)(grid, *_without_lists(options))


def on_full_grid(
    size: tuple[int, ...], device: torch.device, build: Build, options: tuple[Any, ...]
) -> tuple[Any, Grid]:
    """`build(grid, *options)` for the grid that has every site, and that grid."""
    try:
        return _on_full_grid(size, device, build, options)
    except TypeError:  # torch allows lists, which cannot be hashed
        return _on_full_grid(size, device, build, _without_lists(options))


@recent
def _on_full_grid(
    size: tuple[int, ...], device: torch.device, build: Build, options: tuple[Any, ...]
) -> tuple[Any, Grid]:
    grid = Grid(size, device=device)
    return build(grid, *options), grid


def _without_lists(options: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(tuple(item) if isinstance(item, list | tuple) else item for item in options)
