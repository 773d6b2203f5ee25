"""Convolutions: a matrix for each offset of a window on a grid."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.stencils import transposed_window, window
from graphnn.nn.on_grids import Sites, like, read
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
        message = messages.Filter(self.weight, self.groups)
        if graph is not None:
            return _on_graph(self, message, input, graph)
        options = self.kernel_size, self.stride, self.padding, self.dilation, self.padding_mode
        graph, x = read(input, len(self.kernel_size), window, *options)
        return like(input, propagate(graph, message, src=x, plus=self.bias))


class _ConvTranspose(torch.nn.modules.conv._ConvTransposeNd):
    """The convolution with the same arguments, on the reversed graph.

    A `Signal` returns to the sites of the grid that it was coarsened from, if the size is that
    grid's. Shapes are as for the convolution; a `graph` is used in the direction given.
    """

    def forward(self, input: Sites, output_size: Any = None, graph: Graph | None = None) -> Any:
        message = messages.Filter(self.weight, self.groups, is_transposed=True)
        if graph is not None:
            if output_size is not None:
                raise ValueError("output_size has no meaning with graph=")
            return _on_graph(self, message, input, graph)
        dims, extra = len(self.kernel_size), self.output_padding
        options: Any = self.kernel_size, self.stride, self.padding, self.dilation
        if output_size is not None:
            kernel_size, stride, padding, dilation = options
            extra = self._output_padding(  # type: ignore[assignment]
                input, output_size, stride, padding, kernel_size, dims, dilation  # type: ignore[arg-type]
            )  # fmt: skip
        graph, x = read(input, dims, transposed_window, *options, extra)
        return like(input, propagate(graph, message, src=x, plus=self.bias))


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
