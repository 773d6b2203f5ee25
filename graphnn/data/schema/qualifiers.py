"""Assay exports keep a measurement's unit, and any `>`, in columns of their own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy
from numpy import ndarray

from graphnn.data.schema.bounds import SIDES
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.spelling import folded, listed, name_parts, number, quoted

_UNITS = {"unit", "units"}
_QUALIFIERS = {*_UNITS, "relation", "qualifier", "operator", "modifier"}


class Qualifiers(NamedTuple):
    sides: ndarray | None = None
    """[rows], as in `Bounds`."""
    unit: str = ""


def qualifiers_of(
    columns: Sequence[Cells], place: int, rows: ndarray, takes_bounds: bool, is_assay: bool
) -> Qualifiers:
    """What other columns say of these `rows` of the numbers at `place`.

    In an assay, a column that could be about other numbers as well is refused.
    """
    found, name = Qualifiers(), columns[place].name
    for cells, is_clear in _candidates(columns, place, is_assay):
        codes, words = cells.words()
        texts = [word.strip("'\" ") for word in words]
        present = sorted({texts[code] for code in numpy.unique(codes[rows])} - {"", "="})
        has_bounds = any(text[0] in "<>≤≥" for text in present)
        is_unit = bool(set(name_parts(cells.name)) & _UNITS)
        if not (has_bounds or (is_unit and len(set(map(folded, present))) > 1)):
            found = found._replace(unit=present[0]) if is_unit and is_clear and present else found
        elif not is_clear:
            raise ValueError(
                f"{cells.origin}: {quoted(cells.name)} holds {listed(present)}, and may or may not "
                f"be about {quoted(name)}; put the name of its column of numbers before its own"
            )
        elif takes_bounds and {*present} <= {*SIDES, "~", "≈"}:
            sides = numpy.array([SIDES.get(text, 0) for text in texts], numpy.int8)
            found = found._replace(sides=sides[codes])
        else:
            raise ValueError(
                f"{cells.origin}: {quoted(cells.name)} holds {listed(present)}, so the numbers in "
                f"{quoted(name)} are not all measurements in one unit; convert or "
                "remove those rows, or remove that column"
            )
    return found


def _candidates(
    columns: Sequence[Cells], place: int, is_assay: bool
) -> Iterator[tuple[Cells, bool]]:
    """Each column that may qualify the one at `place`, and whether it surely does."""
    own = set(name_parts(columns[place].name))
    for at, cells in enumerate(columns):
        words = set(name_parts(cells.name))
        if at == place or not (words & _QUALIFIERS and words <= _QUALIFIERS | own):
            continue
        if cells.is_parsed or all(map(number, map(str, cells.sample))):
            continue
        # A unit follows its number, and a relation stands on either side of it.
        beside = [at - 1] if words & _UNITS else [at - 1, at + 1]
        if words & own or (place in beside and not is_assay):
            yield cells, True
        elif is_assay:
            rivals = _numbers(columns, beside if place in beside else range(len(columns)))
            yield cells, set(rivals) <= {place}


def _numbers(columns: Sequence[Cells], places: Sequence[int]) -> list[int]:
    return [at for at in places if 0 <= at < len(columns) and kind_of(columns[at]) == "number"]
