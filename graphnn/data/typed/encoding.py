"""A table's columns as features, which are scaled by the training rows and laid out per batch."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema import spelling
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.column import Column
from graphnn.data.schema.description import Schema
from graphnn.data.schema.sheet import Sheet
from graphnn.data.schema.targets import Labels

DESCRIBED_ROWS = 50_000
"""A larger table is described by so many of its rows."""
_KNOTS = numpy.linspace(0, 1, 33)
_LINEAR_RANGE = 2  # standard deviations


def spaced(rows: ndarray) -> ndarray:
    """At most `DESCRIBED_ROWS`. Even steps could fall in with a pattern of the rows."""
    if len(rows) <= DESCRIBED_ROWS:
        return rows
    return numpy.sort(numpy.random.default_rng(0).choice(rows, DESCRIBED_ROWS, replace=False))


def with_features(
    sheet: Sheet, roles: Mapping[str, str], types: Mapping[str, str], labels: Labels | None = None
) -> Schema:
    """Each column that has none of these `roles` is a feature, if it is fit to be one."""
    if not sheet.num_rows:
        return Schema()
    for name, role in roles.items():
        sheet.take(sheet.find(name), role)
    if labels is not None:
        sheet.compare_with(labels)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(are not features|have empty cells)")
        sheet.take_features(None, {n: kind for n, kind in types.items() if n not in roles})  # type: ignore[misc]
    return Schema(sheet.columns())


def description_of(sheet: Sheet, schema: Schema) -> dict[str, Any]:
    """For JSON: the columns, and the quantiles of each measurement."""
    knots = {
        column.name: numpy.nanquantile(column.measure(sheet.cells[sheet.find(column.name)]), _KNOTS)
        for column in schema.of_role("feature")
        if column.kind == "number"
    }
    return {"schema": asdict(schema), "knots": {name: k.tolist() for name, k in knots.items()}}


@dataclass(frozen=True)
class Encoded:
    """A flag for each category would fill the memory, so those stay codes until they are read."""

    numbers: Tensor  # [rows, width]
    flags: Tensor  # [rows, columns]: the place of each category's flag, from 1, or 0
    num_flags: int
    dates: ndarray  # [rows, columns]
    date_columns: list[Column]

    @staticmethod
    def of(sheet: Sheet, description: dict[str, Any], keeps_dates: bool) -> "Encoded":
        """Unless it `keeps_dates`, they count as plain numbers."""
        numbers, flags, dates, date_columns, num_flags = [], [], [], [], 0
        for column in Schema.of(description["schema"]).of_role("feature"):
            cells = sheet.cells[sheet.find(column.name)]
            if column.kind == "category":
                places = _classified(column, cells)
                flags.append(numpy.where(places < 0, 0, places + 1 + num_flags).astype(numpy.int32))
                num_flags += len(column.categories)
            elif column.kind == "date" and keeps_dates:
                dates.append(_measured(column, cells)[:, 0])
                date_columns.append(column)
            else:
                knots = description["knots"].get(column.name)
                numbers += _scaled(column, _measured(column, cells), knots)

        def joined(columns: list[ndarray], dtype: Any) -> ndarray:
            return numpy.column_stack([numpy.empty((sheet.num_rows, 0), dtype), *columns])

        return Encoded(
            torch.from_numpy(joined(numbers, numpy.float32)),
            torch.from_numpy(joined(flags, numpy.int32)),
            num_flags,
            joined(dates, numpy.float64),
            date_columns,
        )

    def rows(self, ids: Tensor, *more: Tensor) -> Tensor:
        """[ids, width]: the numbers, the flags, and any `more` columns."""
        flags = torch.zeros(len(ids), 1 + self.num_flags, dtype=torch.float32, device="cpu")
        flags.scatter_(1, self.flags.index_select(0, ids).long(), 1)
        return torch.cat([self.numbers.index_select(0, ids), flags[:, 1:], *more], dim=1)


def squeezed(scaled: ndarray) -> ndarray:
    return _LINEAR_RANGE * numpy.arcsinh(scaled / _LINEAR_RANGE)


def _scaled(column: Column, values: ndarray, knots: list[float] | None) -> list[ndarray]:
    """Each value, whether it is missing, and a measurement's rank. An empty cell is average."""
    found = [numpy.isnan(values[:, 0])]
    if knots is not None:
        # Beyond the training range, as a year will be, nothing is known.
        values = values.clip(knots[0], knots[-1])
        levels, groups = numpy.unique(knots, return_inverse=True)
        ranks = numpy.bincount(groups, _KNOTS) / numpy.bincount(groups)
        found.append(3 * numpy.interp(values[:, 0], levels, ranks) - 1.5)
    if column.kind != "flag":
        scale = numpy.array(column.scale)
        values = squeezed((values - column.fill) / numpy.where(scale > 0, scale, 1))
    return [numpy.nan_to_num(block.astype(numpy.float32)) for block in (*found, values)]


def _measured(column: Column, cells: Cells) -> ndarray:
    """A word in a row that was not trained on, such as a new code for "none", stops nothing."""
    try:
        return column.measure(cells)
    except ValueError as error:
        if column.kind != "number":
            raise
        codes, distinct = cells.distinct
        is_word = numpy.array(
            [isinstance(cell, str) and not spelling.number(cell) for cell in distinct]
        )
        found = column.measure(replace(cells, values=cells.values.mask(is_word[codes])))
        if numpy.isnan(found).all():
            raise
        warnings.warn(f"{str(error).partition(';')[0]}; such cells count as empty", stacklevel=2)
        return found


def _classified(column: Column, cells: Cells) -> ndarray:
    """New categories come with time. Only if old ones are gone may they have been renamed."""
    places, new = column.classify(cells)
    if new and numpy.bincount(places + 1, minlength=len(column.categories) + 1)[1:].min() == 0:
        column.warn_of_new(new, cells.origin)
    return places
