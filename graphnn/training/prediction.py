"""A fitted model's answers, one row per input."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data import container
from graphnn.data.coercion import as_data
from graphnn.data.conforming import conformed
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import check_finite
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.readers.databases import questions_for
from graphnn.data.readers.graph_files import read_graph
from graphnn.data.readers.molecule_files import CHUNK_ROWS, molecule_table, molecules_in
from graphnn.data.stored import open_graph
from graphnn.data.task import Data, Task, count_rows, level_of, task_of
from graphnn.data.typed.database import Database
from graphnn.training.intervals import check_interval, half_widths
from graphnn.training.outputs import Outputs, leading
from graphnn.training.placement import Device, visiting
from graphnn.training.probabilities import calibrated
from graphnn.training.ranking import links_for, pair_scores

_FILE = re.compile(
    r"\.(csv|tsv|txt|smi|smiles|cxsmiles|ism|can|sdf?|mol|gz|parquet|pq|xls[xm]?)$", re.IGNORECASE
)


def predict(
    model: Module,
    inputs: Any,
    *,
    pairs: Any = None,
    spread: bool = False,
    interval: float | None = None,
    device: Device = None,
    precision: str | None = None,
    **options: Any,
) -> Any:
    """[rows, outputs] on the CPU: measurements in the labels' units, and probabilities.

    The inputs are read as the training data was. A molecule that cannot be read gets a row of NaN,
    and is named in a warning.

    Args:
        inputs: data of the kind that `model` was fitted to, or a file or a DataFrame of it. For
            molecules also SMILES or RDKit molecules. Molecules are read a chunk at a time.
        pairs: for links, the (source, target) ids to score, perhaps with a time, as a list or a
            table; by default the links themselves. A known link is hidden from its own score.
            Links without labels give [pairs].
        spread: for an `Ensemble`, also return its members' standard deviation.
        interval: such as 0.9. It also returns a low and a high bound for each measurement, between
            which that share of the labels lay in validation.
        device: where the model runs, by default where it is. Afterwards it is moved back.
        precision: "bf16" runs it under autocast.
        options: those of `read_molecules` or of `read_graph`, such as `nodes`. For a database,
            `labels` is a table of the questions; by default there is one for each row.
    """
    task = task_of(model)
    if task.level == "link" and not (spread or interval):
        with visiting(model, device, precision):
            return pair_scores(model, links_for(model, inputs, **options), pairs)
    if task.level == "link" and (pairs is not None or task.ranks):
        raise ValueError("the scores of pairs have no spread or interval")
    if pairs is not None:
        raise ValueError("pairs= is for a model of links")
    if spread and not has_spread(model):
        raise ValueError("a spread needs an Ensemble of two or more; see for_data(ensemble=)")
    if interval is not None:
        check_interval(task, interval)
    with visiting(model, device, precision):
        parts = [summary(model, task, data, interval) for data in chunks(model, inputs, **options)]
    value, deviation, low, high = map(torch.cat, zip(*parts, strict=True))
    more = [deviation] * spread + [low, high] * (interval is not None)
    return (value, *more) if more else value


def has_spread(model: Module) -> bool:
    return len(leading(model)) > 1


class Summary(NamedTuple):
    """Each is [rows, outputs], with NaN where there is no answer."""

    value: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor


def ready(data: Data, task: Task) -> tuple[Data, Tensor, int]:
    """`data` as the model reads it, its valid rows, and the number of all."""
    data = conformed(data, task)
    check_finite(data)
    count = count_rows(data)
    return data, torch.arange(count, device="cpu")[getattr(data, "is_valid", slice(None))], count


def summary(model: Module, task: Task, data: Data, interval: float | None) -> Summary:
    """The mean and the standard deviation of the members' predictions, and any `interval`."""
    data, rows, count = ready(data, task)
    outputs = Outputs(task, data, rows)
    found = outputs.by_member(model)
    value, spread, width = found.new_full((3, count, task.num_outputs), torch.nan)
    value[rows] = calibrated(task, found.mean(0))
    if len(found) > 1 and len(rows):
        spread[rows] = calibrated(task, found).std(0)
    if interval is not None and len(rows):
        width[rows] = half_widths(model, outputs, interval)
    return Summary(value, spread, value - width, value + width)


def chunks(model: Module, inputs: Any, **options: Any) -> Iterator[Data]:
    """`inputs` as data, in one piece at least."""
    task = task_of(model)
    if task.layout is not None:
        yield _questions(model, task, inputs, options)
        return
    if isinstance(inputs, Questions | Database):
        raise TypeError(f"the model was fitted to {task.level}s, not to a {type(inputs).__name__}")
    is_file = isinstance(inputs, os.PathLike) or (isinstance(inputs, str) and _FILE.search(inputs))
    if task.level == "node" and (
        isinstance(inputs, str | os.PathLike) or hasattr(inputs, "columns")
    ):
        is_stored = not hasattr(inputs, "columns") and container.kind_of(inputs) == "graph"
        yield (
            open_graph(inputs, **options)
            if is_stored
            else read_graph(inputs, like=model, **options)
        )
        return
    if task.featurisation and (is_file or hasattr(inputs, "columns")):
        usual = next((column.name for column in task.schema.of_role("structure")), None)
        table = molecule_table(inputs, usual=usual, **options)
        for chunk in table.chunks:
            yield molecules_in(chunk, table.structures, table.origin, inputs, table.dialect)
        return
    if is_file or hasattr(inputs, "columns"):
        raise TypeError("the model was not fitted to molecules, so it needs one graph or more")
    if options:
        raise TypeError(f"{sorted(options)} are options for a file or a DataFrame")
    if isinstance(inputs, GraphSet) or task.level == "node" or _is_one_graph(inputs):
        data = as_data(inputs, task.level)
        if isinstance(data, GraphSet) != (task.level == "graph"):
            raise TypeError("the model was fitted to the nodes of a graph, not to a set of graphs")
        yield data
        return
    items = iter([inputs] if isinstance(inputs, str) or hasattr(inputs, "GetAtoms") else inputs)
    done = 0
    for piece in _pieces(items):
        if piece and _is_one_graph(piece[0]):
            yield as_data(piece, "graph")
        elif task.featurisation:
            yield Molecules(piece, first_row=done)
        else:
            raise TypeError("the model was not fitted to molecules, so it needs one graph or more")
        done += len(piece)


def _questions(model: Module, task: Task, inputs: Any, options: dict[str, Any]) -> Data:
    """Of a database, by default each row of its table is asked about, as things last stood."""
    if task.level == "link":
        return links_for(model, inputs, **options)
    if task.level == "row" and not isinstance(inputs, Questions):
        return questions_for(model, inputs, **options)
    if options:
        raise TypeError(f"{sorted(options)} are options for a file or a DataFrame")
    if level_of(data := as_data(inputs, "node")) != task.level:
        raise TypeError(f"the model was fitted to {task.level}s, not to {level_of(data)}s")
    return data


def _pieces(items: Iterator[Any]) -> Iterable[list[Any]]:
    return chain([[*islice(items, CHUNK_ROWS)]], iter(lambda: [*islice(items, CHUNK_ROWS)], []))


def _is_one_graph(item: Any) -> bool:
    return hasattr(item, "to_pyg") or hasattr(item, "is_node_attr")
