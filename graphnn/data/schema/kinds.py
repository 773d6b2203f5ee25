"""The type of a column, going by its cells."""

import re
from typing import Any

from graphnn.data.schema import spelling
from graphnn.data.schema.cells import Cells

KINDS = ("number", "flag", "category", "date", "vector")
FEW_VALUES = 20
_IS_TUPLE = re.compile(r"\([-\d.]+,(?!\d{3}\b)[-\d.,]+\)").fullmatch
_IS_OPEN_END = re.compile(r"\d+\+").fullmatch
_SHORT_UNITS = {"", "k", "M", "g", "kg", "mg", "lb", "m", "cm", "mm", "km", "nM", "uM", "mM", "%"}


def kind_of(cells: Cells) -> str:
    """One of `KINDS`: what most cells are, so that any other cell is a mistake."""
    if cells.is_parsed:
        return "number"
    if cells.values.dtype.kind == "M":
        return "date"
    if cells.holds_arrays:
        return "vector"
    if all(map(_is_truth, cells.sample)) and all(map(_is_truth, different := cells.different())):
        is_plain = any(str(cell).casefold() not in spelling.OTHER_TRUTH for cell in different)
        return "flag" if is_plain or not different else "category"
    if cells.values.dtype == "category" and cells.values.cat.categories.dtype.kind in "iu":
        return "category"
    present = [cell for cell in cells.sample if not _is_no_number(cell)]
    if present and all(_IS_TUPLE(str(cell)) for cell in present):  # and no accountant's minus
        return "vector"
    numbers = {cell: _number(cell) for cell in set(present)}
    texts = [cell for cell in present if numbers[cell] is None]
    for kind, read in (("date", spelling.date), ("vector", spelling.vector)):
        found = {cell for cell in set(texts) if read(cell)}
        if found and 2 * sum(cell in found for cell in texts) >= len(present):
            return kind
    return "number" if _are_measured(numbers, len(texts), len(present)) else "category"


def _are_measured(numbers: dict[Any, spelling.Number | None], num_texts: int, count: int) -> bool:
    """`numbers` has each different cell. `num_texts` of the `count` cells are not numbers."""
    found = {cell: number for cell, number in numbers.items() if number}
    if not found:
        return False
    has_fractions = any(n.with_point % 1 > 0 or n.with_comma % 1 > 0 for n in found.values())
    units = {number.unit for number in found.values()}
    if len(units - {""}) > 1 and not (has_fractions or units <= _SHORT_UNITS):
        is_spaced = any(" " in cell for cell in found if isinstance(cell, str))
        if not is_spaced and all(unit.isalpha() for unit in units - {""}):
            return False  # codes, such as 1st and 2nd, or the seats 12A and 12B
    others = [cell for cell in numbers if cell not in found]
    if others and len(found) <= FEW_VALUES and all(map(_IS_OPEN_END, others)):
        return False  # such as 0, 1, 2 and 3+
    are_levels = len(numbers) <= min(FEW_VALUES, count / 3) and not has_fractions
    if (
        are_levels
        and units - {""}
        and (len(units) > 1 or others)
        and not any(map(spelling.is_bound, others))
    ):
        return False  # such as 1 month and 1 year, or 5mg and placebo
    if 2 * num_texts <= count:
        return True
    # A few words may fill most rows, as `>10` or `inactive` do in an assay.
    is_varied = has_fractions or len(found) > FEW_VALUES
    return all(map(spelling.is_bound, others)) or (is_varied and len(found) >= len(others))


def _number(cell: Any) -> spelling.Number | None:
    return spelling.Number(cell, cell) if isinstance(cell, float) else spelling.number(cell)


def is_zero_or_one(cell: Any) -> bool:
    return cell in (0.0, 1.0, "0", "1")


def _is_truth(cell: Any) -> bool:
    return is_zero_or_one(cell) or str(cell).casefold() in spelling.ANY_TRUTH


def _is_no_number(cell: Any) -> bool:
    return isinstance(cell, str) and cell.casefold() in spelling.NO_NUMBER
