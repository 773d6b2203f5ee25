"""A fitted model's answers, one row per input."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data import container
from graphnn.data.coercion import as_data
from graphnn.data.conforming import conformed
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import check_finite
from graphnn.data.known_nodes import is_among_strangers
from graphnn.data.molecules import Molecules
from graphnn.data.readers.graph_files import read_graph
from graphnn.data.readers.molecule_files import CHUNK_ROWS, molecule_table, molecules_in
from graphnn.data.stored import open_graph
from graphnn.data.task import Data, Task, task_of
from graphnn.models.committees import Choice, Ensemble
from graphnn.models.node_network import IdNetwork
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.placement import Device, visiting
from graphnn.training.planning import feed_for

_FILE = re.compile(
    r"\.(csv|tsv|txt|smi|smiles|cxsmiles|ism|can|sdf?|mol|gz|parquet|pq|xls[xm]?)$", re.IGNORECASE
)


def predict(
    model: Module,
    inputs: Any,
    *,
    spread: bool = False,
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
        spread: for an `Ensemble`, also return its members' standard deviation.
        device: where the model runs, by default where it is. Afterwards it is moved back.
        precision: "bf16" runs it under autocast.
        options: those of `read_molecules` or of `read_graph`, such as `nodes`.
    """
    task = task_of(model)
    if spread and not has_spread(model):
        raise ValueError("a spread needs an Ensemble of two or more; see for_data(ensemble=)")
    with visiting(model, device, precision):
        parts = [summary(model, task, data) for data in chunks(model, inputs, **options)]
    mean, deviation = map(torch.cat, zip(*parts, strict=True))
    return (mean, deviation) if spread else mean


def has_spread(model: Module) -> bool:
    return len(_voters(model)) > 1


def summary(model: Module, task: Task, data: Data) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of the members' predictions."""
    data = conformed(data, task)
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
    """[members, rows, outputs], for data that has been conformed to `task`."""
    if isinstance(model, Ensemble):
        return torch.cat(
            [by_member(member, task, data, rows, is_shared) for member in model.members]
        )
    if not isinstance(model, Choice):
        with keeping_modes(model), torch.no_grad():
            return task.decoded(feed_for(model.eval(), task, data).outputs(rows, is_shared)).cpu()[
                None
            ]
    found = by_member(model.best, task, data, rows, is_shared)
    if isinstance(model.best, IdNetwork):
        is_new = is_among_strangers(task.known_nodes.positions_in(data) >= 0, data)[rows]  # type: ignore[arg-type, union-attr]
        if is_new.any():
            warnings.warn(
                f"{int(is_new.sum())} node(s) are new, as are most of their neighbours, so "
                "they are predicted from their features, which did worse on validation",
                stacklevel=2,
            )
            others = model.members[int(model.best.fallback)]
            found[:, is_new] = by_member(others, task, data, rows[is_new], is_shared)
    return found


def chunks(model: Module, inputs: Any, **options: Any) -> Iterator[Data]:
    """`inputs` as data, in one piece at least."""
    task = task_of(model)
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
            yield molecules_in(chunk, table.structures, table.origin, inputs)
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
