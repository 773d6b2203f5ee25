"""Which rows `fit` trains on, stops by, and tests on."""

import warnings
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.data.graph_set import GraphSet
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.schema.split_columns import MASKS
from graphnn.data.seen import NEW, TEST, TRAIN, VAL, RowKeys
from graphnn.data.splits import FRACTIONS, Split, TooFewRowsError, random_split
from graphnn.data.task import Data, is_known
from graphnn.graph.sampling.sampler import node_list

_PARTS = ("training", "validation", "test")
_FEWEST_NEW_ROWS = 10  # fewer are not split, but all trained on


def usable_rows(data: Data, y: Tensor) -> Tensor:
    """bool [rows]: those that are labelled and valid."""
    return is_known(y).any(1) & getattr(data, "is_valid", True)


def partition(
    data: Data, y: Tensor, split: Any, seed: int, earlier: Tensor, keys: RowKeys
) -> Split:
    """The usable rows of each part. `earlier` [rows] has the part of each in an earlier fit.

    A row that a model has learned from never gives it a score. A random split keeps rows in the
    parts that they had. A given one loses the held-out rows that are no longer fresh.
    """
    is_usable = usable_rows(data, y)
    split = _own_split(data, seed) if split is None else split
    if not isinstance(split, str | None) and len(split) != 3:
        raise ValueError("split needs three parts: training, validation and test")
    if isinstance(split, str | None) or all(isinstance(part, int | float) for part in split):
        train, val, test = _continued(data, y, is_usable, split, seed, earlier)
        if type(data) is GraphSet and (earlier == NEW).all():
            train, val, test = _with_repeats_together([train, val, test], keys)
    else:
        train, val, test = _still_fresh(_given(split, is_usable), earlier)
    if not len(train):
        raise ValueError("no training row has a label")
    if not len(val) and isinstance(data, Questions):
        kept, moved, _ = data.drawn(train, (0.9, 0.1, 0.0), seed, as_classes(y[train]), True)
        train, val = train[kept], train[moved]
    elif not len(val):
        fresh = train[earlier[train] != TRAIN]
        pool = fresh if len(fresh) >= _FEWEST_NEW_ROWS else train
        val = pool[random_split(len(pool), (0.9, 0.1, 0.0), seed, as_classes(y[pool]))[1]]
        train = train[~torch.isin(train, val)]
    return train, val, test


def _own_split(data: Data, seed: int) -> list[Tensor | None] | None:
    """From the masks, or from the fields that some of PyG's data sets have in their place."""
    fields = {mask: getattr(data, mask) for mask in MASKS} | getattr(data, "extras", {})
    parts = []
    for names in (("train",), ("val", "valid"), ("test",)):
        masks = [_column(fields.get(f"{name}_mask"), seed) for name in names]
        lists = [fields.get(f"{name}_{end}") for name in names for end in ("idx", "index")]
        parts.append(next((part for part in masks + lists if part is not None), None))
    return None if parts[0] is None else parts


def _with_repeats_together(parts: list[Tensor], keys: RowKeys) -> list[Tensor]:
    """Copies of a graph go where its first row went, unless that would leave a part empty."""
    rows = keys.is_usable.nonzero().squeeze(1)
    _, firsts, groups = numpy.unique(keys.names, return_index=True, return_inverse=True)
    together = [rows[torch.isin(rows[firsts[groups]], part)] for part in parts]
    is_emptied = any(len(old) and not len(new) for old, new in zip(parts, together, strict=True))
    return parts if is_emptied else together


def _as_rows(part: Any, count: int, name: str) -> Tensor:
    if isinstance(part, Tensor | numpy.ndarray) and part.shape == (count,) and count > 2:
        is_mask = ((part == 0) | (part == 1)).all()
        part = part == 1 if is_mask else part
    return node_list([] if part is None else part, count, f"the {name} rows")


