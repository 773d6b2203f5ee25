"""Pooling and its reverse: a copy or a fixed weight along the edges between two grids.

Each layer takes [B, C, *size] or a `Signal`, and sees only the sites that are present.
"""

from typing import Any

import torch
from torch.nn.modules import pooling

from graphnn.nn import functional
from graphnn.nn.classic.on_grids import Sites


class _MaxPool(pooling._MaxPoolNd):
    """y_i = max over the window's edges (j, i) of x_j"""

    dims: int

    def forward(self, input: Sites) -> Any:
        moves = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return functional.max_pool(self.dims, input, *moves, self.return_indices)


class _AvgPool(pooling._AvgPoolNd):
    """y_i = mean over the window's edges (j, i) of x_j; padding counts if `count_include_pad`."""

    dims: int

    def forward(self: Any, input: Sites) -> Any:
        moves = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisor = self.divisor_override if self.dims > 1 else None
        return functional.avg_pool(self.dims, input, *moves, self.count_include_pad, divisor)


class _AdaptiveMaxPool(pooling._AdaptiveMaxPoolNd):
    """y_i = max of the sites that block i overlaps. One block gives a plain tensor."""

    dims: int

    def forward(self, input: Sites) -> Any:
        return functional.adaptive_max_pool(self.dims, input, self.output_size, self.return_indices)


class _AdaptiveAvgPool(pooling._AdaptiveAvgPoolNd):
    """y_i = mean of the sites that block i overlaps. One block gives a plain tensor."""

    dims: int

    def forward(self, input: Sites) -> Any:
        return functional.adaptive_avg_pool(self.dims, input, self.output_size)


class _MaxUnpool(pooling._MaxUnpoolNd):
    """Each number returns to the site that max pooling took it from; the others are zero."""

    dims: int

    def forward(self: Any, input: Sites, indices: Sites, output_size: Any = None) -> Any:
        moves = self.kernel_size, self.stride, self.padding
        return functional.max_unpool(self.dims, input, indices, *moves, output_size)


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
