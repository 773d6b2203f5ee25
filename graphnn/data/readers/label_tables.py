"""A column of a database, or a table of labels, as a `TableTask`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy
import torch
from numpy import ndarray

from graphnn.data.readers.formats import open_table, path_of
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.description import Schema
from graphnn.data.schema.sheet import ColumnName, Sheet, as_list
from graphnn.data.schema.source import Source
from graphnn.data.schema.spelling import listed, name_key, quoted
from graphnn.data.schema.times import holds_times, times_in
from graphnn.data.typed.database import Database
from graphnn.data.typed.records import Records
from graphnn.data.typed.table_task import TableTask


def task_about(
    database: Database,
    kind: str,
    target: Any,
    labels: Any,
    key: ColumnName | None,
    time: ColumnName | None,
    split: ColumnName | None,
    classes: bool | None,
) -> TableTask:
    table, targets = database.tables[kind], as_list(target)
    if labels is None:
        if key is not None:
            raise ValueError("key= names a column of labels=")
        asked, seeds = table, numpy.arange(len(table))
    else:
        key = key if key is not None else database.structure.keys.get(kind)
        asked, seeds = _questions(database, kind, labels, key, [*targets, time, split])
    sheet = asked.part()
    found = sheet.take_targets(targets, classes, of_nodes=True)
    masks: dict[str, Any] = sheet.take_split(split) if targets else {}
    hidden = [
        name
        for name in table.names
        if name_key(name) in {name_key(c.name) for c in sheet.described.values()}
    ]
    if labels is None and (
        roles := [name for name in hidden if name in database.structure.roles(kind)]
    ):
        raise ValueError(
            f"{quoted(roles[0])} is a key, link or time of {kind!r}, so the graph would give it "
            "away; to predict links, see read_links"
        )
    times, time_name = None, None if time is None or time is False else asked.name_of(time)
    if time_name is not None:
        times = _times_of(database, kind, asked.cells(time_name))
    elif time is None and labels is None:
        times = _own_times(database, kind)
    elif time is None:
        _check_has_no_times(sheet)
    if targets:
        _warn_of_strangers(database, kind)
    source = Source(Schema(tuple(sheet.described.values())), database.paths, tuple(sheet.cells))
    if (path := path_of(labels)) is not None:
        source = replace(source, paths=(*source.paths, path.resolve()))
    return TableTask(
        database,
        kind,
        torch.from_numpy(seeds),
        hidden,
        {"has_labels": labels is not None, "time": time_name},
        y=found.y,
        class_names=found.class_names,
        target_names=found.target_names,
        times=times,
        source=source,
        **masks,
    )


def _questions(
    database: Database, kind: str, source: Any, key: ColumnName | None, named: list[Any]
) -> tuple[Records, ndarray]:
    """A table of labels, and the row of `kind` that each is about."""
    if kind not in database.structure.keys:
        raise ValueError(f"the table {kind!r} has no key; name one with keys=")
    wanted = {name_key(name) for name in named if isinstance(name, str)} or {name_key(str(key))}
    opened = open_table(
        source, lambda row: wanted <= {*map(name_key, row)}, True, **database.options
    )
    if isinstance(key, str) and name_key(key) not in map(name_key, opened.names):
        # Such as `customer_id`, for the `id` of `customers`.
        aliases = {name_key(x.column) for x in database.structure.links if x.target == kind}
        key = next((name for name in opened.names if name_key(name) in aliases), key)
    try:
        at = opened.find(key)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"{error}. Name the one that holds keys of {kind!r} with key=") from None
    frame = opened.read(text=(), whole=[at])
    asked = Records(frame, opened.sheet(frame))
    seeds = asked.ids(at).rows_in(database.tables[kind].ids(database.structure.keys[kind]))
    if (seeds < 0).any():
        raise asked.cells(at).error(seeds.argmin(), f"is no key of {kind!r}")
    return asked, seeds


def _times_of(database: Database, kind: str, cells: Cells) -> ndarray:
    _check_times_are_clear(database, kind)
    times, are_dates = times_in(cells)
    if are_dates != database.has_dates and len(times):
        raise cells.error(
            0, "does not go with the database's times: one has dates, and one numbers"
        )
    if (is_empty := numpy.isnan(times)).any():
        raise cells.error(is_empty.argmax(), "is no time; fill it in, or leave that row out")
    return times


def _own_times(database: Database, kind: str) -> ndarray | None:
    """A guessed time does not count: for a customer, it is before all that she has done."""
    if not set(database.dated_by(kind)) - set(database.structure.guessed):
        return None
    _check_times_are_clear(database, kind)
    times = database.row_times[kind]
    return numpy.where(numpy.isfinite(times), times, times[numpy.isfinite(times)].min(initial=0))


def _check_times_are_clear(database: Database, kind: str) -> None:
    for name in sorted(database.structure.unclear.keys() - {kind}):
        columns = database.structure.unclear[name]
        raise ValueError(
            f"the time of {name!r} may be any of {listed(columns)}; pass "
            f"times={{{name!r}: the column, or None}} to read_tables"
        )
    if not database.has_times:
        raise ValueError("the labels have times, but no table has; pass times= to read_tables")


def _check_has_no_times(labels: Sheet) -> None:
    """Without its time, a label would be predicted from its own future."""
    for at, cells in enumerate(labels.cells):
        if at not in labels.described and holds_times(cells):
            raise ValueError(
                f"{labels.origin}: {quoted(cells.name)} holds times; name it with time=, or pass "
                "time=False if the labels have no times"
            )


def _warn_of_strangers(database: Database, kind: str) -> None:
    reached = [kind]
    for name in reached:
        joined = {target: None for source, _, target in database.graph.edge_kinds if source == name}
        reached += [table for table in joined if table not in reached]
    if others := [name for name in database.tables if name not in reached]:
        warnings.warn(
            f"no foreign key leads from {listed(others)} towards {kind!r}, so the model will not "
            "see them; keys= and links= name such columns, and an index needs a name",
            stacklevel=4,
        )
