"""Splits by time and by group, once or in folds."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.molecules import Molecules
from graphnn.data.named_columns import groups_of, times_of
from graphnn.data.questions import Questions
from graphnn.data.seen import RowKeys
from graphnn.data.splits import FRACTIONS, Split, time_split, whole_group_split
from graphnn.data.task import Data, labels
from graphnn.training.partition import as_classes, check_split_name, usable_rows

_OF_A_FOLD = (0.9, 0.1, 0.0)  # its other rows, for training and validation


def split_by(data: Data, split: Any, time: Any, groups: Any, seed: int) -> Split:
    """`split` is None or three shares, and one of `time` and `groups` is given."""
    has_shares = not isinstance(split, str | None) and all(
        isinstance(s, int | float) for s in split
    )
    if time is not None and groups is not None:
        raise ValueError("a split goes by time or by groups, and not by both")
    if not (split is None or has_shares):
        raise ValueError("a split by time or by groups takes three shares, and no other split")
    rows, keys = _rows_and_keys(data)
    fractions = tuple(split) if has_shares else FRACTIONS
    if time is not None:
        parts = time_split(times_of(data, time, rows), fractions)  # type: ignore[arg-type]
    else:
        parts = whole_group_split(groups_of(data, groups, rows), fractions, seed)  # type: ignore[arg-type]
    return _without_repeats(parts, rows, keys)


def in_folds(
    data: Data, count: int, split: Any, time: Any, groups: Any, seed: int
) -> Iterator[Split]:
    """Each usable row is tested once; by time, each fold tests a later period than the last."""
    check_split_name(data, split)
    ways = (split not in (None, "random")) + (time is not None) + (groups is not None)
    if ways > 1 or not isinstance(split, str | None):
        raise ValueError('folds go by one of split="random", split="scaffold", time= and groups=')
    rows, keys = _rows_and_keys(data)
    if split is None and not ways and isinstance(data, Questions):
        time = data.times
    if time is not None:
        folds = _by_time(times_of(data, time, rows), count)
    else:
        if groups is not None:
            together = groups_of(data, groups, rows)
        elif isinstance(data, Molecules) and split == "scaffold":
            together = numpy.array(data[rows].scaffolds())
        else:
            together = keys
        folds = _by_group(together, as_classes(labels(data).cpu()[rows]), count, seed)
    for parts in folds:
        yield _without_repeats(parts, rows, keys)


def _rows_and_keys(data: Data) -> tuple[Tensor, ndarray]:
    """The usable rows, and a number for each that its repeats share."""
    is_usable = usable_rows(data, labels(data).cpu())
    rows = is_usable.nonzero().squeeze(1)
    return rows, rows.numpy() if isinstance(data, GraphData) else RowKeys(data, is_usable).names


def _by_group(groups: ndarray, classes: Tensor | None, count: int, seed: int) -> Iterator[Split]:
    from sklearn.model_selection import KFold, StratifiedKFold

    _, firsts, numbers, sizes = numpy.unique(groups, True, True, True)
    if len(firsts) < count:
        raise ValueError(f"{count} folds need as many groups of rows, and there are {len(firsts)}")
    if classes is not None and sizes.max() <= len(groups) / count / 10:
        folds = numpy.empty(len(firsts), int)
        splitter = StratifiedKFold if classes.bincount().max() >= count else KFold
        with warnings.catch_warnings(action="ignore"):  # of classes with fewer rows than folds
            drawn = splitter(count, shuffle=True, random_state=seed).split(firsts, classes[firsts])
            for fold, (_, tested) in enumerate(drawn):
                folds[tested] = fold
    else:
        folds = _filled_evenly(sizes, count, seed)
    for fold in range(count):
        is_tested = torch.from_numpy(folds[numbers] == fold)
        others = (~is_tested).nonzero().squeeze(1)
        train, val, _ = whole_group_split(numbers[others.numpy()], _OF_A_FOLD, seed + fold)
        yield others[train], others[val], is_tested.nonzero().squeeze(1)


def _filled_evenly(sizes: ndarray, count: int, seed: int) -> ndarray:
    """The fold of each group: from the largest down, each goes to the emptiest."""
    shuffled = numpy.random.default_rng(seed).permutation(len(sizes))
    folds, filled = numpy.empty(len(sizes), int), numpy.zeros(count, int)
    for group in shuffled[(-sizes[shuffled]).argsort(kind="stable")]:
        folds[group] = fold = filled.argmin()
        filled[fold] += sizes[group]
    return folds


def _by_time(times: ndarray, count: int) -> Iterator[Split]:
    periods = count + 1
    for fold in range(1, periods):
        known = torch.from_numpy(
            times <= numpy.quantile(times, (fold + 1) / periods, method="lower")
        )
        rows, past = known.nonzero().squeeze(1), fold / (fold + 1)
        train, val, test = time_split(times[rows.numpy()], (0.9 * past, 0.1 * past, 1 - past))
        yield rows[train], rows[val], rows[test]


def _unlike(rows: Tensor, others: Tensor, keys: ndarray) -> Tensor:
    return rows[torch.from_numpy(~numpy.isin(keys[rows.numpy()], keys[others.numpy()]))]


def _without_repeats(parts: Split, rows: Tensor, keys: ndarray) -> Split:
    """A molecule that was trained on gives no score, even in another group or at a later time."""
    train, val, test = parts
    fresh_val = _unlike(val, train, keys)
    fresh_test = _unlike(test, torch.cat([train, val]), keys)
    if lost := len(val) + len(test) - len(fresh_val) - len(fresh_test):
        warnings.warn(
            f"{lost} held-out row(s) are left out, since they repeat one of an earlier part",
            stacklevel=4,
        )
    return rows[train], rows[fresh_val], rows[fresh_test]
