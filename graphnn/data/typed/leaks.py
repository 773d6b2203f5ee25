"""Finds a task's labels in the tables next to its own, as when they are stored in the database."""

import warnings
from typing import TYPE_CHECKING

import numpy
import torch
from torch import Tensor

from graphnn.data.schema.spelling import listed
from graphnn.data.schema.targets import Labels
from graphnn.data.typed.encoding import spaced, with_features

if TYPE_CHECKING:
    from graphnn.data.typed.table_task import TableTask

_FEWEST_ROWS = 30  # of each answer; with fewer, any pattern could be chance


def copies_of_labels(task: "TableTask", train: Tensor) -> dict[str, list[str]]:
    """For each table, the columns in which a training question's latest row repeats its label."""
    rows, graph, found = spaced(train.numpy()), task.graph, dict[str, list[str]]()
    seeds, y = graph.starts[task.kind] + task.seeds[rows], task.y[rows]  # type: ignore[index]
    times = task.moments[rows] if task.database.has_times else None
    (block,) = task.sampler.with_fanouts([1]).blocks(seeds, 0, times=times)
    for relation, (name, _, kind) in enumerate(graph.edge_kinds):
        sources, questions = block.edge_index[:, block.relations == relation]
        if kind != task.kind or name == kind or not len(sources):
            continue
        _warn_if_presence_tells(name, torch.isin(torch.arange(len(y), device="cpu"), questions), y)
        sheet = task.database.tables[name].part((block.nodes[sources] - graph.starts[name]).numpy())
        labels = Labels(task.schema.of_role("target"), y[questions])
        columns = with_features(sheet, task.database.structure.roles(name), {}, labels).columns
        if copies := [column.name for column in columns if "of the target" in column.note]:
            # In a table of labels, the other columns tell of the same future.
            is_of_labels = task.times is not None and name in task.database.structure.times
            found[name] = (
                [c.name for c in columns if c.role in ("feature", "unused")]
                if is_of_labels
                else copies
            )
            warnings.warn(
                f"{listed(copies)} in {name!r} repeats the labels, so the model does not see "
                + ("that table's columns" if is_of_labels else "it"),
                stacklevel=2,
            )
    return found


def _warn_if_presence_tells(table: str, has_row: Tensor, y: Tensor) -> None:
    parts = y[has_row], y[~has_row]
    answers = [numpy.unique(part.numpy()) for part in parts]
    if min(map(len, parts)) >= _FEWEST_ROWS and len(answers[0]) == len(answers[1]) == 1:
        warnings.warn(
            f"having a row in {table!r} gives every label. If that is only known afterwards, leave "
            "the table out, or give the labels times",
            stacklevel=2,
        )
