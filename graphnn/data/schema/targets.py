"""Columns as labels: measurements, yes or no, or classes."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema import spelling
from graphnn.data.schema.bounds import without_relations
from graphnn.data.schema.cells import Cells, as_word
from graphnn.data.schema.column import Column
from graphnn.data.schema.features import dialect_of
from graphnn.data.schema.kinds import FEW_VALUES, is_zero_or_one, kind_of
from graphnn.data.schema.spelling import listed, name_parts, quoted

_CLASS_WORDS = {
    *("label", "class", "category", "type", "kind", "community", "cluster", "group", "topic"),
    *("subject", "genre", "department", "species", "code", "id"),
}
_PLAIN_NAMES = {"y", "target", "column"}
_MEASURE_WORDS = {"percent", "pct", "percentage", "age", "rank", "count", "score", "year", "price"}
_NO_LABEL_WORDS = ("unknown", "unlabeled", "unlabelled", "not tested", "not determined", "-1")
_NO_LABEL_NUMBERS = (-1, -9, -99, -100, -999, -9999)
_NINES = (999, 9999, 99999, 999999)
_STARTS_AS_NUMBER = re.compile(r"[<>~=≤≥≈]*\s*[-+$€£]?\.?\d").match
_MERE_PUNCTUATION = re.compile(r"(?<!\d)[-\s_.,;:'\"]+(?=\w)(?!\d)|[\s_.,;:!'\"]+$|[\u0300-\u036f]")


class Labels(NamedTuple):
    """`y` is class numbers [rows] with -1 where missing, or floats [rows, T] with NaN."""

    columns: list[Column]
    y: Tensor | None
    sides: Tensor | None = None
    """[rows, T], if some labels are only bounds: see `Bounds`."""

    @property
    def target_names(self) -> list[str] | None:
        return [column.name for column in self.columns] or None

    @property
    def class_names(self) -> list[str] | None:
        is_classes = self.columns and self.columns[0].kind == "category"
        return [*self.columns[0].categories] if is_classes else None


def describe_targets(columns: Sequence[Cells], classes: bool | None, of_nodes: bool) -> Labels:
    """Unless `classes` says, words are classes. So may whole numbers be, if they are `of_nodes`."""
    if not columns:
        return Labels([], None)
    if len(columns) > 1:
        if classes:
            raise ValueError(
                "several targets must each be a number, or 0 and 1; pass one for classes"
            )
        classes = False
    sides = numpy.zeros((len(columns[0]), len(columns)), numpy.int8)
    if not (of_nodes or classes):
        columns = [*columns]
        for at, cells in enumerate(columns):
            if not cells.is_parsed and kind_of(cells) == "number":
                columns[at], sides[:, at] = without_relations(cells)
    described, values = zip(
        *(_describe(cells, classes, of_nodes) for cells in columns), strict=True
    )
    if described[0].kind == "category":
        return Labels([*described], torch.from_numpy(values[0]))
    y = torch.from_numpy(numpy.stack(values, axis=1))
    return Labels([*described], y.to(torch.get_default_dtype()), sides_if_any(sides))


def sides_if_any(sides: ndarray) -> Tensor | None:
    return torch.from_numpy(sides) if sides.any() else None


def have_repeats(values: ndarray | Tensor, counts: ndarray | Tensor) -> bool:
    """Whether these different `values`, seen `counts` times, could be classes at all."""
    return len(values) <= FEW_VALUES or 2 * len(values) <= int(counts.sum())


def _describe(cells: Cells, classes: bool | None, of_nodes: bool) -> tuple[Column, ndarray]:
    kind = kind_of(cells)
    is_words = kind == "flag" and not any(map(is_zero_or_one, cells.sample))
    if (
        kind == "flag"
        and len(cells.different()) > 2
        and (classes or (classes is None and of_nodes))
    ):
        values = numpy.nan_to_num(cells.numbers(allows_truth=True), nan=-1)  # yes, Yes and 1 alike
        return Column(cells.name, "target", "category", ("no", "yes")), values.astype(numpy.int64)
    if classes is None and kind not in ("number", "flag"):
        _check_are_classes(cells, kind)
        classes = True
    elif classes is None and is_words:
        classes = of_nodes
    if classes and (is_words or kind not in ("number", "flag") or _has_words(cells, kind)):
        return _named_classes(cells)
    values = cells.numbers(allows_truth=kind != "number")
    if classes is None and cells.unit and len(set(cells.sample)) == 2 and of_nodes:
        return _named_classes(cells)
    may_be_classes = of_nodes if classes is None else classes
    if cells.dialect.missing is None and (mark := _no_label_mark(cells, values, may_be_classes)):
        _warn_of_marks(cells, [as_word(mark)])
        cells = replace(cells, dialect=replace(cells.dialect, missing=(as_word(mark),)))
        values = numpy.where(values == mark, numpy.nan, values)
    is_known = ~numpy.isnan(values)
    found, counts = numpy.unique(values[is_known], return_counts=True)
    if classes is None:
        classes = of_nodes and not cells.unit and _numbers_are_classes(cells, found, counts)
    column = Column(cells.name, "target", unit=cells.unit, dialect=dialect_of(cells, "number"))
    if classes:
        column = replace(column, kind="category", categories=tuple(map(as_word, found.tolist())))
        return column, numpy.where(is_known, found.searchsorted(values), -1)
    return replace(column, kind="flag" if set(found) <= {0, 1} else "number"), values


def _has_words(cells: Cells, kind: str) -> bool:
    """Whether a column that is mostly numbers has other cells, which are then classes too."""
    try:
        cells.numbers(allows_truth=kind == "flag")
        return bool(cells.unit)
    except ValueError:
        return True


def _check_are_classes(cells: Cells, kind: str) -> None:
    """Words are classes, unless they look like measurements that could not be read."""
    codes, words = cells.words()
    different = [word for word in words if word.casefold() not in spelling.EMPTY]
    numeric = [word for word in different if _STARTS_AS_NUMBER(word)]
    is_varied = len(numeric) > FEW_VALUES or any("." in word for word in numeric)
    if len(different) <= 2:
        return
    if kind != "category":
        cause = f"is a {kind}, not a label"
    elif is_varied and 2 * len(numeric) > len(different):
        cause = "is not a number, though the column looks like measurements"
    elif len(different) > max(0.8 * (codes < len(words) - 1).sum(), FEW_VALUES):
        cause = "is not a number, and hardly any two rows have the same text"
    else:
        return
    odd = next((word for word in different if not spelling.number(word)), different[0])
    raise cells.error(
        (codes == words.index(odd)).argmax(), f"{cause}; mend it, or pass classes=True"
    )


def _numbers_are_classes(cells: Cells, values: ndarray, counts: ndarray) -> bool:
    """Few whole numbers are. Many are only if they repeat, and the name or the values say so."""
    if not len(values) or (values % 1).any() or not have_repeats(values, counts):
        return False
    words = set(name_parts(cells.name))
    if len(values) <= FEW_VALUES:
        return True
    if words & _MEASURE_WORDS or "%" in cells.name:
        return False
    if words & _CLASS_WORDS:
        return True
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if counts_up and not words & _PLAIN_NAMES:
        raise ValueError(
            f"{cells.origin}: the whole numbers from {values[0]:g} to {values[-1]:g} in "
            f"{quoted(cells.name)} may be classes or a measurement; pass classes=True or False"
        )
    return bool(counts_up)


def _no_label_mark(cells: Cells, values: ndarray, may_be_classes: bool) -> float | None:
    """The number, such as -1 or -999, that stands apart from the labels to mean none."""
    found, counts = numpy.unique(values[~numpy.isnan(values)], return_counts=True)
    if len(found) > 3 and found[-1] in _NINES and found[-1] - found[-2] > 3 * numpy.ptp(found[:-1]):
        return float(found[-1])
    if len(found) < 3 or found[0] not in _NO_LABEL_NUMBERS:
        return None
    lowest, others = float(found[0]), found[1:]
    is_whole = not (others % 1).any()
    is_named_as_classes = set(name_parts(cells.name)) & (_CLASS_WORDS | _PLAIN_NAMES)
    are_classes = may_be_classes and is_whole and have_repeats(others, counts[1:])
    is_far = others[0] - lowest > 3 * numpy.ptp(others) + 1 or (lowest <= -999 and others[0] >= 0)
    if others[0] < 0 and not is_far:
        return None
    is_three_way = [*found] == [-1, 0, 1]
    is_rank = is_whole and others[0] == 1
    if is_far or is_rank or (are_classes and is_named_as_classes and not is_three_way):
        return lowest
    stands_out = counts[0] > 2 * counts[1]
    if is_three_way or stands_out or (are_classes and len(others) <= FEW_VALUES):
        raise cells.error(
            (values == lowest).argmax(),
            f"may be a label, or say that there is none; pass missing=[] or missing=[{lowest:g}]",
        )
    return None


def _named_classes(cells: Cells) -> tuple[Column, ndarray]:
    codes, words = cells.words()
    keys = [*map(spelling.plain, words)]
    guessed: tuple[str, ...] = ()
    if cells.dialect.missing is None:
        others = {
            key for key in keys if key.casefold() not in spelling.EMPTY.union(_NO_LABEL_WORDS)
        }
        guessed = _NO_LABEL_WORDS if len(others) > 1 else ()
    marks = (
        {""}
        if cells.dialect.missing == ()
        else {*spelling.EMPTY, *(cells.dialect.missing or guessed)}
    )
    if "+" in keys:
        marks.discard("-")
    names: dict[str, str] = {}  # the commonest spelling of each class
    for at in numpy.bincount(codes, minlength=len(words)).argsort(kind="stable")[::-1]:
        if keys[at].casefold() not in marks:
            names.setdefault(keys[at], unicodedata.normalize("NFC", words[at]))
    stems: dict[str, str] = {}
    for key in names:
        stem = _MERE_PUNCTUATION.sub("", unicodedata.normalize("NFD", key))
        other = stems.setdefault(stem.casefold() if len(stem) > 1 else stem or key, key)
        if other != key:
            cause = f"is also spelled {quoted(names[other])}; use one spelling"
            raise cells.error((codes == keys.index(key)).argmax(), cause)
    _warn_of_marks(cells, sorted(set(keys) - set(names) - {""}))
    categories = sorted(names.values())
    places = {name: at for at, name in enumerate(categories)}
    found = numpy.array([places[names[key]] if key in names else -1 for key in keys])
    column = Column(
        cells.name, "target", "category", tuple(categories), dialect=dialect_of(cells, "category")
    )
    return column, found[codes]


def _warn_of_marks(cells: Cells, marks: list[str]) -> None:
    if marks:
        warnings.warn(
            f"{cells.origin}: {listed(marks)} in {quoted(cells.name)} counts as no label; "
            "missing= lists the marks that do",
            stacklevel=2,
        )
