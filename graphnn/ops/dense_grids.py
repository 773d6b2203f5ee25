"""Graphs on grids by torch's dense operators. Each rule returns None where it does not apply."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from graphnn.graph import Graph
from graphnn.graph.resampling import Adaptive, Interpolation, Unpooling
from graphnn.graph.stencils import Window, fine_size
from graphnn.ops import messages
from graphnn.ops.costs import dense_convolution_wins
from graphnn.ops.edge_data import Average, Interpolated
from graphnn.ops.signal import Signal


def propagate(
    graph: Graph, message: Any, reduce: Any, src: Signal, edge: Any, plus: Tensor | None
) -> Signal | None:
    if type(message) is messages.Filter:
        is_plain = edge is None and reduce == "sum"
        return _convolve(graph, message, src, plus) if is_plain else None
    if plus is not None or not _is_unedited(graph):
        return None
    out = None
    if message is messages.copy and reduce == "max":
        out = _max_pool(graph, src.values, False)
    elif type(graph) is Adaptive and message is messages.copy and reduce == "mean":
        out = _operator("adaptive_avg_pool", graph)(src.values, graph.target.size)
    elif type(graph) is Window and type(edge) is Average and message is messages.weighted:
        out = _average(graph, src.values, edge) if reduce == "sum" else None
    elif type(graph) is Interpolation and reduce == "sum":
        copies = message is messages.copy and graph.rule.mode.startswith("nearest")
        if copies or (message is messages.weighted and type(edge) is Interpolated):
            out = _interpolate(graph, src.values, copies)
    return None if out is None else Signal(graph.target, out)  # type: ignore[attr-defined]


def convolve_rows(graph: Window, message: Any, reduce: Any, x: Any, edge: Any) -> Tensor | None:
    """The same for features x [num_src, C] on an unedited grid."""
    if type(message) is not messages.Filter or not _is_unedited(graph):
        return None
    if not isinstance(x, Tensor) or x.dim() != 2:
        return None
    src = Signal.from_rows(graph.source, x.unsqueeze(1))
    out = propagate(graph, message, reduce, src, edge, None)
    return None if out is None else out.rows().squeeze(1)


def max_with_indices(graph: Any, src: Signal) -> tuple[Signal, Signal] | None:
    found = _max_pool(graph, src.values, True) if _is_unedited(graph) else None
    return found and (Signal(graph.target, found[0]), Signal(graph.target, found[1]))


def unpool(graph: Unpooling, src: Signal) -> Signal | None:
    if not _is_unedited(graph):
        return None
    rule = graph.rule
    out = _operator("max_unpool", graph)(
        src.values, graph.indices.values, rule.kernel_size, rule.stride, rule.before,
        graph.target.size,
    )  # fmt: skip
    return Signal(graph.target, out)


def _is_unedited(graph: Any) -> bool:
    is_known = type(graph) in (Window, Adaptive, Interpolation, Unpooling)
    return is_known and not (graph.source.is_masked or any(graph.source.wrap))


def _operator(name: str, graph: Any) -> Any:
    return getattr(functional, f"{name}{len(graph.source.size)}d")


def _convolve(graph: Any, message: Any, src: Signal, bias: Tensor | None) -> Signal | None:
    window, weight = graph.reversed() if message.is_transposed else graph, message.weight
    if type(window) is not Window or weight.shape[2:] != window.rule.kernel_size:
        return None
    rule, groups, is_masked = window.rule, message.groups, window.source.is_masked
    if rule.ceil_mode:
        return None
    if is_masked:
        channels = weight.shape[1] * groups, weight.shape[0]
        if not dense_convolution_wins(window, src.shape[0], channels, groups):
            return None
    is_zero_padded = rule.padding_mode == "zeros" and not any(window.source.wrap)
    is_even = is_zero_padded and rule.before == rule.after
    if message.is_transposed:
        if not is_even:
            return None
        least = fine_size(window.target.size, rule, (0,) * len(rule.stride))
        extra = [n - m for n, m in zip(window.source.size, least, strict=True)]
        grid, out = window.source, _operator("conv_transpose", window)(
            src.dense(), weight, bias, rule.stride, rule.before, extra, groups, rule.dilation
        )  # fmt: skip
    else:
        x, padding = (src.dense(), rule.before) if is_even else (_padded(window, src), 0)
        if x is None:
            return None
        grid, out = window.target, _operator("conv", window)(
            x, weight, bias, rule.stride, padding, rule.dilation, groups
        )  # fmt: skip
    return Signal.from_dense(grid, out) if is_masked else Signal(grid, out)


def _padded(window: Window, src: Signal) -> Tensor | None:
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


def _is_pooling(graph: Any) -> bool:
    """Whether torch's pooling operators accept this window."""
    rule = graph.rule
    fits = all(2 * pad <= n for pad, n in zip(rule.before, rule.kernel_size, strict=True))
    return fits and rule.padding_mode == "zeros" and rule.before == rule.after


def _max_pool(graph: Any, x: Tensor, with_indices: bool) -> Any:
    if type(graph) is Adaptive:
        return _operator("adaptive_max_pool", graph)(x, graph.target.size, with_indices)
    if type(graph) is not Window or not _is_pooling(graph):
        return None
    rule = graph.rule
    return _operator("max_pool", graph)(
        x, rule.kernel_size, rule.stride, rule.before, rule.dilation, rule.ceil_mode, with_indices
    )


def _average(graph: Window, x: Tensor, average: Average) -> Tensor | None:
    rule = graph.rule
    if not _is_pooling(graph) or max(rule.dilation) > 1:
        return None
    divisor = () if average.divisor is None else (average.divisor,)
    return _operator("avg_pool", graph)(
        x, rule.kernel_size, rule.stride, rule.before, rule.ceil_mode, average.counts_padding,
        *divisor,
    )  # fmt: skip


def _interpolate(graph: Interpolation, x: Tensor, copies: bool) -> Tensor:
    mode, scale, align_corners = graph.rule
    size = graph.target.size if scale is None else None
    return functional.interpolate(x, size, scale, mode, None if copies else align_corners)
