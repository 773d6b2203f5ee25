"""Predictions as a CSV file, beside the rows that they are for."""

import gzip
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
from torch.nn import Module

from graphnn.data.container import replacing
from graphnn.data.graph_data import GraphData
from graphnn.data.molecules import Molecules
from graphnn.data.readers.tables import PathLike, suffix_of
from graphnn.data.task import Data, Task, plain_ids
from graphnn.training.prediction import chunks, has_spread, summary, task_of

if TYPE_CHECKING:
    import pandas

_FORMULA = r"^(?=\s*[-+=@])(?!\s*[-+]?[\d.,]*(?:[eE][-+]?\d+)?\s*$)"


def write_predictions(model: Module, inputs: Any, path: PathLike, **options: Any) -> int:
    """Write what `predict` gives to a CSV or TSV file, atomically, and return the number of rows.

    Each row starts with the molecule's own cells or the node's id. Then come `predicted_<target>`,
    for classes `probability_<class>`, and for an `Ensemble` `spread_...`. Text that a spreadsheet
    would run as a formula gets a leading apostrophe. The memory does not grow with a file's length.
    """
    task, target, count = task_of(model), Path(path).expanduser(), 0
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    separator, columns = "\t" if suffix_of(target) == ".tsv" else ",", None
    with replacing(target) as partial, opener(partial, "wt", encoding="utf-8", newline="") as file:
        for data in chunks(task, inputs, **options):
            _check_is_not_input(data, target)
            table = _table(model, task, data, count, columns)
            header = [*_as_text(table.columns.to_series())] if columns is None else False
            table.to_csv(file, sep=separator, index=False, header=header, lineterminator="\r\n")
            columns, count = columns or [*_identities(data, 0).columns], count + len(table)
    return count


def _check_is_not_input(data: Data, target: Path) -> None:
    source = getattr(getattr(data, "table", None), "attrs", {}).get("path")
    if source and target.exists() and os.path.exists(source) and target.samefile(source):
        raise ValueError(f"{target} is the input file; write the predictions to another")


def _table(
    model: Module, task: Task, data: Data, first_row: int, columns: list[str] | None
) -> "pandas.DataFrame":
    import pandas

    rows = _identities(data, first_row).reset_index(drop=True)
    if columns is not None and columns != [*rows.columns]:  # SD records vary in their properties
        rows = rows.reindex(columns=columns)
    mean, deviation = (values.numpy() for values in summary(model, task, data))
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
    return cells.astype(object).fillna("").astype(str).str.replace(_FORMULA, "'", regex=True)
