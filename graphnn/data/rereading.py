"""A graph's features in a model's columns, read from the original cells where those are at hand."""

import re
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy
import torch
from numpy import ndarray

from graphnn.data.graph_data import GraphData
from graphnn.data.inputs import as_matrix
from graphnn.data.known_nodes import positions_among
from graphnn.data.molecules import Molecules
from graphnn.data.schema.cells import Cells, is_same_unit
from graphnn.data.schema.column import Column
from graphnn.data.schema.sheet import side_by_side
from graphnn.data.schema.spelling import folded, listed, name_key, quoted
from graphnn.data.task import Task

_IS_STAND_IN = re.compile(r"x\[\d+]").fullmatch
_FAR_OUT = 20  # standard deviations


def with_features_of(data: GraphData, task: Task) -> GraphData:
    """Columns are matched by name, or by position where either side has no names."""
    wanted, source, schema = task.schema.of_role("feature"), data.source, data.schema
    own = schema.of_role("feature")
    was_read = own == source.schema.of_role("feature")
    is_ready = own == wanted if was_read else schema.feature_names == task.feature_names
    has_columns = own or (source.cells and data.x is None)
    if wanted and has_columns and not is_ready and (matched := _matched(wanted, own)):
        table = _Table(data, own)
        x = side_by_side([table.features(column) for column in matched]).to(data.graph.device)
        schema = source.schema.with_role("feature", wanted)
        source = replace(source, schema=schema)
        data = replace(data, x=x, feature_names=schema.feature_names)
        return replace(data, source=source.witnessing(data))
    if data.x is None and task.num_features:
        raise ValueError("the model was fitted to node features, but this graph has none")
    if data.num_features != task.num_features:
        raise ValueError(
            f"the model was fitted to {task.num_features} features, not {data.num_features}"
        )
    return data


def with_conditions_of(molecules: Molecules, task: Task) -> Molecules:
    """With the further columns that the model takes, and no others."""
    wanted = task.schema.of_role("feature")
    if wanted == molecules.source.schema.of_role("feature"):
        return molecules
    if not wanted:
        return molecules.with_conditions(None, ())
    if molecules.table is None:
        raise ValueError(
            f"the model also needs {listed([column.name for column in wanted])}; "
            "pass a file or a DataFrame with those columns beside the SMILES"
        )
    sheet = molecules.sheet()
    blocks = []
    for column in wanted:
        at = sheet.find(column.name)
        unit = sheet.unit_beside(at) if column.kind == "number" else ""
        if unit and column.unit and not is_same_unit(unit, column.unit):
            raise ValueError(
                f"{column.name!r} is in {unit!r}, but the model has learned it in {column.unit!r}"
            )
        blocks.append(_with_warning_if_far(column.features(sheet.cells[at]), column))
    return molecules.with_conditions(side_by_side(blocks), wanted)


def _with_warning_if_far(values: ndarray, wanted: Column) -> ndarray:
    if wanted.kind == "number" and any(wanted.scale) and len(values):
        typical = numpy.median(values)
        if abs(typical - wanted.fill[0]) > _FAR_OUT * wanted.scale[0]:
            warnings.warn(
                f"{quoted(wanted.name)} is typically {typical:.4g} here, but was around "
                f"{wanted.fill[0]:.4g} in training; has its unit changed?",
                stacklevel=2,
            )
    return values


def _matched(wanted: list[Column], own: list[Column]) -> list[Column] | None:
    """`wanted` under the names that they have in the data. None if only the widths can agree."""
    if not any(_IS_STAND_IN(columns[0].name) for columns in (wanted, own) if columns):
        return wanted
    if len(wanted) != len(own):
        return None
    return [replace(column, name=other.name) for column, other in zip(wanted, own, strict=True)]


