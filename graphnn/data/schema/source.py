"""Where data came from, with as much of it as a model needs to read it again in its own way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.data.schema.cells import Cells
from graphnn.data.schema.description import Schema, dialect_from
from graphnn.data.schema.sheet import Sheet
from graphnn.data.writing import fingerprint
from graphnn.graph import Graph

_WITNESSES = 24


class Listed(NamedTuple):
    """The edges as the file lists them, and the undirected graph that an option `made` of them."""

    graph: Graph
    edge_weight: Tensor | None
    made: Graph


@dataclass(frozen=True)
class Source:
    """The description of some data, and what is behind it.

    Attributes:
        paths: the files or their fingerprints, which nothing that we write may replace.
        cells: the columns that `x` and `y` do not hold just as they were written.
        ids: the node of each row of those columns.
        witnesses: a few rows of `x` as they were read, each after its node's position and id.
    """

    schema: Schema = field(default_factory=Schema)
    paths: tuple[Path | str, ...] = field(default=(), compare=False)
    cells: tuple[Cells, ...] = field(default=(), compare=False)
    ids: Sequence[Any] | None = field(default=None, compare=False, repr=False)
    listed: Listed | None = field(default=None, compare=False)
    witnesses: Sequence[Sequence[Any]] = field(default=(), compare=False, repr=False)

    @staticmethod
    def of(sheet: Sheet) -> "Source":
        kept = [
            replace(cells)  # without what it has cached
            for at, cells in enumerate(sheet.cells)
            if not _is_in_tensors(sheet, at)
        ]
        return Source(Schema(sheet.columns()), cells=tuple(kept))

    def described(self, **changes: Any) -> "Source":
        """With these fields of the schema changed."""
        return replace(self, schema=replace(self.schema, **changes))

    def witnessing(self, data: Any) -> "Source":
        """With witnesses of `data.x`, which this source has just given."""
        if data.x is None:
            return self
        nodes = range(0, len(data.x), len(data.x) // _WITNESSES + 1)
        ids = data.node_ids or range(len(data.x))
        return replace(self, witnesses=[(at, ids[at], data.x[at].tolist()) for at in nodes])

    def edited_in(self, data: Any) -> tuple[str, ...]:
        """The columns that have changed in most rows. Mending a few cells does not count."""
        columns = self.schema.of_role("feature")
        if not self.witnesses or data.x is None:
            return ()
        if data.num_features != len(self.witnesses[0][2]):
            return tuple(column.name for column in columns)
        ids = data.node_ids or range(len(data.x))
        if any(at >= len(ids) or ids[at] != name for at, name, _ in self.witnesses):
            places = {name: at for at, name in enumerate(ids)}
        else:
            places = {name: at for at, name, _ in self.witnesses}
        present = [(places[name], row) for _, name, row in self.witnesses if name in places]
        if not present:
            return ()
        nodes, rows = zip(*present, strict=True)
        now = data.x.detach().to_dense()[[*nodes]].cpu().flatten(1)
        then = torch.tensor(rows, dtype=torch.float64).to(now.dtype)
        is_edited = 2 * (now != then).sum(0) > ((now != 0) | (then != 0)).sum(0)
        widths = [len(column.feature_names) for column in columns]
        return tuple(
            c.name for c, flags in zip(columns, is_edited.split(widths), strict=True) if flags.any()
        )

    def fingerprints(self) -> list[str]:
        """What still tells the files apart once this has been saved."""
        known = [path for path in self.paths if isinstance(path, str)]
        return known + [fingerprint(p) for p in self.paths if isinstance(p, Path) and p.is_file()]

    def stored(self) -> dict[str, Any]:
        """For JSON. It leaves out the paths, and the cells of unused columns."""
        used = {column.name for column in self.schema.of_role("feature")}
        columns = [
            {"name": cells.name, "dialect": asdict(cells.dialect), "values": _plain(cells)}
            for cells in self.cells
            if cells.name in used
        ]
        ids = [*self.ids] if columns and self.ids is not None else None
        return {
            "schema": asdict(self.schema),
            "cells": columns,
            "ids": ids,
            "witnesses": self.witnesses,
            "fingerprints": self.fingerprints(),
        }

    @staticmethod
    def restored(stored: dict[str, Any] | None, path: Path) -> "Source":
        paths = (path.expanduser().resolve(),)
        if stored is None:
            return Source(paths=paths)
        cells = tuple(_restored(column, str(path)) for column in stored["cells"])
        return Source(
            Schema.of(stored["schema"]),
            (*paths, *stored["fingerprints"]),
            cells,
            stored["ids"],
            None,
            stored["witnesses"],
        )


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
