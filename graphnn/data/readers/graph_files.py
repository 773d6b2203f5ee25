"""One graph from an edge list, GraphML, GML or Matrix Market file, with a table of its nodes."""

import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy
import torch

from graphnn.data.conforming import conformed
from graphnn.data.directions import with_opposites
from graphnn.data.graph_data import GraphData
from graphnn.data.readers.edge_lists import Edges, read_edge_list
from graphnn.data.readers.files import suffix_of
from graphnn.data.readers.formats import given_dialect, path_of
from graphnn.data.readers.graph_formats import is_for_networkx, read_matrix, read_networkx
from graphnn.data.readers.node_tables import read_node_table
from graphnn.data.schema.description import EdgeSchema, Schema
from graphnn.data.schema.sheet import ColumnName, Sheet, as_list
from graphnn.data.schema.source import Listed, Source
from graphnn.data.task import task_of
from graphnn.graph import Graph

if TYPE_CHECKING:
    import pandas

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def read_graph(
    path: Any,
    nodes: Any = None,
    target: ColumnName | Sequence[ColumnName] | None = None,
    *,
    features: Sequence[ColumnName] | None = None,
    types: Mapping[ColumnName, str] | None = None,
    node_id: ColumnName | None = None,
    split: ColumnName | None = None,
    classes: bool | None = None,
    ends: tuple[ColumnName, ColumnName] | None = None,
    weight: ColumnName | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    undirected: bool | None = None,
    bipartite: bool | None = None,
    like: Any = None,
    **options: Any,
) -> GraphData:
    """A graph whose `node_ids` are the file's, with an edge for each row of an edge list.

    A table is a DataFrame, or a text, Parquet or xlsx file. The nodes of `nodes` come first, in its
    order. Others follow as they appear in `path`. Printing the result shows what was decided.

    Args:
        nodes: a table with a row per node. GraphML and GML have their own, of node attributes.
        target: its column, or columns, to predict. An empty cell is a missing label.
        features: its columns for `x`; by default all but ids, splits and copies of the target.
        types: for some features, "number", "flag", "category", "date" or "vector".
        node_id: its column of ids; by default "id" or "node", or one that holds the edges' ids.
        split: its column that says "train", "val" or "test"; by default any that does.
        classes: whether the one target holds classes. By default words do, and few whole numbers.
        ends: the columns of each edge's source and target; by default those that are named so, or
            else the first two that are no row number, weight or date.
        weight: the column of edge weights; by default "weight", or a third with no name.
        header, node_header: whether each file has a header, where that is unclear.
        undirected: gives one edge each way between joined nodes; by default if the file says so.
        bipartite: whether the two ends number different nodes, whose ids are then `column:cell`.
        like: a fitted model, by whose description the columns are found and read.
        options: `separator`, `encoding`, `decimal` and `dayfirst`, for files that leave them
            unclear, and `missing`, a list of further cells that mean "no value".
    """
    data, edges = with_its_edges(
        path,
        nodes,
        target,
        features=features,
        types=types,
        node_id=node_id,
        split=split,
        classes=classes,
        ends=ends,
        weight=weight,
        header=header,
        node_header=node_header,
        bipartite=bipartite,
        like=like,
        **options,
    )
    data = _directed_as_asked(data, undirected, edges.is_undirected)
    return data if like is None else conformed(data, task_of(like), will_be_edited=True)


