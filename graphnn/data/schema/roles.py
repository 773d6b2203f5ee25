"""Columns that would flatter a score as features: row numbers, splits and copies of the target."""

from functools import cached_property

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema.cells import Cells
from graphnn.data.schema.column import Column
from graphnn.data.schema.kinds import FEW_VALUES
from graphnn.data.schema.spelling import folded, name_parts

MASKS = ("train_mask", "val_mask", "test_mask")
_PARTS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
_SPLIT_WORDS = {"split", "fold", "holdout"}
_FILLERS = {"is", "in", "for", "mask", "set", "data", "cv", "id"}
_COUNTER_NAMES = {"index", "idx", "unnamed", "row", "row number", "row num", "rownum", "row id"}
_ID_ENDINGS = {"id", "no", "nr", "number", "key", "serial", "index", "uid"}
_MADE_BY_A_MODEL = {"predicted", "prediction", "pred", "probability", "prob", "proba", "spread"}
_FEWEST_ROWS = 12
"""Fewer rows could show any pattern by chance."""


def is_counter_name(name: str) -> bool:
    """What pandas, R and spreadsheets call a column of row numbers."""
    words = " ".join(word for word in name_parts(name) if not word.isdecimal())
    return words in _COUNTER_NAMES or name in ("", "#", "level_0", "...1")


def counts_rows(name: str, values: ndarray) -> bool:
    """Whether these numbers [rows] are ids or row numbers, in any order."""
    start = values[:256].tolist()
    if len(set(start)) < len(start) and not is_counter_name(name):
        return False
    if (values % 1 > 0).any():
        return False
    found = numpy.unique(values[~numpy.isnan(values)])
    if is_counter_name(name):
        return len(found) > FEW_VALUES or len(found) == len(values)
    if len(found) < (~numpy.isnan(values)).sum():
        return False
    if _ID_ENDINGS.intersection(name_parts(name)[-1:]):
        return name_parts(name)[-1] == "id" or len(found) >= _FEWEST_ROWS
    # Measurements that fill half of their range would not all differ.
    return len(found) >= _FEWEST_ROWS and numpy.ptp(found) < 2 * len(found) * _step(found)


def _step(ascending: ndarray) -> int:
    return int(numpy.gcd.reduce(numpy.diff(ascending).clip(max=2**53).astype(numpy.int64)))


def is_split_name(name: str) -> bool:
    words = {word for word in name_parts(name) if not word.isdecimal()} - _FILLERS
    return len(words) == 1 and (words <= _SPLIT_WORDS or words <= _PARTS.keys())


def find_split(columns: list[Cells]) -> tuple[list[Cells], dict[str, Tensor]]:
    """The columns that share out the rows, and their masks: one of words, or a flag per part."""
    worded = [cells for cells in columns if names_parts(cells)]
    flagged = {
        _PARTS[word]: cells
        for cells in columns
        if is_split_name(cells.name) and _is_flag(cells)
        for word in name_parts(cells.name)
        if word in _PARTS
    }
    for cells in sorted(worded, key=lambda cells: folded(cells.name)):
        masks = masks_of(cells)
        if masks["train_mask"].any() and (masks["val_mask"] | masks["test_mask"]).any():
            return [cells], masks
    if not flagged or flagged.keys() == {1}:
        return [], {}
    flags = {part: cells.numbers(allows_truth=True) == 1 for part, cells in flagged.items()}
    rest = ~numpy.any([*flags.values()], axis=0)
    nobody = numpy.zeros_like(rest)
    parts = flags.get(0, rest), flags.get(1, nobody), flags.get(2, rest if 0 in flags else nobody)
    if not parts[0].any() or (numpy.sum(parts, axis=0) > 1).any():
        return [], {}
    return [*flagged.values()], dict(zip(MASKS, map(torch.tensor, parts), strict=True))


def masks_of(cells: Cells) -> dict[str, Tensor]:
    """From a column that says "train", "val" or "test"."""
    codes, words = cells.words()
    parts = numpy.array([_PARTS.get(folded(word), -1 if word else -2) for word in words])[codes]
    if (parts == -1).any():
        raise cells.error((parts == -1).argmax(), "is not train, val or test")
    return {mask: torch.from_numpy(parts == part) for part, mask in enumerate(MASKS)}


