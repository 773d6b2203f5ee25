"""A table of links, or a graph, as `Links`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy

from graphnn.data.coercion import as_data
from graphnn.data.graph_data import GraphData
from graphnn.data.known_nodes import plain_ids
from graphnn.data.linking.links import Links, Side
from graphnn.data.readers.graph_files import typed_ids, with_its_edges
from graphnn.data.schema.description import EdgeSchema
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.sheet import ColumnName, Sheet, as_list
from graphnn.data.schema.spelling import listed, name_parts
from graphnn.data.schema.times import holds_times, times_in
from graphnn.data.task import task_of
from graphnn.data.typed.records import Records
from graphnn.graph import Graph
from graphnn.graph.pairing import is_symmetric

_LABEL_NAMES = [{word} for word in ("label", "y", "link", "linked", "edge", "exists", "clicked")]


def read_links(
    path: Any,
    nodes: Any = None,
    target: ColumnName | Sequence[ColumnName] | None = None,
    *,
    time: ColumnName | None = None,
    split: ColumnName | None = None,
    classes: bool | None = None,
    undirected: bool | None = None,
    bipartite: bool | None = None,
    like: Any = None,
    **options: Any,
) -> Links:
    """Links to learn from and to predict, with a row for each row of an edge list.

    Args:
        path: what `read_graph` takes; or a `Graph`, a `GraphData` or a PyG `Data`.
        nodes: a table of the nodes' features.
        target: the column, or columns, of the links' labels, such as a rating. Those are then
            predicted instead, and the other columns are features.
        time: the column of dates or numbers; by default one that holds dates or Unix times, and
            with False none. A link is then predicted from the earlier ones, and split by time.
        split: the links' column that says "train", "val" or "test"; by default any that does.
        undirected: by default if the file says so, or lists bare links both ways.
        bipartite: whether the two ends are different kinds of node; by default if no id is both.
        like: a fitted model, by whose description the columns are found and read.
        options: the others of `read_graph`, such as `ends` and `header`.
    """
    if like is not None:
        layout = task_of(like).layout or {}
        if "way" not in layout:
            raise ValueError("like= needs a model that was fitted to links")
        time = (layout["time"] or False) if time is None else time
        target = target or (layout["labels"] and layout["labels"]["names"])
    if hasattr(path, "edge_types"):
        raise TypeError("pass one kind of edge, as Graph(edge_index, (num_sources, num_targets))")
    if isinstance(path, Graph | GraphData) or hasattr(path, "is_node_attr"):
        if nodes is not None or options:
            raise TypeError("a graph takes no options for files")
        data, columns, says_undirected = _of_graph(path), None, False
    else:
        named = [*as_list(target), time, split]
        data, edges = with_its_edges(
            path, nodes, weight=False, bipartite=bipartite, like=like, of_edges=named, **options
        )
        says_undirected = edges.is_undirected is True
        columns = (
            None
            if edges.rows is None
            else Records(edges.rows[1], edges.rows[0].sheet(edges.rows[1]))
        )
    if not data.graph.num_edges:
        raise ValueError("there are no links")
    if columns is None and (target is not None or time not in (None, False) or split is not None):
        raise ValueError("target=, time= and split= name columns of a table of links")
    found = (
        {}
        if columns is None
        else _from_columns(columns, edges.columns, target, time, split, classes)
    )
    if undirected is None:
        is_plain = found.get("times") is None and target is None
        undirected = says_undirected or (is_plain and is_symmetric(data.graph))
    way, sources, ends = _sides(data, undirected, bipartite)
    if like is not None and "bipartite" not in (way, layout["way"]):
        way = layout["way"]
    targets = found.pop("described", [])
    source = replace(data.source, schema=data.schema.with_role("target", targets))
    if columns is not None:
        source = replace(source, cells=tuple(columns.sheet.cells))
    return Links(data, way, sources, ends, columns, source=source, **found)


def _of_graph(graph: Any) -> GraphData:
    if isinstance(graph, Graph) and graph.is_bipartite:
        ids = [f"source:{at}" for at in range(graph.num_src)]
        ids += [f"target:{at}" for at in range(graph.num_dst)]
        edges = graph.edge_index + graph.edge_index.new_tensor([[0], [graph.num_src]])
        data = GraphData(Graph(edges, len(ids)), node_ids=ids)
        data.source = data.source.described(edges=EdgeSchema(is_bipartite=True))
        return data
    data = as_data(GraphData(graph) if isinstance(graph, Graph) else graph, "node")  # type: ignore[assignment]
    return replace(data, y=None, class_names=None, target_names=None, node_ids=plain_ids(data))


def _from_columns(
    columns: Records, ends: Sequence[int], target: Any, time: Any, split: Any, classes: bool | None
) -> dict[str, Any]:
    sheet = columns.part()
    for end in ends:
        sheet.take(end, "id")
    labels = sheet.take_targets(as_list(target), classes, of_nodes=False)
    found: dict[str, Any] = {"y": labels.y, "described": labels.columns, **sheet.take_split(split)}
    found |= {"class_names": labels.class_names, "target_names": labels.target_names}
    if target is None:
        _check_all_are_links(sheet)
    at = _time_column(sheet) if time is None else None if time is False else sheet.find(time)
    if at is not None:
        sheet.take(at, "time")
        found["times"], found["has_dates"] = times_in(sheet.cells[at])
        if (is_empty := numpy.isnan(found["times"])).any():
            cause = "is no time; fill it in, or pass time=False"
            raise sheet.cells[at].error(is_empty.argmax(), cause)
    return found | {"roles": {column.name: column.role for column in sheet.described.values()}}


def _check_all_are_links(sheet: Sheet) -> None:
    for at, cells in enumerate(sheet.cells):
        is_named = set(name_parts(cells.name)) - {"is"} in _LABEL_NAMES
        if at not in sheet.described and is_named and kind_of(cells) in ("number", "flag"):
            values = cells.numbers(allows_truth=True)
            if (values == 0).any() and numpy.isin(values, (0, 1)).all():
                cause = (
                    "may say that this is no link; name the column with target=, or drop such rows"
                )
                raise cells.error((values == 0).argmax(), cause)


def _time_column(sheet: Sheet) -> int | None:
    """Without it, a link would be predicted from its own future."""
    found = [at for at, c in enumerate(sheet.cells) if at not in sheet.described and holds_times(c)]
    if len(found) > 1:
        raise ValueError(
            f"{sheet.origin}: the time may be any of {listed([sheet.names[at] for at in found])}; "
            "name it with time=, or pass time=False"
        )
    return found[0] if found else None


def _sides(data: GraphData, undirected: bool, bipartite: bool | None) -> tuple[str, Side, Side]:
    import pandas

    edges, ids = data.schema.edges or EdgeSchema(), pandas.Index(data.node_ids)
    if edges.is_bipartite:
        sides = []
        for end in edges.ends or ("source", "target"):
            nodes = numpy.flatnonzero(ids.str.startswith(f"{end}:"))
            names = typed_ids(ids[nodes].str.slice(len(end) + 1).astype(object))
            sides.append(Side(nodes, pandas.Index(names)))
        return "bipartite", sides[0], sides[1]
    sources, targets = (
        numpy.flatnonzero(row.bincount().numpy(force=True)) for row in data.graph.endpoints()
    )
    are_apart = not numpy.isin(sources, targets).any()
    if bipartite and not are_apart:
        raise ValueError("some nodes of this graph are both sources and targets")
    if are_apart and (bipartite or (bipartite is None and not undirected)):
        return "bipartite", Side(sources, ids[sources]), Side(targets, ids[targets])
    every = Side(numpy.arange(len(ids)), ids)
    return "undirected" if undirected else "directed", every, every
