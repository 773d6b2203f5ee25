"""Copies weights [R, G, K, M] between layouts. A convolution's has the relation innermost, which
torch takes longer to copy than a sparse image takes to convolve."""

from torch import Tensor

from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.memory import empty

LANES = 16


@Kernel
def _copy(lanes: int) -> Body:
    def body(
        task: int, count: int, inner: int, width: int,
        source: Pointer, s_r: int, s_g: int, s_k: int, s_m: int,
        to: Pointer, t_r: int, t_g: int, t_panel: int, t_k: int, t_m: int,
    ) -> None:  # fmt: skip
        panels = -(-width // lanes)
        part, panel = task // panels, task % panels
        span = min(lanes, width - panel * lanes)
        for k in range(inner):
            for relation in range(count):
                start = relation * s_r + part * s_g + k * s_k + panel * lanes * s_m
                at = relation * t_r + part * t_g + k * t_k + panel * t_panel
                if span == lanes:
                    for lane in range(lanes):
                        to[at + lane * t_m] = source[start + lane * s_m]
                else:
                    for lane in range(span):
                        to[at + lane * t_m] = source[start + lane * s_m]

    return body


def _run(weight: Tensor, lanes: int, to: Tensor, strides: tuple[int, ...]) -> Tensor:
    count, parts, inner, width = weight.shape
    tasks = parts * -(-width // lanes)
    _copy((lanes,), tasks, count, inner, width, weight, *weight.stride(), to, *strides)
    return to


def in_panels(weight: Tensor, lanes: int) -> Tensor:
    """[R, G, panels, K, lanes], with zeros past column M."""
    count, parts, inner, width = weight.shape
    panels = empty((count, parts, -(-width // lanes), inner, lanes), weight.dtype, weight.device)
    return _run(weight, lanes, panels.zero_() if width % lanes else panels, panels.stride())


def with_order(weight: Tensor, order: tuple[int, ...]) -> Tensor:
    """The same values, with their axes in memory in this `order`, outermost first."""
    out = empty([weight.shape[axis] for axis in order], weight.dtype, weight.device)
    out = out.permute([order.index(axis) for axis in range(4)])
    t_r, t_g, t_k, t_m = out.stride()
    return _run(weight, LANES, out, (t_r, t_g, LANES * t_m, t_k, t_m))
