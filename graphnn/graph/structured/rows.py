"""The rows of a tensor as edges, so that a generated kernel can go through them in order."""

from dataclasses import replace

import torch
from torch import Tensor

from graphnn.graph.csr import SEGMENT_EDGES, Csr, Segments, split_hubs
from graphnn.graph.structured.bands import Structured
from graphnn.runtime.modes import recent

_BLOCK_NUMBERS, _LEAST_ROWS = 1 << 15, 16


class Rows(Structured):
    """An edge from each row to its block of `size` rows. A thread takes a block at a time."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__(count, -(-count // size), True, "cpu")
        self._size = size

    @property
    def num_edges(self) -> int:
        return self._num_src

    def segments(self) -> Segments:
        return self.derive("segments", self._blocks)

    def _blocks(self) -> Segments:
        ids, tasks = self._ids(), torch.arange(self._num_dst + 1, device=self.device)
        offsets = (tasks * self._size).clamp(max=self._num_src).int()
        return replace(split_hubs(Csr(offsets, ids, ids)), tasks=tasks)

    def _list_edges(self) -> Tensor:
        return torch.stack([self._ids(), self._ids() // self._size])

    def _ids(self) -> Tensor:
        return torch.arange(self._num_src, dtype=torch.int32, device=self.device)


@recent
def rows_of(count: int, width: int) -> Rows:
    """For a tensor on the CPU with `count` rows of `width` numbers."""
    return Rows(count, min(max(_BLOCK_NUMBERS // width, _LEAST_ROWS), SEGMENT_EDGES["cpu"]))
