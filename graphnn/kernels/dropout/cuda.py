"""Triton version."""

from types import FunctionType

import triton
import triton.language as tl
from torch import Tensor

from graphnn.kernels.cuda_tiles import OPTIONS, accumulator_type
from graphnn.kernels.dropout import reference

BLOCK = 1024

# Triton's interpreter looks for `tl` among a function's globals.
_random_bits = triton.jit(FunctionType(reference.random_bits.__code__, globals()))


@triton.jit
def random_bits(positions, seed):
    keys = tl.load(seed).to(tl.uint32), tl.load(seed + 1).to(tl.uint32)
    return _random_bits(positions.to(tl.uint32), keys[0], keys[1]).to(tl.int32)


@triton.jit(do_not_specialize=["size", "least"])
def _drop(x, out, size, seed, least, gain: tl.float64, ACC: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * BLOCK
    positions = first + tl.arange(0, BLOCK)
    factor = tl.where(random_bits(positions, seed) >= least, tl.full((), gain, ACC), 0.0)
    if first + BLOCK <= size:  # without a mask, it loads whole vectors
        tl.store(out + positions, tl.load(x + positions).to(ACC) * factor)
    else:
        inside = positions < size
        tl.store(out + positions, tl.load(x + positions, inside).to(ACC) * factor, inside)


def drop(x: Tensor, seed: Tensor, p: float, out: Tensor) -> None:
    constants = reference.threshold(p), reference.gain(p), accumulator_type(x.dtype), BLOCK
    _drop[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), seed, *constants, **OPTIONS)