def _given(split: Any, is_usable: Tensor) -> list[Tensor]:
    parts = [_as_rows(part, len(is_usable), name) for part, name in zip(split, _PARTS, strict=True)]
    parts = [rows[is_usable[rows]] for rows in parts]
    for a, b in combinations(range(3), 2):
        if (shared := parts[a][torch.isin(parts[a], parts[b])]).numel():
            raise ValueError(f"row {int(shared[0])} is both in {_PARTS[a]} and in {_PARTS[b]}")
    return parts


def _still_fresh(parts: list[Tensor], earlier: Tensor) -> list[Tensor]:
    fresh = [rows[earlier[rows] >= part] for part, rows in enumerate(parts)]
    if lost := sum(map(len, parts)) - sum(map(len, fresh)):
        warnings.warn(
            f"{lost} held-out row(s) are left out, because this model has learned from them in an "
            "earlier fit. For a new split, build a new model.",
            stacklevel=4,
        )
    return fresh


def _continued(
    data: Data, y: Tensor, is_usable: Tensor, split: Any, seed: int, earlier: Tensor
) -> list[Tensor]:
    check_split_name(data, split)
    if (earlier == NEW).all():
        return _drawn(data, y, is_usable, split, seed)
    if isinstance(data, Questions) and data.times is not None and split != "random":
        return _still_fresh(_drawn(data, y, is_usable, split, seed), earlier)  # the newest again
    parts = earlier.clone()
    if isinstance(data, Molecules) and split == "scaffold":
        parts[is_usable] = _lowest_in_group(parts[is_usable], data[is_usable].scaffolds())
    is_new = is_usable & (parts == NEW)
    parts[is_new] = TRAIN
    if is_new.sum() >= _FEWEST_NEW_ROWS:
        with suppress(TooFewRowsError):
            for part, rows in enumerate(_drawn(data, y, is_new, split, seed)):
                parts[rows] = part
    found = [(is_usable & (parts == part)).nonzero().squeeze(1) for part in (TRAIN, VAL, TEST)]
    if not len(found[TRAIN]):  # the caller wants to train on rows that were held out
        return _still_fresh(_drawn(data, y, is_usable, split, seed), earlier)
    if not len(found[TEST]):
        warnings.warn(
            "there is no test score: this model has learned from these rows", stacklevel=4
        )
    return found


def _lowest_in_group(parts: Tensor, groups: list[str]) -> Tensor:
    """A row that was learned from spoils its whole group."""
    numbers = torch.from_numpy(numpy.unique(numpy.array(groups), return_inverse=True)[1])
    return torch.full_like(numbers, NEW).scatter_reduce(0, numbers, parts, "amin")[numbers]


def check_split_name(data: Data, split: Any) -> None:
    choices = ("random", "scaffold") if isinstance(data, Molecules) else ("random",)
    if isinstance(split, str) and split not in choices:
        raise ValueError(f"split={split!r} is not one of {choices}, three shares or three parts")


def _drawn(data: Data, y: Tensor, is_usable: Tensor, split: Any, seed: int) -> list[Tensor]:
    fractions = FRACTIONS if isinstance(split, str | None) else tuple(split)
    rows = is_usable.nonzero().squeeze(1)
    if isinstance(data, Questions):
        found = data.drawn(rows, fractions, seed, as_classes(y[rows]), split != "random")  # type: ignore[arg-type]
        return [rows[part] for part in found]
    if isinstance(data, Molecules):
        usable = data[rows]
        draw = usable.scaffold_split if split == "scaffold" else usable.random_split
        return [rows[part] for part in draw(fractions, seed)]
    return [rows[part] for part in random_split(len(rows), fractions, seed, as_classes(y[rows]))]  # type: ignore[arg-type]


def as_classes(y: Tensor) -> Tensor | None:
    if not y.is_floating_point():
        return y
    return y[:, 0].long() if y.shape[1] == 1 and ((y == 0) | (y == 1)).all() else None


def _column(mask: Tensor | None, seed: int) -> Tensor | None:
    """Some of PyG's data sets have a column of masks for each of several splits."""
    if mask is None:
        return None
    return (mask if mask.dim() == 1 else mask[:, seed % mask.shape[1]]).bool()
