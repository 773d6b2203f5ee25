"""Censored measurements, such as `>10`: all that is known is the side that the value lies on."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema import spelling
from graphnn.data.schema.cells import Cells

SIDES = {"": 0, "=": 0} | dict.fromkeys((">", ">=", "≥"), 1) | dict.fromkeys(("<", "<=", "≤"), -1)
_RELATION = re.compile(r"\s*([<>]=?|[≤≥=])(.+)").fullmatch
_IN_ORDER = 0.99  # a rank correlation, which leaves room for a few mended cells


class Bounds(NamedTuple):
    """`sides` [rows, T] is 1 where the truth lies above `labels`, -1 below, and 0 at them."""

    labels: Tensor
    sides: Tensor

    def of_rows(self, rows: Any) -> "Bounds":
        return Bounds(self.labels[rows], self.sides[rows])

    def sides_for(self, y: Tensor) -> Tensor:
        """For labels [rows, T'] that may since have been moved or transformed, as to a pIC50."""
        return torch.stack([self._sides_of_column(column) for column in y.T], dim=1)

    def _sides_of_column(self, new: Tensor) -> Tensor:
        if ((new == 0) | (new == 1) | new.isnan()).all():
            return torch.zeros_like(self.sides[:, 0])
        agreements = [_agreement(old, new) for old in self.labels.T]
        best = max(range(len(agreements)), key=lambda at: abs(agreements[at]))
        if abs(agreements[best]) < _IN_ORDER:
            raise ValueError(
                "the labels were read with bounds such as '>10', and y has since been replaced by "
                "numbers in another order; set .bounds = None if these are all exact"
            )
        return self.sides[:, best] * (1 if agreements[best] > 0 else -1)


def _agreement(old: Tensor, new: Tensor) -> float:
    """1 if `new` rises with `old`, and -1 if it falls. It is more than 1 if they are equal."""
    from scipy.stats import spearmanr

    is_known = ~new.isnan()
    old, new = old[is_known].double(), new[is_known].double()
    if torch.equal(old, new):
        return 2.0
    old, new = old[~old.isnan()], new[~old.isnan()]
    if min(len(old.unique()), len(new.unique())) < 2:
        return 0.0
    steps = new[old.argsort()].diff()
    if (steps >= 0).all() or (steps <= 0).all():  # also if it has been clamped or rounded
        return float(steps.sum().sign())
    return float(spearmanr(old, new).statistic)


def without_relations(cells: Cells) -> tuple[Cells, ndarray]:
    """The cells with `>10` as `10`, and each one's side."""
    codes, distinct = cells.distinct
    sides, bare = numpy.zeros(len(distinct), numpy.int8), {}
    for at, cell in enumerate(distinct):
        found = _RELATION(cell) if isinstance(cell, str) else None
        is_missing = found and cell.casefold() in (cells.dialect.missing or ())
        if found and not is_missing and spelling.number(found[2].strip()):
            sides[at], bare[cell] = SIDES[found[1]], found[2].strip()
    if bare:
        values = cells.values.astype(object)
        cells = replace(cells, values=values.map(lambda cell: bare.get(str(cell).strip(), cell)))
    return cells, sides[codes]
