"""A folder of tables, an SQLite file or DataFrames, as a `Database`."""

import sqlite3
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy

from graphnn.data.readers.edge_lists import without_totals
from graphnn.data.readers.files import naming, suffix_of
from graphnn.data.readers.formats import FrameTable, given_dialect, open_table, path_of
from graphnn.data.readers.tables import Table, is_number
from graphnn.data.schema.sheet import find_column
from graphnn.data.schema.spelling import listed, name_key
from graphnn.data.schema.times import holds_times
from graphnn.data.task import task_of
from graphnn.data.typed.database import Database
from graphnn.data.typed.keys import Link, is_id_name, may_be_key
from graphnn.data.typed.records import EXACT, Records
from graphnn.data.typed.structure import Structure, found_structure, table_named
from graphnn.data.typed.table_task import TableTask

if TYPE_CHECKING:
    import pandas

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx")
_NO_TABLES = (".", "~$", "readme", "license", "licence")
_FETCHED_ROWS = 200_000


def read_tables(
    source: Any,
    *,
    times: Mapping[str, str | None] | None = None,
    keys: Mapping[str, str | None] | None = None,
    links: Mapping[Any, Any] | None = None,
    types: Mapping[Any, Any] | None = None,
    like: Any = None,
    **options: Any,
) -> Database:
    """A graph in which each row is a node, and each foreign key an edge.

    Keys come from the database's schema, or else from the columns' names and values. Printing the
    result shows what was decided. A repeated key is an error, and a dangling one a warning.

    Args:
        source: a folder of tables, an SQLite file, or a dict of DataFrames or paths.
        times: for a table, the column of dates or numbers that says when a row came to be. A table
            without one takes the times of the rows that it refers to.
        keys: for a table, the column that names its rows, or None.
        links: for "table.column", the table that it refers to, or None.
        types: for "table.column", as for `read_graph`.
        like: a fitted model, whose tables, keys, links and times are taken.
        options: as for `read_graph`.
    """
    given_links, layout = _by_column(links or {}), like and task_of(like).layout
    usual = Structure.of(layout["structure"]) if layout else Structure()
    id_columns = [*usual.keys.values(), *(link.column for link in usual.links)]
    id_columns += [*filter(None, (keys or {}).values()), *(column for _, column in given_links)]
    opened, declared, paths = _opened(source, options)
    tables = {name: _records(table, id_columns) for name, table in opened.items()}
    if layout:
        tables = {name: tables[table_named(tables, name)] for name in layout["tables"]}
        return Database(tables, usual, {}, paths, options)
    structure = found_structure(tables, declared, keys or {}, given_links, times or {})
    kinds: dict[str, dict[str, str]] = {}
    for (name, column), kind in _by_column(types or {}).items():
        table = table_named(tables, name)
        kinds.setdefault(table, {})[tables[table].name_of(column)] = kind
    database = Database(tables, structure, kinds, paths, options)
    _warn_of_unread(database)
    return database


def questions_for(model: Any, source: Any, labels: Any = None, **options: Any) -> TableTask:
    """Those of a fitted `model` about a database, or about what `read_tables` takes."""
    layout: Any = task_of(model).layout
    if isinstance(source, Database):
        database = source.arranged_as(layout["tables"], Structure.of(layout["structure"]))
    else:
        database = read_tables(source, like=model, **options)
    kind, time = layout["kind"], layout["time"]
    if labels is None and not layout["has_labels"]:
        return database.task(kind, time=time)
    task = database.task(kind, labels=labels, time=False)
    if time is None:
        return task
    columns = () if labels is None else task.source.cells
    dates = [c.name for c in columns if name_key(c.name) == name_key(time)] or [
        c.name for c in columns if holds_times(c)
    ]
    if len(dates) > 1:
        raise ValueError(f"the labels need a column {time!r}")
    if dates:
        return database.task(kind, labels=labels, time=dates[0])
    return replace(task, times=numpy.full(len(task), database.now))


