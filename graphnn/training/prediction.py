"""A fitted model's answers, one row per input."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.coercion import as_data
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import check_finite
from graphnn.data.molecules import Molecules
from graphnn.data.readers.molecule_files import CHUNK_ROWS, molecule_tables
from graphnn.data.task import Data, Task
from graphnn.models.committees import Choice, Ensemble
from graphnn.runtime.modes import keeping_modes
from graphnn.training.planning import feed_for

_FILE = re.compile(r"\.(csv|tsv|txt|smi|smiles|sdf?|mol|gz)$", re.IGNORECASE)


def predict(model: Module, inputs: Any, *, spread: bool = False, **options: Any) -> Any:
    """[rows, outputs] on the CPU: measurements in the labels' units, and probabilities.

    A molecule that cannot be read gets a row of NaN, and is named in a warning.

    Args:
        inputs: data of the kind that `model` was fitted to. For molecules also SMILES, RDKit
            molecules, or the path of a file. These are read a chunk at a time.
        spread: for an `Ensemble`, also return its members' standard deviation.
        options: those of `read_molecules`, for a file.
    """
    task = task_of(model)
    if spread and not has_spread(model):
        raise ValueError("a spread needs an Ensemble of two or more; see for_data(ensemble=)")
    parts = [summary(model, task, data) for data in chunks(task, inputs, **options)]
    mean, deviation = map(torch.cat, zip(*parts, strict=True))
    return (mean, deviation) if spread else mean


def task_of(model: Module) -> Task:
    task = getattr(model, "fitted_task", None)
    if task is None:
        raise ValueError("this model has not been through graphnn.fit; call it directly instead")
    return task


def has_spread(model: Module) -> bool:
    return len(_voters(model)) > 1


def summary(model: Module, task: Task, data: Data) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of the members' predictions."""
    check_finite(data)
    count = len(data) if isinstance(data, GraphSet) else data.graph.num_dst
    rows = torch.arange(count, device="cpu")[getattr(data, "is_valid", slice(None))]
    found = by_member(model, task, data, rows)
    mean, deviation = found.new_full((2, count, task.num_outputs), torch.nan)
    mean[rows] = found.mean(0)
    if len(found) > 1 and len(rows):
        deviation[rows] = found.std(0)
    return mean, deviation


def by_member(
    model: Module, task: Task, data: Data, rows: Tensor, is_shared: bool = False
) -> Tensor:
    """[members, rows, outputs]"""
    with keeping_modes(model), torch.no_grad():
        feeds = (feed_for(member.eval(), task, data) for member in _voters(model))
        return torch.stack([task.decoded(feed.outputs(rows, is_shared)).cpu() for feed in feeds])


def chunks(task: Task, inputs: Any, **options: Any) -> Iterator[Data]:
    """`inputs` as data, in one piece at least."""
    is_file = isinstance(inputs, os.PathLike) or (isinstance(inputs, str) and _FILE.search(inputs))
    if is_file and task.featurisation:
        for table, column in molecule_tables(inputs, **options):
            yield Molecules(table.iloc[:, column], table=table)
        return
    if is_file:
        raise TypeError("only molecules are read from a path; pass graphnn.data.read_graph(...)")
    if options:
        raise TypeError(f"{sorted(options)} are options for a file of molecules")
    if isinstance(inputs, GraphSet) or task.level == "node" or _is_one_graph(inputs):
        data = as_data(inputs, task.level)
        if isinstance(data, GraphSet) != (task.level == "graph"):
            raise TypeError("the model was fitted to the nodes of a graph, not to a set of graphs")
        yield data
        return
    if hasattr(inputs, "columns"):
        raise TypeError("pass the column of SMILES, not the whole table")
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


def _pieces(items: Iterator[Any]) -> Iterable[list[Any]]:
    return chain([[*islice(items, CHUNK_ROWS)]], iter(lambda: [*islice(items, CHUNK_ROWS)], []))


def _is_one_graph(item: Any) -> bool:
    return hasattr(item, "to_pyg") or hasattr(item, "is_node_attr")


def _voters(model: Module) -> list[Module]:
    if isinstance(model, Choice):
        return _voters(model.best)
    if isinstance(model, Ensemble):
        return [voter for member in model.members for voter in _voters(member)]
    return [model]
