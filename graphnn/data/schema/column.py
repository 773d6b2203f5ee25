"""What was decided about one column, and how any later cells are read by that."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy
from numpy import ndarray

from graphnn.data.schema import spelling
from graphnn.data.schema.cells import Cells, Dialect, is_same_unit
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.spelling import folded, listed, quoted


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
        role: "feature", "target", "id", "structure", "split", "unused", or "replaced" for a
            feature whose place in `x` something else has taken.
        kind: "number", "flag", "category", "date" or "vector", for a feature or a target.
        categories: those of a feature, which has a flag for each, or a target's classes.
        fill, scale: the mean and the standard deviation of each feature that the column gives.
        note: why it is unused.
    """

    name: str
    role: str
    kind: str = ""
    categories: tuple[str, ...] = ()
    fill: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    unit: str = ""
    dialect: Dialect = field(default_factory=Dialect)
    note: str = ""

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={category}" for category in self.categories]
        if self.kind == "vector":
            return [f"{self.name}[{at}]" for at in range(len(self.fill))]
        return [self.name]

    def measure(self, cells: Cells) -> ndarray:
        """float64 [rows, width], with NaN for a missing cell."""
        cells = cells.backed_by(self.dialect)
        if self.kind == "vector":
            return cells.vectors(len(self.fill) or None)
        if self.kind == "date":
            return cells.days()[:, None]
        # Without a scale, the column was never seen as cells, and may well have been yes or no.
        is_flag = self.kind == "flag" or (not self.scale and kind_of(cells) == "flag")
        values = cells.numbers(allows_truth=is_flag)
        is_stated = (cells.unit and self.unit) or spelling.MULTIPLIERS & {cells.unit, self.unit}
        if is_stated and not is_same_unit(cells.unit, self.unit) and (abs(values) > 0).any():
            raise cells.error(
                (abs(values) > 0).argmax(),
                f"is not in the unit of the training data, which is {self.unit or 'none'}",
            )
        return values[:, None]

    def classify(self, cells: Cells) -> tuple[ndarray, list[str]]:
        """Each row's position among the categories or else -1, and the cells that are new."""
        cells = cells.backed_by(self.dialect)
        codes, words = cells.words()
        found = [-1] * len(words)
        for key in (
            str,
            _caseless,
            spelling.plain,
            folded,
            _value_of,
        ):  # from the closest match to the loosest
            places: dict[Any, int] = {key(name): at for at, name in enumerate(self.categories)}
            places.pop(None, None)
            pairs = zip(words, found, strict=True)
            found = [places.get(key(word), -1) if at < 0 else at for word, at in pairs]
        marks = spelling.EMPTY.union(cells.dialect.missing or ())
        new = [word for word, at in zip(words, found, strict=True) if at < 0]
        return numpy.array(found)[codes], [word for word in new if word.casefold() not in marks]

    def features(self, cells: Cells) -> ndarray:
        """[rows, width]. An empty cell gets `fill`, or for categories no flag."""
        if self.kind != "category":
            return self.filled(self.measure(cells))
        places, new = self.classify(cells)
        self.warn_of_new(new, cells.origin)
        return places[:, None] == numpy.arange(len(self.categories))

    def warn_of_new(self, categories: list[str], origin: str) -> None:
        if categories:
            warnings.warn(
                f"{origin}: {quoted(self.name)} holds {listed(categories)}, which the training "
                f"data did not, and which count as empty. It had {listed([*self.categories])}.",
                stacklevel=2,
            )

    def filled(self, values: ndarray) -> ndarray:
        is_empty = numpy.isnan(values)
        if not is_empty.any():
            return values
        return numpy.where(is_empty, self.fill or numpy.nanmean(values, 0), values)


def columns_named(names: Sequence[str], means: Sequence[float | None]) -> tuple[Column, ...]:
    """For features that come as numbers. A run of names like `colour=red` is one column's flags."""
    columns = []
    for (name, sign), run in groupby(
        zip(names, means, strict=True), lambda f: f[0].partition("=")[:2]
    ):
        flags, fill = zip(*run, strict=True)
        fill = () if None in fill else fill
        if sign:
            categories = tuple(flag.partition("=")[2] for flag in flags)
            columns.append(Column(name, "feature", "category", categories, fill))
        else:
            columns += [Column(name, "feature", "number", fill=fill[:1])] * len(flags)
    return tuple(columns)


def _caseless(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()


def _value_of(word: str) -> float | None:
    """A file whose codes are all digits has lost their spelling: 007 came as 7."""
    found = spelling.number(word)
    if found is None or found.unit:
        return spelling.ANY_TRUTH.get(word.casefold())
    return found.with_comma if found.mark == "," else found.with_point
