"""A column as features."""

from collections import Counter

import numpy
from numpy import ndarray

from graphnn.data.schema.cells import Cells, Dialect
from graphnn.data.schema.column import Column
from graphnn.data.schema.spelling import folded, plain, quoted

MAX_CATEGORIES = 256


class UselessColumnError(ValueError):
    """The column cannot be a feature, for the `reason` given."""

    def __init__(self, cells: Cells, reason: str) -> None:
        super().__init__(f"{cells.origin}: {quoted(cells.name)} is no feature, being {reason}")
        self.reason = reason


def describe_feature(cells: Cells, kind: str, is_asked_for: bool) -> tuple[Column, ndarray]:
    """The description, and the values [rows, width] with NaN for an empty cell."""
    if kind == "category":
        return _describe_categories(cells, is_asked_for)
    unit = cells.unit if kind in ("number", "flag") else ""
    values = Column(cells.name, "feature", kind, unit=unit, dialect=cells.dialect).measure(cells)
    is_empty = numpy.isnan(values)
    known = values[~is_empty.any(1)] if is_empty.any() else values
    if not known.size:
        raise UselessColumnError(cells, "empty")
    if kind in ("number", "flag"):
        kind = "flag" if ((known == 0) | (known == 1)).all() else "number"
    if (
        kind == "flag" and len(known) < len(values) and known.all()
    ):  # a column of ticks, where an empty cell is a no
        values = known = numpy.nan_to_num(values)
        return Column(cells.name, "feature", kind, (), (0.0,), tuple(known.std(0).tolist())), values
    mean = known.sum(0) / len(known)
    deviation = (numpy.square(known - mean).sum(0) / len(known)) ** 0.5
    fill, scale = tuple(mean.tolist()), tuple(deviation.tolist())
    dialect = dialect_of(cells, kind)
    return Column(cells.name, "feature", kind, (), fill, scale, unit, dialect), values


def dialect_of(cells: Cells, kind: str) -> Dialect:
    """What later files may need from this one, to be read in the same way."""
    if kind == "date":
        return Dialect(dayfirst=cells.dayfirst, missing=cells.dialect.missing)
    decimal = cells.decimal if kind in ("number", "flag") else None
    return Dialect(decimal, missing=cells.dialect.missing)


def _describe_categories(cells: Cells, is_asked_for: bool) -> tuple[Column, ndarray]:
    codes, words = cells.words()
    keys = [*map(folded, words)]
    if any(
        len(key) <= 2 and count > 2 for key, count in Counter(map(str.casefold, set(words))).items()
    ):
        keys = [*map(plain, words)]  # AA, Aa and aa are three genotypes
    categories = sorted(set(keys) - {"", *map(folded, cells.dialect.missing or ())})
    if not categories:
        raise UselessColumnError(cells, "empty")
    if len(categories) > MAX_CATEGORIES:
        raise UselessColumnError(cells, f"over {MAX_CATEGORIES} different texts")
    if not is_asked_for and len(categories) > max(len(cells) / 2, 2):
        raise UselessColumnError(cells, "mostly different texts")
    places = {category: at for at, category in enumerate(categories)}
    found = numpy.array([places.get(key, -1) for key in keys])[codes]
    flags = found[:, None] == numpy.arange(len(categories))
    fill, dialect = tuple(flags.mean(0).tolist()), dialect_of(cells, "category")
    return Column(
        cells.name, "feature", "category", tuple(categories), fill, dialect=dialect
    ), flags
