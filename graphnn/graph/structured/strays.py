"""Finds the sites that resampling would lose.

An output site is present if any input site in its block is. Usually it also reads them all. A
stray is a position that is read, but only by the outputs of other blocks.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

Strays = tuple[Tensor, ...]
"""For each axis, [2, n]: an output that reads a stray, and that stray. Empty if no axis has any."""


def strays_among(axes: Iterable[tuple[Tensor, Tensor, int]]) -> Strays:
    """Each axis has its blocks [outputs, n], its (output, input) pairs, and the input's length."""
    found = tuple(_along_axis(*axis) for axis in axes)
    return found if any(pairs.numel() for pairs in found) else ()


def reading_pairs(taps: Tensor) -> Tensor:
    """[outputs, taps], with -1 for none, as [2, n]: each output, and each position it reads."""
    outputs, columns = (taps >= 0).nonzero().T
    return torch.stack([outputs, taps[outputs, columns]])


def _along_axis(blocks: Tensor, pairs: Tensor, length: int) -> Tensor:
    """Each stray goes to the reader whose block is nearest, and to the first of several."""
    outputs, inputs = pairs
    distance = (blocks.clamp(0, length - 1)[outputs] - inputs.unsqueeze(1)).abs().amin(1)
    rank = distance * len(blocks) + outputs
    best = rank.new_zeros(length).scatter_reduce(0, inputs, rank, "amin", include_self=False)
    return pairs[:, (rank == best[inputs]) & (distance > 0)]
