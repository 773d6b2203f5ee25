"""Where data came from, with as much of it as a model needs to read it again in its own way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from graphnn.data.schema.cells import Cells
from graphnn.data.schema.description import Schema, dialect_from
from graphnn.data.schema.sheet import Sheet
from graphnn.graph import Graph


class Listed(NamedTuple):
    """The edges as the file lists them, and the undirected graph that an option `made` of them."""

    graph: Graph
    edge_weight: Tensor | None
    made: Graph


@dataclass(frozen=True)
class Source:
    """The description of some data, and what is behind it.

    Attributes:
        paths: the files, which nothing that we write may replace.
        cells: the columns that `x` and `y` do not hold just as they were written.
        ids: the node of each row of those columns.
    """

    schema: Schema = field(default_factory=Schema)
    paths: tuple[Path, ...] = field(default=(), compare=False)
    cells: tuple[Cells, ...] = field(default=(), compare=False)
    ids: Sequence[Any] | None = field(default=None, compare=False, repr=False)
    listed: Listed | None = field(default=None, compare=False)

    @staticmethod
    def of(*sheets: Sheet) -> "Source":
        columns = tuple(column for sheet in sheets for column in sheet.columns())
        kept = [
            replace(cells)  # without what it has cached
            for sheet in sheets
            for at, cells in enumerate(sheet.cells)
            if not _is_in_tensors(sheet, at)
        ]
        return Source(Schema(columns), cells=tuple(kept))

    def described(self, **changes: Any) -> "Source":
        """With these fields of the schema changed."""
        return replace(self, schema=replace(self.schema, **changes))

    def stored(self) -> dict[str, Any]:
        """For JSON. It leaves out the paths, and the cells of unused columns."""
        used = {column.name for column in self.schema.of_role("feature")}
        columns = [
            {"name": cells.name, "dialect": asdict(cells.dialect), "values": _plain(cells)}
            for cells in self.cells
            if cells.name in used
        ]
        ids = [*self.ids] if columns and self.ids is not None else None
        return {"schema": asdict(self.schema), "cells": columns, "ids": ids}

    @staticmethod
    def restored(stored: dict[str, Any] | None, path: Path) -> "Source":
        paths = (path.expanduser().resolve(),)
        if stored is None:
            return Source(paths=paths)
        cells = tuple(_restored(column, str(path)) for column in stored["cells"])
        return Source(Schema.of(stored["schema"]), paths, cells, stored["ids"])


def _is_in_tensors(sheet: Sheet, at: int) -> bool:
    cells, column = sheet.cells[at], sheet.described.get(at)
    if column is not None and column.role == "target":
        return True
    if column is None or column.role != "feature" or column.kind == "category":
        return False
    has_gaps = cells.values.array.isna().any()
    if cells.holds_arrays:
        return not has_gaps
    # Larger whole numbers may be codes, which float32 would round.
    is_exact = cells.is_parsed and abs(column.fill[0]) + column.scale[0] < 2**20
    return is_exact and not has_gaps and not cells.dialect.missing


def _plain(cells: Cells) -> list[Any]:
    if cells.holds_arrays:
        return [str([*map(float, v)]) if hasattr(v, "__len__") else "" for v in cells.values]
    codes, distinct = cells.distinct
    return [distinct[code] for code in codes.tolist()]


def _restored(stored: dict[str, Any], origin: str) -> Cells:
    import pandas

    values = pandas.Series(stored["values"], dtype=object)
    return Cells(values, stored["name"], origin, dialect_from(stored["dialect"]))
