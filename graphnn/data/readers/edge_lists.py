"""The edges in a table, with its own ids for their ends."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy
import torch
from torch import Tensor

from graphnn.data.readers.ends import find_ends, looks_like_header, name_two_kinds, named_ends
from graphnn.data.readers.formats import open_table
from graphnn.data.readers.tables import Table, is_number
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.description import EdgeSchema
from graphnn.data.schema.sheet import ColumnName
from graphnn.data.schema.spelling import TRUTH, folded, listed, name_key, name_parts, quoted

if TYPE_CHECKING:
    import pandas

_WHOLE = re.compile(r"-?\d+(\.0)?")
_NO_TEXT_ID = {"", "#N/A", "NULL", "\\N"}
_NO_ID = _NO_TEXT_ID | {"NA", "N/A", "null", "NaN", "nan", "None"}
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|average|mean|all|overall):?( ?\(.*\))?",
    re.IGNORECASE,
)
_SAYS_UNDIRECTED = re.compile(r"^(# *undirected graph|% *sym\b)", re.IGNORECASE | re.MULTILINE)
_UNIX_TIMES = (6e8, 2.2e9)  # 1989 to 2039


@dataclass
class Edges:
    ids: "pandas.Index"
    index: Tensor  # [2, E], positions in `ids`
    weights: Tensor | None
    schema: EdgeSchema
    is_undirected: Tensor | bool = False
    """What the file says of all its edges, or of each."""
    unsure: Table | None = None
    """The table, if its first row may be a header."""
    rows: "tuple[Table, pandas.DataFrame] | None" = None
    columns: Sequence[int] = ()
    """The cells of each edge, and the positions of its ends among them."""

    def starts_with_header(self, other_ids: "pandas.Index | None") -> bool:
        """A first row of text is an edge if one of its ends is named again.

        It is a header if its ends are the only ones that the table of nodes lacks.
        """
        if self.unsure is None:
            return False
        first = self.index[:, 0]
        if other_ids is not None:
            is_listed = self.ids.isin(other_ids)
            if is_listed[first.numpy()].any():
                return False
            if (
                0 < is_listed.sum() == len(self.ids) - 2
                and not torch.isin(self.index[:, 1:], first).any()
            ):
                return True
        if not torch.isin(self.index[:, 1:], first).any():
            raise self.unsure.error(
                self.unsure.skipped + 1,
                f"{listed(self.unsure.sample[0])} may be a header or an edge; "
                "pass header=True or False",
            )
        return False


def read_edge_list(
    source: Any,
    ends: Sequence[ColumnName] | None,
    weight: ColumnName | None,
    header: bool | None,
    bipartite: bool | None,
    usual: EdgeSchema,
    named: Sequence[Any] = (),
    **options: Any,
) -> Edges:
    """Columns that the caller does not name are those of the `usual` schema, if they are there.

    With `weight=False`, no column is a weight. Further columns that are `named` mark the header.
    """
    is_named = ends is not None and all(isinstance(end, str) for end in ends)
    wanted = {name_key(str(end)) for end in (ends if is_named else usual.ends)}  # type: ignore[union-attr]

    others = (
        {name_key(name) for name in named if isinstance(name, str)} if header is None else set()
    )

    def has_wanted(cells: Sequence[str]) -> bool:
        return bool(wanted) and wanted <= set(map(name_key, cells))

    def is_header(cells: Sequence[str]) -> Any:
        has_named = bool(others) and others <= set(map(name_key, cells))
        return has_wanted(cells) or (not is_named and (has_named or named_ends(cells)))

    table = open_table(source, is_header, True if is_named else header, **options)
    if not table.is_sure and looks_like_header(table):
        table = open_table(source, is_header, True, **options)
    if len(table.filled_columns()) < 2:
        raise table.error(table.skipped + 1, "an edge needs two cells; is separator= needed?")
    ends = ends or (usual.ends if has_wanted(table.names) else find_ends(table))
    if len(columns := [*map(table.find, ends)]) != 2 or columns[0] == columns[1]:
        raise ValueError(f"ends= needs two different columns, not {ends}")
    rows = table.read(text=(), whole=columns)
    frame = without_totals(rows, table, lambda word: _is_an_end(word, rows[columns]), columns[0])
    edges = _in_node_sets(_numbered(frame, columns, table, header), table, bipartite)
    edges.rows, edges.columns = (table, frame), columns
    if weight is None:
        at = _weight_column(table, frame, columns, usual.weight)
    else:
        at = None if weight is False else table.find(weight)
    if at is not None:
        edges.weights = read_weights(table.sheet(frame).cells[at])
        edges.schema = replace(edges.schema, weight=table.names[at])
    edges.is_undirected = _says_undirected(table, frame)
    return edges


def plain_integers(ids: list[Any]) -> list[Any]:
    """Spreadsheets and pandas may write the id 7 as 7.0. An empty id becomes None."""
    if all(name in _NO_ID or _WHOLE.fullmatch(name) for name in ids):
        return [None if name in _NO_ID else name.partition(".")[0] for name in ids]
    return [None if name in _NO_TEXT_ID else name for name in ids]


def without_totals(
    frame: "pandas.DataFrame", table: Table, is_id: Callable[[str], bool], at: int
) -> "pandas.DataFrame":
    """Less a first row, and the last ones, that sum up the others. `at` is a column of ids."""

    def is_total(row: int) -> bool:
        cells = [
            cell.strip()
            for cell in (frame[at].iloc[row], *frame.iloc[row])
            if isinstance(cell, str)
        ]
        word = next(filter(None, cells), "")
        if found := bool(_TOTAL.fullmatch(word)) and not is_id(word):
            place = f"{table.origin}, {table.unit} {frame.index[row]}"
            warnings.warn(f"{place}: the row {word!r} is left out", stacklevel=5)
        return found

    for row, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while len(frame) > 1 and frame[at].dtype.kind == "O" and is_total(row):
            frame = frame.iloc[rest]
    return frame


def _is_an_end(word: str, ends: "pandas.DataFrame") -> bool:
    """Whether it is named again, or is the source of a whole edge among other words."""
    is_word = (ends == word).to_numpy()
    partners = ends.to_numpy()[is_word[:, 0], 1]
    return is_word.sum() > 1 or any(isinstance(end, str) and not is_number(end) for end in partners)


def read_weights(cells: Cells) -> Tensor:
    numbers = cells.numbers()
    if (is_empty := numpy.isnan(numbers)).any():
        raise cells.error(is_empty.argmax(), "is no weight, but others have one")
    _ = cells.unit  # which they must share
    return torch.tensor(numbers, dtype=torch.get_default_dtype(), device="cpu")


def _numbered(
    frame: "pandas.DataFrame", columns: list[int], table: Table, header: bool | None
) -> Edges:
    import pandas

    both = numpy.stack([frame[at].to_numpy() for at in columns], axis=1).ravel()
    positions, ids = pandas.factorize(both)
    if ids.dtype.kind == "O":
        merged, ids = pandas.factorize(numpy.array(plain_integers([*map(str.strip, ids)]), object))
        positions = numpy.append(merged, -1)[positions]
    if (positions < 0).any():
        raise table.error(frame.index[positions.argmin() // 2], "this edge has only one end")
    index, names = positions.reshape(-1, 2).T, tuple(table.names[at] for at in columns)
    schema = (
        EdgeSchema(ends=names, columns=tuple(table.names)) if table.has_header else EdgeSchema()
    )
    edges = Edges(pandas.Index(ids, dtype=ids.dtype), torch.from_numpy(index), None, schema)
    edges.unsure = None if table.is_sure else table
    if ids.dtype.kind != "O":
        return edges

    def refuse(is_marked: numpy.ndarray, cause: str) -> NoReturn:
        raise table.error(frame.index[is_marked[index].any(0).argmax()], cause)

    if "\n" in "".join(ids):
        refuse(
            numpy.array(["\n" in name for name in ids]), "a quote here is not closed on its line"
        )
    if (
        header is None
        and table.unit == "line"
        and (is_name := edges.ids.isin(schema.ends)).sum() == 2
    ):
        refuse(
            is_name,
            f"the header's names {[*names]} are also used as ids; remove a repeated header, "
            "or pass header=True or False",
        )
    return edges


def _in_node_sets(edges: Edges, table: Table, bipartite: bool | None) -> Edges:
    """With two node sets, an id is its column's name and its cell, as in `customer_id:7`."""
    import pandas

    ends, count = edges.schema.ends, len(edges.ids)
    if bipartite is None and ends and name_two_kinds(*ends):
        is_source, is_target = (
            torch.bincount(row, minlength=count).numpy() > 0 for row in edges.index
        )
        shared = [str(name) for name in edges.ids[is_source & is_target][:100]]
        if shared and all(map(str.isdecimal, shared)):
            raise ValueError(
                f"{table.origin}: {shared[0]} is both in {quoted(ends[0])} and in "
                f"{quoted(ends[1])}; pass bipartite=True if those are different nodes, or False"
            )
    if not bipartite:
        return edges
    positions, keys = pandas.factorize((edges.index.numpy().T + numpy.array([0, count])).ravel())
    sides, names = ends or ("source", "target"), edges.ids.tolist()
    ids = pandas.Index(
        [f"{sides[key // count]}:{names[key % count]}" for key in keys], dtype=object
    )
    index = torch.from_numpy(positions.reshape(-1, 2).T)
    return replace(edges, ids=ids, index=index, schema=replace(edges.schema, is_bipartite=True))