class _Table:
    """The columns of `data`, whether as cells or as part of `x`, whose description is `own`."""

    def __init__(self, data: GraphData, own: list[Column]) -> None:
        self.data, self.source = data, data.source
        self.was_read = own == data.source.schema.of_role("feature")
        self.own = _by_name((column.name, column) for column in own)
        self.cells = _by_name((cells.name, cells) for cells in self.source.cells)
        names = (name for column in own for name in column.feature_names)
        self.places = _by_name((name, at) for at, name in enumerate(names))

    def features(self, wanted: Column) -> ndarray:
        """[nodes, width]"""
        if len(wanted.categories) == 1 and _found(self.cells, wanted.feature_names[0]) is not None:
            # What looked like a flag, `a=b`, is a column of that name.
            wanted = Column(wanted.feature_names[0], "feature", "number", fill=wanted.fill)
        cells, own = _found(self.cells, wanted.name), _found(self.own, wanted.name)
        is_unedited = self._unedited_rows(cells, own)
        values = (
            self._per_node(wanted.features(cells), wanted) if is_unedited.any() else numpy.zeros(1)
        )
        if not is_unedited.any() or not is_unedited.all():
            edited = self._from_x(wanted, own, is_plain=cells is None and self.was_read)
            values = numpy.where(is_unedited[:, None], values, edited)
        return _with_warning_if_far(values, wanted)

    @cached_property
    def _x(self) -> ndarray:
        x = as_matrix(self.data.x).cpu()  # type: ignore[arg-type]
        return x.to(torch.promote_types(x.dtype, torch.float32)).numpy()

    @cached_property
    def _rows(self) -> ndarray:
        """Each node's row among the cells, or -1."""
        if self.source.ids is None:
            count = len(self.source.cells[0]) if self.source.cells else self.data.graph.num_dst
            is_whole = count == self.data.graph.num_dst
            return numpy.arange(count) if is_whole else numpy.full(self.data.graph.num_dst, -1)
        return positions_among([*self.source.ids], self.data).numpy()

    def _per_node(self, values: ndarray, column: Column) -> ndarray:
        fill = column.fill or values.mean(0)
        return numpy.vstack([values, fill])[self._rows]

    def _unedited_rows(self, cells: Cells | None, own: Column | None) -> ndarray:
        """bool [nodes]: where `x` still holds what these cells gave."""
        nodes = self.data.graph.num_dst
        if cells is None or (own is not None and not self.was_read):
            return numpy.zeros(nodes, bool)
        if own is None:
            return numpy.full(nodes, self.data.node_ids is not None or self.source.ids is None)
        with warnings.catch_warnings(action="ignore"):
            expected = self._per_node(own.features(cells), own)
        found = self._x[:, [self.places[name] for name in own.feature_names]]
        return (found.astype(numpy.float32) == expected.astype(numpy.float32)).all(1)

    def _from_x(self, wanted: Column, own: Column | None, is_plain: bool) -> ndarray:
        places = [_found(self.places, name) for name in wanted.feature_names]
        if own is not None and wanted.kind == own.kind == "category":
            new = set(map(folded, own.categories)) - set(map(folded, wanted.categories))
            wanted.warn_of_new(sorted(new), "the features")
            nothing = numpy.zeros(len(self._x))
            return numpy.stack([nothing if at is None else self._x[:, at] for at in places], axis=1)
        if own is not None and own.kind in ("number", "flag") and is_plain:
            return self._from_numbers(wanted, own)
        if None in places:
            missing = wanted.name if own is None else wanted.feature_names[places.index(None)]
            raise ValueError(f"the model needs the feature {missing!r}, which this graph lacks")
        return self._x[:, places]

    def _from_numbers(self, wanted: Column, own: Column) -> ndarray:
        """Plain numbers are their own cells. To the model they may be codes, or lack a unit."""
        import pandas

        values = self._x[:, self.places[own.name]]
        is_absent = (self._rows < 0) & (values == numpy.array(own.fill[:1], values.dtype))
        if wanted.kind == "category":
            values = values.astype(str).astype(float)  # 1.1, not 1.10000002
        cells = Cells(pandas.Series(values).mask(is_absent), wanted.name, "the features")
        return numpy.where(is_absent[:, None], wanted.fill or 0, wanted.features(cells))


def _by_name(pairs: Any) -> dict[str, Any]:
    """An exact name wins over one that differs in letter case."""
    exact = dict(pairs)
    return {name_key(name): value for name, value in exact.items()} | exact


def _found(by_name: dict[str, Any], name: str) -> Any:
    return by_name.get(name, by_name.get(name_key(name)))
