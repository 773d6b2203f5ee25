"""Copies weights [R, G, K, M] between layouts. A convolution's has the relation innermost, which
torch takes longer to copy than a sparse image takes to convolve."""

from torch import Tensor

from graphnn.kernels.relation.cpu_blocks import count_panels, panel_start
from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.memory import empty

ROWS = 4  # of each matrix in turn
RUN = 8  # columns whose loop is unrolled
COLUMNS = 16  # at a time, unless they are a panel's


@Kernel
def _copy(is_to_panels: bool) -> Body:
    def body(
        task: int, count: int, inner: int, width: int, panels: int, lanes: int,
        source: Pointer, s_r: int, s_g: int, s_k: int, s_m: int,
        to: Pointer, t_r: int, t_g: int, t_k: int, t_m: int,
    ) -> None:  # fmt: skip
        part, panel = task // panels, task % panels
        left = panel_start(panel, panels, width, lanes)
        span = panel_start(panel + 1, panels, width, lanes) - left
        corner = part * t_g + left * (inner if is_to_panels else t_m)
        pitch = -(-span // lanes) * lanes if is_to_panels else t_k
        for top in range(0, inner, ROWS):
            for relation in range(count):
                for k in range(top, min(top + ROWS, inner)):
                    start = relation * s_r + part * s_g + k * s_k + left * s_m
                    at = corner + relation * t_r + k * pitch
                    for first in range(0, span - RUN + 1, RUN):
                        for column in range(RUN):
                            to[at + (first + column) * t_m] = source[start + (first + column) * s_m]
                    for column in range(span - span % RUN, span):
                        to[at + column * t_m] = source[start + column * s_m]

    return body


def _run(is_to_panels: bool, weight: Tensor, lanes: int, to: Tensor) -> Tensor:
    count, parts, inner, width = weight.shape
    panels = count_panels(width, lanes) if is_to_panels else -(-width // COLUMNS)
    sizes = count, inner, width, panels, lanes
    _copy((is_to_panels,), parts * panels, *sizes, weight, *weight.stride(), to, *to.stride())
    return to


def in_panels(weight: Tensor, lanes: int) -> Tensor:
    """Each matrix as one panel after another, with their rows padded to whole vectors."""
    *sizes, width = weight.shape
    panels = empty((*sizes, width + -width % lanes), weight.dtype, weight.device)
    return _run(True, weight, lanes, panels)


def with_order(weight: Tensor, order: tuple[int, ...]) -> Tensor:
    """The same values, with their axes in memory in this `order`, outermost first."""
    out = empty([weight.shape[axis] for axis in order], weight.dtype, weight.device)
    return _run(False, weight, RUN, out.permute([order.index(axis) for axis in range(4)]))