def _by_column(given: Mapping[Any, Any]) -> dict[tuple[str, str], Any]:
    """From {"table.column": value}, {(table, column): value} or {table: {column: value}}."""
    found: dict[tuple[str, str], Any] = {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            found |= {(name, column): each for column, each in value.items()}
        elif len(parts := name.split(".", 1) if isinstance(name, str) else name) == 2:
            found[parts[0], parts[1]] = value
        else:
            raise ValueError(f"a column is named as 'table.column', and not as {name!r}")
    return found


def _opened(source: Any, options: Any) -> tuple[dict[str, Table], Structure, tuple[Path, ...]]:
    path, declared = path_of(source), Structure()
    if path is not None and path.is_dir():
        source = _files_in(path)
    elif path is not None:
        source, declared = _from_sqlite(path)
    elif not (isinstance(source, Mapping) and source):
        raise TypeError("a database is a folder, an SQLite file, or a dict of DataFrames")
    tables: dict[str, Table] = {}
    for name, table in source.items():
        if hasattr(table, "columns"):
            origin = f"the table {name!r}" if path is None else f"{path}, table {name!r}"
            tables[str(name)] = FrameTable(table, origin, given_dialect(**options))
        else:
            tables[str(name)] = open_table(
                table, lambda row: any(map(is_id_name, row)), True, **options
            )
    files = filter(None, map(path_of, [path, *source.values()]))
    return tables, declared, tuple(file.resolve() for file in files if file.is_file())


def _files_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        if suffix_of(file) in _SUFFIXES and not file.name.casefold().startswith(_NO_TABLES):
            name = file.name[: file.name.lower().rindex(suffix_of(file))]
            if found.setdefault(name, file) != file:
                raise ValueError(f"{found[name]} and {file.name} would both be the table {name!r}")
    if not found:
        raise ValueError(f"{folder} has no file that ends in {listed(_SUFFIXES)}")
    return found


def _records(table: Table, id_columns: list[str]) -> Records:
    """In a file, ids are read as they are written: 007 is not 7."""
    named = {*map(name_key, id_columns)}
    ids = [at for at, name in enumerate(table.names) if may_be_key(name) or name_key(name) in named]
    if not table.names:
        raise ValueError(f"{table.origin} has no columns")
    frame = table.read(text=(), whole=() if isinstance(table, FrameTable) else ids)
    if ids and all(map(is_number, table.first_cells(ids[0])[1:-1])):
        frame = without_totals(frame, table, lambda word: False, ids[0])
    return Records(frame, table.sheet(frame))


def _from_sqlite(path: Path) -> tuple[dict[str, "pandas.DataFrame"], Structure]:
    with path.open("rb") as file:
        if file.read(15) != b"SQLite format 3":
            raise ValueError(f"{path} is no SQLite file; for tables in files, name their folder")
    address = f"{path.resolve().as_uri()}?mode=ro"
    with naming(path, sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as connection:
        query = "SELECT name FROM pragma_table_list WHERE type = 'table' AND schema = 'main'"
        names = sorted(name for (name,) in connection.execute(query) if name[:7] != "sqlite_")
        if not names:
            raise ValueError(f"{path} has no tables")
        frames, keys = {name: _fetched(connection, name) for name in names}, {}
        for name in names:
            query = "SELECT name FROM pragma_table_info(?) WHERE pk"
            if len(primary := connection.execute(query, [name]).fetchall()) == 1:
                keys[name] = primary[0][0]
        links = [x for name in names for x in _declared_links(connection, name, frames, keys)]
    return frames, Structure(keys, links)


def _fetched(connection: sqlite3.Connection, table: str) -> "pandas.DataFrame":
    """pandas would make floats of long ids that stand beside a NULL."""
    import pandas

    cursor = connection.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
    names, parts = [column[0] for column in cursor.description], list[Any]()
    while (rows := cursor.fetchmany(_FETCHED_ROWS)) or not parts:
        given = pandas.DataFrame(rows, columns=names, dtype=object)
        parts.append(typed := given.infer_objects())
        for name, values in typed.select_dtypes(float).items():
            if values.abs().max() >= EXACT:
                typed[name] = given[name]
    return pandas.concat(parts, ignore_index=True)


def _declared_links(
    connection: sqlite3.Connection, table: str, frames: Mapping[str, Any], keys: dict[str, str]
) -> list[Link]:
    query = 'SELECT "from", "table", "to", count(*) FROM pragma_foreign_key_list(?) GROUP BY id'
    found, tables = [], {name.casefold(): name for name in frames}
    for column, written, key, width in connection.execute(query, [table]):
        target = tables.get(written.casefold())
        if width > 1 or target is None or not (key := key or keys.get(target)):
            warnings.warn(
                f"the foreign key of {table!r} to {written!r} gives no edges, since it does not "
                "lead to one column of a table",
                stacklevel=5,
            )
            continue
        columns = [*frames[target].columns]
        found.append(Link(table, column, target, columns[find_column(columns, key, target)]))
    return [*dict.fromkeys(found)]


def _warn_of_unread(database: Database) -> None:
    """Ids and free text are no loss, but a column with a faulty cell may be."""
    faults = [
        column.note.removeprefix("unreadable: ")
        for schema in database.schemas.values()
        for column in schema.of_role("unused")
        if column.note.startswith("unreadable")
    ]
    if faults:
        warnings.warn(f"{len(faults)} column(s) are no features: {'; '.join(faults)}", stacklevel=3)
