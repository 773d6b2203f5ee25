"""Graphs on grids by torch's dense operators. Each rule gives a result, or a reason as text."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from graphnn.graph.structured.resampling import Adaptive, Interpolation, Unpooling
from graphnn.graph.structured.stencils import Window
from graphnn.ops import messages
from graphnn.ops.edge_data import Average, Interpolated
from graphnn.ops.reductions.extremes import Max
from graphnn.ops.reductions.sums import Mean, Sum
from graphnn.ops.routes.backend import COSTS_LESS, NO_OPERATOR
from graphnn.ops.routes.call import Call
from graphnn.ops.routes.limits import dense_convolution_wins
from graphnn.ops.sites.signal import Signal

_SUFFIXES = {3: "1d", 4: "2d", 5: "3d"}
_EDITED = "the grid has been edited"


def run(call: Call) -> Signal | Tensor | str:
    graph, message, reduction, src, edge = (
        call.graph,
        call.message,
        call.reduction,
        call.src,
        call.edge,
    )
    if call.dst is not None:
        return NO_OPERATOR
    if type(message) is messages.Filter and edge is None and type(reduction) is Sum:
        return _convolve(call, src, call.plus) if type(src) is Signal else _convolve_rows(call)
    if not getattr(graph, "is_unedited", False):
        return _EDITED
    if call.plus is not None or type(src) is not Signal:
        return NO_OPERATOR
    out = None
    if message is messages.copy and type(reduction) is Max:
        out = _max_pool(graph, src.values, False)
    elif type(graph) is Adaptive and message is messages.copy and type(reduction) is Mean:
        out = _operator("adaptive_avg_pool", src.values)(src.values, graph.target.size)
    elif type(graph) is Window and type(edge) is Average and message is messages.weighted:
        out = _average(graph, src.values, edge) if type(reduction) is Sum else None
    elif type(graph) is Interpolation and type(reduction) is Sum:
        copies = message is messages.copy and graph.rule.mode.startswith("nearest")
        if copies or (message is messages.weighted and type(edge) is Interpolated):
            out = _interpolate(graph, src.values, copies)
    return NO_OPERATOR if out is None else Signal(graph.target, out)


def _convolve_rows(call: Call) -> Tensor | str:
    """For features x [num_src, C]."""
    if not call.graph.is_unedited:
        return _EDITED
    if not isinstance(call.src, Tensor) or call.src.dim() != 2:
        return NO_OPERATOR
    out = _convolve(call, Signal.from_rows(call.graph.source, call.src.unsqueeze(1)), None)
    return out if isinstance(out, str) else call.with_plus(out.rows().squeeze(1))


def max_with_indices(graph: Any, src: Signal) -> tuple[Signal, Signal] | None:
    found = _max_pool(graph, src.values, True) if getattr(graph, "is_unedited", False) else None
    return found and (Signal(graph.target, found[0]), Signal(graph.target, found[1]))


def unpool(graph: Unpooling, src: Signal) -> Signal | None:
    if not getattr(graph, "is_unedited", False):
        return None
    rule = graph.rule
    out = _operator("max_unpool", src.values)(
        src.values, graph.indices.values, rule.kernel_size, rule.stride, rule.before,
        graph.target.size,
    )  # fmt: skip
    return Signal(graph.target, out)


def _operator(name: str, x: Tensor) -> Any:
    return getattr(functional, name + _SUFFIXES[x.ndim])


def _convolve(call: Call, src: Signal, bias: Tensor | None) -> Signal | str:
    graph, message = call.graph, call.message
    window, weight = graph.reversed() if message.is_transposed else graph, message.weight
    if type(window) is not Window or (*weight.shape,)[2:] != window.rule.kernel_size:
        return NO_OPERATOR
    rule, groups, is_masked = window.rule, message.groups, window.source.is_masked
    if rule.ceil_mode:
        return NO_OPERATOR
    if is_masked:
        channels = weight.shape[1] * groups, weight.shape[0]
        if not dense_convolution_wins(window, src.shape[0], channels, groups):
            return "so few sites are present that the kernel costs less"
        call.tell(COSTS_LESS)
    if message.is_transposed:
        if not window.is_evenly_padded:
            return NO_OPERATOR
        x, grid, extra = src.dense(), window.source, window.output_padding
        out = _operator("conv_transpose", x)(
            x, weight, bias, rule.stride, rule.before, extra, groups, rule.dilation
        )
    else:
        x = src.dense() if window.is_evenly_padded else _padded(window, src)
        if x is None:
            return NO_OPERATOR
        grid, padding = window.target, rule.before if window.is_evenly_padded else 0
        out = _operator("conv", x)(x, weight, bias, rule.stride, padding, rule.dilation, groups)
    return Signal.from_dense(grid, out) if is_masked else Signal(grid, out)


def _padded(window: Window, src: Signal) -> Any:
    rule, grid = window.rule, window.source
    modes = ["circular" if wraps else rule.padding_mode for wraps in grid.wrap]
    if any(
        m == "circular" and pad > n for m, pad, n in zip(modes, rule.after, grid.size, strict=True)
    ):
        return None  # torch wraps around once at most
    x = src.dense()
    for mode in dict.fromkeys(modes):
        pads = [
            side[axis] if modes[axis] == mode else 0
            for axis in reversed(range(len(modes)))
            for side in (rule.before, rule.after)
        ]
        x = functional.pad(x, pads, "constant" if mode == "zeros" else mode)
    return x


def _max_pool(graph: Any, x: Tensor, with_indices: bool) -> Any:
    if type(graph) is Adaptive:
        return _operator("adaptive_max_pool", x)(x, graph.target.size, with_indices)
    if type(graph) is not Window or not (graph.is_pooling and graph.is_evenly_padded):
        return None
    rule = graph.rule
    return _operator("max_pool", x)(
        x, rule.kernel_size, rule.stride, rule.before, rule.dilation, rule.ceil_mode, with_indices
    )


def _average(graph: Window, x: Tensor, average: Average) -> Tensor | None:
    rule = graph.rule
    if not (graph.is_pooling and graph.is_evenly_padded) or max(rule.dilation) > 1:
        return None
    divisor = () if average.divisor is None else (average.divisor,)
    return _operator("avg_pool", x)(
        x, rule.kernel_size, rule.stride, rule.before, rule.ceil_mode, average.counts_padding,
        *divisor,
    )  # fmt: skip


def _interpolate(graph: Interpolation, x: Tensor, copies: bool) -> Tensor:
    mode, scale, align_corners = graph.rule
    size = graph.target.size if scale is None else None
    return functional.interpolate(x, size, scale, mode, None if copies else align_corners)