def with_its_edges(
    path: Any,
    nodes: Any,
    target: Any = None,
    *,
    features: Any = None,
    types: Any = None,
    node_id: Any = None,
    split: Any = None,
    classes: bool | None = None,
    ends: Any = None,
    weight: Any = None,
    header: bool | None = None,
    node_header: bool | None = None,
    bipartite: bool | None = None,
    like: Any = None,
    of_edges: Sequence[Any] = (),
    **options: Any,
) -> tuple[GraphData, Edges]:
    """`read_graph`, with the edges as the file lists them, whose columns `of_edges` are needed."""
    task = None if like is None else task_of(like)
    usual = (task and task.schema) or Schema()
    usual_edges, file, targets = usual.edges or EdgeSchema(), path_of(path), as_list(target)
    if bipartite is None and usual_edges.ends:
        bipartite = usual_edges.is_bipartite
    ids, sheet = None, None
    if file and is_for_networkx(file):
        edges, attributes = read_networkx(file, weight or usual_edges.weight)
        dialect = given_dialect(**options)
        ids, sheet = edges.ids, Sheet(attributes, [*map(str, attributes)], str(file), dialect)
    elif file and suffix_of(file) == ".mtx":
        edges = read_matrix(file)
    else:
        edges = read_edge_list(
            path, ends, weight, header, bipartite, usual_edges, of_edges, **options
        )
    if nodes is not None:
        usual_id = next((column.name for column in usual.of_role("id")), None)
        named = [*targets, *as_list(features), split]
        ids, sheet = read_node_table(nodes, node_id, usual_id, named, node_header, edges, **options)
    if sheet is None and (targets or features or types or split is not None):
        raise ValueError("target=, features= and split= name columns of a table; pass nodes=")
    if edges.starts_with_header(ids):
        edges = read_edge_list(
            path, ends, weight, True, bipartite, usual_edges, of_edges, **options
        )
    ids, edge_index = (edges.ids, edges.index) if sheet is None else _join(edges, ids, sheet.origin)
    data = GraphData(
        Graph(edge_index, len(ids)), edge_weight=edges.weights, node_ids=typed_ids(ids)
    )
    if sheet is not None:
        chosen = [] if task else features if features is None else as_list(features)
        data = _with_table(data, sheet, targets, chosen, types or {}, split, classes)
    paths = tuple(found.resolve() for found in (file, path_of(nodes)) if found)
    data.source = replace(data.source, paths=paths).described(edges=edges.schema)
    data.source = data.source.witnessing(data)
    return data, edges


def _with_table(
    data: GraphData,
    sheet: Sheet,
    targets: list[ColumnName],
    features: list[ColumnName] | None,
    types: Mapping[ColumnName, str],
    split: ColumnName | None,
    classes: bool | None,
) -> GraphData:
    """The table's rows are the first nodes. The others get mean features, and no label."""
    labels = sheet.take_targets(targets, classes, of_nodes=True)
    masks = sheet.take_split(split, spared=[*(features or ()), *types])
    x = sheet.take_features(features, types)
    source = replace(Source.of(sheet), ids=[*(data.node_ids or ())][: sheet.num_rows])

    def extended(rows: Any, fill: Any) -> Any:
        extra = data.graph.num_nodes - sheet.num_rows
        if rows is None or not extra:
            return rows
        return torch.cat([rows, rows.new_tensor(fill).expand(extra, *rows.shape[1:])])

    fills = [fill for column in source.schema.of_role("feature") for fill in column.fill]
    return replace(
        data,
        x=extended(x, fills),
        y=extended(labels.y, -1 if labels.class_names else torch.nan),
        feature_names=source.schema.feature_names or None,
        target_names=labels.target_names,
        class_names=labels.class_names,
        source=source,
        **{name: extended(mask, False) for name, mask in masks.items()},
    )


def _directed_as_asked(data: Any, asked: bool | None, in_file: torch.Tensor | bool) -> GraphData:
    if asked is None and isinstance(in_file, torch.Tensor):
        return with_opposites(data, in_file)
    if not (in_file if asked is None else asked):
        return data
    both_ways = data.to_undirected()
    if asked and in_file is False:
        listed = Listed(data.graph, data.edge_weight, both_ways.graph)
        both_ways.source = replace(both_ways.source, listed=listed)
    return both_ways


def _join(edges: Edges, known: Any, origin: str) -> tuple["pandas.Index", torch.Tensor]:
    """Number the nodes in the order of the table at `origin`, whose ids are `known`."""
    used = edges.ids.astype(str).astype(object)
    positions = known.get_indexer(used)
    if (positions < 0).any():  # systems differ in how they compose accents
        places = {unicodedata.normalize("NFC", name): at for at, name in enumerate(known)}
        lost = [unicodedata.normalize("NFC", name) for name in used[positions < 0]]
        positions[positions < 0] = [places.get(name, -1) for name in lost]
    others = used[positions < 0]
    if len(used) and len(others) == len(used):
        raise ValueError(
            f"no id in the edges, such as {used[0]!r}, is in {origin}, whose first is "
            f"{known[0]!r}; name its column of ids with node_id="
        )
    if len(others):
        warnings.warn(
            f"{len(others)} node(s) of the edges, such as {others[0]!r}, are not in {origin}. "
            "They come last, with average features and no label.",
            stacklevel=3,
        )
        positions[positions < 0] = len(known) + numpy.arange(len(others))
    return known.append(others), torch.from_numpy(positions[edges.index.numpy()])


def typed_ids(ids: "pandas.Index") -> list[Any]:
    """Integers if every id is one and is written plainly; else text, so that "007" stays."""
    values = ids.tolist()
    is_text = ids.dtype.kind == "O"
    return [*map(int, values)] if is_text and all(map(_PLAIN_INTEGER.fullmatch, values)) else values