def names_parts(cells: Cells) -> bool:
    if cells.values.dtype.kind != "O" or cells.holds_arrays:
        return False
    if not all(folded(str(cell)) in _PARTS for cell in cells.sample):
        return False
    return all(folded(word) in _PARTS for word in cells.words()[1] if word)


def _is_flag(cells: Cells) -> bool:
    return all(
        folded(word) in ("", "0", "1", "true", "false", "yes", "no") for word in cells.words()[1]
    )


class Target:
    """Tells which columns repeat this one, whose labels [rows] are NaN where missing."""

    def __init__(self, column: Column, labels: ndarray) -> None:
        self.column, self.words = column, set(name_parts(column.name))
        self.rows = numpy.flatnonzero(~numpy.isnan(labels))
        self.labels = labels[self.rows]
        self.class_words = {frozenset(name_parts(name)) for name in column.categories}

    def is_predicted_by_name(self, name: str) -> bool:
        """Such as `predicted_label`, or `probability_a` for a class `a`."""
        words = set(name_parts(name))
        rest = words - _MADE_BY_A_MODEL
        if rest == words or (not rest and "spread" in words):
            return False
        return self.words <= rest or not rest or rest in self.class_words

    def is_repeated_by(self, name: str, values: ndarray) -> bool:
        """Whether `values` [rows] are the labels recoded. A namesake need only come close."""
        words = set(name_parts(name))
        is_namesake = self.words <= words or words - {"is"} in self.class_words
        if is_namesake and words - self.words <= {"id", "code", "name", "num", "encoded", "index"}:
            return len(self.labels) < _FEWEST_ROWS or self._agreement(values) > 0.5
        if len(self.labels) < _FEWEST_ROWS:
            return False
        if is_namesake:
            return self._agreement(values) > 0.8
        return self._is_one_to_one(values)

    @cached_property
    def _groups(self) -> tuple[ndarray, ndarray]:
        """The first row with each different label, in rising order, and each row's group."""
        _, firsts, groups = numpy.unique(self.labels, return_index=True, return_inverse=True)
        return self.rows[firsts], groups

    @cached_property
    def _is_measured(self) -> bool:
        return self.column.kind == "number" and len(self._groups[0]) > FEW_VALUES

    def _is_one_to_one(self, values: ndarray) -> bool:
        firsts, groups = self._groups
        own = values[firsts]
        if (
            len(set(own[:256].tolist())) < len(own[:256])
            or (own[groups] != values[self.rows]).any()
        ):
            return False
        if self.column.kind == "number":
            steps = numpy.diff(own)
            return len(own) > 1 and bool((steps > 0).all() or (steps < 0).all())
        return 1 < len(numpy.unique(own)) == len(own) <= len(self.rows) / 3

    def _agreement(self, values: ndarray) -> float:
        """From 0 to 1: how much of the guesswork about either one the other saves."""
        import pandas

        pairs = pandas.DataFrame({"label": self.labels, "value": values[self.rows]}).dropna()
        if pairs["value"].nunique() < 2:
            return 0.0
        if self._is_measured and pairs["value"].nunique() > FEW_VALUES:
            return float(abs(pairs.corr("spearman").iloc[0, 1]) > 0.99)
        if self._is_measured:  # bands of the measurement, which do not overlap
            bands = pairs.groupby("value")["label"].agg(["min", "max"]).sort_values("min")
            return float((bands["max"].to_numpy()[:-1] <= bands["min"].to_numpy()[1:]).all())
        counts, shares = pairs.value_counts(), [0.0]
        for known, guessed in (("label", "value"), ("value", "label")):
            blind = pairs[guessed].value_counts().max()
            if 3 * pairs[known].nunique() <= len(pairs) > blind:
                informed = counts.groupby(known).max().sum()
                shares.append((informed - blind) / (len(pairs) - blind))
        return max(shares)
