"""The edges in a file, with the file's own ids for their ends."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import ParseError

import numpy
import torch
from torch import Tensor

from graphnn.data.readers.cells import Cells
from graphnn.data.readers.tables import Column, Table, folded, naming, open_bytes, suffix_of
from graphnn.graph import convert

if TYPE_CHECKING:
    import pandas

MAX_MATRIX_ROWS = 200_000_000
_WHOLE = re.compile(r"-?\d+(\.0)?")
_END_NAMES = (
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("citing", "cited")),
    *(("node1", "node2"), ("id_1", "id_2"), ("source_id", "target_id"), ("fromnodeid", "tonodeid")),
)


@dataclass
class Edges:
    ids: "pandas.Index"
    index: Tensor  # [2, E], positions in `ids`
    weights: Tensor | None = None
    unsure: Table | None = None
    """The table, if its first row may be a header."""

    def check_header(self, other_ids: "pandas.Index | None") -> None:
        """A first row of text is an edge if one of its ends is named again."""
        if self.unsure is None:
            return
        first = self.index[:, 0]
        if other_ids is not None and self.ids[first.numpy()].isin(other_ids).any():
            return
        if not torch.isin(self.index[:, 1:], first).any():
            raise self.unsure.error(
                self.unsure.skipped + 1,
                f"{self.unsure.sample[0]} may be a header or an edge; pass header=True or False",
            )


def read_edge_list(
    path: Path, ends: Sequence[Column] | None, weight: Column | None, header: bool | None,
    **options: Any,
) -> Edges:  # fmt: skip
    import pandas

    named = ends is not None and all(isinstance(end, str) for end in ends)
    pairs: Any = [[*map(folded, ends)]] if named else _END_NAMES  # type: ignore[arg-type]

    def find_pair(cells: Sequence[str]) -> Any:
        return next((pair for pair in pairs if set(pair) <= set(cells)), None)

    table = Table(path, find_pair, True if named else header, **options)
    filled = table.filled_columns()
    if len(filled) < 2:
        raise table.error(table.skipped + 1, "an edge needs two cells; is separator= needed?")
    names = [*map(folded, table.names)]
    columns = [*map(table.find, ends or find_pair(names) or _first_two(table))]
    if weight is None and ("weight" in names or (not table.has_header and len(filled) == 3)):
        weight = "weight" if table.has_header else min(set(filled) - set(columns))
    frame = table.read(text=(), whole=columns)
    both = numpy.stack([frame[at].to_numpy() for at in columns], axis=1).ravel()
    positions, ids = pandas.factorize(both)
    if ids.dtype.kind == "O":
        merged, ids = pandas.factorize(
            numpy.array(plain_integers([name.strip() or None for name in ids]), object)
        )
        positions = numpy.append(merged, -1)[positions]
    if (positions < 0).any():
        raise table.error(frame.index[positions.argmin() // 2], "this edge has only one end")
    edges = Edges(pandas.Index(ids), torch.from_numpy(positions.reshape(-1, 2).T))
    if ids.dtype.kind == "O":
        _check_text_ids(edges, table, frame.index, [table.names[at] for at in columns], header)
    if weight is not None:
        at = table.find(weight)
        edges.weights = _weights(Cells(frame[at], table.names[at], path, table.decimal))
    edges.unsure = None if table.is_sure else table
    return edges


def read_networkx(path: Path, weight: Column | None) -> tuple[Edges, "pandas.DataFrame"]:
    """The edges of a GraphML or GML file, and its node attributes."""
    import networkx
    import pandas

    errors = (networkx.NetworkXError, ParseError, KeyError, TypeError, ValueError, RecursionError)
    with naming(path, *errors), open_bytes(path) as file:
        if suffix_of(path) == ".graphml":
            graph = networkx.read_graphml(file)
        else:
            graph = networkx.parse_gml(file.read().decode("utf-8-sig"), label=None)
            labels = networkx.get_node_attributes(graph, "label")
            if len(set(map(str, labels.values()))) == len(graph):  # else they are classes
                graph = networkx.relabel_nodes(
                    graph, {n: graph.nodes[n].pop("label") for n in graph}
                )
    index, rows = convert.networkx_edges(graph)
    ids = pandas.Index([*map(str, graph)], dtype=object, name="node")
    edges, name = Edges(ids, index), str(weight or "weight")
    if any(name in row for row in rows):
        default = graph.graph.get("edge_default", {}).get(name, 1)
        cells = pandas.Series([row.get(name, default) for row in rows]).rename_axis("edge")
        edges.weights = _weights(Cells(cells, name, path))
    elif weight is not None:
        raise ValueError(f"no edge of {path} has the attribute {weight!r}")
    defaults = graph.graph.get("node_default", {})
    return edges, pandas.DataFrame([defaults | row for row in graph.nodes.values()], ids)


def read_matrix(path: Path) -> Edges:
    """Entry `i j` of a Matrix Market file is an edge from `i` to `j`. Ids start at 1."""
    import pandas
    import scipy.io

    with naming(path, ValueError, OverflowError):
        with open_bytes(path) as file:
            content = file.read().removeprefix(b"\xef\xbb\xbf")
        rows, columns, entries, _, kind, _ = scipy.io.mminfo(BytesIO(content))
        if rows != columns or kind == "complex":
            raise ValueError(f"a graph needs a real square matrix, not {kind} {rows} x {columns}")
        if rows > MAX_MATRIX_ROWS:
            raise ValueError(f"it has {rows:,} rows, and the limit is {MAX_MATRIX_ROWS:,}")
        if entries > len(content):
            raise ValueError(f"it is too short for its {entries:,} entries")
        index, values, _ = convert.scipy_edges(scipy.io.mmread(BytesIO(content + b"\n")))
        if not values.isfinite().all():
            raise ValueError("an entry is not a finite number")
    weights = None if kind == "pattern" else values.to(torch.get_default_dtype())
    return Edges(pandas.RangeIndex(1, rows + 1), index, weights)


def plain_integers(ids: list[Any]) -> list[Any]:
    """Spreadsheets and pandas may write the id 7 as 7.0."""
    if all(name is None or _WHOLE.fullmatch(name) for name in ids):
        return [name and name.partition(".")[0] for name in ids]
    return ids


def _first_two(table: Table) -> list[int]:
    """A first column with no name holds the row numbers that pandas and R write."""
    filled = table.filled_columns()
    return filled[1:3] if not table.names[filled[0]] and len(filled) > 2 else filled[:2]


def _check_text_ids(
    edges: Edges, table: Table, lines: "pandas.Index", names: list[str], header: bool | None
) -> None:
    def line_of(is_marked: numpy.ndarray) -> int:
        return lines[is_marked[edges.index.numpy()].any(0).argmax()]

    if "\n" in "".join(edges.ids):
        is_broken = numpy.array(["\n" in name for name in edges.ids])
        raise table.error(line_of(is_broken), "a quote here is not closed on its line")
    if header is None and table.has_header and (is_name := edges.ids.isin(names)).sum() == 2:
        raise table.error(
            line_of(is_name),
            f"the header's names {names} are also used as ids; remove a repeated header, "
            "or pass header=True or False",
        )


def _weights(cells: Cells) -> Tensor:
    numbers = cells.numbers()
    if (is_empty := numpy.isnan(numbers)).any():
        raise cells.error(
            cells.values.index[is_empty.argmax()], "is no weight, but others have one"
        )
    return torch.tensor(numbers, dtype=torch.get_default_dtype(), device="cpu")
