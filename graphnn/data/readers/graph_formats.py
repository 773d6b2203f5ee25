"""GraphML, GML and Matrix Market files, which networkx and scipy parse."""

import re
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

import torch

from graphnn.data.readers.edge_lists import Edges, read_weights
from graphnn.data.readers.files import naming, open_bytes, suffix_of
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.description import EdgeSchema
from graphnn.data.schema.sheet import ColumnName
from graphnn.graph import convert

if TYPE_CHECKING:
    import pandas

MAX_MATRIX_ROWS = 200_000_000


def is_for_networkx(path: Path) -> bool:
    """GraphML, GML, or its own edge lists, whose lines end in a dictionary."""
    if suffix_of(path) in (".graphml", ".gml"):
        return True
    with naming(path), open_bytes(path) as file:
        return re.fullmatch(rb"\S+ \S+ \{.*}\s*", file.readline(10_000)) is not None


def read_networkx(path: Path, weight: ColumnName | None) -> tuple[Edges, "pandas.DataFrame"]:
    """The edges of such a file, and its node attributes."""
    import networkx
    import pandas

    errors = (networkx.NetworkXError, ParseError, KeyError, TypeError, ValueError, RecursionError)
    with naming(path, *errors), open_bytes(path) as file:
        if suffix_of(path) == ".graphml":
            graph = networkx.read_graphml(file)
        elif suffix_of(path) != ".gml":
            graph = networkx.read_edgelist(file, create_using=networkx.MultiDiGraph)
        else:
            graph = networkx.parse_gml(file.read().decode("utf-8-sig"), label=None)
            labels = networkx.get_node_attributes(graph, "label")
            if len(set(map(str, labels.values()))) == len(graph):  # else they are classes
                graph = networkx.relabel_nodes(
                    graph, {n: graph.nodes[n].pop("label") for n in graph}
                )
    index, rows = convert.networkx_edges(graph)
    ids = pandas.Index([*map(str, graph)], dtype=object, name="node")
    name, values = convert.networkx_weights(graph, rows, None if weight is None else str(weight))
    weights = None
    if name is not None:
        weights = read_weights(Cells(pandas.Series(values).rename_axis("edge"), name, str(path)))
    defaults = graph.graph.get("node_default", {})
    attributes = pandas.DataFrame([defaults | row for row in graph.nodes.values()], ids)
    return Edges(
        ids,
        index,
        weights,
        EdgeSchema("directed" if graph.is_directed() else "symmetric", weight=name),
    ), attributes


def read_matrix(path: Path) -> Edges:
    """Entry `i j` of a Matrix Market file is an edge from `i` to `j`. Ids start at 1."""
    import pandas
    import scipy.io

    with naming(path, ValueError, OverflowError):
        with open_bytes(path) as file:
            content = file.read().removeprefix(b"\xef\xbb\xbf")
        rows, columns, entries, _, kind, symmetry = scipy.io.mminfo(BytesIO(content))
        if rows != columns or kind == "complex":
            raise ValueError(f"a graph needs a real square matrix, not {kind} {rows} x {columns}")
        if rows > MAX_MATRIX_ROWS:
            raise ValueError(f"it has {rows:,} rows, and the limit is {MAX_MATRIX_ROWS:,}")
        if entries > len(content):
            raise ValueError(f"it is too short for its {entries:,} entries")
        matrix = scipy.io.mmread(BytesIO(content + b"\n"), spmatrix=False)
        index, values, _ = convert.scipy_edges(matrix)
        if not values.isfinite().all():
            raise ValueError("an entry is not a finite number")
    weights = None if kind == "pattern" else values.to(torch.get_default_dtype())
    direction = "directed" if symmetry == "general" else "symmetric"
    schema = EdgeSchema(direction, weight=None if weights is None else "entries")
    return Edges(pandas.RangeIndex(1, rows + 1), index, weights, schema)
