"""All that was decided about a data set. A model keeps it, and reads later inputs by it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from graphnn.data.schema.cells import Dialect
from graphnn.data.schema.column import Column
from graphnn.data.schema.spelling import listed, quoted
from graphnn.data.schema.targets import Labels
from graphnn.runtime import html

_SHOWN_ROWS = 24
_DIRECTIONS = {
    "directed": "directed",
    "symmetric": "listed both ways",
    "undirected": "undirected",
}


@dataclass(frozen=True)
class EdgeSchema:
    """How the edges were read.

    Attributes:
        direction: "directed"; "undirected", for one edge each way between joined nodes; or
            "symmetric", where the source itself gave each edge an opposite.
        ends: the columns of the sources and of the targets, if they had names.
        weight: the column of weights, or None.
        is_bipartite: whether the two columns number different nodes.
        columns: all those of the edge list.
    """

    direction: str = "directed"
    ends: tuple[str, ...] = ()
    weight: str | None = None
    is_bipartite: bool = False
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        facts = [_DIRECTIONS[self.direction]]
        if self.ends:
            facts.append("from {} to {}".format(*map(quoted, self.ends)))
        if self.is_bipartite:
            facts.append("between two node sets")
        facts.append("no weights" if self.weight is None else f"weighted by {quoted(self.weight)}")
        return ", ".join(facts)


@dataclass(frozen=True, repr=False)
class Schema:
    """The description of a data set: `data.schema`, and `model.fitted_task.schema`.

    Attributes:
        columns: each has a `name`, `role`, `kind`, `categories`, `fill`, `scale` and `unit`.
        edges: their `direction`, `ends` and `weight`, for a graph that was read.
        keeps_fragments: for molecules, whether salts and mixtures stay whole.
        keeps_deuterium: whether heavy hydrogens stay atoms of their own.
        edited: the feature columns that were transformed or replaced in `x` after reading.
    """

    columns: tuple[Column, ...] = ()
    edges: EdgeSchema | None = None
    keeps_fragments: bool | None = None
    keeps_deuterium: bool | None = None
    edited: tuple[str, ...] = ()

    def of_role(self, role: str) -> list[Column]:
        """The columns that are a "feature", "target", "id", "structure", "split" or "unused"."""
        return [column for column in self.columns if column.role == role]

    def with_role(self, role: str, columns: Sequence[Column]) -> "Schema":
        """With these `columns` in place of those that have this role, or one of their names."""
        names = {column.name for column in columns}
        others = [
            c
            for c in self.columns
            if c.role != role and not (c.role == "unused" and c.name in names)
        ]
        return replace(self, columns=(*others, *columns))

    def fitted_to_labels(
        self, y: Tensor | None, names: Sequence[str] | None, class_names: Sequence[str] | None
    ) -> "Schema":
        """Labels that came as a tensor, or have been replaced by one, are described by its type."""
        own = Labels(self.of_role("target"), y)
        is_classes = isinstance(y, Tensor) and not y.is_floating_point() and y.dtype != torch.bool
        is_same = own.target_names == (names and [*names]) and bool(own.class_names) == is_classes
        if not isinstance(y, Tensor) or (
            is_same and own.class_names == (class_names and [*class_names])
        ):
            return self
        kind, categories = (
            "category" if is_classes else "number",
            tuple(map(str, class_names or ())),
        )
        return self.with_role(
            "target", [Column(n, "target", kind, categories) for n in names or ["y"]]
        )

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.of_role("feature") for name in column.feature_names]

    @staticmethod
    def of(stored: dict[str, Any]) -> "Schema":
        """The inverse of `dataclasses.asdict`, after JSON."""
        columns = [
            replace(Column(**_with_tuples(column)), dialect=dialect_from(column["dialect"]))
            for column in stored["columns"]
        ]
        edges = stored["edges"] and EdgeSchema(**_with_tuples(stored["edges"]))
        return replace(Schema(**_with_tuples(stored)), columns=tuple(columns), edges=edges)

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(len(row[at]) for row in rows) for at in range(3) if rows]
        lines = [
            "  ".join(
                [*(cell.ljust(width) for cell, width in zip(row, widths, strict=False)), row[3]]
            )
            for row in rows
        ]
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        return html.table(["column", "role", "type", ""], self._rows())

    def _rows(self) -> list[list[str]]:
        shown = self.columns
        if len(shown) > _SHOWN_ROWS:  # a wide table is mostly features
            features = self.of_role("feature")[: _SHOWN_ROWS // 2]
            others = [column for column in shown if column.role not in ("feature", "unused")]
            shown = (*others[:_SHOWN_ROWS], *features, *self.of_role("unused")[: _SHOWN_ROWS // 2])
        rows = [
            [quoted(column.name), column.role, column.kind, _details(column)] for column in shown
        ]
        if len(shown) < len(self.columns):
            rows.append(["...", "", "", f"and {len(self.columns) - len(shown):,} more columns"])
        if self.edges is not None:
            rows.append(["edges", "", "", str(self.edges)])
        if self.keeps_fragments is not None:
            kept = "kept whole" if self.keeps_fragments else "none; later ones become their parent"
            rows.append(["salts", "", "", kept])
        if self.edited:
            rows.append(["edited", "", "", listed(self.edited)])
        return rows


def dialect_from(stored: dict[str, Any]) -> Dialect:
    return Dialect(**_with_tuples(stored))


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}


def _details(column: Column) -> str:
    facts = [column.note]
    if column.categories:
        facts.append(f"{len(column.categories):,}: {listed([*column.categories], 5)}")
    elif column.kind == "vector":
        facts.append(f"{len(column.fill):,} numbers")
    elif column.fill:
        facts.append(f"fill {column.fill[0]:.5g}")
        facts += [f"scale {scale:.4g}" for scale in column.scale if column.kind != "flag"]
    if column.unit or column.kind == "date":
        facts.append(f"in {column.unit or 'days since 1970'}")
    if column.dialect.decimal == ",":
        facts.append("decimal commas")
    return ", ".join(filter(None, facts))
