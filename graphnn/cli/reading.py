"""The data that the options of `graphnn fit` describe."""

from argparse import Namespace
from typing import Any

import graphnn as gnn
from graphnn.data.readers.files import suffix_of

DIALECT = ("separator", "decimal", "dayfirst", "encoding", "missing")
_GRAPH_FILES = (".graphml", ".gml", ".mtx")
_DATABASE_FILES = (".sqlite", ".sqlite3", ".db")
_OF_GRAPHS = ("nodes", "undirected", "ends", "bipartite", "header")
_OF_DATABASES = ("table", "labels", "times", "keys", "refers")
_OWN_OPTIONS = {
    "molecules": ("smiles", "features"),
    "a graph": (*_OF_GRAPHS, "features"),
    "links": (*_OF_GRAPHS, "features"),
    "a database": _OF_DATABASES,
}


def given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def kind_of(args: Namespace) -> str:
    if args.links:
        return "links"
    if args.table or args.data.is_dir() or suffix_of(args.data) in _DATABASE_FILES:
        return "a database"
    return "a graph" if args.nodes or suffix_of(args.data) in _GRAPH_FILES else "molecules"


def read(args: Namespace, earlier: Any) -> Any:
    """`earlier` is the model to start from, if any."""
    kind = kind_of(args)
    for name in given(args, "smiles", "features", *_OF_GRAPHS, *_OF_DATABASES):
        if name not in _OWN_OPTIONS[kind]:
            hint = "; a graph needs --nodes or --links" * (name in _OF_GRAPHS)
            raise ValueError(f"--{name} does not go with {kind}{hint}")
    if args.target is None and kind != "links":
        raise ValueError("name the column to predict with --target, or pass --links")
    options = given(args, *DIALECT)
    if kind == "a database":
        return _task(args, earlier, options)
    options |= given(args, *_OWN_OPTIONS[kind], "classes")
    if kind == "links":
        return gnn.data.read_links(
            args.data, target=args.target, time=args.time, like=earlier, **options
        )
    if kind == "a graph":
        return gnn.data.read_graph(args.data, target=args.target, like=earlier, **options)
    return _molecules(args, earlier, options)


def _molecules(args: Namespace, earlier: Any, options: dict[str, Any]) -> Any:
    if earlier and "features" not in options:
        taken = earlier.fitted_task.schema.of_role("feature")
        options["features"] = [column.name for column in taken]
    try:
        return gnn.data.read_molecules(args.data, targets=args.target, **options)
    except ValueError as error:
        if "'smiles'" not in str(error):
            raise
        raise ValueError(f"{error}. If these are edges, name their nodes with --nodes") from error


def _task(args: Namespace, earlier: Any, options: dict[str, Any]) -> Any:
    links = {column: table or None for column, table in _halves(args.refers or [], "=", "refers")}
    times, keys = (
        {table: column or None for table, column in _halves(getattr(args, name) or [], ".", name)}
        for name in ("times", "keys")
    )
    database = gnn.data.read_tables(
        args.data, times=times, keys=keys, links=links, like=earlier, **options
    )
    print(database, flush=True)
    if args.table is None:
        raise ValueError("name the table whose rows are predicted with --table")
    return database.task(args.table, args.target, **given(args, "labels", "time", "classes"))


def _halves(texts: list[str], mark: str, option: str) -> list[list[str]]:
    if faulty := [text for text in texts if mark not in text]:
        raise ValueError(f"{faulty[0]!r} needs a {mark!r}; see --{option} in graphnn fit --help")
    return [text.split(mark, 1) for text in texts]
