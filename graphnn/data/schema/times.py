"""Columns that say when: dates, Unix times, numbers like 20240131, or any rising count."""

import numpy
from numpy import ndarray

from graphnn.data.schema import spelling
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.spelling import name_parts

TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "when", "created", "creation"}
_BIRTH_WORDS = {"birth", "birthday", "birthdate", "dob", "born"}
_UNIX_SECONDS = (1e8, 4e9)  # 1973 to 2096
_PER_SECOND = (1, 1e3, 1e6, 1e9)
_SECONDS_A_DAY = 86_400


def holds_times(cells: Cells) -> bool:
    """Of events, and so no dates of birth. Numbers need a name that fits, or to spell dates."""
    kind, words = kind_of(cells), set(name_parts(cells.name))
    if kind != "number" or words & _BIRTH_WORDS:
        return kind == "date" and not words & _BIRTH_WORDS
    found = [spelling.number(str(cell)) for cell in cells.sample]
    values = numpy.array([each.with_point for each in found if each])
    if not len(values) or "id" in words:
        return False
    is_named = bool(words & {*TIME_WORDS, "column", "at", "on"})
    is_unix = is_named and _per_second(values) is not None
    is_plainly_named = "date" in words or (is_named and words <= TIME_WORDS)
    return is_unix or is_plainly_named or _spell_dates(values)


def times_in(cells: Cells) -> tuple[ndarray, bool]:
    """float64 [rows], with NaN for an empty cell; and whether they are dates, counted in days."""
    if kind_of(cells) == "date":
        return cells.days(), True
    values = cells.numbers()
    known = values[~numpy.isnan(values)]
    if len(known) and (unit := _per_second(known)):
        return values / unit / _SECONDS_A_DAY, True
    if len(known) and _spell_dates(known):
        values = values.copy()
        values[~numpy.isnan(values)] = _as_dates(known).astype(float)
        return values, True
    return values, False


def _per_second(values: ndarray) -> float | None:
    """If they are Unix times."""
    least, most = _UNIX_SECONDS
    return next((unit for unit in _PER_SECOND if least < numpy.median(values) / unit < most), None)


def _spell_dates(values: ndarray) -> bool:
    is_near = ((values > 1900_00_00) & (values < 2100_00_00) & (values % 1 == 0)).all()
    return bool(is_near) and not numpy.isnat(_as_dates(values)).any()


def _as_dates(values: ndarray) -> ndarray:
    import pandas

    found = pandas.to_datetime(values.astype(numpy.int64), format="%Y%m%d", errors="coerce")
    return found.to_numpy().astype("datetime64[D]")
