"""Convolutions: a matrix for each offset of a window on a grid."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.nn.classic.on_grids import Sites
from graphnn.nn.functional import conv, conv_transpose
from graphnn.ops import messages, propagate


def _on_graph(layer: Any, message: messages.Filter, x: Any, graph: Graph) -> Any:
    if not isinstance(graph, Graph):
        raise TypeError("graph= takes a Graph whose edges have relations, such as grid.window(3)")
    bias = layer.bias
    if isinstance(x, Tensor):
        if x.dim() < 2 or x.shape[0] != graph.num_src:
            raise ValueError(f"with graph=, x has a row for each node, not shape {list(x.shape)}")
        bias = None if bias is None else bias.expand(*x.shape[1:-1], -1)
    return propagate(graph, message, src=x, plus=bias)


class _Conv(torch.nn.modules.conv._ConvNd):
    """y_i = b + sum over the window's edges e = (j, i) of x_j @ W[offset of e]

    As in torch this is cross-correlation: the kernel is not flipped. With `graph`, whose
    relations stand for the offsets in row-major order, the stride, padding and dilation are unused.

    Shapes: [B, in_channels, *size] or a `Signal` -> [B, out_channels, *new size] or a `Signal`;
    with `graph`, [num_src, ..., in_channels] -> [num_dst, ..., out_channels].
    """

    def forward(self, input: Sites, graph: Graph | None = None) -> Any:
        return self.convolve(self.weight, input, graph)

    def convolve(self, weight: Tensor, input: Sites, graph: Graph | None = None) -> Any:
        if graph is not None:
            return _on_graph(self, messages.Filter(weight, self.groups), input, graph)
        return conv(
            len(self.kernel_size), input, weight, self.bias, self.stride, self.padding,
            self.dilation, self.groups, self.padding_mode,
        )  # fmt: skip


class _ConvTranspose(torch.nn.modules.conv._ConvTransposeNd):
    """The convolution with the same arguments, on the reversed graph.

    A `Signal` returns to the sites of the grid that it was coarsened from, if the size is that
    grid's. Shapes are as for the convolution; a `graph` is used in the direction given.
    """

    def forward(self, input: Sites, output_size: Any = None, graph: Graph | None = None) -> Any:
        return self.convolve(self.weight, input, output_size, graph)

    def convolve(
        self: Any, weight: Tensor, input: Sites, output_size: Any = None, graph: Graph | None = None
    ) -> Any:
        if graph is not None:
            if output_size is not None:
                raise ValueError("output_size has no meaning with graph=")
            return _on_graph(self, messages.Filter(weight, self.groups, True), input, graph)
        dims, extra = len(self.kernel_size), self.output_padding
        if output_size is not None:
            extra = self._output_padding(
                input, output_size, self.stride, self.padding, self.kernel_size, dims, self.dilation
            )
        return conv_transpose(
            dims, input, weight, self.bias, self.stride, self.padding, extra, self.groups,
            self.dilation,
        )  # fmt: skip


class Conv1d(_Conv, torch.nn.Conv1d):
    __doc__ = f"{_Conv.__doc__}"


class Conv2d(_Conv, torch.nn.Conv2d):
    __doc__ = f"{_Conv.__doc__}"


class Conv3d(_Conv, torch.nn.Conv3d):
    __doc__ = f"{_Conv.__doc__}"


class ConvTranspose1d(_ConvTranspose, torch.nn.ConvTranspose1d):
    __doc__ = f"{_ConvTranspose.__doc__}"


class ConvTranspose2d(_ConvTranspose, torch.nn.ConvTranspose2d):
    __doc__ = f"{_ConvTranspose.__doc__}"


class ConvTranspose3d(_ConvTranspose, torch.nn.ConvTranspose3d):
    __doc__ = f"{_ConvTranspose.__doc__}"
