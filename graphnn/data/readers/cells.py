"""What the cells of a table mean: numbers, labels and missing values."""

import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy
import torch
from torch import Tensor

if TYPE_CHECKING:
    import pandas

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
_TRUTH = {"true": 1, "yes": 1, "active": 1, "false": 0, "no": 0, "inactive": 0}
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"
FEW_CLASSES = 20


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


class Cells:
    """One column, whose index gives each cell's place in the file at `path`."""

    def __init__(
        self, values: "pandas.Series", name: str, path: Any, decimal: str | None = None
    ) -> None:
        self.values, self.name, self.path, self.decimal = values, name, path, decimal
        self.is_parsed = values.dtype.kind in "iuf"
        if not self.is_parsed:
            self.text = values.astype(object).fillna("").astype(str).str.strip()
            self.present = self.text[~self.text.str.casefold().isin(_MISSING)]

    def error(self, place: Any, cause: str) -> ValueError:
        unit, value = self.values.index.name, self.values.loc[place]
        return ValueError(f"{self.path}, {unit} {place}: {str(value)!r} in {self.name!r} {cause}")

    @property
    def is_numeric(self) -> bool:
        """Whether most cells are numbers, so that any other is a mistake."""
        if self.is_parsed or self.present.empty:
            return True
        is_true_or_false = self.present.str.casefold().isin(_TRUTH).all()
        return bool(is_true_or_false or self.present.str.fullmatch(_NUMBER).mean() >= 0.5)

    def numbers(self) -> numpy.ndarray:
        """float64, with NaN for a missing cell."""
        values = self.values if self.is_parsed else self._parse().reindex(self.values.index)
        numbers = values.to_numpy(numpy.float64)
        is_huge = abs(numbers) > torch.finfo(torch.get_default_dtype()).max
        if is_huge.any():
            raise self.error(self.values.index[is_huge.argmax()], "is too large")
        return numbers

    def classes(self) -> tuple[numpy.ndarray, list[str]]:
        """Class numbers, with -1 for a missing cell, and the sorted names."""
        if self.is_numeric and not self._is_words():
            numbers = self.numbers()
            values = numpy.unique(numbers[~numpy.isnan(numbers)])
            ids = numpy.where(numpy.isnan(numbers), -1, values.searchsorted(numbers))
            return ids, [f"{value:.15g}" for value in values]
        names, spellings = sorted(self.present.unique()), {}  # type: ignore[var-annotated]
        for name in names:
            if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
                place = (self.present == name).idxmax()
                raise self.error(place, f"is also spelled {other!r}; use one spelling")
        if marks := sorted(set(self.text.unique()) - set(names) - {""}):
            warnings.warn(f"{self.path}: {marks} in {self.name!r} count as missing", stacklevel=2)
        ids = self.text.map({name: at for at, name in enumerate(names)}).fillna(-1)
        return ids.to_numpy(numpy.int64, copy=True), names

    def _is_words(self) -> bool:
        return not self.is_parsed and not self.present.str.fullmatch(_NUMBER).any()

    def _parse(self) -> "pandas.Series":
        import pandas

        text = self.present.str.replace("\u2212", "-")
        has_comma = text.str.contains(",", regex=False)
        decimal = self.decimal
        if decimal is None and has_comma.any():
            is_grouped = text[has_comma].str.fullmatch(_GROUPED % "," + r"(\.\d*)?")
            has_both = text[has_comma].str.contains(r",.*\.")
            if is_grouped.all() and not has_both.any():
                raise self.error(is_grouped.index[0], "is ambiguous; pass decimal=',' or '.'")
            decimal = "." if has_both.any() else ","
        if decimal is not None:
            group = "." if decimal == "," else ","
            is_grouped = text.str.fullmatch(_GROUPED % re.escape(group) + rf"(\{decimal}\d*)?")
            if self.decimal is None and decimal == ",":  # a lone 1.234 could be either
                is_grouped &= has_comma
            is_mixed = text.str.contains(group, regex=False) & ~is_grouped
            if is_mixed.any():
                raise self.error(is_mixed.idxmax(), f"does not use {decimal!r} as its decimal mark")
            text = text.str.replace(group, "").str.replace(decimal, ".")
        numbers = pandas.to_numeric(text, errors="coerce").astype(float)
        if numbers.isna().all():
            numbers = text.str.casefold().map(_TRUTH).astype(float)
        if numbers.isna().any():
            raise self.error(numbers.isna().idxmax(), "is not a number; mend it or leave it empty")
        return numbers


class Labels(NamedTuple):
    y: Tensor | None
    target_names: list[str] | None
    class_names: list[str] | None


def read_labels(columns: Sequence[Cells], classes: bool | None, whole_are_classes: bool) -> Labels:
    """Class numbers [rows] from one column of classes; otherwise floats [rows, columns].

    Unless `classes` says, text is a class. So are whole numbers, if `whole_are_classes` and they
    are few or count up from 0 or 1.
    """
    if not columns:
        return Labels(None, None, None)
    first, names = columns[0], [column.name for column in columns]
    if classes and len(columns) > 1:
        raise ValueError("several targets must each be a number, or 0 and 1; pass one for classes")
    if classes is None and len(columns) == 1:
        if first.is_numeric:
            classes = whole_are_classes and _look_like_classes(first.numbers())
        else:
            distinct = first.present.nunique()
            is_measured = first.present.str.match(r"[<>~=]*\s*[-+]?\.?\d").all()
            classes = distinct <= 2 or not (is_measured or distinct > len(first.present) * 0.8)
    if classes:
        ids, class_names = first.classes()
        return Labels(torch.from_numpy(ids), names, class_names)
    numbers = numpy.stack([column.numbers() for column in columns], axis=1)
    return Labels(torch.from_numpy(numbers).to(torch.get_default_dtype()), names, None)


def _look_like_classes(numbers: numpy.ndarray) -> bool:
    values = numpy.unique(numbers[~numpy.isnan(numbers)])
    if not len(values) or (values != values.round()).any():
        return False
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return len(values) <= FEW_CLASSES or bool(counts_up)
