"""Tables as a graph: a row is a node, and a foreign key is an edge."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray

from graphnn.data.schema.description import Schema
from graphnn.data.schema.sheet import ColumnName
from graphnn.data.schema.spelling import listed, quoted
from graphnn.data.schema.times import times_in
from graphnn.data.typed.encoding import spaced, with_features
from graphnn.data.typed.keys import Link
from graphnn.data.typed.records import Records
from graphnn.data.typed.structure import Structure, table_named
from graphnn.graph import TypedGraph

if TYPE_CHECKING:
    from graphnn.data.typed.table_task import TableTask

ALWAYS, NEVER = -numpy.inf, numpy.inf
"""The times of a row that has none, and of one whose time is not known."""


@dataclass(eq=False, repr=False)
class Database:
    """What `read_tables` gives. Printing it shows what was decided.

    Attributes:
        graph: a `TypedGraph` with a kind of node for each table. A foreign key gives the edges
            (table, column, other table), and (other table, "rev_" + column, table).
        structure: the `keys`, `links` and `times` of the tables.
        row_times: for each table, that of each row; dates count in days since 1970.
    """

    tables: dict[str, Records]
    structure: Structure
    types: dict[str, dict[str, str]] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for table, key in {*self.structure.keys.items(), *(x[2:] for x in self.structure.links)}:
            _check_key(self.tables[table], key)
        parents = {link: self._parents(link) for link in self.structure.links}
        edges = {}
        for link, rows in parents.items():
            children = numpy.flatnonzero(rows >= 0)
            edges[link[:3]] = torch.from_numpy(numpy.stack([children, rows[children]]))
        counts = {name: len(table) for name, table in self.tables.items()}
        edges |= {(b, f"rev_{name}", a): ids.flip(0) for (a, name, b), ids in edges.items()}
        self.graph = TypedGraph(edges, counts)
        self.row_times, self.has_dates = self._times(parents)

    def task(
        self,
        table: str,
        target: ColumnName | Sequence[ColumnName] | None = None,
        *,
        labels: Any = None,
        key: ColumnName | None = None,
        time: ColumnName | None = None,
        split: ColumnName | None = None,
        classes: bool | None = None,
    ) -> "TableTask":
        """Something to predict about the rows of `table`. Without a `target`, it is for `predict`.

        Args:
            target: the column, or columns, of `labels`; or else of `table` itself.
            labels: a file or a DataFrame, with a row for each question.
            key: its column that names a row of `table`; by default the one called like its key.
            time: its column of times. A question then sees no row that is later. For a column
                of `table`, it is by default the one that `times=` gave the table. False means none.
            split, classes: as for `read_graph`.
        """
        from graphnn.data.readers.label_tables import task_about

        table = table_named(self.tables, table)
        return task_about(self, table, target, labels, key, time, split, classes)

    @cached_property
    def schemas(self) -> dict[str, Schema]:
        """The description of each table. A model makes its own, from the training rows."""
        return {
            name: with_features(
                table.part(spaced(numpy.arange(len(table)))),
                self.structure.roles(name),
                self.types.get(name, {}),
            )
            for name, table in self.tables.items()
        }

    def __repr__(self) -> str:
        return "\n".join(line for name in self.tables for line in self._lines_about(name))

    # What follows is for tasks.

    def arranged_as(self, names: Sequence[str], structure: Structure) -> "Database":
        """With these tables alone, in this order, and with these keys, links and times."""
        if [*names] == [*self.tables] and structure == self.structure:
            return self
        tables = {name: self.tables[table_named(self.tables, name)] for name in names}
        return replace(self, tables=tables, structure=structure)

    @property
    def has_times(self) -> bool:
        return bool(self.structure.times)

    @cached_property
    def now(self) -> float:
        """The time of the latest row."""
        return max(own[own < NEVER].max(initial=ALWAYS) for own in self.row_times.values())

    def dated_by(self, table: str) -> list[str]:
        """The tables whose columns give `table` its times."""
        reached, found = [table], []
        for name in reached:
            if name in self.structure.times:
                found.append(name)
            else:
                parents = {link.target: None for link in self.structure.links_from(name)}
                reached += [parent for parent in parents if parent not in reached]
        return found

    def _parents(self, link: Link) -> ndarray:
        """[rows]: the one that each refers to, or -1."""
        table = self.tables[link.table]
        ids = table.ids(link.column)
        rows = ids.rows_in(self.tables[link.target].ids(link.key))
        if (is_dangling := (rows < 0) & (ids.codes >= 0)).any():
            cause = f"is no key of {link.target!r}; {is_dangling.sum():,} such row(s) get no edge"
            warnings.warn(
                str(table.cells(link.column).error(is_dangling.argmax(), cause)), stacklevel=2
            )
        return rows

    def _times(self, parents: Mapping[Link, ndarray]) -> tuple[dict[str, ndarray], bool]:
        """A table without times takes the latest of the rows that it refers to."""
        times = {name: numpy.full(len(table), ALWAYS) for name, table in self.tables.items()}
        are_dates = {}
        for name, column in self.structure.times.items():
            cells = self.tables[name].cells(column)
            own, are_dates[name] = times_in(cells)
            if (is_empty := numpy.isnan(own)).any():
                cause = f"is no time; no question at a time sees {is_empty.sum():,} such row(s)"
                warnings.warn(str(cells.error(is_empty.argmax(), cause)), stacklevel=2)
            times[name] = numpy.where(is_empty, NEVER, own)
        if len({*are_dates.values()}) > 1:
            raise ValueError(f"the times of {listed([*are_dates])} mix dates and numbers")
        heirs = [x for x in parents if x.table not in are_dates and self.dated_by(x.target)]
        is_settled = False
        while not is_settled:
            is_settled = True
            for link in heirs:
                given = numpy.append(times[link.target], NEVER)[parents[link]]
                given[self.tables[link.table].ids(link.column).codes < 0] = ALWAYS
                is_settled &= bool((given <= times[link.table]).all())
                numpy.maximum(times[link.table], given, out=times[link.table])
        return times, all(are_dates.values())

    def _lines_about(self, name: str) -> list[str]:
        structure, schema = self.structure, self.schemas[name]
        facts = [f"{len(self.tables[name]):,} rows"]
        facts += [f"key {quoted(structure.keys[name])}"] if name in structure.keys else []
        if name in structure.times:
            facts.append(f"time {quoted(structure.times[name])}")
        elif sources := self.dated_by(name):
            facts.append(f"time from {listed(sources)}")
        parts = {
            "refers to": [f"{x.target} by {quoted(x.column)}" for x in structure.links_from(name)],
            "features": [f"{quoted(c.name)} ({c.kind})" for c in schema.of_role("feature")],
            "unused": [
                f"{quoted(c.name)} ({c.note.partition(':')[0]})" for c in schema.of_role("unused")
            ],
        }
        details = [f"  {title}: {', '.join(found)}" for title, found in parts.items() if found]
        return [f"{name}: {', '.join(facts)}", *details]


def _check_key(table: Records, key: str) -> None:
    ids = table.ids(key)
    rows = numpy.flatnonzero(ids.codes >= 0)
    if len(rows) > len(ids.names):  # the codes count up as new ids appear
        row = rows[(ids.codes[rows] != numpy.arange(len(rows))).argmax()]
        raise table.cells(key).error(
            row, "is a key that an earlier row has; mend it, or name another with keys="
        )
