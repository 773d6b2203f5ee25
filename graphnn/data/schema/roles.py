"""Columns that would flatter a score as features: row numbers, and copies of the target."""

from functools import cached_property

import numpy
from numpy import ndarray

from graphnn.data.schema.column import Column
from graphnn.data.schema.kinds import FEW_VALUES
from graphnn.data.schema.spelling import folded, name_parts

_COUNTER_NAMES = {"index", "idx", "unnamed", "row", "row number", "row num", "rownum", "row id"}
_ID_ENDINGS = {"id", "no", "nr", "number", "key", "serial", "index", "uid", "record", "seq"}
_STEADY_MEASURES = {"year", "age", "depth", "height", "distance", "dose", "temperature"}
_MADE_BY_A_MODEL = {
    "predicted",
    "prediction",
    "pred",
    "probability",
    "prob",
    "proba",
    "spread",
    "hat",
}
_MOST_TYPOS = 0.015  # of the rows of a copy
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
    if _STEADY_MEASURES.intersection(name_parts(name)):
        return False
    # Measurements that fill half of their range would not all differ.
    return len(found) >= _FEWEST_ROWS and numpy.ptp(found) < 2 * len(found) * _step(found)


def _step(ascending: ndarray) -> int:
    return int(numpy.gcd.reduce(numpy.diff(ascending).clip(max=2**53).astype(numpy.int64)))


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
        if rest == words or (not rest and words & {"spread", "hat"}):
            return False
        return (
            self.words <= rest
            or rest <= {"y", "label", "class", "target"}
            or rest in self.class_words
        )

    def is_repeated_by(self, column: Column, values: ndarray) -> bool:
        """Whether `values` [rows] are the labels recoded. A namesake need only come close."""
        words = set(name_parts(column.name))
        is_namesake = self.words <= words or words - {"is"} in self.class_words
        if is_namesake and words - self.words <= {"id", "code", "name", "num", "encoded", "index"}:
            return len(self.labels) < _FEWEST_ROWS or self._agreement(values) > 0.5
        if len(self.labels) < _FEWEST_ROWS:
            return False
        if (is_empty := numpy.isnan(values)).any() and self._marks_one_class(is_empty):
            return True
        if is_namesake:
            return self._agreement(values) > 0.8
        if column.categories and {*column.categories} <= {*map(folded, self.column.categories)}:
            return self._agreement(values) > 0.9
        if is_empty.any():
            labels = numpy.full(len(values), numpy.nan)
            labels[self.rows] = self.labels
            present = Target(self.column, numpy.where(is_empty, numpy.nan, labels))
            return len(present.labels) >= _FEWEST_ROWS and present._is_one_to_one(values)
        return self._is_one_to_one(values)

    @cached_property
    def _groups(self) -> tuple[ndarray, ndarray]:
        """The different labels, in rising order, and each row's position among them."""
        return numpy.unique(self.labels, return_inverse=True)

    @cached_property
    def _examples(self) -> ndarray:
        """[3, groups]: rows from all over each group."""
        groups = self._groups[1]
        sizes, by_group = numpy.bincount(groups), self.rows[groups.argsort(kind="stable")]
        return by_group[sizes.cumsum() - sizes + numpy.arange(1, 4)[:, None] * sizes // 4]

    @cached_property
    def _is_measured(self) -> bool:
        return self.column.kind == "number" and len(self._groups[0]) > FEW_VALUES

    def follows_the_order_of(self, values: ndarray) -> bool:
        """Whether the rows are sorted by class, and these `values` rise all through them."""
        if not self._is_sorted or len(self.labels) < 2 * _FEWEST_ROWS:
            return False
        return bool((numpy.diff(values[self.rows]) > 0).all())

    @cached_property
    def _is_sorted(self) -> bool:
        num_runs = (numpy.diff(self.labels) != 0).sum() + 1
        return self.column.kind != "number" and 1 < num_runs == len(self._groups[0])

    def is_given_away_by(self, values: ndarray) -> bool:
        """Whether these few categories [rows] leave no doubt about the class."""
        if self._is_measured or len(self.labels) < 5 * _FEWEST_ROWS:
            return False
        own, groups = numpy.nan_to_num(values[self.rows], nan=-1), self._groups[1]
        count = len(numpy.unique(own))
        return 5 * count <= len(own) and len(numpy.unique(own * len(own) + groups)) == count > 1

    def _is_one_to_one(self, values: ndarray) -> bool:
        groups = self._groups[1]
        own = numpy.sort(values[self._examples], axis=0)[1]  # the median, in case one is a typo
        if self._is_measured:  # in other units, perhaps rounded
            start = numpy.diff(own[:256])
            if not ((start >= 0).all() or (start <= 0).all()):
                return False
        elif len(set(own[:256].tolist())) < len(own[:256]):
            return False
        is_off = own[groups] != values[self.rows]
        if (
            is_off.mean() > _MOST_TYPOS
            or (numpy.bincount(groups, is_off) > numpy.bincount(groups) / 10).any()
        ):
            return False
        count, steps = len(numpy.unique(own)), numpy.diff(own)
        if self.column.kind == "number":
            is_varied = count > FEW_VALUES or count == len(own) > 1
            return is_varied and bool((steps >= 0).all() or (steps <= 0).all())
        return 1 < count == len(own) <= len(self.rows) / 3

    def _marks_one_class(self, is_empty: ndarray) -> bool:
        """Such as a reason for leaving, which only those who left have."""
        groups, is_empty = self._groups[1], is_empty[self.rows]
        if self._is_measured or min(is_empty.sum(), (~is_empty).sum()) < _FEWEST_ROWS / 2:
            return False
        return not numpy.isin(groups[is_empty], groups[~is_empty]).any()

    def _agreement(self, values: ndarray) -> float:
        """From 0 to 1: how much of the guesswork about either one the other saves."""
        import pandas

        pairs = pandas.DataFrame({"label": self.labels, "value": values[self.rows]}).dropna()
        if pairs["value"].nunique() < 2:
            return 0.0
        if self._is_measured and pairs["value"].nunique() > FEW_VALUES:
            return float(abs(pairs.corr("spearman").iloc[0, 1]) > 0.999)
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
