"""A generated pass sums a band of targets onto the stack, and the product reads them there."""

from functools import cache, partial
from typing import Any

import torch
from numba import float32
from torch import Tensor

from graphnn.graph.csr import BAND_ROWS as TASK_ROWS
from graphnn.graph.csr import Segments
from graphnn.kernels.cpu_only.linear import blocks
from graphnn.kernels.cpu_only.linear.cpu import pack
from graphnn.kernels.program import cpu as generated
from graphnn.kernels.program.passes import visits
from graphnn.kernels.program.program import Program
from graphnn.runtime.jit import Body, Kernel, Pointer, shifted, stack


@partial(Kernel, is_private=True)
def _joined(recipe: generated.Recipe, lanes: int) -> Body:
    gather, multiply = generated.intrinsic_of(recipe), blocks.band_multiplier(lanes)

    def body(
        task: int,
        tasks: Pointer,
        usual: int,
        panels: int,
        width: int,
        matrix: Pointer,
        own: Pointer,
        own_matrix: Pointer,
        has_own: int,
        kept: Pointer,
        keeps: int,
        out: Pointer,
        tiling: int,
        *for_gather: Any,
    ) -> None:
        first, end, cuts = tasks[task], tasks[task + 1], (usual, panels)
        # Rows are found by their ids, so the room is addressed as if all of them were there.
        room = stack(float32, 4 * TASK_ROWS * width)
        sums = kept if keeps else shifted(room, -first * width)
        own_part = shifted(room, (2 * TASK_ROWS - first) * width)
        gather(task, tiling, room, 0, *for_gather, sums, room)
        for band in range(first, end, blocks.BAND_ROWS):
            top = min(band, end - blocks.BAND_ROWS)
            if has_own:
                multiply((own, width), top, width, own_matrix, cuts, None, (own_part, width))
                multiply((sums, width), top, width, matrix, cuts, own_part, (out, width))
            else:
                multiply((sums, width), top, width, matrix, cuts, None, (out, width))

    return body


@cache
def _launcher(program: Program) -> generated.Launcher:
    (visit,), _ = visits(program)
    return generated.Launcher(visit.step, visit.sizes, torch.float32)


def multiply_sums(
    bands: Segments,
    program: Program,
    inputs: list[Tensor],
    matrix: Tensor,
    bias: Tensor | None,
    own: tuple[Tensor, Tensor] | None,
    kept: Tensor | None,
    out: Tensor,
) -> None:
    """out = sums @ matrix + bias + own[0] @ own[1], where `program` makes the sums [N, F].

    The matrices are [F, F]. The sums are also written to `kept`, if that is given.
    """
    launcher, width = _launcher(program), out.shape[1]
    (lanes, usual, count), packed = pack(matrix, bias)
    own_parts = (out, packed, 0) if own is None else (own[0], pack(own[1], None)[1], 1)
    results = (out, 0, out) if kept is None else (kept, 1, out)
    for_product: Any = bands.tasks, usual, count, width, packed, *own_parts, *results
    for_gather: Any = (
        launcher.tiling,
        bands.tasks,
        *bands.arrays,
        len(bands.edge),
        0,
        width,
        *inputs,
    )
    _joined((launcher.recipe, lanes), bands.num_tasks, *for_product, *for_gather)
