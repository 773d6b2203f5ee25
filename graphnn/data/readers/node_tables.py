"""A table with a row per node, and the column that says which."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphnn.data.readers.edge_lists import Edges, plain_integers, without_totals
from graphnn.data.readers.formats import open_table
from graphnn.data.readers.tables import Table
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.roles import is_counter_name
from graphnn.data.schema.sheet import ColumnName, Sheet
from graphnn.data.schema.spelling import name_key, name_parts

if TYPE_CHECKING:
    import pandas

_ID_NAMES = ("id", "node", "nodeid")
_TRIED_COLUMNS = 4
_IS_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*").fullmatch


def read_node_table(
    source: Any,
    node_id: ColumnName | None,
    usual_id: str | None,
    named: Sequence[Any],
    header: bool | None,
    edges: Edges,
    **options: Any,
) -> tuple["pandas.Index", Sheet]:
    """The ids and the columns. Those that the caller has `named` mark the header."""
    import pandas

    wanted = {name_key(name) for name in (*named, node_id) if isinstance(name, str)}
    id_names = [*map(name_key, filter(None, [usual_id])), *_ID_NAMES]

    def is_header(cells: Sequence[str]) -> bool:
        if wanted:
            return wanted <= set(map(name_key, cells))
        return not set(map(name_key, cells)).isdisjoint(id_names)

    table = open_table(source, is_header, True if wanted else header, **options)
    used = edges.ids.astype(str).astype(object)
    if not table.is_sure and table.sample[0][0] not in used:
        cause = "this may be a header or a node; pass node_header=True or False"
        raise table.error(table.skipped + 1, cause)
    if node_id is None:
        spared = [table.find(column) for column in named if column is not None]
        candidates = _id_columns(table, id_names, edges.schema.ends, spared)
    else:
        candidates = [table.find(node_id)]
    tried: list[Any] = []
    for at in candidates:  # the first that holds most of the edges' ids, or else the likeliest
        frame = without_totals(table.read(text=[at]), table, used.__contains__, at)
        names = [name or "" for name in plain_integers([*frame[at].fillna("").str.strip()])]
        ids = pandas.Series(_in_node_set(names, table.names[at], edges), frame.index, dtype=object)
        tried.append((at, frame, ids))
        if node_id is not None or 2 * used.isin(ids).sum() >= min(len(ids), len(used)):
            tried = tried[-1:]
            break
    else:
        frame = table.read(text=[])
        if node_id is None and table.index is not None and used.isin(table.index.astype(str)).all():
            tried = [
                (None, frame, pandas.Series(table.index[frame.index].astype(str), frame.index))
            ]
    at, frame, ids = tried[0]
    if frame.empty:
        raise ValueError(f"{table.origin} has no nodes")
    faults = {
        "is no id": ids == "",
        "is an id that an earlier row has": ids.duplicated(),
        "runs over several lines; is a quote not closed?": ids.str.contains("\n"),
    }
    for cause, is_faulty in faults.items():
        if is_faulty.any():
            raise Cells(ids, "the index" if at is None else table.names[at], table.origin).error(
                is_faulty.argmax(), cause
            )
    sheet = table.sheet(frame)
    if at is not None:
        sheet.take(at, "id")
    return pandas.Index(ids, dtype=object), sheet


def _id_columns(
    table: Table, id_names: list[str], ends: Sequence[str], spared: list[int]
) -> list[int]:
    """Those that may hold the ids, with the likeliest first."""
    end_words = {word for end in ends for word in name_parts(end)}

    def rank(at: int) -> int:
        name = table.names[at]
        if name_key(name) in id_names:
            return id_names.index(name_key(name)) - len(id_names)
        if is_counter_name(name):
            return 2
        return 0 if {"id", *end_words}.intersection(name_parts(name)) else 1

    def may_be_ids(at: int) -> bool:
        cells = table.first_cells(at)
        all_differ = len(set(cells)) == len(cells) == len(table.sample)
        return at not in spared and all_differ and not any(map(_IS_FRACTION, cells))

    filled = table.filled_columns()
    if not table.has_header:
        return filled[:1]
    found = sorted(
        (at for at in filled if at == filled[0] or rank(at) < 0 or may_be_ids(at)), key=rank
    )
    return found[:_TRIED_COLUMNS]


def _in_node_set(ids: list[str], column: str, edges: Edges) -> list[str]:
    """With two node sets, the table is about the one whose column has the same name."""
    side = next((end for end in edges.schema.ends if name_key(end) == name_key(column)), None)
    return (
        [name and f"{side}:{name}" for name in ids] if side and edges.schema.is_bipartite else ids
    )
