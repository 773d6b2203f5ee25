"""A table's columns, from which come its description, its labels, its split and its features."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema import roles, spelling, split_columns
from graphnn.data.schema.cells import Cells, Dialect, first_of
from graphnn.data.schema.column import Column
from graphnn.data.schema.features import UselessColumnError, describe_feature
from graphnn.data.schema.kinds import KINDS, kind_of
from graphnn.data.schema.qualifiers import qualifiers_of
from graphnn.data.schema.spelling import folded, listed, name_key, quoted
from graphnn.data.schema.targets import Labels, describe_targets, sides_if_any

if TYPE_CHECKING:
    import pandas

ColumnName = str | int
"""A name in any letter case, or a position."""


def find_column(names: Sequence[str] | int, column: ColumnName, origin: str) -> int:
    """The position of `column` among `names`, or among that many columns with no names."""
    count = names if isinstance(names, int) else len(names)
    if not isinstance(column, str):
        if not -count <= column < count:
            raise ValueError(f"{origin} has {count} column(s), so none is at position {column}")
        return column % count
    if isinstance(names, int):
        raise ValueError(f"{origin} has no header that names {column!r}; give a position instead")
    found = [at for at, name in enumerate(names) if name == column]
    for key in (folded, name_key):
        found = found or [at for at, name in enumerate(names) if key(name) == key(column)]
    if len(found) != 1:
        shown = listed([*names], 30)
        raise ValueError(f"{origin} has {len(found) or 'no'} columns named {column!r}, in: {shown}")
    return found[0]


def as_list(columns: ColumnName | Sequence[ColumnName] | None) -> list[ColumnName]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else [*columns]


class Sheet:
    """Each `take_` method gives some of the remaining columns their role."""

    def __init__(
        self, frame: "pandas.DataFrame", names: Sequence[str], origin: str, dialect: Dialect
    ) -> None:
        self.names, self.origin, self.num_rows = [*names], origin, len(frame)
        # A duration counts in days, as a date does.
        columns = (
            v / numpy.timedelta64(1, "D") if v.dtype.kind == "m" else v for _, v in frame.items()
        )
        self.cells = [
            Cells(v, name, origin, dialect) for v, name in zip(columns, names, strict=True)
        ]
        if (shown := dialect.backed_by(_shown_dialect(self.cells))) != dialect:
            self.cells = [Cells(cells.values, cells.name, origin, shown) for cells in self.cells]
        self.described: dict[int, Column] = {}
        self._targets: list[roles.Target] = []

    @staticmethod
    def of(values: Any, name: str, names: Sequence[str] | None = None) -> "Sheet":
        """From a DataFrame, a column, or an array or list with a row for each row."""
        import pandas

        if isinstance(values, Tensor):
            values = values.detach().cpu()
            values = values.double().numpy() if values.is_floating_point() else values.numpy()
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = [row.tolist() for row in values]
        frame = pandas.DataFrame(values).infer_objects()
        if names is None and all(isinstance(label, str) for label in frame.columns):
            names = [*frame.columns]
        elif names is None:
            is_lone_label = name == "y" and frame.shape[1] == 1
            stand_in = "y{}" if name == "y" else "x[{}]"
            names = ["y"] if is_lone_label else [*map(stand_in.format, range(frame.shape[1]))]
        if len(names) != frame.shape[1]:
            raise ValueError(
                f"there are {len(names)} names for {frame.shape[1]} column(s) of {name}"
            )
        return Sheet(frame.reset_index(drop=True), names, name, Dialect())

    def find(self, column: ColumnName) -> int:
        return find_column(self.names, column, self.origin)

    def columns(self) -> tuple[Column, ...]:
        """The description of each column. Features stand in the order of `x`."""
        rest = [Column(self.names[at], "unused") for at in self._remaining() if self.names[at]]
        return (*self.described.values(), *rest)

    def take(self, at: int, role: str, note: str = "") -> None:
        self.described[at] = Column(self.names[at], role, note=note)

    def take_targets(
        self, targets: Sequence[ColumnName], classes: bool | None, of_nodes: bool
    ) -> Labels:
        chosen = [*map(self.find, targets)]
        labels = describe_targets([self.cells[at] for at in chosen], classes, of_nodes)
        self.described |= dict(zip(chosen, labels.columns, strict=True))
        self.compare_with(labels)
        sides = torch.zeros(self.num_rows, len(chosen), dtype=torch.int8, device="cpu")
        sides = sides if labels.sides is None else labels.sides
        for output, (at, target) in enumerate(zip(chosen, self._targets, strict=True)):
            if target.column.kind == "number":
                found = qualifiers_of(self.cells, at, target.rows, not of_nodes, not of_nodes)
                self._note_unit(at, found.unit)
                if found.sides is not None:
                    given = torch.from_numpy(found.sides)
                    sides[:, output] = given.where(given != 0, sides[:, output])
        columns = [self.described[at] for at in chosen]
        return Labels(columns, labels.y, sides_if_any(sides.numpy()))

    def take_conditions(
        self, features: Sequence[ColumnName], types: Mapping[ColumnName, str]
    ) -> Tensor | None:
        """`take_features`, for an assay, in which their units may stand in columns of their own."""
        x = self.take_features(features, types)
        for at in map(self.find, features):
            if self.described[at].kind == "number":
                self._note_unit(at, self.unit_beside(at))
        return x

    def unit_beside(self, at: int) -> str:
        return qualifiers_of(self.cells, at, numpy.arange(self.num_rows), False, False).unit

    def _note_unit(self, at: int, unit: str) -> None:
        if unit and not self.described[at].unit and unit not in spelling.MULTIPLIERS:
            self.described[at] = replace(self.described[at], unit=unit)

    def compare_with(self, labels: Labels) -> None:
        """Copies of these labels will be no features."""
        if labels.y is not None and len(labels.y) == self.num_rows:
            y = labels.y.double().numpy().reshape(self.num_rows, len(labels.columns))
            y = numpy.where(y < 0, numpy.nan, y) if labels.class_names else y
            self._targets = [*map(roles.Target, labels.columns, y.T)]

    def take_split(
        self, split: ColumnName | None, spared: Sequence[ColumnName] = ()
    ) -> dict[str, Tensor]:
        """The masks, from the column `split` or else from any that are a split."""
        if split is None:
            candidates = set(self._remaining()) - set(map(self.find, spared))
            used, masks = split_columns.find_split([self.cells[at] for at in sorted(candidates)])
        else:
            used = [self.cells[self.find(split)]]
            masks = split_columns.masks_of(used[0])
        for cells in used:
            self.take(self.cells.index(cells), "split")
        return masks

    def take_features(
        self, features: Sequence[ColumnName] | None, types: Mapping[ColumnName, str]
    ) -> Tensor | None:
        """[rows, F], by default from every remaining column that is fit to be a feature."""
        kinds = {self.find(column): kind for column, kind in types.items()}
        if unknown := set(kinds.values()) - set(KINDS):
            raise ValueError(f"types= takes {listed([*KINDS])}, not {unknown.pop()!r}")
        if features is None:
            chosen = [at for at in self._remaining() if self.names[at]]
        else:
            chosen = [*dict.fromkeys(map(self.find, features))]
        blocks, filled = [], []
        for at in chosen:
            if at in self.described and self.described[at].role == "target":
                raise ValueError(f"{self.names[at]!r} is both a feature and a target")
            values = self._take_feature(at, kinds.get(at), features is not None or at in kinds)
            if values is not None:
                blocks.append(self.described[at].filled(values))
                filled += [self.names[at]] * (blocks[-1] is not values)
        self._warn(filled)
        return side_by_side(blocks) if blocks else None

    def take_array(self) -> Tensor | None:
        """Every column, since later arrays go by position. Those that would go are named."""
        x = self.take_features(range(len(self.names)), {})
        for at, column in self.described.items():
            try:
                if column.kind in ("number", "flag"):
                    self._check_is_honest(self.cells[at], column, column.measure(self.cells[at]))
            except UselessColumnError as error:
                warnings.warn(f"{column.name} looks like {error.reason}; remove it", stacklevel=5)
        return x

    def _take_feature(self, at: int, kind: str | None, is_asked_for: bool) -> ndarray | None:
        cells = self.cells[at]
        try:
            if not is_asked_for and split_columns.is_split(cells):
                raise UselessColumnError(cells, "a split")
            if not is_asked_for and any(t.is_predicted_by_name(cells.name) for t in self._targets):
                raise UselessColumnError(cells, "a prediction of the target")
            column, values = describe_feature(cells, kind or kind_of(cells), is_asked_for)
            if not is_asked_for:
                self._check_is_honest(cells, column, values)
        except ValueError as error:
            reason = getattr(error, "reason", None)
            # Data without a target is for a fitted model, which may well know how to read this.
            may_go = (reason or not self._targets) and not is_asked_for
            if reason is None and not may_go and kind is None:
                raise ValueError(
                    f"{error}. For codes, pass types={{{cells.name!r}: 'category'}}"
                ) from None
            if not (may_go or reason == "empty"):
                raise
            self.take(at, "unused", reason or f"unreadable: {error}")
            return None
        self.described[at] = column
        return values

    def _check_is_honest(self, cells: Cells, column: Column, values: ndarray) -> None:
        if column.kind == "vector":
            return
        if column.kind == "category":
            codes = numpy.where(values.any(1), values.argmax(1), numpy.nan)
        else:
            codes = values[:, 0]
        if column.kind == "number" and not column.unit and roles.counts_rows(cells.name, codes):
            raise UselessColumnError(cells, "ids or row numbers")
        if column.kind == "number" and any(t.follows_the_order_of(codes) for t in self._targets):
            raise UselessColumnError(cells, "a count of rows that are sorted by class")
        if any(target.is_repeated_by(column, codes) for target in self._targets):
            raise UselessColumnError(cells, "a copy of the target")
        if column.kind == "category" and any(t.is_given_away_by(codes) for t in self._targets):
            warnings.warn(
                f"{self.origin}: {quoted(cells.name)} alone gives every label. If it is only known "
                "afterwards, leave it out with features=",
                stacklevel=7,
            )

    def _remaining(self) -> list[int]:
        return [at for at in range(len(self.names)) if at not in self.described]

    def _warn(self, filled: list[str]) -> None:
        left_out = [f"{quoted(c.name)} ({c.note})" for c in self.described.values() if c.note]
        if left_out:
            shown = ", ".join(left_out[:10]) + ", ..." * (len(left_out) > 10)
            warnings.warn(
                f"{self.origin}: the columns {shown} are not features; features= names those",
                stacklevel=5,
            )
        if filled:
            warnings.warn(
                f"{self.origin}: the columns {listed(filled)} have empty cells, which get the "
                "column's mean in the training data",
                stacklevel=5,
            )


def in_order_of(rows: Any, y: Any) -> Any:
    """pandas objects with the same labels on their rows go together by those."""
    if not (hasattr(rows, "loc") and hasattr(y, "loc")) or len(rows) != len(y):
        return y
    wanted, own = rows.index, y.index
    return y.loc[wanted] if own.is_unique and wanted.is_unique and wanted.isin(own).all() else y


def array_labels(
    y: Any,
    target_names: Sequence[str] | None,
    class_names: Sequence[str] | None,
    classes: bool | None,
    of_nodes: bool,
) -> Labels:
    """With `class_names`, `y` holds those names or positions among them."""
    sheet = Sheet.of(y, "y", target_names)
    if class_names is None:
        labels = sheet.take_targets(range(len(sheet.names)), classes, of_nodes)
        return labels if labels.class_names else labels._replace(y=_shaped_as(y, labels.y))
    if len(sheet.cells) != 1:
        raise ValueError("class_names are for one column of labels")
    cells = sheet.cells[0]
    column = Column(cells.name, "target", "category", tuple(map(str, class_names)))
    if cells.is_parsed:
        positions = numpy.nan_to_num(cells.numbers(), nan=-1)
        is_stray = (positions % 1 > 0) | (positions >= len(class_names))
    else:
        positions, new = column.classify(cells)
        is_stray = cells.values.isin(new).to_numpy()
    if is_stray.any():
        raise cells.error(is_stray.argmax(), f"is none of the classes {listed([*class_names])}")
    return Labels([column], torch.tensor(positions).long().clamp(min=-1))


def _shaped_as(given: Any, measured: Any) -> Tensor:
    """A lone column stays [rows], and a tensor of floats keeps its precision."""
    if isinstance(given, Tensor) and given.is_floating_point():
        return given.masked_fill(measured.isnan().view(given.shape).to(given.device), torch.nan)
    return measured[:, 0] if numpy.ndim(given) == 1 else measured


def side_by_side(blocks: Sequence[ndarray]) -> Tensor:
    """Blocks [rows, width] as one matrix of torch's default type."""
    dtype = numpy.float64 if torch.get_default_dtype() == torch.float64 else numpy.float32
    columns = numpy.concatenate([block.T for block in blocks], dtype=dtype)
    return torch.from_numpy(columns).T.contiguous().to(torch.get_default_dtype())


def _shown_dialect(columns: list[Cells]) -> Dialect:
    """A table has one decimal mark and one order of dates, which any of its columns may prove."""
    marks: set[str | None] = set()
    orders: set[bool | None] = set()
    for cells in columns:
        if cells.values.dtype.kind == "f" and "." not in marks:
            marks.update("." for cell in cells.sample if cell % 1 > 0)
        elif cells.values.dtype.kind == "O" and not cells.holds_arrays:
            texts = [cell for cell in cells.sample if isinstance(cell, str)]
            if _mostly(spelling.number, texts):
                marks.add(first_of(found.mark for found in map(spelling.number, texts) if found))
            elif _mostly(spelling.date, texts):
                orders.add(first_of(found.order for found in map(spelling.date, texts) if found))
    return Dialect(_only(marks), _only(orders))


def _mostly(read: Callable[[str], Any], texts: list[str]) -> bool:
    """Going by the first few."""
    return 2 * sum(read(text) is not None for text in texts[:9]) > len(texts[:9])


def _only(choices: set[Any]) -> Any:
    choices = choices - {None}
    return choices.pop() if len(choices) == 1 else None
