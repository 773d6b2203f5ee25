"""Batches of small graphs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch

from graphnn.data.graph_set import GraphBatch, GraphSet


class GraphLoader:
    """Yields a `GraphBatch` for every `batch_size` graphs, copied out of tensors packed once.

    Args:
        graphs: a `GraphSet`, or anything that `GraphSet.from_graphs` takes.
        shuffle: gives a new order in each pass, from `seed` or else from torch's generator.
    """

    def __init__(
        self, graphs: GraphSet | Iterable[Any], batch_size: int = 64, shuffle: bool = False,
        *, seed: int | None = None,
    ) -> None:  # fmt: skip
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.graphs = graphs if isinstance(graphs, GraphSet) else GraphSet.from_graphs(graphs)
        self.batch_size, self.shuffle = batch_size, shuffle
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)

    def __len__(self) -> int:
        return -(-len(self.graphs) // self.batch_size)

    def __iter__(self) -> Iterator[GraphBatch]:
        count = len(self.graphs)
        if self.shuffle:
            order = torch.randperm(count, generator=self._generator, device="cpu").numpy()
        else:
            order = numpy.arange(count)
        for start in range(0, count, self.batch_size):
            yield self.graphs.batch(order[start : start + self.batch_size])
