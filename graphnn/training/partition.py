"""Which rows `fit` trains on, stops by, and tests on."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.molecules import Molecules
from graphnn.data.splits import FRACTIONS, Split, random_split
from graphnn.data.task import Data, is_known
from graphnn.graph.sampling import node_list

_PARTS = ("training", "validation", "test")


def partition(data: Data, y: Tensor, split: Any, seed: int) -> Split:
    """The labelled, valid rows of each part."""
    is_usable = is_known(y).any(1) & getattr(data, "is_valid", True)
    if split is None and isinstance(data, GraphData) and data.train_mask is not None:
        split = [_column(m, seed) for m in (data.train_mask, data.val_mask, data.test_mask)]
    if not isinstance(split, str | None) and len(split) != 3:
        raise ValueError("split needs three parts: training, validation and test")
    if isinstance(split, str | None) or all(isinstance(part, int | float) for part in split):
        parts = _drawn(data, y, is_usable, split, seed)
    else:
        parts = [
            node_list([] if part is None else part, len(y), f"the {name} rows")
            for part, name in zip(split, _PARTS, strict=True)
        ]
    train, val, test = parts = [rows[is_usable[rows]] for rows in parts]
    for a, b in combinations(range(3), 2):
        if (shared := parts[a][torch.isin(parts[a], parts[b])]).numel():
            raise ValueError(f"row {int(shared[0])} is both in {_PARTS[a]} and in {_PARTS[b]}")
    if not len(train):
        raise ValueError("no training row has a label")
    if not len(val):
        kept, held, _ = random_split(len(train), (0.9, 0.1, 0.0), seed, _classes(y[train]))
        train, val = train[kept], train[held]
    return train, val, test


def _drawn(data: Data, y: Tensor, is_usable: Tensor, split: Any, seed: int) -> list[Tensor]:
    fractions = FRACTIONS if isinstance(split, str | None) else tuple(split)
    choices = ("random", "scaffold") if isinstance(data, Molecules) else ("random",)
    if isinstance(split, str) and split not in choices:
        raise ValueError(f"split={split!r} is not one of {choices}, three shares or three parts")
    rows = is_usable.nonzero().squeeze(1)
    if isinstance(data, Molecules):
        usable = data[rows]
        draw = usable.scaffold_split if split == "scaffold" else usable.random_split
        return [rows[part] for part in draw(fractions, seed)]
    return [rows[part] for part in random_split(len(rows), fractions, seed, _classes(y[rows]))]  # type: ignore[arg-type]


def _classes(y: Tensor) -> Tensor | None:
    if not y.is_floating_point():
        return y
    return y[:, 0].long() if y.shape[1] == 1 and ((y == 0) | (y == 1)).all() else None


def _column(mask: Tensor | None, seed: int) -> Tensor | None:
    """Some of PyG's data sets have a column of masks for each of several splits."""
    if mask is None:
        return None
    return (mask if mask.dim() == 1 else mask[:, seed % mask.shape[1]]).bool()
