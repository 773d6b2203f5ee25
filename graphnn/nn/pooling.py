"""Pooling and its reverse: a copy or a fixed weight along the edges between two grids.

Each layer takes [B, C, *size] or a `Signal`, and sees only the sites that are present.
"""

from typing import Any

import torch
from torch.nn.modules import pooling

from graphnn.graph.resampling import adaptive, unpooling
from graphnn.graph.stencils import pooling_window
from graphnn.nn.on_grids import Sites, like, read
from graphnn.ops import Signal, messages, propagate
from graphnn.ops.edge_data import Average
from graphnn.ops.pooling import max_with_indices, unpool


def _pooled(x: Sites, out: Signal) -> Any:
    """Global pooling leaves no grid, so its result is a plain tensor."""
    return out.dense() if isinstance(x, Signal) and max(out.grid.size) == 1 else like(x, out)


class _MaxPool(pooling._MaxPoolNd):
    """y_i = max over the window's edges (j, i) of x_j"""

    dims: int

    def forward(self, input: Sites) -> Any:
        moves = self.kernel_size, self.stride or self.kernel_size, self.padding, self.dilation
        graph, x = read(input, self.dims, pooling_window, *moves, "zeros", self.ceil_mode)
        if self.return_indices:
            return tuple(like(input, out) for out in max_with_indices(graph, x))
        return like(input, propagate(graph, messages.copy, "max", src=x))


class _AvgPool(pooling._AvgPoolNd):
    """y_i = mean over the window's edges (j, i) of x_j; padding counts if `count_include_pad`."""

    dims: int

    def forward(self: Any, input: Sites) -> Any:
        moves = self.kernel_size, self.stride or self.kernel_size, self.padding, 1
        graph, x = read(input, self.dims, pooling_window, *moves, "zeros", self.ceil_mode)
        share = Average(self.count_include_pad, self.divisor_override if self.dims > 1 else None)
        return like(input, propagate(graph, messages.weighted, src=x, edge=share))


class _AdaptiveMaxPool(pooling._AdaptiveMaxPoolNd):
    """y_i = max of the sites that block i overlaps. One block gives a plain tensor."""

    dims: int

    def forward(self, input: Sites) -> Any:
        graph, x = read(input, self.dims, adaptive, self.output_size)
        if self.return_indices:
            return tuple(_pooled(input, out) for out in max_with_indices(graph, x))
        return _pooled(input, propagate(graph, messages.copy, "max", src=x))


class _AdaptiveAvgPool(pooling._AdaptiveAvgPoolNd):
    """y_i = mean of the sites that block i overlaps. One block gives a plain tensor."""

    dims: int

    def forward(self, input: Sites) -> Any:
        graph, x = read(input, self.dims, adaptive, self.output_size)
        return _pooled(input, propagate(graph, messages.copy, "mean", src=x))


class _MaxUnpool(pooling._MaxUnpoolNd):
    """Each number returns to the site that max pooling took it from; the others are zero."""

    dims: int

    def forward(self: Any, input: Sites, indices: Sites, output_size: Any = None) -> Any:
        x, places = (read(t, self.dims, _no_graph)[1] for t in (input, indices))
        if places.dtype != torch.int64 or places.shape != x.shape or places.grid != x.grid:
            raise ValueError(f"indices must be int64 and laid out like the input {x}, not {places}")
        graph = unpooling(places, self.kernel_size, self.stride, self.padding, output_size)
        return like(input, unpool(graph, x))


def _no_graph(grid: Any) -> None:
    return None


class MaxPool1d(_MaxPool, torch.nn.MaxPool1d):
    __doc__, dims = _MaxPool.__doc__, 1


class MaxPool2d(_MaxPool, torch.nn.MaxPool2d):
    __doc__, dims = _MaxPool.__doc__, 2


class MaxPool3d(_MaxPool, torch.nn.MaxPool3d):
    __doc__, dims = _MaxPool.__doc__, 3


class AvgPool1d(_AvgPool, torch.nn.AvgPool1d):
    __doc__, dims = _AvgPool.__doc__, 1


class AvgPool2d(_AvgPool, torch.nn.AvgPool2d):
    __doc__, dims = _AvgPool.__doc__, 2


class AvgPool3d(_AvgPool, torch.nn.AvgPool3d):
    __doc__, dims = _AvgPool.__doc__, 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool, torch.nn.AdaptiveMaxPool1d):
    __doc__, dims = _AdaptiveMaxPool.__doc__, 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool, torch.nn.AdaptiveMaxPool2d):
    __doc__, dims = _AdaptiveMaxPool.__doc__, 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool, torch.nn.AdaptiveMaxPool3d):
    __doc__, dims = _AdaptiveMaxPool.__doc__, 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool, torch.nn.AdaptiveAvgPool1d):
    __doc__, dims = _AdaptiveAvgPool.__doc__, 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool, torch.nn.AdaptiveAvgPool2d):
    __doc__, dims = _AdaptiveAvgPool.__doc__, 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool, torch.nn.AdaptiveAvgPool3d):
    __doc__, dims = _AdaptiveAvgPool.__doc__, 3


class MaxUnpool1d(_MaxUnpool, torch.nn.MaxUnpool1d):
    __doc__, dims = _MaxUnpool.__doc__, 1


class MaxUnpool2d(_MaxUnpool, torch.nn.MaxUnpool2d):
    __doc__, dims = _MaxUnpool.__doc__, 2


class MaxUnpool3d(_MaxUnpool, torch.nn.MaxUnpool3d):
    __doc__, dims = _MaxUnpool.__doc__, 3
