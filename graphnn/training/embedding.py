"""A vector for each row, from a fitted model."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.task import task_of
from graphnn.training.heads import embeddings
from graphnn.training.outputs import leading
from graphnn.training.placement import Device, visiting
from graphnn.training.prediction import chunks, ready
from graphnn.training.ranking import links_for, ranking


def embed(
    model: Module,
    inputs: Any,
    *,
    device: Device = None,
    precision: str | None = None,
    **options: Any,
) -> Tensor:
    """[rows, width] on the CPU: what the model's last layer takes, for each graph or node.

    A `Choice` gives its best member's, and an `Ensemble` its members' side by side. A molecule that
    cannot be read gets a row of NaN. Links give a row for each of their `node_ids`. The
    arguments are those of `predict`.
    """
    task, parts = task_of(model), []
    with visiting(model, device, precision):
        if task.level == "link":
            links = links_for(model, inputs, **options)
            with ranking(model, task, links) as ranker:
                return ranker.embeddings()
        for chunk in chunks(model, inputs, **options):
            data, rows, count = ready(chunk, task)
            if not count:
                continue
            asked = rows if len(rows) else torch.zeros(1, dtype=torch.int64, device="cpu")
            found = [embeddings(network, task, data, asked) for network in leading(model)]
            if any(each is None for each in found):
                raise ValueError(f"the model's last layer takes no row for each {task.level}")
            joined = torch.cat(found, dim=1)  # type: ignore[arg-type]
            parts.append(joined.new_full((count, joined.shape[1]), torch.nan))
            parts[-1][rows] = joined[: len(rows)]
    return torch.cat(parts) if parts else torch.zeros(0, 0, device="cpu")
