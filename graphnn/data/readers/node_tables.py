"""A table with a row per node, as features, labels and splits."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import Tensor

from graphnn.data.readers.cells import Cells, read_labels
from graphnn.data.readers.edge_lists import plain_integers
from graphnn.data.readers.tables import Column, PathLike, Table, find_column, folded

if TYPE_CHECKING:
    import pandas

MAX_CATEGORIES = 256
_ID_NAMES = ("id", "node", "node_id", "nodeid", "node id")
_IS_ID = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$").search
_PARTS = {
    "train_mask": ("train", "training"),
    "val_mask": ("val", "valid", "validation", "dev"),
    "test_mask": ("test", "testing"),
}


@dataclass
class NodeTable:
    path: Path
    ids: "pandas.Index"
    frame: "pandas.DataFrame"
    names: list[str]
    reserved: set[int]
    """The columns that are not features by default."""
    decimal: str | None = None

    @staticmethod
    def from_attributes(attributes: "pandas.DataFrame", path: Path) -> "NodeTable":
        return NodeTable(path, attributes.index, attributes, [*map(str, attributes)], set())

    def fields(
        self, num_nodes: int, targets: Sequence[Column], features: Sequence[Column] | None,
        split: Column | None, classes: bool | None,
    ) -> dict[str, Any]:  # fmt: skip
        """The fields of a `GraphData` whose first nodes are this table's rows."""
        extra, labelled = num_nodes - len(self.ids), [*map(self._find, targets)]
        y, target_names, class_names = read_labels([*map(self._cells, labelled)], classes, True)
        if y is not None:
            y = _extended(y, extra, torch.nan if y.is_floating_point() else -1)
        fields = {"y": y, "target_names": target_names, "class_names": class_names}
        taken = self.reserved.union(labelled)
        if split is not None:
            taken.add(self._find(split))
            fields |= _masks(self._cells(self._find(split)), extra)
        if features is None:
            chosen = [at for at in range(len(self.names)) if at not in taken]
        elif leaked := set(chosen := [*map(self._find, features)]) & set(labelled):
            raise ValueError(f"{self.names[leaked.pop()]!r} is both a feature and a target")
        return fields | self._features(chosen, extra, is_asked_for=features is not None)

    def _find(self, column: Column) -> int:
        return find_column(self.names, column, self.path)

    def _cells(self, at: int) -> Cells:
        return Cells(self.frame.iloc[:, at], self.names[at], self.path, self.decimal)

    def _features(self, chosen: list[int], extra: int, is_asked_for: bool) -> dict[str, Any]:
        columns, names, left_out, filled = [], [], [], []
        for cells in map(self._cells, chosen):
            if cells.is_numeric:
                numbers = cells.numbers()
                is_id = _IS_ID(cells.name) and len(numpy.unique(numbers)) == len(numbers)
                if (is_empty := numpy.isnan(numbers)).all() or (is_id and not is_asked_for):
                    left_out.append(cells.name)
                    continue
                if is_empty.any():
                    numbers = numpy.where(is_empty, numpy.nanmean(numbers), numbers)
                    filled.append(cells.name)
                columns.append(torch.tensor(numbers, dtype=torch.get_default_dtype()))
                names.append(cells.name)
                continue
            values = cells.text.str.normalize("NFKC").str.casefold()
            kinds = sorted(set(values.unique()) - {""})
            if len(kinds) > MAX_CATEGORIES and is_asked_for:
                raise ValueError(f"{cells.name!r} has over {MAX_CATEGORIES} different texts")
            if not is_asked_for and len(kinds) > min(MAX_CATEGORIES, max(len(values) / 2, 2)):
                left_out.append(cells.name)
                continue
            columns += [torch.tensor((values == kind).to_numpy(bool)) for kind in kinds]
            names += [f"{cells.name}={kind}" for kind in kinds]
        notes = {
            "are not features, being empty, ids or mostly different texts": left_out,
            "have empty cells, which get the column's mean": filled,
        }
        for note, which in notes.items():
            if which:
                warnings.warn(f"{self.path}: the columns {which[:10]} {note}", stacklevel=4)
        if not columns:
            return {}
        x = torch.stack(columns).to(torch.get_default_dtype()).T
        return {
            "x": torch.cat([x, x.mean(0).expand(extra, -1)]).contiguous(),
            "feature_names": names,
        }


def read_node_table(
    path: PathLike, node_id: Column | None, named: Sequence[Any], header: bool | None,
    edge_ids: "pandas.Index", **options: Any,
) -> NodeTable:  # fmt: skip
    """`named` are the columns that the caller will ask for, which mark the header."""
    import pandas

    wanted = {folded(name) for name in named if isinstance(name, str)}

    def is_header(cells: Sequence[str]) -> bool:
        return wanted <= set(cells) if wanted else not set(cells).isdisjoint(_ID_NAMES)

    table = Table(path, is_header, True if wanted else header, **options)
    if not table.is_sure and table.sample[0][0] not in edge_ids.astype(str):
        raise table.error(
            table.skipped + 1, "this may be a header or a node; pass node_header=True or False"
        )
    names, first = [*map(folded, table.names)], table.filled_columns()[0]
    if node_id is None:
        node_id = next((names.index(name) for name in _ID_NAMES if name in names), first)
    at = table.find(node_id)
    frame = table.read(text=[at])
    if frame.empty:
        raise ValueError(f"{table.path} has no nodes")
    ids = pandas.Series(plain_integers([*frame[at].fillna("").str.strip()]), frame.index)
    cells = Cells(ids, table.names[at], table.path)
    faults = {
        "is no id": ids == "",
        "is an id that an earlier row has": ids.duplicated(),
        "runs over several lines; is a quote not closed?": ids.str.contains("\n"),
    }
    for cause, is_faulty in faults.items():
        if is_faulty.any():
            raise cells.error(is_faulty.idxmax(), cause)
    reserved = {at, *(position for position, name in enumerate(names) if not name)}
    index = pandas.Index(ids, dtype=object)
    return NodeTable(table.path, index, frame, table.names, reserved, table.decimal)


def _masks(cells: Cells, extra: int) -> dict[str, Any]:
    parts = cells.values.astype(object).fillna("").astype(str).str.strip().str.casefold()
    is_known = parts.isin(["", *(name for names in _PARTS.values() for name in names)])
    if not is_known.all():
        raise cells.error(is_known.idxmin(), "is not train, val or test")
    return {
        mask: _extended(torch.tensor(parts.isin(names).to_numpy()), extra, False)
        for mask, names in _PARTS.items()
    }


def _extended(rows: Tensor, extra: int, fill: float) -> Tensor:
    return torch.cat([rows, rows.new_full((extra, *rows.shape[1:]), fill)])
