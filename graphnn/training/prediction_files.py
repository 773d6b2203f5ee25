"""Predictions as a CSV file, beside the rows that they are for."""

import gzip
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
from torch.nn import Module

from graphnn.data.graph_data import GraphData
from graphnn.data.known_nodes import plain_ids
from graphnn.data.molecules import Molecules
from graphnn.data.readers.files import PathLike, suffix_of
from graphnn.data.task import Data, Task, task_of
from graphnn.data.writing import check_is_no_input, replacing
from graphnn.training.intervals import check_interval
from graphnn.training.placement import Device, visiting
from graphnn.training.prediction import chunks, has_spread, summary

if TYPE_CHECKING:
    import pandas

_FORMULA = r"^(?=\s*[-+=@])(?!\s*[-+]?[\d.,]*(?:[eE][-+]?\d+)?\s*$)"


def write_predictions(
    model: Module,
    inputs: Any,
    path: PathLike,
    *,
    interval: float | None = None,
    device: Device = None,
    precision: str | None = None,
    **options: Any,
) -> int:
    """Write what `predict` gives to a CSV or TSV file, atomically, and return the number of rows.

    Each row starts with the molecule's own cells or the node's id. Then come `predicted_<target>`,
    for classes `probability_<class>`, for an `Ensemble` `spread_...`, and with an `interval`
    `low_...` and `high_...`. `is_...` says yes or no, by the threshold. Text that a spreadsheet
    would run as a formula gets a leading apostrophe. The memory does not grow with a file's length.
    A file that the data or the model came from is never replaced.
    """
    task, target, count = task_of(model), Path(path).expanduser(), 0
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    separator, columns = "\t" if suffix_of(target) == ".tsv" else ",", None
    check_suffix(target)
    if interval is not None:
        check_interval(task, interval)
    with (
        visiting(model, device, precision),
        replacing(target, task.inputs) as partial,
        opener(partial, "wt", encoding="utf-8", newline="") as file,
    ):
        for data in chunks(model, inputs, **options):
            check_is_no_input(target, data.source.paths)
            table = _table(model, task, data, count, columns, interval)
            header = [*_as_text(table.columns.to_series())] if columns is None else False
            table.to_csv(file, sep=separator, index=False, header=header, lineterminator="\r\n")
            columns, count = columns or [*_identities(data, 0).columns], count + len(table)
    return count


def check_suffix(path: Path) -> None:
    if suffix_of(path) in (".xlsx", ".xls", ".parquet", ".sdf", ".sd", ".mol", ".json"):
        raise ValueError(f"predictions are written as text; end {path.name} in .csv or .tsv")


def _table(
    model: Module,
    task: Task,
    data: Data,
    first_row: int,
    columns: list[str] | None,
    interval: float | None,
) -> "pandas.DataFrame":
    import pandas

    rows = _identities(data, first_row).reset_index(drop=True)
    if columns is not None and columns != [*rows.columns]:  # SD records vary in their properties
        rows = rows.reindex(columns=columns)
    mean, deviation, low, high = (values.numpy() for values in summary(model, task, data, interval))
    names = task.class_names or task.target_names
    parts = [rows.apply(_as_text) if len(rows) else rows]
    if task.class_names:
        best = pandas.Series(
            numpy.array(names, object)[mean.argmax(1)], name=f"predicted_{task.target_names[0]}"
        )
        parts.append(_as_text(best.where(~numpy.isnan(mean[:, 0]))))
    prefix = "probability" if task.class_names else "predicted"
    parts.append(pandas.DataFrame(mean, columns=[f"{prefix}_{name}" for name in names]))
    if has_spread(model):
        parts.append(pandas.DataFrame(deviation, columns=[f"spread_{name}" for name in names]))
    for odds in task.odds:
        chances = pandas.Series(mean[:, odds.output], name=f"is_{names[odds.output]}")
        parts.append((chances >= odds.threshold).astype("Int8").mask(chances.isna()))
    measured = [at for at, is_flag in enumerate(task.is_binary) if not is_flag]
    for at in measured if interval is not None else ():
        parts.append(
            pandas.DataFrame({f"low_{names[at]}": low[:, at], f"high_{names[at]}": high[:, at]})
        )
    new = set(pandas.concat(parts[1:], axis=1).columns)
    parts[0] = parts[0].rename(columns=lambda name: f"earlier_{name}" if name in new else name)
    return pandas.concat(parts, axis=1)


def _identities(data: Data, first_row: int) -> "pandas.DataFrame":
    import pandas

    if isinstance(data, GraphData):
        return pandas.DataFrame({"id": plain_ids(data)})
    if isinstance(data, Molecules):
        return pandas.DataFrame({"smiles": data.smiles}) if data.table is None else data.table
    return pandas.DataFrame({"row": range(first_row, first_row + len(data))})


def _as_text(cells: "pandas.Series") -> "pandas.Series":
    if cells.dtype.kind != "O":
        return cells
    texts = cells.astype(object).fillna("").map(str).astype(object)
    return texts.str.replace(_FORMULA, "'", regex=True)
