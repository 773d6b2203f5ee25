"""Predictions as a CSV file, beside the rows that they are for."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
from torch.nn import Module

from graphnn.data.graph_data import GraphData
from graphnn.data.known_nodes import plain_ids
from graphnn.data.linking.pairs import pair_table
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.readers.files import PathLike, suffix_of
from graphnn.data.readers.formats import path_of
from graphnn.data.task import Data, Task, task_of
from graphnn.data.writing import check_is_no_input, replacing
from graphnn.training.intervals import check_interval
from graphnn.training.placement import Device, visiting
from graphnn.training.prediction import Summary, chunks, has_spread, summary
from graphnn.training.ranking import links_for, pair_scores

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

    Each row starts with the molecule's own cells or the ids of the node or pair. A pair
    then has its `score`. Otherwise come `predicted_<target>`,
    for classes `probability_<class>`, for an `Ensemble` `spread_...`, and with an `interval`
    `low_...` and `high_...`. `is_...` says yes or no, by the threshold. Text that a spreadsheet
    would run as a formula gets a leading apostrophe. The memory does not grow with a file's length.
    A file that the data or the model came from is never replaced.
    """
    task = task_of(model)
    if interval is not None:
        check_interval(task, interval)
    with visiting(model, device, precision):
        if task.level == "link" and interval is None:
            return write_tables([_of_pairs(model, inputs, path, **options)], path, task.inputs)
        return write_tables(_of_rows(model, inputs, path, interval, options), path, task.inputs)


def write_tables(
    tables: Iterable["pandas.DataFrame"], path: PathLike, inputs: Iterable[Path | str]
) -> int:
    """One after another under one header, in a file that is none of `inputs`."""
    target, count = Path(path).expanduser(), 0
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    separator = "\t" if suffix_of(target) == ".tsv" else ","
    check_suffix(target)
    with (
        replacing(target, inputs) as partial,
        opener(partial, "wt", encoding="utf-8", newline="") as file,
    ):
        for at, table in enumerate(tables):
            header = False if at else [*_as_text(table.columns.to_series())]
            cells = table.apply(_as_text) if len(table) else table
            cells.to_csv(file, sep=separator, index=False, header=header, lineterminator="\r\n")
            count += len(table)
    return count


def _of_rows(
    model: Module, inputs: Any, path: PathLike, interval: float | None, options: dict[str, Any]
) -> Iterator["pandas.DataFrame"]:
    task, count, columns = task_of(model), 0, None
    for data in chunks(model, inputs, **options):
        check_is_no_input(Path(path).expanduser(), data.source.paths)
        rows = _identities(data, count).reset_index(drop=True)
        if columns is not None and columns != [
            *rows.columns
        ]:  # SD records vary in their properties
            rows = rows.reindex(columns=columns)
        columns, count = [*rows.columns], count + len(rows)
        found = summary(model, task, data, interval)
        yield _table(task, rows, found, has_spread(model), interval is not None)


def _of_pairs(
    model: Module, inputs: Any, path: PathLike, pairs: Any = None, **options: Any
) -> "pandas.DataFrame":
    task, links = task_of(model), links_for(model, inputs, **options)
    check_is_no_input(
        Path(path).expanduser(), [*links.source.paths, *filter(None, [path_of(pairs)])]
    )
    rows = links.identities()
    if pairs is not None:
        table = pair_table(links, pairs)[0]
        rows = table.frame.set_axis(table.sheet.names, axis=1).reset_index(drop=True)
    found = pair_scores(model, links, pairs)
    if task.ranks:
        return rows.rename(columns={"score": "earlier_score"}).assign(score=found.numpy())
    return _table(task, rows, Summary(found, found, found, found), False, False)


def check_suffix(path: Path) -> None:
    if suffix_of(path) in (".xlsx", ".xls", ".parquet", ".sdf", ".sd", ".mol", ".json"):
        raise ValueError(f"predictions are written as text; end {path.name} in .csv or .tsv")


def _table(
    task: Task, rows: "pandas.DataFrame", found: Summary, with_spread: bool, with_interval: bool
) -> "pandas.DataFrame":
    import pandas

    mean, deviation, low, high = (values.numpy() for values in found)
    names = task.class_names or task.target_names
    parts = [rows]
    if task.class_names:
        best = pandas.Series(
            numpy.array(names, object)[mean.argmax(1)], name=f"predicted_{task.target_names[0]}"
        )
        parts.append(best.where(~numpy.isnan(mean[:, 0])))
    prefix = "probability" if task.class_names else "predicted"
    parts.append(pandas.DataFrame(mean, columns=[f"{prefix}_{name}" for name in names]))
    if with_spread:
        parts.append(pandas.DataFrame(deviation, columns=[f"spread_{name}" for name in names]))
    for odds in task.odds:
        chances = pandas.Series(mean[:, odds.output], name=f"is_{names[odds.output]}")
        parts.append((chances >= odds.threshold).astype("Int8").mask(chances.isna()))
    measured = [at for at, is_flag in enumerate(task.is_binary) if not is_flag]
    for at in measured if with_interval else ():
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
    if isinstance(data, Questions):
        return data.identities()
    if isinstance(data, Molecules):
        return pandas.DataFrame({"smiles": data.smiles}) if data.table is None else data.table
    return pandas.DataFrame({"row": range(first_row, first_row + len(data))})


def _as_text(cells: "pandas.Series") -> "pandas.Series":
    if cells.dtype.kind != "O":
        return cells
    texts = cells.astype(object).fillna("").map(str).astype(object)
    return texts.str.replace(_FORMULA, "'", regex=True)
