"""One graph from an edge list, GraphML, GML or Matrix Market file, with a table of its nodes."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
import torch

from graphnn.data.graph_data import GraphData
from graphnn.data.readers.edge_lists import Edges, read_edge_list, read_matrix, read_networkx
from graphnn.data.readers.node_tables import NodeTable, read_node_table
from graphnn.data.readers.tables import Column, PathLike, suffix_of
from graphnn.graph import Graph

if TYPE_CHECKING:
    import pandas

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def read_graph(
    path: PathLike, nodes: PathLike | None = None, target: Column | Sequence[Column] | None = None,
    *, features: Sequence[Column] | None = None, node_id: Column | None = None,
    split: Column | None = None, classes: bool | None = None,
    ends: tuple[Column, Column] | None = None, weight: Column | None = None,
    header: bool | None = None, node_header: bool | None = None, undirected: bool = False,
    **options: Any,
) -> GraphData:  # fmt: skip
    """A graph whose `node_ids` are the file's, with an edge for each row of an edge list.

    The nodes of the table come first, in its order. Others follow as they appear in `path`.

    Args:
        nodes: a table with a row per node. GraphML and GML have their own, of node attributes.
        target: its column, or columns, to predict. An empty cell is a missing label.
        features: its columns for `x`; by default all others. Text becomes a flag per value.
        node_id: its column of ids; by default one named "id" or "node", else the first.
        split: its column that says "train", "val" or "test".
        classes: whether the one target holds classes. By default text does, and so do whole
            numbers with at most 20 values or that count up from 0 or 1.
        ends: the columns of each edge's source and target; by default the first two, unless
            they are named "source" and "target" or the like.
        weight: the column of edge weights; by default "weight", or a third with no name.
        header, node_header: whether each file has a header, where that is unclear.
        undirected: gives one edge each way between joined nodes.
        options: `separator`, `encoding` and `decimal`, for files that leave them unclear.
    """
    file = Path(path).expanduser()
    targets = [] if target is None else [target] if isinstance(target, str | int) else [*target]
    table = None
    if suffix_of(file) in (".graphml", ".gml"):
        edges, attributes = read_networkx(file, weight)
        table = NodeTable.from_attributes(attributes, file)
    elif suffix_of(file) == ".mtx":
        edges = read_matrix(file)
    else:
        edges = read_edge_list(file, ends, weight, header, **options)
    if nodes is not None:
        named = [*targets, *(features or ()), node_id, split]
        table = read_node_table(nodes, node_id, named, node_header, edges.ids, **options)
    if table is None and (targets or features or split is not None):
        raise ValueError("target=, features= and split= name columns of a table; pass nodes=")
    edges.check_header(None if table is None else table.ids)
    ids, edge_index = (edges.ids, edges.index) if table is None else _join(edges, table, file)
    data = GraphData(Graph(edge_index, len(ids)), edge_weight=edges.weights, node_ids=_typed(ids))
    if table is not None:
        data = replace(data, **table.fields(len(ids), targets, features, split, classes))
    return data.to_undirected() if undirected else data


def _join(edges: Edges, table: NodeTable, path: Path) -> tuple["pandas.Index", torch.Tensor]:
    """Number the nodes in the table's order."""
    known, used = table.ids, edges.ids.astype(str)
    positions = known.get_indexer(used)
    others = used[positions < 0]
    if len(used) and len(others) == len(used):
        raise ValueError(
            f"no id in {path}, such as {used[0]!r}, is in {table.path}, whose first is "
            f"{known[0]!r}; name its column of ids with node_id="
        )
    if len(others):
        warnings.warn(
            f"{len(others)} node(s) of {path}, such as {others[0]!r}, are not in {table.path}. "
            "They come last, with average features and no label.",
            stacklevel=3,
        )
        positions[positions < 0] = len(known) + numpy.arange(len(others))
    return known.append(others), torch.from_numpy(positions[edges.index.numpy()])


def _typed(ids: "pandas.Index") -> list[Any]:
    """Integers if every id is one and is written plainly; else text, so that "007" stays."""
    values = ids.tolist()
    is_text = ids.dtype.kind == "O"
    return [*map(int, values)] if is_text and all(map(_PLAIN_INTEGER.fullmatch, values)) else values
