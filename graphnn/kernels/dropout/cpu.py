"""Numba version."""

import torch
from numba.extending import register_jitable
from torch import Tensor

from graphnn.kernels.dropout.reference import gain, random_bits, threshold
from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.memory import accumulator
from graphnn.runtime.simd import Tile, arange, full, lanes_within, load, store, where

TASK_SIZE = 16384

register_jitable(random_bits)


@Kernel
def _drop(dtype: torch.dtype, lanes: int) -> Body:
    tile, ids = Tile(dtype, 1, lanes), Tile(torch.uint32, 1, lanes)

    def body(
        task: int, size: int, x: Pointer, seed: Pointer, least: int, factor: float, out: Pointer
    ) -> None:
        for start in range(task * TASK_SIZE, min((task + 1) * TASK_SIZE, size), lanes):
            at = min(start, size - lanes)
            kept = random_bits(arange(ids) + at, seed[0], seed[1]) >= least
            store(load(tile, x, at, lanes) * where(kept, full(tile, factor), 0.0), out, at, lanes)

    return body


def drop(x: Tensor, seed: Tensor, p: float, out: Tensor) -> None:
    size = x.numel()
    constants = accumulator(x.dtype), lanes_within(size)
    _drop(constants, -(-size // TASK_SIZE), size, x, seed, threshold(p), gain(p), out)