def _weight_column(
    table: Table, frame: "pandas.DataFrame", ends: list[int], usual: str | None
) -> int | None:
    others = [at for at in table.filled_columns() if at not in ends]
    if table.has_header:
        names = {" ".join(name_parts(table.names[at])): at for at in reversed(others)}
        wanted = (" ".join(name_parts(usual or "weight")), "weight", "weights", "edge weight")
        return next((names[name] for name in wanted if name in names), None)
    if len(others) != 1:
        return None
    third = frame[others[0]]
    if third.dtype.kind == "i" and third.between(*_UNIX_TIMES).all() and len(third):
        warnings.warn(
            f"{table.origin}: the third column holds times, so it is no weight", stacklevel=4
        )
        return None
    return others[0]


def _says_undirected(table: Table, frame: "pandas.DataFrame") -> Tensor | bool:
    """As Gephi's column `Type` does, or the comments of SNAP and KONECT."""
    for at, name in enumerate(map(folded, table.names)):
        meanings = {"undirected": True, "directed": False, "": False}
        if name in ("directed", "undirected"):
            meanings |= {
                word: bool(v) == (name == "undirected")
                for word, v in (TRUTH | {"1": 1, "0": 0}).items()
            }
        elif name not in ("type", "edge type", "edge_type", "direction"):
            continue
        codes, words = Cells(frame[at], name, table.origin).words()
        if all(word.casefold() in meanings for word in words):
            flags = torch.from_numpy(
                numpy.array([meanings[word.casefold()] for word in words])[codes]
            )
            return flags if flags.any() and not flags.all() else bool(flags.any())
    return bool(_SAYS_UNDIRECTED.search(getattr(table, "comments", "")))
