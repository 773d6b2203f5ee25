"""One column as its source holds it, and its cells as numbers, dates, vectors or words."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan, nan
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray

from graphnn.data.schema import spelling
from graphnn.data.schema.spelling import Number, quoted

if TYPE_CHECKING:
    import pandas

_SAMPLE_ROWS = 200
_NO_VALUE = Number(nan, nan)


@dataclass(frozen=True)
class Dialect:
    """What settles a cell that could be read in two ways. A column's own cells come first."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] | None = None
    """Further cells that mean "no value"."""
    is_given: tuple[str, ...] = ()
    """Which of `decimal` and `dayfirst` the caller passed. Those hold for every cell."""
    is_comma_separated: bool = False

    def backed_by(self, other: "Dialect") -> "Dialect":
        """With the choices of `other` where this has none."""
        return replace(
            self,
            decimal=self.decimal or other.decimal,
            dayfirst=other.dayfirst if self.dayfirst is None else self.dayfirst,
            missing=other.missing if self.missing is None else self.missing,
        )


@dataclass(frozen=True, eq=False)
class Cells:
    """`values` are text or already typed. Their index gives each one's place in `origin`."""

    values: "pandas.Series"
    name: str
    origin: str
    dialect: Dialect = Dialect()

    def __len__(self) -> int:
        return len(self.values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def error(self, row: Any, cause: str) -> ValueError:
        place = f"{self.values.index.name or 'row'} {self.values.index[row]}"
        value = quoted(self.values.iloc[row])
        return ValueError(f"{self.origin}, {place}: {value} in {quoted(self.name)} {cause}")

    def backed_by(self, other: Dialect) -> "Cells":
        dialect = self.dialect if other is self.dialect else self.dialect.backed_by(other)
        return self if dialect == self.dialect else replace(self, dialect=dialect)

    @cached_property
    def is_parsed(self) -> bool:
        """Whether the source has already made numbers of all the cells."""
        return self.values.dtype.kind in "iuf"

    @cached_property
    def holds_arrays(self) -> bool:
        cells = self.values.to_numpy() if self.values.dtype == object else ()
        first = next((cell for cell in cells if hasattr(cell, "__len__")), "")
        return isinstance(first, list | tuple | ndarray | torch.Tensor)

    @cached_property
    def sample(self) -> list[Any]:
        """Cells from all over the column, less the empty ones: stripped text, or floats."""
        spaced = self.values.array[:: len(self) // _SAMPLE_ROWS | 1]
        found = self._present(map(_as_cell, spaced[~spaced.isna()].tolist()))
        is_sparse = len(found) < _SAMPLE_ROWS // 10 and len(spaced) < len(self)
        return self._present(self.distinct[1][:_SAMPLE_ROWS]) if is_sparse else found

    def _present(self, cells: Iterable[Any]) -> list[Any]:
        marks = spelling.EMPTY.union(self.dialect.missing or ())
        return [cell for cell in cells if type(cell) is float or cell.casefold() not in marks]

    def different(self) -> list[Any]:
        """Each different cell that is not empty."""
        return self._present(self.distinct[1])

    @cached_property
    def distinct(self) -> tuple[ndarray, list[Any]]:
        """Each row's position among the different cells, and those. The last is the empty one."""
        try:
            codes, cells = self.values.factorize()
        except TypeError:  # such as dictionaries
            codes, cells = self.values.map(str, na_action="ignore").factorize()
        return codes % (len(cells) + 1), [*map(_as_cell, cells.tolist()), ""]

    def words(self) -> tuple[ndarray, list[str]]:
        """As `distinct`, but all as text."""
        codes, cells = self.distinct
        return codes, [*map(as_word, cells)]

    def numbers(self, allows_truth: bool = False) -> ndarray:
        """float64 [rows], with NaN for a missing cell."""
        if self.is_parsed:
            values = self.values.array.to_numpy(numpy.float64, na_value=nan)
        else:
            values = self._decided(allows_truth)[self.distinct[0]]
        marks = [spelling.number(mark) for mark in self.dialect.missing or ()]
        if marks := [mark.with_point for mark in marks if mark]:  # type: ignore[misc]
            values = numpy.where(numpy.isin(values, marks), nan, values)
        return self._checked(values)

    def days(self) -> ndarray:
        """float64 [rows]: dates as days since 1970, with NaN for a missing cell."""
        import pandas

        dates, codes = self.values, numpy.arange(len(self))
        if dates.dtype.kind != "M":
            codes, cells = self.distinct
            texts = [self._date(at, cell) for at, cell in enumerate(cells)]
            dates = pandas.to_datetime(
                pandas.Series(texts, dtype=object), format="mixed", utc=True, errors="coerce"
            )
            for at in numpy.flatnonzero(dates.isna()):
                if texts[at] is not None:
                    raise self._error_at(at, "is not a date; mend it or leave it empty")
        seconds = pandas.to_datetime(dates, utc=True).dt.as_unit("s").dt.tz_localize(None)
        return ((seconds.to_numpy() - numpy.datetime64(0, "s")) / numpy.timedelta64(1, "D"))[codes]

    def vectors(self, width: int | None = None) -> ndarray:
        """float64 [rows, width], with NaN for a missing cell."""
        if self.holds_arrays:
            codes, cells = numpy.arange(len(self)), self.values.where(self.values.notna(), "")
        else:
            codes, cells = self.distinct
        found = {}
        for at, cell in enumerate(cells):
            if not self._is_missing(cell):
                found[at] = vector = _as_vector(cell)
                if vector is None or len(vector) != (width := width or len(vector)):
                    cause = f"is not a vector of {width or 'several'} numbers"
                    raise self.error((codes == at).argmax(), cause)
        out = numpy.full((len(cells), width or 0), nan)
        for at, vector in found.items():
            out[at] = vector
        return self._checked(out[codes])

    @cached_property
    def unit(self) -> str:
        """The one that the numbers are written with, if any."""
        if self.is_parsed:
            return ""
        units = [(at, found.unit) for at, found in enumerate(self._spellings) if found]
        first = next((unit for _, unit in units if unit), "")
        for at, unit in units:
            # A bare 0.45 beside 45% may be a share or a percentage.
            is_bare = first in spelling.MULTIPLIERS and not unit and abs(self._spellings[at][0]) > 0  # type: ignore[index]
            if is_bare or (unit and not is_same_unit(unit, first)):
                raise self._error_at(at, f"is not in {first!r}, as others are; use one unit")
        return first

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark: the caller's, the one that these cells prove, or the table's."""
        if self.is_parsed or "decimal" in self.dialect.is_given:
            return self.dialect.decimal
        numbers = (found for found in self._spellings if found and found is not _NO_VALUE)
        return first_of(found.mark for found in numbers) or self.dialect.decimal

    @cached_property
    def dayfirst(self) -> bool | None:
        """The order in dates such as 01/02/2021, found in the same way."""
        if self.values.dtype.kind != "O" or "dayfirst" in self.dialect.is_given:
            return self.dialect.dayfirst
        dates = (spelling.date(cell) for cell in self.distinct[1] if isinstance(cell, str))
        shown = first_of(found.order for found in dates if found)
        return self.dialect.dayfirst if shown is None else shown

    @cached_property
    def _spellings(self) -> list[Number | None]:
        def read(cell: Any) -> Number | None:
            if isinstance(cell, float):
                return Number(cell, cell)
            return spelling.number(cell) or (_NO_VALUE if self._is_missing(cell) else None)

        return [*map(read, self.distinct[1])]

    def _decided(self, allows_truth: bool) -> ndarray:
        """The value of each different cell."""
        cells, values = self.distinct[1], []
        side = 1 if self.decimal == "," else 0
        for at, found in enumerate(self._spellings):
            if found is None:
                if not allows_truth or cells[at].casefold() not in spelling.ANY_TRUTH:
                    cause = f"is not a number; mend it, or pass missing=[{quoted(cells[at])}]"
                    raise self._error_at(at, cause)
                values.append(spelling.ANY_TRUTH[cells[at].casefold()])
                continue
            if found is not _NO_VALUE and found.with_point != found.with_comma:
                if self.decimal is None and self._is_unclear(cells[at]):
                    raise self._error_at(at, "is ambiguous; pass decimal=',' or '.'")
                if isnan(found[side]):  # type: ignore[arg-type]
                    raise self._error_at(at, f"does not use {self.decimal!r} as its decimal mark")
            values.append(found[side])  # type: ignore[arg-type]
        return numpy.array(values)

    def _is_unclear(self, cell: str) -> bool:
        """With nothing else to go by, 1.200 is 1.2, unless it stands beside a bare 950."""
        return "," in cell or (self._has_bare_hundreds and not self.dialect.is_comma_separated)

    @cached_property
    def _has_bare_hundreds(self) -> bool:
        pairs = zip(self.distinct[1], self._spellings, strict=True)
        whole = [n for cell, n in pairs if n and isinstance(cell, str) and n[0] == n[1]]
        return any(abs(found.with_point) >= 100 for found in whole)

    def _date(self, at: int, cell: Any) -> str | None:
        if self._is_missing(cell):
            return None
        found = spelling.date(cell) if isinstance(cell, str) else None
        if found is None:
            raise self._error_at(at, "is not a date; mend it or leave it empty")
        if found.day_first == found.month_first:
            return found.day_first
        if self.dayfirst is None:
            raise self._error_at(at, "is ambiguous; pass dayfirst=True or False")
        text = found.day_first if self.dayfirst else found.month_first
        if text is None:
            raise self._error_at(at, "has its day and month the other way round than the others")
        return text

    def _is_missing(self, cell: Any) -> bool:
        if not isinstance(cell, str):
            return False
        return cell.casefold() in spelling.NO_NUMBER or cell.casefold() in (
            self.dialect.missing or ()
        )

    def _error_at(self, at: Any, cause: str) -> ValueError:
        """For the first row that holds this one of the different cells."""
        return self.error((self.distinct[0] == at).argmax(), cause)

    def _checked(self, values: ndarray) -> ndarray:
        is_huge = abs(values) > torch.finfo(torch.get_default_dtype()).max
        if is_huge.any():
            raise self.error(is_huge.nonzero()[0][0], "is too large")
        return values


def is_same_unit(unit: str, other: str) -> bool:
    """`1 year` and `2 Years` share one. Short units keep their case: mM is not mm."""
    if min(len(unit), len(other)) >= 3:
        return unit.casefold().removesuffix("s") == other.casefold().removesuffix("s")
    spellings = {"KG": "kg", "Kg": "kg", "lbs": "lb", "USD": "$", "EUR": "€", "GBP": "£"}
    first, second = (spellings.get(u, u).replace("\u03bc", "u") for u in (unit, other))
    return first == second


def as_word(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else cell


def _as_cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | numpy.bool_) or not hasattr(value, "__float__"):
        return str(value)
    return str(value) if getattr(value, "ndim", 0) else float(value)


def _as_vector(cell: Any) -> Any:
    if isinstance(cell, str):
        return spelling.vector(cell)
    try:
        return numpy.asarray(cell, numpy.float64).ravel()
    except (TypeError, ValueError):
        return None


def first_of(values: Iterable[Any]) -> Any:
    return next((value for value in values if value is not None), None)
