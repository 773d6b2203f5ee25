"""The rows that a model has been trained, validated and tested on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.row_keys import content_keys, graph_keys, name_keys, packed, unpacked
from graphnn.data.splits import Split

TRAIN, VAL, TEST, NEW = range(4)


class RowKeys:
    """A graph is known by its contents. A node is known by its id, and by its features."""

    def __init__(self, data: GraphData | GraphSet, is_usable: Tensor) -> None:
        self.is_usable, rows = is_usable, is_usable.nonzero().squeeze(1)
        self.has_ids = isinstance(data, GraphSet) or data.node_ids is not None
        self.contents = None
        if isinstance(data, GraphSet):
            self.names = graph_keys(data)[rows.numpy()]
            return
        self.names = name_keys(data, rows)
        if data.x is not None:
            self.contents = content_keys(data.x, rows)

    def of(self, split: Split) -> "Seen":
        places, keys = self.is_usable.cumsum(0) - 1, []
        if self.contents is not None:  # features that several nodes share identify none
            _, groups, counts = numpy.unique(self.contents, return_inverse=True, return_counts=True)
            is_unique = counts[groups] == 1
        for rows in split:
            own = places[rows].numpy()
            found = [self.names[own]]
            if self.contents is not None:
                found.append(self.contents[own[is_unique[own]]])
            keys.append(packed(numpy.sort(numpy.concatenate(found))))
        return Seen(*keys)

    def parts_in(self, seen: "Seen") -> Tensor:
        """[rows]: the first of TRAIN, VAL and TEST that each row has been in, or else NEW."""
        found = seen.parts_of(self.names)
        if self.contents is not None:
            by_content = seen.parts_of(self.contents)
            is_matched = by_content != NEW
            if not self.has_ids and is_matched.mean() > 0.5:  # the positions may have changed
                found[is_matched] = NEW
            found = numpy.minimum(found, by_content)
        parts = torch.full(self.is_usable.shape, NEW, device="cpu")
        parts[self.is_usable] = torch.from_numpy(found)
        return parts


@dataclass(frozen=True, repr=False)
class Seen:
    """Each part is its rows' 64-bit hashes, as text."""

    train: str = ""
    val: str = ""
    test: str = ""

    @staticmethod
    def union(others: Sequence["Seen"]) -> "Seen":
        others = [seen for seen in others if seen != Seen()]
        if len(others) == 1:
            return others[0]
        parts = zip(Seen()._keys(), *(seen._keys() for seen in others), strict=True)
        return Seen(*(packed(numpy.unique(numpy.concatenate(keys))) for keys in parts))

    def parts_of(self, keys: ndarray) -> ndarray:
        conditions = [numpy.isin(keys, known) for known in self._keys()]
        return numpy.select(conditions, [TRAIN, VAL, TEST], NEW)

    def _keys(self) -> list[ndarray]:
        return [*map(unpacked, (self.train, self.val, self.test))]
