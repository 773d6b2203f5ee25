"""The rows that a model has been trained, validated and tested on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.row_keys import (
    content_keys,
    graph_keys,
    name_keys,
    packed,
    unique_or_zero,
    unpacked,
)
from graphnn.data.splits import Split

TRAIN, VAL, TEST, NEW = range(4)


class RowKeys:
    """A node is known by its id and its features, a salt by its parent, a graph by its contents."""

    def __init__(self, data: GraphData | GraphSet | Questions, is_usable: Tensor) -> None:
        self.is_usable, rows = is_usable, is_usable.nonzero().squeeze(1)
        self.has_ids = not isinstance(data, GraphData) or data.node_ids is not None
        self.contents = None
        if isinstance(data, Molecules):
            self.names = data.identities()[rows.numpy()]
        elif isinstance(data, Questions):
            self.names = data.keys()[rows.numpy()]
        elif isinstance(data, GraphSet):
            self.names = graph_keys(data)[rows.numpy()]
            self.contents = graph_keys(data, is_rough=True)[rows.numpy()]
        else:
            self.names = name_keys(data, rows)
            self.contents = None if data.x is None else content_keys(data.x, rows)

    def of(self, split: Split) -> "Seen":
        keys = [self.names]
        if self.contents is not None:  # copies of one row do not make its contents common
            _, firsts, groups = numpy.unique(self.names, return_index=True, return_inverse=True)
            keys.append(unique_or_zero(self.contents[firsts])[groups])
        places = self.is_usable.cumsum(0) - 1
        parts = (numpy.stack(keys)[:, places[rows].numpy()] for rows in split)
        return Seen(*(packed(numpy.sort(part[part != 0])) for part in parts))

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
