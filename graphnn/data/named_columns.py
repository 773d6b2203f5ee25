"""A value for each row of some data, from a column of the table that it was read from."""

from typing import Any

import numpy
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.known_nodes import positions_among
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.sheet import Sheet, find_column, in_order_of
from graphnn.data.schema.spelling import EMPTY, folded
from graphnn.data.task import Data, count_rows


def times_of(data: Data, column: Any, rows: Tensor) -> ndarray:
    """float64 [rows], from dates or numbers. `column` is a name, or has a value for every row."""
    cells = _cells(data, column, "time", rows)
    times = cells.days() if kind_of(cells) == "date" else cells.numbers()
    if (is_missing := numpy.isnan(times)).any():
        raise cells.error(is_missing.argmax(), "is no time; fill it in, or leave that row out")
    return times


def groups_of(data: Data, column: Any, rows: Tensor) -> ndarray:
    """int64 [rows]: a number for each group. A row with an empty cell is in a group of its own."""
    codes, words = _cells(data, column, "groups", rows).words()
    groups = numpy.unique([*map(folded, words)], return_inverse=True)[1][codes]
    is_empty = numpy.array([word.casefold() in EMPTY for word in words])[codes]
    return numpy.where(is_empty, len(words) + numpy.arange(len(rows)), groups)


def _cells(data: Data, column: Any, option: str, rows: Tensor) -> Cells:
    count = count_rows(data)
    if not isinstance(column, str):
        if isinstance(data, Molecules) and data.table is not None and data.frame_index is not None:
            column = in_order_of(data.frame_index[data.table.index].to_series(), column)
        sheet = Sheet.of(column, option)
        if (sheet.num_rows, len(sheet.cells)) != (count, 1):
            raise ValueError(
                f"{option} needs a column's name, or one value for each of {count} rows"
            )
        cells = sheet.cells[0]
    elif isinstance(data, Molecules) and data.table is not None:
        sheet = data.sheet()
        cells = sheet.cells[sheet.find(column)]
    elif isinstance(data, Questions) and (own := data.source.cells):
        cells = own[find_column([each.name for each in own], column, own[0].origin)]
    elif isinstance(data, GraphData):
        cells = _of_nodes(data, column)
    else:
        raise ValueError(f"this data has no table, so {option} needs a value for each row")
    return Cells(cells.values.iloc[rows.numpy()], cells.name, cells.origin, cells.dialect)


def _of_nodes(data: GraphData, name: str) -> Cells:
    """Plain numbers are kept in `x`, and other columns as their cells."""
    source = data.source
    names = [cells.name for cells in source.cells]
    in_x = [each for each in data.feature_names or () if each not in names]
    at = find_column([*names, *in_x, *data.extras], name, "the data")
    if at >= len(names) + len(in_x):
        return Sheet.of([*data.extras.values()][at - len(names) - len(in_x)], name).cells[0]
    if at >= len(names):
        place = [*data.feature_names].index(in_x[at - len(names)])  # type: ignore[misc]
        return Sheet.of(data.x.to_dense()[:, place], name, [name]).cells[0]  # type: ignore[union-attr]
    cells = source.cells[at]
    if source.ids is None:
        return cells
    places = positions_among([*source.ids], data).numpy()
    values = cells.values.iloc[places].mask(places < 0)
    return Cells(values, cells.name, cells.origin, cells.dialect)
