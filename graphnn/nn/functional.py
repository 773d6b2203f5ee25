"""The operations on grids, with the arguments of `torch.nn.functional`.

The layers call these, and so do torch's own functions when they are given a `Signal`. Each takes
the number of axes first, and then [B, C, *size], [C, *size] or a `Signal`.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphnn.graph.structured import shared
from graphnn.graph.structured.resampling import AXES_OF_MODE, adaptive, interpolation, unpooling
from graphnn.graph.structured.stencils import (
    Sliding,
    pooling_window,
    transposed_window,
    window,
    window_of,
)
from graphnn.nn.classic.on_grids import Sites, like, read
from graphnn.ops import Signal, messages, propagate
from graphnn.ops.edge_data import Average, Interpolated
from graphnn.ops.nodes.normalization import batch_norm
from graphnn.ops.sites.channels import CHANNEL_HANDLERS
from graphnn.ops.sites.pooling import max_with_indices, unpool
from graphnn.ops.sites.signal import HANDLERS


def conv(
    dims: int, input: Sites, weight: Tensor, bias: Tensor | None = None, stride: Any = 1,
    padding: Any = 0, dilation: Any = 1, groups: int = 1, padding_mode: str = "zeros",
) -> Any:  # fmt: skip
    kernel_size = (*weight.shape,)[2:]
    graph, x = read(input, dims, window, kernel_size, stride, padding, dilation, padding_mode)
    return like(input, propagate(graph, messages.Filter(weight, groups), src=x, plus=bias))


def conv_transpose(
    dims: int, input: Sites, weight: Tensor, bias: Tensor | None = None, stride: Any = 1,
    padding: Any = 0, output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> Any:  # fmt: skip
    moves = (*weight.shape,)[2:], stride, padding, dilation, output_padding
    graph, x = read(input, dims, transposed_window, *moves)
    return like(input, propagate(graph, messages.Filter(weight, groups, True), src=x, plus=bias))


def max_pool(
    dims: int, input: Sites, kernel_size: Any, stride: Any = None, padding: Any = 0,
    dilation: Any = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    moves = kernel_size, stride or kernel_size, padding, dilation
    graph, x = read(input, dims, pooling_window, *moves, "zeros", ceil_mode)
    graph = graph.nearest()
    if return_indices:
        return tuple(like(input, out) for out in max_with_indices(graph, x))
    return like(input, propagate(graph, messages.copy, "max", src=x))


def avg_pool(
    dims: int, input: Sites, kernel_size: Any, stride: Any = None, padding: Any = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Any:  # fmt: skip
    moves = kernel_size, stride or kernel_size, padding, 1
    graph, x = read(input, dims, pooling_window, *moves, "zeros", ceil_mode)
    share = Average(count_include_pad, divisor_override)
    return like(input, propagate(graph, messages.weighted, src=x, edge=share))


def _pooled(x: Sites, out: Signal) -> Any:
    """Global pooling leaves no grid, so its result is a plain tensor."""
    return out.dense() if type(x) is Signal and max(out.grid.size) == 1 else like(x, out)


def adaptive_max_pool(
    dims: int, input: Sites, output_size: Any, return_indices: bool = False
) -> Any:
    graph, x = read(input, dims, adaptive, output_size)
    if return_indices:
        return tuple(_pooled(input, out) for out in max_with_indices(graph, x))
    return _pooled(input, propagate(graph, messages.copy, "max", src=x))


def adaptive_avg_pool(dims: int, input: Sites, output_size: Any) -> Any:
    graph, x = read(input, dims, adaptive, output_size)
    return _pooled(input, propagate(graph, messages.copy, "mean", src=x))


def max_unpool(
    dims: int, input: Sites, indices: Sites, kernel_size: Any, stride: Any = None,
    padding: Any = 0, output_size: Any = None,
) -> Any:  # fmt: skip
    x, places = (read(each, dims, _no_graph)[1] for each in (input, indices))
    if places.dtype != torch.int64 or places.shape != x.shape or places.grid != x.grid:
        raise ValueError(f"indices must be int64 and laid out like the input {x}, not {places}")
    graph = unpooling(places, kernel_size, stride or kernel_size, padding, output_size)
    return like(input, unpool(graph, x))


def _no_graph(grid: Any) -> None:
    return None


def interpolate(
    input: Sites, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:  # fmt: skip
    if antialias:
        raise ValueError(
            "a Signal cannot be interpolated with antialias; call .dense() on it first"
        )
    options = size, scale_factor, mode, align_corners, recompute_scale_factor
    graph, x = read(input, input.dim() - 2, interpolation, *options)
    if mode in AXES_OF_MODE:
        return like(input, propagate(graph, messages.weighted, src=x, edge=Interpolated()))
    return like(input, propagate(graph, messages.copy, "mean" if mode == "area" else "sum", src=x))


def _pad(input: Signal, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    """A window of one entry."""
    dims = len(input.grid.size)
    if value or len(pad) > 2 * dims or min(pad) < 0 or input.grid.is_masked:
        return NotImplemented
    sides, ones = [*pad, *[0] * (2 * dims - len(pad))][::-1], (1,) * dims
    if not any(sides):
        return input
    mode = "zeros" if mode == "constant" else mode
    rule = Sliding(ones, ones, (*sides[1::2],), (*sides[::2],), ones, mode, False)
    graph = shared.on_grid(input.grid, window_of, rule)
    weight = input.values.new_ones(input.shape[1], 1, *ones)
    return propagate(graph, messages.Filter(weight, len(weight)), src=input)


def _pixel_shuffle(input: Signal, upscale_factor: int) -> Signal:
    groups, weight = input.shape[1] // upscale_factor**2, _one_pixel_each(input, upscale_factor)
    return conv_transpose(
        2, input, weight.repeat(groups, 1, 1, 1), None, upscale_factor, 0, 0, groups
    )


def _pixel_unshuffle(input: Signal, downscale_factor: int) -> Signal:
    groups, weight = input.shape[1], _one_pixel_each(input, downscale_factor)
    return conv(2, input, weight.repeat(groups, 1, 1, 1), None, downscale_factor, groups=groups)


def _one_pixel_each(input: Signal, side: int) -> Tensor:
    return torch.eye(side**2, dtype=input.dtype, device=input.device).view(-1, 1, side, side)


def _over_sites(
    reduce: str, function: Any, input: Signal, dim: Any = None, keepdim: bool = False, **rest: Any
) -> Any:
    """`mean`, `sum`, `amax` or `amin` over all the axes of the grid, or else over the channels."""
    axes = dim if isinstance(dim, tuple | list) else [] if dim is None else [dim]
    if rest or sorted(axis % input.ndim for axis in axes) != list(range(2, input.ndim)):
        return CHANNEL_HANDLERS[function](input, dim, keepdim, **rest)
    out = propagate(
        shared.on_grid(input.grid, adaptive, (1,)), messages.copy, reduce, src=input
    ).dense()
    return out if keepdim else out.flatten(1)


def _drop_channels(
    input: Signal, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    shape = *input.shape[:2], *[1] * len(input.grid.size)
    return input.mul(functional.dropout(input.values.new_ones(shape), p, training))


def _register() -> None:
    HANDLERS.update(CHANNEL_HANDLERS)
    pools = max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool, max_unpool
    for dims in (1, 2, 3):
        for ours in (conv, conv_transpose, *pools):
            HANDLERS[getattr(functional, f"{ours.__name__}{dims}d")] = partial(ours, dims)
        for ours in (max_pool, adaptive_max_pool):
            theirs = getattr(functional, f"{ours.__name__}{dims}d_with_indices")
            HANDLERS[theirs] = partial(_with_indices, partial(ours, dims))
        HANDLERS[getattr(functional, f"dropout{dims}d")] = _drop_channels
    for name, reduce in {"mean": "mean", "sum": "sum", "amax": "max", "amin": "min"}.items():
        for owner in (torch, Tensor):
            HANDLERS[getattr(owner, name)] = partial(_over_sites, reduce, getattr(owner, name))
    HANDLERS.update({functional.pad: _pad, functional.pixel_shuffle: _pixel_shuffle})
    HANDLERS[functional.pixel_unshuffle] = _pixel_unshuffle
    HANDLERS.update({functional.interpolate: interpolate, functional.batch_norm: batch_norm})


def _with_indices(pool: Any, *arguments: Any, **options: Any) -> Any:
    return pool(*arguments, **options | {"return_indices": True})


_register()
